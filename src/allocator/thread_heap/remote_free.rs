//! Remote frees: frees of small blocks that a thread of another arena allocated.
//!
//! A live block's state byte holds the `OwnerTag` of the heap that allocated it. It shares a cache line with the
//! state bytes of blocks that the owner still uses, so reuse by the freeing thread would cause false sharing.
//!
//! 1. `free` finds a tag that differs from its heap's, and appends the block to the heap's `RemoteFreeBuffer`.
//! 2. At `BATCH_LEN` blocks, each goes to the `RemoteFreeQueue` of the arena that owns its slab, with one lock
//!    for each arena. That is not always the tag's arena, since arenas steal blocks.
//! 3. A thread of the owning arena drains the queue into its cache bins at its next refill or maintenance. Blocks
//!    that do not fit in the queue or in a bin return to their slabs.
//!
//! If remote frees stay frequent there is no locality to preserve, so the heap temporarily bypasses the buffer and
//! caches them like local frees, which is cheaper. Maintenance flushes a bin whose top block is from another arena.
//! Sampled blocks, and the old block of `realloc_small`, are always cached locally.

use core::cell::Cell;

use jmalloc_format::counters::CallKind;

use super::{ThreadHeap, dispatch_mode::DispatchMode};
use crate::allocator::arena::Arena;
use crate::allocator::size_class::SizeClass;
use crate::allocator::slab::{CachedBlock, SmallBlock};
use crate::util::{self, RelaxedUsize};

const BATCH_LEN: usize = 64;
/// Remote frees are frequent if they are more than 1 in this many small frees.
const FREQUENT_RATIO: usize = 3;
/// Consecutive frequent batches that start a bypass. A thread that inherits another's objects has only a burst.
const BYPASS_THRESHOLD: u8 = 64;
const BYPASS_MAINTENANCE_RUNS: u8 = 100;

pub struct RemoteFreeBuffer {
    bypass_countdown: Cell<u8>,
    frequent_batches: Cell<u8>,
    len: RelaxedUsize,
    /// The heap's count of small frees at the start of the current batch.
    start_free_count: Cell<usize>,
    batch: [Cell<CachedBlock>; BATCH_LEN],
}

impl RemoteFreeBuffer {
    pub const fn new() -> Self {
        Self {
            bypass_countdown: Cell::new(0),
            frequent_batches: Cell::new(0),
            len: RelaxedUsize::new(0),
            start_free_count: Cell::new(0),
            batch: [const { Cell::new(CachedBlock { address: 0, state: 0 }) }; BATCH_LEN],
        }
    }

    /// Returns true if remote frees go to the cache bins instead of this buffer.
    #[inline(always)]
    pub fn is_bypassed(&self) -> bool {
        self.bypass_countdown.get() > 0
    }

    pub fn decrement_bypass(&self) {
        self.bypass_countdown.set(self.bypass_countdown.get().saturating_sub(1));
    }

    pub fn flush(&self) {
        let (mut batch, len) = (self.batch.each_ref().map(Cell::get), self.len.get());
        self.clear();
        // SAFETY: the first `len` entries are free small blocks, which `clear` has removed from the buffer.
        unsafe { Arena::push_remote_frees(&mut batch[..len]) }
    }

    pub fn is_empty(&self) -> bool {
        self.len.get() == 0
    }

    pub fn clear(&self) {
        self.len.set(0);
    }
}

impl ThreadHeap {
    /// Moves blocks from the arena's remote-free queue to the cache bins. Outside `Direct` mode they return to their
    /// slabs, because the fast-path limits for sampling assume that only this heap's frees add blocks.
    #[inline(always)]
    pub(super) fn drain_remote_frees(&self) {
        self.arena().drain_remote_frees(|class, block| {
            util::prefetch_for_writing(block.state);
            util::prefetch_for_writing(block.address);
            self.dispatch_mode() == DispatchMode::Direct && self.caches.small(class).push(|| block)
        });
    }

    #[inline(never)]
    pub(super) fn buffer_remote_free(&self, block: SmallBlock) {
        let get_free_count = |class| self.counters().get_class_count(CallKind::Free, class);
        let count_frees = || SizeClass::iter().map(get_free_count).sum::<usize>();
        let (buffer, index) = (&self.caches.remote_buffer, self.caches.remote_buffer.len.get() % BATCH_LEN);
        if index == 0 {
            buffer.start_free_count.set(count_frees());
        }
        buffer.batch[index].set(block.mark_free());
        buffer.len.set(index + 1);
        if index + 1 == BATCH_LEN {
            buffer.flush();
            let is_frequent =
                count_frees().wrapping_sub(buffer.start_free_count.get()) < FREQUENT_RATIO * BATCH_LEN;
            let batch_count = if is_frequent { buffer.frequent_batches.get().saturating_add(1) } else { 0 };
            buffer.frequent_batches.set(batch_count);
            if batch_count >= BYPASS_THRESHOLD {
                buffer.bypass_countdown.set(BYPASS_MAINTENANCE_RUNS);
            }
        }
    }
}
