//! `jmalloc symbolize`: the library runs this to print a report with symbols. stdin is the report's file.

use std::{fs::File, os::fd::AsFd, process::ExitCode};

use anyhow::{Context, Result};

use crate::analysis::{diagnostics::Diagnostics, suppressions::Suppressions};
use crate::output::{self, Output};
use crate::render::diagnostics::Report;

pub fn main() -> Result<ExitCode> {
    let input = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut diagnostics = Diagnostics::default();
    diagnostics.add_report(&input).context("cannot read the report")?;
    let suppressions = Suppressions::load(&[]).unwrap_or_else(|error| {
        output::print_error(&error);
        Suppressions::default()
    });
    let report = Report::new(&mut diagnostics, &suppressions, false);
    if !report.is_clean() || !report.warnings.is_empty() {
        Output::stdout().write(report.to_string())?;
    }
    Ok(ExitCode::from(u8::from(!report.is_clean())))
}
