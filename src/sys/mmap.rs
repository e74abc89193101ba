//! Mapping, advising and releasing memory.

use core::ops::Range;

use super::{glibc, syscall};
use crate::util::{MIB, RelaxedUsize, align_down, align_up};

/// The size of a transparent huge page on 4 KiB kernels, and the unit in which arenas grow.
pub const HUGE_PAGE: usize = 2 * MIB;

/// Whether the kernel's overcommit check applies to a mapping. `OnDemand` sets `MAP_NORESERVE`.
#[derive(Clone, Copy, PartialEq)]
pub enum Backing {
    Checked,
    OnDemand,
}

pub fn page_size() -> usize {
    static PAGE_SIZE: RelaxedUsize = RelaxedUsize::new(0);
    if PAGE_SIZE.get() == 0 {
        // SAFETY: getauxval only reads the auxiliary vector, which always has this entry.
        PAGE_SIZE.set(unsafe { glibc::getauxval(libc::AT_PAGESZ) } as usize);
    }
    PAGE_SIZE.get()
}

/// Maps `len` zeroed bytes, at `hint` if that range is unmapped.
pub fn map(hint: usize, len: usize, backing: Backing) -> Option<usize> {
    let reserve = if backing == Backing::OnDemand { libc::MAP_NORESERVE } else { 0 };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | reserve;
    // SAFETY: without MAP_FIXED, a new mapping replaces nothing.
    unsafe { syscall!(SYS_mmap, hint, len, libc::PROT_READ | libc::PROT_WRITE, flags, -1isize, 0) }.ok()
}

/// Maps `len` zeroed bytes at `hint`, or else at a multiple of `align`. `len` is a multiple of the page size.
pub fn map_aligned(hint: usize, len: usize, align: usize, backing: Backing) -> Option<usize> {
    let first = map(hint, len, backing)?;
    if first == hint || first & (align - 1) == 0 {
        return Some(first);
    }
    // SAFETY: nothing references the new mapping.
    unsafe { unmap(first..first + len) };
    let padded = map(0, len.checked_add(align)?, backing)?;
    let start = align_up(padded, align);
    // SAFETY: both ranges are in the new mapping and outside the returned range.
    unsafe {
        unmap(padded..start);
        unmap(start + len..padded + len + align);
    }
    Some(start)
}

/// Maps `len` zeroed bytes with THP disabled, for sparsely written metadata.
pub fn map_sparse(len: usize) -> Option<usize> {
    map_sparse_near(0, len)
}

/// Like `map_sparse`, but at `hint` if that range is unmapped.
pub fn map_sparse_near(hint: usize, len: usize) -> Option<usize> {
    let start = map(hint, len, Backing::OnDemand)?;
    advise_huge(start..start + len, false);
    Some(start)
}

/// Like `map_sparse`, but fails unless the mapping is at `start`.
pub fn map_sparse_at(start: usize, len: usize) -> Option<()> {
    let actual = map(start, len, Backing::OnDemand)?;
    if actual != start {
        // SAFETY: nothing references the new mapping.
        unsafe { unmap(actual..actual + len) };
        return None;
    }
    advise_huge(start..start + len, false);
    Some(())
}

/// Returns true if a new mapping of `len` bytes would exceed `RLIMIT_MEMLOCK`.
pub fn exceeds_memlock_limit(len: usize) -> bool {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the mapping replaces nothing, and nothing refers to it.
    unsafe {
        let result = syscall!(SYS_mmap, 0, len, libc::PROT_NONE, flags, -1isize, 0);
        result.map(|start| unmap(start..start + len)) == Err(libc::EAGAIN)
    }
}

/// Maps a page that reads as zero in a forked child. Before Linux 4.14 the child inherits its contents.
pub fn map_wiped_on_fork() -> Option<usize> {
    let page = map(0, page_size(), Backing::OnDemand)?;
    // SAFETY: this advice changes no contents in this process.
    let _ = unsafe { syscall!(SYS_madvise, page, page_size(), libc::MADV_WIPEONFORK) };
    Some(page)
}

/// Unmaps the page-aligned `range`. If `munmap` fails, discards the pages instead.
///
/// # Safety
/// The caller owns `range`, and nothing accesses it after this call.
pub unsafe fn unmap(range: Range<usize>) {
    // SAFETY: nothing accesses `range` again, so it can be unmapped or discarded.
    unsafe {
        if !range.is_empty() && syscall!(SYS_munmap, range.start, range.len()).is_err() {
            discard(range);
        }
    }
}

/// Resizes the mapping at `range` to `len` bytes, moving it if necessary. Returns its new address.
///
/// # Safety
/// The caller owns `range`, and nothing accesses the old address after a move.
pub unsafe fn remap(range: Range<usize>, len: usize) -> Option<usize> {
    // SAFETY: the caller owns the range.
    unsafe { syscall!(SYS_mremap, range.start, range.len(), len, libc::MREMAP_MAYMOVE) }.ok()
}

/// Releases the pages of `range`, which then read as zero. Returns false on failure, as for locked pages.
///
/// # Safety
/// The caller owns `range` and does not need its contents.
pub unsafe fn discard(range: Range<usize>) -> bool {
    // SAFETY: the caller owns `range` and does not need its contents.
    range.is_empty()
        || unsafe { syscall!(SYS_madvise, range.start, range.len(), libc::MADV_DONTNEED) }.is_ok()
}

/// Returns the whole pages in `range`, or an empty range at `range.end` if there are none.
pub fn align_inward(range: &Range<usize>, page_size: usize) -> Range<usize> {
    let pages = align_up(range.start, page_size)..align_down(range.end, page_size);
    if pages.is_empty() { range.end..range.end } else { pages }
}

/// Zeroes `range` by discarding the whole pages of `enclosing`, which is already zero outside `range`.
///
/// # Safety
/// The caller owns `enclosing`, which contains `range`, and does not need its contents.
pub unsafe fn zero_by_discarding(range: Range<usize>, enclosing: Range<usize>) {
    let pages = align_inward(&enclosing, page_size());
    // SAFETY: every byte written or discarded is in `enclosing`.
    unsafe {
        if discard(pages.clone()) {
            zero(range.start..pages.start.min(range.end));
            zero(pages.end.max(range.start)..range.end);
        } else {
            zero(range);
        }
    }
}

/// # Safety
/// `range` is writable, and the caller does not need its contents.
#[inline]
pub unsafe fn zero(range: Range<usize>) {
    // SAFETY: the caller owns the range.
    unsafe { (range.start as *mut u8).write_bytes(0, range.len()) }
}

/// Enables or disables THP for `range`. Errors affect only performance and are ignored.
pub fn advise_huge(range: Range<usize>, enable: bool) {
    let advice = if enable { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
    // SAFETY: this advice changes no contents.
    let _ = unsafe { syscall!(SYS_madvise, range.start, range.len(), advice) };
}

/// Prefaults the pages that overlap `range`, preserving their contents. No effect before Linux 5.14.
pub fn populate(range: Range<usize>) {
    let start = align_down(range.start, page_size());
    // SAFETY: this advice changes no contents.
    let _ = unsafe { syscall!(SYS_madvise, start, range.end - start, libc::MADV_POPULATE_WRITE) };
}

/// Installs or removes a guard region, which discards the pages and makes them inaccessible without
/// splitting their mapping. Returns false before Linux 6.13, and for locked pages.
///
/// # Safety
/// The caller owns the page-aligned `range` and does not need its contents.
pub unsafe fn set_guard(range: Range<usize>, enable: bool) -> bool {
    const MADV_GUARD_INSTALL: usize = 102;
    const MADV_GUARD_REMOVE: usize = 103;
    let advice = if enable { MADV_GUARD_INSTALL } else { MADV_GUARD_REMOVE };
    // SAFETY: the caller owns `range`, so no other code depends on its contents or accessibility.
    unsafe { syscall!(SYS_madvise, range.start, range.len(), advice) }.is_ok()
}

/// Sets the page-aligned `range` to `PROT_NONE` if `protect` is true, and to read-write otherwise.
///
/// # Safety
/// The caller owns `range`.
pub unsafe fn protect(range: Range<usize>, protect: bool) -> bool {
    let protection = if protect { libc::PROT_NONE } else { libc::PROT_READ | libc::PROT_WRITE };
    // SAFETY: the caller owns `range`, so no other code depends on its protection.
    unsafe { syscall!(SYS_mprotect, range.start, range.len(), protection) }.is_ok()
}

/// Returns whether the 32-bit word at `address` is nonzero, or `None` if it is unreadable. The kernel
/// performs the read, so the memory may be concurrently written, protected or unmapped.
pub fn probe_nonzero(address: usize) -> Option<bool> {
    let operation = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the call compares the word with 0, then wakes and requeues no waiters.
    match unsafe { syscall!(SYS_futex, address, operation, 0, 0, address, 0) } {
        Ok(_) => Some(false),
        Err(libc::EAGAIN) => Some(true),
        Err(_) => None,
    }
}
