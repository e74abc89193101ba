//! Simulated threads. Loom runs them all on one OS thread, so each needs its own simulated
//! thread-local storage.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::memory;

/// Loom's default stack is too small to format a panic message.
const STACK_WORDS: usize = 1 << 14;

struct State {
    /// Storage for every `tls::Slot`.
    tls: [AtomicUsize; 16],
    expects_abort: AtomicBool,
}

static THREAD_STATES: [State; Thread::ALL.len()] =
    [const { State { tls: [const { AtomicUsize::new(0) }; _], expects_abort: AtomicBool::new(false) } }; _];
static CURRENT_INDEX: AtomicUsize = AtomicUsize::new(0);

fn get_thread_state() -> &'static State {
    &THREAD_STATES[CURRENT_INDEX.load(Relaxed)]
}

#[derive(Clone, Copy)]
pub struct Thread(usize);

impl Thread {
    pub const ALL: [Self; 3] = [Self(0), Self(1), Self(2)];

    /// Runs `body` synchronously, with this thread's thread-local storage.
    pub fn run<R>(self, body: impl FnOnce() -> R) -> R {
        with_context_switch(|| {
            CURRENT_INDEX.store(self.0, Relaxed);
            body()
        })
    }

    /// Runs `body` as this thread, concurrently with the caller. Returns a closure that joins it.
    pub fn spawn<R: Send + 'static>(self, body: impl FnOnce() -> R + Send + 'static) -> impl FnOnce() -> R {
        memory::start_tracking();
        spawn_loom_thread(move || self.run(body))
    }
}

fn spawn_loom_thread<R: Send + 'static>(body: impl FnOnce() -> R + Send + 'static) -> impl FnOnce() -> R {
    let handle = loom::thread::Builder::new().stack_size(STACK_WORDS).spawn(body).unwrap();
    || with_context_switch(|| handle.join().unwrap())
}

/// Runs `model`, then clears all thread-local storage for the next execution.
pub fn run_model(model: impl FnOnce() + Send + 'static) {
    spawn_loom_thread(model)();
    THREAD_STATES.iter().flat_map(|state| &state.tls).for_each(|word| word.store(0, Relaxed));
}

/// Runs `operation`, during which loom may switch threads, then restores `CURRENT_INDEX`.
pub fn with_context_switch<R>(operation: impl FnOnce() -> R) -> R {
    let saved_index = CURRENT_INDEX.load(Relaxed);
    let result = operation();
    CURRENT_INDEX.store(saved_index, Relaxed);
    result
}

/// Returns the current simulated thread's TLS address. Its first word is copied from the OS thread's
/// TLS at `os_tls_address`, which never changes.
pub fn get_tls_address(os_tls_address: usize) -> usize {
    let tls = &get_thread_state().tls;
    if tls[0].load(Relaxed) == 0 {
        // SAFETY: `os_tls_address` points to the OS thread's TLS, which outlives the model.
        tls[0].store(unsafe { *(os_tls_address as *const usize) }, Relaxed);
    }
    tls.as_ptr() as usize
}

pub fn is_abort_expected() -> bool {
    get_thread_state().expects_abort.load(Relaxed)
}

pub fn set_abort_expected(is_expected: bool) {
    get_thread_state().expects_abort.store(is_expected, Relaxed);
}
