//! Loads a trace for the lab: a built-in one, a `.rep` file, or one process of a recording.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use jmalloc_format::recording::MAGIC;
use jmalloc_lab::trace::{BUILT_IN_TRACES, Trace, check_operation_limit, rep};
use rustc_hash::FxHashMap;

use super::process_stream::{BreakdownChoice, ProcessStream};
use crate::recording::Recording;
use crate::recording::events::{Event, EventKind, for_each_event};
use crate::{output, pod, text};

/// `path` is a file, `-` for stdin, or the name of a built-in trace. `pid` selects a process of a recording.
pub fn load_trace(path: &Path, pid: Option<u64>) -> Result<Trace> {
    let name = path.to_string_lossy();
    if let Some((_, text)) = BUILT_IN_TRACES.iter().find(|trace| trace.0 == name && !path.is_file()) {
        return rep::read(&name, text.as_bytes());
    }
    let input_name = text::format_input_name(path);
    let open = || -> io::Result<_> {
        let mut source: Box<dyn Read> =
            if name == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        Ok((pod::read_prefix(&mut source, MAGIC.len())?, source))
    };
    let is_bare_name = path.extension().is_none() && path.components().count() == 1;
    let (prefix, rest) = match open() {
        Err(error) if error.kind() == io::ErrorKind::NotFound && is_bare_name => {
            let names = BUILT_IN_TRACES.map(|trace| trace.0).join(", ");
            bail!("cannot read {input_name}: it is not a file, and the built-in traces are {names}")
        }
        result => result.with_context(|| format!("cannot read {input_name}"))?,
    };
    if prefix != MAGIC {
        return rep::read(&name, prefix.chain(rest));
    }
    let recording = if name != "-" && path.is_file() {
        Recording::open(path)?
    } else {
        Recording::from_stream(&input_name, prefix.chain(rest))?
    };
    let trace = select_process(&recording, pid).and_then(|number| convert_process(&recording, number));
    let mut trace = trace.with_context(|| format!("cannot replay {}", recording.name))?;
    trace.name = name.into();
    Ok(trace)
}

fn convert_process(recording: &Recording, process: u32) -> Result<Trace> {
    let (mut trace, mut slots) = (Trace::default(), FxHashMap::default());
    // The slot that each heap is reallocating. Another heap may reuse its old address in the meantime.
    let mut reallocating = vec![None; recording.event_streams(process).count()];
    for_each_event(recording, process, &ProgressBar::hidden(), |heap_index, Event { address, kind, .. }| {
        // An unknown block was inherited through `fork`.
        let old_slot = slots.remove(&address);
        if let EventKind::Realloc = kind {
            reallocating[heap_index] = old_slot;
        } else if let Some(slot) = old_slot {
            // An address that is allocated again was freed, even if the recording lacks that event.
            trace.free(slot);
        }
        if let EventKind::Allocate { size, .. } = kind {
            if let Some(slot) = reallocating[heap_index].take() {
                trace.realloc(slot, size);
                slots.insert(address, slot);
            } else {
                slots.insert(address, trace.malloc(trace.block_count(), size));
            }
        }
        check_operation_limit(trace.operations.len() as u64)
    })?;
    Ok(trace)
}

/// Returns the number of the process with the most events, among those with `pid` if it is given.
fn select_process(recording: &Recording, pid: Option<u64>) -> Result<u32> {
    let is_sampled = recording.header.info.interval != 0;
    ensure!(!is_sampled, "it is sampled, so most calls are missing; record with `jmalloc record --all`");
    let (mut candidates, mut root_has_exited) = (Vec::new(), false);
    for number in recording.process_numbers() {
        let process = ProcessStream::load(recording, number, BreakdownChoice::End)?;
        root_has_exited |= process.is_exited_root(recording);
        if pid.is_none_or(|pid| pid == process.pid) {
            candidates.push((recording.event_bytes(number), number, process.pid, process.command));
        }
    }
    let Some((_, number, pid, command)) = candidates.iter().max() else {
        bail!("it has no process{}", pid.map_or(String::new(), |pid| format!(" {pid}")));
    };
    let print_notice = |message: String| output::print_message(format!("{}: {message}", recording.name));
    if let Some(reason) = recording.incomplete_reason(root_has_exited) {
        print_notice(format!("incomplete: {reason}"));
    }
    if candidates.iter().any(|other| other.2 != *pid) {
        let command = text::format_command(command, 40);
        let hint = "--pid selects another";
        print_notice(format!("using the process with the most calls, {pid} ({command}); {hint}"));
    }
    Ok(*number)
}
