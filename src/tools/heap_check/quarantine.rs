//! FIFO queues of freed blocks, which delay the reuse of their addresses.

use crate::allocator::thread_heap::ThreadHeap;
use crate::sys::collections::MmapVec;
use crate::sys::mutex::{LockUnlessForking, Mutex, Rank, new_mutex};
use crate::tools::tracking;
use crate::util::{KIB, MIB};

/// Small blocks are sharded over this many queues by arena index.
const SHARD_COUNT: usize = 8;
const SHARD_CAPACITY_BYTES: usize = 32 * MIB;
/// Blocks that cost at least a page plus a guard page share one queue, so they do not evict small blocks.
const MIN_LARGE_COST: usize = 8 * KIB;
const LARGE_CAPACITY_BYTES: usize = 128 * MIB;
/// A block is prefetched this many frees before its eviction. A small block's cost is its length.
const PREFETCH_DISTANCE: usize = 8;

#[repr(align(128))]
pub struct Queue {
    /// Each block's cost in bytes and its address, inverted to hide it from the marker.
    blocks: MmapVec<[usize; 2]>,
    head: usize,
    cost: usize,
}

pub static QUEUES: [Mutex<Queue>; SHARD_COUNT + 1] =
    [const { new_mutex(Rank::Quarantine, Queue { blocks: MmapVec::new(), head: 0, cost: 0 }) }; _];

impl Queue {
    /// Removes the oldest block if `cost` exceeds `capacity`. Returns its address, and whether it still does.
    #[inline(always)]
    fn evict_oldest(&mut self, capacity: usize) -> Option<(usize, bool)> {
        let &[cost, hidden] = self.blocks.get(self.head).filter(|_| self.cost > capacity)?;
        (self.head, self.cost) = (self.head + 1, self.cost - cost);
        if let Some(&[cost, hidden]) = self.blocks.get(self.head + PREFETCH_DISTANCE) {
            tracking::prefetch_block(!hidden, cost);
        }
        if 2 * self.head > self.blocks.len() {
            self.blocks.remove_prefix(core::mem::take(&mut self.head));
        }
        Some((!hidden, self.cost > capacity))
    }
}

/// Adds the block at `base`, and calls `release` with the address of each block that this evicts.
#[inline(always)]
pub fn insert_block(heap: &ThreadHeap, base: usize, cost: usize, mut release: impl FnMut(usize)) {
    let (queue, capacity) = if cost < MIN_LARGE_COST {
        (&QUEUES[heap.arena_index() % SHARD_COUNT], SHARD_CAPACITY_BYTES)
    } else {
        (&QUEUES[SHARD_COUNT], LARGE_CAPACITY_BYTES)
    };
    // The cap keeps even a very large block in quarantine for the next few frees.
    let cost = cost.min(capacity / 4);
    let mut evicted = {
        let Some(mut queue) = queue.lock_unless_forking() else { return release(base) };
        match queue.blocks.push([cost, !base]) {
            Some(()) => {
                queue.cost += cost;
                queue.evict_oldest(capacity)
            }
            None => Some((base, false)),
        }
    };
    while let Some((base, has_more)) = evicted {
        release(base);
        evicted = has_more.then(|| queue.lock_unless_forking()?.evict_oldest(capacity)).flatten();
    }
}
