//! The framing of a recording: a header page, then chunks. `docs/recording-format.md` describes it.

use core::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::{AnyBitPattern, Pod, Zeroable};

pub const MAGIC: [u8; 16] = *b"jmalloc profile\n";
pub const VERSION: u32 = 1;
pub const PROFILE_VARIABLE: &str = "JMALLOC_PROFILE";
/// Descendants inherit the absolute path with this prefix, which names the same file. It tells a descendant
/// that outlives all the others to append to the recording instead of replacing it.
pub const INHERITED_PATH_PREFIX: &str = "/.";

/// The mean number of bytes between samples. A site that allocates 100 MB gets 1,500 of them,
/// which puts an error of 10% four standard deviations away.
pub const DEFAULT_INTERVAL: u64 = 64 << 10;
pub const MAX_CHUNK_SIZE: usize = 256 << 10;

/// Parses a sampling interval: a size of at most 1 TiB.
pub fn parse_interval(text: &[u8]) -> Option<usize> {
    crate::text::parse_size(text).filter(|&bytes| bytes <= 1 << 40)
}

/// Values of `Header::status`. If it is unknown, the root's last breakdown shows whether it exited.
pub const STATUS_UNKNOWN: u32 = 0;
pub const STATUS_EXITED: u32 = 1;
pub const STATUS_KILLED: u32 = 2;
pub const STATUS_WRITE_FAILED: u32 = 3;
pub const STATUS_SNAPSHOT: u32 = 4;

/// The immutable part of the header.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RecordingInfo {
    pub magic: [u8; 16],
    pub version: u32,
    /// Chunks start at multiples of this.
    pub page_size: u32,
    /// The mean number of bytes between samples, or 0 if every call is recorded.
    pub interval: u64,
    /// `CLOCK_MONOTONIC` at the start. The times in records are relative to it.
    pub start_ns: u64,
    /// The start time and the pid of the process that created the recording.
    pub root_start_ticks: u64,
    pub root_pid: u32,
    pub checksum: u32,
}

impl RecordingInfo {
    pub fn new(interval: u64, page_size: u32, start_ns: u64, root_pid: u32, root_start_ticks: u64) -> Self {
        let mut info = Self { magic: MAGIC, version: VERSION, interval, page_size, ..Self::zeroed() };
        (info.start_ns, info.root_pid, info.root_start_ticks) = (start_ns, root_pid, root_start_ticks);
        Self { checksum: info.compute_checksum(), ..info }
    }

    pub fn compute_checksum(&self) -> u32 {
        let Self { version, page_size, interval, start_ns, root_start_ticks, root_pid, .. } = *self;
        let fields: [u64; 6] =
            [version.into(), page_size.into(), interval, start_ns, root_start_ticks, root_pid.into()];
        Checksum(0).update(bytemuck::bytes_of(&fields)).0
    }
}

/// The start of the file. Every process that records has it mapped.
#[derive(Clone, Copy, AnyBitPattern)]
#[repr(C)]
pub struct Header<U32 = AtomicU32, U64 = AtomicU64> {
    pub info: RecordingInfo,
    /// The offset of the next chunk to be reserved.
    pub end: U64,
    /// The number of processes so far. A process counts again after each `exec`.
    pub process_count: U32,
    pub status: U32,
    /// A pid in the low half and a sequence number in the high half. That process writes a memory
    /// breakdown, and then copies the word to `response`.
    pub request: U64,
    pub response: U64,
}

impl Header {
    /// Returns the header of an empty recording.
    pub fn new(info: RecordingInfo) -> Self {
        let [end, request, response] = [info.page_size.into(), 0, 0].map(AtomicU64::new);
        Self { info, end, process_count: 0.into(), status: STATUS_UNKNOWN.into(), request, response }
    }
}

/// Identifies a stream: a sequence of chunks with one writer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct StreamId {
    /// Processes are numbered from 1. Process 0 holds the symbols.
    pub process: u32,
    /// Stream 0 holds the process record and the memory breakdowns. Each heap has two more streams: an odd
    /// one for its stack definitions, and the next for its events.
    pub stream: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ChunkHeader {
    pub magic: [u8; 8],
    pub id: StreamId,
    /// The chunk's index in its stream.
    pub sequence: u32,
    /// The chunk's length, including this header.
    pub len: u32,
    /// The length of the records in the low half, and their checksum in the high half. The writer commits a
    /// record with one atomic store of this word.
    pub commit: u64,
}

impl ChunkHeader {
    pub const MAGIC: [u8; 8] = *b"jm chunk";

    pub fn new(id: StreamId, sequence: u32, len: u32) -> Self {
        let header = Self { magic: Self::MAGIC, id, sequence, len, commit: 0 };
        Self { commit: header.initial_checksum().to_commit_word(0), ..header }
    }

    /// Returns the checksum of the header's fields, which the records' checksum continues.
    pub fn initial_checksum(&self) -> Checksum {
        let fields = [self.id.process, self.id.stream, self.sequence, self.len];
        Checksum(0).update(bytemuck::bytes_of(&fields))
    }
}

/// An incremental Fletcher checksum: two sums, each modulo 2^16.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Checksum(pub u32);

impl Checksum {
    #[inline]
    pub fn update(self, bytes: &[u8]) -> Self {
        let (first, second) = bytes.iter().fold((self.0, self.0 >> 16), |(first, second), &byte| {
            let first = first.wrapping_add(byte.into());
            (first, second.wrapping_add(first))
        });
        Self(first & 0xffff | second << 16)
    }

    /// Returns the value of `ChunkHeader::commit` for `records_len` bytes with this checksum.
    #[inline]
    pub fn to_commit_word(self, records_len: usize) -> u64 {
        u64::from(self.0) << 32 | records_len as u64
    }
}
