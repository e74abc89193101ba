//! Commit: converts clean extents to dirty ones, with huge pages for dense blocks. The kernel faults the pages in on
//! first access; commit counts them as resident, which is how `purge_policy` detects growth and refaults.

use core::ops::Range;

use super::{ExtentRequest, PageHeap, prefault, region::set_thp, thp_backoff};
use crate::allocator::pagemap::tag::{State, TAG_GRANULARITY};
use crate::sys::mmap::{self, HUGE_PAGE};
use crate::util::{KIB, align_up};

/// An arena uses THP only above this many resident bytes, so that a small process has a small RSS.
const MIN_THP_BYTES: usize = HUGE_PAGE - COMMIT_UNIT;
/// Without THP, a commit ends at a multiple of this, to amortize the bookkeeping.
const COMMIT_UNIT: usize = 64 * KIB;

impl PageHeap {
    /// Allocates a wholly or partly clean extent, mapping more memory if needed. `is_dense` predicts that most of its
    /// pages will be written. Returns the prefix of the extent that may be nonzero, which can be empty.
    #[inline(never)]
    pub fn allocate_clean(&mut self, request: ExtentRequest, is_dense: bool) -> Option<Range<usize>> {
        let node = match request.find_fit(&self.clean, &self.nodes) {
            Some((node, _)) => node,
            None => self.grow(request.worst_case_len())?,
        };
        let clean = self.nodes.range(node);
        // An adjacent dirty extent before it is used first.
        let dirty_node = self.find_free_before(clean.start, State::Dirty);
        let base = dirty_node.map_or(clean.start, |node| self.nodes.range(node).start);
        let start = request.find_aligned_start(base..clean.end.min(base + request.worst_case_len()))?;
        let free = self.commit(node, start + request.len, is_dense);
        self.split_extent(free, start..start + request.len, request.state);
        Some(start..clean.start.clamp(start, start + request.len))
    }

    /// Commits memory after the block at `start` so that `resize` can grow it to `end`. Returns false if too
    /// little clean memory follows it.
    pub fn commit_after(&mut self, Range { start, end }: Range<usize>) -> bool {
        let Some(node) = self.find_free_at(start + self.max_size_in_place(start), State::Clean) else {
            return false;
        };
        if self.nodes.range(node).end < end {
            return false;
        }
        let free = self.commit(node, end, true);
        self.link(State::Dirty, free);
        true
    }

    /// Maps at least `len` more bytes, and returns the node of the clean extent that contains them.
    fn grow(&mut self, len: usize) -> Option<u32> {
        let new = self.region.grow(self.arena, &mut self.nodes, len)?;
        if prefault::is_enabled() {
            prefault::populate_metadata(self.mapped_bytes(), self.node_range());
        }
        let clean = self.coalesce(State::Clean, new);
        Some(self.link(State::Clean, clean))
    }

    /// Commits the clean extent `node` up to at least `min_end`. Returns the coalesced, unlinked dirty extent.
    fn commit(&mut self, node: u32, min_end: usize, is_dense: bool) -> Range<usize> {
        let clean = self.unlink(State::Clean, node);
        let min_end = min_end.max(clean.start + TAG_GRANULARITY);
        let whole_chunks = mmap::align_inward(&clean, HUGE_PAGE);
        let resident = self.usage.resident_bytes() + (min_end - clean.start);
        let use_thp =
            is_dense && resident > MIN_THP_BYTES && min_end > whole_chunks.start && !whole_chunks.is_empty();

        let unit = if use_thp && min_end <= whole_chunks.end { HUGE_PAGE } else { COMMIT_UNIT };
        let mut end = align_up(min_end, unit);
        if end + TAG_GRANULARITY > clean.end {
            end = clean.end;
        } else {
            self.link(State::Clean, end..clean.end);
        }
        // A partly clean chunk always has THP disabled, so only the advice for whole chunks can change.
        let chunks = whole_chunks.start..end.min(whole_chunks.end);
        if use_thp {
            // SAFETY: the chunks were clean, so they are zero, and no block has been allocated from them yet.
            unsafe { thp_backoff::try_enable_thp(chunks.start..align_up(chunks.end, HUGE_PAGE), set_thp) };
        } else {
            set_thp(chunks, false);
        }

        if prefault::is_enabled() {
            // The program touches only the block, but the remainder becomes dirty too, so it must be resident.
            mmap::populate(min_end.min(end)..end);
        }

        self.usage.committed_bytes += end - clean.start;
        self.usage.recommitted_bytes += end.min(self.max_committed_end).saturating_sub(clean.start);
        self.max_committed_end = self.max_committed_end.max(end);
        self.coalesce(State::Dirty, clean.start..end)
    }
}
