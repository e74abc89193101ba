//! Delivery of leak and heap error reports: to the directory of a command that collects them, or else through
//! `jmalloc symbolize` to the report's destination.

mod encode;
mod print;

use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use jmalloc_format::PROTOCOL_VERSION;
use jmalloc_format::diagnostics::{HeapError, LeakRecord, ReportHeader, ScanError};

use super::mode::Modes;
use crate::sys::file::{self, OwnedFd, PATH_MAX};
use crate::sys::mutex::{Mutex, Rank, new_mutex};
use crate::sys::{self, collections::MmapVec, mmap, procfs::process, shared_file};
use crate::util::FixedString;

pub static DIRECTORY: Mutex<FixedString<PATH_MAX>> = new_mutex(Rank::ReportDirectory, FixedString::new());

/// The address of the mapped header that announced this process or an ancestor, or 0.
static ANNOUNCEMENT: AtomicUsize = AtomicUsize::new(0);

#[inline(never)]
pub fn set_directory(directory: &[u8]) {
    let _ = DIRECTORY.lock().push(directory);
}

/// Announces this process to a command that collects reports, so that it notices if none arrives.
pub fn announce_process() {
    let Some(file) = Report::new(ReportHeader::PROCESS_STARTED).write_to_directory() else { return };
    let Ok(address) = shared_file::map(file.0, 0..mmap::page_size()) else { return };
    let inherited = ANNOUNCEMENT.swap(address, Relaxed);
    if inherited != 0 {
        // SAFETY: the process has one thread, and `ANNOUNCEMENT` held the only pointer to this page.
        unsafe { mmap::unmap(inherited..inherited + mmap::page_size()) };
    }
}

/// Tells the command that a report was printed instead of sent. The mapping stays writable after `setuid`.
fn mark_printed(was_checked: bool, has_errors: bool) {
    if let header @ 1.. = ANNOUNCEMENT.load(Relaxed) {
        let header = header as *mut ReportHeader;
        // SAFETY: the mapping starts with an aligned header, whose `pid` is immutable and whose `flags` every
        // process updates atomically.
        unsafe {
            let flags =
                if was_checked && (*header).pid == sys::get_pid() { ReportHeader::PRINTED } else { 0 }
                    | if has_errors { ReportHeader::PRINTED_ERRORS } else { 0 };
            AtomicU32::from_ptr(&raw mut (*header).flags).fetch_or(flags, Relaxed);
        }
    }
}

/// Stack ids are those of the process-wide stack depot.
pub struct Report {
    pub header: ReportHeader,
    pub leaks: MmapVec<LeakRecord>,
    pub errors: MmapVec<HeapError>,
}

impl Report {
    pub fn new(flags: u32) -> Self {
        let flags = flags | if Modes::load().is_tracking() { ReportHeader::HAS_METADATA } else { 0 };
        let mut header =
            ReportHeader { version: PROTOCOL_VERSION, pid: sys::get_pid(), flags, ..ReportHeader::default() };
        header.command_len = process::read_command_line(header.command.as_flattened_mut()) as u32;
        Self { header, leaks: MmapVec::new(), errors: MmapVec::new() }
    }

    pub fn leaked_blocks(&self) -> u64 {
        self.leaks.iter().map(|leak| leak.leaked().blocks).sum()
    }

    fn write_to_directory(&self) -> Option<OwnedFd> {
        let directory = DIRECTORY.lock();
        if directory.as_bytes().is_empty() {
            return None;
        }
        let file = OwnedFd(file::create_numbered(directory.as_bytes()).ok()?);
        self.write_to(file.0).map(|()| file)
    }

    /// Delivers the final report of the process.
    pub fn deliver(&self) {
        if self.write_to_directory().is_none() {
            mark_printed(self.header.was_checked(), self.print());
        }
    }

    /// Prints errors, leaks and warnings. Returns true if an error or a leak was not suppressed.
    pub fn print(&self) -> bool {
        let has_errors = self.leaked_blocks() > 0 || !self.errors.is_empty();
        let is_partial = self.header.scan_error != ScanError::NONE
            || self.header.flags & ReportHeader::GUARDS_MISSING != 0;
        if !has_errors && !is_partial {
            return false;
        }
        print::print_symbolized(self).unwrap_or_else(|| {
            let _ = print::print_unsymbolized(self);
            has_errors
        })
    }
}
