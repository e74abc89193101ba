//! The data of `jmalloc report`, which is also its JSON.

use jmalloc_format::records::MemoryCategory as Category;
use serde::Serialize;

use crate::analysis::metrics::{AllocationStats, Metric};
use crate::analysis::process_stream::Breakdown;
use crate::analysis::profile::{ProcessRow, Profile};
use crate::analysis::sites::{Site, make_key_function};
use crate::text::{format_bytes, format_bytes_compact, format_process_count};

/// One memory breakdown of the largest process. The categories sum to `total`. The field names are JSON keys:
/// `rounding` is internal fragmentation, `pinned` is external fragmentation, and `returnable` is purgeable.
#[derive(Serialize)]
pub struct Resident {
    pid: u64,
    seconds: f64,
    at_exit: bool,
    pub total: u64,
    live: u64,
    rounding: u64,
    pinned: u64,
    returnable: u64,
    metadata: u64,
    code: u64,
    data: u64,
    stacks: u64,
    other: u64,
}

impl Resident {
    fn new(profile: &Profile, breakdown: &Breakdown) -> Self {
        let (heap, usable) = (&profile.largest_heap, breakdown.get(Category::Live));
        let fraction = if heap.usable_bytes > 0.0 { heap.requested_bytes / heap.usable_bytes } else { 1.0 };
        let live = ((usable as f64 * fraction).round() as u64).min(usable);
        Self {
            pid: profile.largest.pid,
            seconds: breakdown.time as f64 / 1e9,
            at_exit: breakdown.at_exit,
            total: breakdown.resident(),
            live,
            rounding: (usable - live).saturating_add(breakdown.get(Category::InternalFragmentation)),
            pinned: breakdown.get(Category::ExternalFragmentation),
            returnable: breakdown.get(Category::Purgeable),
            metadata: breakdown.get(Category::Metadata),
            code: breakdown.get(Category::Code),
            data: breakdown.get(Category::Data),
            stacks: breakdown.get(Category::Stacks),
            other: breakdown.get(Category::Other),
        }
    }

    pub fn heading(&self) -> String {
        let time = if self.at_exit { "at exit".into() } else { format!("at {:.2} s", self.seconds) };
        format!("Resident memory of pid {} {time}: {}", self.pid, format_bytes(self.total as f64))
    }

    /// Returns each category's name, bytes and description. The first two are apportioned by the samples.
    pub fn rows(&self) -> [(&'static str, u64, String); 6] {
        let non_heap =
            [("code", self.code), ("data", self.data), ("stacks", self.stacks), ("other", self.other)];
        let non_heap_total = non_heap.iter().fold(0, |sum, &(_, bytes)| bytes.saturating_add(sum));
        let non_heap_details =
            non_heap.map(|(name, bytes)| format!("{name} {}", format_bytes_compact(bytes))).join(", ");
        [
            ("live data", self.live, "requested bytes of live blocks".into()),
            ("rounding", self.rounding, "internal fragmentation".into()),
            ("pinned", self.pinned, "external fragmentation: free, next to live blocks".into()),
            ("returnable", self.returnable, "purgeable: free, and retained for reuse".into()),
            ("metadata", self.metadata, "allocator and profiler tables".into()),
            ("not heap", non_heap_total, non_heap_details),
        ]
    }
}

#[derive(Serialize)]
pub struct SizeBucket {
    pub up_to: u64,
    pub calls: u64,
}

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(skip)]
    pub profile: &'a Profile,
    complete: bool,
    pub notices: &'a [String],
    estimated: bool,
    sample_interval: u64,
    events: u64,
    seconds: f64,
    pub metric: Metric,
    pub totals: AllocationStats,
    /// Ranked by `metric`.
    sites: Vec<Site<'a>>,
    pub resident: Option<Resident>,
    pub sizes: Vec<SizeBucket>,
    processes: &'a [ProcessRow],
}

impl<'a> Report<'a> {
    pub fn new(profile: &'a Profile, metric: Metric, depth: usize) -> Self {
        let mut sites: Vec<_> =
            profile.group_sites(depth, make_key_function(|frame| frame)).into_values().collect();
        sites.sort_by(|a, b| b.stats.get(metric).total_cmp(&a.stats.get(metric)));
        let bucket = |(bits, &calls): (u32, &f64)| SizeBucket {
            up_to: 1u64.checked_shl(bits).unwrap_or(u64::MAX),
            calls: calls.round() as u64,
        };
        Self {
            profile,
            complete: profile.is_complete,
            notices: &profile.notices,
            estimated: profile.interval != 0,
            sample_interval: profile.interval,
            events: profile.events,
            seconds: profile.seconds,
            metric,
            totals: profile.total,
            sites,
            resident: profile.largest.breakdown.as_ref().map(|breakdown| Resident::new(profile, breakdown)),
            sizes: (0..).zip(&profile.by_size).map(bucket).filter(|bucket| bucket.calls > 0).collect(),
            processes: &profile.processes,
        }
    }

    /// Returns up to `max_count` sites for which `value` is nonzero, in descending order of it.
    pub fn top_sites(&self, max_count: usize, value: impl Fn(&AllocationStats) -> f64) -> Vec<&Site<'a>> {
        let mut sites: Vec<_> = self.sites.iter().filter(|site| value(&site.stats) >= 0.5).collect();
        sites.sort_by(|a, b| value(&b.stats).total_cmp(&value(&a.stats)));
        sites.truncate(max_count);
        sites
    }

    /// Describes the recording's duration, processes and sampling.
    pub fn describe_recording(&self) -> String {
        let prefix = if self.profile.is_snapshot { "snapshot at " } else { "" };
        let processes = format_process_count(self.processes.len() as u64);
        let scope = format!("{prefix}{:.2} s, {processes}", self.seconds);
        if self.sample_interval == 0 {
            return format!("{scope}, every call recorded");
        }
        let interval = format_bytes(self.sample_interval as f64);
        format!("{scope}, a sample every {interval}; ~ marks an estimate")
    }
}
