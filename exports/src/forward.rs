//! The symbols that forward each call to the next library that defines them.

use core::arch::naked_asm;
use core::ffi::{c_char, c_int, c_void};

use allocator::api::cxx::Attempt;
use allocator::api::forward::{self, NextFunction};
use allocator::c_name;

use crate::c::{ALLOCATION_FUNCTIONS, export};

/// Calls the next definition of the function `$name`.
macro_rules! call_next {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty, skips_allocators: $skips:literal) => {{
        static NEXT: NextFunction = NextFunction::new(c_name!($name), $skips);
        core::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> $result>(NEXT.get_address())($($argument),*)
    }};
}

export! {
    // An allocator that the program links, such as mimalloc, would serve these from its own heap.
    [strdup](text: *const c_char) -> *mut c_char =
        call_next!(strdup(text: *const c_char) -> *mut c_char, skips_allocators: true);
    [strndup](text: *const c_char, size: usize) -> *mut c_char =
        call_next!(strndup(text: *const c_char, size: usize) -> *mut c_char, skips_allocators: true);
    [realpath](path: *const c_char, result: *mut c_char) -> *mut c_char =
        call_next!(realpath(path: *const c_char, result: *mut c_char) -> *mut c_char, skips_allocators: true);

    [mlockall](flags: c_int) -> c_int =
        forward::lock_all_memory(|| call_next!(mlockall(flags: c_int) -> c_int, skips_allocators: false));
}

macro_rules! export_limit_setters {
    ($($name:ident($($before:ident: $before_type:ty)?; $($after:ident),+);)+) => {export! {$(
        [$name]($($before: $before_type,)? resource: u32, $($after: *mut c_void),+) -> c_int = forward::refresh_limit(
            resource,
            call_next!($name($($before: $before_type,)? resource: u32, $($after: *mut c_void),+) -> c_int, skips_allocators: false),
        );
    )+}};
}

export_limit_setters! {
    setrlimit(; limit);
    setrlimit64(; limit);
    prlimit(pid: c_int; limit, old_limit);
    prlimit64(pid: c_int; limit, old_limit);
}

/// glibc selects the search path and the namespace by the return address, so these reach it by a tail call.
macro_rules! export_loaders {
    ($($name:ident, flags: $flags:expr;)+) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            extern "C" fn prepare(_: usize, second_argument: c_int) -> Attempt {
                static NEXT: NextFunction = NextFunction::new(c_name!($name), false);
                forward::prepare_for_dlopen($flags.unwrap_or(second_argument), ALLOCATION_FUNCTIONS);
                Attempt { block: core::ptr::null_mut(), next_function: NEXT.get_address() as *mut c_void }
            }
            naked_asm!(call_then_jump!(), body = sym prepare)
        }
    )+};
}

// `prepare` sees only two arguments, so it assumes that `dlmopen`'s flags include `RTLD_DEEPBIND`.
export_loaders! {
    dlopen, flags: None;
    dlmopen, flags: Some(libc::RTLD_DEEPBIND);
}
