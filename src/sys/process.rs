//! The identifiers and limits of the process.

use super::syscall;

/// Returns the number of CPUs in the calling thread's affinity mask.
pub fn count_cpus() -> usize {
    let mut mask = [0u64; 16];
    // SAFETY: the kernel writes at most `size_of_val(&mask)` bytes.
    match unsafe { syscall!(SYS_sched_getaffinity, 0, size_of_val(&mask), mask.as_mut_ptr()) } {
        Ok(_) => mask.iter().map(|word| word.count_ones() as usize).sum(),
        Err(_) => mask.len() * 64,
    }
}

pub fn get_soft_limit(resource: libc::__rlimit_resource_t) -> usize {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the kernel writes only `limit`.
    let _ = unsafe { syscall!(SYS_prlimit64, 0, resource, 0, &raw mut limit) };
    limit.rlim_cur as usize
}

pub fn get_pid() -> u32 {
    // SAFETY: getpid has no preconditions.
    unsafe { syscall!(SYS_getpid) }.unwrap_or(0) as u32
}

pub fn get_parent_pid() -> u32 {
    // SAFETY: getppid has no preconditions.
    unsafe { syscall!(SYS_getppid) }.unwrap_or(0) as u32
}

pub fn get_thread_id() -> u32 {
    // SAFETY: gettid has no preconditions.
    unsafe { syscall!(SYS_gettid) }.unwrap_or(0) as u32
}
