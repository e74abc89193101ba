//! A heap's cache bins and their capacity policy. Each bin starts small and doubles after repeated misses, within a
//! per-thread byte limit that decreases with the thread count. A thread that allocates little caches little.

use core::cell::Cell;

use super::cache_bin::{CacheBin, CacheBins, FastPathLimits};
use super::cache_storage::CacheStorage;
use super::remote_free::RemoteFreeBuffer;
use crate::allocator::arena::Arena;
use crate::allocator::size_class::{MediumSizeClass, PerSizeClass, SizeClass};
use crate::util::{KIB, MIB, RelaxedUsize};

/// The number of threads that have a heap. The registry updates it.
pub static THREAD_COUNT: RelaxedUsize = RelaxedUsize::new(0);

struct GrowthPolicy {
    initial_capacity: usize,
    max_capacity: usize,
    /// A bin does not grow beyond this size, except to hold two blocks.
    max_bytes: usize,
    misses_before_growth: u8,
}

const SMALL_POLICY: GrowthPolicy =
    GrowthPolicy { initial_capacity: 4, max_capacity: 256, max_bytes: 64 * KIB, misses_before_growth: 6 };
/// A medium miss transfers one block and is cheap relative to using that block, so these bins stay small.
const MEDIUM_POLICY: GrowthPolicy =
    GrowthPolicy { initial_capacity: 1, max_capacity: 32, max_bytes: 256 * KIB, misses_before_growth: 3 };

/// After this many consecutive medium misses the program is retaining its blocks, so rounding up gains no hits.
const MAX_CONSECUTIVE_MISSES: u8 = 32;

/// A rarely used class would cost a page, so this many of its first requests are served by a coarser class.
const MAX_FALLBACK_COUNT: u8 = 16;

/// The combined capacity of all threads' caches, and the bounds on one thread's capacity.
const TOTAL_CACHE_BYTES: usize = 32 * MIB;
const THREAD_CACHE_BYTES: core::ops::Range<usize> = 256 * KIB..8 * MIB;

#[derive(Clone, Copy, PartialEq)]
pub enum Miss {
    Empty,
    Full,
}

pub struct MissStats {
    last_miss: Cell<Miss>,
    miss_count: Cell<u8>,
    /// Consecutive misses of the same kind as `last_miss`.
    consecutive_misses: Cell<u8>,
    fallback_count: Cell<u8>,
    /// Set if the class has had requests of different sizes, so its blocks are rounded up to the class size.
    pub rounds_up: Cell<bool>,
}

impl MissStats {
    const fn new() -> Self {
        Self {
            last_miss: Cell::new(Miss::Empty),
            miss_count: Cell::new(0),
            consecutive_misses: Cell::new(0),
            fallback_count: Cell::new(0),
            rounds_up: Cell::new(false),
        }
    }

    /// Counts a miss. Returns true if the bin should grow.
    fn count_miss(&self, policy: &GrowthPolicy) -> bool {
        self.miss_count.set((self.miss_count.get() + 1) % policy.misses_before_growth);
        self.miss_count.get() == 0
    }
}

/// The field order puts the small bins' tops at the page offsets of the rarely used counters of aligned allocations.
/// A load stalls behind a store to the same page offset (4K aliasing), and each fast path stores to a counter.
#[repr(C)]
pub struct Caches {
    pub remote_buffer: RemoteFreeBuffer,
    pub fast_limits: FastPathLimits,
    small: CacheBins<{ SizeClass::COUNT }>,
    medium: CacheBins<{ MediumSizeClass::COUNT }>,
    pub storage: CacheStorage,
    capacity_bytes: Cell<usize>,
    small_stats: PerSizeClass<MissStats>,
    pub medium_stats: [MissStats; MediumSizeClass::COUNT],
}

impl Caches {
    pub const fn new() -> Self {
        Self {
            storage: CacheStorage::new(),
            capacity_bytes: Cell::new(0),
            remote_buffer: RemoteFreeBuffer::new(),
            fast_limits: FastPathLimits::new(),
            small: CacheBins::new(),
            medium: CacheBins::new(),
            small_stats: PerSizeClass([const { MissStats::new() }; SizeClass::COUNT]),
            medium_stats: [const { MissStats::new() }; MediumSizeClass::COUNT],
        }
    }

    #[inline(always)]
    pub fn small(&self, class: SizeClass) -> CacheBin<'_> {
        self.small.get(class.index())
    }

    /// Returns the bin of `class` with the fast-path limits as its bounds.
    #[inline(always)]
    pub fn fast_bin(&self, class: SizeClass) -> CacheBin<'_> {
        self.fast_limits.apply_to(class, self.small(class))
    }

    #[inline(always)]
    pub fn medium(&self, class: MediumSizeClass) -> CacheBin<'_> {
        self.medium.get(class.index())
    }

    /// Returns the class that serves a request for `class` after a fast-path miss.
    #[inline(always)]
    pub fn select_fallback_class(&self, class: SizeClass) -> SizeClass {
        let fallback_count = &self.small_stats[class].fallback_count;
        if self.small(class).capacity() > 0 || fallback_count.get() == MAX_FALLBACK_COUNT {
            return class;
        }
        fallback_count.set(fallback_count.get() + 1);
        class.to_coarse()
    }

    /// Records a miss. Only one that follows a miss of the opposite kind would have been a hit in a larger bin.
    #[inline(always)]
    pub fn record_medium_miss(&self, class: MediumSizeClass, miss: Miss) {
        let stats = &self.medium_stats[class.index()];
        let is_repeat = stats.last_miss.replace(miss) == miss;
        let consecutive_misses = if is_repeat { stats.consecutive_misses.get().saturating_add(1) } else { 0 };
        stats.consecutive_misses.set(consecutive_misses);
        if consecutive_misses >= MAX_CONSECUTIVE_MISSES {
            stats.rounds_up.set(false);
        } else if !is_repeat && stats.count_miss(&MEDIUM_POLICY) {
            self.grow(self.medium(class), class.size(), &MEDIUM_POLICY);
        }
    }

    #[inline(never)]
    fn grow(&self, bin: CacheBin, size: usize, policy: &GrowthPolicy) {
        let old = bin.capacity();
        let new = (2 * old).max(policy.initial_capacity);
        let bytes = self.capacity_bytes.get() + (new - old) * size;
        let thread_bytes = TOTAL_CACHE_BYTES / THREAD_COUNT.get().max(1);
        let fits = new <= policy.max_capacity
            && new * size <= policy.max_bytes.max(2 * size)
            && bytes <= thread_bytes.clamp(THREAD_CACHE_BYTES.start, THREAD_CACHE_BYTES.end);
        // A small class cannot be served from a bin of capacity 0.
        let is_required = old == 0 && SizeClass::from_size(size).is_some();
        if (fits || is_required)
            && let Some(entries) = self.storage.allocate(new)
        {
            // SAFETY: `entries` is unused storage for `new` entries, which is more than the bin holds.
            unsafe { bin.move_to(entries, new) };
            self.capacity_bytes.set(bytes);
        }
    }

    /// Frees up to `max_count` of the oldest cached blocks of `class` to their slabs.
    #[inline]
    pub fn flush_small(&self, class: SizeClass, max_count: usize) {
        // SAFETY: the bin holds free blocks of `class`, and `drain` removes them.
        self.small(class).drain(max_count, |entries| unsafe { Arena::free_small(class, entries) });
    }

    pub fn flush_medium(&self, class: MediumSizeClass) {
        while let Some(entry) = self.medium(class).pop() {
            // SAFETY: `entry` is a cached extent that `pop` has removed from the bin.
            unsafe { Arena::free_extent(entry) };
        }
    }

    pub fn flush(&self) {
        self.remote_buffer.flush();
        SizeClass::iter().for_each(|class| self.flush_small(class, usize::MAX));
        MediumSizeClass::iter().for_each(|class| self.flush_medium(class));
    }

    /// Returns the total size of the cached blocks. Medium blocks count as their class size.
    pub fn count_cached_bytes(&self) -> usize {
        let small: usize = SizeClass::iter().map(|class| self.small(class).len() * class.size()).sum();
        small + MediumSizeClass::iter().map(|class| self.medium(class).len() * class.size()).sum::<usize>()
    }

    /// Resets every bin to capacity 0. Blocks that were not flushed are leaked.
    pub fn reset(&self) {
        SizeClass::iter().for_each(|class| self.fast_limits.disable(class));
        self.remote_buffer.clear();
        self.small.clear();
        self.medium.clear();
        self.capacity_bytes.set(0);
        // SAFETY: every bin has been cleared, so none refers to the storage.
        unsafe { self.storage.reset() };
    }
}

impl super::ThreadHeap {
    /// Records a miss and returns the number of blocks to transfer: the capacity after a miss of the same kind,
    /// otherwise half, so that both pushes and pops can follow.
    #[inline(always)]
    pub(super) fn record_small_miss(&self, class: SizeClass, miss: Miss) -> usize {
        let (bin, stats) = (self.caches.small(class), &self.caches.small_stats[class]);
        let is_repeat = stats.last_miss.replace(miss) == miss;
        let can_grow = bin.capacity() < SMALL_POLICY.max_capacity;
        if can_grow && (stats.count_miss(&SMALL_POLICY) || bin.capacity() == 0) {
            self.caches.grow(bin, class.size(), &SMALL_POLICY);
            // The bin's storage may have moved.
            self.update_fast_limits(core::iter::once(class));
        }
        if is_repeat { bin.capacity() } else { bin.capacity() / 2 }
    }
}
