//! Replays a process's events in time order, in memory proportional to its live blocks and its stacks.

use anyhow::Result;
use indicatif::ProgressBar;
use jmalloc_format::{MAX_SMALL_SIZE, SLAB_SIZE, recording::StreamId};
use rustc_hash::FxHashMap;

use super::metrics::{AllocationStats, SHORT_LIVED_NS};
use super::process_stream::Breakdown;
use super::series::Series;
use super::stacks::{Stacks, translate_id};
use crate::recording::Recording;
use crate::recording::events::{Event, EventKind, for_each_event};

#[derive(Clone, Copy)]
struct Block {
    time: u64,
    size: u64,
    padding: u32,
    stack: u32,
}

/// A stack's live bytes in this process, now and at the process's peak. `at_peak` is updated lazily when
/// `now` changes, so that a new peak takes constant time.
#[derive(Clone, Copy, Default)]
struct LiveBytes {
    now: f64,
    at_peak: f64,
    /// The value of `ProcessHeap::peak_epoch` when `now` last changed, or 0 if it has not changed.
    epoch: u64,
}

/// The state of one process during its replay, and the results afterwards.
#[derive(Default)]
pub struct ProcessHeap {
    blocks: FxHashMap<u64, Block>,
    live: f64,
    peak_epoch: u64,
    pub calls: f64,
    pub peak: f64,
    pub series: Series,
    /// Each stack that has allocated, and its live bytes at the peak.
    pub at_peak: Vec<(u32, f64)>,
    /// The external fragmentation attributed to each stack.
    pub pinned: FxHashMap<u32, f64>,
    /// The totals of the blocks that are live at the time of the breakdown.
    pub requested_bytes: f64,
    pub usable_bytes: f64,
}

/// The totals over all processes.
#[derive(Default)]
pub struct Replay {
    interval: f64,
    pub stacks: Stacks,
    pub by_stack: Vec<AllocationStats>,
    /// Calls by `ceil(log2(size))`.
    pub by_size: Vec<f64>,
    pub events: u64,
    /// Scratch space that is reused between processes.
    live_by_stack: Vec<LiveBytes>,
}

impl Replay {
    pub fn new(interval: u64) -> Self {
        Self { interval: interval as f64, by_size: vec![0.0; u64::BITS as usize + 1], ..Self::default() }
    }

    /// Returns the blocks and bytes that a sample represents. The bytes are rounded, so that sums are exact.
    #[inline(always)]
    fn estimate_weight(&self, block: &Block) -> (f64, f64) {
        if self.interval == 0.0 {
            return (1.0, block.size as f64);
        }
        let usable = (block.size as f64 + f64::from(block.padding)).max(1.0);
        let blocks = -1.0 / (-usable / self.interval).exp_m1();
        (blocks, (blocks * block.size as f64).round())
    }

    #[inline(always)]
    fn add_live_bytes(&mut self, heap: &mut ProcessHeap, stack: u32, bytes: f64) {
        let live_bytes = &mut self.live_by_stack[stack as usize];
        if live_bytes.epoch != heap.peak_epoch {
            if live_bytes.epoch == 0 {
                heap.at_peak.push((stack, 0.0));
            }
            (live_bytes.at_peak, live_bytes.epoch) = (live_bytes.now, heap.peak_epoch);
        }
        live_bytes.now += bytes;
        heap.live += bytes;
    }

    #[inline(always)]
    fn apply_event(&mut self, heap: &mut ProcessHeap, event: Event, stack_map: &[u32]) {
        let Event { time, address, kind } = event;
        self.events += 1;
        let EventKind::Allocate { size, padding, stack } = kind else {
            // An unknown block was not sampled, or was inherited through `fork`.
            if let Some(block) = heap.blocks.remove(&address) {
                self.record_free(heap, &block, time);
            }
            return heap.series.add(time, heap.live);
        };
        let padding = padding.try_into().unwrap_or(u32::MAX);
        let block = Block { time, size, padding, stack: translate_id(stack_map, stack) };
        if let Some(replaced) = heap.blocks.insert(address, block) {
            self.record_free(heap, &replaced, time);
        }
        let (blocks, bytes) = self.estimate_weight(&block);
        self.add_live_bytes(heap, block.stack, bytes);
        let stats = &mut self.by_stack[block.stack as usize];
        stats.calls += blocks;
        stats.allocated += bytes;
        heap.calls += blocks;
        self.by_size[(u64::BITS - size.saturating_sub(1).leading_zeros()) as usize] += blocks;
        if heap.live > heap.peak {
            (heap.peak, heap.peak_epoch) = (heap.live, heap.peak_epoch + 1);
        }
        heap.series.add(time, heap.live);
    }

    #[inline(always)]
    fn record_free(&mut self, heap: &mut ProcessHeap, block: &Block, time: u64) {
        let (blocks, bytes) = self.estimate_weight(block);
        self.add_live_bytes(heap, block.stack, -bytes);
        if time.saturating_sub(block.time) < SHORT_LIVED_NS {
            self.by_stack[block.stack as usize].short_lived += blocks;
        }
    }

    /// Attributes the external fragmentation in `breakdown` to the stacks of the blocks that are live now.
    fn attribute_fragmentation(&self, heap: &mut ProcessHeap, breakdown: &Breakdown) {
        for (&address, block) in &heap.blocks {
            let (usable, (blocks, bytes)) =
                (block.size.saturating_add(block.padding.into()), self.estimate_weight(block));
            heap.requested_bytes += bytes;
            heap.usable_bytes += blocks * usable as f64;
            let key =
                if usable <= MAX_SMALL_SIZE as u64 { address - address % SLAB_SIZE as u64 } else { address };
            if let Some(&pinned) = breakdown.fragmentation.get(&key) {
                *heap.pinned.entry(block.stack).or_default() += blocks * pinned as f64;
            }
        }
    }

    /// `number` is the process's number in `recording`.
    pub fn replay_process(
        &mut self,
        recording: &Recording,
        number: u32,
        mut breakdown: Option<&Breakdown>,
        progress: &ProgressBar,
    ) -> Result<ProcessHeap> {
        let mut stack_maps = Vec::new();
        for id in recording.event_streams(number) {
            let definitions = recording.cursor(StreamId { stream: id.stream - 1, ..id });
            stack_maps.push(self.stacks.read_definitions(definitions)?);
        }
        self.by_stack.resize(self.stacks.len(), AllocationStats::default());
        self.live_by_stack.resize(self.stacks.len(), LiveBytes::default());
        let mut heap = ProcessHeap { peak_epoch: 1, ..ProcessHeap::default() };
        for_each_event(recording, number, progress, |heap_index, event| {
            if let Some(breakdown) = breakdown.take_if(|breakdown| breakdown.time < event.time) {
                self.attribute_fragmentation(&mut heap, breakdown);
            }
            self.apply_event(&mut heap, event, &stack_maps[heap_index]);
            Ok(())
        })?;
        if let Some(breakdown) = breakdown {
            self.attribute_fragmentation(&mut heap, breakdown);
        }
        for (stack, at_peak) in &mut heap.at_peak {
            let bytes = std::mem::take(&mut self.live_by_stack[*stack as usize]);
            self.by_stack[*stack as usize].live += bytes.now;
            *at_peak = if bytes.epoch == heap.peak_epoch { bytes.at_peak } else { bytes.now };
        }
        Ok(ProcessHeap { blocks: FxHashMap::default(), ..heap })
    }
}
