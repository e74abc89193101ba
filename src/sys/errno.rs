//! The calling thread's `errno`.

use core::ffi::{CStr, c_int};

use super::glibc;

pub fn get() -> c_int {
    // SAFETY: the location is valid for as long as the calling thread lives.
    unsafe { *glibc::__errno_location() }
}

pub fn set(value: c_int) {
    // SAFETY: the location is valid for as long as the calling thread lives.
    unsafe { *glibc::__errno_location() = value }
}

/// Runs `call` and restores `errno`.
pub fn preserve<R>(call: impl FnOnce() -> R) -> R {
    let saved = get();
    let result = call();
    set(saved);
    result
}

/// Returns the description of `error`. Unlike `strerror`, it does not translate, so it does not allocate.
pub fn describe(error: c_int) -> &'static [u8] {
    // SAFETY: the result is null or a static C string.
    let description = unsafe { glibc::strerrordesc_np(error).as_ref().map(|text| CStr::from_ptr(text)) };
    description.map_or(b"unknown error", CStr::to_bytes)
}
