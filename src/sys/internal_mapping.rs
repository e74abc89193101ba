//! Mappings for the library's metadata. Each starts with a header that excludes it from the marker's roots.
//!
//! They contain block addresses, stack words and padding copied from stacks, which would hide leaks if
//! scanned. A header's signature encodes its own address, so a copy of a header is not valid.

use core::ops::Range;

use super::mmap;
use crate::util::align_up;

/// Aligns the contents to a cache line.
const HEADER_BYTES: usize = 64;
const SIGNATURE: usize = 0xa5e1_6a6d_0c9d_3b47;

fn get_mapping_len(len: usize) -> usize {
    align_up(HEADER_BYTES + len, mmap::page_size())
}

/// Returns the range of the mapping that holds `contents`, including its header.
pub fn get_mapping_range(contents: Range<usize>) -> Range<usize> {
    let start = contents.start.saturating_sub(HEADER_BYTES);
    start..if start == 0 { 0 } else { start + get_mapping_len(contents.len()) }
}

/// Grows `old` to at least `len` bytes and returns the new range. Added bytes are zero. On failure, `old`
/// is unchanged.
///
/// # Safety
/// `old` is `0..0`, or was returned by this function and has no live references into it.
pub unsafe fn grow(old: Range<usize>, len: usize) -> Option<Range<usize>> {
    let len = get_mapping_len(len);
    // SAFETY: nothing references `old`, so it may move, and the header is inside the mapping. The length is
    // written first and only increases, so the header is valid wherever this thread is suspended.
    unsafe {
        let start =
            if old.start == 0 { mmap::map_sparse(len) } else { mmap::remap(get_mapping_range(old), len) }?;
        (start as *mut usize).add(1).write_volatile(len);
        (start as *mut usize).write_volatile(start ^ SIGNATURE);
        Some(start + HEADER_BYTES..start + len)
    }
}

/// Maps zeroed memory for a `T`.
pub fn map<T>() -> Option<*mut T> {
    const { assert!(align_of::<T>() <= HEADER_BYTES) };
    // SAFETY: `0..0` requests a new mapping.
    unsafe { grow(0..0, size_of::<T>()) }.map(|contents| contents.start as *mut T)
}

/// Returns the first internal mapping whose header is in `words`, a copy of the memory at `address`.
pub fn find_first(address: usize, words: &[usize]) -> Option<Range<usize>> {
    let mut starts =
        (align_up(address, mmap::page_size())..address + size_of_val(words)).step_by(mmap::page_size());
    starts.find_map(|start| match words.get((start - address) / size_of::<usize>()..)? {
        &[signature, len, ..] if signature == start ^ SIGNATURE => Some(start..start + len),
        _ => None,
    })
}
