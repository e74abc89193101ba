//! The file that all the processes of a recording write to, one mapped chunk at a time.
//!
//! Stores to a shared mapping need no flush, so no data is lost however a process exits. Each process
//! holds a shared `flock` through its mapping of the header.

use core::ffi::c_int;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use jmalloc_format::recording::{self, ChunkHeader, Header, INHERITED_PATH_PREFIX, STATUS_UNKNOWN};

use crate::sys::file::{self, PATH_MAX, SavedFd};
use crate::sys::mutex::{Mutex, Rank, new_mutex};
use crate::sys::procfs::process;
use crate::sys::text::{Escaped, warn};
use crate::sys::{self, errno, mmap, shared_file};
use crate::util::FixedString;

pub struct RecordingFile {
    /// `JMALLOC_PROFILE=`, `INHERITED_PATH_PREFIX`, the absolute path, and a NUL byte.
    env_entry: FixedString<PATH_MAX>,
    saved_fd: Option<SavedFd>,
    /// The profiler thread's id, and the file's descriptor in that thread's private descriptor table.
    thread_fd: Option<(u32, SavedFd)>,
    /// The errno that stopped the recording, until a thread that has stderr reports it.
    pending_error: Option<c_int>,
}

pub static RECORDING_FILE: Mutex<RecordingFile> = new_mutex(
    Rank::RecordingFile,
    RecordingFile { env_entry: FixedString::new(), saved_fd: None, thread_fd: None, pending_error: None },
);
static HEADER: AtomicPtr<Header> = AtomicPtr::new(core::ptr::null_mut());

#[inline]
pub fn header() -> Option<&'static Header> {
    // SAFETY: `HEADER` is null or points into a mapping that is never unmapped.
    unsafe { HEADER.load(Acquire).as_ref() }
}

impl RecordingFile {
    fn path(&self) -> &[u8] {
        &self.env_entry.as_bytes()[recording::PROFILE_VARIABLE.len() + 1 + INHERITED_PATH_PREFIX.len()..]
    }

    fn report_error(&self, message: &str, error: c_int) {
        let path = self.path().strip_suffix(b"\0").unwrap_or_default();
        warn(format_args!("{message} \"{}\": {}", Escaped(path), Escaped(errno::describe(error))));
    }

    /// Returns the profiler thread's descriptor, or `None` if called from another thread.
    fn get_thread_fd(&self) -> Option<&SavedFd> {
        let (thread_id, fd) = self.thread_fd.as_ref()?;
        (*thread_id == sys::get_thread_id()).then_some(fd)
    }

    /// Returns a descriptor for the calling thread. Reopens the file if the program has closed it.
    fn get_fd(&mut self) -> Result<c_int, c_int> {
        if let Some(fd) = self.get_thread_fd().and_then(SavedFd::get_fd) {
            return Ok(fd);
        }
        let saved_fd = self.saved_fd.as_ref().ok_or(libc::EBADF)?;
        if let Some(fd) = saved_fd.get_fd() {
            return Ok(fd);
        }
        let reopened = SavedFd::adopt(file::open(self.path(), libc::O_RDWR, 0)?).ok_or(libc::EBADF)?;
        if !reopened.is_same_file(saved_fd) {
            reopened.close();
            return Err(libc::ESTALE);
        }
        self.saved_fd.insert(reopened).get_fd().ok_or(libc::EBADF)
    }
}

/// Maps the header of the active recording in `fd`, or of a new recording if none is active.
fn map_header(fd: c_int, interval: u64, is_inherited: bool) -> Result<*mut Header, c_int> {
    let read_info =
        || file::read_value::<recording::RecordingInfo>(fd).filter(|info| info.magic == recording::MAGIC);
    if file::lock(fd, libc::LOCK_EX | libc::LOCK_NB).is_ok() {
        // The root process holds no lock during `exec`, so its liveness is checked separately.
        let has_root_exited = |old: recording::RecordingInfo| {
            process::read_start_ticks(Some(old.root_pid)) != Some(old.root_start_ticks as usize)
        };
        if read_info().is_none_or(|old| !is_inherited && has_root_exited(old)) {
            file::truncate(fd, 0)?;
            let start_ticks = process::read_start_ticks(None).unwrap_or(0) as u64;
            let (page_size, pid) = (mmap::page_size() as u32, sys::get_pid());
            let info = recording::RecordingInfo::new(interval, page_size, sys::now_ns(), pid, start_ticks);
            shared_file::extend(fd, 0..mmap::page_size(), &Header::new(info))?;
        }
    }
    file::lock(fd, libc::LOCK_SH)?;
    if read_info().is_none_or(|info| info.version != recording::VERSION) {
        return Err(libc::EBUSY);
    }
    Ok(shared_file::map(fd, 0..mmap::page_size())? as *mut Header)
}

/// Opens the recording. Returns the environment entry, an immutable C string, with which descendant
/// processes find the same file regardless of their pid and working directory.
pub fn open(pattern: &[u8], interval: u64) -> Option<*const u8> {
    let state = &mut *RECORDING_FILE.lock();
    let inherited_path =
        pattern.strip_prefix(INHERITED_PATH_PREFIX.as_bytes()).filter(|path| path.starts_with(b"/"));
    let pattern = inherited_path.unwrap_or(pattern);
    for part in [recording::PROFILE_VARIABLE, "=", INHERITED_PATH_PREFIX] {
        let _ = state.env_entry.push(part.as_bytes());
    }
    if !pattern.starts_with(b"/") {
        file::append_current_directory(&mut state.env_entry);
    }
    let result =
        file::expand_pid(pattern, &mut state.env_entry).map_err(|_| libc::ENAMETOOLONG).and_then(|()| {
            if !state.path().starts_with(b"/") {
                return Err(libc::ENOENT);
            }
            state.saved_fd = SavedFd::adopt(file::open(state.path(), libc::O_RDWR | libc::O_CREAT, 0o666)?);
            map_header(state.get_fd()?, interval, inherited_path.is_some())
        });
    match result {
        Ok(header) => HEADER.store(header, Release),
        Err(error) => {
            if let Some(fd) = state.saved_fd.take() {
                fd.close();
            }
            state.report_error("cannot record to", error);
        }
    }
    result.is_ok().then_some(state.env_entry.as_bytes().as_ptr())
}

/// Appends and maps a chunk, and returns its address. The first failure stops the whole recording.
pub fn allocate_chunk(chunk: &ChunkHeader) -> Option<usize> {
    let header = header()?;
    if header.status.load(Relaxed) != STATUS_UNKNOWN {
        return None;
    }
    let start = header.end.fetch_add(chunk.len.into(), Relaxed) as usize;
    let range = start..start + chunk.len as usize;
    let fd = RECORDING_FILE.lock().get_fd();
    let mapped = fd.and_then(|fd| {
        shared_file::extend(fd, range.clone(), chunk)?;
        shared_file::map(fd, range)
    });
    mapped.map_err(abort_recording).ok()
}

/// Stops the recording for every process. The first process to do so reports `error`.
#[cold]
pub fn abort_recording(error: c_int) {
    if let Some(Header { status, .. }) = header()
        && status.compare_exchange(STATUS_UNKNOWN, recording::STATUS_WRITE_FAILED, Relaxed, Relaxed).is_ok()
    {
        RECORDING_FILE.lock().pending_error = Some(error);
    }
    report_pending_error();
    super::disable();
}

#[cold]
pub fn report_pending_error() {
    let state = &mut *RECORDING_FILE.lock();
    if state.get_thread_fd().is_none()
        && let Some(error) = state.pending_error.take()
    {
        state.report_error("the recording stops here: cannot write to", error);
    }
}

/// Passes the descriptor to `spawn`, which starts the profiler thread and returns its thread id.
pub fn share_with_thread(spawn: impl FnOnce(Option<c_int>) -> Option<u32>) {
    let fd = RECORDING_FILE.lock().get_fd().ok();
    let thread_id = spawn(fd);
    let state = &mut *RECORDING_FILE.lock();
    state.thread_fd = thread_id.zip(state.saved_fd.clone());
}

pub fn inode() -> u64 {
    RECORDING_FILE.lock().saved_fd.as_ref().map_or(0, SavedFd::inode)
}
