//! The slow path of `free` for a validated block, and the periodic maintenance that frees trigger.

use super::{ThreadHeap, cache::Miss, cache_bin::MAINTENANCE_PERIOD};
use crate::allocator::arena::{Arena, purge};
use crate::allocator::block::{Block, ExtentBlock};
use crate::allocator::page_heap::{page_usage, purge_policy};
use crate::allocator::size_class::{MediumSizeClass, SizeClass};
use crate::allocator::slab::{Slab, SmallBlock};

impl ThreadHeap {
    /// # Safety
    /// `block` is live, and is not accessed after this call.
    #[inline(always)]
    pub unsafe fn free(&self, block: Block) {
        match block {
            Block::Small(block, class) => {
                let is_remote = block.has_owner_tag() && !block.has_tag(self.owner_tag.get());
                if is_remote && !self.caches.remote_buffer.is_bypassed() {
                    self.buffer_remote_free(block);
                } else if !self.caches.small(class).push(|| block.mark_free()) {
                    self.free_to_full_bin(block, class);
                }
            }
            Block::Extent(block) => {
                page_usage::measure_density_before_free(block.address..block.address + block.tag.len());
                let class = MediumSizeClass::from_size(block.tag.len());
                if !class.is_some_and(|class| self.caches.medium(class).push(|| block.claim())) {
                    // SAFETY: the extent is live and not cached, and the caller does not access it again.
                    unsafe { self.free_uncached(block, class) };
                }
            }
            Block::Mapped(mapping) => {
                page_usage::measure_density_before_free(mapping.start..mapping.start + mapping.len);
                // SAFETY: the mapping is live, and the caller does not access it again.
                unsafe { mapping.free() };
                purge::purge_excess();
            }
        }
    }

    #[inline(never)]
    fn free_to_full_bin(&self, block: SmallBlock, class: SizeClass) {
        let (bin, batch_len) = (self.caches.small(class), self.record_small_miss(class, Miss::Full));
        if bin.len() == bin.capacity() {
            self.caches.flush_small(class, batch_len);
        }
        if !bin.push(|| block.mark_free()) {
            // SAFETY: the block is a free block of `class`, and is in no cache bin.
            unsafe { Arena::free_small(class, &[block.mark_free()]) };
        }
    }

    /// # Safety
    /// `block` is live, and is not accessed after this call.
    #[inline(never)]
    unsafe fn free_uncached(&self, block: ExtentBlock, class: Option<MediumSizeClass>) {
        if let Some(class) = class {
            self.caches.record_medium_miss(class, Miss::Full);
        }
        // SAFETY: the caller owns the extent, and does not access it again.
        unsafe { block.free_to_arena() }
    }

    /// Flushes the bin of `class` if its top block is from another arena, since reusing such blocks indefinitely
    /// causes false sharing of state bytes. Then drains remote frees and updates the sampling limits.
    #[cold]
    #[inline(never)]
    pub(super) fn run_small_maintenance(&self, class: SizeClass) {
        let _guard = self.enter();
        let slab = self.caches.small(class).peek().and_then(|entry| Slab::find(entry.address));
        if slab.is_some_and(|slab| slab.arena() != self.arena_index.get()) {
            self.caches.flush_small(class, usize::MAX);
        }
        self.caches.remote_buffer.decrement_bypass();
        self.drain_remote_frees();
        self.run_maintenance();
        self.update_sampling_limits(class.size());
    }

    /// Like `run_small_maintenance`, after the free of a medium or large block of `len` bytes.
    #[cold]
    #[inline(never)]
    pub(super) fn run_medium_maintenance(&self, len: usize) {
        let _guard = self.enter();
        if let Some(class) = MediumSizeClass::from_size(len) {
            let top = self.caches.medium(class).peek();
            if top.is_some_and(|entry| !core::ptr::eq(Arena::from_address(entry.address), self.arena())) {
                self.caches.flush_medium(class);
            }
        }
        self.run_maintenance();
    }

    /// Marks the arena as active, and lets the retention limits decay in a program that never misses its caches.
    fn run_maintenance(&self) {
        self.arena().mark_active();
        self.maintenance_count.set(self.maintenance_count.get().wrapping_add(1));
        if self.maintenance_count.get().is_multiple_of(32) && purge_policy::exceeds_base_limits() {
            purge::purge_excess();
        }
    }

    /// # Safety
    /// `block` is live, and is not accessed after this call.
    #[inline(always)]
    pub unsafe fn free_counted(&self, block: Block) {
        use jmalloc_format::counters::CallKind::Free;
        // SAFETY: `block` is live, and its memory is not accessed after this call.
        unsafe { self.free(block) };
        match block {
            Block::Small(_, class) => _ = self.counters().record_small(Free, class),
            _ if self.counters().record_large(Free, block.len()).is_multiple_of(MAINTENANCE_PERIOD) => {
                self.run_medium_maintenance(block.len())
            }
            _ => {}
        }
    }
}
