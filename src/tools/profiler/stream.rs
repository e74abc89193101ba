//! A sequence of chunks with a single writer.

use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Release};

use jmalloc_format::recording::{Checksum, ChunkHeader, MAX_CHUNK_SIZE, StreamId};
use jmalloc_format::records::{Codec, Record};

use super::file;
use crate::sys::mmap;
use crate::tools::unwind::RecordSink;

const HEADER_SIZE: usize = size_of::<ChunkHeader>();
/// A chunk is resident while it is written, so chunks are smaller when allocations are sampled.
const MAX_SAMPLED_CHUNK_SIZE: usize = MAX_CHUNK_SIZE / 4;

/// A zeroed value is a stream with no chunk and an unassigned `id`.
pub struct Stream {
    pub id: StreamId,
    sequence: u32,
    /// The mapped chunk is `start..end`, and the next record is written at `cursor`.
    start: usize,
    cursor: usize,
    end: usize,
    checksum: Checksum,
    codec: Codec,
}

impl Stream {
    pub const fn new(id: StreamId) -> Self {
        Self { id, sequence: 0, start: 0, cursor: 0, end: 0, checksum: Checksum(0), codec: Codec::INITIAL }
    }

    /// If no chunk can be allocated, drops `record` and disables the profiler.
    #[inline(always)]
    pub fn write(&mut self, record: &Record) {
        let max_len = record.max_encoded_len();
        if self.end - self.cursor < max_len && self.start_chunk(max_len).is_none() {
            return super::disable();
        }
        // SAFETY: this stream owns the chunk, which starts with its header and has `max_len` bytes left.
        let (commit, buffer) = unsafe {
            let commit = AtomicU64::from_ptr(&raw mut (*(self.start as *mut ChunkHeader)).commit);
            (commit, core::slice::from_raw_parts_mut(self.cursor as *mut u8, max_len))
        };
        let len = self.codec.encode(record, buffer);
        debug_assert!(len <= max_len);
        self.checksum = self.checksum.update(buffer.get(..len).unwrap_or_default());
        self.cursor += len;
        commit.store(self.checksum.to_commit_word(self.cursor - self.start - HEADER_SIZE), Release);
    }

    #[cold]
    #[inline(never)]
    fn start_chunk(&mut self, max_len: usize) -> Option<()> {
        let limit = if file::header()?.info.interval == 0 { MAX_CHUNK_SIZE } else { MAX_SAMPLED_CHUNK_SIZE };
        let min_len = (2 * self.range().len()).min(limit).max(HEADER_SIZE + max_len);
        let len = min_len.next_multiple_of(mmap::page_size());
        let header = ChunkHeader::new(self.id, self.sequence, len as u32);
        // The old chunk is unmapped first, so that nothing more is written after a failure.
        let sequence = self.sequence;
        *self = Self::new(self.id);
        let start = file::allocate_chunk(&header)?;
        (self.sequence, self.checksum) = (sequence + 1, header.initial_checksum());
        (self.start, self.cursor, self.end) = (start, start + HEADER_SIZE, start + len);
        Some(())
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the range is empty or is a chunk that only this stream references.
        unsafe { mmap::unmap(self.range()) }
    }
}

impl RecordSink for Stream {
    #[inline(never)]
    fn define(&mut self, definition: &Record) {
        self.write(definition);
    }
}
