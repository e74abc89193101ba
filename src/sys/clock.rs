//! Monotonic time and sleeping.

use super::{glibc, syscall};

#[inline]
fn read_clock_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable and `clock` is valid, so the call does not fail or set `errno`.
    unsafe { glibc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Returns coarse monotonic time, whose resolution is one scheduler tick.
pub fn now_ms() -> usize {
    (read_clock_ns(libc::CLOCK_MONOTONIC_COARSE) / 1_000_000) as usize
}

#[inline]
pub fn now_ns() -> u64 {
    read_clock_ns(libc::CLOCK_MONOTONIC)
}

/// Sleeps for 50 µs, which lets a thread of lower priority run.
pub fn sleep_briefly() {
    sleep_ns(50_000);
}

/// `duration_ns` is less than one second.
pub fn sleep_ns(duration_ns: u64) {
    let time = libc::timespec { tv_sec: 0, tv_nsec: duration_ns as _ };
    // SAFETY: the kernel only reads `time`.
    let _ = unsafe { syscall!(SYS_nanosleep, &raw const time, 0) };
}
