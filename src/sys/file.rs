//! File and fd operations for reports.

use core::ffi::{CStr, c_int};
use core::fmt::{self, Write};
use core::mem::MaybeUninit;

use super::syscall;
use crate::util::FixedString;

pub const PATH_MAX: usize = libc::PATH_MAX as usize;

/// The library's fds start here, to avoid the lowest free numbers, which programs expect to get, and the
/// round numbers that scripts use.
const MIN_PRIVATE_FD: c_int = 937;

/// Opens the NUL-terminated `path`. Returns the fd or the error number.
pub fn open(path: &[u8], flags: c_int, mode: libc::mode_t) -> Result<c_int, c_int> {
    let path = CStr::from_bytes_until_nul(path).map_err(|_| libc::EINVAL)?;
    let flags = flags | libc::O_CLOEXEC | libc::O_NOCTTY;
    // SAFETY: `path` is a valid C string.
    unsafe { syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags, mode) }.map(|fd| fd as c_int)
}

pub fn close(fd: c_int) {
    // SAFETY: `close` accesses no memory.
    let _ = unsafe { syscall!(SYS_close, fd) };
}

/// An fd that is closed on drop.
pub struct OwnedFd(pub c_int);

impl OwnedFd {
    /// `path` must be NUL-terminated.
    pub fn open_read_only(path: &[u8]) -> Option<Self> {
        open(path, libc::O_RDONLY, 0).ok().map(Self)
    }

    /// `name` must be NUL-terminated.
    pub fn create_memfd(name: &[u8]) -> Option<Self> {
        let name = CStr::from_bytes_until_nul(name).ok()?.as_ptr();
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        // SAFETY: `name` is a valid C string.
        let low_fd = Self(unsafe { syscall!(SYS_memfd_create, name, flags) }.ok()? as c_int);
        Some(duplicate_high_fd(low_fd.0).map_or(low_fd, Self))
    }

    /// Reads into `buffer` from `offset`, and returns the number of bytes read.
    pub fn read_at<T: bytemuck::Pod>(&self, offset: usize, buffer: &mut [T]) -> Option<usize> {
        // SAFETY: the kernel writes at most `size_of_val(buffer)` bytes, and any bytes are a valid `T`.
        unsafe { syscall!(SYS_pread64, self.0, buffer.as_mut_ptr(), size_of_val(buffer), offset) }.ok()
    }

    /// Seals a memfd against further writes.
    pub fn seal(&self) {
        // SAFETY: `F_ADD_SEALS` accesses no memory.
        let _ = unsafe { syscall!(SYS_fcntl, self.0, libc::F_ADD_SEALS, libc::F_SEAL_WRITE) };
    }
}

impl Drop for OwnedFd {
    fn drop(&mut self) {
        close(self.0);
    }
}

fn duplicate_high_fd(original: c_int) -> Result<c_int, c_int> {
    // SAFETY: `F_DUPFD_CLOEXEC` accesses no memory.
    let duplicate = |lowest: c_int| unsafe { syscall!(SYS_fcntl, original, libc::F_DUPFD_CLOEXEC, lowest) };
    duplicate(MIN_PRIVATE_FD).or_else(|_| duplicate(libc::STDERR_FILENO + 1)).map(|copy| copy as c_int)
}

/// Creates the file `<directory>/<pid>.<serial>` with the first unused serial number, and returns its fd.
pub fn create_numbered(directory: &[u8]) -> Result<c_int, c_int> {
    /// Each copy of the library, in each program that the process executes, uses one serial number.
    const MAX_SERIAL: usize = 1 << 16;
    for serial in 0..MAX_SERIAL {
        let mut path = FixedString::<PATH_MAX>::new();
        let formatted = path.push(directory).and_then(|()| write!(path, "/{}.{serial}\0", super::get_pid()));
        formatted.map_err(|_| libc::ENAMETOOLONG)?;
        match open(path.as_bytes(), libc::O_RDWR | libc::O_CREAT | libc::O_EXCL, 0o600) {
            Err(libc::EEXIST) => {}
            result => return result,
        }
    }
    Err(libc::EEXIST)
}

/// Appends the working directory and a slash to `output`, or nothing if the directory has no absolute path.
pub fn append_current_directory(output: &mut FixedString<PATH_MAX>) {
    output.append_with(|buffer| {
        // SAFETY: the kernel writes at most `buffer.len()` bytes.
        let len = unsafe { syscall!(SYS_getcwd, buffer.as_mut_ptr(), buffer.len()) }.unwrap_or(0);
        match buffer.get_mut(..len) {
            Some([b'/', .., end]) => {
                *end = b'/';
                len
            }
            _ => 0,
        }
    });
}

/// Appends `pattern` and a NUL to `output`, replacing each `%p` with the pid.
pub fn expand_pid(mut pattern: &[u8], output: &mut FixedString<PATH_MAX>) -> fmt::Result {
    loop {
        pattern = match pattern {
            [] => return output.push(b"\0"),
            [b'%', b'p', rest @ ..] => write!(output, "{}", super::get_pid()).map(|()| rest)?,
            [byte, rest @ ..] => output.push(&[*byte]).map(|()| rest)?,
        };
    }
}

/// Calls `flock`, retrying on `EINTR`.
pub fn lock(fd: c_int, operation: c_int) -> Result<(), c_int> {
    loop {
        // SAFETY: `flock` accesses no memory.
        match unsafe { syscall!(SYS_flock, fd, operation) } {
            Err(libc::EINTR) => {}
            result => return result.map(drop),
        }
    }
}

pub fn truncate(fd: c_int, len: usize) -> Result<(), c_int> {
    // SAFETY: `ftruncate` accesses no memory.
    unsafe { syscall!(SYS_ftruncate, fd, len) }.map(drop)
}

/// Reads a `T` at offset 0. Returns `None` on an error or a short read.
pub fn read_value<T: bytemuck::Pod>(fd: c_int) -> Option<T> {
    let mut value = T::zeroed();
    let len = core::mem::ManuallyDrop::new(OwnedFd(fd)).read_at(0, bytemuck::bytes_of_mut(&mut value))?;
    (len == size_of::<T>()).then_some(value)
}

/// Returns true if `fd` is not seekable, in which case a write can raise SIGPIPE.
pub fn is_stream(fd: c_int) -> bool {
    // SAFETY: `lseek` accesses no memory.
    unsafe { syscall!(SYS_lseek, fd, 0, libc::SEEK_CUR) == Err(libc::ESPIPE) }
}

/// Returns the device and inode numbers of `fd`.
fn get_file_id(fd: c_int) -> Option<(u64, u64)> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: a successful call fills `status`.
    unsafe {
        syscall!(SYS_fstat, fd, status.as_mut_ptr()).ok()?;
        Some((status.assume_init_ref().st_dev, status.assume_init_ref().st_ino))
    }
}

/// A private duplicate of an fd. The program may close it and reuse its number, so the device and inode are
/// verified before each use.
#[derive(Clone)]
pub struct SavedFd {
    original: c_int,
    copy: c_int,
    file_id: (u64, u64),
}

impl SavedFd {
    pub fn duplicate(original: c_int) -> Option<Self> {
        let file_id = get_file_id(original)?;
        Some(Self { original, copy: duplicate_high_fd(original).unwrap_or(original), file_id })
    }

    /// Takes ownership of the newly opened `fd`.
    pub fn adopt(fd: c_int) -> Option<Self> {
        let saved = Self::duplicate(fd).map(|saved| Self { original: saved.copy, ..saved });
        if saved.as_ref().is_none_or(|saved| saved.copy != fd) {
            close(fd);
        }
        saved
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        self.file_id == other.file_id
    }

    pub fn inode(&self) -> u64 {
        self.file_id.1
    }

    /// Closes an adopted fd, unless the program has already closed it.
    pub fn close(self) {
        if let Some(fd) = self.get_fd() {
            close(fd);
        }
    }

    /// Closes the duplicate. The original fd remains usable while it refers to the same file.
    pub fn close_duplicate(&mut self) {
        if self.copy != self.original && get_file_id(self.copy) == Some(self.file_id) {
            close(self.copy);
        }
        self.copy = self.original;
    }

    /// Returns the duplicate or the original fd, whichever still refers to the saved file.
    pub fn get_fd(&self) -> Option<c_int> {
        [self.copy, self.original].into_iter().find(|&fd| get_file_id(fd) == Some(self.file_id))
    }
}
