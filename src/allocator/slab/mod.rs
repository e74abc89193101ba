//! Small blocks: headerless, in slabs of one size class.
//!
//! This module never accesses a block's contents. A slab's state is in its descriptor and in
//! out-of-band metadata, so a write after free cannot corrupt the allocator.

mod scan;
mod descriptor;
mod metadata;
mod lists;

pub use self::descriptor::{OwnerTag, Slab, SmallBlock};
pub use self::lists::{SlabLists, iterate_donors};

/// A free block in a thread's cache, or in transfer between a cache and an arena.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C)]
pub struct CachedBlock {
    pub address: usize,
    /// The address of its state: a byte for a small block, the tag for a medium one.
    pub state: usize,
}
