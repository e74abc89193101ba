//! Double frees of one block by two threads.

use super::machine::{Thread, catch_abort, explore, record_outcome, stop_tracking};
use super::program::{ArenaMode, SIZE, malloc, malloc_many, run_process, trim};
use crate::allocator::size_class::SLAB_SIZE;
use crate::allocator::thread_heap::{Request, fast_path};
use crate::runtime::dispatch;

/// Calls the fast and slow paths of `free` directly: a simulated abort cannot unwind through `extern "C"`.
fn free(address: usize) {
    // SAFETY: `address` came from `malloc`, and its block is not accessed after this call.
    unsafe {
        if !fast_path::free(address) {
            dispatch::free_any_block(address);
        }
    }
}

fn free_and_flush(address: usize) -> Option<String> {
    catch_abort(|| {
        free(address);
        trim();
    })
}

#[test]
fn double_free_aborts_while_the_first_free_is_flushed_and_its_slab_is_destroyed() {
    explore(1, &[], || {
        run_process(ArenaMode::PerThread, || {
            let [owner, other, _] = Thread::ALL;
            let block = owner.run(|| malloc(SIZE));
            // Gives `other` cache capacity, so that only the block's state makes the fast path reject it.
            other.run(|| malloc(SIZE));
            owner.run(|| free(block));
            let join = other.spawn(move || catch_abort(|| free(block)));
            owner.run(trim);
            let message = join().expect("the second free was accepted");
            assert!(message.contains("double free"), "{message}");
        })
    });
}

/// Frees one block on two threads concurrently, so both may see it as live. If neither aborts, `follow_up`
/// must abort by the time it has filled or emptied the slab. It receives the `live_count` other live blocks.
fn check_racing_frees(live_count: usize, outcomes: &[&str], follow_up: fn(&[usize])) {
    explore(1, outcomes, move || {
        run_process(ArenaMode::PerThread, || {
            let [owner, other, _] = Thread::ALL;
            let blocks = owner.run(|| malloc_many(1 + live_count, SIZE));
            let block = blocks[0];
            owner.run(trim);
            other.run(trim);
            let join = other.spawn(move || free_and_flush(block));
            let abort_message = owner.run(|| free_and_flush(block)).or(join());
            stop_tracking();
            record_outcome(match &abort_message {
                Some(message) if message.contains("two threads") => "in flush",
                Some(_) => "in free",
                None => "in follow-up",
            });
            let message = abort_message.or_else(|| owner.run(|| catch_abort(|| follow_up(&blocks[1..]))));
            let message = message.expect("the slab accepted both frees of the block");
            assert!(message.contains("double free"), "{message}");
        })
    });
}

#[test]
fn racing_frees_of_a_slabs_last_block_abort() {
    check_racing_frees(0, &["in free", "in flush"], |_| {});
}

#[test]
fn racing_frees_never_release_a_slab_that_has_a_live_block() {
    check_racing_frees(2, &["in free", "in flush", "in follow-up"], |live_blocks| {
        free(live_blocks[0]);
        trim();
    });
}

#[test]
fn racing_frees_never_make_a_slab_allocate_beyond_its_capacity() {
    check_racing_frees(2, &["in free", "in flush", "in follow-up"], |_| {
        for _ in 0..SLAB_SIZE / SIZE {
            _ = dispatch::with_heap(|heap| heap.allocate(Request::from_size(SIZE)));
        }
    });
}
