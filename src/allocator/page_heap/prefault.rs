//! Prefaults metadata for real-time programs. They turn off trimming and `mmap`, touch and free a pool of memory,
//! and then expect allocations without page faults. glibc's metadata is inside that pool; ours is not.

use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::allocator::metadata::{self, METADATA};
use crate::allocator::pagemap::flat_table;
use crate::sys::mmap;
use crate::util::MIB;

/// Slabs of the smallest class need this fraction of their size for metadata.
const SLAB_METADATA_DIVISOR: usize = 14;
/// Enough for one thread's caches at their largest, and a page of each slab metadata length.
const FIXED_METADATA_LEN: usize = 2 * MIB;

static IS_ENABLED: AtomicBool = AtomicBool::new(false);

pub fn set_enabled(is_enabled: bool) {
    IS_ENABLED.store(is_enabled, Relaxed);
}

#[inline(always)]
pub fn is_enabled() -> bool {
    IS_ENABLED.load(Relaxed)
}

/// Faults in all the metadata that an arena of `mapped_len` bytes, with its extent nodes at `nodes`, could need.
#[cold]
#[inline(never)]
pub fn populate_metadata(mapped_len: usize, nodes: Range<usize>) {
    // If this fails, metadata is mapped on demand instead.
    let _ = METADATA.lock().reserve(FIXED_METADATA_LEN + mapped_len / SLAB_METADATA_DIVISOR);
    metadata::iterate_ranges().chain([flat_table::get_table_range(), nodes]).for_each(mmap::populate);
}
