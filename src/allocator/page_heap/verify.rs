//! Walking an arena's extents, and checking their invariants.

use core::ops::Range;

use super::{PageHeap, get_tag_cell};
use crate::allocator::pagemap;
use crate::allocator::pagemap::tag::{State, TAG_GRANULARITY, Tag};
use crate::allocator::verify_error::{VerifyError, verify_equal};

impl PageHeap {
    /// Returns the first extent at or after `address`, which is 0 or the end of an extent. The range is
    /// empty if the tag is corrupt.
    #[inline]
    pub fn find_next_extent(&self, address: usize) -> Option<(Range<usize>, Tag)> {
        let start = pagemap::find_next_mapped(self.arena, address)?;
        let tag = get_tag_cell(start).get();
        let range = match tag.state() {
            State::Dirty | State::Clean => self.nodes.range(tag.node()),
            State::Nothing | State::Mapped => start..start,
            _ => start - start % TAG_GRANULARITY + tag.offset()..start + tag.extent_len(),
        };
        Some((if range.start == start { range } else { start..start }, tag))
    }

    /// Iterates over the extents in address order, up to the first with a corrupt tag.
    pub fn iterate_extents(&self) -> impl Iterator<Item = (Range<usize>, Tag)> {
        core::iter::successors(self.find_next_extent(0), |(range, _)| {
            if range.is_empty() { None } else { self.find_next_extent(range.end) }
        })
    }

    pub fn verify(&self) -> Result<(), VerifyError> {
        let (mut active_bytes, mut dirty_bytes, mut clean_bytes) = (0, 0, 0);
        let mut previous = (0, State::Nothing);
        for (range, tag) in self.iterate_extents() {
            let (state, address, len) = (tag.state(), Some(range.start), range.len());
            verify_equal("minimum extent length", address, len.max(TAG_GRANULARITY), len)?;
            match state {
                State::Dirty => dirty_bytes += len,
                State::Clean => clean_bytes += len,
                _ => active_bytes += len,
            }
            if matches!(state, State::Dirty | State::Clean) {
                let is_uncoalesced = previous == (range.start, state);
                verify_equal("uncoalesced neighbour count", address, 0, is_uncoalesced.into())?;
                let end_tag = get_tag_cell(range.end - TAG_GRANULARITY).get();
                verify_equal("state in the end tag", address, state as usize, end_tag.state() as usize)?;
                verify_equal("node in the end tag", address, tag.node() as usize, end_tag.node() as usize)?;
            }
            previous = (range.end, state);
        }
        verify_equal("bytes in the dirty lists", None, dirty_bytes, self.dirty.verify(&self.nodes)?)?;
        verify_equal("bytes in the clean lists", None, clean_bytes, self.clean.verify(&self.nodes)?)?;
        verify_equal("active byte count", None, active_bytes, self.usage.active_bytes)?;
        let recorded_dirty_bytes = self.usage.dirty_bytes + self.usage.fragment_bytes;
        verify_equal("dirty byte count", None, dirty_bytes, recorded_dirty_bytes)?;
        verify_equal("mapped byte count", None, active_bytes + dirty_bytes + clean_bytes, self.mapped_bytes())
    }
}
