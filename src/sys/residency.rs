//! Counts resident bytes with `mincore`.

use core::ops::Range;

use super::mmap::{self, HUGE_PAGE};
use super::syscall;
use crate::util::{align_down, align_up};

/// Queries one huge page of addresses at a time, and caches the last result.
pub struct Residency {
    /// Nothing outside these addresses is queried.
    bounds: Range<usize>,
    cached: Range<usize>,
    flags: [u8; HUGE_PAGE / 4096],
}

impl Residency {
    pub fn new(bounds: Range<usize>) -> Self {
        Self { bounds: Self::round_to_pages(bounds), cached: 0..0, flags: [0; _] }
    }

    /// Returns the resident bytes in `range`, which must be fully mapped.
    pub fn measure_range(range: Range<usize>) -> usize {
        Self::new(range.clone()).count_resident_bytes(range)
    }

    pub fn count_resident_bytes(&mut self, range: Range<usize>) -> usize {
        let (shift, mut address, mut resident_bytes) = (mmap::page_size().trailing_zeros(), range.start, 0);
        while address < range.end {
            if !self.cached.contains(&address) {
                self.query_chunk(address..range.end);
            }
            let next = range.end.min(((address >> shift) + 1) << shift);
            let flag = self.flags.get(address.wrapping_sub(self.cached.start) >> shift).copied().unwrap_or(0);
            resident_bytes += (next - address) * usize::from(flag & 1);
            address = next;
        }
        resident_bytes
    }

    /// Queries the huge page that `range` starts in. If part of that is unmapped, queries only `range`.
    fn query_chunk(&mut self, range: Range<usize>) {
        let chunk = align_down(range.start, HUGE_PAGE);
        for bounds in [self.bounds.clone(), Self::round_to_pages(range)] {
            self.cached = chunk.max(bounds.start)..(chunk + HUGE_PAGE).min(bounds.end);
            let (start, len) = (self.cached.start, self.cached.len());
            // SAFETY: the kernel writes a byte for each page, and no page is smaller than 4 KiB.
            if unsafe { syscall!(SYS_mincore, start, len, self.flags.as_mut_ptr()) }.is_ok() {
                return;
            }
        }
        self.flags.fill(0);
    }

    fn round_to_pages(range: Range<usize>) -> Range<usize> {
        align_down(range.start, mmap::page_size())..align_up(range.end, mmap::page_size())
    }
}
