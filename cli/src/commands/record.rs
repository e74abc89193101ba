//! `jmalloc record`: profiles a whole process tree.

use std::{ffi::OsString, path::PathBuf, process::ExitCode, sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::{Result, ensure};
use jmalloc_format::recording::{self, RecordingInfo, STATUS_EXITED, STATUS_KILLED, STATUS_UNKNOWN};
use nix::time::{ClockId, clock_gettime};
use procfs::process::Process;

use crate::launch::Launch;
use crate::output;
use crate::render::recording::RecordingOutput;

#[derive(clap::Args)]
pub struct Options {
    /// Where the recording goes; - is stdout, and the command's own then goes to stderr
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Record every call, not a sample
    #[arg(long, conflicts_with = "interval")]
    all: bool,
    /// The mean bytes between samples [default: 64K]
    #[arg(long, value_name = "SIZE", value_parser = parse_interval)]
    interval: Option<u64>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

fn parse_interval(text: &str) -> Result<u64, &'static str> {
    Ok(recording::parse_interval(text.as_bytes()).ok_or("expected a size up to 1T, such as 512K")? as u64)
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let mut launch = Launch::prepare(&options.command)?;
    let interval = if options.all { 0 } else { options.interval.unwrap_or(recording::DEFAULT_INTERVAL) };
    if !output::is_recording(&options.output) {
        output::ensure_not_named_by(&options.command, &options.output)?;
    }
    if output::is_stdout(&options.output) {
        launch.command.stdout(std::io::stderr());
    }
    let start_ns = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?).as_nanos() as u64;
    // Without `/proc`, the library also uses a start time of 0.
    let start_ticks = Process::myself().and_then(|process| process.stat()).map_or(0, |stat| stat.starttime);
    let info =
        RecordingInfo::new(interval, procfs::page_size() as u32, start_ns, std::process::id(), start_ticks);
    let output = RecordingOutput::create(&options.output, &info)?;
    // The library would expand `%p` in the path to its pid.
    let mut path = OsString::from(recording::INHERITED_PATH_PREFIX);
    path.push(launch.make_safe_path(&output.path, "%", "recording")?);
    launch.command.env(recording::PROFILE_VARIABLE, path);
    let status = launch.run()?;

    let header = output.writer.header();
    let final_status = if status.code().is_some() { STATUS_EXITED } else { STATUS_KILLED };
    let is_intact = header.status.compare_exchange(STATUS_UNKNOWN, final_status, Relaxed, Relaxed).is_ok();
    let finish_output = || {
        ensure!(header.process_count.load(Relaxed) > 0, launch.format_startup_error(status));
        if is_intact {
            output.add_symbols()?;
        }
        output.finish(is_intact && status.code().is_some())
    };
    let result = finish_output().map(|()| true);
    drop(output);
    launch.finish(status, result)
}
