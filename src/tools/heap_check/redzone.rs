//! Fill patterns in and around a checked block. No pattern forms a valid address when read as a pointer.

use core::ops::Range;

use crate::sys::{mmap, residency::Residency};
use crate::tools::tracking::shadow::{AllocationMetadata, Layout};
use crate::util::{MIB, align_down};

const ALLOCATED_BYTE: u8 = 0xcd;
const REDZONE_BYTE: u8 = 0xfd;
const FREED_BYTE: u8 = 0xdd;

/// At most this many bytes are filled on each side of the user data.
const MAX_REDZONE_SIZE: usize = 256;
/// A program may touch only a small part of a large block. From this offset up to the block's last page,
/// the pattern is zero, which uses no physical memory.
const MAX_POISON_SIZE: usize = 128 * MIB;

const WORD_SIZE: usize = size_of::<u64>();

/// Returns four possibly overlapping words that cover a `range` of 8 to 32 bytes, so callers need no loop.
#[inline(always)]
fn get_covering_words(range: &Range<usize>) -> Option<[*mut u64; 4]> {
    let last = range.end - WORD_SIZE;
    (WORD_SIZE..=4 * WORD_SIZE).contains(&(range.end - range.start)).then(|| {
        [range.start, last.min(range.start + WORD_SIZE), last.min(range.start + 2 * WORD_SIZE), last]
            .map(|address| address as *mut u64)
    })
}

#[inline(always)]
pub fn exceeds_poison_limit(size: usize) -> bool {
    size > MAX_POISON_SIZE
}

/// Returns the bytes that a freed block of `len` bytes keeps resident.
#[inline(always)]
pub fn get_quarantine_cost(len: usize) -> usize {
    len.min(MAX_POISON_SIZE)
}

/// # Safety
/// `range` is writable.
#[inline(always)]
unsafe fn fill(range: Range<usize>, byte: u8) {
    // SAFETY: every write is inside `range`, which is writable.
    unsafe {
        match get_covering_words(&range) {
            Some(words) => {
                for word in words {
                    word.write_unaligned(u64::from_ne_bytes([byte; WORD_SIZE]));
                }
            }
            None => (range.start as *mut u8).write_bytes(byte, range.end - range.start),
        }
    }
}

/// Returns the first address in `range` that does not hold `byte`.
///
/// # Safety
/// `range` is readable.
#[inline(always)]
unsafe fn find_first_mismatch(range: Range<usize>, byte: u8) -> Option<usize> {
    // SAFETY: the slice covers exactly `range`, which is readable.
    let bytes = unsafe { core::slice::from_raw_parts(range.start as *const u8, range.end - range.start) };
    let is_intact = match get_covering_words(&range) {
        Some(words) => {
            // SAFETY: `words` are inside `range`, which is readable.
            let words = words.map(|word| unsafe { word.read_unaligned() });
            words.into_iter().fold(0, |diff, word| diff | word ^ u64::from_ne_bytes([byte; WORD_SIZE])) == 0
        }
        // `starts_with` calls the vectorized `memcmp`.
        None => bytes.split_first().is_none_or(|(&first, rest)| first == byte && bytes.starts_with(rest)),
    };
    if is_intact {
        return None;
    }
    bytes.iter().position(|&actual| actual != byte).map(|offset| range.start + offset)
}

pub struct FillPattern {
    /// The user data, without and with its redzones.
    user: Range<usize>,
    padded: Range<usize>,
}

impl FillPattern {
    #[inline(always)]
    pub fn new(base: usize, len: usize, metadata: &AllocationMetadata) -> Self {
        let start = base + metadata.user_offset();
        let end = start + metadata.size;
        let limit = base + if metadata.layout == Layout::Guarded { metadata.guard_offset() } else { len };
        let padded = base.max(start - MAX_REDZONE_SIZE)..limit.min(end + MAX_REDZONE_SIZE);
        Self { user: start..end, padded }
    }

    /// Returns the pages beyond `MAX_POISON_SIZE` that hold zeros instead of a pattern, if there are any.
    #[inline(always)]
    fn get_zero_pages(&self) -> Option<Range<usize>> {
        let Range { start, end } = self.user;
        exceeds_poison_limit(end - start).then(|| {
            align_down(start + MAX_POISON_SIZE, mmap::page_size())..align_down(end - 1, mmap::page_size())
        })
    }

    /// Returns the parts of `range` before and after the zero pages.
    #[inline(always)]
    fn split_at_zero_pages(&self, range: &Range<usize>) -> (Range<usize>, Option<Range<usize>>) {
        self.get_zero_pages()
            .map_or((range.clone(), None), |zeros| (range.start..zeros.start, Some(zeros.end..range.end)))
    }

    /// # Safety
    /// `range` is writable, and is `self.user` or `self.padded`.
    #[inline(always)]
    unsafe fn fill_range(&self, range: &Range<usize>, byte: u8) {
        let (first, second) = self.split_at_zero_pages(range);
        // SAFETY: `first` and `second` are inside `range`, which is writable.
        unsafe {
            fill(first, byte);
            if let Some(second) = second {
                fill(second, byte);
            }
        }
    }

    /// # Safety
    /// The caller owns the block. It is zeroed if `is_zero`, which must be true if `exceeds_poison_limit`.
    #[inline(always)]
    pub unsafe fn fill_allocated(&self, needs_zero: bool, is_zero: bool) {
        // SAFETY: all three ranges are inside the block, which the caller owns.
        unsafe {
            fill(self.padded.start..self.user.start, REDZONE_BYTE);
            fill(self.user.end..self.padded.end, REDZONE_BYTE);
            if !(needs_zero && is_zero) {
                self.fill_range(&self.user, if needs_zero { 0 } else { ALLOCATED_BYTE });
            }
        }
    }

    /// # Safety
    /// The caller owns the block, and its contents are no longer needed.
    #[inline(always)]
    pub unsafe fn poison(&self) {
        // SAFETY: `self.padded` and the zero pages are inside the block, which the caller owns.
        unsafe {
            self.fill_range(&self.padded, FREED_BYTE);
            if let Some(zeros) = self.get_zero_pages() {
                mmap::zero_by_discarding(zeros.clone(), zeros);
            }
        }
    }

    /// # Safety
    /// The block is readable.
    #[inline(always)]
    pub unsafe fn find_redzone_corruption(&self) -> Option<usize> {
        // SAFETY: both redzones are inside the block, which is readable.
        unsafe {
            find_first_mismatch(self.user.end..self.padded.end, REDZONE_BYTE)
                .or_else(|| find_first_mismatch(self.padded.start..self.user.start, REDZONE_BYTE))
        }
    }

    /// # Safety
    /// The block is readable.
    #[inline(always)]
    pub unsafe fn find_poison_corruption(&self) -> Option<usize> {
        let (first, second) = self.split_at_zero_pages(&self.padded);
        // SAFETY: all three ranges are inside the block, which is readable.
        unsafe {
            find_first_mismatch(first, FREED_BYTE)
                .or_else(|| find_first_mismatch(second?, FREED_BYTE))
                .or_else(|| find_nonzero_byte(self.get_zero_pages()?))
        }
    }
}

/// # Safety
/// The pages of `zeros` are readable.
#[cold]
unsafe fn find_nonzero_byte(zeros: Range<usize>) -> Option<usize> {
    let mut residency = Residency::new(zeros.clone());
    let mut resident =
        zeros.step_by(mmap::page_size()).filter(|&page| residency.count_resident_bytes(page..page + 1) > 0);
    // SAFETY: `page` is inside `zeros`, which is readable.
    resident.find_map(|page| unsafe { find_first_mismatch(page..page + mmap::page_size(), 0) })
}
