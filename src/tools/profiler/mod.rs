//! `JMALLOC_PROFILE`: records allocations with their stacks, and breakdowns of resident memory.
//!
//! Each heap writes its own events, so threads share only the clock. A free is timestamped before the
//! block is released and an allocation after it is made, so the timestamps order the events.

pub mod file;
mod stream;
mod recorder;
mod heap_residency;
pub mod rss_breakdown;
mod thread;

use core::sync::atomic::Ordering::Relaxed;

use jmalloc_format::recording;
use jmalloc_format::records::Record;

use self::recorder::{PROCESS_ID, Recorder};
use super::mode::{Mode, Modes};
use super::unwind;
use crate::allocator::block::Block;
use crate::allocator::size_class::SizeClass;
use crate::allocator::thread_heap::{Allocation, ThreadHeap, registry, sampler};
use crate::sys::{self, exit};
use crate::util::RelaxedUsize;

static START_NS: RelaxedUsize = RelaxedUsize::new(0);

#[inline]
fn elapsed_ns() -> u64 {
    sys::now_ns().saturating_sub(START_NS.get() as u64)
}

fn is_enabled() -> bool {
    Modes::load().is_profiling()
}

/// Disables profiling. Each heap observes the change at its next slow-path call.
#[cold]
fn disable() {
    Mode::Sample.set_enabled(false);
    Mode::Record.set_enabled(false);
}

/// Creates or joins a recording. Returns the environment entry for descendant processes to inherit.
#[inline(never)]
pub fn start_recording(pattern: &[u8], interval: Option<usize>) -> Option<*const u8> {
    let env_entry = file::open(pattern, interval.map_or(recording::DEFAULT_INTERVAL, |bytes| bytes as u64))?;
    let info = file::header()?.info;
    unwind::warn_if_no_unwind_info();
    START_NS.set(info.start_ns as usize);
    sampler::set_interval(info.interval as usize);
    (if info.interval == 0 { Mode::Record } else { Mode::Sample }).set_enabled(true);
    register_process();
    Some(env_entry)
}

#[inline(never)]
fn register_process() {
    let id = file::header().map_or(0, |header| header.process_count.fetch_add(1, Relaxed) as usize + 1);
    PROCESS_ID.set(id);
    rss_breakdown::write_process_record();
}

/// Starts the profiler thread if profiling is enabled, and returns whether it is. Must be called once
/// per process, and not from inside `malloc`.
#[inline(always)]
pub fn start_thread() -> bool {
    is_enabled().then(thread::start).is_some()
}

pub fn at_exit() {
    if is_enabled() {
        exit::ensure_free_fds(exit::flush_streams);
        rss_breakdown::write_breakdown(true);
    } else if file::header().is_some() {
        file::report_pending_error();
    }
}

/// Registers the child as a new process in the recording. Inherited blocks stay attributed to the parent.
pub fn after_fork_in_child(own_heap: Option<&ThreadHeap>) {
    if is_enabled() {
        registry::for_each_heap(|heap| {
            Recorder::discard(heap, own_heap.is_some_and(|own_heap| core::ptr::eq(own_heap, heap)))
        });
        register_process();
    }
}

/// A recorded block that is about to be released.
#[derive(Clone, Copy)]
pub struct FreeEvent {
    time: u64,
    address: u64,
}

impl FreeEvent {
    #[inline(always)]
    pub fn new(address: usize) -> Self {
        Self { time: elapsed_ns(), address: address as u64 }
    }
}

#[inline(never)]
pub fn record_free(heap: &ThreadHeap, FreeEvent { time, address }: FreeEvent) {
    Recorder::with(heap, |recorder| recorder.events.write(&Record::Free { time, address }));
}

/// Records `block` if it is sampled, and the free of any block that it replaces. Call before counting it.
#[inline(never)]
pub fn record_allocation(
    heap: &ThreadHeap,
    modes: Modes,
    replaced: Option<FreeEvent>,
    block: Allocation,
    size: usize,
) {
    let should_record = modes.has(Mode::Record) || {
        let class = SizeClass::from_size(block.len).filter(|_| !modes.has(Mode::SystemBackend));
        let is_sample = heap.advance_sampler(block.len, class);
        if (is_sample || replaced.is_some())
            && let Some(block) = Block::find(block.address)
        {
            block.set_sampled(is_sample, heap.owner_tag.get());
        }
        is_sample
    };
    if should_record {
        write_event(heap, modes, replaced, block, size);
    } else if let Some(free_event) = replaced {
        record_free(heap, free_event);
    }
}

#[inline(always)]
fn write_event(heap: &ThreadHeap, modes: Modes, replaced: Option<FreeEvent>, block: Allocation, size: usize) {
    Recorder::with(
        heap,
        #[inline(always)]
        |Recorder { definitions, events, unwinder }| {
            let stack = unwinder.capture(unwind::MAX_DEPTH, modes.has(Mode::Record), definitions).into();
            if let Some(FreeEvent { time, address }) = replaced {
                events.write(&Record::Realloc { time, address });
            }
            let (address, padding) = (block.address as u64, block.len.saturating_sub(size) as u64);
            let time = elapsed_ns();
            events.write(&Record::Allocate { time, address, size: size as u64, padding, stack });
        },
    );
}
