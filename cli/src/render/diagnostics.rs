//! The report of heap errors and leaks, as text and JSON.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::fmt::{self, Display};

use indexmap::IndexMap;
use jmalloc_format::diagnostics::{BlockTotals, HeapError, LeakRecord, Renderer, ReportHeader};
use serde::Serialize;

use crate::analysis::diagnostics::{Diagnostics, ProcessInfo};
use crate::analysis::frame::Frame;
use crate::analysis::stacks::Stacks;
use crate::analysis::suppressions::Suppressions;
use crate::output::JsonObject;
use crate::text::{format_count, format_process_count};

/// The text lists at most this many leaked stacks, and this many reachable ones. The JSON lists all.
const MAX_LISTED_STACKS: usize = 50;

type Totals = JsonObject<BlockTotals>;

impl Renderer for Stacks {
    fn visit_frames(&self, stack: u64, mut visit: impl FnMut(&dyn Display) -> fmt::Result) -> fmt::Result {
        self.backtrace(stack).iter().try_for_each(|frame| visit(frame))
    }
}

#[derive(Serialize)]
pub struct ErrorEntry<'a> {
    #[serde(skip)]
    error: &'a HeapError,
    kind: &'static str,
    message: String,
    #[serde(flatten)]
    process: &'a ProcessInfo,
    /// `None` for a pointer that is in no block.
    size: Option<u64>,
    offset: Option<i64>,
    stacks: IndexMap<&'static str, Vec<Frame<'a>>>,
}

impl<'a> ErrorEntry<'a> {
    fn new(error: &'a HeapError, process: &'a ProcessInfo, stacks: &'a Stacks) -> Self {
        let kind = match error.kind {
            HeapError::OUT_OF_BOUNDS if error.offset < 0 => "underrun",
            HeapError::OUT_OF_BOUNDS => "overrun",
            HeapError::USE_AFTER_FREE | HeapError::USABLE_SIZE_AFTER_FREE => "use_after_free",
            HeapError::DOUBLE_FREE => "double_free",
            HeapError::ALLOC_TYPE_MISMATCH | HeapError::SIZE_MISMATCH => "mismatch",
            _ => "invalid_free",
        };
        let has_block = error.kind != HeapError::INVALID_FREE;
        let (size, offset) = has_block.then_some((error.size, error.offset)).unzip();
        let stacks = error.labeled_stacks().map(|(label, stack)| (label, stacks.backtrace(stack))).collect();
        Self { error, kind, message: error.to_string(), process, size, offset, stacks }
    }
}

#[derive(Serialize)]
struct LeakEntry<'a> {
    #[serde(skip)]
    record: LeakRecord,
    #[serde(flatten)]
    leaked: Totals,
    indirect: Totals,
    /// The first of the processes that have this leak.
    #[serde(flatten)]
    process: &'a ProcessInfo,
    processes: usize,
    stack: Vec<Frame<'a>>,
}

#[derive(Serialize)]
struct ReachableEntry<'a> {
    #[serde(skip)]
    stack_id: u64,
    #[serde(flatten)]
    reachable: Totals,
    stack: Vec<Frame<'a>>,
}

/// The leak records of all processes, merged by stack.
#[derive(Serialize, Default)]
pub struct LeakSummary<'a> {
    lost: Totals,
    reachable: Totals,
    suppressed: Totals,
    /// The number of processes that were checked for leaks.
    processes: u64,
    leaks: Vec<LeakEntry<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reachable_stacks: Vec<ReachableEntry<'a>>,
}

impl<'a> LeakSummary<'a> {
    /// Returns `None` if no process was checked for leaks.
    fn new(diagnostics: &'a Diagnostics, suppressions: &Suppressions, list_reachable: bool) -> Option<Self> {
        let (mut by_stack, mut checked_pids) =
            (IndexMap::<u64, (LeakRecord, Vec<_>)>::new(), BTreeSet::new());
        for process in &diagnostics.processes {
            if process.header.flags & ReportHeader::LEAKS_CHECKED != 0 {
                checked_pids.insert(process.info.pid);
            }
            for record in &process.leaks {
                let (sum, leaking_processes) = by_stack.entry(record.stack).or_default();
                sum.stack = record.stack;
                sum.reachable += record.reachable;
                sum.direct += record.direct;
                sum.indirect += record.indirect;
                if record.direct.blocks > 0 {
                    leaking_processes.push(&process.info);
                }
            }
        }
        if checked_pids.is_empty() {
            return None;
        }
        let (mut summary, stacks) =
            (Self { processes: checked_pids.len() as u64, ..Self::default() }, &diagnostics.stacks);
        for (stack_id, (record, leaking_processes)) in by_stack {
            let [reachable, leaked, indirect] =
                [record.reachable, record.leaked(), record.indirect].map(JsonObject);
            summary.reachable.0 += reachable.0;
            if list_reachable && reachable.0.blocks > 0 {
                let stack = stacks.backtrace(stack_id);
                summary.reachable_stacks.push(ReachableEntry { stack_id, reachable, stack });
            }
            let Some(process) = leaking_processes.first() else { continue };
            if stacks.frames(stack_id as u32).any(|frame| suppressions.matches(&frame)) {
                summary.suppressed.0 += leaked.0;
            } else {
                summary.lost.0 += leaked.0;
                let (processes, stack) = (leaking_processes.len(), stacks.backtrace(stack_id));
                summary.leaks.push(LeakEntry { record, leaked, indirect, process, processes, stack });
            }
        }
        summary.leaks.sort_by_key(|entry| Reverse(entry.leaked.0.bytes));
        summary.reachable_stacks.sort_by_key(|entry| Reverse(entry.reachable.0.bytes));
        Some(summary)
    }

    fn write_text(&self, out: &mut fmt::Formatter, stacks: &Stacks) -> fmt::Result {
        for entry in self.reachable_stacks.iter().take(MAX_LISTED_STACKS) {
            writeln!(out, "jmalloc: reachable: {}", entry.reachable.0)?;
            stacks.write_stack(out, Some("allocated"), entry.stack_id)?;
        }
        write_omitted_count(out, self.reachable_stacks.len())?;
        for LeakEntry { record, process, processes, .. } in self.leaks.iter().take(MAX_LISTED_STACKS) {
            let others = if *processes > 1 { format!(" and {} more", processes - 1) } else { String::new() };
            stacks.write_leak(out, record, Some(&format_args!("{process}{others}")))?;
        }
        write_omitted_count(out, self.leaks.len())?;
        match self.lost.0.blocks {
            0 => write!(out, "jmalloc: nothing lost")?,
            _ => write!(out, "jmalloc: lost {}", self.lost.0)?,
        }
        if self.suppressed.0.blocks > 0 {
            write!(out, "; suppressed {}", self.suppressed.0)?;
        }
        writeln!(out, "; reachable {}; {}", self.reachable.0, format_process_count(self.processes))
    }
}

fn write_omitted_count(out: &mut fmt::Formatter, stack_count: usize) -> fmt::Result {
    if stack_count <= MAX_LISTED_STACKS {
        return Ok(());
    }
    let omitted = format_count((stack_count - MAX_LISTED_STACKS) as u64);
    writeln!(out, "jmalloc: and {omitted} smaller; `jmalloc leaks --json` lists all")
}

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(skip)]
    diagnostics: &'a Diagnostics,
    #[serde(flatten)]
    pub leaks: Option<LeakSummary<'a>>,
    #[serde(rename = "bugs")]
    pub errors: Vec<ErrorEntry<'a>>,
    pub warnings: Vec<String>,
}

impl<'a> Report<'a> {
    /// With `list_reachable`, the report also lists the stacks of reachable blocks.
    pub fn new(diagnostics: &'a mut Diagnostics, suppressions: &Suppressions, list_reachable: bool) -> Self {
        let mut warnings = diagnostics.list_warnings();
        warnings.extend(diagnostics.symbolize(list_reachable));
        // Corruption that precedes a fork is detected in both processes, and reported once.
        let (mut errors, mut seen) = (Vec::new(), HashSet::new());
        for process in &diagnostics.processes {
            for error in &process.errors {
                if seen.insert((error.kind, error.address, error.offset, error.stacks[1])) {
                    errors.push(ErrorEntry::new(error, &process.info, &diagnostics.stacks));
                }
            }
        }
        let leaks = LeakSummary::new(diagnostics, suppressions, list_reachable);
        Self { diagnostics, leaks, errors, warnings }
    }

    pub fn is_clean(&self) -> bool {
        self.diagnostics.self_reported.is_empty()
            && self.errors.is_empty()
            && self.leaks.as_ref().is_none_or(|leaks| leaks.lost.0.blocks == 0)
    }
}

impl Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let stacks = &self.diagnostics.stacks;
        for entry in &self.errors {
            stacks.write_error(out, entry.error, Some(entry.process))?;
        }
        for warning in &self.warnings {
            writeln!(out, "jmalloc: {warning}")?;
        }
        self.leaks.as_ref().map_or(Ok(()), |leaks| leaks.write_text(out, stacks))
    }
}
