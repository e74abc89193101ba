//! Guard pages after a live block, and over the whole block once it is freed.
//!
//! Recent kernels install guard regions inside a mapping. On older ones `mprotect` splits the mapping, and
//! `vm.max_map_count` applies. Beyond the mapping or memory limit, a block has only redzones.

use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::allocator::thread_heap::{Allocation, Request, ThreadHeap};
use crate::allocator::{block::Block, page_heap::thp_backoff};
use crate::sys::mutex::{Mutex, Rank, new_mutex};
use crate::sys::{glibc, mmap, procfs::process};
use crate::tools::tracking;
use crate::tools::tracking::shadow::{AllocationMetadata, Layout, MetadataCell, Status};
use crate::util::RelaxedUsize;

/// Each guarded block uses a page, so their count is limited to this and to a quarter of physical pages.
const MAX_GUARDED_BLOCKS: usize = 1 << 20;
const DEFAULT_MAX_MAP_COUNT: usize = 65530;
/// With `mprotect`, freed blocks consume mappings, so the quarantine holds fewer of them by this factor.
const MPROTECT_COST_FACTOR: usize = 8;

/// The maximum number of guarded blocks, or 0 if guard pages are disabled.
static GUARDED_LIMIT: RelaxedUsize = RelaxedUsize::new(0);
static GUARDED_COUNT: RelaxedUsize = RelaxedUsize::new(0);
static USES_MPROTECT: AtomicBool = AtomicBool::new(false);
pub static GUARDS_EXHAUSTED: AtomicBool = AtomicBool::new(false);

/// Held while protecting a block, and by the exit check, which reads other threads' blocks.
pub static GUARD_LOCK: Mutex<()> = new_mutex(Rank::GuardPages, ());

pub fn enable() {
    // SAFETY: the page at `start` was just mapped, and no pointer to it has escaped.
    let has_guard_regions = mmap::map_sparse(mmap::page_size()).is_some_and(|start| unsafe {
        let page = start..start + mmap::page_size();
        let is_guarded = mmap::set_guard(page.clone(), true) && mmap::probe_nonzero(start).is_none();
        mmap::unmap(page);
        is_guarded
    });
    USES_MPROTECT.store(!has_guard_regions, Relaxed);
    // Each block uses two mappings, and a quarter of the limit is reserved for the program.
    let get_mapping_limit = || process::read_max_map_count().unwrap_or(DEFAULT_MAX_MAP_COUNT) / 8 * 3;
    let mapping_limit = if has_guard_regions { MAX_GUARDED_BLOCKS } else { get_mapping_limit() };
    // SAFETY: sysconf has no preconditions.
    let memory_limit = unsafe { glibc::sysconf(libc::_SC_PHYS_PAGES) } as usize / 4;
    GUARDED_LIMIT.set(mapping_limit.min(memory_limit).clamp(1, MAX_GUARDED_BLOCKS));
    thp_backoff::disable_thp();
}

#[inline(always)]
pub fn is_enabled() -> bool {
    GUARDED_LIMIT.get() != 0
}

/// Returns the bytes that a freed block of `len` bytes counts against the quarantine capacity.
pub fn get_quarantine_cost(len: usize) -> usize {
    if USES_MPROTECT.load(Relaxed) { len.max(MPROTECT_COST_FACTOR * 2 * mmap::page_size()) } else { len }
}

/// # Safety
/// `range` is whole pages of a block that the caller owns, and their contents are no longer needed.
unsafe fn set_protected(range: Range<usize>, guard: bool) -> bool {
    // SAFETY: the caller owns the pages of `range` and does not need their contents.
    unsafe {
        if !USES_MPROTECT.load(Relaxed) {
            return mmap::set_guard(range, guard);
        }
        if guard {
            mmap::discard(range.clone());
        }
        mmap::protect(range, guard)
    }
}

/// Allocates a block with a trailing guard page, and returns it with its metadata cell.
#[inline(never)]
pub fn allocate_guarded(
    heap: &ThreadHeap,
    metadata: AllocationMetadata,
    zeroed: bool,
) -> Option<(Allocation, &'static MetadataCell)> {
    if GUARDED_COUNT.get() >= GUARDED_LIMIT.get() {
        GUARDS_EXHAUSTED.store(true, Relaxed);
        return None;
    }
    let metadata = AllocationMetadata { status: Status::Freeing, layout: Layout::Guarded, ..metadata };
    let page = mmap::page_size();
    let request = Request { size: metadata.guard_offset() + page, align: metadata.align.max(page), zeroed };
    let (block, cell) = tracking::allocate_with_cell(heap, request)?;
    // The status `Freeing` stops the marker from scanning the block until it is live.
    cell.set(metadata);
    let guard = block.address + metadata.guard_offset();
    // SAFETY: `block` was just allocated and contains the page at `guard`. No pointer to it has escaped.
    unsafe {
        if !set_protected(guard..guard + page, true) {
            cell.set(AllocationMetadata::NONE);
            heap.free(Block::find(block.address)?);
            GUARDS_EXHAUSTED.store(true, Relaxed);
            return None;
        }
    }
    GUARDED_COUNT.add_shared(1);
    Some((block, cell))
}

/// # Safety
/// The caller owns the guarded block at `base`, and its contents are no longer needed.
#[inline(never)]
pub unsafe fn protect_block(base: usize, metadata: &AllocationMetadata) {
    let _lock = GUARD_LOCK.lock();
    // SAFETY: the range is the pages of the caller's block before its guard page.
    if !unsafe { set_protected(base..base + metadata.guard_offset(), true) } {
        GUARDS_EXHAUSTED.store(true, Relaxed);
    }
}

/// Makes the block at `base` and its guard page accessible. Returns true on success.
///
/// # Safety
/// The caller owns the guarded block at `base`, and its contents are no longer needed.
#[inline(never)]
pub unsafe fn unprotect_block(base: usize, metadata: &AllocationMetadata) -> bool {
    GUARDED_COUNT.add_shared(usize::MAX);
    // SAFETY: the range is the pages of the caller's block, including its guard page.
    unsafe { set_protected(base..base + metadata.guard_offset() + mmap::page_size(), false) }
}
