//! The string functions that the compiler emits calls to, bound to libc's own definitions like those in the
//! allocator's `glibc` module. The library is linked with `--wrap` for each, which redirects its calls here.

use core::ffi::{c_char, c_int, c_void};

macro_rules! wrap {
    ($(fn $name:ident $parameters:tt -> $result:ty;)+) => {
        allocator::bind_to_libc! { "__real_"; $(fn $name $parameters -> $result;)+ }
        $(core::arch::global_asm!(
            concat!(".globl __wrap_", stringify!($name)),
            concat!(".hidden __wrap_", stringify!($name)),
            concat!(".set __wrap_", stringify!($name), ", {function}"),
            function = sym $name,
        );)+
    };
}

// `build.rs` and `scripts/static_library.sh` read the names from these lines.
wrap! {
    fn bcmp(left: *const c_void, right: *const c_void, size: usize) -> c_int;
    fn memcpy(destination: *mut c_void, source: *const c_void, size: usize) -> *mut c_void;
    fn memmove(destination: *mut c_void, source: *const c_void, size: usize) -> *mut c_void;
    fn memset(destination: *mut c_void, byte: c_int, size: usize) -> *mut c_void;
    fn strlen(text: *const c_char) -> usize;
}
