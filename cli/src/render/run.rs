//! The report of `jmalloc run`, as text and JSON.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::fmt::{self, Display};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::ensure;
use jmalloc_format::counters::{BucketCount, CallCounts};
use nix::sys::signal::Signal;
use serde::Serialize;

use crate::analysis::process_tree::{MergedProcesses, ProcessCalls, ProcessTree};
use crate::launch::executable::PreloadError::OwnMalloc;
use crate::output::JsonObject;
use crate::text::{self, format_count};

/// The text fits in 80 columns and 24 lines.
const TEXT_WIDTH: usize = 80;
const MAX_LISTED_PROCESSES: usize = 8;
const MAX_LISTED_CLASSES: usize = 4;

#[derive(Serialize)]
pub struct Report {
    command: Vec<String>,
    exit_code: Option<i32>,
    signal: Option<i32>,
    calls: JsonObject<CallCounts>,
    size_classes: Vec<JsonObject<BucketCount>>,
    /// In order of start time.
    processes: Vec<ProcessCalls>,
    other_processes: MergedProcesses,
    /// The known causes of missing counts.
    warnings: Vec<String>,
}

impl Report {
    pub fn new(command: &[OsString], status: ExitStatus, tree: ProcessTree) -> Self {
        let mut processes: Vec<_> = tree.rows.into_values().collect();
        processes.sort_by_key(|process| process.first_seen);

        let mut warnings = Vec::new();
        for (path, _) in tree.idle_executables.iter().filter(|(_, error)| **error == Some(OwnMalloc)) {
            warnings.push(format!("{} {OwnMalloc}", text::format_path(path)));
        }
        warnings.sort();
        if tree.is_incomplete {
            let causes = "a file system is full, or a limit is low";
            warnings.push(format!("some threads could not map their counters: {causes}"));
        }
        Self {
            command: command.iter().map(|argument| argument.to_string_lossy().into()).collect(),
            exit_code: status.code(),
            signal: status.signal(),
            calls: JsonObject(tree.total.call_counts()),
            size_classes: tree.total.top_buckets().map(JsonObject).collect(),
            processes,
            other_processes: tree.merged,
            warnings,
        }
    }

    /// Fails unless the run is known to have made at most `limit` allocating calls.
    pub fn check_allocation_limit(&self, limit: u64) -> anyhow::Result<()> {
        let actual = self.calls.0.allocations();
        let (actual_text, limit_text) = (format_count(actual), format_count(limit));
        ensure!(actual <= limit, "{actual_text} allocating calls, over --max-allocs {limit_text}");
        ensure!(self.warnings.is_empty(), "cannot check --max-allocs, since some calls were not counted");
        Ok(())
    }

    fn format_exit_status(&self) -> String {
        let Some(number) = self.signal else { return format!("exit {}", self.exit_code.unwrap_or(0)) };
        let name = Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string());
        format!("killed by {name}")
    }

    fn write_processes(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut by_allocations: Vec<_> = self.processes.iter().collect();
        by_allocations.sort_by_key(|process| Reverse(process.calls.0.allocations()));
        writeln!(out, "{:>9}{:>16}{:>16}  command", "pid", "allocations", "frees")?;
        let format_columns = |calls: &CallCounts| {
            format!("{:>16}{:>16}", format_count(calls.allocations()), format_count(calls.free))
        };
        let mut remainder = self.calls.0;
        for process in by_allocations.into_iter().take(MAX_LISTED_PROCESSES) {
            let marker = if process.running { "(running) " } else { "" };
            let prefix = format!("{:>9}{}  {marker}", process.pid, format_columns(&process.calls.0));
            let command = text::format_command(&process.command, TEXT_WIDTH.saturating_sub(prefix.len()));
            writeln!(out, "{prefix}{command}")?;
            remainder = remainder.since(&process.calls.0);
        }
        let omitted = self.process_count().saturating_sub(MAX_LISTED_PROCESSES as u64);
        if omitted > 0 {
            writeln!(out, "{:9}{}  {} more", "", format_columns(&remainder), format_count(omitted))?;
        }
        Ok(())
    }

    fn process_count(&self) -> u64 {
        self.processes.len() as u64 + self.other_processes.processes
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (count, calls) = (self.process_count(), self.calls.0);
        let summary = format!("{}, {}", self.format_exit_status(), text::format_process_count(count));
        let command = text::format_command(&self.command, TEXT_WIDTH - 12 - summary.len());
        writeln!(out, "jmalloc: {command} ({summary})")?;
        if calls == CallCounts::ZERO {
            let verb = if self.warnings.is_empty() { "made" } else { "seen" };
            writeln!(out, "no calls to malloc or related functions were {verb}")?;
        } else {
            for (name, value) in [("allocations", calls.allocations())].into_iter().chain(calls.entries()) {
                let indent =
                    if ["malloc", "calloc", "realloc", "aligned"].contains(&name) { "  " } else { "" };
                writeln!(out, "  {:<13}{:>16}", format!("{indent}{name}"), format_count(value))?;
            }
            let format_share = |JsonObject(class): &JsonObject<BucketCount>| {
                let percent = 100.0 * class.allocations as f64 / calls.allocations() as f64;
                format!("{} ({percent:.0}%)", class.bucket)
            };
            let classes: Vec<_> =
                self.size_classes.iter().take(MAX_LISTED_CLASSES).map(format_share).collect();
            if !classes.is_empty() {
                writeln!(out, "  top sizes, up to: {}", classes.join(", "))?;
            }
            self.write_processes(out)?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(out, "jmalloc: not counted: {warning}"))
    }
}
