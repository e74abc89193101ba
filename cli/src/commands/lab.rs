//! `jmalloc lab`: the options and outputs of the `jmalloc_lab` crate.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jmalloc_lab::design::{Design, IndexKind};
use jmalloc_lab::heap::Fit;
use jmalloc_lab::preload::PreloadedAllocator;
use jmalloc_lab::trace::{BUILT_IN_TRACES, rep};
use jmalloc_lab::{Lab, page, results};
use tempfile::TempDir;

use crate::analysis::lab_trace::load_trace;
use crate::launch::library::{PRELOAD_SPECIAL_CHARS, find_library, make_safe_path};
use crate::output::{self, Output};
use crate::render::page::{render_document, render_legend};
use crate::text::format_path;

#[derive(clap::Args)]
pub struct Options {
    /// The data structure for free blocks; commas separate several [default: all]
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true)]
    index: Vec<IndexKind>,
    /// The placement policy; commas separate several [default: all]
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true)]
    fit: Vec<Fit>,
    /// The alignment of the textbook allocators' payloads
    #[arg(long, value_name = "BYTES", default_value = "16")]
    #[arg(value_parser = PossibleValuesParser::new(["8", "16"]).try_map(|bytes| bytes.parse::<usize>()))]
    align: usize,
    /// Replay against a real allocator instead, or as well if --index or --fit is given; may be repeated
    #[arg(long, value_name = "jmalloc|system|PATH.so")]
    with: Vec<PathBuf>,
    /// Write the rows as JSON; - is stdout, here and below
    #[arg(long, value_name = "OUT")]
    json: Option<PathBuf>,
    /// Write a page that steps through each trace, and works offline
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    /// How many operations of each trace the page holds
    #[arg(long, value_name = "N", default_value_t = 3000, requires = "html")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    steps: u32,
    /// Write the one trace as a .rep file; alone, this replays nothing
    #[arg(long, value_name = "OUT")]
    save: Option<PathBuf>,
    /// The process to replay from a recording [default: the one with the most calls]
    #[arg(long)]
    pid: Option<u64>,
    /// A .rep file, a recording from `jmalloc record --all`, or the name of a built-in trace: tour,
    /// coalescing, alternating, realloc, random or sqlite [default: all of those]
    #[arg(value_name = "TRACE")]
    traces: Vec<PathBuf>,
}

impl Options {
    fn outputs(&self) -> impl Iterator<Item = &Path> {
        [&self.json, &self.html, &self.save].into_iter().filter_map(Option::as_deref)
    }

    fn selects_designs(&self) -> bool {
        !self.index.is_empty() || !self.fit.is_empty()
    }

    fn only_saves(&self) -> bool {
        self.save.is_some() && self.outputs().count() == 1 && !self.selects_designs() && self.with.is_empty()
    }

    fn validate(&self) -> Result<()> {
        ensure!(self.save.is_none() || self.traces.len() == 1, "--save needs exactly one trace");
        output::ensure_distinct(self.outputs(), &self.traces, "the trace itself")?;
        // A flag with a missing value consumes the trace's path.
        let is_trace =
            |path: &&PathBuf| path.extension().is_some_and(|extension| extension == "rep") && path.exists();
        if let Some(path) = [&self.json, &self.html].into_iter().flatten().find(is_trace) {
            let path = format_path(path);
            bail!("cannot write to {path}: it is a trace; name another file, or remove it first");
        }
        Ok(())
    }
}

/// Reports each failure when it occurs, so that the remaining work can continue.
#[derive(Default)]
struct Failures(usize);

impl Failures {
    fn report<T>(&mut self, result: Result<T>) -> Option<T> {
        if let Err(error) = &result {
            self.0 += 1;
            output::print_error(error);
        }
        result.ok()
    }

    fn exit_code(&self) -> ExitCode {
        if self.0 == 0 { ExitCode::SUCCESS } else { ExitCode::from(output::INTERNAL_FAILURE) }
    }
}

/// Resolves a value of `--with`. The returned directory holds a symlink that the allocator may need.
fn load_allocator(name: &Path) -> Result<(PreloadedAllocator, TempDir)> {
    let library = match name.to_string_lossy().to_lowercase().as_str() {
        "system" => PathBuf::new(),
        "jmalloc" => find_library()?,
        _ if name.exists() || name.components().count() > 1 => std::path::absolute(name)?,
        // The loader searches for a bare name that is not a file here.
        _ => name.into(),
    };
    let directory = TempDir::new().context("cannot create a temporary directory")?;
    let preload = make_safe_path(&library, PRELOAD_SPECIAL_CHARS, directory.path().join("library.so"))?;
    Ok((PreloadedAllocator::new(name.to_string_lossy().into(), preload)?, directory))
}

pub fn main(options: &Options) -> Result<ExitCode> {
    options.validate()?;
    let mut designs = Design::select(&options.index, &options.fit, options.align)?;
    // The page can draw only textbook allocators, so it always needs them.
    if !options.with.is_empty() && !options.selects_designs() && options.html.is_none() {
        designs.clear();
    }
    let load = |name: &PathBuf| {
        load_allocator(name).with_context(|| format!("cannot replay with {}", format_path(name)))
    };
    let (allocators, _link_directories): (_, Vec<_>) =
        options.with.iter().map(load).collect::<Result<_>>()?;
    let mut lab = Lab::new(designs, allocators)?;

    let (mut failures, mut traces) = (Failures::default(), Vec::new());
    if options.traces.is_empty() {
        for (name, text) in BUILT_IN_TRACES {
            traces.push(rep::read(name, text.as_bytes())?);
        }
    }
    traces.extend(options.traces.iter().filter_map(|path| failures.report(load_trace(path, options.pid))));
    if let Some((path, trace)) = options.save.as_ref().zip(traces.first()) {
        Output::create(path)?.write_with(|out| rep::write(trace, out))?;
        let (name, summary) = (output::format_output_name(path), results::format_summary(trace));
        output::print_message(format!("wrote {name} ({summary})"));
    }
    traces.retain(|trace| !options.only_saves() && failures.report(trace.check_heap_limit()).is_some());
    if traces.is_empty() {
        return Ok(failures.exit_code());
    }

    let json = Output::create_optional(options.json.as_deref())?;
    let html = Output::create_optional(options.html.as_deref())?;
    // An output that goes to stdout replaces the table.
    let has_table = !options.outputs().any(output::is_stdout);
    let print = |text: String| if has_table { Output::stdout().write(text) } else { Ok(()) };
    let has_reader = || json.is_some() || html.is_some() || !output::is_stdout_closed();
    let (width, mut rows_by_trace) = (lab.name_width(), Vec::new());
    for trace in &traces {
        let headings = results::format_line("allocator", width, results::HEADINGS);
        print(format!("{}: {}\n{headings}", trace.label(), results::format_summary(trace)))?;
        let (mut measurements, mut rows) = (lab.measure(trace), Vec::new());
        while has_reader()
            && let Some(result) = measurements.next()
        {
            let Some(row) = failures.report(result) else { continue };
            print(results::format_line(&row.allocator, width, row.cells()))?;
            rows.push(row);
        }
        rows_by_trace.push(rows);
        if traces.len() > 1 {
            print("\n".into())?;
        }
    }
    if traces.len() > 1 {
        print(results::format_means(&rows_by_trace, width))?;
    }
    output::write_json(json, &rows_by_trace.iter().flatten().collect::<Vec<_>>())?;
    if let Some(html) = html {
        let legend = render_legend(&page::LEGEND);
        let body = page::render_body(&mut lab, &traces, &rows_by_trace, options.steps as usize, legend)?;
        html.write(render_document("Malloc lab", body).into_string())?;
    }
    Ok(failures.exit_code())
}
