//! A recording as the output of a subcommand.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jmalloc_format::recording::RecordingInfo;
use tempfile::NamedTempFile;

use crate::analysis::symbols;
use crate::output::{self, Output};
use crate::recording::{Recording, writer::Writer};
use crate::text::format_bytes;

/// A recording is written through a mapping, so one for stdout is first written to a temporary file.
pub struct RecordingOutput {
    /// Absolute.
    pub path: PathBuf,
    pub writer: Writer,
    name: String,
    temporary: Option<NamedTempFile>,
}

impl RecordingOutput {
    pub fn create(path: &Path, info: &RecordingInfo) -> Result<Self> {
        let name = output::format_output_name(path);
        let temporary = output::is_stdout(path).then(NamedTempFile::new).transpose();
        let temporary = temporary.context("cannot create a temporary file")?;
        let path = temporary.as_ref().map_or(path, NamedTempFile::path);
        let writer = output::ensure_not_program(path).and_then(|()| Writer::create(path, info));
        let writer = writer.with_context(|| format!("cannot record to {name}"))?;
        Ok(Self { writer, path: std::path::absolute(path)?, name, temporary })
    }

    /// Embeds the symbols that a rebuild of the program would invalidate.
    pub fn add_symbols(&self) -> Result<()> {
        let recording = Recording::from_file(&self.name, self.writer.file.try_clone()?)?;
        symbols::embed_symbols(&recording, &self.writer)
            .with_context(|| format!("cannot add symbols to {}", self.name))
    }

    /// Copies a temporary file to stdout, and prints the recording's name and size.
    pub fn finish(&self, is_complete: bool) -> Result<()> {
        let (name, metadata) = (&self.name, self.writer.file.metadata()?);
        if let Some(temporary) = &self.temporary {
            Output::stdout().write_with(|out| io::copy(&mut temporary.as_file(), out).map(drop))?;
        }
        let (len, suffix) =
            (format_bytes(metadata.len() as f64), if is_complete { "" } else { ", incomplete" });
        output::print_message(match metadata.nlink() {
            0 => format!("{name} was removed while it was written"),
            _ => format!("wrote {name} ({len}{suffix}); read it with `jmalloc report`"),
        });
        Ok(())
    }
}
