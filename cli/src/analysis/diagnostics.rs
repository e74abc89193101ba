//! Collects the leak and heap error reports of any number of processes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};
use bytemuck::AnyBitPattern;
use jmalloc_format::diagnostics::{
    DIRECTORY_VARIABLE, GUARDS_MISSING_WARNING, HeapError, LeakRecord, ReportHeader, ScanError,
};
use jmalloc_format::records::Codec;
use serde::Serialize;

use super::stacks::{IdMap, Stacks, translate_id};
use super::symbols;
use crate::launch::Launch;
use crate::process::counter_file::check_protocol_version;
use crate::{pod, text};

const COMMAND_WIDTH: usize = 70;
/// The warnings name at most this many unchecked processes.
const MAX_LISTED_PROCESSES: usize = 5;

#[derive(Clone, PartialEq, Serialize)]
pub struct ProcessInfo {
    pub pid: u32,
    pub command: Vec<String>,
}

impl Display for ProcessInfo {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "process {} ({})", self.pid, text::format_command(&self.command, COMMAND_WIDTH))
    }
}

/// One process's report. Its stack ids are those of `Diagnostics::stacks`.
pub struct ProcessReport {
    pub info: ProcessInfo,
    pub header: ReportHeader,
    pub leaks: Vec<LeakRecord>,
    pub errors: Vec<HeapError>,
}

#[derive(Default)]
pub struct Diagnostics {
    pub stacks: Stacks,
    pub processes: Vec<ProcessReport>,
    /// The processes that have announced themselves and sent no report.
    unreported: BTreeMap<u32, ProcessInfo>,
    pub checked_pids: BTreeSet<u32>,
    /// These processes, or their children, printed errors that they could not send.
    pub self_reported: Vec<ProcessInfo>,
}

/// Reads `count` values at `offset`, and advances it past them.
fn read_array<T: AnyBitPattern>(file: &File, offset: &mut u64, count: u32) -> Result<Vec<T>> {
    let mut values = Vec::new();
    for _ in 0..count {
        values.push(pod::read_at(file, *offset)?);
        *offset += size_of::<T>() as u64;
    }
    Ok(values)
}

impl Diagnostics {
    /// Runs the command, and collects the reports of all its processes.
    pub fn collect_from(launch: &mut Launch) -> Result<(ExitStatus, Self)> {
        launch.command.env(DIRECTORY_VARIABLE, &launch.directory.path);
        let (status, mut diagnostics) = (launch.run()?, Self::default());
        for path in launch.directory.numbered_files() {
            match diagnostics.add_report(&File::open(path)?) {
                // A process that outlives the command may still be writing this file.
                Err(error) if error.is::<std::io::Error>() => {}
                result => result?,
            }
        }
        Ok((status, diagnostics))
    }

    /// The files of one process must be added in the order of their creation.
    pub fn add_report(&mut self, file: &File) -> Result<()> {
        let header: ReportHeader = pod::read_at(file, 0)?;
        check_protocol_version(header.version)?;
        let command = text::split_command_line(header.command.as_flattened(), header.command_len as usize);
        let info = ProcessInfo { pid: header.pid, command };
        if header.flags & ReportHeader::PROCESS_STARTED != 0 {
            if header.flags & ReportHeader::PRINTED_ERRORS != 0 {
                self.self_reported.push(info.clone());
            }
            if header.flags & ReportHeader::PRINTED != 0 {
                self.unreported.remove(&header.pid);
                self.checked_pids.insert(header.pid);
            } else {
                self.unreported.insert(header.pid, info);
            }
            return Ok(());
        }
        let mut offset = size_of::<ReportHeader>() as u64;
        let mut leaks: Vec<LeakRecord> = read_array(file, &mut offset, header.leak_count)?;
        let mut errors: Vec<HeapError> = read_array(file, &mut offset, header.error_count)?;
        let end = offset + u64::from(header.definitions_len);
        ensure!(end <= file.metadata()?.len(), "the report is truncated");
        let mut definitions = vec![0; header.definitions_len as usize];
        file.read_exact_at(&mut definitions, offset)?;

        let (mut input, mut id_map) = (definitions.as_slice(), IdMap::default());
        while !input.is_empty() {
            let mut codec = Codec::INITIAL;
            self.stacks.define(&mut id_map, codec.decode(&mut input).context("a record is not valid")?);
        }
        let error_stacks = errors.iter_mut().flat_map(|error| &mut error.stacks);
        for stack in leaks.iter_mut().map(|leak| &mut leak.stack).chain(error_stacks) {
            *stack = translate_id(&id_map.stacks, *stack).into();
        }
        self.unreported.remove(&header.pid);
        if header.was_checked() {
            self.checked_pids.insert(header.pid);
        }
        self.processes.push(ProcessReport { info, header, leaks, errors });
        Ok(())
    }

    /// Fails if no process announced itself. The library also does not if it rejects the mode, as it does
    /// with the system backend.
    pub fn ensure_started(&self, launch: &Launch, status: ExitStatus) -> Result<()> {
        let is_empty =
            self.processes.is_empty() && self.checked_pids.is_empty() && self.unreported.is_empty();
        let cause = launch.format_startup_error(status);
        ensure!(!is_empty, "nothing was checked; unless a line above says why, {cause}");
        Ok(())
    }

    /// Symbolizes the stacks of errors and leaks and, with `include_reachable`, of reachable blocks. Returns
    /// a warning for each module that cannot be symbolized.
    pub fn symbolize(&mut self, include_reachable: bool) -> Vec<String> {
        let leaks = self.processes.iter().flat_map(|process| &process.leaks);
        let leaks = leaks.filter(|leak| include_reachable || leak.direct.blocks > 0);
        let errors = self.processes.iter().flat_map(|process| &process.errors);
        let stacks = leaks.map(|leak| leak.stack).chain(errors.flat_map(|error| error.stacks));
        let locations = stacks.flat_map(|stack| self.stacks.locations_of(stack as u32)).collect();
        symbols::symbolize_locations(&mut self.stacks, locations)
    }

    /// Returns the reasons why the results may be incomplete.
    pub fn list_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for ProcessReport { info, header, .. } in &self.processes {
            if header.scan_error != ScanError::NONE {
                let consequence =
                    if header.was_checked() { "may have false leaks" } else { "was not checked" };
                warnings.push(format!("{info} {consequence}: jmalloc {}", header.scan_error));
            }
            if header.flags & ReportHeader::GUARDS_MISSING != 0 {
                warnings.push(format!("in {info}, {GUARDS_MISSING_WARNING}"));
            }
            if header.flags & ReportHeader::HAS_METADATA == 0 {
                warnings.push("without JMALLOC_LEAKS=1, blocks have no stacks and rounded sizes".into());
            }
        }
        for info in &self.self_reported {
            warnings.push(format!("{info} or a child of it printed errors that are not counted here"));
        }
        for info in self.unreported.values().take(MAX_LISTED_PROCESSES) {
            let causes = "it was killed, is still running, or executed a program without the library";
            warnings.push(format!("{info} was not checked: {causes}"));
        }
        if let Some(omitted @ 1..) = self.unreported.len().checked_sub(MAX_LISTED_PROCESSES) {
            warnings
                .push(format!("{} more could not be checked", text::format_process_count(omitted as u64)));
        }
        warnings
    }
}
