//! The destination of reports and the trace: the `JMALLOC_OUTPUT` file, or the program's initial stderr.

use core::ffi::c_int;

use crate::sys;
use crate::sys::file::{self, PATH_MAX, SavedFd};
use crate::sys::mutex::{Mutex, Rank, new_mutex};
use crate::sys::text::{self, Escaped};
use crate::util::FixedString;

pub struct Destination {
    /// The initial working directory, if `pattern` is relative.
    directory: FixedString<PATH_MAX>,
    pattern: FixedString<PATH_MAX>,
    /// The file once it is open, or the duplicate of stderr from `save_stderr`.
    saved_fd: Option<SavedFd>,
}

/// Held while writing, so that the parts of a long write do not interleave with other output.
pub static DESTINATION: Mutex<Destination> = new_mutex(
    Rank::Output,
    Destination { directory: FixedString::new(), pattern: FixedString::new(), saved_fd: None },
);

/// Sets the output path. A relative `pattern` is resolved now, before the program can change directory.
pub fn set_path(pattern: &[u8]) {
    let mut destination = DESTINATION.lock();
    if !pattern.starts_with(b"/") {
        file::append_current_directory(&mut destination.directory);
    }
    let _ = destination.pattern.push(pattern);
}

/// Duplicates stderr, before the program can close it.
pub fn save_stderr() {
    DESTINATION.lock().saved_fd = SavedFd::duplicate(libc::STDERR_FILENO);
}

fn write_to_fd(fd: c_int, bytes: &[u8]) -> Result<(), c_int> {
    let write = || text::write_all(fd, bytes);
    if file::is_stream(fd) { text::without_sigpipe(write) } else { write() }
}

impl Destination {
    #[cold]
    fn open(&mut self) -> Result<c_int, c_int> {
        let mut path = FixedString::new();
        path.push(self.directory.as_bytes())
            .and_then(|()| file::expand_pid(self.pattern.as_bytes(), &mut path))
            .map_err(|_| libc::ENAMETOOLONG)?;
        let flags = libc::O_WRONLY | libc::O_APPEND | libc::O_CREAT;
        self.saved_fd = SavedFd::adopt(file::open(path.as_bytes(), flags, 0o666)?);
        self.saved_fd.as_ref().and_then(SavedFd::get_fd).ok_or(libc::EBADF)
    }

    /// Reopens the file if the program has closed it.
    fn append(&mut self, bytes: &[u8]) -> Result<(), c_int> {
        let fd = self.saved_fd.as_ref().and_then(SavedFd::get_fd);
        write_to_fd(fd.map_or_else(|| self.open(), Ok)?, bytes)
    }
}

/// Writes `bytes` contiguously, and returns true on success. If the output file cannot be written,
/// prints the error and `bytes` to stderr and returns false.
pub fn write(bytes: &[u8]) -> bool {
    let mut destination = DESTINATION.lock();
    if destination.pattern.as_bytes().is_empty() {
        let stderr = destination.saved_fd.as_ref().map_or(Some(libc::STDERR_FILENO), SavedFd::get_fd);
        return stderr.is_some_and(|fd| write_to_fd(fd, bytes).is_ok());
    }
    let Err(error) = destination.append(bytes) else { return true };
    let (pattern, reason) = (Escaped(destination.pattern.as_bytes()), Escaped(sys::errno::describe(error)));
    text::warn(format_args!("cannot write to JMALLOC_OUTPUT=\"{pattern}\": {reason}"));
    let _ = text::write_all(libc::STDERR_FILENO, bytes);
    false
}

/// Closes the duplicate of stderr, which would keep a pipe open in a daemon, or a file whose pattern
/// contains `%p`, which expands differently in the child.
pub fn after_fork_in_child() {
    let mut destination = DESTINATION.lock();
    if destination.pattern.as_bytes().is_empty() {
        if let Some(fd) = &mut destination.saved_fd {
            fd.close_duplicate();
        }
    } else if destination.pattern.as_bytes().windows(2).any(|pair| pair == b"%p")
        && let Some(fd) = destination.saved_fd.take()
    {
        fd.close();
    }
}
