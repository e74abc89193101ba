//! Exponential backoff from transparent huge pages (THP) after a slow huge page fault.
//!
//! A huge page fault usually costs a tenth of the base page faults that it replaces, but several times more than they
//! do if the kernel must compact memory, or a hypervisor has reclaimed the guest's free huge pages. A wrong decision
//! costs only time, so the state is shared without a lock.

use core::ops::Range;

use crate::sys::{self, mmap::HUGE_PAGE};
use crate::util::RelaxedUsize;

/// About twice the time to fault in a chunk as base pages.
const SLOW_FAULT_NS: u64 = 1_200_000;
/// Chunks committed without THP after a slow fault. Each further slow fault multiplies the count by 4.
const MIN_BACKOFF_CHUNKS: usize = 4;
const MAX_BACKOFF_CHUNKS: usize = 128;

static REMAINING_CHUNKS: RelaxedUsize = RelaxedUsize::new(0);
static BACKOFF_CHUNKS: RelaxedUsize = RelaxedUsize::new(0);

/// Disables THP for the process. Called in guard page mode, where most pages are guards.
pub fn disable_thp() {
    REMAINING_CHUNKS.set(usize::MAX);
}

/// Calls `advise` to enable THP for `chunks`, or to disable it during a backoff or if the first fault is slow.
///
/// # Safety
/// The caller owns `chunks`, which is chunk-aligned, all zero and not yet in use.
pub unsafe fn try_enable_thp(chunks: Range<usize>, advise: impl Fn(Range<usize>, bool)) {
    let (remaining, chunk_count) = (REMAINING_CHUNKS.get(), chunks.len() / HUGE_PAGE);
    REMAINING_CHUNKS.set(remaining.saturating_sub(chunk_count));
    // A short backoff must not disable THP for a longer block, which may live until the process exits.
    let is_enabled = remaining < chunk_count.max(1);
    advise(chunks.clone(), is_enabled);
    // SAFETY: `chunks` is not empty, so the caller owns its first chunk, which is zero and unused.
    if is_enabled && chunk_count > 0 && unsafe { probe_slow_fault(chunks.start) } {
        advise(chunks, false);
    }
}

/// Faults in `chunk`, which has THP enabled, and updates the backoff. Returns true if the fault was slow.
///
/// # Safety
/// The caller owns `chunk`, which is all zero and not yet in use.
unsafe fn probe_slow_fault(chunk: usize) -> bool {
    let start_ns = sys::now_ns();
    // SAFETY: `chunk` is writable and unused, and its first byte is already zero.
    unsafe { (chunk as *mut u8).write_volatile(0) };
    let is_slow = sys::now_ns() - start_ns > SLOW_FAULT_NS;
    let previous = BACKOFF_CHUNKS.get();
    let next =
        if is_slow { (4 * previous).clamp(MIN_BACKOFF_CHUNKS, MAX_BACKOFF_CHUNKS) } else { previous / 2 };
    BACKOFF_CHUNKS.set(next);
    REMAINING_CHUNKS.set(if is_slow { next } else { 0 });
    is_slow
}
