//! The lock order. A thread that holds a lock takes only locks of a later rank; debug builds assert that.

/// `fork` pins the ranks marked P. The child resets those marked R, whose data tolerates an interrupted update.
#[derive(Clone, Copy, Debug)]
pub enum Rank {
    Config,
    Marker,           // P
    AllLocks,         // P
    SharedHeap,       // R
    RssStream,        // P
    Hooks,            // P
    FaultInjection,   // P
    ReportDirectory,  // P
    StackDepot,       // P
    Quarantine,       // P
    GuardPages,       // R
    Registry,         // P
    CrossThreadFlush, // Held only inside `Registry`.
    PurgePolicy,      // P
    MappingCache,     // P
    Arena,            // P
    FlatTable,        // Held only inside `Arena`.
    DeferredFrees,    // R
    Metadata,         // R
    CounterFile,      // R
    RecordingFile,    // R
    Output,           // R
    SymbolRedirect,   // R
    SigsegvAction,
}

#[cfg(debug_assertions)]
impl Rank {
    /// Records that this thread is taking a lock of this rank. `is_ordered` is false where waiting cannot deadlock.
    pub(super) fn record_acquire(self, is_ordered: bool) {
        use super::tls::{self, Slot};
        let held_ranks = tls::get(Slot::HeldRanks);
        let is_allowed = !is_ordered || held_ranks >> self as u32 <= 1;
        assert!(is_allowed, "locking {self:?} with ranks {held_ranks:#b} held");
        tls::set(Slot::HeldRanks, held_ranks | 1 << self as u32);
    }

    pub(super) fn record_release(self) {
        use super::tls::{self, Slot};
        tls::set(Slot::HeldRanks, tls::get(Slot::HeldRanks) & !(1 << self as u32));
    }
}
