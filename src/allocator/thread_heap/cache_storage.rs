//! Storage for the entries of one heap's cache bins, in segments of increasing size, so an idle thread maps little.

use core::cell::Cell;

use crate::allocator::{metadata, slab::CachedBlock};
use crate::sys::mmap;
use crate::util::KIB;

/// A bin that grows does not free its old storage, so these total twice the maximum capacity of all bins.
const SEGMENT_LENS: [usize; 4] = [8 * KIB, 32 * KIB, 128 * KIB, 512 * KIB];

pub struct CacheStorage {
    /// The address of each segment, or 0 until it is needed.
    segments: [Cell<usize>; SEGMENT_LENS.len()],
    segment_index: Cell<usize>,
    /// The bytes in use in the current segment.
    used_len: Cell<usize>,
}

impl CacheStorage {
    pub const fn new() -> Self {
        Self { segments: [const { Cell::new(0) }; _], segment_index: Cell::new(0), used_len: Cell::new(0) }
    }

    /// Returns storage for `count` entries, valid until `reset`.
    pub fn allocate(&self, count: usize) -> Option<*mut CachedBlock> {
        let (mut index, mut offset, len) =
            (self.segment_index.get(), self.used_len.get(), count * size_of::<CachedBlock>());
        if offset + len > *SEGMENT_LENS.get(index)? {
            (index, offset) = (index + 1, 0);
        }
        let (segment, &segment_len) = (self.segments.get(index)?, SEGMENT_LENS.get(index)?);
        if segment.get() == 0 {
            segment.set(metadata::allocate(segment_len, 4 * KIB)?);
        }
        self.segment_index.set(index);
        self.used_len.set(offset + len);
        Some((segment.get() + offset) as *mut CachedBlock)
    }

    /// Purges the segments, and keeps them for reuse.
    ///
    /// # Safety
    /// No bin refers to the storage.
    pub unsafe fn reset(&self) {
        let used_count = self.segment_index.take() + usize::from(self.used_len.take() > 0);
        for (segment, len) in self.segments.iter().zip(SEGMENT_LENS).take(used_count) {
            let pages = mmap::align_inward(&(segment.get()..segment.get() + len), mmap::page_size());
            // SAFETY: this storage owns the segment, and no bin refers to it.
            unsafe { mmap::discard(pages) };
        }
    }
}
