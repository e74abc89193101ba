//! Finds the unused parts of stacks. They hold stale pointers, so they are excluded from the roots, but only
//! if the memory is certainly a stack and holds no other data.

use core::ops::Range;

use super::signal_context::{self, as_words};
use crate::sys::glibc_private::thread_descriptor::{ThreadDescriptor, ThreadStack};
use crate::sys::syscall;
use crate::tools::unwind::caller_context::CallerContext;
use crate::util::align_down;

pub struct Thread<'a> {
    /// The lowest stack address in use.
    pub sp: usize,
    pub descriptor: ThreadDescriptor,
    pub signal_stack: libc::stack_t,
    pub registers: [&'a [usize]; 2],
}

impl<'a> Thread<'a> {
    pub fn current(caller: &'a CallerContext) -> Self {
        let mut signal_stack = libc::stack_t { ss_sp: core::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
        // SAFETY: the kernel writes only `signal_stack`.
        let _ = unsafe { syscall!(SYS_sigaltstack, 0, &raw mut signal_stack) };
        Self {
            sp: align_down(caller.sp, size_of::<usize>()),
            descriptor: ThreadDescriptor::get_current(),
            signal_stack,
            registers: [caller.registers(), &[]],
        }
    }

    /// Returns the part of the stack below `sp`. `mapping` must be readable and contain `sp`.
    pub fn find_unused_stack(&self, mapping: Range<usize>, is_main_stack: bool) -> Option<Range<usize>> {
        let Self { sp, descriptor, signal_stack, .. } = *self;
        let stack = if is_main_stack { mapping.clone() } else { descriptor.get_stack()? };
        if !stack.contains(&sp) || stack.end > mapping.end {
            return None;
        }
        // A signal stack or coroutine stack can be a local array, with live frames below it.
        let is_in_handler = (sp + signal_context::RED_ZONE_BYTES).wrapping_sub(signal_stack.ss_sp as usize)
            < signal_stack.ss_size;
        let may_be_coroutine = || {
            // SAFETY: the range is word-aligned and inside `mapping`, which is readable.
            unsafe { as_words(align_down(sp, 8)..stack.end) }
                .contains(&signal_context::get_coroutine_trampoline())
        };
        (!is_in_handler && !may_be_coroutine()).then_some(stack.start.max(mapping.start)..sp)
    }
}

/// Returns the dead ranges of an exited thread's stack. Until the thread is joined, its TCB holds its return
/// value. After that, only the TCB's pointer to the TLS blocks is live.
pub fn find_dead_ranges(stack: &ThreadStack) -> Option<[Range<usize>; 2]> {
    let (descriptor, bounds) = (stack.descriptor.0, stack.descriptor.get_stack()?);
    // On x86-64 that pointer is the second word of the TCB.
    let is_rest_dead = stack.is_cached && cfg!(target_arch = "x86_64");
    let rest = if is_rest_dead { descriptor + 2 * size_of::<usize>()..bounds.end } else { 0..0 };
    Some([bounds.start..descriptor, rest])
}
