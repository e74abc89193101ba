//! The heap's bytes, and the boundary tags that divide them into blocks.
//!
//! ```text
//!  the heap      | padding | prologue | block | block | ... | block | epilogue |
//!                                                                              ^ the break
//!  in use        | header | payload               | padding | footer |
//!  free          | header | the index's links | unused      | footer |
//!                         ^ a `Block` is this address
//! ```
//!
//! The header and the footer are the same word: the block's size, plus 1 if it is in use. A size is a
//! multiple of 8, so that bit is unused. The header leads to the next block, and the footer lets the next
//! block find this one. The prologue and the epilogue are tags that are always in use, so that the first
//! and last blocks have neighbours like any other.

use std::io;
use std::iter::successors;
use std::num::NonZeroU32;

use memmap2::{Advice, MmapMut, MmapOptions};

/// The size of a boundary tag or a link, in bytes.
pub const WORD: usize = 4;
/// The combined size of a block's header and footer.
pub const TAGS_SIZE: usize = 2 * WORD;
/// The maximum heap size. Every size and address in a heap fits in a word.
pub const HEAP_LIMIT: usize = 2 << 30;
/// The address of the first payload, which satisfies both alignments.
pub const FIRST_PAYLOAD: usize = 16;
const IN_USE: usize = 1;

/// A block, identified by the address of its payload. Addresses are offsets from the start of the heap.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Block(NonZeroU32);

impl Block {
    /// Address 0 is the null pointer.
    pub fn at(address: usize) -> Option<Self> {
        NonZeroU32::new(address as u32).map(Self)
    }

    pub fn address(self) -> usize {
        self.0.get() as usize
    }

    pub fn offset_by(self, bytes: usize) -> Self {
        Self(self.0.saturating_add(bytes as u32))
    }
}

/// The words that an index may use in a free block, where the payload would be.
#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Next,
    Previous,
    Left,
    Right,
    Parent,
    Colour,
}

/// It is reset and reused between replays, so that a timed replay takes no page faults.
pub struct Memory {
    /// The reserved address range. A page takes no memory until it is touched.
    bytes: MmapMut,
    /// The break: the heap is `bytes[..end]`.
    end: usize,
}

impl Memory {
    pub fn new() -> io::Result<Self> {
        let reserve = |len| MmapOptions::new().len(len).no_reserve_swap().map_anon();
        // Under `ulimit -v`, a smaller heap is better than none.
        let mut mapping = reserve(HEAP_LIMIT);
        for halvings in 1..8 {
            mapping = mapping.or_else(|_| reserve(HEAP_LIMIT >> halvings));
        }
        let bytes = mapping?;
        // Without huge pages, TLB misses dominate the time on a large heap.
        let _ = bytes.advise(Advice::HugePage);
        Ok(Self { bytes, end: FIRST_PAYLOAD })
    }

    /// Leaves only the prologue and the epilogue.
    pub fn reset(&mut self) {
        self.end = FIRST_PAYLOAD;
        self.write_word(self.end - TAGS_SIZE, IN_USE);
        self.write_word(self.end - WORD, IN_USE);
    }

    /// Moves the break and returns the new bytes as a free block. The old epilogue becomes its header.
    pub fn sbrk(&mut self, size: usize) -> Option<Block> {
        let (block, end) = (self.epilogue(), self.end + size);
        if end > self.bytes.len() {
            return None;
        }
        self.end = end;
        self.set_tags(block, size, false);
        self.write_word(end - WORD, IN_USE);
        Some(block)
    }

    pub fn base_address(&self) -> usize {
        self.bytes.as_ptr().addr()
    }

    pub fn limit(&self) -> usize {
        self.bytes.len()
    }

    pub fn heap_size(&self) -> usize {
        self.end
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.end]
    }

    fn read_word(&self, address: usize) -> usize {
        u32::from_le_bytes(self.bytes[address..address + WORD].try_into().expect("the slice has WORD bytes"))
            as usize
    }

    fn write_word(&mut self, address: usize, value: usize) {
        self.bytes[address..address + WORD].copy_from_slice(&(value as u32).to_le_bytes());
    }

    /// Returns the block's size, including its boundary tags.
    pub fn size(&self, block: Block) -> usize {
        self.read_word(block.address() - WORD) & !IN_USE
    }

    pub fn is_free(&self, block: Block) -> bool {
        self.read_word(block.address() - WORD) & IN_USE == 0
    }

    pub fn set_tags(&mut self, block: Block, size: usize, in_use: bool) {
        let tag = if in_use { size | IN_USE } else { size };
        self.write_word(block.address() - WORD, tag);
        self.write_word(block.address() + size - TAGS_SIZE, tag);
    }

    pub fn first(&self) -> Block {
        Block::at(FIRST_PAYLOAD).expect("FIRST_PAYLOAD is not 0")
    }

    pub fn epilogue(&self) -> Block {
        Block::at(self.end).expect("the break is at least FIRST_PAYLOAD")
    }

    pub fn after(&self, block: Block) -> Block {
        block.offset_by(self.size(block))
    }

    pub fn free_after(&self, block: Block) -> Option<Block> {
        let after = self.after(block);
        self.is_free(after).then_some(after)
    }

    /// Reads the preceding block's footer, which is the word before this block's header.
    pub fn free_before(&self, block: Block) -> Option<Block> {
        let footer = self.read_word(block.address() - TAGS_SIZE);
        if footer & IN_USE == 0 { Block::at(block.address() - footer) } else { None }
    }

    /// Iterates over the blocks in address order, from `start` up to but not including `stop`.
    pub fn walk(&self, start: Block, stop: Block) -> impl Iterator<Item = Block> {
        successors(Some(start), |&block| Some(self.after(block))).take_while(move |&block| block != stop)
    }

    pub fn field(&self, block: Block, field: Field) -> usize {
        self.read_word(block.address() + field as usize * WORD)
    }

    pub fn set_field(&mut self, block: Block, field: Field, value: usize) {
        self.write_word(block.address() + field as usize * WORD, value);
    }

    pub fn link(&self, block: Block, field: Field) -> Option<Block> {
        Block::at(self.field(block, field))
    }

    pub fn set_link(&mut self, block: Block, field: Field, target: Option<Block>) {
        self.set_field(block, field, target.map_or(0, Block::address));
    }
}
