//! Turns an untrusted pointer into a checked block.

use super::pagemap::tag::{State, TAG_GRANULARITY, Tag, TagCell};
use super::pagemap::{self, Leaf};
use super::slab::{CachedBlock, OwnerTag, SmallBlock};
use super::{arena::Arena, large::Mapping, size_class::SizeClass};

/// A medium or large block in an arena.
#[derive(Clone, Copy)]
pub struct ExtentBlock {
    pub address: usize,
    /// The tag as it was when the block was found.
    pub tag: Tag,
    cell: &'static TagCell,
}

impl ExtentBlock {
    /// Returns the live extent that starts at `address`, which may be any value.
    #[inline(always)]
    pub fn find(address: usize) -> Option<Self> {
        let cell = Leaf::find(address)?.tag(address);
        let tag = cell.get();
        tag.is_live_at(address).then_some(Self { address, tag, cell })
    }

    /// # Safety
    /// `entry` describes a medium block, so `entry.state` is the address of its tag.
    #[inline(always)]
    pub unsafe fn from_entry(entry: CachedBlock) -> Self {
        // SAFETY: `entry.state` points into a pagemap leaf, and leaves are never freed.
        let cell = unsafe { &*(entry.state as *const TagCell) };
        Self { address: entry.address, tag: cell.get(), cell }
    }

    #[inline(always)]
    pub fn set_state(self, state: State) -> usize {
        self.cell.set(self.tag.with_state(state));
        self.address
    }

    /// Moves a live block to the cached state, and aborts if another thread has just freed or resized it.
    #[inline(always)]
    pub fn claim(self) -> CachedBlock {
        self.cell.replace_live(self.address, self.tag, self.tag.with_state(State::Cached));
        CachedBlock { address: self.address, state: &raw const *self.cell as usize }
    }

    /// # Safety
    /// The block is live, and is not accessed after this call.
    #[inline(always)]
    pub unsafe fn free_to_arena(self) {
        // SAFETY: `claim` makes this thread the extent's only owner.
        unsafe { Arena::free_extent(self.claim()) }
    }
}

/// A live block of any size.
#[derive(Clone, Copy)]
pub enum Block {
    Small(SmallBlock, SizeClass),
    Extent(ExtentBlock),
    Mapped(Mapping),
}

impl Block {
    /// Returns the live block that starts at `address`, which may be any value.
    #[inline(always)]
    pub fn find(address: usize) -> Option<Self> {
        if let Some((block, class)) = SmallBlock::find(pagemap::find_descriptor(address)?, address) {
            return (block.is_live() && !block.has_tag(OwnerTag::COLLECTED))
                .then_some(Self::Small(block, class));
        }
        if let Some(block) = ExtentBlock::find(address) {
            return Some(Self::Extent(block));
        }
        let tag = Leaf::find(address)?.tag(address).get();
        let is_mapping = tag.state() == State::Mapped && address.is_multiple_of(TAG_GRANULARITY);
        is_mapping.then(|| Self::Mapped(Mapping { start: address, len: tag.mapping_len() }))
    }

    /// Returns the live extent or mapping that contains `address`. The search can be slow if there is none.
    pub fn find_containing(address: usize) -> Option<Self> {
        let nearest = pagemap::iterate_tags_below(address).find_map(|(granule, tag)| match tag.state() {
            State::Mapped => Self::find(granule),
            State::Live | State::HasHeadroom => {
                Self::find(granule + tag.offset()).filter(|block| block.address() <= address)
            }
            _ => None,
        });
        nearest.filter(|block| address < block.address() + block.len())
    }

    #[inline(always)]
    pub fn address(&self) -> usize {
        match self {
            Self::Small(block, _) => block.address,
            Self::Extent(block) => block.address,
            Self::Mapped(mapping) => mapping.start,
        }
    }

    /// Returns true if the profiler may have sampled the block. A mapping has no such flag, so it always may.
    #[inline(always)]
    pub fn is_sampled(&self) -> bool {
        match self {
            Self::Small(block, _) => block.is_sampled(),
            Self::Extent(block) => block.tag.is_sampled(),
            Self::Mapped(_) => true,
        }
    }

    /// A small block that is not sampled gets `owner_tag`.
    pub fn set_sampled(&self, is_sampled: bool, owner_tag: OwnerTag) {
        match self {
            Self::Small(block, _) => block.set_sampled(is_sampled, owner_tag),
            Self::Extent(block) => block.cell.set(block.tag.with_sampled(is_sampled)),
            Self::Mapped(_) => {}
        }
    }

    /// Returns the usable length in bytes.
    #[inline(always)]
    pub fn len(&self) -> usize {
        match self {
            Self::Small(_, class) => class.size(),
            Self::Extent(block) => block.tag.len(),
            Self::Mapped(mapping) => mapping.len,
        }
    }
}
