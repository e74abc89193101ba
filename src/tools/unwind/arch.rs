//! The registers that unwinding needs.

use gimli::Register;

/// The return address, stack pointer and frame pointer.
#[cfg(target_arch = "x86_64")]
pub const DWARF_REGISTERS: [Register; 3] = [gimli::X86_64::RA, gimli::X86_64::RSP, gimli::X86_64::RBP];
#[cfg(target_arch = "aarch64")]
pub const DWARF_REGISTERS: [Register; 3] = [gimli::AArch64::X30, gimli::AArch64::SP, gimli::AArch64::X29];

#[derive(Clone, Copy)]
pub struct Registers {
    /// Points just after an instruction of the function, like a return address.
    pub pc: usize,
    pub sp: usize,
    pub fp: usize,
}

impl Registers {
    #[inline(always)]
    pub fn current() -> Self {
        let (pc, sp, fp);
        // SAFETY: the instructions only copy registers to the declared outputs.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            core::arch::asm!(
                "mov rcx, rsp", "mov rdx, rbp", "lea rax, [rip]", out("rax") pc, out("rcx") sp, out("rdx") fp,
            );
            #[cfg(target_arch = "aarch64")]
            core::arch::asm!("mov x1, sp", "mov x2, x29", "adr x0, .", out("x0") pc, out("x1") sp, out("x2") fp);
        }
        Self { pc, sp, fp }
    }
}

/// Removes the pointer authentication code from `return_address`.
#[inline(always)]
pub fn strip_pac(return_address: usize) -> usize {
    if cfg!(target_arch = "aarch64") { return_address & ((1 << 48) - 1) } else { return_address }
}

pub const CALLEE_SAVED_COUNT: usize = if cfg!(target_arch = "x86_64") { 6 } else { 20 };

#[inline(always)]
pub fn store_callee_saved<const N: usize>(words: &mut [usize; N]) {
    const { assert!(N >= CALLEE_SAVED_COUNT) };
    // SAFETY: the instructions write `CALLEE_SAVED_COUNT` words, and `words` has at least that many.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!(
            "mov [rax], rbx", "mov [rax + 8], rbp", "mov [rax + 16], r12", "mov [rax + 24], r13",
            "mov [rax + 32], r14", "mov [rax + 40], r15", in("rax") words.as_mut_ptr(),
        );
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!(
            "stp x19, x20, [x0]", "stp x21, x22, [x0, 16]", "stp x23, x24, [x0, 32]", "stp x25, x26, [x0, 48]",
            "stp x27, x28, [x0, 64]", "stp x29, x30, [x0, 80]", "stp d8, d9, [x0, 96]", "stp d10, d11, [x0, 112]",
            "stp d12, d13, [x0, 128]", "stp d14, d15, [x0, 144]", in("x0") words.as_mut_ptr(),
        );
    }
}
