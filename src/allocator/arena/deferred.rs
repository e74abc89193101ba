//! Blocks that were freed while `fork` held their arena's lock. They return to it when the fork finishes.

use super::Arena;
use crate::allocator::slab::{CachedBlock, Slab};
use crate::sys::collections::MmapVec;
use crate::sys::mutex::{ForkGeneration, Mutex, Rank, get_raw_lock, new_mutex};

static DEFERRED_FREES: Mutex<MmapVec<CachedBlock>> = new_mutex(Rank::DeferredFrees, MmapVec::new());

/// Queues blocks for `drain`. If the queue cannot grow, waits for the fork instead.
///
/// # Safety
/// The entries are small blocks or extents in the cached state, which the caller does not access after this call.
#[cold]
#[inline(never)]
pub unsafe fn defer_frees(entries: &[CachedBlock]) {
    for &entry in entries {
        if DEFERRED_FREES.lock().push(entry).is_none() {
            while ForkGeneration::load().is_forking() && !ForkGeneration::load().wait_for_end() {}
            // SAFETY: the entry is a cached block that is in no queue.
            unsafe { free_to_arena(entry) };
        }
    }
    // The forking thread may have drained the queue before these were added.
    if !ForkGeneration::load().is_forking() {
        drain();
    }
}

#[inline(never)]
pub fn drain() {
    let entries = core::mem::replace(&mut *DEFERRED_FREES.lock(), MmapVec::new());
    for &entry in entries.iter() {
        // SAFETY: the queue held this cached block, and no longer does.
        unsafe { free_to_arena(entry) };
    }
}

/// # Safety
/// `entry` is a cached small block or extent that is in no queue, and is not accessed after this call.
unsafe fn free_to_arena(entry: CachedBlock) {
    // SAFETY: the entry is a cached block, of the kind that the pagemap records.
    unsafe {
        match Slab::find(entry.address) {
            Some(slab) => Arena::free_small(slab.class(), &[entry]),
            None => Arena::free_extent(entry),
        }
    }
}

/// Abandons the queue if the fork interrupted an update, like the caches of the threads that the child lacks.
///
/// # Safety
/// The calling thread is the only one.
pub unsafe fn reset_in_child() {
    // SAFETY: there is no other thread, and a half-updated queue is replaced without being read.
    if unsafe { get_raw_lock(&DEFERRED_FREES).reset_in_child() } {
        core::mem::forget(core::mem::replace(&mut *DEFERRED_FREES.lock(), MmapVec::new()));
    }
}
