//! Aggregates a recording into statistics for each stack, and details of its largest process.

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use indicatif::{ProgressBar, ProgressStyle};
use jmalloc_format::{recording::STATUS_SNAPSHOT, records::MemoryCategory::ExternalFragmentation};
use serde::Serialize;

use super::metrics::AllocationStats;
use super::process_stream::{BreakdownChoice, ProcessStream};
use super::replay::{ProcessHeap, Replay};
use super::stacks::Stacks;
use super::symbols;
use crate::recording::{Recording, SYMBOL_STREAM};

/// A recording with fewer bytes of events loads too quickly to need a progress bar.
const MIN_PROGRESS_BYTES: u64 = 16 << 20;

#[derive(Serialize)]
pub struct ProcessRow {
    pub pid: u64,
    pub command: Vec<String>,
    pub calls: u64,
    pub peak: u64,
}

pub struct Profile {
    /// The sampling interval, or 0 if every call was recorded.
    pub interval: u64,
    pub is_complete: bool,
    pub is_snapshot: bool,
    pub notices: Vec<String>,
    pub events: u64,
    pub seconds: f64,
    pub stacks: Stacks,
    pub by_stack: Vec<AllocationStats>,
    pub by_size: Vec<f64>,
    pub total: AllocationStats,
    pub processes: Vec<ProcessRow>,
    /// The process with the highest peak.
    pub largest: ProcessStream,
    pub largest_heap: ProcessHeap,
}

impl Profile {
    /// With `pid`, only that process is included.
    pub fn load(recording: &Recording, pid: Option<u64>, choice: BreakdownChoice) -> Result<Self> {
        let profile = Self::from_recording(recording, pid, choice);
        profile.with_context(|| format!("cannot read {}", recording.name))
    }

    fn from_recording(recording: &Recording, pid: Option<u64>, choice: BreakdownChoice) -> Result<Self> {
        let (info, numbers) = (recording.header.info, recording.process_numbers());
        let len = numbers.iter().map(|&number| recording.event_bytes(number)).sum();
        let progress = if len < MIN_PROGRESS_BYTES { ProgressBar::hidden() } else { ProgressBar::new(len) };
        let style = ProgressStyle::with_template("reading {wide_bar} {percent}%")?;
        let progress = progress.with_style(style).with_finish(indicatif::ProgressFinish::AndClear);

        let mut replay = Replay::new(info.interval);
        replay.stacks.read_definitions(recording.cursor(SYMBOL_STREAM))?;
        let (mut rows, mut largest) = (IndexMap::new(), None::<(ProcessStream, ProcessHeap)>);
        let (mut root_has_exited, mut end_time) = (false, 0);
        for number in numbers {
            let process = ProcessStream::load(recording, number, choice)?;
            root_has_exited |= process.is_exited_root(recording);
            if pid.is_some_and(|pid| pid != process.pid) {
                continue;
            }
            let breakdown = process.breakdown.as_ref();
            let heap = replay.replay_process(recording, number, breakdown, &progress)?;
            end_time = end_time.max(process.resident.end_time()).max(heap.series.end_time());
            let new = || ProcessRow { pid: process.pid, command: Vec::new(), calls: 0, peak: 0 };
            let row = rows.entry((process.pid, process.start_ticks)).or_insert_with(new);
            row.command.clone_from(&process.command);
            row.calls = row.calls.saturating_add(heap.calls.round() as u64);
            row.peak = row.peak.max(heap.peak as u64);
            if largest.as_ref().is_none_or(|(_, best)| heap.peak >= best.peak) {
                largest = Some((process, heap));
            }
        }
        progress.finish_and_clear();
        if let (Some(pid), None) = (pid, &largest) {
            bail!("it has no process {pid}");
        }
        // A recording that is truncated before its first process has an empty profile.
        let (largest, heap) = largest.unwrap_or_default();
        let Replay { mut stacks, mut by_stack, by_size, events, .. } = replay;
        for &(stack, bytes) in &heap.at_peak {
            by_stack[stack as usize].peak = bytes;
        }
        // The breakdown has the exact total, so the samples only apportion it.
        let exact = largest.breakdown.as_ref().map_or(0, |breakdown| breakdown.get(ExternalFragmentation));
        let estimate = heap.pinned.values().sum::<f64>().max(1.0);
        let scale = if info.interval == 0 { 1.0 } else { exact as f64 / estimate };
        for (&stack, bytes) in &heap.pinned {
            by_stack[stack as usize].pinned = bytes * scale;
        }
        let mut total = AllocationStats::default();
        for stats in &by_stack {
            total += stats;
        }

        let incomplete_reason = recording.incomplete_reason(root_has_exited);
        let mut notices: Vec<_> =
            incomplete_reason.iter().map(|reason| format!("incomplete: {reason}")).collect();
        let locations = stacks.used_locations();
        notices.extend(symbols::symbolize_locations(&mut stacks, locations));

        Ok(Self {
            interval: info.interval,
            is_complete: incomplete_reason.is_none(),
            is_snapshot: recording.header.status == STATUS_SNAPSHOT,
            seconds: end_time as f64 / 1e9,
            processes: rows.into_values().collect(),
            largest_heap: heap,
            notices,
            events,
            stacks,
            by_stack,
            by_size,
            total,
            largest,
        })
    }

    /// Iterates over the stacks that allocated, with their statistics.
    pub fn used_stacks(&self) -> impl Iterator<Item = (u32, &AllocationStats)> {
        (0..).zip(&self.by_stack).filter(|(_, stats)| stats.calls > 0.0)
    }

    /// Returns the prefix of a value that is estimated from samples.
    pub fn estimate_prefix(&self) -> &'static str {
        if self.interval == 0 { "" } else { "~" }
    }
}
