//! Process startup and exit. malloc can be called before the constructor, so it depends on nothing here.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, Ordering::Relaxed};

use jmalloc_format::counters::CallCounts;

pub use super::init::CStringArray;
use super::{config::Stats, exit_checks, fork, init};
use crate::allocator::thread_heap::current_thread;
use crate::sys::{alternate_stack, glibc, symbols, syscall};
use crate::tools::mode::{Mode, Modes};
use crate::tools::system_backend::{self, MallocFunctions};
use crate::tools::unwind::caller_context::Boundary;
use crate::tools::{profiler, stats, unwind};

type ExitHandler = extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn __cxa_atexit(function: ExitHandler, argument: *mut c_void, module: *mut c_void) -> c_int;
    fn __cxa_at_quick_exit(function: ExitHandler, module: *mut c_void) -> c_int;
}

/// Whether `handle_exit` must wait for `run_destructor`, and whether it has already been postponed.
static EXIT_STATE: AtomicU8 = AtomicU8::new(READY);
const READY: u8 = 0;
const BEFORE_DESTRUCTORS: u8 = 1;
const POSTPONED: u8 = 2;

/// Set at startup, and only in the modes that need it, since symbol lookup is not safe in `_exit`.
static HAS_OTHER_MALLOC: AtomicBool = AtomicBool::new(false);
/// The next `_exit` in lookup order, if this library is linked into the program. It may be a preloaded copy's.
static NEXT_EXIT: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// The library's constructor.
///
/// # Safety
/// `environment` is the process's, as glibc passes it to constructors.
pub unsafe extern "C" fn run_constructor(_argc: c_int, _argv: CStringArray, environment: CStringArray) {
    // SAFETY: glibc passes constructors a null-terminated array of C strings.
    unsafe { init::apply_once(environment) };
    let modes = Modes::load();
    if modes.is_tracking() || modes.has(Mode::Record) {
        detect_other_allocators();
    }
    if symbols::is_from_archive() && !symbols::is_static() {
        current_thread::with_internal_allocations(pin_library);
    }
    register_handlers(symbols::is_from_archive());
}

#[cold]
#[inline(never)]
fn pin_library() {
    symbols::pin_library();
    NEXT_EXIT.store(symbols::find_symbol(libc::RTLD_NEXT, c"_exit"), Relaxed);
}

#[cold]
#[inline(never)]
fn detect_other_allocators() {
    if MallocFunctions::find_global().is_none() {
        unwind::enable_load_tracking();
    }
    HAS_OTHER_MALLOC.store(has_other_malloc(), Relaxed);
}

fn has_other_malloc() -> bool {
    MallocFunctions::find_global().is_some()
        || system_backend::find_global_malloc().is_some_and(|malloc| !unwind::is_in_own_module(malloc))
}

fn is_unused() -> bool {
    super::dispatch::get_process_counts() == CallCounts::ZERO
}

/// Returns whether another malloc takes precedence, so that this copy has nothing to report.
pub fn is_overridden() -> bool {
    is_unused() && has_other_malloc()
}

/// Called once, outside C's malloc. `has_destructor` is true if `run_destructor` runs at exit.
pub fn register_handlers(has_destructor: bool) {
    current_thread::get_exit_key();
    // `pthread_atfork` would tie the handlers to this module, and `exit` would then remove them while other
    // threads can still fork.
    // SAFETY: the library is never unloaded.
    unsafe { glibc::__register_atfork(fork::prepare, fork::parent, fork::child, null_mut()) };
    if profiler::start_thread() | exit_checks::init_if_enabled() || init::get_stats_format() != Stats::Off {
        EXIT_STATE.store(if has_destructor { BEFORE_DESTRUCTORS } else { READY }, Relaxed);
        register_exit_handler();
        // SAFETY: the library is never unloaded, so the handler needs no module handle.
        unsafe { __cxa_at_quick_exit(handle_quick_exit, null_mut()) };
    }
}

fn register_exit_handler() {
    // SAFETY: the library is never unloaded, so the handler needs no module handle.
    unsafe { __cxa_atexit(handle_exit, null_mut(), null_mut()) };
}

/// The library's destructor. Exit handlers run newest first, and one of them runs all destructors. If that
/// one is older than `handle_exit`, as when this code is in the executable, `handle_exit` is registered again.
/// This runs before the program's own destructors, in case one of them calls `exit`.
pub extern "C" fn run_destructor() {
    if EXIT_STATE.swap(READY, Relaxed) == POSTPONED {
        register_exit_handler();
    }
}

extern "C" fn handle_exit(_: *mut c_void) {
    if EXIT_STATE.compare_exchange(BEFORE_DESTRUCTORS, POSTPONED, Relaxed, Relaxed).is_ok() {
        return;
    }
    alternate_stack::run(|| {
        profiler::at_exit();
        if init::get_stats_format() != Stats::Off && !is_overridden() {
            stats::print(init::get_stats_format());
        }
    });
    run_exit_checks(Boundary::Exit);
}

/// `quick_exit` calls glibc's internal `_exit`, which bypasses `exit_immediately`.
extern "C" fn handle_quick_exit(_: *mut c_void) {
    run_exit_checks(Boundary::QuickExit);
}

#[inline(always)]
fn run_exit_checks(boundary: Boundary) {
    if !(HAS_OTHER_MALLOC.load(Relaxed) && is_unused()) {
        exit_checks::run_if_pending(boundary);
    }
}

/// Implements `_exit`, so that the exit checks also run in a process that calls it.
#[inline(always)]
pub fn exit_immediately(status: c_int) -> ! {
    run_exit_checks(Boundary::Entry);
    // SAFETY: `NEXT_EXIT` is null or the address of an `_exit`, which has this signature.
    let next: Option<extern "C" fn(c_int)> = unsafe { core::mem::transmute(NEXT_EXIT.load(Relaxed)) };
    if let Some(next_exit) = next {
        next_exit(status);
    }
    loop {
        // SAFETY: `exit_group` has no preconditions.
        let _ = unsafe { syscall!(SYS_exit_group, status) };
    }
}
