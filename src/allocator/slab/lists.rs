//! One arena's partial slabs by size class, which thread caches refill from and flush to.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::{CachedBlock, descriptor::Slab, metadata::SlabMetadataAllocator};
use crate::allocator::page_heap::{ExtentRequest, PageHeap};
use crate::allocator::pagemap::tag::State;
use crate::allocator::size_class::{PerSizeClass, SLAB_SIZE, SizeClass};
use crate::allocator::verify_error::{VerifyError, verify_equal};

/// An arena is a donor for a class from the high watermark of partial slabs until the low one.
const DONOR_HIGH_WATERMARK: usize = 12;
const DONOR_LOW_WATERMARK: usize = 3;

/// A growing class adds slabs in batches: one more per `GROWTH_PER_SLAB` slabs recently added. They are
/// usually adjacent, so the processor can prefetch as the program iterates over its blocks.
const GROWTH_PER_SLAB: usize = 16;
const MAX_BATCH_SLABS: usize = 8;

/// For each class, a bitmap of the arenas that other arenas may steal free blocks from.
static DONOR_ARENAS: PerSizeClass<[AtomicU64; 4]> =
    PerSizeClass([const { [const { AtomicU64::new(0) }; 4] }; SizeClass::COUNT]);

/// Iterates over the indexes of the donor arenas for `class`.
pub fn iterate_donors(class: SizeClass) -> impl Iterator<Item = u8> {
    DONOR_ARENAS[class].iter().enumerate().flat_map(|(word_index, bits)| {
        let mut bits = bits.load(Acquire);
        core::iter::from_fn(move || {
            let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
            bits &= bits - 1;
            Some((word_index * 64 + lowest) as u8)
        })
    })
}

/// A circular list of the slabs of one class that have a free block. FIFO order gives each slab the
/// longest time to accumulate free blocks.
struct PartialSlabList {
    first: usize,
    len: usize,
    is_donor: bool,
    /// The number of slabs recently added. It is halved whenever a slab is destroyed.
    growth: u16,
}

impl PartialSlabList {
    #[inline(always)]
    fn first(&self) -> Option<Slab> {
        // SAFETY: the list is not empty, so `self.first` is the address of a slab.
        (self.len > 0).then(|| unsafe { Slab::from_address(self.first) })
    }

    /// Links the slab at `after` as the successor of the slab at `before`.
    #[inline(always)]
    fn link_slabs(before: usize, after: usize) {
        // SAFETY: both addresses are slabs that are in the list or being inserted.
        unsafe {
            Slab::from_address(before).links().1.set(after);
            Slab::from_address(after).links().0.set(before);
        }
    }

    #[inline(always)]
    fn push(&mut self, slab: Slab) {
        match self.first() {
            Some(first) => Self::link_slabs(first.links().0.get(), slab.start),
            None => self.first = slab.start,
        }
        Self::link_slabs(slab.start, self.first);
        self.len += 1;
        if self.len == DONOR_HIGH_WATERMARK {
            self.set_donor(slab, true);
        }
    }

    #[inline(always)]
    fn remove(&mut self, slab: Slab) {
        let (previous, next) = slab.links();
        Self::link_slabs(previous.get(), next.get());
        if self.first == slab.start {
            self.first = next.get();
        }
        self.len -= 1;
        if self.len == DONOR_LOW_WATERMARK {
            self.set_donor(slab, false);
        }
    }

    fn set_donor(&mut self, slab: Slab, is_donor: bool) {
        if core::mem::replace(&mut self.is_donor, is_donor) != is_donor {
            let arena = slab.arena() as usize;
            DONOR_ARENAS[slab.class()][arena / 64].fetch_xor(1 << (arena % 64), Release);
        }
    }
}

pub struct SlabLists {
    partial: PerSizeClass<PartialSlabList>,
    pub metadata: SlabMetadataAllocator,
}

impl SlabLists {
    pub const SLAB_REQUEST: ExtentRequest =
        ExtentRequest { len: SLAB_SIZE, align: SLAB_SIZE, state: State::Slab };

    pub const fn new() -> Self {
        const EMPTY: PartialSlabList = PartialSlabList { first: 0, len: 0, is_donor: false, growth: 0 };
        Self { partial: PerSizeClass([EMPTY; _]), metadata: SlabMetadataAllocator::new() }
    }

    /// Fills a prefix of `blocks` from the partial slabs of `class`, and returns its length.
    #[inline]
    pub fn refill(&mut self, extents: &mut PageHeap, class: SizeClass, blocks: &mut [CachedBlock]) -> usize {
        let (list, mut unfilled) = (&mut self.partial[class], blocks.len());
        // The last entries are used first, so they come from the first slab.
        while unfilled > 0 {
            let Some(slab) = list.first() else { break };
            let start_index = unfilled.saturating_sub(slab.free_count());
            // SAFETY: `&mut self` implies the arena's lock, and the slice has at most `free_count` entries.
            unsafe { slab.allocate_blocks(&mut blocks[start_index..unfilled]) };
            if slab.free_count() == 0 {
                list.remove(slab);
            }
            unfilled = start_index;
        }
        let filled = blocks.len() - unfilled;
        if unfilled > 0 && filled > 0 {
            blocks.copy_within(unfilled.., 0);
        }
        extents.usage.record_allocated(filled * class.size());
        filled
    }

    /// Creates one or more slabs from dirty extents. Returns `None` if it creates none.
    pub fn add_slabs(&mut self, extents: &mut PageHeap, class: SizeClass) -> Option<()> {
        let batch_len = (1 + usize::from(self.partial[class].growth) / GROWTH_PER_SLAB).min(MAX_BATCH_SLABS);
        let added = (0..batch_len).map_while(|_| self.add_slab(extents, class)).count();
        self.partial[class].growth = self.partial[class].growth.saturating_add(added as u16);
        (added > 0).then_some(())
    }

    #[inline(always)]
    fn add_slab(&mut self, extents: &mut PageHeap, class: SizeClass) -> Option<()> {
        let start = extents.allocate_dirty(Self::SLAB_REQUEST)?;
        let Some(metadata) = self.metadata.allocate(Slab::get_metadata_len(class)) else {
            // SAFETY: the extent at `start` was just allocated, and nothing refers to it.
            unsafe { extents.free_extent(start) };
            return None;
        };
        // SAFETY: the extent and the metadata slot were just allocated, with the lengths that a slab needs.
        self.partial[class].push(unsafe { Slab::create(start, metadata, class, extents.arena) });
        Some(())
    }

    /// Frees the longest prefix of `blocks` that belongs to this arena, and returns its length.
    ///
    /// # Safety
    /// `blocks` are cached blocks of `class`, which the caller does not access after this call.
    #[inline]
    pub unsafe fn free(&mut self, extents: &mut PageHeap, class: SizeClass, blocks: &[CachedBlock]) -> usize {
        let mut rest = blocks;
        while let Some(first) = rest.first() {
            // SAFETY: `first` is a small block, so its address is in a slab.
            let slab = unsafe { Slab::from_address(first.address) };
            if slab.arena() != extents.arena {
                break;
            }
            if slab.free_count() == 0 {
                self.partial[class].push(slab);
            }
            // SAFETY: `&mut self` implies the lock of the slab's arena, and `rest` holds cached blocks.
            rest = &rest[unsafe { slab.free_blocks(rest) }..];
            // Keep the last slab, or a class whose usage oscillates near zero would recreate it each time.
            if slab.are_all_blocks_free() && self.partial[class].len > 1 {
                self.destroy_slab(extents, slab);
            }
        }
        let count = blocks.len() - rest.len();
        extents.usage.allocated_bytes -= count * class.size();
        count
    }

    /// Frees the empty slabs that each class has kept, and optionally purges the free pages of the others.
    pub fn trim(&mut self, extents: &mut PageHeap, purges_pages: bool) {
        for class in SizeClass::iter() {
            let mut next = self.partial[class].first;
            for _ in 0..self.partial[class].len {
                // SAFETY: the list links only slabs, and `next` is read before its predecessor is destroyed.
                let slab = unsafe { Slab::from_address(next) };
                next = slab.links().1.get();
                if slab.are_all_blocks_free() {
                    self.destroy_slab(extents, slab);
                } else if purges_pages {
                    // SAFETY: every block on these pages is in the slab, and the lock keeps it there.
                    slab.iterate_free_pages().for_each(|page| unsafe { extents.discard(page) });
                }
            }
        }
    }

    /// Iterates over the size classes, with the number of free blocks that the slabs of each hold.
    pub fn count_free_blocks(&self) -> impl Iterator<Item = (SizeClass, usize)> {
        SizeClass::iter().map(|class| {
            let list = &self.partial[class];
            // SAFETY: the list links only slabs.
            let get_next = |slab: &Slab| Some(unsafe { Slab::from_address(slab.links().1.get()) });
            (class, core::iter::successors(list.first(), get_next).take(list.len).map(Slab::free_count).sum())
        })
    }

    fn destroy_slab(&mut self, extents: &mut PageHeap, slab: Slab) {
        let class = slab.class();
        self.partial[class].remove(slab);
        self.partial[class].growth /= 2;
        // SAFETY: every block is in the slab, so nothing uses the extent or the metadata.
        unsafe {
            self.metadata.free(slab.destroy(), Slab::get_metadata_len(class));
            extents.free_extent(slab.start);
        }
    }

    /// Checks every slab and list, and returns the total bytes of the live and cached blocks.
    pub fn verify(&self, extents: &PageHeap) -> Result<usize, VerifyError> {
        let (mut allocated_bytes, mut partial_counts) = (0, PerSizeClass([0; SizeClass::COUNT]));
        for slab in extents.iterate_extents().filter_map(|(range, _)| Slab::find(range.start)) {
            let class = slab.class();
            verify_equal("slab free count", Some(slab.start), slab.count_free_states(), slab.free_count())?;
            if slab.free_count() > 0 {
                let back_link = Slab::find(slab.links().1.get()).map_or(0, |next| next.links().0.get());
                verify_equal("back link of the next partial slab", Some(slab.start), slab.start, back_link)?;
                partial_counts[class] += 1;
            }
            allocated_bytes += (class.blocks_per_slab() - slab.free_count()) * class.size();
        }
        for class in SizeClass::iter() {
            verify_equal("partial slab list length", None, partial_counts[class], self.partial[class].len)?;
        }
        Ok(allocated_bytes)
    }
}
