//! Reads stream 0 of a process: its pid and command, its RSS over time, and its memory breakdowns.

use anyhow::Result;
use jmalloc_format::recording::StreamId;
use jmalloc_format::records::{CATEGORY_COUNT, MemoryCategory, Record};
use rustc_hash::FxHashMap;

use super::series::Series;
use crate::recording::Recording;
use crate::text;

/// Selects the memory breakdown that a report shows.
#[derive(Clone, Copy, PartialEq, Default, clap::ValueEnum)]
pub enum BreakdownChoice {
    /// The last memory breakdown
    #[default]
    End,
    /// The memory breakdown with the largest RSS
    Peak,
}

pub struct HeapMapCell {
    pub address: u64,
    /// Live, externally fragmented and purgeable bytes.
    pub bytes: [u64; 3],
}

#[derive(Default)]
pub struct Breakdown {
    pub time: u64,
    pub at_exit: bool,
    pub categories: [u64; CATEGORY_COUNT],
    pub cell_size: u64,
    pub cells: Vec<HeapMapCell>,
    /// The external fragmentation attributed to each live block, by the address of the block or its slab.
    pub fragmentation: FxHashMap<u64, u64>,
}

impl Breakdown {
    pub fn resident(&self) -> u64 {
        self.categories.iter().copied().fold(0, u64::saturating_add)
    }

    pub fn get(&self, category: MemoryCategory) -> u64 {
        self.categories[category as usize]
    }
}

/// A process between two calls to `exec`.
#[derive(Default)]
pub struct ProcessStream {
    pub pid: u64,
    pub start_ticks: u64,
    pub command: Vec<String>,
    pub has_exited: bool,
    pub resident: Series,
    pub breakdown: Option<Breakdown>,
    /// The largest RSS in any breakdown.
    pub max_resident: u64,
}

impl ProcessStream {
    pub fn load(recording: &Recording, number: u32, choice: BreakdownChoice) -> Result<Self> {
        let (mut process, mut pending) = (Self::default(), Breakdown::default());
        let mut cursor = recording.cursor(StreamId { process: number, stream: 0 });
        while let Some(record) = cursor.next_record()? {
            match record {
                Record::Process { pid, start_ticks, command, .. } => {
                    (process.pid, process.start_ticks, process.command) =
                        (pid, start_ticks, text::split_command_line(command, command.len()));
                }
                Record::RssSample { time, resident: bytes } => process.resident.add(time, bytes as f64),
                Record::Fragmentation { address, bytes } => {
                    let sum = pending.fragmentation.entry(address).or_default();
                    *sum = sum.saturating_add(bytes);
                }
                Record::HeapMapCell { address, live, fragmented, purgeable } => {
                    pending.cells.push(HeapMapCell { address, bytes: [live, fragmented, purgeable] })
                }
                Record::Breakdown { time, at_exit, cell_size, categories } => {
                    let breakdown =
                        Breakdown { time, at_exit, cell_size, categories, ..std::mem::take(&mut pending) };
                    let (total, is_after_exit) = (breakdown.resident(), process.has_exited);
                    process.resident.add(time, total as f64);
                    process.has_exited |= at_exit;
                    process.max_resident = process.max_resident.max(total);
                    if !is_after_exit && (choice == BreakdownChoice::End || total == process.max_resident) {
                        process.breakdown = Some(breakdown);
                    }
                }
                _ => {}
            }
        }
        Ok(process)
    }

    /// Returns true if this process created `recording` and has called `exit`.
    pub fn is_exited_root(&self, recording: &Recording) -> bool {
        self.pid == u64::from(recording.header.info.root_pid) && self.has_exited
    }
}
