//! The `jmalloc` command. The modules are layers, lowest first; each imports only those before it.

mod pod; // Reads the format crate's structs from files.
mod text; // Numbers, paths and command lines as text.
mod output; // Output files, stdout and stderr.
mod recording; // Reads and writes recordings.
mod launch; // Runs a command under the library.
mod process; // Reads from running processes.
mod analysis; // Aggregates recordings, counters and diagnostics.
mod render; // Text, JSON, HTML and pprof.
mod commands; // The subcommands.

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser};

use crate::commands::{
    check, diff, lab, leaks, library, manual, record, report, run, snapshot, symbolize, top,
};
use crate::launch::executable::SpawnError;

/// Shows what a program does with memory.
#[derive(Parser)]
#[command(name = "jmalloc", version)]
enum Subcommand {
    /// Run a command and all its descendants under the library, and count their calls
    Run(run::Options),
    /// Show a live view of a process that runs on the library
    Top(top::Options),
    /// Find the blocks that a command, or a running process, can no longer reach
    Leaks(leaks::Options),
    /// Run a command and all its descendants, and catch overruns, use after free and invalid frees
    Check(check::Options),
    #[command(hide = true)]
    Symbolize,
    /// Run a command and all its descendants, and record who allocates
    Record(record::Options),
    /// Copy the recording so far of a running process that is being profiled
    Snapshot(snapshot::Options),
    /// Show who allocates in a recording, and what its resident memory holds
    Report(report::Options),
    /// Show what grew between two recordings
    Diff(diff::Options),
    /// Replay traces against the textbook allocators, or a real one, and measure them
    Lab(lab::Options),
    /// Print the path of the library, for LD_PRELOAD
    Library,
    /// Print the script with which a shell completes this command
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    ManPages { directory: PathBuf },
}

fn main() -> ExitCode {
    if let Some(status) = jmalloc_lab::preload::replayer::run_if_requested() {
        return status;
    }
    let result = match Subcommand::parse() {
        Subcommand::Run(options) => run::main(&options),
        Subcommand::Top(options) => top::main(&options),
        Subcommand::Leaks(options) => leaks::main(&options),
        Subcommand::Check(options) => check::main(&options),
        Subcommand::Symbolize => symbolize::main(),
        Subcommand::Record(options) => record::main(&options),
        Subcommand::Snapshot(options) => snapshot::main(&options),
        Subcommand::Report(options) => report::main(&options),
        Subcommand::Diff(options) => diff::main(&options),
        Subcommand::Lab(options) => lab::main(&options),
        Subcommand::Library => library::main(),
        Subcommand::Completions { shell } => manual::print_completions(&Subcommand::command(), shell),
        Subcommand::ManPages { directory } => manual::write_pages(&Subcommand::command(), &directory),
    };
    result.unwrap_or_else(|error| {
        output::print_error(&error);
        ExitCode::from(error.downcast_ref().map_or(output::INTERNAL_FAILURE, SpawnError::exit_code))
    })
}
