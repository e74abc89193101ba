//! The interface that a trace is replayed against, and the timed replay.

use std::arch::asm;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::progress::Progress;
use super::trace::{Call, Operation, Workload};

pub const NULL: usize = 0;
/// A trace is replayed repeatedly for at least this long, and the fastest replay is reported.
const MIN_TIMING_DURATION: Duration = Duration::from_millis(25);
/// A trace is replayed at least `MIN_REPLAYS` times, to filter out noise, unless this timeout expires first.
const MIN_REPLAYS_TIMEOUT: Duration = Duration::from_millis(500);
const MIN_REPLAYS: usize = 3;
/// The number of operations between progress updates.
pub const PROGRESS_INTERVAL: usize = 1024;
/// A block is prefetched this many operations ahead, which covers the latency of main memory.
const PREFETCH_DISTANCE: usize = 12;
/// The number of bytes beyond each end of a payload that are prefetched, to cover boundary tags.
const PREFETCH_MARGIN: usize = 8;

/// The block that occupies one of a workload's slots.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Slot {
    pub address: usize,
    pub size: usize,
}

/// C's three allocation functions. An `address` is `NULL` or the address of a live block.
pub trait Allocator {
    fn malloc(&mut self, size: usize) -> usize;

    fn realloc(&mut self, address: usize, size: usize) -> usize;

    fn free(&mut self, address: usize);

    /// Returns the alignment that a block of `size` bytes must have.
    fn alignment(&self, size: usize) -> usize;

    /// Returns a live block's payload, or `None` if it is outside the heap.
    fn payload(&mut self, address: usize, size: usize) -> Option<&mut [u8]>;

    /// Returns the heap bytes that a live block occupies, if the allocator reports them.
    fn footprint(&self, address: usize) -> Option<usize>;

    /// Returns the virtual address that the allocator's addresses are relative to.
    fn base_address(&self) -> usize {
        0
    }

    /// Performs `operation` on the block at `address`, and returns the block's new address.
    #[inline(always)]
    fn apply(&mut self, operation: Operation, address: usize) -> usize {
        match operation.call {
            Call::Malloc => self.malloc(operation.size as usize),
            Call::Realloc => self.realloc(address, operation.size as usize),
            Call::Free => {
                self.free(address);
                NULL
            }
        }
    }
}

/// The results of replaying one trace against one allocator.
#[derive(Default, Serialize, Deserialize)]
pub struct Measurement {
    pub heap_bytes: u64,
    /// The total footprint of the live blocks at the peak of the payload.
    pub footprint: Option<u64>,
    /// The number of blocks that a textbook allocator's searches examined.
    pub examined: Option<u64>,
    pub seconds: f64,
}

/// Prefetches the cache line at `address`, which need not be mapped.
#[inline(always)]
fn prefetch(address: usize) {
    // SAFETY: a prefetch cannot fault, and has no architecturally visible effect.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
}

/// Times only the calls. On return, `slots` holds the blocks that the trace does not free.
///
/// A real program has the pointer in cache, and has usually just used the block that it frees. Both are
/// prefetched, so that a long trace does not attribute the program's cache misses to the allocator.
pub fn run_timed_replay(
    allocator: &mut impl Allocator,
    workload: Workload,
    slots: &mut [Slot],
    progress: &mut Progress,
) -> Duration {
    slots.fill(Slot::default());
    let (base_address, start) = (allocator.base_address(), Instant::now());
    for (step, &operation) in workload.operations.iter().enumerate() {
        if let Some(later) = workload.operations.get(step + 2 * PREFETCH_DISTANCE) {
            prefetch(slots.as_ptr().wrapping_add(later.slot as usize).addr());
            let Slot { address, size } = slots[workload.operations[step + PREFETCH_DISTANCE].slot as usize];
            if address != NULL {
                prefetch(base_address + address - PREFETCH_MARGIN);
                prefetch(base_address + address + size + PREFETCH_MARGIN);
            }
        }
        let slot = &mut slots[operation.slot as usize];
        *slot = Slot { address: allocator.apply(operation, slot.address), size: operation.size as usize };
        if (step + 1) % PROGRESS_INTERVAL == 0 {
            progress.advance(PROGRESS_INTERVAL);
        }
    }
    start.elapsed()
}

/// Repeats `replay`, and returns its minimum duration in seconds.
pub fn measure_fastest(mut replay: impl FnMut() -> Duration) -> f64 {
    let start = Instant::now();
    let (mut best, mut replay_count) = (replay(), 1);
    while start.elapsed() < if replay_count < MIN_REPLAYS { MIN_REPLAYS_TIMEOUT } else { MIN_TIMING_DURATION }
    {
        (best, replay_count) = (best.min(replay()), replay_count + 1);
    }
    best.as_secs_f64()
}
