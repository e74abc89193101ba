//! glibc's functions for inspecting and tuning the heap. They are forwarded to the system backend if it is in use.

use core::ffi::{c_int, c_void};

use crate::allocator::{arena::purge, large, thread_heap::current_thread};
use crate::runtime::{dispatch, tunables};
use crate::sys::{errno, symbols};
use crate::tools::{mode::Mode, stats::glibc};
use crate::util::FixedString;

/// If the system backend is in use and defines `$name`, returns that function's result from the caller.
macro_rules! forward_to_backend {
    ($name:literal($($argument:ident: $type:ty),*) -> $result:ty) => {
        if dispatch::refresh_thread_state().has(Mode::SystemBackend) {
            let found = current_thread::with_internal_allocations(|| symbols::find_symbol(libc::RTLD_NEXT, $name));
            if !found.is_null() {
                // SAFETY: `found` is the glibc function `$name` or a replacement, so it has this signature.
                return unsafe {
                    core::mem::transmute::<*mut c_void, extern "C" fn($($type),*) -> $result>(found)($($argument),*)
                };
            }
        }
    };
}

/// Purges all free memory. `pad` is ignored, since this heap has no top chunk.
pub fn malloc_trim(pad: usize) -> c_int {
    forward_to_backend!(c"malloc_trim"(pad: usize) -> c_int);
    c_int::from(dispatch::with_heap(|heap| heap.trim()) > 0)
}

#[inline(never)]
pub fn mallinfo2() -> libc::mallinfo2 {
    forward_to_backend!(c"mallinfo2"() -> libc::mallinfo2);
    glibc::get_mallinfo()
}

/// Values that overflow an `int` wrap, as in glibc.
pub fn mallinfo() -> libc::mallinfo {
    let info = mallinfo2();
    libc::mallinfo {
        arena: info.arena as c_int,
        ordblks: info.ordblks as c_int,
        smblks: info.smblks as c_int,
        hblks: info.hblks as c_int,
        hblkhd: info.hblkhd as c_int,
        usmblks: info.usmblks as c_int,
        fsmblks: info.fsmblks as c_int,
        uordblks: info.uordblks as c_int,
        fordblks: info.fordblks as c_int,
        keepcost: info.keepcost as c_int,
    }
}

/// # Safety
/// `stream` is an open stream.
unsafe fn write_to_stream(stream: *mut libc::FILE, bytes: &[u8]) -> bool {
    // SAFETY: `stream` is open, and no allocator lock is held, so `fwrite` may allocate.
    unsafe { libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), stream) == bytes.len() }
}

#[inline(never)]
pub fn malloc_stats() {
    unsafe extern "C" {
        static stderr: *mut libc::FILE;
    }
    forward_to_backend!(c"malloc_stats"() -> ());
    let mut text = FixedString::<512>::new();
    let _ = glibc::write_stats(&mut text);
    // SAFETY: `stderr` is libc's standard error stream.
    unsafe { write_to_stream(stderr, text.as_bytes()) };
}

/// # Safety
/// `stream` is an open stream.
#[inline(never)]
pub unsafe fn malloc_info(options: c_int, stream: *mut libc::FILE) -> c_int {
    forward_to_backend!(c"malloc_info"(options: c_int, stream: *mut libc::FILE) -> c_int);
    if options != 0 {
        errno::set(libc::EINVAL);
        return libc::EINVAL;
    }
    let mut text = FixedString::<4096>::new();
    let _ = glibc::write_xml(&mut text);
    // SAFETY: the contract of `malloc_info` requires `stream` to be open.
    if unsafe { write_to_stream(stream, text.as_bytes()) } { 0 } else { -1 }
}

/// Parameters that have no equivalent in this allocator are accepted and ignored.
#[inline(never)]
pub fn mallopt(parameter: c_int, value: c_int) -> c_int {
    forward_to_backend!(c"mallopt"(parameter: c_int, value: c_int) -> c_int);
    if parameter == libc::M_MMAP_THRESHOLD && value < 0 {
        return 0;
    }
    // A negative `M_TRIM_THRESHOLD` becomes a limit that is never reached.
    tunables::set_parameter(parameter, value as usize);
    if parameter == libc::M_MMAP_THRESHOLD {
        // Cached blocks and mappings may be on the wrong side of the new threshold.
        dispatch::with_heap(|heap| heap.flush_caches());
        large::purge(usize::MAX);
    }
    purge::purge_excess();
    1
}
