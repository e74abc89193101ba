//! `jmalloc completions` and `jmalloc man-pages`, generated from the argument definitions.

use std::{path::Path, process::ExitCode};

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

use crate::output::Output;
use crate::text::format_path;

const NAME: &str = env!("CARGO_BIN_NAME");

/// Returns `command` without its hidden subcommands, which completions would otherwise offer.
fn without_hidden(command: &Command) -> Command {
    Command::new(NAME)
        .version(env!("CARGO_PKG_VERSION"))
        .about(command.get_about().cloned().expect("the command has a doc comment"))
        .subcommand_required(true)
        .subcommands(command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).cloned())
}

pub fn print_completions(command: &Command, shell: Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut without_hidden(command), NAME, &mut script);
    Output::stdout().write(script)?;
    Ok(ExitCode::SUCCESS)
}

/// Writes `jmalloc.1`, and a page for each subcommand.
pub fn write_pages(command: &Command, directory: &Path) -> Result<ExitCode> {
    let command = without_hidden(command).after_help("jmalloc(3) describes the library and its settings.");
    clap_mangen::generate_to(command, directory)
        .with_context(|| format!("cannot write man pages to {}", format_path(directory)))?;
    Ok(ExitCode::SUCCESS)
}
