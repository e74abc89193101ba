//! Calls that come through `--wrap` or `jmalloc_override.h`. These intercept only some of a program's
//! calls, so blocks must come from the process's global malloc, whichever that is.

use core::ffi::{c_char, c_int};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::allocator::thread_heap::current_thread;
use crate::runtime::{dispatch, init};
use crate::tools::{system_backend::MallocFunctions, trace};

static IS_BACKEND_SELECTED: AtomicBool = AtomicBool::new(false);

/// Runs `function` with the process's global malloc as the backend.
#[inline(always)]
pub fn call<R>(function: impl FnOnce() -> R) -> R {
    if !IS_BACKEND_SELECTED.load(Acquire) {
        select_backend();
    }
    function()
}

/// Like `call`, and records `file` and `line` as the source location in the trace.
///
/// # Safety
/// `file` is a C string.
#[inline(always)]
pub unsafe fn call_at<R>(file: *const c_char, line: c_int, function: impl FnOnce() -> R) -> R {
    // SAFETY: `file` is a C string that is valid for the duration of the call.
    call(|| unsafe { trace::with_location(file, line, function) })
}

/// Threads that race here all select the same backend.
#[cold]
#[inline(never)]
fn select_backend() {
    // In a static program, the lookup's own allocations are wrapped too.
    if current_thread::is_internal_call() {
        return;
    }
    dispatch::refresh_thread_state();
    if let Some(functions) = MallocFunctions::find_global() {
        init::use_system_backend(functions);
    }
    IS_BACKEND_SELECTED.store(true, Release);
}
