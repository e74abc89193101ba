//! Lets `malloc_trim` flush the caches of other threads, which may be asleep and never call the allocator again.
//!
//! The owner of a heap takes no lock and executes no fence. The protocol is asymmetric:
//!
//! 1. The flusher disables the heap's fast paths and marks the flush as running, then fences every thread.
//! 2. The owner sets `is_in_slow_path` around each slow path, and waits there while a flush is running.
//! 3. The flusher skips a heap whose owner is in a slow path. In any other, at most one push or pop per cache bin
//!    is in flight, at the top. It frees the entries below that, and records how many.
//! 4. At its next slow path, the owner removes those entries from its bins.

use core::ops::Deref;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, compiler_fence};

use super::{ThreadHeap, dispatch_mode::DispatchMode};
use crate::allocator::arena::Arena;
use crate::allocator::size_class::{MediumSizeClass, PerSizeClass, SizeClass};
use crate::sys::barrier;
use crate::sys::mutex::{Mutex, Rank, new_mutex};

/// Values of `CrossThreadFlush::phase`.
const IDLE: u8 = 0;
const RUNNING: u8 = 1;
const FINISHED: u8 = 2;

/// Held throughout a flush, for owners to wait on.
static FLUSH_LOCK: Mutex<()> = new_mutex(Rank::CrossThreadFlush, ());

pub struct CrossThreadFlush {
    is_in_slow_path: AtomicBool,
    phase: AtomicU8,
    /// The number of oldest entries in each small bin that the flusher has freed and the owner must remove.
    flushed_counts: PerSizeClass<AtomicU16>,
}

impl CrossThreadFlush {
    pub const fn new() -> Self {
        let flushed_counts = PerSizeClass([const { AtomicU16::new(0) }; SizeClass::COUNT]);
        Self { is_in_slow_path: AtomicBool::new(false), phase: AtomicU8::new(IDLE), flushed_counts }
    }
}

/// Gives a heap's owner exclusive use of its caches.
pub struct HeapGuard<'a> {
    heap: &'a ThreadHeap,
    is_nested: bool,
}

impl Deref for HeapGuard<'_> {
    type Target = ThreadHeap;

    #[inline(always)]
    fn deref(&self) -> &ThreadHeap {
        self.heap
    }
}

impl Drop for HeapGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.heap.cross_thread_flush.is_in_slow_path.store(self.is_nested, Release);
    }
}

impl ThreadHeap {
    #[inline(always)]
    fn mark_slow_path(&self, is_nested: bool) -> HeapGuard<'_> {
        self.cross_thread_flush.is_in_slow_path.store(true, Relaxed);
        // Pairs with `barrier::fence_all_threads` in `flush_heaps`.
        compiler_fence(SeqCst);
        HeapGuard { heap: self, is_nested }
    }

    /// Enters a slow path if the fast paths are enabled, which implies that no flush is running or finished.
    #[inline(always)]
    pub(super) fn enter_if_direct(&self) -> Option<HeapGuard<'_>> {
        if self.dispatch_mode() != DispatchMode::Direct {
            return None;
        }
        let guard = self.mark_slow_path(false);
        (self.dispatch_mode() == DispatchMode::Direct).then_some(guard)
    }

    /// Enters a slow path. Only the owner calls this.
    #[inline(always)]
    pub(super) fn enter(&self) -> HeapGuard<'_> {
        let guard = self.mark_slow_path(self.cross_thread_flush.is_in_slow_path.load(Relaxed));
        if self.cross_thread_flush.phase.load(Acquire) != IDLE && !guard.is_nested {
            self.wait_for_flush();
        }
        guard
    }

    #[cold]
    #[inline(never)]
    fn wait_for_flush(&self) {
        while self.cross_thread_flush.phase.load(Acquire) == RUNNING {
            drop(FLUSH_LOCK.lock());
        }
        self.remove_flushed_entries();
    }

    /// Completes any earlier flush. The caller is in a slow path, or holds the registry's lock.
    fn remove_flushed_entries(&self) {
        for class in SizeClass::iter() {
            let flushed_count = self.cross_thread_flush.flushed_counts[class].swap(0, Relaxed);
            self.caches.small(class).drain(flushed_count.into(), |_| {});
        }
        let _ = self.cross_thread_flush.phase.compare_exchange(FINISHED, IDLE, Relaxed, Relaxed);
    }

    /// Prepares the heap of an exited thread for the next one. The caller holds the registry's lock.
    pub(super) fn reset_flush_state(&self) {
        self.cross_thread_flush.is_in_slow_path.store(false, Relaxed);
        if self.cross_thread_flush.phase.load(Relaxed) != IDLE {
            self.remove_flushed_entries();
        }
    }

    /// Returns true if a flush would free a block. The owner may be running, so the result is a hint.
    fn has_flushable_blocks(&self) -> bool {
        let min_len = |class| 1 + usize::from(self.cross_thread_flush.flushed_counts[class].load(Relaxed));
        SizeClass::iter().any(|class| self.caches.small(class).len() > min_len(class))
            || MediumSizeClass::iter().any(|class| self.caches.medium(class).len() > 0)
            || !self.caches.remote_buffer.is_empty()
    }

    /// # Safety
    /// The flush is running, and every thread has been fenced since the fast paths were disabled.
    unsafe fn flush_remotely(&self) {
        // An owner that was in a slow path during the fence may since have enabled its fast paths and left.
        if self.cross_thread_flush.is_in_slow_path.load(Acquire) || !self.are_fast_paths_disabled() {
            return;
        }
        self.caches.remote_buffer.flush();
        MediumSizeClass::iter().for_each(|class| self.caches.flush_medium(class));
        for class in SizeClass::iter() {
            let flushed_count = &self.cross_thread_flush.flushed_counts[class];
            // SAFETY: the owner can access only the top entry. Those below it are cached blocks of `class`, and
            // `flushed_count` prevents their reuse.
            unsafe {
                let bin = self.caches.small(class);
                let entries = bin.get_entries_below_top();
                if let Some(unflushed) = entries.get(flushed_count.load(Relaxed).into()..) {
                    Arena::free_small(class, unflushed);
                    flushed_count.store(entries.len() as u16, Relaxed);
                }
            }
        }
    }
}

/// Flushes heaps that belong to other threads. The caller holds the registry's lock.
pub(super) fn flush_heaps<'a, I: Iterator<Item = &'a ThreadHeap>>(iterate_heaps: impl Fn() -> I) {
    // Loom cannot model a fence on other threads.
    if cfg!(all(test, loom)) {
        return;
    }
    let _guard = FLUSH_LOCK.lock();
    let mut has_candidates = false;
    for heap in iterate_heaps().filter(|heap| heap.has_flushable_blocks()) {
        heap.cross_thread_flush.phase.swap(RUNNING, SeqCst);
        heap.disable_fast_paths();
        has_candidates = true;
    }
    let is_fenced = has_candidates && barrier::fence_all_threads();
    for heap in iterate_heaps().filter(|heap| heap.cross_thread_flush.phase.load(Relaxed) == RUNNING) {
        if is_fenced {
            // SAFETY: the phase was set and the fast paths were disabled before the fence.
            unsafe { heap.flush_remotely() };
        }
        heap.cross_thread_flush.phase.store(FINISHED, Release);
    }
}
