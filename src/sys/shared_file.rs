//! Shared file mappings that another process reads.

use core::ffi::c_int;
use core::ops::Range;

use super::{file, mmap, syscall};
use crate::util::RelaxedUsize;

/// Returns `RLIMIT_FSIZE`. Growing a file beyond it raises SIGXFSZ.
pub fn get_max_file_size() -> usize {
    super::get_soft_limit(libc::RLIMIT_FSIZE)
}

/// Extends an empty file to at most `page_count` pages and maps the first page. The mapping keeps a shared
/// `flock` on the file after `fd` is closed.
pub fn lock_and_map(fd: c_int, page_count: usize) -> Result<usize, c_int> {
    let len = (page_count * mmap::page_size()).min(get_max_file_size());
    if len < mmap::page_size() {
        return Err(libc::EFBIG);
    }
    file::lock(fd, libc::LOCK_SH)?;
    file::truncate(fd, len)?;
    map(fd, 0..mmap::page_size())
}

/// Writes `header` followed by zeros to `range` of the file, so that the file system allocates its blocks.
pub fn extend<T>(fd: c_int, range: Range<usize>, header: &T) -> Result<(), c_int> {
    /// Never written, so it uses no physical memory.
    static ZEROS: [RelaxedUsize; 8192] = [const { RelaxedUsize::new(0) }; _];
    if range.end > get_max_file_size() {
        return Err(libc::EFBIG);
    }
    let mut offset = range.start;
    while offset < range.end {
        let header_len = if offset == range.start { size_of::<T>() } else { 0 };
        let iovecs = [
            (&raw const *header as _, header_len),
            (ZEROS.as_ptr() as _, size_of_val(&ZEROS).min(range.end - offset - header_len)),
        ]
        .map(|(iov_base, iov_len)| libc::iovec { iov_base, iov_len });
        // SAFETY: the kernel only reads `iovecs`, which point into `header` and `ZEROS`.
        offset += match unsafe { syscall!(SYS_pwritev, fd, iovecs.as_ptr(), iovecs.len(), offset, 0) } {
            Ok(0) => return Err(libc::ENOSPC),
            Err(libc::EINTR) => 0,
            result => result?,
        };
    }
    Ok(())
}

/// Maps the page-aligned `range` of the file, and returns its address.
pub fn map(fd: c_int, range: Range<usize>) -> Result<usize, c_int> {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: without `MAP_FIXED`, the new mapping replaces nothing.
    let start = unsafe { syscall!(SYS_mmap, 0, range.len(), protection, libc::MAP_SHARED, fd, range.start) }?;
    // SAFETY: nothing else references the new mapping.
    unsafe { populate(start, range.len()) }
}

/// Prefaults the pages, so that a full file system causes an error here instead of SIGBUS later. No effect
/// before Linux 5.14.
///
/// # Safety
/// The caller owns the `len` bytes at `start`, and does not access them after an error, which unmaps them.
unsafe fn populate(start: usize, len: usize) -> Result<usize, c_int> {
    // SAFETY: populating preserves the contents, and the caller does not access the pages after an error.
    unsafe {
        match syscall!(SYS_madvise, start, len, libc::MADV_POPULATE_WRITE) {
            Ok(_) | Err(libc::EINVAL) => Ok(start),
            Err(error) => {
                mmap::unmap(start..start + len);
                Err(if error == libc::ENOMEM { error } else { libc::ENOSPC })
            }
        }
    }
}

/// Maps page `index` of a file, and returns its address.
///
/// # Safety
/// `first_page` is a shared mapping of the file's first page.
pub unsafe fn map_page(first_page: usize, index: usize) -> Result<usize, c_int> {
    let offset = index * mmap::page_size();
    // SAFETY: with an old length of 0, `mremap` creates a second mapping and keeps the original.
    unsafe {
        let copy = syscall!(SYS_mremap, first_page, 0, offset + mmap::page_size(), libc::MREMAP_MAYMOVE)?;
        mmap::unmap(copy..copy + offset);
        populate(copy + offset, mmap::page_size())
    }
}

/// Atomically replaces the page at `target` with the page at `source`. Unmaps `source` on failure.
///
/// # Safety
/// The caller owns both pages, and nothing accesses `source` after this call.
pub unsafe fn move_page(source: usize, target: usize) -> Result<(), c_int> {
    let (len, flags) = (mmap::page_size(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
    // SAFETY: the caller owns the page that `MREMAP_FIXED` replaces.
    let Err(error) = (unsafe { syscall!(SYS_mremap, source, len, len, flags, target) }) else {
        return Ok(());
    };
    // SAFETY: nothing accesses `source` again.
    unsafe { mmap::unmap(source..source + len) };
    Err(error)
}

/// Replaces the shared page at `page` with a private zeroed page.
///
/// # Safety
/// The caller owns `page` and does not need its contents.
pub unsafe fn make_private(page: usize) -> Result<(), c_int> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the caller owns the page that `MAP_FIXED` replaces.
    unsafe { syscall!(SYS_mmap, page, mmap::page_size(), protection, flags, -1isize, 0) }.map(drop)
}
