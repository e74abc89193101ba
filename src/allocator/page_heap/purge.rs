//! Purging: converts dirty extents to clean ones with `MADV_DONTNEED`, as many bytes as `purge_policy` requests.
//!
//! The longest extents go first, in whole chunks if possible. A partly purged chunk has THP disabled. Purged
//! addresses stay mapped and read as zero, unless they coalesce into a clean extent long enough to unmap.

use core::ops::Range;

use super::{PageHeap, address_limit, region::set_thp};
use crate::allocator::pagemap::tag::{State, TAG_GRANULARITY};
use crate::allocator::pagemap::{self, MAP_UNIT};
use crate::sys::mmap::{self, HUGE_PAGE};
use crate::util::{MIB, align_down, align_up};

/// A clean extent this long is unmapped, so that the program's own mappings fit under `RLIMIT_AS` and `RLIMIT_DATA`.
const UNMAP_THRESHOLD: usize = 16 * MIB;

/// Returns the `unit`-aligned part of `extent`, shrunk so that no remainder is shorter than `TAG_GRANULARITY`.
fn find_separable_range(extent: &Range<usize>, unit: usize) -> Range<usize> {
    let margin = |edge: usize| if edge.is_multiple_of(unit) { 0 } else { TAG_GRANULARITY };
    mmap::align_inward(&(extent.start + margin(extent.start)..extent.end - margin(extent.end)), unit)
}

impl PageHeap {
    /// Purges about `target_bytes` from dirty extents of at least `min_len` bytes. Returns the bytes purged.
    pub fn purge(&mut self, target_bytes: usize, min_len: usize) -> usize {
        let mut purged = 0;
        while purged < target_bytes
            && let Some(node) = self.dirty.find_longest()
            && self.nodes.range(node).len() >= min_len
        {
            let extent = self.unlink(State::Dirty, node);
            // Purging whole chunks is cheapest for the kernel, and splits no huge page.
            let mut part = find_separable_range(&extent, HUGE_PAGE);
            if part.is_empty() {
                part = extent.clone();
            } else if part.len() > target_bytes - purged {
                part.start = part.end - align_up(target_bytes - purged, HUGE_PAGE);
            }
            self.link_remainders(State::Dirty, extent, &part);
            purged += part.len();
            self.purge_range(part);
        }
        purged
    }

    /// Unmaps as much clean memory as possible, so that its addresses can serve any other mapping.
    pub fn unmap_clean(&mut self) {
        let arena = self.arena;
        let can_unmap = |extent| (!find_unmappable_range(arena, &extent).is_empty()).then_some(0);
        while let Some((node, _)) = self.clean.find_fit(&self.nodes, MAP_UNIT, usize::MAX, can_unmap) {
            self.unmap_extent(node);
        }
    }

    fn unmap_extent(&mut self, node: u32) {
        let extent = self.unlink(State::Clean, node);
        let range = find_unmappable_range(self.arena, &extent);
        self.link_remainders(State::Clean, extent, &range);
        // SAFETY: the range was free and is now in no extent, and `find_unmappable_range` has aligned it.
        unsafe { self.region.shrink(self.arena, &mut self.nodes, range) };
    }

    /// Zeroes `range` by discarding its pages.
    ///
    /// # Safety
    /// `range` is inside a block of this arena that the caller owns, and its contents are not needed.
    pub unsafe fn discard(&mut self, range: Range<usize>) {
        set_thp(range.clone(), false);
        // SAFETY: the caller owns `range` and does not need its contents.
        unsafe { mmap::zero_by_discarding(range.clone(), range) };
    }

    /// Links the parts of `extent` before and after `part` as free extents in `state`.
    fn link_remainders(&mut self, state: State, extent: Range<usize>, part: &Range<usize>) {
        for remainder in [extent.start..part.start, part.end..extent.end] {
            if !remainder.is_empty() {
                self.link(state, remainder);
            }
        }
    }

    /// Purges `range`, which is free and unlinked, and links it as a clean extent.
    fn purge_range(&mut self, range: Range<usize>) {
        let clean = self.coalesce(State::Clean, range.clone());
        let chunks = align_down(range.start, HUGE_PAGE)..align_up(range.end, HUGE_PAGE);
        // In a partly used chunk, khugepaged would fill the purged range again to make a huge page.
        if chunks.start < clean.start {
            set_thp(chunks.start..clean.start, false);
        }
        if clean.end < chunks.end {
            set_thp(clean.end..chunks.end, false);
        }
        // Extending into adjacent clean extents frees the pages and page tables shared with them.
        let discard_range = chunks.start.max(clean.start)..chunks.end.min(clean.end);
        // SAFETY: all of `clean` is free and has no tags, and the arena's lock is held.
        unsafe {
            if let Some(on_purge) = crate::allocator::extension::ON_PURGE.get() {
                on_purge(discard_range.clone());
            }
            mmap::zero_by_discarding(range, discard_range);
        }
        let node = self.link(State::Clean, clean.clone());
        if clean.len() >= UNMAP_THRESHOLD.min(address_limit::get_large_size())
            && !find_unmappable_range(self.arena, &clean).is_empty()
        {
            self.unmap_extent(node);
        }
    }
}

/// Returns the whole chunks of a free extent, or its whole `MAP_UNIT`s if `arena` has not mapped `extent.end`.
fn find_unmappable_range(arena: u8, extent: &Range<usize>) -> Range<usize> {
    let unit = if pagemap::find_owner(extent.end) == Some(arena) { HUGE_PAGE } else { MAP_UNIT };
    find_separable_range(extent, unit)
}
