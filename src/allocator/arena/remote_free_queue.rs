//! Small blocks freed by other arenas' threads, queued for a thread of the owning arena.
//!
//! In `Direct` mode that thread moves those that fit into its cache, and frees the others to their slabs. If the
//! remote thread did that, it would write to descriptors and state bytes that the owner is using.

use core::sync::atomic::Ordering::Relaxed;

use super::{Arena, ArenaState, deferred};
use crate::allocator::size_class::SizeClass;
use crate::allocator::slab::{CachedBlock, Slab};

/// A full queue is flushed to the slabs, so an arena whose threads sleep retains little memory.
const CAPACITY: usize = 256;

pub struct RemoteFreeQueue {
    len: usize,
    entries: [CachedBlock; CAPACITY],
}

impl RemoteFreeQueue {
    pub const fn new() -> Self {
        Self { len: 0, entries: [CachedBlock { address: 0, state: 0 }; CAPACITY] }
    }
}

impl ArenaState {
    #[inline(never)]
    pub(super) fn free_queue_to_slabs(&mut self) {
        self.drain_queue(|_, _| false);
    }

    /// Empties the queue. Each block for which `try_cache` returns false is freed to its slab.
    #[inline(always)]
    fn drain_queue(&mut self, mut try_cache: impl FnMut(SizeClass, CachedBlock) -> bool) {
        for &entry in &self.remote_queue.entries[..core::mem::take(&mut self.remote_queue.len)] {
            // SAFETY: `entry` is a cached small block of this arena, and was just removed from the queue.
            unsafe {
                let class = Slab::from_address(entry.address).class();
                if !try_cache(class, entry) {
                    self.slabs.free(&mut self.extents, class, &[entry]);
                }
            }
        }
    }
}

impl Arena {
    /// Queues blocks of any classes, in any order, at their owning arenas. Each arena is locked once.
    ///
    /// # Safety
    /// `entries` are cached small blocks, which the caller does not access after this call.
    pub unsafe fn push_remote_frees(mut entries: &mut [CachedBlock]) {
        // SAFETY: every entry is a small block, so its address is in a slab.
        let get_owner = |entry: &CachedBlock| unsafe { Slab::from_address(entry.address) }.arena();
        while let Some(index) = entries.first().map(get_owner) {
            let remaining = Self::from_index(index).with_lock(|inner| {
                let mut remaining = 0;
                for entry_index in 0..entries.len() {
                    let entry = entries[entry_index];
                    if get_owner(&entry) != index {
                        entries[remaining] = entry;
                        remaining += 1;
                        continue;
                    }
                    if inner.remote_queue.len == CAPACITY {
                        inner.free_queue_to_slabs();
                    }
                    inner.remote_queue.entries[inner.remote_queue.len % CAPACITY] = entry;
                    inner.remote_queue.len += 1;
                }
                Self::from_index(index).has_remote_frees.store(true, Relaxed);
                remaining
            });
            // SAFETY: none of these entries has been queued or freed.
            let Some(remaining) = remaining else { return unsafe { deferred::defer_frees(entries) } };
            entries = &mut entries[..remaining];
        }
    }

    /// Drains the remote-free queue. Each block for which `try_cache` returns false is freed to its slab.
    #[inline(always)]
    pub fn drain_remote_frees(&self, try_cache: impl FnMut(SizeClass, CachedBlock) -> bool) {
        if self.has_remote_frees.load(Relaxed) {
            self.drain_remote_frees_slow(try_cache);
        }
    }

    #[inline(never)]
    fn drain_remote_frees_slow(&self, try_cache: impl FnMut(SizeClass, CachedBlock) -> bool) {
        self.with_lock(|inner| {
            self.has_remote_frees.store(false, Relaxed);
            inner.drain_queue(try_cache)
        });
    }
}
