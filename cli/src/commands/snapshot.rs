//! `jmalloc snapshot`: copies what a running process has recorded so far, with a new memory breakdown.

use std::fs::OpenOptions;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use jmalloc_format::recording::{Header, STATUS_SNAPSHOT, STATUS_UNKNOWN, StreamId};
use jmalloc_format::records::Record;
use procfs::process::{MMPermissions, MMapPath, Process};

use crate::process::lookup::find_process;
use crate::recording::{Recording, writer::Writer};
use crate::render::recording::RecordingOutput;
use crate::{output, text};

/// A memory breakdown takes about 10 ms for each GiB.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Options {
    pid: u32,
    /// Where the snapshot goes; - is stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

/// Returns the path of the recording whose header `process` has mapped.
fn find_recording(process: &Process) -> Result<PathBuf> {
    let pid = process.pid;
    for map in process.maps().with_context(|| format!("cannot inspect process {pid}"))? {
        let MMapPath::Path(path) = map.pathname else { continue };
        let is_shared = map.perms.contains(MMPermissions::SHARED | MMPermissions::WRITE);
        if map.offset == 0 && is_shared && output::is_recording(&path) {
            return Ok(path);
        }
    }
    bail!("process {pid} is not being profiled, or its recording was removed; start it with `jmalloc record`")
}

/// Makes `process` write a memory breakdown, and waits until it has.
fn request_breakdown(header: &Header, process: &Process) -> Result<()> {
    let (start, pid) = (Instant::now(), process.pid);
    ensure!(header.status.load(Relaxed) == STATUS_UNKNOWN, "the recording of process {pid} has stopped");
    let mut request = 0;
    // Another snapshot, of another process in the tree, can overwrite the request.
    while request == 0 || header.response.load(Acquire) != request {
        if request == 0 || header.request.load(Relaxed) != request {
            request = ((header.request.load(Relaxed) >> 32) + 1) << 32 | pid as u64;
            header.request.store(request, Release);
        }
        ensure!(process.is_alive(), "process {pid} has exited; its recording is complete");
        ensure!(
            start.elapsed() < RESPONSE_TIMEOUT,
            "timed out after {RESPONSE_TIMEOUT:?} waiting for process {pid} to write its memory breakdown; it may be stopped"
        );
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let process = find_process(options.pid)?;
    let path = find_recording(&process)?;
    let file = OpenOptions::new().read(true).write(true).open(&path);
    let file = file.with_context(|| format!("cannot open {}", text::format_path(&path)))?;
    output::ensure_distinct([options.output.as_path()], &[&path], "the recording itself")?;
    request_breakdown(Writer::new(file)?.header(), &process)?;

    let source = Recording::open(&path)?;
    let is_target = |&number: &u32| {
        let mut records = source.cursor(StreamId { process: number, stream: 0 });
        matches!(records.next_record(), Ok(Some(Record::Process { pid, .. })) if pid == process.pid as u64)
    };
    let number = source.process_numbers().into_iter().rfind(is_target);
    let number = number.context("the process is not in its own recording")?;
    let output = RecordingOutput::create(&options.output, &source.header.info)?;
    output.writer.header().status.store(STATUS_SNAPSHOT, Relaxed);
    let copy = || {
        for id in source.streams_of(number) {
            let (mut chunks, mut sequence) = (source.cursor(id), 0..);
            while let Some((records, sequence)) = chunks.next_chunk()?.zip(sequence.next()) {
                output.writer.append_chunk(id, sequence, records)?;
            }
        }
        anyhow::Ok(())
    };
    copy().with_context(|| format!("cannot write to {}", output::format_output_name(&options.output)))?;
    output.add_symbols()?;
    output.finish(true)?;
    Ok(ExitCode::SUCCESS)
}
