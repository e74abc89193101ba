//! `jmalloc check`: runs a command under the heap checker.

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};

use crate::analysis::{diagnostics::Diagnostics, suppressions::Suppressions};
use crate::launch::Launch;
use crate::output::{self, Output};
use crate::render::diagnostics::Report;
use crate::text::format_process_count;

#[derive(clap::Args)]
pub struct Options {
    /// Stop an overrun or a use after free at its instruction, reads too; each block takes a page
    #[arg(long)]
    guard: bool,
    /// Also write the report as JSON; - is stdout
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let suppressions = Suppressions::load(&[])?;
    let mut launch = Launch::prepare(&options.command)?;
    let json = Output::create_for_command(&options.command, options.json.as_deref())?;
    launch.command.env("JMALLOC_CHECK", if options.guard { "guard" } else { "1" });
    let (status, mut diagnostics) = Diagnostics::collect_from(&mut launch)?;
    if let Err(error) = diagnostics.ensure_started(&launch, status) {
        return launch.finish(status, Err(error));
    }
    let checked_count = diagnostics.checked_pids.len() as u64;
    let report = Report::new(&mut diagnostics, &suppressions, false);
    let write_report = || {
        output::write_stderr(&report.to_string());
        ensure!(checked_count > 0 || !status.success(), "no process could be checked");
        if report.is_clean() && checked_count > 0 {
            output::print_message(format!("no heap errors in {}", format_process_count(checked_count)));
        }
        output::write_json(json, &report)?;
        Ok(report.is_clean())
    };
    match write_report() {
        // The library aborted the program, so the program's status adds no information.
        Ok(_) if !report.errors.is_empty() => Ok(ExitCode::FAILURE),
        result => launch.finish(status, result),
    }
}
