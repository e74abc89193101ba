//! The refill path. It tries free blocks in slabs, then dirty extents, then clean extents. In each of
//! the first two stages it steals from idle arenas, so that the memory of a thread that sleeps or
//! has exited is reused.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use super::{Arena, ArenaState, iter};
use crate::allocator::page_heap::ExtentRequest;
use crate::allocator::size_class::SizeClass;
use crate::allocator::slab::{self, CachedBlock, SlabLists};
use crate::util::KIB;

/// Dirty extents are not stolen from an arena with fewer dirty bytes than this.
const MIN_DONOR_BYTES: usize = 256 * KIB;

impl ArenaState {
    #[inline(always)]
    fn refill_from_slabs(&mut self, class: SizeClass, entries: &mut [CachedBlock]) -> Option<usize> {
        let count = self.slabs.refill(&mut self.extents, class, entries);
        (count > 0).then_some(count)
    }

    #[inline(always)]
    fn refill_or_grow(&mut self, class: SizeClass, entries: &mut [CachedBlock]) -> Option<usize> {
        loop {
            if let Some(count) = self.refill_from_slabs(class, entries) {
                return Some(count);
            }
            self.slabs.add_slabs(&mut self.extents, class)?;
        }
    }

    #[inline(always)]
    fn allocate_dirty(&mut self, request: ExtentRequest) -> Option<usize> {
        let address = self.extents.allocate_dirty(request)?;
        self.extents.usage.record_allocated(request.len);
        Some(address)
    }
}

impl Arena {
    /// Returns true if this arena is not `requester` and has been idle since the last call. Clears `is_active`.
    fn poll_idle(&self, requester: &Self) -> bool {
        if core::ptr::eq(self, requester) {
            return false;
        }
        let is_active = self.is_active.load(Relaxed);
        if is_active {
            self.is_active.store(false, Relaxed);
        }
        !is_active
    }

    /// Calls `attempt` on each idle arena with at least `len` dirty bytes, until one call succeeds.
    fn steal_dirty<R>(&self, len: usize, mut attempt: impl FnMut(&mut ArenaState) -> Option<R>) -> Option<R> {
        let min_bytes = len.max(MIN_DONOR_BYTES);
        let donors = iter().filter(|arena| arena.dirty_bytes.get() + arena.fragment_bytes.get() >= min_bytes);
        donors.filter(|arena| arena.poll_idle(self)).find_map(|arena| arena.with_lock(&mut attempt)?)
    }

    /// Fills a prefix of `entries`, which is not empty, with at least one block. Returns the block count.
    #[inline]
    pub fn allocate_small(&'static self, class: SizeClass, entries: &mut [CachedBlock]) -> Option<usize> {
        self.mark_active();
        if slab::iterate_donors(class).any(|index| index != self.index) {
            let donors =
                slab::iterate_donors(class).map(Self::from_index).filter(|arena| arena.poll_idle(self));
            let refill = |arena: &Self| arena.with_lock(|inner| inner.refill_from_slabs(class, entries))?;
            if let Some(count) = core::iter::once(self).chain(donors).find_map(refill) {
                return Some(count);
            }
        }
        self.with_lock(|inner| inner.refill_or_grow(class, entries))?
            .or_else(|| self.allocate_small_slow(class, entries))
    }

    #[inline(never)]
    fn allocate_small_slow(&self, class: SizeClass, entries: &mut [CachedBlock]) -> Option<usize> {
        self.steal_dirty(0, |inner| inner.refill_or_grow(class, entries)).or_else(|| {
            self.with_lock(|inner| {
                let start = inner.extents.allocate_clean(SlabLists::SLAB_REQUEST, true)?.start;
                // SAFETY: the extent was just allocated, and nothing refers to it. Freeing it makes it dirty.
                unsafe { inner.extents.free_extent(start) };
                inner.refill_or_grow(class, entries)
            })?
        })
    }

    /// If no dirty extent fits `request`, calls `flush_caches` and frees the empty slabs, so that extents coalesce.
    #[cold]
    #[inline(never)]
    pub fn coalesce_for(&self, request: ExtentRequest, flush_caches: impl FnOnce()) {
        if self.with_lock(|inner| inner.extents.has_dirty_fit(request)) == Some(false) {
            flush_caches();
            self.with_lock(|inner| inner.slabs.trim(&mut inner.extents, false));
        }
    }

    /// Allocates an extent from dirty memory, in this arena or an idle one, and returns its address.
    #[inline]
    pub fn allocate_dirty(&self, request: ExtentRequest) -> Option<usize> {
        self.mark_active();
        self.with_lock(|inner| inner.allocate_dirty(request))?
            .or_else(|| self.steal_dirty(request.len, |inner| inner.allocate_dirty(request)))
    }

    /// Allocates an extent from clean memory. Returns the prefix of it that may be nonzero, which can be empty.
    pub fn allocate_clean(&self, request: ExtentRequest, is_dense: bool) -> Option<Range<usize>> {
        self.with_lock(|ArenaState { extents, .. }| {
            let dirty = extents.allocate_clean(request, is_dense)?;
            extents.usage.record_allocated(request.len);
            Some(dirty)
        })?
    }
}
