//! `jmalloc diff`: compares the call sites of two recordings.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use super::report::SiteOptions;
use crate::analysis::{metrics::Metric, process_stream::BreakdownChoice, profile::Profile};
use crate::output::{self, Output};
use crate::recording::Recording;
use crate::render::diff::ProfileDiff;

#[derive(clap::Args)]
pub struct Options {
    /// What to rank the call sites by
    #[arg(long, value_enum, default_value = "live")]
    metric: Metric,
    #[command(flatten)]
    sites: SiteOptions,
    /// Write every site that changed as JSON; - is stdout
    #[arg(long, value_name = "OUT")]
    json: Option<PathBuf>,
    /// The earlier recording
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The later recording
    #[arg(value_name = "B")]
    after: PathBuf,
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let (before, after) = (Recording::open(&options.before)?, Recording::open(&options.after)?);
    let inputs = [&options.before, &options.after];
    output::ensure_distinct(options.json.as_deref(), &inputs, "the recording itself")?;
    let json = Output::create_optional(options.json.as_deref())?;
    let load = |recording| Profile::load(recording, None, BreakdownChoice::End);
    let profiles = [load(&before)?, load(&after)?];
    let diff = ProfileDiff::new(&profiles, options.metric, options.sites.depth.into());
    output::write_json(json, &diff)?;
    if !options.json.as_deref().is_some_and(output::is_stdout) {
        let prefixes = profiles.each_ref().map(Profile::estimate_prefix);
        Output::stdout().write(diff.render_text(prefixes, options.sites.top.get())?)?;
    }
    Ok(ExitCode::SUCCESS)
}
