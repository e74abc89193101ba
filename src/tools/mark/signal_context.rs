//! The registers of a thread that a signal has interrupted.

use core::ops::Range;

use libc::ucontext_t;

use crate::sys::procfs::tasks::BlockedSyscall;

/// The ABI lets a function store data this far below its stack pointer.
pub const RED_ZONE_BYTES: usize = if cfg!(target_arch = "x86_64") { 128 } else { 0 };
const SYSCALL_BYTES: usize = if cfg!(target_arch = "x86_64") { 2 } else { 4 };

/// # Safety
/// `range` is word-aligned and stays readable for `'a`.
#[inline(always)]
pub unsafe fn as_words<'a>(range: Range<usize>) -> &'a [usize] {
    // SAFETY: the slice lies inside `range`, which is word-aligned and readable for `'a`.
    unsafe { core::slice::from_raw_parts(range.start as *const usize, range.len() / size_of::<usize>()) }
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use super::*;
    use crate::util::address_range;

    pub fn get_general_registers(context: &ucontext_t) -> Range<usize> {
        address_range(&context.uc_mcontext.gregs[..=libc::REG_RSP as usize])
    }

    pub fn get_vector_registers(context: &ucontext_t) -> Range<usize> {
        const FXSAVE_BYTES: usize = 512;
        const XSTATE_INFO_OFFSET: usize = 464;
        const FP_XSTATE_MAGIC1: u32 = 0x4650_5853;
        let start = context.uc_mcontext.fpregs as usize;
        // SAFETY: the kernel saves at least the FXSAVE area, which contains `XSTATE_INFO_OFFSET`.
        let [magic, len] = unsafe { ((start + XSTATE_INFO_OFFSET) as *const [u32; 2]).read() };
        start..start + if magic == FP_XSTATE_MAGIC1 { len as usize } else { FXSAVE_BYTES }
    }

    /// Returns the stack pointer, the program counter and the system call result register.
    pub fn get_sp_pc_result(context: &ucontext_t) -> [usize; 3] {
        [libc::REG_RSP, libc::REG_RIP, libc::REG_RAX]
            .map(|name| context.uc_mcontext.gregs[name as usize] as usize)
    }

    pub fn restart_syscall(context: &mut ucontext_t, sleep: &BlockedSyscall) {
        context.uc_mcontext.gregs[libc::REG_RAX as usize] = sleep.number as _;
        context.uc_mcontext.gregs[libc::REG_RIP as usize] -= SYSCALL_BYTES as i64;
    }

    pub fn get_return_address(context: &ucontext_t) -> usize {
        // SAFETY: `makecontext` stored the return address at the stack pointer of `context`.
        unsafe { (get_sp_pc_result(context)[0] as *const usize).read() }
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use super::*;
    use crate::util::address_range;

    pub fn get_general_registers(context: &ucontext_t) -> Range<usize> {
        address_range(&context.uc_mcontext.regs).start..address_range(&context.uc_mcontext.sp).end
    }

    pub fn get_vector_registers(context: &ucontext_t) -> Range<usize> {
        address_range(&context.uc_mcontext.pstate).end..address_range(&context.uc_mcontext).end
    }

    pub fn get_sp_pc_result(context: &ucontext_t) -> [usize; 3] {
        let registers = &context.uc_mcontext;
        [registers.sp, registers.pc, registers.regs[0]].map(|value| value as usize)
    }

    pub fn restart_syscall(context: &mut ucontext_t, sleep: &BlockedSyscall) {
        context.uc_mcontext.regs[0] = sleep.arguments[0] as _;
        context.uc_mcontext.pc -= SYSCALL_BYTES as u64;
    }

    pub fn get_return_address(context: &ucontext_t) -> usize {
        context.uc_mcontext.regs[30] as usize
    }
}

pub use arch::{get_general_registers, get_vector_registers, restart_syscall};

pub fn get_sp(context: &ucontext_t) -> usize {
    arch::get_sp_pc_result(context)[0]
}

/// Returns true if the signal arrived during the system call `sleep`, which the kernel may have rewound.
pub fn is_in_syscall(context: &ucontext_t, sleep: &BlockedSyscall) -> bool {
    let [sp, pc, _] = arch::get_sp_pc_result(context);
    sp == sleep.sp && (pc == sleep.pc || pc + SYSCALL_BYTES == sleep.pc)
}

pub fn has_eintr_result(context: &ucontext_t) -> bool {
    arch::get_sp_pc_result(context)[2] == -libc::EINTR as usize
}

pub fn was_syscall_interrupted(context: &ucontext_t, sleep: &BlockedSyscall) -> bool {
    arch::get_sp_pc_result(context) == [sleep.sp, sleep.pc, -libc::EINTR as usize]
}

/// Returns the return address that `makecontext` stores at the top of every coroutine stack.
#[inline(never)]
pub fn get_coroutine_trampoline() -> usize {
    extern "C" fn unused_entry() {}
    let mut stack = [0u128; 8];
    // SAFETY: `makecontext` writes only the context and the top of its stack.
    unsafe {
        let mut context: ucontext_t = core::mem::zeroed();
        (context.uc_stack.ss_sp, context.uc_stack.ss_size) = (stack.as_mut_ptr().cast(), size_of_val(&stack));
        libc::makecontext(&mut context, unused_entry, 0);
        arch::get_return_address(&context)
    }
}
