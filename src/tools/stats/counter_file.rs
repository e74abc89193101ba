//! Under `jmalloc run`, stores each heap's counters in a page of a shared file, which survives any exit.
//!
//! The page is mapped over the counters' existing address, so the code that updates them is unaffected.
//! The file is open only during creation: later pages are mapped by duplicating its mapping.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Relaxed, Release};

use jmalloc_format::process::{self, CounterFileHeader};

use crate::allocator::counters::Counters;
use crate::sys::file::{self, PATH_MAX};
use crate::sys::mutex::{Mutex, Rank, new_mutex};
use crate::sys::text::{Escaped, warn};
use crate::sys::{self, errno, mmap, procfs, shared_file};
use crate::util::FixedString;

/// The header and a page for each heap. The file is sparse.
const MAX_PAGES: usize = 1 << 16;

pub struct CounterFile {
    header: Option<&'static CounterFileHeader>,
    flags: u32,
    directory: FixedString<PATH_MAX>,
}

pub static COUNTER_FILE: Mutex<CounterFile> =
    new_mutex(Rank::CounterFile, CounterFile { header: None, flags: 0, directory: FixedString::new() });

impl CounterFile {
    fn create(&self) -> Result<&'static CounterFileHeader, c_int> {
        let fd = file::create_numbered(self.directory.as_bytes())?;
        let mapped = shared_file::lock_and_map(fd, MAX_PAGES);
        file::close(fd);
        // SAFETY: the page is new and zeroed, which is a valid header, and readers wait for `version`.
        let header = unsafe { &mut *(mapped? as *mut CounterFileHeader) };
        (header.page_size, header.pid, header.parent_pid) =
            (mmap::page_size() as u32, sys::get_pid(), sys::get_parent_pid());
        (header.start_ticks, header.created_ns) =
            (procfs::process::read_start_ticks(None).unwrap_or(0) as u64, sys::now_ns());
        match self.header {
            Some(parent) => {
                (header.command, header.command_len) = (parent.command, parent.command_len);
                header.executable = parent.executable;
            }
            None => {
                header.command_len = procfs::process::read_command_line(&mut header.command) as u64;
                procfs::process::read_executable_path(&mut header.executable);
            }
        }
        header.flags.store(self.flags, Relaxed);
        header.version.store(jmalloc_format::PROTOCOL_VERSION, Release);
        Ok(header)
    }
}

/// Creates this process's counter file in `directory`.
#[inline(never)]
pub fn init(directory: &[u8]) {
    let _ = crate::allocator::extension::SHARE_COUNTERS.set(&(share_counters as _));
    let mut state = COUNTER_FILE.lock();
    let _ = state.directory.push(directory);
    match state.create() {
        Ok(header) => state.header = Some(header),
        // `jmalloc run` has exited and removed `directory`.
        Err(libc::ENOENT) => {}
        Err(error) => {
            let (directory, reason) = (Escaped(directory), Escaped(errno::describe(error)));
            warn(format_args!("process {} is not counted: {directory}: {reason}", sys::get_pid()));
        }
    }
}

pub fn is_enabled() -> bool {
    COUNTER_FILE.lock().header.is_some()
}

/// Creates a counter file for the child. If that fails, as after a change of user or root directory, the
/// child adds its pages to the parent's file.
pub fn after_fork_in_child() {
    let mut state = COUNTER_FILE.lock();
    if let Some(parent) = state.header
        && let Ok(header) = state.create()
    {
        state.header = Some(header);
        let start = &raw const *parent as usize;
        // SAFETY: the only reference to the old header has just been replaced.
        unsafe { mmap::unmap(start..start + mmap::page_size()) };
    }
}

pub fn add_flags(flags: u32) {
    let mut state = COUNTER_FILE.lock();
    state.flags |= flags;
    if let Some(header) = state.header {
        header.flags.fetch_or(flags, Relaxed);
    }
}

/// Moves `counters` into the counter file, if there is one. Returns true on success.
///
/// # Safety
/// `counters` starts a page that holds nothing else, and no other thread is writing to it.
unsafe fn share_counters(counters: &Counters) -> bool {
    let state = COUNTER_FILE.lock();
    let Some(header) = state.header else { return false };
    let index = header.page_count.fetch_add(1, Relaxed) as usize + 1;
    // SAFETY: `header` starts the file's mapping. Page `index` is zeroed and reserved for this call, and
    // the page that it replaces holds only `counters`, which no other thread is writing.
    let moved = unsafe {
        shared_file::map_page(&raw const *header as usize, index).and_then(|page| {
            (*(page as *const Counters)).add(counters);
            shared_file::move_page(page, &raw const *counters as usize)
        })
    };
    if moved.is_err() {
        header.flags.fetch_or(process::INCOMPLETE, Relaxed);
    }
    moved.is_ok()
}
