//! Reads a recording: its header, and an index of each stream's chunks.

mod cursor;
pub mod events;
pub mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jmalloc_format::recording::{self, ChunkHeader, Header, MAGIC, MAX_CHUNK_SIZE, StreamId, VERSION};

pub use self::cursor::Cursor;
use self::cursor::{Chunk, corruption_error};
use crate::{pod, text};

const CHUNK_HEADER_SIZE: u64 = size_of::<ChunkHeader>() as u64;
/// The stream that holds the embedded symbols.
pub const SYMBOL_STREAM: StreamId = StreamId { process: 0, stream: 0 };

pub struct Recording {
    pub name: String,
    pub header: Header<u32, u64>,
    pub is_truncated: bool,
    /// The file has a longer run of zeros than a killed process could leave.
    pub has_gap: bool,
    file: File,
    streams: BTreeMap<StreamId, Vec<Chunk>>,
}

fn read_header(file: &File) -> Result<Header<u32, u64>> {
    let file_len = file.metadata()?.len() as usize;
    ensure!(file_len > 0, "it is empty");
    let has_magic = file_len >= MAGIC.len() && pod::read_at::<[u8; 16]>(file, 0)? == MAGIC;
    ensure!(has_magic, "it is not a jmalloc recording");
    let header: Header<u32, u64> =
        pod::read_at(file, 0).map_err(|_| anyhow!("the recording is truncated within its header"))?;
    let recording::RecordingInfo { version, page_size, checksum, .. } = header.info;
    if version > VERSION {
        bail!("it has format version {version}, and needs a newer jmalloc; this one reads up to {VERSION}");
    }
    let is_valid = checksum == header.info.compute_checksum()
        && page_size.is_power_of_two()
        && (4096..=MAX_CHUNK_SIZE).contains(&(page_size as usize))
        && header.status <= recording::STATUS_SNAPSHOT;
    if is_valid { Ok(header) } else { Err(corruption_error(0, "its header is invalid")) }
}

impl Recording {
    /// `-` is stdin.
    pub fn open(path: &Path) -> Result<Self> {
        let name = text::format_input_name(path);
        if path == Path::new("-") {
            return Self::from_stream(&name, io::stdin());
        }
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        if file.metadata()?.is_file() { Self::from_file(&name, file) } else { Self::from_stream(&name, file) }
    }

    /// Copies `source` to a temporary file, since chunks are read out of order.
    pub fn from_stream(name: &str, mut source: impl Read) -> Result<Self> {
        let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
        let mut copy = || {
            let prefix = pod::read_prefix(&mut source, MAGIC.len())?;
            file.write_all(&prefix)?;
            if prefix == MAGIC { io::copy(&mut source, &mut file) } else { Ok(0) }
        };
        copy().with_context(|| format!("cannot read {name}"))?;
        Self::from_file(name, file)
    }

    pub fn from_file(name: &str, file: File) -> Result<Self> {
        let read = || {
            let (header, streams) = (read_header(&file)?, BTreeMap::new());
            let mut recording =
                Self { name: name.into(), header, is_truncated: false, has_gap: false, file, streams };
            recording.build_index()?;
            anyhow::Ok(recording)
        };
        read().with_context(|| format!("cannot read {name}"))
    }

    /// Rereads the header until `commit` is stable, since a process may be writing the chunk.
    fn read_chunk_header(&self, offset: u64) -> Option<ChunkHeader> {
        loop {
            let first: ChunkHeader = pod::read_at(&self.file, offset).ok()?;
            let second: ChunkHeader = pod::read_at(&self.file, offset).ok()?;
            if first.commit == second.commit {
                return Some(second);
            }
        }
    }

    fn build_index(&mut self) -> Result<()> {
        let (page_size, file_len) = (u64::from(self.header.info.page_size), self.file.metadata()?.len());
        self.is_truncated = file_len < self.header.end;
        let (mut offset, mut last_end) = (page_size, page_size);
        while offset + CHUNK_HEADER_SIZE <= file_len
            && let Some(chunk) = self.read_chunk_header(offset)
        {
            // A process was killed between reserving this chunk and writing its header.
            if chunk.magic == [0; 8] && chunk.len == 0 {
                offset += page_size;
                self.has_gap |= offset - last_end > MAX_CHUNK_SIZE as u64;
                continue;
            }
            let (commit, len) = (chunk.commit, u64::from(chunk.len));
            let (committed_len, chunks) =
                (commit & u64::from(u32::MAX), self.streams.entry(chunk.id).or_default());
            if chunk.magic != ChunkHeader::MAGIC
                || (chunk.id.process == 0 && chunk.id != SYMBOL_STREAM)
                || len % page_size != 0
                || len > MAX_CHUNK_SIZE as u64
                || CHUNK_HEADER_SIZE + committed_len > len
            {
                return Err(corruption_error(offset, "a chunk's header is invalid"));
            }
            if chunk.sequence as usize != chunks.len() {
                return Err(corruption_error(offset, "the chunk before this one is missing"));
            }
            let available_len = committed_len.min(file_len - offset - CHUNK_HEADER_SIZE);
            let checksums = (available_len == committed_len)
                .then(|| (chunk.initial_checksum(), recording::Checksum((commit >> 32) as u32)));
            if checksums.is_none() && !self.is_truncated {
                return Err(corruption_error(offset, "a chunk runs past the end of the file"));
            }
            chunks.push(Chunk { offset: offset + CHUNK_HEADER_SIZE, len: available_len as usize, checksums });
            offset += len;
            last_end = offset;
        }
        Ok(())
    }

    /// Returns why the recording is incomplete, or `None` if it is complete.
    pub fn incomplete_reason(&self, root_has_exited: bool) -> Option<&'static str> {
        match self.header.status {
            recording::STATUS_WRITE_FAILED => Some("its file could not be written, and the program ran on"),
            _ if self.is_truncated => Some("the file is truncated"),
            recording::STATUS_KILLED => Some("the command was killed"),
            recording::STATUS_UNKNOWN if !root_has_exited => {
                Some("the program was killed, is still running, or did not call exit()")
            }
            _ if self.has_gap => Some("part of the file is blank"),
            _ => None,
        }
    }

    /// Returns the recording's process numbers in ascending order. They are not pids.
    pub fn process_numbers(&self) -> BTreeSet<u32> {
        self.streams.keys().map(|id| id.process).filter(|&number| number != 0).collect()
    }

    pub fn streams_of(&self, process: u32) -> impl Iterator<Item = StreamId> {
        let range = StreamId { process, stream: 0 }..=StreamId { process, stream: u32::MAX };
        self.streams.range(range).map(|(&id, _)| id)
    }

    /// Returns the event stream of each heap of `process` that has a definition stream or an event stream.
    pub fn event_streams(&self, process: u32) -> impl Iterator<Item = StreamId> {
        let heaps = self.streams_of(process).filter(|id| id.stream > 0);
        let events = heaps.map(|id| StreamId { stream: id.stream.saturating_add(id.stream % 2), ..id });
        events.collect::<BTreeSet<_>>().into_iter()
    }

    pub fn cursor(&self, id: StreamId) -> Cursor<'_> {
        Cursor::new(&self.file, self.streams.get(&id).map_or(&[], Vec::as_slice))
    }

    /// Returns the total size of the event records of `process`.
    pub fn event_bytes(&self, process: u32) -> u64 {
        let chunks = self.event_streams(process).filter_map(|id| self.streams.get(&id)).flatten();
        chunks.map(|chunk| chunk.len as u64).sum()
    }
}
