//! One arena's memory as a sequence of extents that split and coalesce.
//!
//! Slabs and all blocks without a dedicated mapping are extents, so memory moves freely between sizes. A free extent
//! is dirty (probably resident) or clean (zero, not resident). Allocation prefers dirty extents, and freeing creates
//! them. `commit` converts clean to dirty, `purge` converts dirty to clean, and `purge_policy` decides when to purge.
//!
//! Invariants, under the arena's lock:
//! - the extents tile the arena's chunks (aligned 2 MiB ranges), each at least `TAG_GRANULARITY` bytes long;
//! - no two adjacent extents are both dirty or both clean;
//! - `mapped_bytes = active_bytes + dirty_bytes + fragment_bytes + clean bytes`.

pub mod address_limit;
pub mod prefault;
pub mod purge_policy;
pub mod thp_backoff;
pub mod page_usage;
mod free_lists;
mod region;
mod commit;
mod purge;
mod verify;

use core::ops::Range;

use self::free_lists::{FreeLists, MAX_PROBES, Nodes};
use self::purge_policy::{FRAGMENT_THRESHOLD, Usage};
use self::region::Region;
use super::pagemap::tag::{State, TAG_GRANULARITY, Tag, TagCell};
use super::pagemap::{self, Leaf};
use super::size_class::EXTENT_ALIGNMENT;
use crate::sys::mmap::HUGE_PAGE;
use crate::util::{align_down, align_up};

#[derive(Clone, Copy)]
pub struct ExtentRequest {
    /// A multiple of `EXTENT_ALIGNMENT`, from `TAG_GRANULARITY` to `Tag::MAX_BLOCK_LEN`.
    pub len: usize,
    /// A power of two.
    pub align: usize,
    /// `Live`, `HasHeadroom` or `Slab`.
    pub state: State,
}

impl ExtentRequest {
    /// Returns an aligned start address in `free` that leaves either no gap before it or a gap that is a valid extent.
    #[inline(always)]
    fn find_aligned_start(&self, free: Range<usize>) -> Option<usize> {
        let last = free.end.checked_sub(self.len)?;
        let first = align_up(free.start, self.align);
        if first == free.start || first >= free.start + TAG_GRANULARITY {
            return (first <= last).then_some(first);
        }
        let start = align_down(last, self.align);
        (start >= free.start + TAG_GRANULARITY).then_some(start)
    }

    #[inline(always)]
    fn find_fit(&self, lists: &FreeLists, nodes: &Nodes) -> Option<(u32, usize)> {
        lists.find_fit(nodes, self.len, MAX_PROBES, |free| self.find_aligned_start(free))
    }

    /// Returns a free extent length for which `find_aligned_start` cannot fail.
    fn worst_case_len(&self) -> usize {
        if self.align <= EXTENT_ALIGNMENT { self.len } else { self.len + self.align + TAG_GRANULARITY }
    }
}

pub struct PageHeap {
    pub arena: u8,
    pub usage: Usage,
    nodes: Nodes,
    region: Region,
    /// The highest end address ever committed. A commit below it counts as a recommit.
    max_committed_end: usize,
    dirty: FreeLists,
    clean: FreeLists,
}

/// Returns the tag cell for `address`, which must be in one of the arena's extents.
#[inline(always)]
fn get_tag_cell(address: usize) -> &'static TagCell {
    // SAFETY: `Region::map` installs the leaves before it returns a range, and callers pass only addresses in one.
    unsafe { Leaf::find_unchecked(address) }.tag(address)
}

impl PageHeap {
    pub const fn new() -> Self {
        Self {
            arena: 0,
            usage: Usage::ZERO,
            nodes: Nodes::new(),
            region: Region::new(),
            max_committed_end: 0,
            dirty: FreeLists::new(),
            clean: FreeLists::new(),
        }
    }

    pub fn mapped_bytes(&self) -> usize {
        self.region.mapped_bytes
    }

    pub fn iterate_dirty_lengths(&self) -> impl Iterator<Item = usize> {
        self.dirty.iterate_lengths(&self.nodes)
    }

    pub fn node_range(&self) -> Range<usize> {
        self.nodes.table_range()
    }

    /// Allocates from a dirty extent and returns the address, or `None` if none fits `request`.
    #[inline(always)]
    pub fn allocate_dirty(&mut self, request: ExtentRequest) -> Option<usize> {
        let (node, start) = request.find_fit(&self.dirty, &self.nodes)?;
        let free = self.unlink(State::Dirty, node);
        self.split_extent(free, start..start + request.len, request.state);
        Some(start)
    }

    pub fn has_dirty_fit(&self, request: ExtentRequest) -> bool {
        request.find_fit(&self.dirty, &self.nodes).is_some()
    }

    /// # Safety
    /// `start` is an allocated extent of this arena, and is not accessed after this call.
    #[inline]
    pub unsafe fn free_extent(&mut self, start: usize) {
        let range = self.release_extent(start);
        let free = self.coalesce(State::Dirty, range);
        self.link(State::Dirty, free);
    }

    /// Returns the length of the block at `start` plus that of the dirty extent after it, if any.
    #[inline(always)]
    pub fn max_size_in_place(&self, start: usize) -> usize {
        let end = start + get_tag_cell(start).get().extent_len();
        self.find_free_at(end, State::Dirty).map_or(end, |node| self.nodes.range(node).end) - start
    }

    /// Makes the block at `new.start`, whose current tag is `tag`, occupy `new` with `state`.
    ///
    /// # Safety
    /// The caller owns this arena's block and uses no byte past `new`, which is within `max_size_in_place`.
    pub unsafe fn resize(&mut self, new: Range<usize>, tag: Tag, state: State) {
        get_tag_cell(new.start).replace_live(new.start, tag, tag.with_state(State::Cached));
        let end = self.release_extent(new.start).end;
        let next = self.find_free_at(end, State::Dirty);
        let end = next.map_or(end, |node| self.unlink(State::Dirty, node).end);
        self.split_extent(new.start..end, new, state);
    }

    /// Allocates `block` from `free`, which is unlinked and has no dirty neighbour, and links the rest.
    #[inline(always)]
    fn split_extent(&mut self, free: Range<usize>, block: Range<usize>, state: State) {
        if block.start > free.start {
            self.link(State::Dirty, free.start..block.start);
        }
        let mut slack = free.end - block.end;
        if slack >= TAG_GRANULARITY {
            self.link(State::Dirty, block.end..free.end);
            slack = 0;
        }
        get_tag_cell(block.start).set(Tag::new_block(state, &block, slack));
        self.usage.active_bytes += block.end - block.start + slack;
    }

    #[inline(always)]
    fn release_extent(&mut self, start: usize) -> Range<usize> {
        let tag = get_tag_cell(start);
        let span = tag.get().extent_len();
        tag.set(Tag::NOTHING);
        self.usage.active_bytes -= span;
        start..start + span
    }

    /// Extends `range` over the adjacent free extents in `state`, and unlinks them.
    #[inline(always)]
    fn coalesce(&mut self, state: State, mut range: Range<usize>) -> Range<usize> {
        if let Some(node) = self.find_free_before(range.start, state) {
            range.start = self.unlink(state, node).start;
        }
        if let Some(node) = self.find_free_at(range.end, state) {
            range.end = self.unlink(state, node).end;
        }
        range
    }

    /// Returns the node of the free extent in `state` that ends at the extent boundary `start`.
    #[inline(always)]
    fn find_free_before(&self, start: usize, state: State) -> Option<u32> {
        self.find_free_node(start - TAG_GRANULARITY, start % HUGE_PAGE < TAG_GRANULARITY, state)
    }

    /// Returns the node of the free extent in `state` that starts at the extent boundary `end`.
    #[inline(always)]
    fn find_free_at(&self, end: usize, state: State) -> Option<u32> {
        self.find_free_node(end, end.is_multiple_of(HUGE_PAGE), state)
    }

    #[inline(always)]
    fn find_free_node(&self, address: usize, in_another_chunk: bool, state: State) -> Option<u32> {
        if in_another_chunk && pagemap::find_owner(address) != Some(self.arena) {
            return None;
        }
        let tag = get_tag_cell(address).get();
        (tag.state() == state).then(|| tag.node())
    }

    #[inline(always)]
    fn link(&mut self, state: State, range: Range<usize>) -> u32 {
        let lists = if state == State::Dirty { &mut self.dirty } else { &mut self.clean };
        let node = lists.insert(&mut self.nodes, range.clone());
        self.write_free_tags(state, &range, Tag::free(state, node), range.end - range.start);
        node
    }

    #[inline(always)]
    fn unlink(&mut self, state: State, node: u32) -> Range<usize> {
        let lists = if state == State::Dirty { &mut self.dirty } else { &mut self.clean };
        let range = lists.remove(&mut self.nodes, node);
        self.write_free_tags(state, &range, Tag::NOTHING, range.start.wrapping_sub(range.end));
        range
    }

    /// Writes both boundary tags of a free extent. If it is dirty, adds `delta` (wrapping) to its byte counter.
    #[inline(always)]
    fn write_free_tags(&mut self, state: State, range: &Range<usize>, tag: Tag, delta: usize) {
        get_tag_cell(range.start).set(tag);
        get_tag_cell(range.end - TAG_GRANULARITY).set(tag);
        if state == State::Dirty {
            let total = if range.end - range.start < FRAGMENT_THRESHOLD {
                &mut self.usage.fragment_bytes
            } else {
                &mut self.usage.dirty_bytes
            };
            *total = total.wrapping_add(delta);
        }
    }
}
