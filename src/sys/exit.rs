//! Releases resources at exit so that reports can still be written.

use core::ffi::c_int;

use super::file::{self, OwnedFd};
use super::syscall;

/// Exceeds the number of fds that the library, or a command that it spawns, has open at once.
const SPARE_FD_COUNT: usize = 12;

unsafe extern "C" {
    fn fcloseall() -> c_int;
}

/// Flushes the stdio streams as `exit` does, and closes no fd. `fflush` would block indefinitely on a
/// stream that another thread is reading.
pub fn flush_streams() {
    // SAFETY: glibc's `fcloseall` leaves every stream valid and unbuffered.
    unsafe { fcloseall() };
}

fn has_free_fds() -> bool {
    let fds: [_; SPARE_FD_COUNT] = core::array::from_fn(|_| file::open(b"/\0", libc::O_PATH, 0).map(OwnedFd));
    !fds.iter().any(|result| matches!(result, Err(libc::EMFILE)))
}

/// If the fd table is full, calls `before_close` and closes the highest fds. Unshares the table first, so
/// other threads keep their fds and cannot use the freed numbers. Closes nothing before Linux 5.9.
#[cold]
#[inline(never)]
pub fn ensure_free_fds(before_close: fn()) {
    if !has_free_fds() {
        before_close();
        let limit = super::get_soft_limit(libc::RLIMIT_NOFILE);
        let lowest = limit.saturating_sub(SPARE_FD_COUNT).max(libc::STDERR_FILENO as usize + 1);
        // SAFETY: `close_range` accesses no memory.
        let _ =
            unsafe { syscall!(SYS_close_range, lowest, limit.saturating_sub(1), libc::CLOSE_RANGE_UNSHARE) };
    }
}
