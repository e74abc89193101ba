//! The allocation statistics of a stack, a call site or a whole recording.

use std::ops::AddAssign;

use serde::Serialize;

use crate::text::{format_bytes, format_count};

/// A block that is freed within this time is short-lived.
pub const SHORT_LIVED_NS: u64 = 1_000_000;

#[derive(Clone, Copy, PartialEq, Default, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    /// Allocating calls
    Calls,
    /// Total bytes requested
    #[default]
    Allocated,
    /// Bytes live at the end of the recording
    Live,
    /// Bytes live when the largest process was at its peak
    Peak,
}

impl Metric {
    pub const ALL: [Self; 4] = [Self::Calls, Self::Allocated, Self::Live, Self::Peak];

    pub fn name(self) -> &'static str {
        ["calls", "allocated", "live", "peak"][self as usize]
    }

    pub fn format_value(self, value: f64) -> String {
        if self == Self::Calls { format_count(value.round() as u64) } else { format_bytes(value) }
    }
}

/// In a sampled recording, these are estimates.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct AllocationStats {
    pub calls: f64,
    pub allocated: f64,
    pub live: f64,
    pub peak: f64,
    pub short_lived: f64,
    /// The external fragmentation that is attributed to these blocks, in bytes.
    pub pinned: f64,
}

impl AllocationStats {
    pub fn get(&self, metric: Metric) -> f64 {
        [self.calls, self.allocated, self.live, self.peak][metric as usize]
    }
}

impl AddAssign<&Self> for AllocationStats {
    fn add_assign(&mut self, other: &Self) {
        self.calls += other.calls;
        self.allocated += other.allocated;
        self.live += other.live;
        self.peak += other.peak;
        self.short_lived += other.short_lived;
        self.pinned += other.pinned;
    }
}

impl Serialize for AllocationStats {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let metrics = Metric::ALL.map(|metric| (metric.name(), self.get(metric)));
        let entries = metrics.into_iter().chain([("short_lived", self.short_lived), ("pinned", self.pinned)]);
        serializer.collect_map(entries.map(|(name, value)| (name, value.round() as i64)))
    }
}
