//! A memory barrier on every running thread, so that the threads' own fast paths need no fence.

use super::{mmap, syscall};

/// On success, every other thread has executed a full fence since this call began.
pub fn fence_all_threads() -> bool {
    fence_by_tlb_shootdown() || {
        // SAFETY: `membarrier` accesses no memory.
        let run_command = |command: libc::c_int| unsafe { syscall!(SYS_membarrier, command, 0, 0) }.is_ok();
        run_command(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
            && run_command(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
    }
}

/// Unmapping a written page interrupts every processor that is running the process, unless processors can
/// invalidate each other's TLBs. This is tried first because a seccomp filter that was written for glibc's
/// malloc allows `munmap` but may kill the process for `membarrier`, whose registration also takes milliseconds.
fn fence_by_tlb_shootdown() -> bool {
    if has_broadcast_invalidation() {
        return false;
    }
    let Some(page) = mmap::map(0, mmap::page_size(), mmap::Backing::OnDemand) else { return false };
    // SAFETY: the page was just mapped, and nothing else refers to it.
    unsafe {
        (page as *mut u8).write_volatile(1);
        syscall!(SYS_munmap, page, mmap::page_size()).is_ok()
    }
}

#[cfg(target_arch = "x86_64")]
fn has_broadcast_invalidation() -> bool {
    const EXTENDED_FEATURES_LEAF: u32 = 0x8000_0008;
    const INVLPGB: u32 = 1 << 3;
    // SAFETY: every x86-64 processor has this leaf.
    #[allow(unused_unsafe, reason = "`__cpuid` is unsafe in the oldest supported Rust")]
    let features = unsafe { core::arch::x86_64::__cpuid(EXTENDED_FEATURES_LEAF) };
    features.ebx & INVLPGB != 0
}

#[cfg(target_arch = "aarch64")]
fn has_broadcast_invalidation() -> bool {
    true
}
