//! The process's statistics, collected once and then rendered as text or JSON.

pub mod counter_file;
pub mod glibc;
mod json;
mod text;

use core::ffi::{CStr, c_char};

use super::mode::{Mode, Modes};
use super::output;
use crate::allocator::counters::Counters;
use crate::allocator::page_heap::purge_policy::{self, Usage};
use crate::allocator::thread_heap::registry;
use crate::allocator::{arena, large};
use crate::sys;
use crate::util::FixedString;

#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub enum Stats {
    #[default]
    Off,
    Text,
    Json,
}

/// The heap's memory usage, in bytes.
pub struct Footprint {
    /// The usable bytes of live blocks. Exact while no call is in progress.
    pub live: usize,
    /// The arenas' usage, and the address space that they have mapped.
    pub arenas: Usage,
    pub arenas_mapped: usize,
    /// The usage of directly mapped blocks.
    pub mappings: Usage,
}

impl Footprint {
    /// Also adds every thread's counters to `counts`, which must be zero.
    pub fn collect(counts: &Counters) -> Self {
        registry::sum_counters(counts);
        let (mut arenas, mut arenas_mapped) = (Usage::ZERO, 0);
        for arena in arena::iter() {
            let (usage, mapped) =
                arena.with_locked_state(|state| (state.extents.usage, state.extents.mapped_bytes()));
            arenas.active_bytes += usage.active_bytes;
            arenas.dirty_bytes += usage.dirty_bytes;
            arenas.fragment_bytes += usage.fragment_bytes;
            arenas_mapped += mapped;
        }
        Self { live: counts.live_bytes(), arenas, arenas_mapped, mappings: large::get_usage() }
    }
}

pub struct Report<'a> {
    pid: u32,
    program: &'a [u8],
    counts: &'a Counters,
    metrics: [Metric; 5],
    /// Peak live bytes divided by the heap's peak size, in thousandths.
    utilisation: Option<usize>,
}

impl<'a> Report<'a> {
    /// `counts` must be zero.
    fn collect(counts: &'a Counters) -> Self {
        let Footprint { live, arenas, mappings, .. } = Footprint::collect(counts);
        let (pid, program) = (sys::get_pid(), get_program_name());
        // The system backend's heap is not measured.
        let is_measured = !Modes::load().has(Mode::SystemBackend);
        // An upper estimate: it includes threads' caches.
        let peak = purge_policy::get_totals().peak_allocated_bytes.max(live);
        // Estimates: they include untouched pages of blocks.
        let heap = arenas.resident_bytes() + mappings.resident_bytes();
        let heap_peak = purge_policy::get_peak_resident_bytes();
        let metrics = [
            Metric { name: "live", value: is_measured.then_some(live), exact: true },
            Metric { name: "peak", value: is_measured.then_some(peak), exact: false },
            Metric { name: "heap", value: is_measured.then_some(heap), exact: false },
            Metric { name: "heap_peak", value: is_measured.then_some(heap_peak), exact: false },
            // The RSS of the whole process, if `/proc` is readable.
            Metric { name: "resident", value: sys::procfs::process::read_resident_bytes(), exact: true },
        ];
        let utilisation = is_measured.then_some((peak * 1000).checked_div(heap_peak.max(peak)).unwrap_or(0));
        Self { pid, program, counts, metrics, utilisation }
    }
}

/// A byte count. `value` is `None` if it is unknown.
struct Metric {
    name: &'static str,
    value: Option<usize>,
    exact: bool,
}

fn get_program_name() -> &'static [u8] {
    unsafe extern "C" {
        static program_invocation_short_name: *const c_char;
    }
    // SAFETY: glibc keeps this pointer null or pointing to a C string that lives as long as the process.
    unsafe { program_invocation_short_name.as_ref().map_or(&[], |name| CStr::from_ptr(name).to_bytes()) }
}

/// Writes the report with one system call, so that the reports of several processes do not interleave.
pub fn print(format: Stats) {
    let counts = Counters::new();
    let report = Report::collect(&counts);
    let mut buffer = FixedString::<2560>::new();
    let _ = match format {
        Stats::Json => json::write_report(&mut buffer, &report),
        _ => text::write_report(&mut buffer, &report),
    };
    output::write(buffer.as_bytes());
}
