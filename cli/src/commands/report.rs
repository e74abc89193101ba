//! `jmalloc report`: a recording as text, and as files for other tools.

use std::{cell::LazyCell, num::NonZeroUsize, path::PathBuf, process::ExitCode};

use anyhow::Result;

use crate::analysis::{metrics::Metric, process_stream::BreakdownChoice, profile::Profile};
use crate::output::{self, Output};
use crate::recording::Recording;
use crate::render::{folded::CallTree, pprof, profile::Report, profile_html, profile_text};

#[derive(clap::Args)]
pub struct SiteOptions {
    /// How many call sites to show
    #[arg(long, value_name = "N", default_value = "6")]
    pub top: NonZeroUsize,
    /// How many frames make a call site
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    pub depth: u16,
}

#[derive(clap::Args)]
pub struct Options {
    /// What to rank the call sites by, and to write to --folded
    #[arg(long, value_enum, default_value_t)]
    metric: Metric,
    #[command(flatten)]
    sites: SiteOptions,
    /// Which breakdown of resident memory to show
    #[arg(long, value_enum, default_value_t)]
    at: BreakdownChoice,
    /// Count only this process
    #[arg(long)]
    pid: Option<u64>,
    /// Write the whole report as JSON; - is stdout, here and below
    #[arg(long, value_name = "OUT")]
    json: Option<PathBuf>,
    /// Write folded stacks, for flame graph tools
    #[arg(long, value_name = "OUT")]
    folded: Option<PathBuf>,
    /// Write a profile for pprof
    #[arg(long, value_name = "OUT")]
    pprof: Option<PathBuf>,
    /// Write a page that works offline
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    /// From `jmalloc record`, `jmalloc snapshot` or JMALLOC_PROFILE; - is stdin
    file: PathBuf,
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let recording = Recording::open(&options.file)?;
    let paths = [&options.json, &options.folded, &options.pprof, &options.html].map(Option::as_deref);
    output::ensure_distinct(paths.into_iter().flatten(), &[&options.file], "the recording itself")?;
    let [json, folded, pprof, html] = paths.map(Output::create_optional);
    let (json, folded, pprof, html) = (json?, folded?, pprof?, html?);

    let profile = Profile::load(&recording, options.pid, options.at)?;
    let report = Report::new(&profile, options.metric, options.sites.depth.into());
    let tree = LazyCell::new(|| CallTree::new(&profile));
    output::write_json(json, &report)?;
    if let Some(folded) = folded {
        folded.write_with(|out| tree.write_folded(options.metric, 0.0, out))?;
    }
    if let Some(pprof) = pprof {
        pprof.write_with(|out| pprof::write(&profile, options.metric, out))?;
    }
    if let Some(html) = html {
        html.write(profile_html::render_page(&report, &tree)?.into_string())?;
    }
    if paths.into_iter().flatten().any(output::is_stdout) {
        for notice in &profile.notices {
            output::print_message(notice);
        }
    } else {
        Output::stdout().write(profile_text::render_text(&report, options.sites.top.get()))?;
    }
    Ok(ExitCode::SUCCESS)
}
