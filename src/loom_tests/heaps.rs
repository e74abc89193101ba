//! Reuse of an exited thread's heap, and disabling the fast path of a running thread.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::machine::{Thread, explore, record_outcome, stop_tracking};
use super::program::{ArenaMode, SIZE, exit_thread, free, malloc, run_and_verify, trim};
use crate::api::extensions::{self, Hooks};
use crate::runtime::dispatch;

#[test]
fn exited_threads_heap_is_reused_with_its_cache_but_not_its_counts() {
    explore(3, &["inherited", "new"], || {
        run_and_verify(ArenaMode::PerThread, || {
            let [next, exiting, _] = Thread::ALL;
            let cached = exiting.run(|| malloc(SIZE));
            let join = exiting.spawn(move || {
                free(cached);
                exit_thread();
            });
            let first_block = next.run(|| malloc(SIZE));
            record_outcome(if first_block == cached { "inherited" } else { "new" });
            let counts = next.run(extensions::thread_counts);
            assert_eq!((counts.malloc, counts.free), (1, 0));
            join();
        })
    });
}

#[test]
fn idle_heap_is_never_flushed_and_reused_concurrently() {
    explore(3, &["cached", "flushed"], || {
        run_and_verify(ArenaMode::PerThread, || {
            let [trimmer, next, exited] = Thread::ALL;
            trimmer.run(trim);
            let cached = exited.run(|| {
                // The top of the cache then differs from the first block that a slab allocates.
                let [bottom, top] = [malloc(SIZE), malloc(SIZE)];
                free(bottom);
                free(top);
                exit_thread();
                top
            });
            let join = next.spawn(|| malloc(SIZE));
            trimmer.run(trim);
            record_outcome(if join() == cached { "cached" } else { "flushed" });
        })
    });
}

static HOOK_CALL_COUNT: AtomicUsize = AtomicUsize::new(0);

extern "C" fn on_allocate(_: usize, _: usize, _: *mut c_void) {
    HOOK_CALL_COUNT.fetch_add(1, Relaxed);
}

extern "C" fn on_free(_: usize, _: *mut c_void) {
    HOOK_CALL_COUNT.fetch_add(1, Relaxed);
}

/// `jmalloc_hooks`, as a C program declares it.
#[repr(C)]
struct CHooks(extern "C" fn(usize, usize, *mut c_void), extern "C" fn(usize, *mut c_void), *mut c_void);

/// Installs hooks while a thread that has run `setup` runs `racing`. Its next `malloc` must call a hook.
fn check_hook_installation(setup: fn(*const Hooks), racing: fn()) {
    explore(1, &[], move || {
        run_and_verify(ArenaMode::PerThread, || {
            let [installer, running, _] = Thread::ALL;
            let c_hooks = CHooks(on_allocate, on_free, null_mut());
            let hooks = (&raw const c_hooks).cast::<Hooks>();
            running.run(|| setup(hooks));
            let join = running.spawn(racing);
            installer.run(|| install_hooks(hooks));
            join();
            HOOK_CALL_COUNT.store(0, Relaxed);
            running.run(|| malloc(SIZE));
            assert_eq!(HOOK_CALL_COUNT.load(Relaxed), 1, "malloc must call the hook, not take the fast path");
            stop_tracking();
            assert_eq!(extensions::remove_hooks(hooks), 0);
        })
    });
}

fn install_hooks(hooks: *const Hooks) {
    // SAFETY: `hooks` points to a `CHooks`, which is unregistered before it goes out of scope.
    assert_eq!(unsafe { extensions::install_hooks(hooks) }, 0);
}

#[test]
fn hooks_disable_the_fast_path_of_a_thread_that_is_growing_a_cache() {
    check_hook_installation(|_| _ = dispatch::refresh_thread_state(), || _ = malloc(SIZE));
}

#[test]
fn hooks_disable_the_fast_path_of_a_thread_that_is_reenabling_it() {
    let fill_cache_and_toggle_hooks = |hooks| {
        malloc(SIZE);
        install_hooks(hooks);
        assert_eq!(extensions::remove_hooks(hooks), 0);
    };
    check_hook_installation(fill_cache_and_toggle_hooks, || _ = dispatch::refresh_thread_state());
}
