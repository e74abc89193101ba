//! Simulated memory, threads and kernel, controlled by loom and reset after each execution.

mod atomic;
mod kernel;
mod memory;
mod threads;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use self::kernel::syscall;
pub use self::memory::{Restored, record_write, stop_tracking};
pub use self::threads::{Thread, get_tls_address};

/// Replaces `core::sync`.
pub mod sync {
    pub mod atomic {
        pub use std::sync::atomic::{Ordering, compiler_fence};

        pub use super::super::atomic::*;
    }
}

/// The maximum number of atomic operations in one execution.
const MAX_BRANCHES: usize = 20_000;

static EXECUTION_COUNT: AtomicUsize = AtomicUsize::new(0);
static RECORDED_OUTCOMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());

/// Runs `model` in every interleaving with at most `preemptions`, or `LOOM_MAX_PREEMPTIONS` if set.
/// The recorded outcomes must equal `outcomes`, so a model fails if it no longer covers its race.
pub fn explore(preemptions: usize, outcomes: &[&str], model: impl Fn() + Copy + Send + Sync + 'static) {
    static MODEL_LOCK: Mutex<()> = Mutex::new(());
    let _guard = MODEL_LOCK.lock().expect("an earlier model failed without resetting the allocator");
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = MAX_BRANCHES;
    let execution = move || {
        EXECUTION_COUNT.fetch_add(1, Relaxed);
        threads::run_model(model);
        memory::reset();
        kernel::reset();
    };
    // Spawning a thread clears glibc's single-threaded flag, so the mutex uses its atomic operations.
    std::thread::spawn(move || builder.check(execution)).join().unwrap();
    let recorded = std::mem::take(&mut *RECORDED_OUTCOMES.lock().unwrap());
    assert_eq!(recorded, outcomes.iter().copied().collect(), "recorded outcomes differ from expected");
    print!("{} executions; ", EXECUTION_COUNT.swap(0, Relaxed));
}

pub fn record_outcome(outcome: &'static str) {
    RECORDED_OUTCOMES.lock().unwrap().insert(outcome);
}

struct Abort(String);

/// Unwinds with `message` where the allocator would abort. The return type is not `!`, which would
/// make the rest of the caller unreachable.
pub fn simulate_abort(message: std::fmt::Arguments) {
    if threads::is_abort_expected() {
        resume_unwind(Box::new(Abort(message.to_string())));
    }
    panic!("the allocator aborted unexpectedly: {message}");
}

/// Returns the abort message if `operation` aborts. `operation` must not call through `extern "C"`.
pub fn catch_abort(operation: impl FnOnce()) -> Option<String> {
    threads::set_abort_expected(true);
    let result = catch_unwind(AssertUnwindSafe(operation));
    threads::set_abort_expected(false);
    Some(result.err()?.downcast::<Abort>().unwrap_or_else(|panic| resume_unwind(panic)).0)
}
