//! Enables and disables a heap's fast paths, so that a disabled feature adds no instruction to them.
//!
//! The fast paths compare a bin's top with `FastPathLimits`, a copy of its bounds. Any thread may disable the limits,
//! so that the bin appears both empty and full; only the owner enables them. A thread that sets a feature bit then
//! disables every heap, and an owner reads the bits again after enabling, so one always observes the other.

use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::fence;

use jmalloc_format::counters::CallKind;

use super::{ThreadHeap, cache_bin::MAINTENANCE_PERIOD};
use crate::allocator::{extension, size_class::SizeClass};

/// The paths that a thread's calls take.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum DispatchMode {
    /// Every fast path is disabled.
    Instrumented,
    Direct,
    /// Calls are only counted and forwarded to the system backend.
    Forwarding,
    /// The small-block fast paths are enabled up to the next sample, and the others are disabled.
    Sampling,
}

impl DispatchMode {
    /// Returns the fastest mode that the enabled features allow.
    #[inline]
    fn select() -> Self {
        match extension::get_features() {
            0 => Self::Direct,
            extension::FORWARDING => Self::Forwarding,
            extension::SAMPLING => Self::Sampling,
            _ => Self::Instrumented,
        }
    }
}

impl ThreadHeap {
    #[inline(always)]
    pub(super) fn dispatch_mode(&self) -> DispatchMode {
        // SAFETY: the field only ever holds a `DispatchMode`.
        unsafe { core::mem::transmute(self.dispatch_mode.load(Relaxed)) }
    }

    /// Stores the mode last, so an owner that is concurrently enabling its limits enables them all again.
    pub(super) fn disable_fast_paths(&self) {
        SizeClass::iter().for_each(|class| self.caches.fast_limits.disable(class));
        self.dispatch_mode.store(DispatchMode::Instrumented as u8, Release);
    }

    pub(super) fn are_fast_paths_disabled(&self) -> bool {
        self.dispatch_mode() == DispatchMode::Instrumented
            && SizeClass::iter().all(|class| self.caches.fast_limits.is_disabled(class))
    }

    /// Switches to the fastest mode that the enabled features allow. Only the owner calls this.
    #[inline]
    pub fn update_dispatch_mode(&self) {
        let mode = DispatchMode::select();
        if mode != DispatchMode::Instrumented && mode != self.dispatch_mode() {
            self.dispatch_mode.store(mode as u8, Relaxed);
            self.update_fast_limits(SizeClass::iter());
        }
    }

    /// Updates the fast-path limits for the next sample, after a slow path has counted a block of `len` bytes.
    #[inline]
    pub fn update_sampling_limits(&self, len: usize) {
        let Some(class) = SizeClass::from_size(len) else { return };
        let is_sample_distant = |bin| {
            self.caches.fast_limits.has_full_depth(class, bin)
                && self.count_until_sample(class) >= bin.len() + MAINTENANCE_PERIOD
        };
        if self.dispatch_mode() == DispatchMode::Sampling && !is_sample_distant(self.caches.small(class)) {
            self.update_fast_limits(core::iter::once(class));
        }
    }

    /// Recomputes the limits of `classes` from their bins, whose storage may have moved. Only the owner calls this.
    #[inline(never)]
    pub(super) fn update_fast_limits(&self, classes: impl Iterator<Item = SizeClass>) {
        let (mode, fast_limits) = (self.dispatch_mode(), &self.caches.fast_limits);
        for class in classes {
            let bin = self.caches.small(class);
            match mode {
                DispatchMode::Direct => fast_limits.enable(class, bin, usize::MAX),
                DispatchMode::Sampling => {
                    // Each allocation pops a block that is in the bin now, or one that is freed before the next
                    // maintenance. The pop depth and `max_frees` therefore sum to `max_pops`.
                    let max_pops = self.count_until_sample(class);
                    let max_frees =
                        max_pops.saturating_sub(bin.len()).max(max_pops / 2).min(MAINTENANCE_PERIOD - 1);
                    fast_limits.enable(class, bin, max_pops - max_frees);
                    let free_count = self.counters().get_class_count(CallKind::Free, class);
                    fast_limits.schedule_maintenance(class, free_count + max_frees + 1);
                }
                _ => fast_limits.disable(class),
            }
        }
        fence(SeqCst);
        if mode != DispatchMode::Instrumented && mode != DispatchMode::select() {
            self.disable_fast_paths();
        }
    }
}
