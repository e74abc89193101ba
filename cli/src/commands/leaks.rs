//! `jmalloc leaks`: reports the unreachable blocks of a command, or of a running process.

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};

use crate::analysis::{diagnostics::Diagnostics, suppressions::Suppressions};
use crate::launch::Launch;
use crate::output::{self, Output};
use crate::process::leak_request;
use crate::render::diagnostics::Report;

#[derive(clap::Args)]
#[command(override_usage = "jmalloc leaks [OPTIONS] -- <CMD>...\n       jmalloc leaks [OPTIONS] <PID>")]
pub struct Options {
    /// Also write the report as JSON; - is stdout
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Ignore the leaks that this LeakSanitizer file matches; may be repeated
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// Also list the stacks of the blocks that are still reachable
    #[arg(long)]
    reachable: bool,
    /// A running process that was started by `jmalloc leaks` or with JMALLOC_LEAKS=1
    #[arg(value_parser = parse_pid, required_unless_present = "command", conflicts_with = "command")]
    pid: Option<u32>,
    /// The command and its arguments
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

fn parse_pid(text: &str) -> Result<u32, &'static str> {
    text.parse().map_err(|_| "expected a process id; to run a command, put -- before it")
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let suppressions = Suppressions::load(&options.suppressions)?;
    output::ensure_distinct(options.json.as_deref(), &options.suppressions, "a file of suppressions")?;
    // Returns true if the report has no leaks or errors.
    let write_report = |mut diagnostics: Diagnostics, json| {
        let was_printed = diagnostics.processes.is_empty() && !diagnostics.checked_pids.is_empty();
        let report = Report::new(&mut diagnostics, &suppressions, options.reachable);
        if options.pid.is_some() && !options.json.as_deref().is_some_and(output::is_stdout) {
            Output::stdout().write(report.to_string())?;
        } else {
            output::write_stderr(&report.to_string());
        }
        ensure!(report.leaks.is_some() || was_printed, "no process could be checked for leaks");
        output::write_json(json, &report)?;
        Ok(report.is_clean())
    };
    if let Some(pid) = options.pid {
        let json = Output::create_optional(options.json.as_deref())?;
        let mut diagnostics = Diagnostics::default();
        for file in leak_request::request_leak_reports(pid)? {
            diagnostics.add_report(&file)?;
        }
        return Ok(ExitCode::from(u8::from(!write_report(diagnostics, json)?)));
    }
    let mut launch = Launch::prepare(&options.command)?;
    let json = Output::create_for_command(&options.command, options.json.as_deref())?;
    launch.command.env("JMALLOC_LEAKS", "1");
    let (status, diagnostics) = Diagnostics::collect_from(&mut launch)?;
    let result = diagnostics.ensure_started(&launch, status).and_then(|()| write_report(diagnostics, json));
    launch.finish(status, result)
}
