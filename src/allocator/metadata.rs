//! Memory for the allocator's own structures: heaps, arenas, the pagemap and slab metadata.
//!
//! It comes from addresses that no block has ever had, so a write after free cannot reach it. It is never
//! unmapped, and is mapped in small steps, since `mlockall` and `RLIMIT_AS` count every mapped byte.

use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::sys::mmap::{self, Backing};
use crate::sys::mutex::{Mutex, Rank, new_mutex};
use crate::util::{KIB, MIB, RelaxedUsize, align_down, align_up};

/// Each step maps a quarter of the size so far, within these bounds. The first holds all that a small process needs.
const GROWTH: Range<usize> = 384 * KIB..4 * MIB;

/// Allocation during `fork` needs this lock, so `fork` does not hold it. Every prefix of an update is consistent.
pub static METADATA: Mutex<MetadataAllocator> = new_mutex(
    Rank::Metadata,
    MetadataAllocator {
        start: RelaxedUsize::new(0),
        cursor: RelaxedUsize::new(0),
        end: RelaxedUsize::new(0),
    },
);

/// The parts of the address space that the allocator requests by hint. The kernel fills the address space from
/// the top, so these stay vacant without being reserved. Each value is a start, in eighths of the address space.
#[derive(Clone, Copy)]
pub enum Zone {
    SlabTable = 2,
    /// The tables of free extents lie just below this zone.
    Metadata = 3,
    Arenas = 4,
}

impl Zone {
    /// Returns the zone's first address, which is random for each process and each copy of the library.
    pub fn get_start(self) -> Option<usize> {
        static TOP: AtomicUsize = AtomicUsize::new(0);
        if TOP.load(Relaxed) == 0 {
            let probe = mmap::map(0, mmap::page_size(), Backing::OnDemand)?;
            // SAFETY: the page was just mapped, and nothing refers to it.
            unsafe { mmap::unmap(probe..probe + mmap::page_size()) };
            // valgrind maps from the bottom, and has addresses up to 128 GiB.
            let probe = probe.max(1 << 36);
            let offset = (&raw const TOP).addr().wrapping_mul(0x9e37_79b9_7f4a_7c15) % (probe / 8);
            let _ = TOP.compare_exchange(0, probe - offset, Relaxed, Relaxed);
        }
        Some(align_down(TOP.load(Relaxed) / 8 * self as usize, 64 * MIB))
    }
}

/// A bump allocator over a run of contiguous mappings. If the next addresses are occupied, it starts a new run, whose
/// first two words hold the bounds of the previous one.
pub struct MetadataAllocator {
    start: RelaxedUsize,
    cursor: RelaxedUsize,
    end: RelaxedUsize,
}

/// Returns `len` zero bytes at a multiple of `align`, which stay mapped for the life of the process.
pub fn allocate(len: usize, align: usize) -> Option<usize> {
    METADATA.lock().allocate(len, align)
}

/// Iterates over all the memory that has been mapped for metadata.
pub fn iterate_ranges() -> impl Iterator<Item = Range<usize>> {
    METADATA.lock().iterate_ranges()
}

impl MetadataAllocator {
    pub fn allocate(&mut self, len: usize, align: usize) -> Option<usize> {
        self.reserve(len + align)?;
        let address = align_up(self.cursor.get(), align);
        self.cursor.set(address + len);
        Some(address)
    }

    /// Ensures that allocations of `len` bytes in all, padding included, cannot fail.
    #[inline(never)]
    pub fn reserve(&mut self, len: usize) -> Option<()> {
        if self.cursor.get() + len <= self.end.get() {
            return Some(());
        }
        let min_len = len + size_of::<[usize; 2]>();
        let step = (self.get_run().len() / 4).clamp(GROWTH.start, GROWTH.end).max(min_len);
        self.grow(step).or_else(|| self.grow(min_len))
    }

    fn grow(&mut self, len: usize) -> Option<()> {
        let (len, previous) = (align_up(len, mmap::page_size()), self.get_run());
        let hint = if previous.is_empty() { Zone::Metadata.get_start()? } else { previous.end };
        let start = mmap::map_sparse_near(hint, len)?;
        if start != previous.end {
            if !previous.is_empty() {
                // SAFETY: the mapping is new, and longer than two words.
                unsafe { (start as *mut [usize; 2]).write_volatile([previous.start, previous.end]) };
            }
            self.end.set(0);
            self.start.set(start);
            self.cursor.set(start + size_of::<[usize; 2]>());
        }
        self.end.set(start + len);
        Some(())
    }

    fn get_run(&self) -> Range<usize> {
        self.start.get()..self.end.get()
    }

    fn iterate_ranges(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let mut run = self.get_run();
        core::iter::from_fn(move || {
            if run.is_empty() {
                return None;
            }
            // SAFETY: a run is never unmapped, and starts with the bounds of the previous one, or with zeros.
            let [start, end] = unsafe { (run.start as *const [usize; 2]).read() };
            Some(core::mem::replace(&mut run, start..end))
        })
    }
}
