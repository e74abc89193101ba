//! The allocator's extension points for the tools. The tools also own two block states: sampled and collected.

use core::ops::Range;
use core::sync::atomic::{AtomicU16, Ordering::SeqCst};

use once_cell::race::OnceRef;

use super::counters::Counters;

/// Bits of `FEATURES`, which `tools::mode` names. These two, set alone, have fast paths. Any other value disables them.
pub const FORWARDING: u16 = 1;
pub const SAMPLING: u16 = 2;
static FEATURES: AtomicU16 = AtomicU16::new(0);

#[inline]
pub fn get_features() -> u16 {
    FEATURES.load(SeqCst)
}

/// Sets bits only. `registry::enable_features` also disables the fast paths, so that running threads observe them.
pub(super) fn enable_features(features: u16) {
    FEATURES.fetch_or(features, SeqCst);
}

/// Clears the bits in `features`. Each thread enables its fast paths again at its next call.
pub fn disable_features(features: u16) {
    FEATURES.fetch_and(!features, SeqCst);
}

/// Called under an arena's lock with a range that holds no block and is about to be purged.
pub static ON_PURGE: OnceRef<unsafe fn(Range<usize>)> = OnceRef::new();

/// Called with a heap's counters, which occupy a whole page, before a thread uses them. Returns true if it has
/// replaced the page with a shared mapping.
pub static SHARE_COUNTERS: OnceRef<unsafe fn(&Counters) -> bool> = OnceRef::new();

/// Indexes the words that each thread heap reserves for the tools. Each is initially 0.
#[derive(Clone, Copy)]
pub enum HeapSlot {
    Recorder,
    Unwinder,
    CollectedBytes,
}

/// The words that each pagemap leaf reserves for the tools: one for the leaf, and one for each of its chunks.
#[repr(C)]
pub struct LeafSlots<const CHUNK_COUNT: usize> {
    pub chunks: [core::sync::atomic::AtomicUsize; CHUNK_COUNT],
    pub leaf: crate::util::RelaxedUsize,
}
