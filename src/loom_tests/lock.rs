//! The futex-based mutex. Loom reports a lost wake-up as a deadlock.

use super::machine::{Thread, explore, record_outcome, record_write};
use crate::sys::mutex::{Mutex, Rank, get_raw_lock, new_mutex};

static COUNT: Mutex<usize> = new_mutex(Rank::Arena, 0);

fn increment(count: &mut usize) {
    record_write(std::ptr::from_ref(count).addr());
    *count += 1;
}

fn lock_and_increment() {
    increment(&mut COUNT.lock());
}

#[test]
fn three_threads_have_mutual_exclusion_without_deadlock() {
    explore(3, &[], || {
        let [a, b, c] = Thread::ALL;
        let (join_b, join_c) = (b.spawn(lock_and_increment), c.spawn(lock_and_increment));
        a.run(lock_and_increment);
        join_b();
        join_c();
        assert_eq!(*COUNT.lock(), 3);
    });
}

#[test]
fn try_lock_never_causes_a_lost_wakeup() {
    explore(3, &["acquired", "contended"], || {
        let [a, b, c] = Thread::ALL;
        let join_b = b.spawn(lock_and_increment);
        let join_c = c.spawn(|| COUNT.try_lock().map(|mut count| increment(&mut count)).is_some());
        a.run(lock_and_increment);
        join_b();
        let is_acquired = join_c();
        record_outcome(if is_acquired { "acquired" } else { "contended" });
        assert_eq!(*COUNT.lock(), 2 + usize::from(is_acquired));
    });
}

#[test]
fn lock_pinned_for_fork_is_reentrant_and_excludes_other_threads() {
    explore(3, &[], || {
        let [a, b, _] = Thread::ALL;
        let join = b.spawn(lock_and_increment);
        a.run(|| {
            get_raw_lock(&COUNT).pin(true);
            lock_and_increment();
            lock_and_increment();
            // SAFETY: this thread pinned the lock and has dropped all its guards.
            unsafe { get_raw_lock(&COUNT).unpin() };
        });
        join();
        assert_eq!(*COUNT.lock(), 3);
    });
}
