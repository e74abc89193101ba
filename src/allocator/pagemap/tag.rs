//! Boundary tags, kept outside the memory that they describe.
//!
//! Each KiB of address space, a granule, has one tag. No extent is shorter than a granule, so at most one starts in
//! each. An extent's tag is in the granule where it starts. A free extent repeats it in the granule before the one
//! where the next extent starts, so that the next extent can coalesce with it.
//!
//! ```text
//!              31    12   11   10     7 6      3 2     0
//! allocated   | length | sample| slack  | offset | state |   in units of 64 bytes
//! free        |          index of its node       | state |
//! mapping     |      length in units of 4 KiB    | state |
//! ```
//!
//! `slack` is a remainder too short to be an extent, which is allocated and freed with the block before it.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::allocator::size_class::EXTENT_ALIGNMENT;
use crate::util::{KIB, MIB, align_down, align_up, is_single_threaded};

pub const TAG_GRANULARITY: usize = KIB;

const OFFSET_SHIFT: u32 = 3;
const SLACK_SHIFT: u32 = 7;
const SAMPLED: u32 = 1 << 11;
const LEN_SHIFT: u32 = 12;
const PAYLOAD_SHIFT: u32 = 3;
const MAPPING_UNIT: usize = 4 * KIB;
/// Longer blocks, which only `M_MMAP_MAX` or `M_MMAP_THRESHOLD` puts in an arena, are measured in `COARSE_UNIT`s.
const MAX_EXACT_LEN: usize = 56 * MIB;
const COARSE_UNIT: usize = MIB;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[repr(u32)]
pub enum State {
    /// No extent starts here.
    Nothing,
    /// Free, and probably resident.
    Dirty,
    /// Free and zero.
    Clean,
    Slab,
    /// An allocated block.
    Live,
    /// An allocated block that `realloc` has over-allocated.
    HasHeadroom,
    /// Freed into a thread cache. With length 0, a freed dedicated mapping.
    Cached,
    /// An allocated block with a dedicated mapping.
    Mapped,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Tag(u32);

impl Tag {
    pub const NOTHING: Self = Self(0);
    pub const UNMAPPED: Self = Self(State::Cached as u32);
    pub const MAX_BLOCK_LEN: usize = Self(u32::MAX).len();
    pub const MAX_NODES: usize = 1 << (32 - PAYLOAD_SHIFT);
    pub const MAX_MAPPING: usize = (Self::MAX_NODES - 1) * MAPPING_UNIT;

    /// Rounds up to a length that a block's tag can hold.
    #[inline(always)]
    pub fn round_len_up(len: usize) -> usize {
        align_up(len, if len > MAX_EXACT_LEN { COARSE_UNIT } else { EXTENT_ALIGNMENT })
    }

    pub fn round_len_down(len: usize) -> usize {
        align_down(len, if len > MAX_EXACT_LEN { COARSE_UNIT } else { EXTENT_ALIGNMENT })
    }

    #[inline(always)]
    pub fn new_block(state: State, block: &core::ops::Range<usize>, slack: usize) -> Self {
        let (start, len) = (block.start, block.end - block.start);
        debug_assert!(
            len <= Self::MAX_BLOCK_LEN
                && len == Self::round_len_up(len)
                && slack < TAG_GRANULARITY
                && (start | len | slack).is_multiple_of(EXTENT_ALIGNMENT)
        );
        let offset = start % TAG_GRANULARITY / EXTENT_ALIGNMENT;
        let mut units = len / EXTENT_ALIGNMENT;
        if len > MAX_EXACT_LEN {
            units = MAX_EXACT_LEN / EXTENT_ALIGNMENT + (len - MAX_EXACT_LEN) / COARSE_UNIT;
        }
        let fields =
            (offset << OFFSET_SHIFT) | ((slack / EXTENT_ALIGNMENT) << SLACK_SHIFT) | (units << LEN_SHIFT);
        Self(state as u32 | fields as u32)
    }

    #[inline(always)]
    pub fn free(state: State, node: u32) -> Self {
        Self(state as u32 | (node << PAYLOAD_SHIFT))
    }

    pub fn mapping(len: usize) -> Self {
        Self(State::Mapped as u32 | (((len / MAPPING_UNIT) as u32) << PAYLOAD_SHIFT))
    }

    #[inline(always)]
    pub fn state(self) -> State {
        // SAFETY: `State` has a variant for each of the eight values.
        unsafe { core::mem::transmute(self.0 & 7) }
    }

    #[inline(always)]
    pub fn with_state(self, state: State) -> Self {
        Self(self.0 & !(SAMPLED | 7) | state as u32)
    }

    /// Returns true if the profiler has sampled the block.
    #[inline(always)]
    pub fn is_sampled(self) -> bool {
        self.0 & SAMPLED != 0
    }

    pub fn with_sampled(self, sampled: bool) -> Self {
        Self(self.0 & !SAMPLED | if sampled { SAMPLED } else { 0 })
    }

    /// Returns true if an allocated arena block starts exactly at `address`.
    #[inline(always)]
    pub fn is_live_at(self, address: usize) -> bool {
        matches!(self.state(), State::Live | State::HasHeadroom) && address % TAG_GRANULARITY == self.offset()
    }

    /// Returns the block's byte offset in its granule.
    #[inline(always)]
    pub fn offset(self) -> usize {
        (self.0 >> OFFSET_SHIFT & 15) as usize * EXTENT_ALIGNMENT
    }

    /// Returns `len()` if it is at most `MAX_EXACT_LEN`, and otherwise a lower bound.
    #[inline(always)]
    pub const fn len_lower_bound(self) -> usize {
        (self.0 >> LEN_SHIFT) as usize * EXTENT_ALIGNMENT
    }

    /// Returns the block's usable length.
    #[inline(always)]
    pub const fn len(self) -> usize {
        let len = self.len_lower_bound();
        if len <= MAX_EXACT_LEN {
            return len;
        }
        crate::util::mark_cold_path();
        MAX_EXACT_LEN + (len - MAX_EXACT_LEN) / EXTENT_ALIGNMENT * COARSE_UNIT
    }

    /// Returns the block's length including slack: the distance to the next extent.
    #[inline(always)]
    pub fn extent_len(self) -> usize {
        self.len() + (self.0 >> SLACK_SHIFT & 15) as usize * EXTENT_ALIGNMENT
    }

    #[inline(always)]
    pub fn node(self) -> u32 {
        self.0 >> PAYLOAD_SHIFT
    }

    #[inline(always)]
    pub fn mapping_len(self) -> usize {
        (self.0 >> PAYLOAD_SHIFT) as usize * MAPPING_UNIT
    }
}

/// Storage for a tag. A block's tag is written by the block's owner, and a free extent's under its arena's lock.
#[repr(transparent)]
pub struct TagCell(AtomicU32);

impl TagCell {
    #[inline(always)]
    pub fn get(&self) -> Tag {
        Tag(self.0.load(Relaxed))
    }

    #[inline(always)]
    pub fn set(&self, tag: Tag) {
        self.0.store(tag.0, Relaxed);
    }

    /// Replaces `expected`, the tag of the live block at `address`. Two threads that free or resize a block
    /// concurrently both find it live; this aborts the second before it can corrupt the free lists.
    #[inline(always)]
    pub fn replace_live(&self, address: usize, expected: Tag, new: Tag) {
        if is_single_threaded() {
            self.set(new);
        } else if self.0.compare_exchange(expected.0, new.0, Relaxed, Relaxed).is_err() {
            report_concurrent_free(address);
        }
    }
}

#[cold]
#[inline(never)]
pub fn report_concurrent_free(address: usize) -> ! {
    crate::sys::text::fatal(format_args!("free({address:#x}): double free, by two threads at once"))
}
