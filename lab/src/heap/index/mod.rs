//! The data structures that track free blocks, from the simplest to the most elaborate.

mod implicit;
mod explicit;
mod segregated;
mod rbtree;
mod red_black;

use std::ops::RangeInclusive;

pub use self::explicit::Explicit;
pub use self::implicit::Implicit;
pub use self::rbtree::RbTree;
pub use self::segregated::Segregated;
use super::memory::{TAGS_SIZE, WORD};
use super::observer::Observer;
use super::{Block, Fit, Memory};

pub trait Index {
    /// The size of the boundary tags and two links, which is also the minimum that keeps payloads aligned.
    const MIN_BLOCK_SIZE: usize = TAGS_SIZE + 2 * WORD;

    fn new(fit: Fit) -> Self;

    fn insert(&mut self, memory: &mut Memory, block: Block);

    fn remove(&mut self, memory: &mut Memory, block: Block);

    /// Returns a free block of at least `size` bytes, without removing it from the index.
    fn find(&mut self, memory: &Memory, size: usize, observer: &mut impl Observer) -> Option<Block>;

    /// Called after `absorbed` has been merged into `block`. The index must drop its pointers to `absorbed`.
    fn on_merge(&mut self, _block: Block, _absorbed: Block) {}

    /// For the page: returns the size range of the list that holds `size`, if there are several lists.
    fn list_size_range(_size: usize) -> Option<RangeInclusive<usize>> {
        None
    }

    /// For the page: returns the block at which next fit resumes in the list that holds `size`.
    fn rover(&self, _size: usize) -> Option<Block> {
        None
    }

    /// For the page: returns the nodes of the tree, the root first.
    fn nodes(&self, _memory: &Memory) -> Vec<Node> {
        Vec::new()
    }
}

/// A tree node and its children, each identified by its block size. 0 is no child.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node {
    pub size: usize,
    pub children: [usize; 2],
    pub is_red: bool,
}
