//! Process-private futex operations.

use core::ptr::from_ref;
use core::sync::atomic::AtomicU32;

use super::syscall;

/// Sleeps while `word` equals `expected`. `timeout_ns` is under a second. Returns false on timeout or signal.
pub fn wait(word: &AtomicU32, expected: u32, timeout_ns: Option<u64>) -> bool {
    let timeout = timeout_ns.map(|timeout_ns| libc::timespec { tv_sec: 0, tv_nsec: timeout_ns as _ });
    let timeout = timeout.as_ref().map_or(core::ptr::null(), from_ref);
    let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: `word` and `timeout` outlive the call.
    let result = unsafe { syscall!(SYS_futex, from_ref(word), operation, expected, timeout) };
    matches!(result, Ok(_) | Err(libc::EAGAIN))
}

pub fn wake(word: *const AtomicU32, waiter_count: i32) {
    // SAFETY: `FUTEX_WAKE` does not dereference `word`.
    let _ = unsafe { syscall!(SYS_futex, word, libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, waiter_count) };
}
