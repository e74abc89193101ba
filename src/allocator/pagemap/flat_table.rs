//! The flat pagemap: a contiguous address range in which arenas grow, and an array of its slab descriptors.
//!
//! `free` finds a descriptor here with one lookup. No address space is reserved: the kernel allocates from the top, so
//! the range and the table start far below, and grow with `mmap` hints. If a hint is refused, the arena uses the
//! address that the kernel returns, and those slabs' descriptors are in the radix tree.

use core::ops::Range;
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32};

use crate::allocator::metadata::Zone;
use crate::allocator::size_class::SLAB_SIZE;
use crate::sys::mmap::{self, HUGE_PAGE};
use crate::sys::mutex::{Mutex, Rank, new_mutex};
use crate::util::{MIB, RelaxedUsize, align_up, opaque};

/// The descriptor of `SLAB_SIZE` bytes; `reciprocal` is 0 unless they are a slab. `slab` defines the fields.
#[repr(C, align(16))]
pub struct SlabDescriptor {
    pub states_address: RelaxedUsize,
    pub reciprocal: AtomicU32,
    pub class: AtomicU8,
    pub arena: AtomicU8,
    pub free_count: AtomicU16,
}

/// An arena claims a multiple of this at a time, whose descriptors fill whole pages of any size.
const CLAIM_UNIT: usize = 64 * MIB;

/// `base` and `table` are set once, before `len` first grows.
#[repr(align(64))]
struct Bounds {
    /// The start address of the range, divided by `SLAB_SIZE`.
    base: RelaxedUsize,
    len: RelaxedUsize,
    table: RelaxedUsize,
}

/// `base` starts above every address, for a reader that sees the new `len` and the old `base`.
static BOUNDS: Bounds =
    Bounds { base: RelaxedUsize::new(1 << 62), len: RelaxedUsize::new(0), table: RelaxedUsize::new(0) };

/// Held, inside an arena's lock, from choosing addresses until their chunks have an owner.
pub static FLAT_PAGEMAP: Mutex<FlatPagemap> = new_mutex(Rank::FlatTable, FlatPagemap(()));

/// Returns the descriptor for `address`, which may be any value, or `None` if it is outside the range.
#[inline(always)]
pub fn find_descriptor(address: usize) -> Option<&'static SlabDescriptor> {
    let index = (address / SLAB_SIZE).wrapping_sub(BOUNDS.base.get_volatile());
    // SAFETY: the table has `len` entries, and is never unmapped.
    (index < BOUNDS.len.get_volatile()).then(|| unsafe {
        let entry = opaque(BOUNDS.table.get_volatile() + index * size_of::<SlabDescriptor>());
        core::hint::assert_unchecked(entry != 0);
        &*(entry as *const SlabDescriptor)
    })
}

pub fn get_table_range() -> Range<usize> {
    let len = BOUNDS.len.get() * size_of::<SlabDescriptor>();
    BOUNDS.table.get()..BOUNDS.table.get() + len
}

pub struct FlatPagemap(());

impl FlatPagemap {
    /// Extends the range by at least `len` bytes and returns the new part, or `None` if a chunk in it `is_owned`.
    pub fn claim(&mut self, len: usize, is_owned: fn(usize) -> bool) -> Option<Range<usize>> {
        // The first chunk stays unused. Its first descriptors have the page offsets of each slab's first blocks, so
        // in a small heap `free` would stall on the program's stores to those (4K aliasing).
        let slab_count = BOUNDS.len.get();
        let skipped_len = if slab_count == 0 { HUGE_PAGE } else { 0 };
        let len = align_up(skipped_len + len, CLAIM_UNIT);
        if BOUNDS.table.get() == 0 {
            BOUNDS.base.set(Zone::Arenas.get_start()? / SLAB_SIZE);
            BOUNDS.table.set(Zone::SlabTable.get_start()?);
        }
        let start = (BOUNDS.base.get() + slab_count) * SLAB_SIZE;
        if (start..start + len).step_by(HUGE_PAGE).any(is_owned) {
            return None;
        }
        mmap::map_sparse_at(get_table_range().end, len / SLAB_SIZE * size_of::<SlabDescriptor>())?;
        BOUNDS.len.set(slab_count + len / SLAB_SIZE);
        Some(start + skipped_len..start + len)
    }
}
