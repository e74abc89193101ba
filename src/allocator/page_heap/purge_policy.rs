//! Decides how many dirty (free but resident) bytes to purge, that is, to return to the kernel.
//!
//! Purging lowers RSS, but reusing purged memory costs page faults. There is no purge thread. Each arena, and the
//! mapping cache, publishes its `Usage` to process-wide totals; the allocating or freeing thread then calls
//! `compute_purge_target`, and `arena::purge` purges that much from whichever holds the most. Two rules apply:
//! - **Proportional.** Dirty bytes are limited to a constant, plus a fraction of the active bytes, plus a bonus.
//!   This is enforced on free, since an idle program makes no later call. Fragments have a separate, higher limit.
//! - **Peak.** When a commit raises resident bytes above their peak, dirty bytes beyond a tolerance are purged.
//!
//! Each rule's `RetentionBonus` starts at 0, grows when memory is committed after the rule has purged (a refault),
//! and decays with time. So memory used once is purged, and memory reused in a loop stays resident.
//! `M_TRIM_THRESHOLD` replaces both rules with a fixed limit; otherwise `address_limit` also caps the dirty bytes.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::address_limit;
use crate::sys::mutex::{Mutex, Rank, new_mutex};
use crate::sys::{self, mmap::HUGE_PAGE};
use crate::util::{KIB, MIB, RelaxedUsize};

/// A dirty extent shorter than this is a fragment. Purging one costs a system call and splits a huge page, and it
/// often coalesces into a longer extent soon, so fragments have a separate limit.
pub const FRAGMENT_THRESHOLD: usize = HUGE_PAGE;

const BASE_DIRTY_BYTES: usize = 8 * MIB;
const DIRTY_DIVISOR: usize = 4;
const BASE_FRAGMENT_BYTES: usize = 16 * MIB;
const FRAGMENT_DIVISOR: usize = 2;
const PEAK_DIVISOR: usize = 32;
/// Maximum retention bonus of the proportional rule, unless half the active bytes is more.
const MAX_PROPORTIONAL_BONUS: usize = 160 * MIB;
const MAX_FRAGMENT_RETENTION: usize = 128 * MIB;
/// Retention bonuses decay by a quarter in each period.
const DECAY_PERIOD_MS: usize = 1000;
/// A `Usage` is published to `TOTALS` once a counter has changed by this many bytes.
const PUBLISH_THRESHOLD_BYTES: usize = 256 * KIB;

/// Byte counters of one arena, or of all dedicated mappings.
#[derive(Clone, Copy)]
pub struct Usage {
    /// In extents and mappings that are not free.
    pub active_bytes: usize,
    /// In dirty extents other than fragments, and in cached mappings.
    pub dirty_bytes: usize,
    /// In dirty extents shorter than `FRAGMENT_THRESHOLD`.
    pub fragment_bytes: usize,
    /// In blocks that the program or a thread's cache holds.
    pub allocated_bytes: usize,
    /// Maximum of `allocated_bytes` since the last `publish`.
    pub peak_allocated_bytes: usize,
    /// Converted from clean to dirty, or newly mapped, since the last `publish`.
    pub committed_bytes: usize,
    /// The part of `committed_bytes` below the arena's highest committed address.
    pub recommitted_bytes: usize,
}

impl Usage {
    pub const ZERO: Self = Self {
        active_bytes: 0,
        dirty_bytes: 0,
        fragment_bytes: 0,
        allocated_bytes: 0,
        peak_allocated_bytes: 0,
        committed_bytes: 0,
        recommitted_bytes: 0,
    };

    /// Returns an upper bound on resident bytes: it includes allocated pages that were never accessed.
    pub fn resident_bytes(&self) -> usize {
        self.active_bytes + self.dirty_bytes + self.fragment_bytes
    }

    #[inline(always)]
    pub fn record_allocated(&mut self, bytes: usize) {
        self.allocated_bytes += bytes;
        self.peak_allocated_bytes = self.peak_allocated_bytes.max(self.allocated_bytes);
    }

    /// Returns true if a counter differs from `published` by at least `PUBLISH_THRESHOLD_BYTES`.
    #[inline(always)]
    pub fn should_publish(&self, published: &Self) -> bool {
        let delta = self.dirty_bytes.abs_diff(published.dirty_bytes)
            | self.fragment_bytes.abs_diff(published.fragment_bytes)
            | self.allocated_bytes.abs_diff(published.allocated_bytes)
            | self.committed_bytes;
        delta >= PUBLISH_THRESHOLD_BYTES
    }

    /// Adds the changes since `published` to `TOTALS`, and updates `published`.
    #[cold]
    pub fn publish(&mut self, published: &mut Self) {
        TOTALS.active.add_shared(self.active_bytes.wrapping_sub(published.active_bytes));
        TOTALS.dirty.add_shared(self.dirty_bytes.wrapping_sub(published.dirty_bytes));
        TOTALS.fragments.add_shared(self.fragment_bytes.wrapping_sub(published.fragment_bytes));
        let allocated =
            TOTALS.allocated.add_shared(self.allocated_bytes.wrapping_sub(published.allocated_bytes));
        let peak_allocated = allocated + self.peak_allocated_bytes.saturating_sub(self.allocated_bytes);
        TOTALS.peak_allocated.update_max_shared(peak_allocated);
        TOTALS.committed.add_shared(self.committed_bytes);
        TOTALS.recommitted.add_shared(self.recommitted_bytes);
        (self.peak_allocated_bytes, self.committed_bytes, self.recommitted_bytes) =
            (self.allocated_bytes, 0, 0);
        *published = *self;
    }
}

#[repr(align(64))]
struct Totals {
    active: RelaxedUsize,
    dirty: RelaxedUsize,
    fragments: RelaxedUsize,
    allocated: RelaxedUsize,
    peak_allocated: RelaxedUsize,
    committed: RelaxedUsize,
    recommitted: RelaxedUsize,
    peak_resident: RelaxedUsize,
}

static TOTALS: Totals = {
    let [active, dirty, fragments, allocated, peak_allocated, committed, recommitted, peak_resident] =
        [const { RelaxedUsize::new(0) }; 8];
    Totals { active, dirty, fragments, allocated, peak_allocated, committed, recommitted, peak_resident }
};

/// Returns the published process-wide counters. `committed_bytes` and `recommitted_bytes` are cumulative.
pub fn get_totals() -> Usage {
    Usage {
        active_bytes: TOTALS.active.get(),
        dirty_bytes: TOTALS.dirty.get(),
        fragment_bytes: TOTALS.fragments.get(),
        allocated_bytes: TOTALS.allocated.get(),
        peak_allocated_bytes: TOTALS.peak_allocated.get(),
        committed_bytes: TOTALS.committed.get(),
        recommitted_bytes: TOTALS.recommitted.get(),
    }
}

pub fn get_peak_resident_bytes() -> usize {
    TOTALS.peak_resident.get().max(get_totals().resident_bytes())
}

/// Called after purging, so that the peak excludes the purged bytes.
pub fn update_peak_resident() {
    TOTALS.peak_resident.update_max_shared(get_totals().resident_bytes());
}

pub fn reset_peaks() {
    TOTALS.peak_allocated.set(TOTALS.allocated.get());
    TOTALS.peak_resident.set(get_totals().resident_bytes());
}

/// The extra dirty bytes that a rule retains because earlier purges caused refaults.
struct RetentionBonus {
    bytes: usize,
    /// Purged by the rule, and not yet committed again.
    purged_bytes: usize,
    last_total_committed: usize,
}

impl RetentionBonus {
    const ZERO: Self = Self { bytes: 0, purged_bytes: 0, last_total_committed: 0 };

    /// Raises the limit by 1.25 times the purged bytes that were committed again, up to `max_bytes`. Returns true if
    /// `total_committed` has increased since the last call.
    fn update(&mut self, total_committed: usize, max_bytes: usize) -> bool {
        let committed_delta = total_committed.saturating_sub(self.last_total_committed);
        let refaulted_bytes = committed_delta.min(self.purged_bytes);
        self.last_total_committed += committed_delta;
        self.purged_bytes -= refaulted_bytes;
        // The extra quarter keeps a slightly larger next cycle from being purged entirely.
        self.bytes = (self.bytes + refaulted_bytes + refaulted_bytes / 4).min(max_bytes);
        committed_delta > 0
    }

    fn decay(&mut self) {
        self.bytes -= self.bytes / 4;
        self.purged_bytes -= self.purged_bytes / 4;
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct PurgeTarget {
    pub dirty_bytes: usize,
    pub fragment_bytes: usize,
}

pub struct PurgePolicy {
    proportional: RetentionBonus,
    peak: RetentionBonus,
    /// Bytes purged by the proportional rule since the last commit.
    purged_since_growth: usize,
    /// Extra limit for fragments: the recent maximum of active bytes, capped and decaying.
    fragment_retention: usize,
    last_decay_ms: usize,
    /// `M_TRIM_THRESHOLD`, which replaces both rules.
    pub fixed_limit: Option<usize>,
}

pub static PURGE_POLICY: Mutex<PurgePolicy> = new_mutex(Rank::PurgePolicy, PurgePolicy::new());

static IS_PURGING_DISABLED: AtomicBool = AtomicBool::new(false);

/// Applies `M_TRIM_THRESHOLD`. A limit beyond what `mallopt` can express turns purging off.
pub fn set_fixed_limit(bytes: usize) {
    PURGE_POLICY.lock().fixed_limit = Some(bytes);
    IS_PURGING_DISABLED.store(bytes >= i32::MAX as usize, Relaxed);
}

#[inline(always)]
pub fn is_purging_disabled() -> bool {
    IS_PURGING_DISABLED.load(Relaxed)
}

/// Returns true if the dirty bytes exceed the proportional rule's base limits, so that decay alone can make a purge due.
pub fn exceeds_base_limits() -> bool {
    let usage = get_totals();
    usage.dirty_bytes > BASE_DIRTY_BYTES + usage.active_bytes / DIRTY_DIVISOR
        || usage.fragment_bytes > BASE_FRAGMENT_BYTES + usage.active_bytes / FRAGMENT_DIVISOR
}

impl PurgePolicy {
    const fn new() -> Self {
        Self {
            proportional: RetentionBonus::ZERO,
            peak: RetentionBonus::ZERO,
            purged_since_growth: 0,
            fragment_retention: 0,
            last_decay_ms: 0,
            fixed_limit: None,
        }
    }

    /// Returns the bytes to purge now. `arena_count` is the number of arenas in use.
    pub fn compute_purge_target(&mut self, arena_count: usize) -> PurgeTarget {
        let (usage, peak_bytes) = (get_totals(), TOTALS.peak_resident.get());
        // A process that has always been small has no retention to decay, so it avoids faulting in the clock's code.
        let now_ms = if peak_bytes.max(usage.resident_bytes()) < HUGE_PAGE { 0 } else { sys::now_ms() };
        self.compute_target(usage, peak_bytes, arena_count, now_ms)
    }

    /// Records `bytes` purged beyond the target by rounding to whole chunks, since they can refault too.
    pub fn record_overshoot(&mut self, bytes: usize) {
        if self.purged_since_growth > 0 {
            self.proportional.purged_bytes += bytes;
        }
    }

    fn compute_target(
        &mut self,
        usage: Usage,
        peak: usize,
        arena_count: usize,
        now_ms: usize,
    ) -> PurgeTarget {
        if let Some(limit) = self.fixed_limit {
            let fragment_excess = usage.fragment_bytes.saturating_sub(limit);
            let dirty_excess = usage.dirty_bytes.saturating_sub(limit.saturating_sub(usage.fragment_bytes));
            return PurgeTarget { dirty_bytes: dirty_excess, fragment_bytes: fragment_excess };
        }
        self.decay(now_ms);
        let max_bonus = MAX_PROPORTIONAL_BONUS.max(usage.active_bytes / 2);
        let has_grown = self.proportional.update(usage.committed_bytes, max_bonus);
        self.peak.update(usage.recommitted_bytes, usage.active_bytes / 2);
        if has_grown {
            self.purged_since_growth = 0;
        }
        let mut target = self.compute_proportional_target(&usage);
        if has_grown {
            // Each arena may have committed most of a huge page that it has not allocated yet.
            let tolerance = arena_count * HUGE_PAGE + usage.active_bytes / PEAK_DIVISOR + self.peak.bytes;
            let above_peak = usage.resident_bytes().saturating_sub(peak);
            let excess = above_peak.min(usage.dirty_bytes.saturating_sub(tolerance));
            self.peak.purged_bytes += excess;
            target.dirty_bytes = target.dirty_bytes.max(excess);
        }
        let max_dirty = address_limit::get_max_dirty_bytes();
        target.dirty_bytes = target.dirty_bytes.max(usage.dirty_bytes.saturating_sub(max_dirty));
        target.fragment_bytes = target.fragment_bytes.max(usage.fragment_bytes.saturating_sub(max_dirty));
        target
    }

    fn compute_proportional_target(&mut self, usage: &Usage) -> PurgeTarget {
        let active_bytes = usage.active_bytes;
        // If the heap shrinks by far more than the retention bonus, retention would avoid few of the refaults.
        if self.purged_since_growth > self.proportional.bytes / 2 + active_bytes {
            (self.proportional.bytes, self.fragment_retention) = (0, 0);
        } else {
            self.fragment_retention = self.fragment_retention.max(active_bytes.min(MAX_FRAGMENT_RETENTION));
        }
        // Purging to a quarter below the limit makes purges few and large.
        let excess = |bytes: usize, limit: usize| if bytes > limit { bytes - limit + limit / 4 } else { 0 };
        let dirty_limit = BASE_DIRTY_BYTES + active_bytes / DIRTY_DIVISOR + self.proportional.bytes;
        let dirty_excess = excess(usage.dirty_bytes, dirty_limit);
        let retention = self.proportional.bytes.max(self.fragment_retention);
        let fragment_excess =
            excess(usage.fragment_bytes, BASE_FRAGMENT_BYTES + active_bytes / FRAGMENT_DIVISOR + retention);
        self.proportional.purged_bytes += dirty_excess + fragment_excess;
        self.purged_since_growth += dirty_excess + fragment_excess;
        PurgeTarget { dirty_bytes: dirty_excess, fragment_bytes: fragment_excess }
    }

    fn decay(&mut self, now_ms: usize) {
        const MAX_DECAY_PERIODS: usize = 100;
        let period_count = now_ms.saturating_sub(self.last_decay_ms) / DECAY_PERIOD_MS;
        self.last_decay_ms += period_count * DECAY_PERIOD_MS;
        for _ in 0..period_count.min(MAX_DECAY_PERIODS) {
            self.proportional.decay();
            self.peak.decay();
            self.fragment_retention -= self.fragment_retention / 4;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulates a process that allocates and frees 1 MiB at a time, and purges what the policy requests.
    struct Process {
        policy: PurgePolicy,
        usage: Usage,
        peak_bytes: usize,
        now_ms: usize,
    }

    impl Process {
        fn new() -> Self {
            Self { policy: PurgePolicy::new(), usage: Usage::ZERO, peak_bytes: 0, now_ms: 0 }
        }

        fn purge(&mut self) {
            let target = self.policy.compute_target(self.usage, self.peak_bytes, 1, self.now_ms).dirty_bytes;
            let purged = target.next_multiple_of(2 * HUGE_PAGE).min(self.usage.dirty_bytes);
            self.policy.record_overshoot(purged - target);
            self.usage.dirty_bytes -= purged;
            self.peak_bytes = self.peak_bytes.max(self.usage.resident_bytes());
        }

        fn allocate(&mut self, mib: usize, reuses_dirty: bool) {
            for _ in 0..mib {
                let reused = if reuses_dirty { self.usage.dirty_bytes.min(MIB) } else { 0 };
                self.usage.dirty_bytes -= reused;
                self.usage.committed_bytes += MIB - reused;
                self.usage.active_bytes += MIB;
                self.purge();
            }
        }

        fn free(&mut self, mib: usize) {
            for _ in 0..mib {
                self.usage.active_bytes -= MIB;
                self.usage.dirty_bytes += MIB;
                self.purge();
            }
        }

        /// Allocates and frees `mib` MiB, and returns the bytes committed.
        fn run_cycle(&mut self, mib: usize) -> usize {
            let before = self.usage.committed_bytes;
            self.allocate(mib, true);
            self.free(mib);
            self.usage.committed_bytes - before
        }
    }

    #[test]
    fn memory_used_once_is_purged() {
        let mut process = Process::new();
        process.run_cycle(100);
        assert!(process.usage.dirty_bytes <= BASE_DIRTY_BYTES);
    }

    #[test]
    fn reused_memory_is_retained_until_the_limit_decays() {
        let mut process = Process::new();
        let committed_bytes = [100, 100, 100, 110].map(|mib| process.run_cycle(mib));
        assert_eq!(committed_bytes[2..], [0, 10 * MIB]);
        process.now_ms += 30 * DECAY_PERIOD_MS;
        process.purge();
        assert!(process.usage.dirty_bytes <= BASE_DIRTY_BYTES + MIB);
    }

    #[test]
    fn cycle_far_above_max_retention_is_purged_to_the_base_limit() {
        for mib in [256, 1024] {
            let mut process = Process::new();
            for _ in 0..4 {
                process.run_cycle(mib);
                let dirty_bytes = process.usage.dirty_bytes;
                assert!(dirty_bytes <= BASE_DIRTY_BYTES, "{mib} MiB left {dirty_bytes}");
            }
        }
    }

    #[test]
    fn unusable_dirty_memory_is_purged_before_a_new_peak() {
        let mut process = Process::new();
        process.run_cycle(100);
        process.run_cycle(100);
        process.allocate(100, false);
        assert!(process.peak_bytes <= 106 * MIB, "{}", process.peak_bytes);
    }
}
