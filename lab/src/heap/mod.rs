//! The textbook allocator: one heap, with a choice of index and fit.
//!
//! This file is `malloc`, `free` and `realloc`. `memory` has the layout of a block, `index` the four
//! data structures for free blocks, and `fit` the three placement policies.
//!
//! These invariants hold between calls:
//! 1. The blocks tile the heap, and each one's header equals its footer.
//! 2. No two free blocks are neighbours.
//! 3. The index holds the free blocks, and no others. A block is removed from it before its size changes.

mod fit;
pub mod index;
pub mod observer;
mod memory;
#[cfg(test)]
mod tests;

pub use self::fit::Fit;
use self::index::Index;
use self::memory::TAGS_SIZE;
pub use self::memory::{Block, FIRST_PAYLOAD, HEAP_LIMIT, Memory};
use self::observer::{Event, Observer};

/// The heap grows by multiples of a page, the minimum that a kernel provides.
const GROWTH_STEP: usize = 4096;

pub struct Heap<'a, I, J = ()> {
    pub memory: &'a mut Memory,
    pub index: I,
    pub observer: J,
    /// 8 or 16. Every size is a multiple of it, so every payload is aligned as the first one is.
    pub alignment: usize,
}

impl<'a, I: Index, J: Observer> Heap<'a, I, J> {
    pub fn new(memory: &'a mut Memory, fit: Fit, alignment: usize) -> Self {
        memory.reset();
        Self { memory, index: I::new(fit), observer: J::default(), alignment }
    }

    /// Returns `None` if the heap cannot grow enough.
    pub fn malloc(&mut self, payload: usize) -> Option<Block> {
        let size = self.block_size_for(payload)?;
        let block = match self.index.find(self.memory, size, &mut self.observer) {
            Some(block) => block,
            None => self.grow(size)?,
        };
        self.index.remove(self.memory, block);
        self.memory.set_tags(block, self.memory.size(block), true);
        self.observer.notify(Event::Allocated(block));
        self.split(block, size);
        Some(block)
    }

    pub fn free(&mut self, block: Block) {
        self.memory.set_tags(block, self.memory.size(block), false);
        self.observer.notify(Event::Freed(block));
        self.coalesce(block);
    }

    /// Moves the block only if it cannot grow in place. On `None`, the block is unchanged.
    pub fn realloc(&mut self, block: Block, payload: usize) -> Option<Block> {
        let (old_size, size) = (self.memory.size(block), self.block_size_for(payload)?);
        if size <= old_size || self.try_expand(block, size - old_size) {
            self.split(block, size);
            return Some(block);
        }
        let moved = self.malloc(payload)?;
        let contents = block.address()..block.address() + old_size - TAGS_SIZE;
        self.observer.notify(Event::Copied(contents.len()));
        self.memory.bytes().copy_within(contents, moved.address());
        self.free(block);
        Some(moved)
    }

    /// Returns the block size for `payload` bytes. A block holds its boundary tags, and the index's links
    /// once it is free. The excess over `payload` is internal fragmentation.
    pub fn block_size_for(&self, payload: usize) -> Option<usize> {
        let round_up = |size: usize| (size + self.alignment - 1) & !(self.alignment - 1);
        (payload <= HEAP_LIMIT).then(|| round_up(payload + TAGS_SIZE).max(I::MIN_BLOCK_SIZE))
    }

    /// Shrinks an allocated block to `size` and frees the remainder, if that is large enough for a block.
    fn split(&mut self, block: Block, size: usize) {
        let remainder = self.memory.size(block) - size;
        if remainder >= I::MIN_BLOCK_SIZE {
            self.memory.set_tags(block, size, true);
            self.memory.set_tags(block.offset_by(size), remainder, false);
            self.observer.notify(Event::Split(block, size));
            self.coalesce(block.offset_by(size));
        }
    }

    /// Merges a newly freed block with its free neighbours, and inserts the result into the index.
    fn coalesce(&mut self, mut block: Block) -> Block {
        if let Some(after) = self.memory.free_after(block) {
            self.index.remove(self.memory, after);
            self.merge(block, after);
        }
        if let Some(before) = self.memory.free_before(block) {
            self.index.remove(self.memory, before);
            self.merge(before, block);
            block = before;
        }
        self.index.insert(self.memory, block);
        self.observer.notify(Event::Indexed(block, self.memory.size(block)));
        block
    }

    /// Merges two adjacent blocks. The boundary tags between them become ordinary bytes.
    fn merge(&mut self, block: Block, after: Block) {
        let size = self.memory.size(block) + self.memory.size(after);
        self.memory.set_tags(block, size, !self.memory.is_free(block));
        self.index.on_merge(block, after);
        self.observer.notify(Event::Merged(block));
    }

    /// Moves the break until the heap ends in a free block of at least `size` bytes, and returns that block.
    #[cold]
    fn grow(&mut self, size: usize) -> Option<Block> {
        let last = self.memory.free_before(self.memory.epilogue());
        let shortfall = size - last.map_or(0, |last| self.memory.size(last));
        let block = self.memory.sbrk(shortfall.next_multiple_of(GROWTH_STEP))?;
        self.observer.notify(Event::Grew(block, self.memory.size(block)));
        Some(self.coalesce(block))
    }

    /// Adds at least `extra` bytes to a block in use, from a free block after it or from the break.
    fn try_expand(&mut self, block: Block, extra: usize) -> bool {
        let after = self.memory.free_after(block);
        let is_last = self.memory.after(after.unwrap_or(block)) == self.memory.epilogue();
        let neighbour = match after {
            Some(after) if self.memory.size(after) >= extra => Some(after),
            _ if is_last => self.grow(extra),
            _ => None,
        };
        let Some(neighbour) = neighbour else { return false };
        self.index.remove(self.memory, neighbour);
        self.merge(block, neighbour);
        true
    }
}
