//! Aggregates counter files into a total and a row for each process, in bounded memory.

use std::{cmp::Reverse, collections::HashMap, path::PathBuf};

use anyhow::Result;
use jmalloc_format::counters::{CallCounts, CounterTable};
use jmalloc_format::process::{DUPLICATE, INCOMPLETE};
use serde::Serialize;

use crate::launch::executable::{PreloadError, detect_preload_error};
use crate::launch::run_directory::RunDirectory;
use crate::output::JsonObject;
use crate::process::counter_file::CounterFile;

/// Beyond this many rows, those with fewest allocations are merged into one.
const MAX_ROWS: usize = 10_000;

#[derive(Serialize, Default)]
pub struct ProcessCalls {
    pub pid: u32,
    pub parent: u32,
    /// The command line of the last program that the process executed.
    pub command: Vec<String>,
    pub calls: JsonObject<CallCounts>,
    /// The process was still running when the command exited.
    pub running: bool,
    /// The creation times of the process's first and last counter files.
    #[serde(skip)]
    pub first_seen: u64,
    #[serde(skip)]
    last_seen: u64,
}

/// The processes that were dropped from `ProcessTree::rows`.
#[derive(Serialize, Default)]
pub struct MergedProcesses {
    pub processes: u64,
    calls: JsonObject<CallCounts>,
}

#[derive(Default)]
pub struct ProcessTree {
    pub total: CounterTable,
    /// By pid and start time.
    pub rows: HashMap<(u32, u64), ProcessCalls>,
    pub merged: MergedProcesses,
    /// The executables that made no allocating call, with the cause if it is known.
    pub idle_executables: HashMap<PathBuf, Option<PreloadError>>,
    pub is_incomplete: bool,
}

impl ProcessTree {
    /// Adds and removes the files that no process has mapped, and returns the number of the others. An
    /// unreadable file is left for `collect_all` to report.
    pub fn collect_exited(&mut self, directory: &RunDirectory) -> usize {
        let mut in_use_count = 0;
        for mut file in directory.numbered_files().filter_map(CounterFile::open) {
            if file.is_in_use() {
                in_use_count += 1;
            } else if self.add_file(&mut file, false).is_ok() {
                let _ = std::fs::remove_file(&file.path);
            }
        }
        if self.rows.len() > 2 * MAX_ROWS {
            self.merge_excess_rows();
        }
        in_use_count
    }

    pub fn collect_all(&mut self, directory: &RunDirectory) -> Result<()> {
        for mut file in directory.numbered_files().filter_map(CounterFile::open) {
            let running = file.is_in_use();
            self.add_file(&mut file, running)?;
        }
        self.merge_excess_rows();
        Ok(())
    }

    fn add_file(&mut self, file: &mut CounterFile, running: bool) -> Result<()> {
        let counters = file.read_counters()?;
        let flags = file.header.flags;
        if flags & DUPLICATE != 0 {
            return Ok(());
        }
        self.is_incomplete |= flags & INCOMPLETE != 0;
        self.total += &counters;
        let (header, calls) = (&file.header, counters.call_counts());
        if calls.allocations() == 0 && self.idle_executables.len() < MAX_ROWS {
            let entry = self.idle_executables.entry(file.executable());
            entry.or_insert_with_key(|executable| detect_preload_error(executable));
        }
        let new = || ProcessCalls { pid: header.pid, first_seen: u64::MAX, ..ProcessCalls::default() };
        let row = self.rows.entry((header.pid, header.start_ticks)).or_insert_with(new);
        row.calls.0 += calls;
        row.running |= running;
        if header.created_ns < row.first_seen {
            (row.first_seen, row.parent) = (header.created_ns, header.parent_pid);
        }
        if header.created_ns >= row.last_seen {
            (row.last_seen, row.command) = (header.created_ns, file.command());
        }
        Ok(())
    }

    fn merge_excess_rows(&mut self) {
        let mut rows: Vec<_> = self.rows.drain().collect();
        rows.sort_unstable_by_key(|(_, row)| Reverse(row.calls.0.allocations()));
        for (_, row) in rows.drain(MAX_ROWS.min(rows.len())..) {
            self.merged.processes += 1;
            self.merged.calls.0 += row.calls.0;
        }
        self.rows.extend(rows);
    }
}
