//! The address ranges that one arena has mapped, and their transparent huge page (THP) advice.

use core::ops::Range;

use super::free_lists::Nodes;
use crate::allocator::pagemap::tag::{TAG_GRANULARITY, Tag};
use crate::allocator::pagemap::{self, Chunk, Leaf, MAP_UNIT, flat_table::FLAT_PAGEMAP};
use crate::sys::mmap::{self, Backing, HUGE_PAGE};
use crate::util::{KIB, MIB, align_down, align_up};

/// A small arena doubles, in steps within this range; a large one grows by an eighth, up to `MAX_GROWTH`. This needs
/// few system calls, and leaves little unused address space under `RLIMIT_AS` and `RLIMIT_MEMLOCK`.
const DOUBLING_GROWTH: Range<usize> = 256 * KIB..2 * MIB;
const MAX_GROWTH: usize = 64 * MIB;
/// An arena claims 8 times its size in the flat pagemap's range, up to this, so that it can grow contiguously.
const MAX_CLAIM: usize = 512 * MIB;

pub struct Region {
    /// The next `mmap` hint, chosen so that the last free extent coalesces with the new memory.
    next_map_address: usize,
    /// The end address of the arena's claim in the flat pagemap's range.
    claim_end: usize,
    /// True once `shrink` has run, so that `find_gap` may succeed.
    has_shrunk: bool,
    pub mapped_bytes: usize,
}

impl Region {
    pub const fn new() -> Self {
        Self { next_map_address: 0, claim_end: 0, has_shrunk: false, mapped_bytes: 0 }
    }

    /// Maps at least `min_bytes` more bytes for `arena`, and returns the new range.
    #[cold]
    pub fn grow(&mut self, arena: u8, nodes: &mut Nodes, min_bytes: usize) -> Option<Range<usize>> {
        let mapped = self.mapped_bytes;
        let step = mapped.clamp(DOUBLING_GROWTH.start, DOUBLING_GROWTH.end).max(mapped / 8).min(MAX_GROWTH);
        let [min_len, max_len] = [min_bytes, step.max(min_bytes)].map(|len| align_up(len, MAP_UNIT));
        self.map(arena, nodes, min_len, max_len, self.mapped_bytes + max_len > HUGE_PAGE)
            .or_else(|| self.map(arena, nodes, min_len, min_len, false))
    }

    /// Maps `min_len` to `max_len` bytes. `fills_chunk` extends the mapping to the end of its last chunk, since only
    /// a fully mapped chunk can have a huge page.
    fn map(
        &mut self,
        arena: u8,
        nodes: &mut Nodes,
        min_len: usize,
        max_len: usize,
        fills_chunk: bool,
    ) -> Option<Range<usize>> {
        let mut flat_pagemap = FLAT_PAGEMAP.lock();
        let gap = if self.has_shrunk { find_gap(arena, min_len, max_len) } else { None };
        let claim_len = (8 * self.mapped_bytes).min(MAX_CLAIM).max(max_len);
        if gap.is_none()
            && self.next_map_address + max_len > self.claim_end
            && let Some(claim) = flat_pagemap.claim(claim_len, |chunk| pagemap::find_owner(chunk).is_some())
        {
            if claim.start != self.claim_end {
                self.next_map_address = claim.start;
            }
            self.claim_end = claim.end;
        }
        let (hint, len) =
            gap.as_ref().map_or((self.next_map_address, max_len), |gap| (gap.start, gap.len().min(max_len)));
        let len = if fills_chunk { align_up(hint + len, HUGE_PAGE) - hint } else { len };
        let granule_count = (self.mapped_bytes + len) / TAG_GRANULARITY;
        if granule_count >= Tag::MAX_NODES {
            return None;
        }
        nodes.resize(arena, granule_count)?;
        // The overcommit check must reject an oversized request, as it does for a dedicated mapping.
        let backing = if min_len > MAX_GROWTH { Backing::Checked } else { Backing::OnDemand };
        let start = mmap::map_aligned(hint, len, HUGE_PAGE, backing)?;
        let range = start..start + len;
        if pagemap::ensure_leaves(range.clone()).is_none() {
            // SAFETY: `range` was just mapped, and nothing refers to it.
            unsafe { mmap::unmap(range) };
            return None;
        }
        // With THP set to `always`, a mapping gets huge pages unless it opts out.
        mmap::advise_huge(range.clone(), false);
        if gap.is_none() || range.contains(&self.next_map_address) {
            self.next_map_address = range.end;
        }
        if let Some(gap) = gap.filter(|gap| gap.start != start) {
            iterate_chunks(gap).for_each(|(_, chunk)| chunk.clear_vacated());
        }
        for (chunk_start, chunk) in iterate_chunks(range.clone()) {
            chunk.set_mapped_len(arena, (range.end - chunk_start).min(HUGE_PAGE));
        }
        self.mapped_bytes += len;
        Some(range)
    }

    /// # Safety
    /// `range` belongs to this region, which is `arena`'s, and holds no extent. It starts at a multiple of
    /// `MAP_UNIT`, and ends where the mapped part of a chunk ends.
    pub unsafe fn shrink(&mut self, arena: u8, nodes: &mut Nodes, range: Range<usize>) {
        // SAFETY: the range has leaves and no extent, so no tags, and no other arena can map it before the unmap.
        unsafe { pagemap::discard_descriptors(range.clone()) };
        for (chunk_start, chunk) in iterate_chunks(range.clone()) {
            chunk.set_mapped_len(arena, range.start.saturating_sub(chunk_start));
        }
        if self.next_map_address == range.end {
            self.next_map_address = range.start;
        }
        self.has_shrunk = true;
        self.mapped_bytes -= range.len();
        // SAFETY: no extent or chunk descriptor refers to the range now.
        unsafe { mmap::unmap(range) };
        // A failure leaves the table longer than it needs to be.
        let _ = nodes.resize(arena, self.mapped_bytes / TAG_GRANULARITY);
    }
}

/// Iterates over the chunks that overlap `range`, with their start addresses.
fn iterate_chunks(range: Range<usize>) -> impl Iterator<Item = (usize, &'static Chunk)> {
    let starts = (align_down(range.start, HUGE_PAGE)..range.end).step_by(HUGE_PAGE);
    starts.filter_map(|start| Some((start, Leaf::find(start)?.chunk(start))))
}

/// Returns the lowest range of at least `min_len` bytes that `arena` has unmapped; stops extending it at `max_len`.
/// Those addresses are reused before new ones, since the pagemap's leaves are never freed.
#[inline(never)]
fn find_gap(arena: u8, min_len: usize, max_len: usize) -> Option<Range<usize>> {
    let mut gap = 0..0;
    let vacated_chunks =
        pagemap::iterate_chunks().filter(|&(chunk, leaf)| leaf.chunk(chunk).was_vacated_by(arena));
    for (chunk, leaf) in vacated_chunks {
        let start = chunk + leaf.chunk(chunk).get_mapped_len();
        if gap.len() >= if start == gap.end { max_len } else { min_len } {
            break;
        }
        gap = if start == gap.end { gap.start } else { start }..chunk + HUGE_PAGE;
    }
    (gap.len() >= min_len).then_some(gap)
}

/// Enables or disables THP for every chunk that overlaps `range`. The caller holds the owning arena's lock.
pub fn set_thp(range: Range<usize>, is_enabled: bool) {
    if range.is_empty() {
        return;
    }
    let chunks = align_down(range.start, HUGE_PAGE)..align_up(range.end, HUGE_PAGE);
    let mut changed = false;
    for (_, chunk) in iterate_chunks(range) {
        changed |= chunk.set_thp(is_enabled);
    }
    if changed {
        mmap::advise_huge(chunks, is_enabled);
    }
}
