//! Decodes the event streams of a process's heaps, and merges them in time order.

use std::{cmp::Reverse, collections::BinaryHeap};

use anyhow::Result;
use indicatif::ProgressBar;
use jmalloc_format::records::Record;

use super::{Cursor, Recording};

#[derive(Clone, Copy)]
pub enum EventKind {
    /// `stack` is an id in the heap's own definition stream.
    Allocate { size: u64, padding: u64, stack: u64 },
    /// The block may be one that was never recorded.
    Free,
    /// A free by a `realloc`, whose result is the next event of the same heap.
    Realloc,
}

#[derive(Clone, Copy)]
pub struct Event {
    pub time: u64,
    pub address: u64,
    pub kind: EventKind,
}

#[inline(always)]
fn read_event(cursor: &mut Cursor, progress: &ProgressBar) -> Result<Option<Event>> {
    if cursor.bytes_loaded > 0 {
        progress.inc(std::mem::take(&mut cursor.bytes_loaded));
    }
    while let Some(record) = cursor.next_record()? {
        let (time, address, kind) = match record {
            Record::Allocate { time, address, size, padding, stack } => {
                (time, address, EventKind::Allocate { size, padding, stack })
            }
            Record::Free { time, address } => (time, address, EventKind::Free),
            Record::Realloc { time, address } => (time, address, EventKind::Realloc),
            _ => continue,
        };
        return Ok(Some(Event { time, address, kind }));
    }
    Ok(None)
}

/// Calls `visit` with each event of `process`, and the index of its stream in `Recording::event_streams`.
#[inline(always)]
pub fn for_each_event(
    recording: &Recording,
    process: u32,
    progress: &ProgressBar,
    mut visit: impl FnMut(usize, Event) -> Result<()>,
) -> Result<()> {
    let mut cursors: Vec<_> = recording.event_streams(process).map(|id| recording.cursor(id)).collect();
    // With a coarse clock, a free and the reuse of its address can have the same time. The free sorts first.
    let priority =
        |event: &Event, index| Reverse((event.time, matches!(event.kind, EventKind::Allocate { .. }), index));
    let mut heads =
        cursors.iter_mut().map(|cursor| read_event(cursor, progress)).collect::<Result<Vec<_>>>()?;
    let mut queue: BinaryHeap<_> =
        heads.iter().enumerate().filter_map(|(index, head)| Some(priority(head.as_ref()?, index))).collect();
    while let Some(Reverse((_, _, index))) = queue.pop() {
        // Consecutive events of one stream bypass the queue.
        let (cursor, runner_up, mut head) = (&mut cursors[index], queue.peek().copied(), heads[index]);
        while let Some(event) = head {
            if runner_up.is_some_and(|other| other > priority(&event, index)) {
                queue.push(priority(&event, index));
                break;
            }
            visit(index, event)?;
            head = read_event(cursor, progress)?;
        }
        heads[index] = head;
    }
    Ok(())
}
