//! The explicit free list: one doubly linked list in LIFO order.
//!
//! The links are stored in the free blocks, so they cost no memory. A search is linear in the number of free
//! blocks. The backward link lets coalescing remove a neighbour in constant time.

use std::iter::successors;

use super::{Block, Fit, Index, Memory, Observer};
use crate::heap::memory::Field::{Next, Previous};

pub struct Explicit {
    pub fit: Fit,
    pub head: Option<Block>,
    /// Whether a search starts at `rover`, where the previous one ended.
    pub uses_rover: bool,
    rover: Option<Block>,
}

/// Links `second` after `first`. `None` is the end of the list.
pub fn link_blocks(memory: &mut Memory, first: Option<Block>, second: Option<Block>) {
    if let Some(first) = first {
        memory.set_link(first, Next, second);
    }
    if let Some(second) = second {
        memory.set_link(second, Previous, first);
    }
}

impl Index for Explicit {
    fn new(fit: Fit) -> Self {
        Self { fit, head: None, uses_rover: fit == Fit::Next, rover: None }
    }

    fn insert(&mut self, memory: &mut Memory, block: Block) {
        link_blocks(memory, None, Some(block));
        link_blocks(memory, Some(block), self.head);
        self.head = Some(block);
    }

    fn remove(&mut self, memory: &mut Memory, block: Block) {
        let (previous, next) = (memory.link(block, Previous), memory.link(block, Next));
        link_blocks(memory, previous, next);
        if self.head == Some(block) {
            self.head = next;
        }
        if self.rover == Some(block) {
            self.rover = next;
        }
    }

    fn find(&mut self, memory: &Memory, size: usize, observer: &mut impl Observer) -> Option<Block> {
        let iterate_from = |start| successors(start, |&block| memory.link(block, Next));
        let up_to_rover = iterate_from(self.head).take_while(|&block| Some(block) != self.rover);
        let found =
            self.fit.select_block(memory, iterate_from(self.rover).chain(up_to_rover), size, observer)?;
        if self.uses_rover {
            self.rover = Some(found);
        }
        Some(found)
    }

    fn rover(&self, _: usize) -> Option<Block> {
        self.rover
    }
}
