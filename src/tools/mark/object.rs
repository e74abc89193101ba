//! The marker's view of a block.

use core::ops::Range;

use crate::allocator::slab::{OwnerTag, SmallBlock};
use crate::tools::tracking::shadow::{self, AllocationMetadata, Status};

/// A live block at `base`. Its user data is the `size` bytes at `start`.
#[derive(Clone, Copy)]
pub struct Object {
    pub base: usize,
    pub start: usize,
    pub size: usize,
    pub stack: u32,
    pub is_collected: bool,
}

impl Object {
    #[inline(always)]
    fn from_metadata(base: usize, len: usize, metadata: AllocationMetadata) -> Option<Self> {
        let untracked = Self { base, start: base, size: len, stack: 0, is_collected: false };
        match metadata.status {
            Status::Live | Status::Collected => Some(Self {
                start: base + metadata.user_offset(),
                size: metadata.size,
                stack: metadata.alloc_stack,
                is_collected: metadata.status == Status::Collected,
                ..untracked
            }),
            Status::Freeing | Status::Quarantined => None,
            Status::Untracked | Status::Released => Some(untracked),
        }
    }

    #[inline(always)]
    pub fn from_small_block(block: SmallBlock, len: usize, is_tracking: bool) -> Option<Self> {
        let (base, is_collected) = (block.address, block.has_tag(OwnerTag::COLLECTED));
        match block.is_live() {
            true if is_tracking && !is_collected => {
                Self::from_metadata(base, len, shadow::read_metadata(base, len))
            }
            is_live => is_live.then_some(Self { base, start: base, size: len, stack: 0, is_collected }),
        }
    }

    #[inline(always)]
    pub fn from_large_block(block: Range<usize>) -> Option<Self> {
        Self::from_metadata(block.start, block.len(), shadow::read_metadata(block.start, block.len()))
    }
}
