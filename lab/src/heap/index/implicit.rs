//! The implicit free list: the size in each header leads to the next block.
//!
//! A search also visits allocated blocks, so it is linear in the total number of blocks.

use super::{Block, Fit, Index, Memory, Observer};

pub struct Implicit {
    fit: Fit,
    /// Where the last search ended. Only next fit sets it.
    rover: Option<Block>,
}

impl Index for Implicit {
    fn new(fit: Fit) -> Self {
        Self { fit, rover: None }
    }

    // The boundary tags already record which blocks are free.
    fn insert(&mut self, _: &mut Memory, _: Block) {}

    fn remove(&mut self, _: &mut Memory, _: Block) {}

    fn find(&mut self, memory: &Memory, size: usize, observer: &mut impl Observer) -> Option<Block> {
        let start = self.rover.unwrap_or(memory.first());
        let once_around = memory.walk(start, memory.epilogue()).chain(memory.walk(memory.first(), start));
        let found = self.fit.select_block(memory, once_around, size, observer)?;
        if self.fit == Fit::Next {
            self.rover = Some(found);
        }
        Some(found)
    }

    fn on_merge(&mut self, block: Block, absorbed: Block) {
        if self.rover == Some(absorbed) {
            self.rover = Some(block);
        }
    }

    fn rover(&self, _: usize) -> Option<Block> {
        self.rover
    }
}
