//! `jmalloc run`: counts the calls of a whole process tree.

use std::{ffi::OsString, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use jmalloc_format::process::RUN_VARIABLE;

use crate::analysis::process_tree::ProcessTree;
use crate::launch::Launch;
use crate::output::{self, Output};
use crate::render::run::Report;

/// The interval at which the counter files of exited processes are collected and removed.
const COLLECT_INTERVAL: Duration = Duration::from_millis(100);
/// If a signal killed the command, its descendants have this long to exit too.
const GRACE_PERIOD: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Options {
    /// Also write the report as JSON; - is stdout
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Where blocks come from [default: jmalloc, or JMALLOC_BACKEND]
    #[arg(long, value_parser = ["jmalloc", "system"], ignore_case = true)]
    backend: Option<String>,
    /// Fail if the processes together make more than N allocating calls
    #[arg(long, value_name = "N")]
    max_allocs: Option<u64>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let mut launch = Launch::prepare(&options.command)?;
    let json = Output::create_for_command(&options.command, options.json.as_deref())?;
    launch.command.env(RUN_VARIABLE, &launch.directory.path);
    if let Some(backend) = &options.backend {
        launch.command.env("JMALLOC_BACKEND", backend);
    }

    let mut tree = ProcessTree::default();
    let status = launch.run_polling(COLLECT_INTERVAL, |launch| _ = tree.collect_exited(&launch.directory))?;
    if tree.collect_exited(&launch.directory) > 0 && status.code().is_none() {
        std::thread::sleep(GRACE_PERIOD);
    }
    let write_report = || {
        tree.collect_all(&launch.directory)?;
        ensure!(!tree.rows.is_empty(), launch.format_startup_error(status));
        let report = Report::new(&options.command, status, tree);
        output::write_stderr(&report.to_string());
        output::write_json(json, &report)?;
        if let Some(limit) = options.max_allocs
            && let Err(error) = report.check_allocation_limit(limit)
        {
            output::print_error(&error);
            return Ok(false);
        }
        Ok(true)
    };
    let result = write_report();
    launch.finish(status, result)
}
