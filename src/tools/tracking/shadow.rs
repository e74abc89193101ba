//! Out-of-band block metadata for the leak checker, the heap checker and the garbage collector.
//!
//! The first metadata of a chunk maps a shadow chunk of the same size. Each 16 KiB of the shadow starts with
//! the packed metadata of the blocks that start in the corresponding 16 KiB of the chunk.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::{mem::transmute, ops::Range};

use crate::allocator::pagemap::{self, Leaf, tag::TAG_GRANULARITY};
use crate::allocator::size_class::{MIN_ALIGN, SLAB_SIZE};
use crate::sys::mmap::{self, HUGE_PAGE};
use crate::util::{align_down, align_up};

/// The minimum size of the redzone before the user data of a checked block.
pub const REDZONE_SIZE: usize = MIN_ALIGN;

/// The minimum size of the redzone after the user data.
pub const MIN_BACK_REDZONE_SIZE: usize = size_of::<u64>();

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Status {
    Untracked,
    Live,
    /// From `jmalloc_gc_malloc`.
    Collected,
    /// Freed by the program, and being poisoned.
    Freeing,
    Quarantined,
    /// Evicted from quarantine. The heap may have reused its memory.
    Released,
}

/// The position of the user data in a block.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Layout {
    Plain,
    /// After a redzone.
    Redzone,
    /// After a redzone, and as close to a trailing guard page as its alignment allows.
    Guarded,
}

#[derive(Clone, Copy, PartialEq)]
pub struct AllocationMetadata {
    /// The requested size in bytes.
    pub size: usize,
    pub status: Status,
    pub layout: Layout,
    /// A power of two, at least `MIN_ALIGN`.
    pub align: usize,
    /// The `AllocType` flags of the allocating call.
    pub alloc_type: u8,
    /// Stack depot ids, or 0.
    pub alloc_stack: u32,
    pub free_stack: u32,
}

impl AllocationMetadata {
    pub const NONE: Self = Self {
        size: 0,
        status: Status::Untracked,
        layout: Layout::Plain,
        align: MIN_ALIGN,
        alloc_type: 0,
        alloc_stack: 0,
        free_stack: 0,
    };

    /// Returns the offset of the guard page in the block.
    #[inline]
    pub fn guard_offset(&self) -> usize {
        align_up(REDZONE_SIZE + align_up(self.size, self.align), self.align.max(mmap::page_size()))
    }

    /// Returns the offset of the user data in the block.
    #[inline(always)]
    pub fn user_offset(&self) -> usize {
        match self.layout {
            Layout::Plain => 0,
            Layout::Redzone => self.align,
            Layout::Guarded => self.guard_offset() - align_up(self.size, self.align),
        }
    }

    #[inline(always)]
    fn pack(&self) -> u64 {
        let fields = self.status as usize | (self.layout as usize) << 3 | usize::from(self.alloc_type) << 5;
        (self.size << 16 | (self.align.trailing_zeros() as usize) << 10 | fields) as u64
    }
}

#[repr(C)]
pub struct MetadataCell {
    packed: AtomicU64,
    stacks: AtomicU64,
}

impl MetadataCell {
    #[inline(always)]
    fn from_shadow(shadow: usize, address: usize, len: usize) -> &'static Self {
        // Rounding `len` down to a power of two makes the division a shift, and leaves few cells unused.
        let index = (address % SLAB_SIZE) >> len.clamp(MIN_ALIGN, TAG_GRANULARITY).ilog2();
        // SAFETY: a cell is no larger than the smallest block, so it is in `shadow`, which stays mapped.
        unsafe { &*((shadow + align_down(address % HUGE_PAGE, SLAB_SIZE)) as *const Self).add(index) }
    }

    /// Returns the cell of the block of `len` usable bytes at `address`, if its chunk has a shadow.
    #[inline(always)]
    pub fn find(address: usize, len: usize) -> Option<&'static Self> {
        let shadow = Leaf::find(address)?.get_chunk_slot(address).load(Acquire);
        (shadow != 0).then(|| Self::from_shadow(shadow, address, len))
    }

    /// Like `find`, but maps a missing shadow chunk. Returns `None` if that fails.
    #[inline(always)]
    pub fn find_or_create(address: usize, len: usize) -> Option<&'static Self> {
        Self::find(address, len).or_else(|| Some(Self::from_shadow(map_shadow(address)?, address, len)))
    }

    #[inline(always)]
    pub fn get(&self) -> AllocationMetadata {
        let (packed, stacks) = (self.packed.load(Acquire), self.stacks.load(Relaxed));
        let (status, layout) = (packed as u8 & 7, packed as u8 >> 3 & 3);
        // SAFETY: `packed` is zero or from `AllocationMetadata::pack`, so both discriminants are valid.
        let (status, layout) = unsafe { (transmute::<u8, Status>(status), transmute::<u8, Layout>(layout)) };
        let (size, align) = (packed as usize >> 16, 1 << (packed >> 10 & 63));
        let alloc_type = (packed >> 5) as u8 & 31;
        let (alloc_stack, free_stack) = (stacks as u32, (stacks >> 32) as u32);
        AllocationMetadata { size, status, layout, align, alloc_type, alloc_stack, free_stack }
    }

    #[inline(always)]
    pub fn set(&self, metadata: AllocationMetadata) {
        self.stacks.store(u64::from(metadata.free_stack) << 32 | u64::from(metadata.alloc_stack), Relaxed);
        self.packed.store(metadata.pack(), Release);
    }

    /// Sets the status to `Freeing`. Returns false if another thread changed it since `metadata` was read.
    #[inline(always)]
    pub fn try_begin_free(&self, metadata: AllocationMetadata) -> bool {
        let freeing = AllocationMetadata { status: Status::Freeing, ..metadata }.pack();
        if crate::util::is_single_threaded() {
            self.packed.store(freeing, Relaxed);
            return true;
        }
        self.packed.compare_exchange(metadata.pack(), freeing, AcqRel, Relaxed).is_ok()
    }
}

/// Returns the metadata of the block of `len` usable bytes at `address`.
#[inline(always)]
pub fn read_metadata(address: usize, len: usize) -> AllocationMetadata {
    MetadataCell::find(address, len).map_or(AllocationMetadata::NONE, MetadataCell::get)
}

/// Purges the shadow pages of `range`.
///
/// # Safety
/// No block starts in `range`, and none is allocated there during the call.
unsafe fn discard_shadow(range: Range<usize>) {
    let range = mmap::align_inward(&range, SLAB_SIZE.max(mmap::page_size()));
    for chunk in (align_down(range.start, HUGE_PAGE)..range.end).step_by(HUGE_PAGE) {
        if let Some(shadow @ 1..) = Leaf::find(chunk).map(|leaf| leaf.get_chunk_slot(chunk).load(Acquire)) {
            let (start, end) = (range.start.max(chunk) - chunk, (range.end - chunk).min(HUGE_PAGE));
            // SAFETY: no block starts in `range`, so these cells are unused.
            unsafe { mmap::discard(shadow + start..shadow + end) };
        }
    }
}

/// Iterates over every shadow chunk.
pub fn iterate_chunks() -> impl Iterator<Item = Range<usize>> {
    let starts = pagemap::iterate_chunks().map(|(chunk, leaf)| leaf.get_chunk_slot(chunk).load(Relaxed));
    starts.filter(|&start| start != 0).map(|start| start..start + HUGE_PAGE)
}

/// Returns an mmap hint far below the chunk at `address`. Without a hint, shadow chunks would fill the gaps
/// left by freed mappings and push later mappings into new chunks, which need shadows in turn, without bound.
fn get_shadow_hint(address: usize) -> usize {
    align_down(address - (1 << address.checked_ilog2().unwrap_or(0)) / 4, HUGE_PAGE)
}

#[cold]
#[inline(never)]
fn map_shadow(address: usize) -> Option<usize> {
    let _ = crate::allocator::extension::ON_PURGE.set(&(discard_shadow as _));
    let slot = Leaf::find(address)?.get_chunk_slot(address);
    let new = mmap::map_sparse_near(get_shadow_hint(address), HUGE_PAGE)?;
    let Err(existing) = slot.compare_exchange(0, new, AcqRel, Acquire) else { return Some(new) };
    // SAFETY: the exchange failed, so `new` was never published.
    unsafe { mmap::unmap(new..new + HUGE_PAGE) };
    Some(existing)
}
