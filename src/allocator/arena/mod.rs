//! Arenas: slabs and extents under one lock.
//!
//! Each thread is assigned an arena, and there are enough that concurrent threads seldom share one.
//! A thread locks it on a cache miss, for an uncached extent, to queue or drain remote frees, and to purge.
//! Only `fork` and heap walks hold two arenas' locks.

pub mod deferred;
pub mod purge;
mod remote_free_queue;
mod refill;

use core::ops::{Range, RangeInclusive};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8};

use super::metadata;
use super::page_heap::{PageHeap, address_limit, purge_policy::Usage};
use super::pagemap::tag::{State, Tag, TagCell, report_concurrent_free};
use super::pagemap::{self, Leaf};
use super::size_class::SizeClass;
use super::slab::{CachedBlock, Slab, SlabLists};
use super::verify_error::{VerifyError, verify_equal};
use crate::sys::mmap;
use crate::sys::mutex::{LockUnlessForking, Mutex, Rank, RawLock, get_raw_lock, new_mutex};
use crate::util::RelaxedUsize;

const MAX_ARENAS: usize = 256;
const ARENAS_PER_CPU: usize = 2;

/// The first arena is static, so that every thread can have one. The others are allocated as threads need them.
static FIRST_ARENA: Arena = Arena::new();
static ARENAS: [AtomicPtr<Arena>; MAX_ARENAS] = {
    let mut arenas = [const { AtomicPtr::new(null_mut()) }; MAX_ARENAS];
    arenas[0] = AtomicPtr::new((&raw const FIRST_ARENA).cast_mut());
    arenas
};
/// The highest arena index in use, and the highest allowed.
static LAST_INDEX: AtomicU8 = AtomicU8::new(0);
static MAX_INDEX: RelaxedUsize = RelaxedUsize::new(0);

/// `remote_queue` is last, so that a single-threaded process touches none of its pages.
#[repr(C)]
pub struct ArenaState {
    pub extents: PageHeap,
    pub slabs: SlabLists,
    published_usage: Usage,
    remote_queue: remote_free_queue::RemoteFreeQueue,
}

#[repr(C, align(128))]
pub struct Arena {
    index: u8,
    /// Set by the arena's own threads when they are active, and cleared by a thread that tries to steal.
    is_active: AtomicBool,
    /// True if `remote_queue` may be non-empty.
    has_remote_frees: AtomicBool,
    /// The usage last published, for choosing an arena without its lock.
    dirty_bytes: RelaxedUsize,
    fragment_bytes: RelaxedUsize,
    inner: Mutex<ArenaState>,
}

pub fn set_cpu_count(cpu_count: usize) {
    MAX_INDEX.set((cpu_count * ARENAS_PER_CPU).clamp(1, MAX_ARENAS) - 1);
}

/// Iterates over the arenas in use.
pub fn iter() -> impl ExactSizeIterator<Item = &'static Arena> {
    (0..usize::from(LAST_INDEX.load(Acquire)) + 1).map(|index| Arena::from_index(index as u8))
}

impl Arena {
    const fn new() -> Self {
        let inner = ArenaState {
            extents: PageHeap::new(),
            slabs: SlabLists::new(),
            published_usage: Usage::ZERO,
            remote_queue: remote_free_queue::RemoteFreeQueue::new(),
        };
        Self {
            index: 0,
            is_active: AtomicBool::new(false),
            has_remote_frees: AtomicBool::new(false),
            dirty_bytes: RelaxedUsize::new(0),
            fragment_bytes: RelaxedUsize::new(0),
            inner: new_mutex(Rank::Arena, inner),
        }
    }

    #[inline(always)]
    pub fn from_index(index: u8) -> &'static Self {
        // SAFETY: an index is published only after `assign_index` has stored its arena, which is never freed.
        unsafe { &*ARENAS[index as usize].load(Relaxed) }
    }

    /// Returns the arena index for the `ordinal`th heap created. Calls do not overlap each other or `fork`.
    pub fn assign_index(ordinal: usize) -> u8 {
        let arena_count = (MAX_INDEX.get() % MAX_ARENAS + 1).min(address_limit::get_max_arena_count());
        let (index, last) = ((ordinal % arena_count) as u8, LAST_INDEX.load(Relaxed));
        if index <= last {
            return index;
        }
        let Some(address) = metadata::allocate(size_of::<Self>(), align_of::<Self>()) else { return last };
        // SAFETY: all zero is `Arena::new()`, and no other thread has seen this memory.
        let arena = unsafe { &mut *(address as *mut Self) };
        if cfg!(debug_assertions) {
            // Only a debug build stores the lock's rank, which is not zero.
            *arena = Self::new();
        }
        arena.index = last + 1;
        arena.inner.lock().extents.arena = last + 1;
        ARENAS[usize::from(last + 1)].store(arena, Relaxed);
        LAST_INDEX.store(last + 1, Release);
        last + 1
    }

    /// Returns the arena that owns `address`, which is in an allocated extent.
    #[inline(always)]
    pub fn from_address(address: usize) -> &'static Self {
        Self::from_index(pagemap::find_owner(address).unwrap_or(0))
    }

    pub fn get_lock(&self) -> &RawLock {
        get_raw_lock(&self.inner)
    }

    /// Marks the arena as active, so that other arenas' threads do not steal from it.
    #[inline(always)]
    pub fn mark_active(&self) {
        self.is_active.store(true, Relaxed);
    }

    fn publish_usage(&self, inner: &mut ArenaState) {
        let usage = &mut inner.extents.usage;
        usage.publish(&mut inner.published_usage);
        self.dirty_bytes.set(usage.dirty_bytes);
        self.fragment_bytes.set(usage.fragment_bytes);
    }

    /// Runs `operation` under the lock, then purges any memory above the retention limit. Returns `None`
    /// without running it if `fork` is holding the lock.
    #[inline(always)]
    fn with_lock<R>(&self, operation: impl FnOnce(&mut ArenaState) -> R) -> Option<R> {
        let mut inner = self.inner.lock_unless_forking()?;
        let result = operation(&mut inner);
        if inner.extents.usage.should_publish(&inner.published_usage) {
            self.publish_usage(&mut inner);
            drop(inner);
            purge::purge_excess();
        }
        Some(result)
    }

    /// Runs `operation` under the lock, then publishes the arena's usage to the process totals.
    pub fn with_locked_state<R>(&self, operation: impl FnOnce(&mut ArenaState) -> R) -> R {
        let inner = &mut *self.inner.lock();
        let result = operation(inner);
        self.publish_usage(inner);
        result
    }

    /// Frees small blocks to their slabs, which may be in different arenas.
    ///
    /// # Safety
    /// `entries` are cached blocks of `class`, which the caller does not access after this call.
    pub unsafe fn free_small(class: SizeClass, mut entries: &[CachedBlock]) {
        while let Some(first) = entries.first() {
            // SAFETY: `entries` are cached blocks of `class` that this thread owns, so each is in a slab.
            let count = unsafe {
                let arena = Self::from_index(Slab::from_address(first.address).arena());
                let freed = arena.with_lock(|inner| inner.slabs.free(&mut inner.extents, class, entries));
                let Some(count) = freed else { return deferred::defer_frees(entries) };
                count
            };
            entries = &entries[count..];
        }
    }

    /// # Safety
    /// The entry is an extent in the cached state, which the caller does not access after this call.
    #[inline]
    pub unsafe fn free_extent(entry: CachedBlock) {
        // SAFETY: the caller owns the extent, so `entry.state` is its tag and no other thread changes that.
        unsafe {
            let len = (*(entry.state as *const TagCell)).get().len();
            let free_extent = |inner: &mut ArenaState| {
                inner.extents.usage.allocated_bytes -= len;
                inner.extents.free_extent(entry.address)
            };
            if Self::from_address(entry.address).with_lock(free_extent).is_none() {
                deferred::defer_frees(&[entry]);
            }
        }
    }

    /// Resizes the block at `start`, whose tag is `tag`, in place to a length in `lens`, and returns that
    /// length. It is `lens.end()` unless the dirty memory after the block ends sooner.
    ///
    /// # Safety
    /// The caller owns the block, and on success accesses nothing beyond the returned length.
    pub unsafe fn resize_extent(
        start: usize,
        tag: Tag,
        lens: RangeInclusive<usize>,
        state: State,
    ) -> Option<usize> {
        Self::from_address(start).with_lock(|ArenaState { extents, .. }| {
            if Leaf::find(start).is_none_or(|leaf| leaf.tag(start).get() != tag) {
                report_concurrent_free(start);
            }
            let (mut available_len, max_len) = (extents.max_size_in_place(start), *lens.end());
            if available_len < max_len && extents.commit_after(start..start + max_len) {
                available_len = max_len;
            }
            let new_len = Tag::round_len_down(available_len.min(max_len));
            if !lens.contains(&new_len) {
                return None;
            }
            // SAFETY: the caller owns the block and accesses only `new_len <= available_len` bytes of it.
            unsafe { extents.resize(start..start + new_len, tag, state) };
            extents.usage.allocated_bytes -= tag.len();
            extents.usage.record_allocated(new_len);
            Some(new_len)
        })?
    }

    /// Zeroes `range` by returning its pages to the kernel.
    ///
    /// # Safety
    /// `range` is within an extent that the caller owns, and its contents are not needed.
    pub unsafe fn discard_pages(range: Range<usize>) {
        // SAFETY: the caller owns the extent that contains `range`, so no other thread accesses those bytes.
        unsafe {
            let arena = Self::from_address(range.start);
            if arena.with_lock(|inner| inner.extents.discard(range.clone())).is_none() {
                mmap::zero(range);
            }
        }
    }

    pub fn verify(&self) -> Result<(), VerifyError> {
        let is_block = |tag: &Tag| matches!(tag.state(), State::Live | State::HasHeadroom | State::Cached);
        self.with_locked_state(|inner| {
            inner.extents.verify()?;
            let blocks = inner.extents.iterate_extents().map(|(_, tag)| tag).filter(is_block);
            let expected = blocks.map(Tag::len).sum::<usize>() + inner.slabs.verify(&inner.extents)?;
            verify_equal("allocated byte count", None, expected, inner.extents.usage.allocated_bytes)
        })
    }
}
