//! The profiler thread. It samples the RSS, writes a memory breakdown when the heap's size changes, and
//! serves `jmalloc snapshot`, even while the program is idle.

use core::sync::atomic::Ordering::{Acquire, Release};

use super::{elapsed_ns, file, rss_breakdown};
use crate::allocator::page_heap::purge_policy;
use crate::allocator::thread_heap::current_thread;
use crate::sys;
use crate::sys::background_thread::{self, BackgroundThread};
use crate::util::MIB;

const NS_PER_MS: u64 = 1_000_000;
/// The thread sleeps for 1/200 of its running time, clamped to this range.
const PERIOD_NS: core::ops::Range<u64> = 10 * NS_PER_MS..100 * NS_PER_MS;
/// The interval between breakdowns is at least this multiple of the time that one takes.
const INTERVAL_FACTOR: u64 = 100;
/// A breakdown is due when the heap's size has changed by more than 1/8 and by more than this.
const MIN_CHANGE_BYTES: usize = MIB;

/// If the thread cannot start, the recording has only the breakdown at exit.
#[inline(never)]
pub fn start() {
    file::share_with_thread(|fd| {
        current_thread::with_internal_allocations(|| BackgroundThread::Profiler.start(run_loop, fd))
    });
}

fn run_loop() {
    let Some(header) = file::header() else { return };
    let (start_ns, pid) = (elapsed_ns(), sys::get_pid());
    let (mut last_sizes, mut next_breakdown_ns, mut next_sample_ns, mut last_request) = ([0; 2], 0, 0, 0);
    let is_needed =
        |iteration: &u64| !(iteration % 8 == 7 && background_thread::has_only_background_threads());
    for _ in (0..).take_while(is_needed) {
        sys::sleep_ns(((elapsed_ns() - start_ns) / 200).clamp(PERIOD_NS.start, PERIOD_NS.end));
        // The thread outlives the recording: libc's calls at thread exit would be counted as the program's.
        if !super::is_enabled() {
            continue;
        }
        let (time, totals, request) =
            (elapsed_ns(), purge_policy::get_totals(), header.request.load(Acquire));
        if time >= next_sample_ns {
            rss_breakdown::write_rss_sample();
            next_sample_ns = time + (time - start_ns) / 1000;
        }
        let sizes = [totals.allocated_bytes, totals.resident_bytes()];
        let differs = |(size, last): (&usize, usize)| size.abs_diff(last) > MIN_CHANGE_BYTES.max(last / 8);
        let has_changed = sizes.iter().zip(last_sizes).any(differs);
        let is_requested = request as u32 == pid && request != last_request;
        if is_requested || (has_changed && time >= next_breakdown_ns) {
            rss_breakdown::write_breakdown(false);
            (last_sizes, next_breakdown_ns) = (sizes, time + (elapsed_ns() - time) * INTERVAL_FACTOR);
        }
        if is_requested {
            last_request = request;
            header.response.store(request, Release);
        }
    }
}
