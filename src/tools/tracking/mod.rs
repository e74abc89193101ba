//! Tracked blocks, whose metadata records the requested size and the allocation stack.

pub mod shadow;

use self::shadow::{AllocationMetadata, MetadataCell, Status};
use super::mode::{Mode, Modes};
use super::{alloc_type::AllocType, call::Call, unwind::stack_depot};
use crate::allocator::thread_heap::{Allocation, Request, ThreadHeap, current_thread};
use crate::allocator::{block::Block, size_class::MAX_SMALL_SIZE, slab::Slab};
use crate::sys::mmap;
use crate::util::{self, MIB};

/// `resize` zeroes at most this many added bytes. Bytes beyond that are almost always in fresh pages.
const MAX_ZEROED_BYTES: usize = MIB;

/// The stack id and the allocation type of the current call.
#[derive(Clone, Copy, Default)]
pub struct CallContext {
    pub stack: u32,
    pub alloc_type: AllocType,
}

impl CallContext {
    #[inline(always)]
    pub fn capture(call: Call, modes: Modes) -> Self {
        let capture = |depth| {
            // Overlaps the cache miss on the old block's metadata with the unwinding.
            if let address @ 1.. = call.old_address()
                && let Some(slab) = Slab::find(address)
            {
                prefetch_block(slab.get_containing_block(address).address, slab.class().size());
            }
            current_thread::with_heap(
                #[inline(always)]
                |heap| stack_depot::capture(heap, depth),
            )
        };
        let stack = match call.is_free() {
            _ if current_thread::is_internal_call() => stack_depot::INTERNAL_STACK_ID,
            true if call.old_address() == 0 || !modes.has(Mode::Check) => 0,
            is_free => capture(if is_free { stack_depot::FREE_DEPTH } else { stack_depot::ALLOC_DEPTH }),
        };
        Self { stack, alloc_type: AllocType::take() }
    }
}

/// Prefetches the metadata and the first and last bytes of the block of `len` bytes at `base`.
#[inline(always)]
pub fn prefetch_block(base: usize, len: usize) {
    let metadata = MetadataCell::find(base, len).map_or(base, |cell| util::address_range(cell).start);
    for address in [metadata, base, base + len - 1] {
        util::prefetch_for_writing(address);
    }
}

#[derive(Clone, Copy)]
pub struct TrackedBlock {
    pub block: Block,
    pub cell: &'static MetadataCell,
}

impl TrackedBlock {
    /// Returns the block that starts at `base`, if it has metadata.
    #[inline(always)]
    pub fn find(base: usize) -> Option<Self> {
        Self::from_block(Block::find(base)?)
    }

    #[inline(always)]
    pub fn from_block(block: Block) -> Option<Self> {
        let cell = MetadataCell::find(block.address(), block.len())?;
        (cell.get().status != Status::Untracked).then_some(Self { block, cell })
    }

    /// Returns the address of the user data.
    #[inline(always)]
    pub fn user_address(&self) -> usize {
        self.block.address() + self.cell.get().user_offset()
    }
}

/// Allocates a block, and returns it with its metadata cell.
#[inline(always)]
pub fn allocate_with_cell(
    heap: &ThreadHeap,
    request: Request,
) -> Option<(Allocation, &'static MetadataCell)> {
    let block = heap.allocate(request)?;
    let cell = MetadataCell::find_or_create(block.address, block.len);
    if cell.is_none() {
        // SAFETY: `block` was just allocated, and no pointer to it has escaped.
        unsafe { heap.free(Block::find(block.address)?) };
    }
    Some((block, cell?))
}

/// Zeroes a small block after its first `size` bytes, so that the marker can scan it without its metadata.
///
/// # Safety
/// The caller owns `block`, and `size <= block.len`.
#[inline(always)]
unsafe fn zero_slack(block: Allocation, size: usize) {
    if block.len <= MAX_SMALL_SIZE {
        // SAFETY: the range is inside `block`, which the caller owns.
        unsafe { mmap::zero(block.address + size..block.address + block.len) };
    }
}

/// Allocates a block for the leak checker. It is zeroed, because a stale pointer in it could hide a leak.
#[inline(never)]
pub fn allocate(heap: &ThreadHeap, request: Request, alloc_stack: u32) -> Option<Allocation> {
    let size = request.size;
    let (block, cell) = allocate_with_cell(heap, Request { zeroed: true, ..request })?;
    // SAFETY: `block` was just allocated with at least `size` bytes.
    unsafe { zero_slack(block, size) };
    cell.set(AllocationMetadata { size, status: Status::Live, alloc_stack, ..AllocationMetadata::NONE });
    Some(block)
}

/// # Safety
/// `old` came from `allocate` or `resize`, and is not accessed after this call.
#[inline(always)]
pub unsafe fn free(heap: &ThreadHeap, old: TrackedBlock) {
    old.cell.set(AllocationMetadata::NONE);
    // SAFETY: `old.block` is live, and the caller does not access it again.
    unsafe { heap.free(old.block) }
}

/// # Safety
/// The caller owns `old`, which came from `allocate` or `resize`, and does not access it after success.
#[inline(never)]
pub unsafe fn resize(heap: &ThreadHeap, old: TrackedBlock, size: usize, stack: u32) -> Option<Allocation> {
    let metadata = old.cell.get();
    old.cell.set(AllocationMetadata::NONE);
    // SAFETY: the caller owns `old.block`, and uses only the returned block on success.
    let Some(new) = (unsafe { heap.resize(old.block, size) }) else {
        old.cell.set(metadata);
        return None;
    };
    // SAFETY: both ranges are inside `new`, which this thread owns, and after the preserved user data.
    unsafe {
        let old_size = metadata.size;
        mmap::zero(new.address + old_size.min(size)..new.address + size.min(old_size + MAX_ZEROED_BYTES));
        zero_slack(new, size);
    }
    if let Some(cell) = MetadataCell::find_or_create(new.address, new.len) {
        cell.set(AllocationMetadata { size, alloc_stack: stack, ..metadata });
    }
    Some(new)
}
