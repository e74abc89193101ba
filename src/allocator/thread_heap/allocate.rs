//! The allocation slow path: selects a cache bin, an arena extent or a dedicated mapping by size and alignment.

use core::sync::atomic::{Ordering::Release, compiler_fence};

use super::{ThreadHeap, cache::Miss, registry};
use crate::allocator::arena::{self, Arena, purge};
use crate::allocator::block::ExtentBlock;
use crate::allocator::large::{self, Mapping};
use crate::allocator::page_heap::{ExtentRequest, page_usage, prefault, purge_policy};
use crate::allocator::pagemap::tag::{State, Tag};
use crate::allocator::size_class::{
    EXTENT_ALIGNMENT, MAX_MEDIUM_SIZE, MAX_REQUEST_SIZE, MAX_SMALL_SIZE, MIN_ALIGN, MediumSizeClass,
    SizeClass,
};
use crate::allocator::slab::{CachedBlock, OwnerTag, SmallBlock};
use crate::sys::mmap;
use crate::sys::mutex::{ALL_LOCKS, ForkGeneration, get_raw_lock};
use crate::util::{KIB, MIB, align_up, opaque};

/// Below this size, writing zeros is cheaper than `madvise` and the page faults that follow it.
const MIN_DISCARD_SIZE: usize = 2 * page_usage::MIN_TRACKED_BYTES;
/// A larger alignment would waste an arena's address space.
const MAX_ARENA_ALIGN: usize = 2 * MIB;
/// Padding the size to an alignment above a page would waste more than it saves.
const MAX_PADDED_ALIGN: usize = 4 * KIB;

#[derive(Clone, Copy)]
pub struct Request {
    pub size: usize,
    /// A power of two.
    pub align: usize,
    pub zeroed: bool,
}

impl Request {
    #[inline(always)]
    pub fn from_size(size: usize) -> Self {
        Self { size, align: MIN_ALIGN, zeroed: false }
    }

    /// Rounds `size` up to `align`, so that the freed or cached block fits the next request with that alignment.
    #[inline(always)]
    fn pad_to_align(self) -> Self {
        let is_padded =
            EXTENT_ALIGNMENT < self.align && self.align <= MAX_PADDED_ALIGN && self.size <= MAX_MEDIUM_SIZE;
        Self { size: if is_padded { align_up(self.size.max(1), self.align) } else { self.size }, ..self }
    }
}

#[derive(Clone, Copy)]
pub struct Allocation {
    pub address: usize,
    /// The usable length.
    pub len: usize,
}

impl From<Mapping> for Allocation {
    fn from(mapping: Mapping) -> Self {
        Self { address: mapping.start, len: mapping.len }
    }
}

impl ThreadHeap {
    /// Returns a live block, or `None` if the system is out of memory.
    #[inline(always)]
    pub fn allocate(&self, request: Request) -> Option<Allocation> {
        self.allocate_with_state(request, State::Live)
    }

    /// Like `allocate`. If the block is an extent, its tag is set to `state`.
    #[inline(always)]
    pub(super) fn allocate_with_state(&self, request: Request, state: State) -> Option<Allocation> {
        let block = match SizeClass::from_layout(request.size, request.align) {
            Some(class) => self.allocate_small(class)?,
            None => match self.allocate_cached_medium(request.pad_to_align(), state) {
                Some(block) => block,
                None => return self.allocate_uncached(request.pad_to_align(), state),
            },
        };
        if request.zeroed {
            // SAFETY: the block has at least `request.size` bytes, and no other thread has its address.
            unsafe { mmap::zero(block.address..block.address + request.size) };
        }
        Some(block)
    }

    #[inline(always)]
    fn allocate_small(&self, class: SizeClass) -> Option<Allocation> {
        let class = self.caches.select_fallback_class(class);
        match self.pop_small(class) {
            Some(entry) => Some(self.mark_allocated(class, entry)),
            None => self.retry_small(class),
        }
    }

    #[inline(always)]
    fn mark_allocated(&self, class: SizeClass, entry: CachedBlock) -> Allocation {
        // SAFETY: `entry` comes from a small cache bin or a slab, so it is a small block.
        let block = unsafe { SmallBlock::from_entry(entry) };
        Allocation { address: block.mark_live(self.owner_tag.get()), len: class.size() }
    }

    #[cold]
    #[inline(never)]
    fn retry_small(&self, class: SizeClass) -> Option<Allocation> {
        let attempt = |arena| Some(self.mark_allocated(class, allocate_one_block(arena, class)?));
        self.retry_after_trim(attempt, || map_during_fork(Request::from_size(class.size())))
    }

    /// Allocates a zeroed small block that the garbage collector manages.
    #[inline(always)]
    pub fn allocate_collected(&self, class: SizeClass) -> Option<usize> {
        let retry = || self.retry_after_trim(|arena| allocate_one_block(arena, class), || None);
        let entry = self.pop_small(class).or_else(retry)?;
        // Once the block is marked as collected, its address must be in a register, which is a GC root.
        let address = opaque(entry.address);
        // SAFETY: `entry` is a small block of `class.size()` bytes that only this thread can access.
        unsafe {
            let start = address as *mut [u8; MIN_ALIGN];
            match class.size() / MIN_ALIGN {
                1 => start.write_bytes(0, 1),
                2 => start.write_bytes(0, 2),
                count => start.write_bytes(0, count),
            }
            compiler_fence(Release);
            SmallBlock::from_entry(entry).mark_live(OwnerTag::COLLECTED);
        }
        Some(address)
    }

    #[inline(always)]
    fn pop_small(&self, class: SizeClass) -> Option<CachedBlock> {
        let bin = self.caches.small(class);
        bin.pop().or_else(|| self.refill(class).and_then(|()| bin.pop()))
    }

    #[inline(never)]
    fn refill(&self, class: SizeClass) -> Option<()> {
        let batch_len = self.record_small_miss(class, Miss::Empty);
        self.drain_remote_frees();
        if self.caches.small(class).len() > 0 {
            return Some(());
        }
        self.caches.small(class).fill(batch_len, |entries| self.arena().allocate_small(class, entries))
    }

    #[inline(always)]
    fn allocate_cached_medium(&self, request: Request, state: State) -> Option<Allocation> {
        let class = MediumSizeClass::from_size(request.size)
            .filter(|_| !request.zeroed || request.size < MIN_DISCARD_SIZE)?;
        let bin = self.caches.medium(class);
        if request.align > EXTENT_ALIGNMENT {
            bin.move_match_to_top(|entry| entry.address & (request.align - 1) == 0)?;
        }
        let block = self.pop_medium(class, request.size, state);
        if block.is_none() && bin.len() > 0 {
            self.start_rounding_up(class);
        }
        block
    }

    /// Pops the newest cached block of `class`, if it has at least `size` bytes.
    #[inline(always)]
    pub(super) fn pop_medium(&self, class: MediumSizeClass, size: usize, state: State) -> Option<Allocation> {
        let bin = self.caches.medium(class);
        // SAFETY: a medium cache bin holds only extents in the cached state.
        let block = unsafe { ExtentBlock::from_entry(bin.peek()?) };
        let len = block.tag.len_lower_bound();
        if len < size {
            return None;
        }
        bin.pop();
        Some(Allocation { address: block.set_state(state), len })
    }

    /// Medium blocks have their exact size until that causes a cache miss. A program that uses one size per class
    /// has no internal fragmentation, and one that mixes sizes still gets cache hits.
    #[cold]
    fn start_rounding_up(&self, class: MediumSizeClass) {
        self.caches.medium_stats[class.index()].rounds_up.set(true);
        if let Some(entry) = self.caches.medium(class).pop() {
            // SAFETY: `entry` is a cached extent that `pop` has removed from the bin.
            unsafe { Arena::free_extent(entry) };
        }
    }

    #[inline(never)]
    fn allocate_uncached(&self, request: Request, state: State) -> Option<Allocation> {
        if request.size > MAX_REQUEST_SIZE || request.align > MAX_REQUEST_SIZE {
            return None;
        }
        self.allocate_from_arena(self.arena(), request, state).or_else(|| {
            let attempt = move |arena| self.allocate_from_arena(arena, request, state);
            self.retry_after_trim(attempt, move || map_during_fork(request))
        })
    }

    #[inline(always)]
    fn allocate_from_arena(&self, arena: &Arena, request: Request, state: State) -> Option<Allocation> {
        let mut len = Tag::round_len_up(request.size.max(MAX_SMALL_SIZE + 1));
        if large::should_map(len, false) || (request.align > MAX_ARENA_ALIGN && large::is_mapping_allowed()) {
            return allocate_mapping(request);
        }
        if let Some(class) = MediumSizeClass::from_size(len).filter(|_| state != State::HasHeadroom) {
            self.caches.record_medium_miss(class, Miss::Empty);
            if self.caches.medium_stats[class.index()].rounds_up.get() {
                len = class.size();
            }
        }
        let extent = ExtentRequest { len, align: request.align, state };
        if len > MAX_MEDIUM_SIZE && prefault::is_enabled() {
            // Cached blocks must not fragment a real-time program's prefaulted pool and force it to grow.
            arena.coalesce_for(extent, || self.flush_caches());
        }
        let address = match request.zeroed {
            true => allocate_zeroed_extent(arena, extent),
            false if page_usage::predict_always_sparse(len) && !purge_policy::is_purging_disabled() => {
                allocate_sparse_extent(arena, extent)
            }
            false => allocate_extent(arena, extent),
        }?;
        Some(Allocation { address, len })
    }

    /// Retries an allocation that failed for lack of memory, or because `fork` was holding a lock. While another
    /// thread is forking it calls `attempt_without_locks`. Otherwise it trims the heap and tries every arena.
    #[cold]
    #[inline(never)]
    fn retry_after_trim<R>(
        &self,
        attempt: impl Fn(&'static Arena) -> Option<R>,
        attempt_without_locks: impl Fn() -> Option<R>,
    ) -> Option<R> {
        loop {
            let generation = ForkGeneration::load();
            if generation.is_forking() && !get_raw_lock(&ALL_LOCKS).is_held_here() {
                let result = attempt_without_locks();
                if result.is_some() || !generation.wait_for_end() {
                    return result;
                }
                continue;
            }
            let result = attempt(self.arena()).or_else(|| {
                self.trim();
                core::iter::once(self.arena()).chain(arena::iter()).find_map(&attempt)
            });
            if result.is_some() || ForkGeneration::load() == generation {
                return result;
            }
        }
    }

    /// Flushes every thread's cache, then purges and unmaps all free memory. Returns the number of bytes purged.
    pub fn trim(&self) -> usize {
        self.flush_caches();
        registry::flush_other_heaps(self);
        purge::trim()
    }

    pub fn flush_caches(&self) {
        self.caches.flush();
    }
}

/// Allocates one block without using a cache bin, whose storage may be impossible to allocate.
fn allocate_one_block(arena: &'static Arena, class: SizeClass) -> Option<CachedBlock> {
    let mut entries = [CachedBlock { address: 0, state: 0 }];
    arena.allocate_small(class, &mut entries).map(|_| entries[0])
}

/// Allocates a dedicated mapping for a block of any size, which needs none of the locks that `fork` holds.
#[inline(never)]
fn map_during_fork(request: Request) -> Option<Allocation> {
    Mapping::new(request.size.max(1), request.align, false).map(Allocation::from)
}

#[inline(always)]
fn allocate_extent(arena: &Arena, request: ExtentRequest) -> Option<usize> {
    arena.allocate_dirty(request).or_else(|| {
        let dirty = arena.allocate_clean(request, page_usage::predict_dense(request.len, false))?;
        if dirty.len() <= request.len / 2 {
            page_usage::track_block(dirty.start..dirty.start + request.len, false);
        }
        Some(dirty.start)
    })
}

/// Allocates a buffer of which only the start is predicted to be written. Aligned to about their length, such
/// blocks reuse the start addresses of earlier ones, so the pages in between never become resident.
#[inline(never)]
fn allocate_sparse_extent(arena: &Arena, request: ExtentRequest) -> Option<usize> {
    let align = (1 << request.len.ilog2()).min(MAX_ARENA_ALIGN).max(request.align);
    let attempt = |align| allocate_extent(arena, ExtentRequest { align, ..request });
    [align, request.align].into_iter().find_map(attempt)
}

#[inline(never)]
fn allocate_zeroed_extent(arena: &Arena, request: ExtentRequest) -> Option<usize> {
    let is_dense = request.len < MIN_DISCARD_SIZE || page_usage::predict_dense(request.len, true);
    let reused = arena.allocate_dirty(request).map(|address| address..address + request.len);
    let dirty = reused.or_else(|| arena.allocate_clean(request, is_dense))?;
    let address = dirty.start;
    // SAFETY: `dirty` is inside the new block, which only this thread can access.
    unsafe {
        if is_dense || dirty.len() < MIN_DISCARD_SIZE || purge_policy::is_purging_disabled() {
            mmap::zero(dirty);
        } else {
            Arena::discard_pages(dirty);
        }
    }
    page_usage::track_block(address..address + request.len, true);
    Some(address)
}

fn allocate_mapping(Request { size, align, zeroed }: Request) -> Option<Allocation> {
    let (size, is_dense) = (size.max(MAX_SMALL_SIZE + 1), page_usage::predict_dense(size, zeroed));
    let reused = if zeroed && !is_dense { None } else { Mapping::from_cache(size, align, false) };
    let mapping = reused.or_else(|| Mapping::new(size, align, is_dense))?;
    if zeroed && reused.is_some() {
        // SAFETY: the mapping has at least `size` bytes, and only this thread can access it.
        unsafe { mmap::zero(mapping.start..mapping.start + size) };
    }
    if zeroed || reused.is_none() {
        page_usage::track_block(mapping.start..mapping.start + size, zeroed);
    }
    purge::purge_excess();
    Some(mapping.into())
}
