//! Blocks with a dedicated mapping: very large ones, and growing ones, which `mremap` enlarges without copying.
//!
//! A block starts at the start of its mapping, and its tag holds its usable length. The mapping is exactly that long
//! unless `MappingCache` holds a tail for it.

pub mod cache;

use self::cache::MAPPING_CACHE;
use super::page_heap::{address_limit, purge_policy::Usage, thp_backoff};
use super::pagemap::tag::{Tag, TagCell};
use super::pagemap::{self, Leaf};
use crate::sys::mmap::{self, Backing, HUGE_PAGE};
use crate::util::{MIB, RelaxedUsize, align_up};

/// Minimum length for a dedicated mapping, unless `M_MMAP_THRESHOLD` is set.
const DEFAULT_THRESHOLD: usize = 32 * MIB;
/// The threshold for a block that `realloc` cannot grow in place.
const GROWING_THRESHOLD: usize = MIB;
/// Above this count, only blocks too long for an arena get a mapping: `vm.max_map_count` is about 65,000.
const MAX_MAPPING_COUNT: usize = 4096;
/// Shorter mappings use base pages, so that their unused tail is not resident.
const MIN_THP_BYTES: usize = 2 * HUGE_PAGE;

/// `M_MMAP_THRESHOLD`, or 0. Once it is set, mappings are unmapped as they are freed.
static USER_THRESHOLD: RelaxedUsize = RelaxedUsize::new(0);
/// `M_MMAP_MAX`, up to `MAX_MAPPING_COUNT`.
static MAPPING_LIMIT: RelaxedUsize = RelaxedUsize::new(MAX_MAPPING_COUNT);
static MAPPING_COUNT: RelaxedUsize = RelaxedUsize::new(0);
static PEAK_MAPPING_COUNT: RelaxedUsize = RelaxedUsize::new(0);

pub fn set_mapping_limit(count: usize) {
    MAPPING_LIMIT.set(count.min(MAX_MAPPING_COUNT));
}

pub fn is_mapping_allowed() -> bool {
    MAPPING_LIMIT.get() > 0
}

/// Returns the highest number of live mappings so far, and their highest total length.
pub fn get_peak() -> (usize, usize) {
    (PEAK_MAPPING_COUNT.get(), MAPPING_CACHE.lock().peak_bytes)
}

pub fn set_threshold(bytes: usize) {
    USER_THRESHOLD.set(bytes.max(1));
}

/// Returns true if a block of `len` bytes should have a dedicated mapping.
#[inline]
pub fn should_map(len: usize, is_growing: bool) -> bool {
    let default = if is_growing { GROWING_THRESHOLD } else { DEFAULT_THRESHOLD };
    let threshold = match USER_THRESHOLD.get() {
        0 => address_limit::get_large_size().min(default),
        threshold => threshold,
    };
    len > Tag::MAX_BLOCK_LEN || (len >= threshold && MAPPING_COUNT.get() < MAPPING_LIMIT.get())
}

pub fn get_mapping_count() -> usize {
    MAPPING_COUNT.get()
}

pub fn get_usage() -> Usage {
    cache::with_lock(|cache| cache.usage).unwrap_or_else(|| MAPPING_CACHE.lock().usage)
}

pub fn get_cached_ranges() -> impl IntoIterator<Item = core::ops::Range<usize>> {
    MAPPING_CACHE.lock().ranges()
}

/// Unmaps about `target_bytes` of cached memory. Returns the bytes unmapped.
pub fn purge(target_bytes: usize) -> usize {
    cache::with_lock(|cache| cache.purge(target_bytes)).unwrap_or(0)
}

/// Returns the cached bytes as last published.
pub fn get_dirty_bytes() -> usize {
    cache::DIRTY_BYTES.get()
}

pub fn get_static_range() -> core::ops::Range<usize> {
    crate::util::address_range(&MAPPING_CACHE)
}

/// The kernel keeps a mapping aligned for huge pages only if its length is a multiple of them.
#[inline]
pub fn get_mapping_len(size: usize) -> usize {
    align_up(size, if size >= MIN_THP_BYTES { HUGE_PAGE } else { mmap::page_size() })
}

/// Sets the THP advice for the whole mapping, since `mremap` fails on one that is split into several VMAs.
///
/// # Safety
/// The caller owns `mapping`. Beyond its first `old_len` bytes it is all zero and not yet in use.
unsafe fn advise_thp(mapping: Mapping, old_len: usize, is_dense: bool) {
    let Mapping { start, len } = mapping;
    let advise = |_, is_enabled| mmap::advise_huge(start..start + len, is_enabled);
    if is_dense && len >= MIN_THP_BYTES {
        let new_chunks = mmap::align_inward(&(start + old_len..start + len), HUGE_PAGE);
        // SAFETY: `new_chunks` is chunk-aligned and beyond `old_len`, so it is owned, zero and unused.
        unsafe { thp_backoff::try_enable_thp(new_chunks, advise) };
    } else if len >= HUGE_PAGE {
        advise(0..0, false);
    }
}

#[derive(Clone, Copy)]
pub struct Mapping {
    pub start: usize,
    pub len: usize,
}

impl Mapping {
    /// Maps a zeroed block of at least `size` bytes.
    pub fn new(size: usize, align: usize, is_dense: bool) -> Option<Self> {
        let len = get_mapping_len(size);
        if len > Tag::MAX_MAPPING {
            return None;
        }
        let align = align.max(if is_dense && len >= MIN_THP_BYTES { HUGE_PAGE } else { mmap::page_size() });
        let start = mmap::map_aligned(0, len, align, Backing::Checked)?;
        // SAFETY: the mapping is new, and nothing refers to it.
        unsafe {
            if pagemap::ensure_leaves(start..start + 1).is_none() {
                mmap::unmap(start..start + len);
                return None;
            }
            advise_thp(Self { start, len }, 0, is_dense);
        }
        PEAK_MAPPING_COUNT.update_max_shared(MAPPING_COUNT.add_shared(1));
        let mapping = Self { start, len }.write_tag();
        if cache::with_lock(|cache| cache.record_resize(0, len, len)).is_none() {
            cache::UNRECORDED_BYTES.add_shared(len);
        }
        Some(mapping)
    }

    /// Allocates at least `size` bytes from a cached mapping: the longest one if `is_growing`.
    pub fn from_cache(size: usize, align: usize, is_growing: bool) -> Option<Self> {
        let len = get_mapping_len(size);
        let start = cache::with_lock(|cache| cache.allocate(len, align, is_growing))??;
        PEAK_MAPPING_COUNT.update_max_shared(MAPPING_COUNT.add_shared(1));
        Some(Self { start, len }.write_tag())
    }

    fn write_tag(self) -> Self {
        self.get_tag_cell().set(Tag::mapping(self.len));
        self
    }

    fn get_tag_cell(self) -> &'static TagCell {
        // SAFETY: `new` and `resize` install a leaf for the start of every mapping.
        unsafe { Leaf::find_unchecked(self.start) }.tag(self.start)
    }

    /// Replaces the live block's tag, and aborts if another thread has just freed or resized the block.
    fn replace_tag(self, tag: Tag) {
        self.get_tag_cell().replace_live(self.start, Tag::mapping(self.len), tag);
    }

    /// # Safety
    /// The block is live, and is not accessed after this call.
    pub unsafe fn free(self) {
        self.replace_tag(Tag::UNMAPPED);
        MAPPING_COUNT.add_shared(usize::MAX);
        let retain = USER_THRESHOLD.get() == 0;
        // SAFETY: the tag exchange gave this thread the block, and `remove` adds only unused memory after it.
        unsafe {
            let cache_mapping = |cache: &mut cache::MappingCache| {
                let mapped_len = cache.remove(self);
                cache.record_resize(self.len, 0, 0);
                cache.insert(Self { len: 0, ..self }, mapped_len, retain);
            };
            if cache::with_lock(cache_mapping).is_none() {
                cache::UNRECORDED_BYTES.add_shared(self.len.wrapping_neg());
                mmap::unmap(self.start..self.start + self.len);
            }
        }
    }

    /// Resizes the block to at least `size` bytes, possibly moving it. On failure the block is unchanged.
    ///
    /// # Safety
    /// The block is live, and nothing uses its old address or length after a success.
    pub unsafe fn resize(self, size: usize) -> Option<Self> {
        let len = get_mapping_len(size);
        if len > Tag::MAX_MAPPING {
            return None;
        }
        let retain = USER_THRESHOLD.get() == 0;
        // The lock keeps the marker from running while the block has no tag.
        let (block, old_mapped_len) = cache::with_lock(|cache| {
            // Another thread can map the old address as soon as `mremap` moves the block.
            self.replace_tag(Tag::UNMAPPED);
            let mapped_len = cache.remove(self);
            // SAFETY: the tag exchange gave this thread the block, and `remove` adds only unused memory after it.
            let remap = || unsafe { mmap::remap(self.start..self.start + mapped_len, len) };
            let start = if len > mapped_len { pagemap::map_with_leaf(remap) } else { Some(self.start) };
            let (block, new_mapped_len) = match start {
                Some(start) => (Self { start, len }.write_tag(), mapped_len.max(len)),
                None => (self.write_tag(), mapped_len),
            };
            cache.record_resize(self.len, block.len, new_mapped_len - mapped_len);
            // SAFETY: nothing uses the mapping beyond the block.
            unsafe { cache.insert(block, new_mapped_len, retain) };
            start.map(|_| (block, mapped_len))
        })??;
        if len > old_mapped_len {
            // SAFETY: the caller owns the mapping, and the part that `mremap` has added is new.
            unsafe { advise_thp(block, old_mapped_len, true) };
        }
        Some(block)
    }
}
