//! Iteration over all slabs, blocks and metadata, with every heap lock held.

use core::ops::Range;

use super::large::cache::MAPPING_CACHE;
use super::metadata::{self, METADATA};
use super::page_heap::{PageHeap, page_usage, purge_policy::PURGE_POLICY};
use super::pagemap::{self, flat_table, tag::State};
use super::slab::Slab;
use super::thread_heap::registry::{self, REGISTRY, SHARED_HEAP_LOCK};
use super::{arena, large};
use crate::sys::mutex::{ALL_LOCKS, RawLock, get_raw_lock};
use crate::util::address_range;

/// The locks that protect slabs, extents and heaps, apart from the arenas', in the order in which they nest.
fn get_outer_locks() -> [&'static RawLock; 3] {
    [get_raw_lock(&REGISTRY), get_raw_lock(&PURGE_POLICY), get_raw_lock(&MAPPING_CACHE)]
}

pub fn pin_locks(is_for_fork: bool) {
    for lock in get_outer_locks() {
        lock.pin(is_for_fork);
    }
    arena::iter().for_each(|arena| arena.get_lock().pin(is_for_fork));
}

/// # Safety
/// This thread has called `pin_locks`, and holds no guard.
pub unsafe fn unpin_locks() {
    // SAFETY: the registry's lock, which is released last, has kept the number of arenas the same.
    unsafe {
        arena::iter().for_each(|arena| arena.get_lock().unpin());
        for lock in get_outer_locks() {
            lock.unpin();
        }
    }
}

pub enum HeapItem {
    Slab(Slab),
    /// A live block that is in no slab.
    Block(Range<usize>),
}

/// Returns the first slab or live block at or after `address`, and the end of its extent.
fn find_next_item(page_heap: &PageHeap, mut address: usize) -> Option<(HeapItem, usize)> {
    loop {
        let (range, tag) = page_heap.find_next_extent(address).filter(|(range, _)| !range.is_empty())?;
        match (tag.state(), Slab::find(range.start)) {
            (State::Slab, Some(slab)) => return Some((HeapItem::Slab(slab), range.end)),
            (State::Live | State::HasHeadroom, _) => {
                return Some((HeapItem::Block(range.start..range.start + tag.len()), range.end));
            }
            _ => address = range.end,
        }
    }
}

/// While this guard exists, only its thread can create or destroy a slab, extent or heap.
/// Other threads can still use their caches.
pub struct AllLocksGuard(Option<&'static RawLock>);

impl AllLocksGuard {
    /// Returns `None` in a signal or fork handler that has interrupted the allocator.
    /// `extra_lock` is also held, and nests just outside the registry's lock.
    pub fn acquire(extra_lock: Option<&'static RawLock>) -> Option<Self> {
        let outer = [get_raw_lock(&ALL_LOCKS), get_raw_lock(&SHARED_HEAP_LOCK)].into_iter().chain(extra_lock);
        let inner = get_outer_locks().into_iter().chain(arena::iter().map(arena::Arena::get_lock));
        if outer.clone().chain(inner).chain([get_raw_lock(&METADATA)]).any(RawLock::is_held_here) {
            return None;
        }
        outer.for_each(|lock| lock.pin(false));
        pin_locks(false);
        get_raw_lock(&METADATA).pin(false);
        Some(Self(extra_lock))
    }

    pub fn for_each_item(&self, mut visit: impl FnMut(HeapItem)) {
        for arena in arena::iter() {
            // The next item is found before each visit, since the visitor may free the current one.
            let mut next = arena.with_locked_state(|state| find_next_item(&state.extents, 0));
            while let Some((item, end)) = next {
                next = arena.with_locked_state(|state| find_next_item(&state.extents, end));
                visit(item);
            }
        }
        if large::get_mapping_count() > 0 {
            pagemap::iterate_mappings().map(HeapItem::Block).for_each(visit);
        }
    }

    /// Calls `visit` with every range of the allocator's memory except mapped blocks, in unspecified order.
    pub fn for_each_internal_range(&self, mut visit: impl FnMut(Range<usize>)) {
        metadata::iterate_ranges().for_each(&mut visit);
        pagemap::iterate_mapped_chunks().for_each(|(chunk, _)| visit(chunk));
        for arena in arena::iter() {
            visit(address_range(arena));
            visit(arena.with_locked_state(|inner| inner.extents.node_range()));
        }
        // The variables that hold addresses in the heap, since they may lie among the program's own.
        let variables =
            [address_range(&registry::SHARED), page_usage::get_static_range(), large::get_static_range()];
        let ranges = variables.into_iter().chain([flat_table::get_table_range()]);
        ranges.chain(large::get_cached_ranges()).for_each(visit);
    }
}

impl Drop for AllLocksGuard {
    fn drop(&mut self) {
        let outer = [get_raw_lock(&SHARED_HEAP_LOCK), get_raw_lock(&ALL_LOCKS)];
        // SAFETY: `acquire` pinned these locks on this thread.
        unsafe {
            get_raw_lock(&METADATA).unpin();
            unpin_locks();
            self.0.into_iter().chain(outer).for_each(|lock| lock.unpin());
        }
    }
}
