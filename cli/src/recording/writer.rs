//! Creates a recording, or appends to one that processes may be writing to.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, bail, ensure};
use jmalloc_format::recording::{ChunkHeader, Header, MAX_CHUNK_SIZE, RecordingInfo, StreamId};
use jmalloc_format::records::{Codec, Record};
use memmap2::{MmapOptions, MmapRaw};

pub struct Writer {
    pub file: File,
    page: MmapRaw,
}

impl Writer {
    /// Replaces the contents of `path` with an empty recording. Fails if a process is recording to it.
    pub fn create(path: &Path, info: &RecordingInfo) -> Result<Self> {
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
        ensure!(file.metadata()?.is_file(), "it is not a regular file");
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("a process is still recording to it"),
            locked => locked?,
        }
        let mut page = bytemuck::bytes_of(info).to_vec();
        page.resize(info.page_size as usize, 0);
        file.set_len(0)?;
        file.write_all_at(&page, 0)?;
        let writer = Self::new(file)?;
        writer.header().end.store(info.page_size.into(), Relaxed);
        writer.file.lock_shared()?;
        Ok(writer)
    }

    /// `file` must start with a header.
    pub fn new(file: File) -> Result<Self> {
        Ok(Self { page: MmapOptions::new().len(size_of::<Header>()).map_raw(&file)?, file })
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the mapping is page-aligned and as long as a header. Every bit pattern is valid, and the
        // fields that other processes modify are atomic.
        unsafe { &*self.page.as_ptr().cast() }
    }

    /// Appends one chunk of encoded `records`.
    pub fn append_chunk(&self, id: StreamId, sequence: usize, records: &[u8]) -> Result<()> {
        let len = (size_of::<ChunkHeader>() + records.len())
            .next_multiple_of(self.header().info.page_size as usize);
        let mut chunk = ChunkHeader::new(id, sequence as u32, len as u32);
        chunk.commit = chunk.initial_checksum().update(records).to_commit_word(records.len());
        let mut bytes = [bytemuck::bytes_of(&chunk), records].concat();
        bytes.resize(len, 0);
        Ok(self.file.write_all_at(&bytes, self.header().end.fetch_add(len as u64, Relaxed))?)
    }

    /// Encodes `records` and appends them as a complete stream.
    pub fn append_stream(&self, id: StreamId, records: &[Record]) -> Result<()> {
        let capacity = MAX_CHUNK_SIZE - size_of::<ChunkHeader>();
        let (mut buffer, mut records) = (vec![0; capacity], records.iter().peekable());
        for sequence in 0.. {
            let (mut codec, mut len) = (Codec::INITIAL, 0);
            while let Some(record) = records.next_if(|record| len + record.max_encoded_len() <= capacity) {
                len += codec.encode(record, &mut buffer[len..]);
            }
            if len == 0 {
                break;
            }
            self.append_chunk(id, sequence, &buffer[..len])?;
        }
        Ok(())
    }
}
