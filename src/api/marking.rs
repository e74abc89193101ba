//! The leak checker's and the garbage collector's functions in `jmalloc.h`.

use core::ffi::{c_long, c_void};

use jmalloc_format::diagnostics::ScanError;

use crate::allocator::thread_heap::current_thread;
use crate::runtime::{dispatch, lifecycle};
use crate::sys::{alternate_stack, errno, text::warn};
use crate::tools::unwind::caller_context::Boundary;
use crate::tools::{diagnostics::Report, gc, leak_check, mode::Mode};

/// Prints the leaks. Returns the number of leaked blocks, or -1 if the scan is incomplete.
#[inline(never)]
#[unsafe(link_section = "jmalloc_entries")]
pub extern "C" fn check_leaks() -> c_long {
    let leak_count = report_leaks();
    // The marker locates the program's frames from this frame, so the call must not become a tail call.
    core::hint::black_box(leak_count)
}

#[inline(never)]
fn report_leaks() -> c_long {
    if dispatch::refresh_thread_state().has(Mode::SystemBackend) || lifecycle::is_overridden() {
        warn(format_args!("cannot look for leaks among another allocator's blocks"));
        return -1;
    }
    let mut report = Report::new(0);
    leak_check::find_leaks(Boundary::Entry, &mut report);
    let mut has_leaks = false;
    alternate_stack::run(|| has_leaks = report.print());
    match has_leaks {
        _ if report.header.scan_error != ScanError::NONE => -1,
        true => report.leaked_blocks() as c_long,
        false => 0,
    }
}

#[inline(always)]
pub fn gc_malloc(size: usize) -> *mut c_void {
    let cached = current_thread::try_enter_heap().and_then(|heap| gc::try_allocate(&heap, size));
    cached.map_or_else(|| gc_malloc_slow(size), |address| address as *mut c_void)
}

#[inline(never)]
#[unsafe(link_section = "jmalloc_entries")]
extern "C" fn gc_malloc_slow(size: usize) -> *mut c_void {
    core::hint::black_box(allocate_collected(size)) as *mut c_void
}

#[inline(never)]
fn allocate_collected(size: usize) -> usize {
    if dispatch::with_heap(|heap| gc::count_allocation(heap, size)) {
        gc::collect(false);
    }
    let attempt = || current_thread::with_heap(|heap| gc::allocate(heap, size));
    attempt().or_else(|| gc::collect(true).and_then(|_| attempt())).unwrap_or_else(|| {
        errno::set(libc::ENOMEM);
        0
    })
}

/// Returns the number of blocks freed, or -1 if the collection could not run.
#[inline(never)]
#[unsafe(link_section = "jmalloc_entries")]
pub extern "C" fn gc_collect() -> c_long {
    core::hint::black_box(collect_garbage())
}

#[inline(never)]
fn collect_garbage() -> c_long {
    dispatch::refresh_thread_state();
    gc::collect(true).map_or(-1, |freed_count| freed_count as c_long)
}
