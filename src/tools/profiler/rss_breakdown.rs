//! The per-process stream: the process record, RSS samples, and breakdowns of resident memory.

use jmalloc_format::recording::StreamId;
use jmalloc_format::records::{MemoryCategory::*, Record};

use super::heap_residency;
use super::recorder::{PROCESS_ID, Recorder};
use super::stream::Stream;
use crate::allocator::page_heap::purge_policy;
use crate::allocator::thread_heap::registry;
use crate::sys;
use crate::sys::collections::hash_map;
use crate::sys::mutex::{Mutex, Rank, new_mutex};
use crate::sys::procfs::process;
use crate::sys::procfs::smaps::{self, Kind};
use crate::tools::unwind::RecordSink;
use crate::util::KIB;

/// The heap map's approximate maximum cell count, and its minimum cell size.
const MAX_CELLS: usize = 4096;
const MIN_CELL_SIZE: usize = 64 * KIB;

pub static STREAM: Mutex<Stream> =
    new_mutex(Rank::RssStream, Stream::new(StreamId { process: 0, stream: 0 }));

/// Resets the stream for a newly assigned `PROCESS_ID`, and writes the process record.
pub fn write_process_record() {
    let (mut stream, mut command) = (STREAM.lock(), [0; 1024]);
    *stream = Stream::new(StreamId { process: PROCESS_ID.get() as u32, stream: 0 });
    let len = process::read_command_line(&mut command);
    let (pid, parent) = (sys::get_pid().into(), sys::get_parent_pid().into());
    let start_ticks = process::read_start_ticks(None).unwrap_or(0) as u64;
    stream.define(&Record::Process { pid, parent, start_ticks, command: &command[..len] });
    drop(stream);
    write_rss_sample();
}

pub fn write_rss_sample() {
    if let Some(resident) = process::read_resident_bytes() {
        STREAM.lock().define(&Record::RssSample { time: super::elapsed_ns(), resident: resident as u64 });
    }
}

pub fn write_breakdown(at_exit: bool) {
    let stream = &mut *STREAM.lock();
    let cell_size =
        (purge_policy::get_totals().resident_bytes() / MAX_CELLS).next_power_of_two().max(MIN_CELL_SIZE);
    let mut totals = heap_residency::visit_heap(stream, cell_size);
    totals[Metadata as usize] += hash_map::get_total_bytes();
    registry::for_each_heap(|heap| totals[Metadata as usize] += Recorder::resident_bytes(heap));

    let (mut anonymous, inode) = (0, super::file::inode());
    smaps::for_each_mapping(|mapping, _| match mapping.kind {
        _ if mapping.is_shared && mapping.inode == inode => {
            totals[Metadata as usize] += mapping.resident_bytes;
            anonymous += mapping.resident_bytes;
        }
        Kind::Code => totals[Code as usize] += mapping.resident_bytes,
        Kind::Data => totals[Data as usize] += mapping.resident_bytes,
        Kind::Stack => totals[Stacks as usize] += mapping.resident_bytes,
        Kind::Other => anonymous += mapping.resident_bytes,
    });
    // The heap is part of `anonymous`, but its total can be larger: other threads keep running, and a
    // page that has only been read is reported as resident but is not counted in the RSS. Such pages are in
    // live or in freed blocks, and are taken to be in whichever category is larger.
    let is_mostly_live = totals[Live as usize] >= totals[Purgeable as usize];
    let [smaller, larger] = if is_mostly_live { [Purgeable, Live] } else { [Live, Purgeable] };
    if anonymous > 0 {
        for category in [Metadata, ExternalFragmentation, InternalFragmentation, smaller, larger] {
            totals[category as usize] = totals[category as usize].min(anonymous);
            anonymous -= totals[category as usize];
        }
    }
    totals[Other as usize] = anonymous;
    let (time, categories) = (super::elapsed_ns(), totals.map(|bytes| bytes as u64));
    stream.define(&Record::Breakdown { time, at_exit, cell_size: cell_size as u64, categories });
}
