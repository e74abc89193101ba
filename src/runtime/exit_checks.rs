//! Sets up the leak and heap checks in each process, and runs them at exit.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::sys::{self, alternate_stack, exit};
use crate::tools::diagnostics::{self, Report};
use crate::tools::leak_check::{self, server};
use crate::tools::mode::{Mode, Modes};
use crate::tools::unwind::caller_context::Boundary;
use crate::tools::{heap_check, mark, unwind};

/// The pid whose exit checks have not run yet, or 0. A `vfork` child shares this but has a different pid.
static PENDING: AtomicU32 = AtomicU32::new(0);

/// Returns whether exit checks are enabled. Called once per process, outside C's malloc.
#[inline(always)]
pub fn init_if_enabled() -> bool {
    let is_enabled = Modes::load().is_tracking();
    if is_enabled {
        init_process();
    }
    is_enabled
}

#[inline(never)]
fn init_process() {
    // A forked child inherits this state, and must not take the dynamic loader's lock.
    if PENDING.swap(sys::get_pid(), Relaxed) == 0 {
        sys::glibc_private::thread_descriptor::ThreadDescriptor::get_current().detect_layout();
        unwind::warn_if_no_unwind_info();
    }
    diagnostics::announce_process();
    if Modes::load().has(Mode::Leaks) {
        server::start();
    }
}

/// Runs the checks for a process that is exiting through `boundary`. Aborts if they find a heap error.
#[inline(always)]
pub fn run_if_pending(boundary: Boundary) {
    if Modes::load().is_tracking() && PENDING.compare_exchange(sys::get_pid(), 0, Relaxed, Relaxed).is_ok() {
        run_checks(boundary);
    }
}

#[inline(never)]
fn run_checks(boundary: Boundary) {
    let flush: fn() = if let Boundary::Exit = boundary { exit::flush_streams } else { || () };
    exit::ensure_free_fds(flush);
    let (mut report, modes) = (Report::new(0), Modes::load());
    if modes.has(Mode::Leaks) {
        mark::declare_exit();
        leak_check::find_leaks(boundary, &mut report);
    }
    alternate_stack::run(|| {
        if modes.has(Mode::Check) {
            heap_check::check_all_blocks(&mut report);
        }
        report.deliver();
    });
    if !report.errors.is_empty() {
        flush();
        // SAFETY: abort has no preconditions.
        unsafe { libc::abort() }
    }
}
