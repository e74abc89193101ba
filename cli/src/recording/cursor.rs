//! Reads one stream's records, with one chunk in memory at a time.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use jmalloc_format::recording::Checksum;
use jmalloc_format::records::{Codec, Record};

pub struct Chunk {
    /// The file offset and the length of the chunk's records.
    pub offset: u64,
    pub len: usize,
    /// The checksum before and after the records. `None` if the file is truncated within them.
    pub checksums: Option<(Checksum, Checksum)>,
}

pub fn corruption_error(offset: u64, reason: &str) -> anyhow::Error {
    anyhow::anyhow!("the recording is corrupt at byte {offset}: {reason}")
}

pub struct Cursor<'a> {
    file: &'a File,
    chunks: std::slice::Iter<'a, Chunk>,
    current: Option<&'a Chunk>,
    bytes: Vec<u8>,
    position: usize,
    codec: Codec,
    /// The bytes read from the file since the caller last reset this.
    pub bytes_loaded: u64,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(file: &'a File, chunks: &'a [Chunk]) -> Self {
        let (chunks, codec) = (chunks.iter(), Codec::INITIAL);
        Self { file, chunks, current: None, bytes: Vec::new(), position: 0, codec, bytes_loaded: 0 }
    }

    /// Loads the next chunk, verifies its checksum, and returns its encoded records.
    #[cold]
    pub fn next_chunk(&mut self) -> Result<Option<&[u8]>> {
        (self.current, self.position, self.codec) = (self.chunks.next(), 0, Codec::INITIAL);
        let Some(chunk) = self.current else {
            self.bytes = Vec::new();
            return Ok(None);
        };
        self.bytes.resize(chunk.len, 0);
        self.file.read_exact_at(&mut self.bytes, chunk.offset)?;
        self.bytes_loaded += chunk.len as u64;
        if chunk.checksums.is_some_and(|(initial, expected)| initial.update(&self.bytes) != expected) {
            return Err(corruption_error(chunk.offset, "a chunk does not match its checksum"));
        }
        Ok(Some(&self.bytes))
    }

    #[inline(always)]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        while self.position == self.bytes.len() {
            if self.next_chunk()?.is_none() {
                return Ok(None);
            }
        }
        let mut input = &self.bytes[self.position..];
        let record = self.codec.decode(&mut input);
        match self.current {
            Some(chunk) if record.is_none() && chunk.checksums.is_some() => {
                Err(corruption_error(chunk.offset + self.position as u64, "a record is not valid"))
            }
            // A truncated file ends in part of a record.
            _ => {
                self.position = self.bytes.len() - if record.is_some() { input.len() } else { 0 };
                Ok(record)
            }
        }
    }
}
