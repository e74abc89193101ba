//! The events that a heap reports to an observer. The page is drawn from them.

use super::Block;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Event {
    /// A search examined a block.
    Examined,
    /// The break moved, creating a free block of this size.
    Grew(Block, usize),
    /// The block kept this size, and the rest became a free block.
    Split(Block, usize),
    /// The block absorbed its successor.
    Merged(Block),
    Allocated(Block),
    Freed(Block),
    /// A free block of this size was inserted into the index.
    Indexed(Block, usize),
    /// `realloc` copied this many bytes.
    Copied(usize),
}

pub trait Observer: Default {
    fn notify(&mut self, event: Event);
}

/// The observer of a timed replay, which compiles to nothing.
impl Observer for () {
    fn notify(&mut self, _: Event) {}
}

/// Counts the blocks that searches examine.
#[derive(Default)]
pub struct SearchCounter(pub u64);

impl Observer for SearchCounter {
    fn notify(&mut self, event: Event) {
        self.0 += u64::from(event == Event::Examined);
    }
}
