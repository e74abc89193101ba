//! The fast paths. Each completes and counts a call, or has no effect and returns `None` or false.

use core::sync::atomic::{Ordering::Release, compiler_fence};

use jmalloc_format::counters::{CallKind, SizeBucket};

use super::ThreadHeap;
use super::cache_bin::MAINTENANCE_PERIOD;
use super::current_thread::{self, get_active_heap};
use super::dispatch_mode::DispatchMode;
use crate::allocator::block::{Block, ExtentBlock};
use crate::allocator::page_heap::page_usage;
use crate::allocator::pagemap::flat_table;
use crate::allocator::pagemap::tag::State;
use crate::allocator::size_class::{EXTENT_ALIGNMENT, MIN_ALIGN, MediumSizeClass, SizeClass};
use crate::allocator::slab::SmallBlock;
use crate::util;

/// The number of cache lines to prefetch past the end of a block that is being appended to.
const PREFETCH_LINE_COUNT: usize = 3;

/// Allocates a small block from the calling thread's cache.
#[inline(always)]
pub fn allocate(class: SizeClass, kind: CallKind) -> Option<usize> {
    let heap = get_active_heap();
    let entry = heap.caches.fast_bin(class).pop()?;
    heap.counters().record_small(kind, class);
    // SAFETY: a small cache bin holds only small blocks.
    Some(unsafe { SmallBlock::from_entry(entry) }.mark_live(heap.owner_tag.get()))
}

/// Frees a live small block into the calling thread's cache.
///
/// # Safety
/// If `address` is a live block, it is not accessed after a success.
#[inline(always)]
pub unsafe fn free(address: usize) -> bool {
    let Some((block, class)) =
        flat_table::find_descriptor(address).and_then(|entry| SmallBlock::find(entry, address))
    else {
        return false;
    };
    let heap = get_active_heap();
    if !block.has_tag(heap.owner_tag.get()) {
        util::mark_cold_path();
        if !block.has_owner_tag() || !heap.caches.remote_buffer.is_bypassed() {
            return false;
        }
        util::prefetch_for_writing(address);
    }
    if !heap.caches.fast_bin(class).push(|| block.mark_free()) {
        return false;
    }
    let free_count = heap.counters().record_small(CallKind::Free, class).get_volatile();
    if heap.caches.fast_limits.is_maintenance_due(class, free_count) {
        heap.run_small_maintenance(class);
    }
    true
}

/// Allocates a medium block from the calling thread's cache.
#[inline(always)]
pub fn allocate_medium(size: usize) -> Option<usize> {
    let (class, heap) = (MediumSizeClass::from_size(size)?, current_thread::try_enter_heap()?);
    let block = heap.pop_medium(class, size, State::Live)?;
    heap.counters().record_large(CallKind::Malloc, block.len);
    Some(block.address)
}

/// Frees a live medium block into the calling thread's cache, unless that requires a slow path.
///
/// # Safety
/// If `address` is a live block, it is not accessed after a success.
#[inline(always)]
pub unsafe fn free_medium(address: usize) -> bool {
    let (Some(block), Some(heap)) = (ExtentBlock::find(address), current_thread::try_enter_heap()) else {
        return false;
    };
    let len = block.tag.len_lower_bound();
    let is_cached = len < page_usage::MIN_TRACKED_BYTES
        && MediumSizeClass::from_size(len)
            .is_some_and(|class| heap.caches.medium(class).push(|| block.claim()));
    if is_cached && heap.counters().record_large(CallKind::Free, len).is_multiple_of(MAINTENANCE_PERIOD) {
        drop(heap);
        get_active_heap().run_medium_maintenance(len);
    }
    is_cached
}

/// Completes a `realloc` whose block already fits `size`.
#[inline(always)]
pub fn try_realloc_in_place(address: usize, size: usize) -> bool {
    let heap = get_active_heap();
    heap.dispatch_mode() == DispatchMode::Direct
        && Block::find(address).is_some_and(|block| try_keep_block(heap, block, size, || true))
}

/// Like `try_realloc_in_place` in `Sampling` mode. Fails if the block is sampled or may be the next sample.
#[inline(never)]
fn realloc_in_place_unsampled(heap: &ThreadHeap, address: usize, size: usize) -> bool {
    let Some(block) = Block::find(address) else { return false };
    let is_unsampled = || !block.is_sampled() && heap.try_skip_sampling(block.len());
    let is_done = try_keep_block(heap, block, size, is_unsampled);
    heap.enter().update_sampling_limits(block.len());
    is_done
}

#[inline(always)]
pub fn try_realloc_while_sampling(address: usize, size: usize) -> bool {
    get_active_heap().dispatch_mode() == DispatchMode::Sampling
        && realloc_in_place_unsampled(get_active_heap(), address, size)
}

#[inline(always)]
fn try_keep_block(heap: &ThreadHeap, block: Block, size: usize, is_allowed: impl FnOnce() -> bool) -> bool {
    let bucket = match block {
        Block::Small(_, class) if block.fits_without_resize(size) => {
            SizeBucket::from_class_index(class.index())
        }
        Block::Extent(extent) if block.fits_without_resize(size) => {
            if extent.tag.state() == State::HasHeadroom {
                for line in 1..=PREFETCH_LINE_COUNT {
                    util::prefetch_for_writing(extent.address + size + line * EXTENT_ALIGNMENT);
                }
            }
            SizeBucket::from_large_size(block.len())
        }
        _ => return false,
    };
    is_allowed().then(|| heap.counters().record_realloc(bucket, 0, 0)).is_some()
}

/// Reallocates a live small block in another small class. Fails if it already fits `size`.
///
/// # Safety
/// If `address` is a live block, it is not accessed after a success.
#[inline(always)]
pub unsafe fn realloc_small(address: usize, size: usize) -> Option<usize> {
    let (heap, class) = (get_active_heap(), SizeClass::from_size(size)?);
    let (old, old_class) = SmallBlock::find(flat_table::find_descriptor(address)?, address)?;
    if !old.has_owner_tag()
        || heap.caches.fast_bin(old_class).is_full()
        || Block::Small(old, old_class).fits_without_resize(size)
    {
        return None;
    }
    let entry = heap.caches.fast_bin(class).pop()?;
    // SAFETY: a small cache bin holds only small blocks.
    let new = unsafe { SmallBlock::from_entry(entry) }.mark_live(heap.owner_tag.get());
    heap.counters().record_realloc(
        SizeBucket::from_class_index(class.index()),
        old_class.size(),
        class.size(),
    );
    let (from, to, len) =
        (address as *const [u8; MIN_ALIGN], new as *mut [u8; MIN_ALIGN], old_class.size().min(class.size()));
    // SAFETY: two blocks do not overlap, and each is at least `len` bytes long.
    unsafe {
        match len / MIN_ALIGN {
            1 => *to = *from,
            2 => to.copy_from_nonoverlapping(from, 2),
            count => to.copy_from_nonoverlapping(from, count),
        }
    }
    // The collector can suspend this thread at any instruction, and must find the contents in a live block.
    compiler_fence(Release);
    heap.caches.small(old_class).push(|| old.mark_free());
    let free_count = heap.counters().get_class_count(CallKind::Free, old_class);
    if heap.caches.fast_limits.advance_maintenance(old_class, free_count) {
        heap.run_small_maintenance(old_class);
    }
    Some(new)
}

/// Counts `free(NULL)`.
#[inline(always)]
pub fn free_null() -> bool {
    let heap = get_active_heap();
    let is_enabled = matches!(heap.dispatch_mode(), DispatchMode::Direct | DispatchMode::Sampling);
    if is_enabled {
        heap.counters().free_null().increment();
    }
    is_enabled
}
