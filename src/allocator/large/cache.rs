//! A cache of mapped, unused memory: freed mappings, and the tails of reused ones. `purge_policy` counts it as dirty,
//! and purging unmaps it.

use super::Mapping;
use crate::allocator::page_heap::purge_policy::Usage;
use crate::sys::mmap::{self, HUGE_PAGE};
use crate::sys::mutex::{LockUnlessForking, Mutex, Rank, new_mutex};
use crate::util::{RelaxedUsize, align_down};

const SLOT_COUNT: usize = 16;

/// A mapping whose first `block_len` bytes are a live block. The rest is cached; a vacant slot has none.
#[derive(Clone, Copy)]
struct CachedMapping {
    start: usize,
    block_len: usize,
    mapped_len: usize,
}

impl CachedMapping {
    const VACANT: Self = Self { start: 0, block_len: 0, mapped_len: 0 };

    fn len(&self) -> usize {
        self.mapped_len - self.block_len
    }

    /// Unmaps the cached bytes from offset `new_len` on, and returns their count.
    fn truncate(&mut self, new_len: usize) -> usize {
        let new_len = new_len.max(self.block_len);
        // SAFETY: the memory beyond `block_len` is in no block.
        unsafe { mmap::unmap(self.start + new_len..self.start + self.mapped_len) };
        let unmapped_bytes = self.mapped_len - new_len;
        *self = if new_len == self.block_len { Self::VACANT } else { Self { mapped_len: new_len, ..*self } };
        unmapped_bytes
    }
}

pub struct MappingCache {
    slots: [CachedMapping; SLOT_COUNT],
    pub usage: Usage,
    published: Usage,
    pub peak_bytes: usize,
}

pub static MAPPING_CACHE: Mutex<MappingCache> = {
    let slots = [CachedMapping::VACANT; SLOT_COUNT];
    let cache = MappingCache { slots, usage: Usage::ZERO, published: Usage::ZERO, peak_bytes: 0 };
    new_mutex(Rank::MappingCache, cache)
};
pub static DIRTY_BYTES: RelaxedUsize = RelaxedUsize::new(0);

/// The change in live mapped bytes, which wraps, from calls that could not take the lock during `fork`.
pub static UNRECORDED_BYTES: RelaxedUsize = RelaxedUsize::new(0);

/// Calls `update` under the lock, and publishes the counters. Returns `None` if `fork` holds the lock.
pub fn with_lock<R>(update: impl FnOnce(&mut MappingCache) -> R) -> Option<R> {
    let cache = &mut *MAPPING_CACHE.lock_unless_forking()?;
    let unrecorded = UNRECORDED_BYTES.get();
    UNRECORDED_BYTES.add_shared(unrecorded.wrapping_neg());
    cache.usage.active_bytes = cache.usage.active_bytes.wrapping_add(unrecorded);
    cache.usage.allocated_bytes = cache.usage.active_bytes;
    let result = update(cache);
    cache.usage.dirty_bytes = cache.slots.iter().map(CachedMapping::len).sum();
    cache.usage.publish(&mut cache.published);
    DIRTY_BYTES.set(cache.usage.dirty_bytes);
    Some(result)
}

impl MappingCache {
    pub fn ranges(&self) -> [core::ops::Range<usize>; SLOT_COUNT] {
        self.slots.map(|slot| slot.start + slot.block_len..slot.start + slot.mapped_len)
    }

    /// Records that a block's length changed from `old_len` to `new_len`, which mapped `committed_bytes` more.
    pub fn record_resize(&mut self, old_len: usize, new_len: usize, committed_bytes: usize) {
        self.usage.active_bytes = self.usage.active_bytes - old_len + new_len;
        self.usage.allocated_bytes -= old_len;
        self.usage.record_allocated(new_len);
        self.usage.committed_bytes += committed_bytes;
        self.peak_bytes = self.peak_bytes.max(self.usage.active_bytes);
    }

    /// Allocates `len` bytes at the start of the shortest freed mapping that fits, or the longest if `prefer_longest`.
    pub fn allocate(&mut self, len: usize, align: usize, prefer_longest: bool) -> Option<usize> {
        let fits = |slot: &&mut CachedMapping| {
            slot.block_len == 0 && slot.mapped_len >= len && slot.start & (align - 1) == 0
        };
        let rank = |slot: &&mut CachedMapping| if prefer_longest { !slot.len() } else { slot.len() };
        let slot = self.slots.iter_mut().filter(fits).min_by_key(rank)?;
        let start = slot.start;
        *slot =
            if slot.len() == len { CachedMapping::VACANT } else { CachedMapping { block_len: len, ..*slot } };
        self.record_resize(0, len, 0);
        Some(start)
    }

    /// Removes the cached tail of `block`, if any, and returns the length of its whole mapping.
    pub fn remove(&mut self, block: Mapping) -> usize {
        // A block unmapped during `fork` leaves a stale slot, so the start address alone does not identify it.
        let mut slots = self.slots.iter_mut();
        let slot = slots.find(|slot| slot.start == block.start && slot.block_len == block.len);
        slot.map_or(block.len, |slot| core::mem::replace(slot, CachedMapping::VACANT).mapped_len)
    }

    /// Caches the bytes of a mapping of `mapped_len` that follow `block`, evicting the shortest entry. Unmaps them
    /// instead if `retain` is false or no entry is shorter.
    ///
    /// # Safety
    /// Those bytes are mapped, and nothing uses them.
    pub unsafe fn insert(&mut self, block: Mapping, mapped_len: usize, retain: bool) {
        let mut entry = CachedMapping { start: block.start, block_len: block.len, mapped_len };
        let shortest = self.slots.iter_mut().min_by_key(|slot| slot.len());
        if let Some(slot) = shortest.filter(|slot| retain && slot.len() < entry.len()) {
            core::mem::swap(slot, &mut entry);
        }
        entry.truncate(0);
    }

    /// Unmaps about `target_bytes` from the ends of the longest entries. Returns the bytes unmapped.
    pub fn purge(&mut self, target_bytes: usize) -> usize {
        let mut purged = 0;
        while purged < target_bytes {
            let longest = self.slots.iter_mut().max_by_key(|slot| slot.len());
            let Some(slot) = longest.filter(|slot| slot.len() > 0) else { break };
            let new_len = slot.mapped_len.saturating_sub(target_bytes - purged);
            purged += slot.truncate(align_down(new_len, HUGE_PAGE));
        }
        purged
    }
}
