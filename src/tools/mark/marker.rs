//! The marking interface for the leak checker and the garbage collector.

use jmalloc_format::diagnostics::{BlockTotals, ScanError};

use super::worklist::{MarkPurpose, Worklist};
use super::{memory_reader::MemoryReader, object::Object, roots::Roots};
use crate::allocator::walk::{AllLocksGuard, HeapItem};

pub struct Marker<'a> {
    worklist: Worklist<'a>,
    reader: MemoryReader,
    /// The number of bytes that `reader` has read.
    pub bytes_read: usize,
}

impl<'a> Marker<'a> {
    pub fn new(heap_locks: &'a AllLocksGuard, purpose: MarkPurpose, roots: Roots) -> Result<Self, ScanError> {
        let worklist = Worklist::new(heap_locks, purpose, roots).ok_or(ScanError::NO_MEMORY)?;
        Ok(Self { worklist, reader: MemoryReader::open()?, bytes_read: 0 })
    }

    pub fn heap_locks(&self) -> &'a AllLocksGuard {
        self.worklist.heap_locks
    }

    pub fn scan_words(&mut self, words: &[usize]) {
        self.worklist.drain(words);
    }

    /// Treats the contents of `object` as roots.
    #[inline]
    pub fn scan_object(&mut self, object: Object) {
        self.worklist.push(object);
        self.worklist.drain(&[]);
    }

    /// Queues `object`, and makes marking change the color `from` to `to` until the next call.
    pub fn mark_from(&mut self, object: Object, from: u8, to: u8) {
        self.worklist.set_colors(from, to);
        self.worklist.mark(object);
    }

    /// Scans all queued objects and roots. Returns the totals of the blocks marked since the previous call.
    pub fn finish(&mut self) -> Result<BlockTotals, ScanError> {
        self.worklist.drain(&[]);
        while let Some(root) = self.worklist.roots.regions.pop() {
            self.reader.scan(root, |words| {
                self.bytes_read += size_of_val(words);
                self.worklist.drain(words)
            })?;
        }
        if self.worklist.has_overflowed {
            return Err(ScanError::NO_MEMORY);
        }
        Ok(core::mem::take(&mut self.worklist.marked_totals))
    }

    #[inline(always)]
    pub fn get_color(&self, base: usize) -> u8 {
        self.worklist.bitmap.get_color(base)
    }

    pub fn find_object(&self, base: usize) -> Option<Object> {
        self.worklist.find_object(base)
    }

    /// Calls `visit` for every live block.
    #[inline(always)]
    pub fn for_each_object(&mut self, mut visit: impl FnMut(&mut Self, Object)) {
        let is_tracking = self.worklist.is_tracking;
        self.heap_locks().for_each_item(|heap_item| match heap_item {
            HeapItem::Slab(slab) => {
                let len = slab.class().size();
                slab.blocks()
                    .filter_map(|block| Object::from_small_block(block, len, is_tracking))
                    .for_each(|object| visit(self, object));
            }
            HeapItem::Block(range) => {
                if let Some(object) = Object::from_large_block(range) {
                    visit(self, object);
                }
            }
        });
    }
}
