//! Call counters. Each heap has one set, with a single writer, which outlives the heap's thread.

use core::ops::Deref;

use jmalloc_format::counters::{CallKind, Counter, CounterTable, SizeBucket, TABLE_LEN};

use super::size_class::{MAX_SMALL_SIZE, MIN_ALIGN, SLAB_SIZE, SizeClass};
use crate::util::RelaxedUsize;

// The CLI derives live bytes and fragmentation from the constants in `jmalloc_format`.
const _: () = assert!(
    MIN_ALIGN == jmalloc_format::SIZE_CLASS_STEP
        && MAX_SMALL_SIZE == jmalloc_format::MAX_SMALL_SIZE
        && SLAB_SIZE == jmalloc_format::SLAB_SIZE
);

impl Counter for RelaxedUsize {
    #[inline(always)]
    fn load(&self) -> usize {
        self.get()
    }
}

/// The writer's side of a `CounterTable`.
#[repr(transparent)]
pub struct Counters(CounterTable<RelaxedUsize>);

impl Deref for Counters {
    type Target = CounterTable<RelaxedUsize>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Counters {
    pub const fn new() -> Self {
        Self(CounterTable([const { RelaxedUsize::new(0) }; TABLE_LEN]))
    }

    pub fn get_class_count(&self, kind: CallKind, class: SizeClass) -> usize {
        self.counter(kind, SizeBucket::from_class_index(class.index())).get()
    }

    /// Counts a call that allocates or frees a small block and replaces none. Returns the updated counter.
    #[inline(always)]
    pub fn record_small(&self, kind: CallKind, class: SizeClass) -> &RelaxedUsize {
        let counter = self.counter(kind, SizeBucket::from_class_index(class.index()));
        counter.increment();
        if kind == CallKind::Realloc {
            self.byte_adjustment().add(class.size());
        }
        counter
    }

    /// Counts a call other than `realloc` for a block that is not in a slab. Returns the new count.
    #[inline(always)]
    pub fn record_large(&self, kind: CallKind, size: usize) -> usize {
        self.byte_adjustment().add(if kind == CallKind::Free { size.wrapping_neg() } else { size });
        self.counter(kind, SizeBucket::from_large_size(size)).add(1)
    }

    /// Counts a call that allocates, frees or replaces a block. A size of 0 means no block.
    #[inline(always)]
    pub fn record_call(&self, kind: CallKind, old_size: usize, new_size: usize) {
        match (kind, SizeClass::from_size(old_size | new_size)) {
            (CallKind::Realloc, _) => {
                self.record_realloc(SizeBucket::from_size(new_size), old_size, new_size)
            }
            (_, Some(class)) => _ = self.record_small(kind, class),
            (_, None) => _ = self.record_large(kind, old_size | new_size),
        }
    }

    #[inline(always)]
    pub fn record_realloc(&self, bucket: SizeBucket, old_size: usize, new_size: usize) {
        if old_size != new_size {
            self.byte_adjustment().add(new_size.wrapping_sub(old_size));
        }
        self.counter(CallKind::Realloc, bucket).add(1);
    }

    /// Counts `realloc(block, 0)`, which frees the block.
    pub fn record_realloc_to_zero(&self, old_size: usize) {
        self.record_realloc(SizeBucket::ZERO_SIZE, old_size, 0);
    }

    /// Counts a call that the system backend served, by its requested size.
    #[inline(always)]
    pub fn record_forwarded(&self, kind: CallKind, size: usize) {
        self.counter(kind, SizeBucket::from_size(size.max(1))).increment();
    }

    pub fn record_failure(&self, kind: CallKind) {
        self.counter(kind, SizeBucket::FAILED).add(1);
    }

    /// Undoes `record_failure` for a call that is about to be retried.
    pub fn retract_failure(&self, kind: CallKind) {
        self.counter(kind, SizeBucket::FAILED).add(usize::MAX);
    }

    fn as_slice(&self) -> &[RelaxedUsize] {
        &self.0.0
    }

    #[inline(never)]
    pub fn add(&self, other: &Self) {
        for (sum, counter) in self.as_slice().iter().zip(other.as_slice()) {
            sum.add(counter.get());
        }
    }

    /// Resets the call counts to those of `snapshot`, and preserves `net_bytes`.
    #[inline(never)]
    pub fn restore_calls(&self, snapshot: &Self) {
        let net_bytes = self.net_bytes();
        for (counter, saved) in self.as_slice().iter().zip(snapshot.as_slice()) {
            if counter.get() != saved.get() {
                counter.set(saved.get());
            }
        }
        self.byte_adjustment().add(net_bytes.wrapping_sub(self.net_bytes()));
    }

    /// Zeroes the call counts and sets `net_bytes`. Redundant stores are skipped, so clean pages stay clean.
    pub fn reset(&self, net_bytes: usize) {
        for counter in self.as_slice().iter().filter(|counter| counter.get() != 0) {
            counter.set(0);
        }
        if net_bytes != 0 {
            self.byte_adjustment().set(net_bytes);
        }
    }
}
