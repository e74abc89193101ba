//! The mark loop. Any aligned word that points into a block is treated as a reference to it.

use core::ops::Range;

use jmalloc_format::diagnostics::BlockTotals;

use super::hidden_range::{self, HiddenRange};
use super::mark_bitmap::{MarkBitmap, REACHABLE, UNMARKED};
use super::memory_reader::{PageFilter, Root};
use super::{object::Object, roots::Roots, signal_context::as_words};
use crate::allocator::pagemap::{self, LEAF_SPAN};
use crate::allocator::{slab::Slab, walk::AllLocksGuard};
use crate::sys::{collections::MmapVec, mmap};
use crate::tools::mode::{Mode, Modes};
use crate::util::{self, MIB};

/// Blocks of at least this size are read with `MemoryReader`, which skips pages that were never written.
const MIN_SPARSE_BYTES: usize = MIB;

const RING_CAPACITY: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum MarkPurpose {
    Leaks,
    /// Only garbage-collected blocks are marked.
    Collection,
}

pub struct Worklist<'a> {
    pub heap_locks: &'a AllLocksGuard,
    pub bitmap: MarkBitmap,
    purpose: MarkPurpose,
    pub is_tracking: bool,
    /// Lets a pointer to the start of a small block mark all of it, saving a cache miss on its metadata.
    /// Its slack bytes are zero unless heap checking is on, and only the sizes of leaked blocks are needed.
    can_skip_metadata: bool,
    /// An address range that contains every block.
    bounds: Range<usize>,
    pub roots: Roots,
    /// The start address and size of each block that is marked but not yet scanned.
    gray_stack: MmapVec<[usize; 2]>,
    /// The contents of the gray blocks to scan next.
    ring: [&'a [usize]; RING_CAPACITY],
    min_deferred_bytes: usize,
    from_color: u8,
    to_color: u8,
    pub marked_totals: BlockTotals,
    pub has_overflowed: bool,
}

/// Uses a volatile load, because a thread that could not be suspended may be writing `word`.
#[inline(always)]
fn load_word(word: &usize) -> usize {
    // SAFETY: `word` is a reference, so it is aligned and readable.
    unsafe { core::ptr::read_volatile(word) }
}

impl<'a> Worklist<'a> {
    pub fn new(heap_locks: &'a AllLocksGuard, purpose: MarkPurpose, roots: Roots) -> Option<Self> {
        let (first, last) = (pagemap::iterate_leaves().next(), pagemap::iterate_leaves().last());
        let leaves = first.zip(last).map_or(0..0, |((first, _), (last, _))| first..last + LEAF_SPAN);
        Some(Self {
            heap_locks,
            bitmap: MarkBitmap::new()?,
            purpose,
            is_tracking: Modes::load().is_tracking(),
            can_skip_metadata: !Modes::load().has(Mode::Check),
            // A mapping can extend beyond the leaf in which it starts.
            bounds: leaves.start..roots.large_blocks.last().map_or(0, |last| last.get().end).max(leaves.end),
            min_deferred_bytes: if roots.has_protected_pages { mmap::page_size() } else { MIN_SPARSE_BYTES },
            roots,
            gray_stack: MmapVec::new(),
            ring: [&[]; RING_CAPACITY],
            from_color: UNMARKED,
            to_color: REACHABLE,
            marked_totals: BlockTotals::default(),
            has_overflowed: false,
        })
    }

    /// Makes `mark` change the color `from` to `to`.
    pub fn set_colors(&mut self, from: u8, to: u8) {
        (self.from_color, self.to_color) = (from, to);
        self.can_skip_metadata &= to == REACHABLE;
    }

    /// Returns the object that `word` points into, if objects of its kind are marked for `self.purpose`.
    #[inline(always)]
    fn find_target(&self, word: usize) -> Option<Object> {
        self.find_object(word).filter(|object| object.is_collected || self.purpose == MarkPurpose::Leaks)
    }

    #[inline(always)]
    pub fn find_object(&self, word: usize) -> Option<Object> {
        if word.wrapping_sub(self.bounds.start) >= self.bounds.end - self.bounds.start {
            return None;
        }
        util::prefetch_for_writing(word);
        let object = match Slab::find(word) {
            Some(slab) => {
                let block = slab.get_containing_block(word);
                let needs_metadata = self.is_tracking && !(self.can_skip_metadata && word == block.address);
                Object::from_small_block(block, slab.class().size(), needs_metadata)
            }
            None => self.find_large_object(word),
        };
        object.filter(|object| word < object.start + object.size.max(1))
    }

    #[inline(never)]
    fn find_large_object(&self, word: usize) -> Option<Object> {
        let blocks = &self.roots.large_blocks;
        Object::from_large_block(blocks[hidden_range::find_index(blocks, |&range| range, word)?].get())
    }

    #[inline(always)]
    pub fn mark(&mut self, object: Object) {
        if self.bitmap.try_recolor(object.base, self.from_color, self.to_color) {
            if object.is_collected == (self.purpose == MarkPurpose::Collection) {
                self.marked_totals += BlockTotals { blocks: 1, bytes: object.size as u64 };
            }
            self.push(object);
        }
    }

    #[inline(always)]
    pub fn push(&mut self, object: Object) {
        let queued = match object.size < self.min_deferred_bytes {
            true => self.gray_stack.push([object.start, object.size]),
            false => self.push_root(object.start..object.start + object.size),
        };
        self.has_overflowed |= queued.is_none();
    }

    #[inline(never)]
    fn push_root(&mut self, range: Range<usize>) -> Option<()> {
        let root = Root { range: HiddenRange::new(range), filter: PageFilter::Written, is_readable: true };
        self.roots.regions.push(root)
    }

    /// Marks everything reachable from the words in `first` and from gray blocks, leaving blocks passed to
    /// `push_root` unscanned. Blocks go through a short FIFO ring, so that their cache misses overlap.
    #[inline(never)]
    pub fn drain(&mut self, first: &[usize]) {
        let (mut contents, mut head, mut tail) = (first, 0, 0);
        loop {
            for word in contents {
                if let Some(object) = self.find_target(load_word(word)) {
                    self.mark(object);
                }
            }
            while tail - head < RING_CAPACITY
                && let Some([start, size]) = self.gray_stack.pop()
            {
                // SAFETY: the range is in a live block, which stays mapped while `heap_locks` is held.
                self.ring[tail % RING_CAPACITY] = unsafe { as_words(start..start + size) };
                tail += 1;
            }
            if head == tail {
                return;
            }
            (contents, head) = (self.ring[head % RING_CAPACITY], head + 1);
        }
    }
}
