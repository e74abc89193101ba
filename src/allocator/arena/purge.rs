//! Applies the purge policy: purges from the arena, or the mapping cache, with the most dirty bytes.

use core::sync::atomic::{AtomicBool, Ordering::AcqRel};

use super::{Arena, iter};
use crate::allocator::large;
use crate::allocator::page_heap::purge_policy::{self, FRAGMENT_THRESHOLD, PURGE_POLICY};
use crate::sys::mutex::LockUnlessForking;
use crate::util::RelaxedUsize;

/// Purges the dirty memory above the retention limit. The caller holds no lock.
#[inline(never)]
pub fn purge_excess() {
    // A thread that finds the lock held sets `IS_REQUESTED` and does not wait. Every access is a
    // read-modify-write, so the thread that clears the flag sees the usage published before it was set,
    // and a thread that sets it after the holder's last check finds the lock free.
    static IS_REQUESTED: AtomicBool = AtomicBool::new(false);
    IS_REQUESTED.swap(true, AcqRel);
    while let Some(mut policy) = PURGE_POLICY.try_lock() {
        IS_REQUESTED.swap(false, AcqRel);
        let excess = policy.compute_purge_target(iter().len());
        let purged_bytes = purge_largest(excess.dirty_bytes, |arena| &arena.dirty_bytes, FRAGMENT_THRESHOLD)
            + purge_largest(excess.fragment_bytes, |arena| &arena.fragment_bytes, 0);
        policy.record_overshoot(purged_bytes.saturating_sub(excess.dirty_bytes + excess.fragment_bytes));
        purge_policy::update_peak_resident();
        drop(policy);
        if !IS_REQUESTED.fetch_or(false, AcqRel) {
            return;
        }
    }
}

/// Purges about `target_bytes` in extents of at least `min_len` bytes, and returns the bytes purged.
fn purge_largest(target_bytes: usize, get_counter: fn(&Arena) -> &RelaxedUsize, min_len: usize) -> usize {
    let mut purged_bytes = 0;
    while purged_bytes < target_bytes {
        let Some(arena) = iter().max_by_key(|arena| get_counter(arena).get()) else { break };
        let step_bytes = if min_len > 0 && large::get_dirty_bytes() > get_counter(arena).get() {
            large::purge(target_bytes - purged_bytes)
        } else {
            arena.with_locked_state(|inner| {
                inner.slabs.metadata.purge();
                inner.extents.purge(target_bytes - purged_bytes, min_len)
            })
        };
        if step_bytes == 0 {
            break;
        }
        purged_bytes += step_bytes;
    }
    purged_bytes
}

/// Purges and unmaps all free memory, and returns the number of bytes purged.
pub fn trim() -> usize {
    let trim_arena = |arena: &Arena| {
        let inner = &mut *arena.inner.lock_unless_forking()?;
        inner.free_queue_to_slabs();
        inner.slabs.trim(&mut inner.extents, true);
        inner.slabs.metadata.purge();
        let purged = inner.extents.purge(usize::MAX, 0);
        inner.extents.unmap_clean();
        arena.publish_usage(inner);
        Some(purged)
    };
    large::purge(usize::MAX) + iter().filter_map(trim_arena).sum::<usize>()
}
