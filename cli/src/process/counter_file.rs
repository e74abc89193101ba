//! The shared files in which processes under `jmalloc run` keep their counters.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use jmalloc_format::{PROTOCOL_VERSION, counters::CounterTable, process::CounterFileHeader};

use crate::launch::run_directory;
use crate::{pod, text};

pub fn check_protocol_version(version: u32) -> Result<()> {
    let is_supported = version == PROTOCOL_VERSION;
    ensure!(is_supported, "the process uses another release of jmalloc; use that release's command");
    Ok(())
}

pub struct CounterFile {
    pub path: PathBuf,
    /// As of the last `read_counters`.
    pub header: CounterFileHeader<u32>,
    file: File,
}

impl CounterFile {
    /// Returns `None` if the file has been removed, or its header is not yet initialized.
    pub fn open(path: PathBuf) -> Option<Self> {
        let file = File::open(&path).ok()?;
        let header: CounterFileHeader<u32> = pod::read_at(&file, 0).ok()?;
        (header.version != 0).then_some(Self { path, header, file })
    }

    /// Returns the files that process `pid` has mapped, in every run that this user can read.
    pub fn find_for_process(pid: u32) -> Vec<Self> {
        let paths = run_directory::find_process_files(pid);
        paths.into_iter().filter_map(Self::open).filter(Self::is_in_use).collect()
    }

    /// Returns true if a process can still write to the file.
    pub fn is_in_use(&self) -> bool {
        self.file.try_lock().and_then(|()| self.file.unlock().map_err(fs::TryLockError::Error)).is_err()
    }

    /// Refreshes `header`, and returns the sum of all heaps' counters.
    pub fn read_counters(&mut self) -> Result<CounterTable> {
        self.header = pod::read_at(&self.file, 0)?;
        check_protocol_version(self.header.version)?;
        let mut total = CounterTable::default();
        for page in 1..=u64::from(self.header.page_count) {
            let offset = page * u64::from(self.header.page_size);
            // A page that was reserved beyond the end of the file was never used.
            let Ok(counters) = pod::read_at(&self.file, offset) else { break };
            total += &counters;
        }
        Ok(total)
    }

    pub fn command(&self) -> Vec<String> {
        text::split_command_line(&self.header.command, self.header.command_len as usize)
    }

    pub fn executable(&self) -> PathBuf {
        let path = &self.header.executable;
        OsStr::from_bytes(&path[..memchr::memchr(0, path).unwrap_or(path.len())]).into()
    }
}
