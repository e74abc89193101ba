//! A conservative mark-and-sweep garbage collector.
//!
//! A small collected block is identified by its state byte. A large one has metadata, and its user data
//! starts `REDZONE_SIZE` bytes into its extent or mapping, so that `free` rejects it too.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jmalloc_format::diagnostics::ScanError;

use super::mark::{MarkPurpose, Marker, Object, mark_bitmap::UNMARKED, with_marker};
use super::tracking::shadow::{AllocationMetadata, Layout, MetadataCell, REDZONE_SIZE, Status};
use super::{tracking, unwind::caller_context::Boundary};
use crate::allocator::arena::{Arena, purge};
use crate::allocator::size_class::{MAX_REQUEST_SIZE, SizeClass};
use crate::allocator::slab::{CachedBlock, OwnerTag};
use crate::allocator::thread_heap::{Request, ThreadHeap};
use crate::allocator::{block::Block, extension::HeapSlot, walk::HeapItem};
use crate::sys::{self, collections::MmapVec, text::warn};
use crate::util::{KIB, MIB, RelaxedUsize};

/// A collection is due after allocating 3/4 of the bytes that the last one scanned, and at least this many.
const MIN_THRESHOLD_BYTES: usize = 2 * MIB;
/// Many threads or mappings make setup slow, so the threshold also covers allocating for the setup time.
const SETUP_BYTES_PER_NS: usize = 4;
const MAX_SETUP_BYTES: usize = 128 * MIB;
/// A thread adds its allocated bytes to `BYTES_SINCE_GC` in batches of this size.
const FLUSH_BYTES: usize = 32 * KIB;

static BYTES_SINCE_GC: RelaxedUsize = RelaxedUsize::new(0);
static THRESHOLD_BYTES: RelaxedUsize = RelaxedUsize::new(0);

/// Adds one byte to `size`, so that a one-past-the-end pointer also keeps the block alive.
#[inline(always)]
fn get_size_class(size: usize) -> Option<SizeClass> {
    SizeClass::from_size(size.checked_add(1)?)
}

/// The fast path for small blocks. Returns `None` if the slow path is needed.
#[inline(always)]
pub fn try_allocate(heap: &ThreadHeap, size: usize) -> Option<usize> {
    let unflushed_bytes = heap.get_slot(HeapSlot::CollectedBytes);
    let class = get_size_class(size).filter(|_| unflushed_bytes.get() < FLUSH_BYTES)?;
    unflushed_bytes.set(unflushed_bytes.get() + class.size());
    heap.allocate_collected(class)
}

/// Counts an upcoming allocation of `size` bytes. Returns true if a collection should run first.
pub fn count_allocation(heap: &ThreadHeap, size: usize) -> bool {
    BYTES_SINCE_GC.add_shared(heap.get_slot(HeapSlot::CollectedBytes).take() + size.min(MAX_REQUEST_SIZE));
    is_due()
}

fn is_due() -> bool {
    BYTES_SINCE_GC.get() >= THRESHOLD_BYTES.get().max(MIN_THRESHOLD_BYTES)
}

/// Allocates a zeroed block.
pub fn allocate(heap: &ThreadHeap, size: usize) -> Option<usize> {
    if let Some(class) = get_size_class(size) {
        return heap.allocate_collected(class);
    }
    let request = Request { zeroed: true, ..Request::from_size(size.saturating_add(REDZONE_SIZE + 1)) };
    let (block, cell) = tracking::allocate_with_cell(heap, request)?;
    let (status, layout) = (Status::Collected, Layout::Redzone);
    cell.set(AllocationMetadata { size: size + 1, status, layout, ..AllocationMetadata::NONE });
    Some(block.address + REDZONE_SIZE)
}

/// Frees the unmarked collected blocks, and returns their count.
fn sweep(marker: &Marker) -> usize {
    let (mut freed_count, mut entries) = (0, MmapVec::<CachedBlock>::new());
    marker.heap_locks().for_each_item(|heap_item| match heap_item {
        HeapItem::Slab(slab) if entries.resize(slab.class().blocks_per_slab()).is_some() => {
            let dead = slab.blocks().filter(|block| {
                block.has_tag(OwnerTag::COLLECTED) && marker.get_color(block.address) == UNMARKED
            });
            let count = dead.zip(entries.iter_mut()).map(|(block, entry)| *entry = block.mark_free()).count();
            // SAFETY: the blocks belong to `slab` and are unmarked, so no pointer to them exists.
            unsafe { Arena::free_small(slab.class(), &entries[..count]) };
            freed_count += count;
        }
        HeapItem::Block(range)
            if marker.get_color(range.start) == UNMARKED
                && Object::from_large_block(range.clone()).is_some_and(|object| object.is_collected) =>
        {
            if let Some(cell) = MetadataCell::find(range.start, range.len()) {
                cell.set(AllocationMetadata::NONE);
            }
            // SAFETY: the block is unmarked, so no pointer to it exists.
            unsafe {
                match Block::find(range.start) {
                    Some(Block::Extent(block)) => block.free_to_arena(),
                    Some(Block::Mapped(mapping)) => mapping.free(),
                    _ => {}
                }
            }
            freed_count += 1;
        }
        _ => {}
    });
    freed_count
}

/// Collects if a collection is due or `is_forced` is true, and returns the number of blocks freed. If the
/// root set is incomplete, frees nothing and returns `None`.
#[inline(always)]
pub fn collect(is_forced: bool) -> Option<usize> {
    let (mut freed_count, start_ns) = (0, sys::now_ns());
    let should_collect = if is_forced { || true } else { is_due };
    let result = with_marker(Boundary::Entry, MarkPurpose::Collection, should_collect, &mut |marker, _| {
        // The program may hide its pointers to `malloc` blocks, so all of those blocks are roots.
        let (mut scanned_bytes, setup_ns) = (0, (sys::now_ns() - start_ns) as usize);
        marker.for_each_object(|marker, object| {
            if !object.is_collected {
                scanned_bytes += object.size;
                marker.scan_object(object);
            }
        });
        scanned_bytes += marker.finish()?.bytes as usize + marker.bytes_read;
        freed_count = sweep(marker);
        BYTES_SINCE_GC.set(0);
        let setup_bytes = (setup_ns * SETUP_BYTES_PER_NS).min(MAX_SETUP_BYTES);
        THRESHOLD_BYTES.set((scanned_bytes - scanned_bytes / 4).max(setup_bytes));
        Ok(())
    });
    purge::purge_excess();
    result.map(|()| freed_count).map_err(|scan_error| handle_scan_error(scan_error, is_forced)).ok()
}

#[cold]
fn handle_scan_error(scan_error: ScanError, is_forced: bool) {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    THRESHOLD_BYTES.set(2 * BYTES_SINCE_GC.get());
    if !HAS_WARNED.swap(true, Relaxed) || is_forced {
        warn(format_args!("the collector frees nothing: it {scan_error}"));
    }
}
