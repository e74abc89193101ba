//! Cross-thread frees, and the reuse of the slabs that they empty.

use super::machine::{Thread, explore, record_outcome};
use super::program::{ArenaMode, OTHER_SIZE, SIZE, free, malloc, malloc_many, run_and_verify, trim};
use crate::allocator::arena::Arena;
use crate::allocator::size_class::SLAB_SIZE;
use crate::api::c;
use crate::util::{KIB, MIB};

const BLOCKS_PER_SLAB: usize = SLAB_SIZE / SIZE;
/// The number of remote frees that are flushed to the owning arena together.
const REMOTE_BATCH_LEN: usize = 64;

fn check_cross_thread_free(arena_mode: ArenaMode) {
    explore(3, &["reused", "not yet returned"], move || {
        run_and_verify(arena_mode, || {
            let [owner, other, _] = Thread::ALL;
            let slab = owner.run(|| malloc_many(BLOCKS_PER_SLAB, SIZE));
            let (neighbour, remote) = (slab[0], slab[1]);
            other.run(trim);
            let join = other.spawn(move || {
                free(remote);
                trim();
            });
            owner.run(|| {
                free(neighbour);
                let is_reused = malloc_many(2, SIZE).contains(&remote);
                record_outcome(if is_reused { "reused" } else { "not yet returned" });
            });
            join();
        })
    });
}

#[test]
fn remote_free_reaches_its_slab_while_the_owner_uses_adjacent_blocks() {
    check_cross_thread_free(ArenaMode::PerThread);
}

#[test]
fn same_arena_free_reaches_its_slab_through_the_thread_cache() {
    check_cross_thread_free(ArenaMode::Shared);
}

/// Leaves `other` one free short of flushing a batch of remote frees that empties whole slabs.
/// Returns the last live block, and all the slabs' blocks.
fn prepare_nearly_empty_slabs(owner: Thread, other: Thread) -> (usize, Vec<usize>) {
    let blocks = owner.run(|| malloc_many(REMOTE_BATCH_LEN, SIZE));
    other.run(|| blocks[1..].iter().copied().for_each(free));
    (blocks[0], blocks)
}

#[test]
fn remote_free_queue_drains_into_the_owners_cache() {
    explore(3, &["reused", "not yet returned"], || {
        run_and_verify(ArenaMode::PerThread, || {
            let [owner, other, _] = Thread::ALL;
            let (last_live, blocks) = prepare_nearly_empty_slabs(owner, other);
            let join = other.spawn(move || free(last_live));
            let new_blocks = owner.run(|| malloc_many(2, SIZE));
            record_outcome(if blocks.contains(&new_blocks[1]) { "reused" } else { "not yet returned" });
            join();
        })
    });
}

#[test]
fn empty_slab_is_reused_for_another_size_class() {
    explore(3, &["reused", "not yet empty"], || {
        run_and_verify(ArenaMode::PerThread, || {
            let [owner, other, reader] = Thread::ALL;
            let (last_live, blocks) = prepare_nearly_empty_slabs(owner, other);
            let join = other.spawn(move || free(last_live));
            let new_block = owner.run(|| malloc(OTHER_SIZE));
            record_outcome(if blocks.contains(&new_block) { "reused" } else { "not yet empty" });
            // SAFETY: `new_block` is a live block from `malloc`.
            assert_eq!(reader.run(|| unsafe { c::malloc_usable_size(new_block as *mut _) }), OTHER_SIZE);
            join();
        })
    });
}

#[test]
fn memory_is_stolen_from_an_idle_arena_while_its_slabs_are_emptied() {
    explore(3, &["reused", "not yet empty"], || {
        run_and_verify(ArenaMode::PerThread, || {
            let [owner, other, stealer] = Thread::ALL;
            let (last_live, blocks) = prepare_nearly_empty_slabs(owner, other);
            owner.run(|| free(malloc(MIB)));
            // This call finds the owner's arena active, and leaves `stealer` no dirty memory of its own.
            stealer.run(|| malloc(64 * KIB));
            let join = other.spawn(move || {
                free(last_live);
                Arena::from_address(last_live).drain_remote_frees(|_, _| false);
            });
            let new_block = stealer.run(|| malloc(OTHER_SIZE));
            assert!(std::ptr::eq(Arena::from_address(new_block), Arena::from_address(last_live)));
            record_outcome(if blocks.contains(&new_block) { "reused" } else { "not yet empty" });
            join();
        })
    });
}

#[test]
fn extents_coalesce_while_an_adjacent_extent_is_cached_and_reallocated() {
    const MEDIUM_SIZE: usize = 2 * KIB;
    explore(3, &[], || {
        run_and_verify(ArenaMode::PerThread, || {
            let [owner, left, right] = Thread::ALL;
            // Alternating allocation and free misses enable the owner's cache.
            owner.run(|| (0..4).for_each(|_| free(malloc(MEDIUM_SIZE))));
            let [a, b, c] = owner.run(|| [(); 3].map(|()| malloc(MEDIUM_SIZE)));
            assert_eq!([b - a, c - b], [MEDIUM_SIZE; 2]);
            left.run(trim);
            right.run(trim);
            let (join_left, join_right) = (left.spawn(move || free(a)), right.spawn(move || free(b)));
            owner.run(|| {
                free(c);
                assert_eq!(malloc(MEDIUM_SIZE), c);
            });
            join_left();
            join_right();
        })
    });
}
