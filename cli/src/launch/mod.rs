//! Runs a command under the library, passing its streams, signals and exit status through.

mod embedded;
pub mod executable;
pub mod library;
pub mod run_directory;
mod signals;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use self::executable::{SpawnError, detect_preload_error, find_executable};
use self::library::{PRELOAD_SPECIAL_CHARS, find_library};
use self::run_directory::RunDirectory;
use crate::{output, text};

/// A command that has been validated, and the directory for its run.
pub struct Launch {
    pub command: Command,
    pub directory: RunDirectory,
}

impl Launch {
    /// Fails if the library could not intercept the command's calls.
    pub fn prepare(arguments: &[OsString]) -> Result<Self> {
        let (program, arguments) = arguments.split_first().context("no command given")?;
        let executable = find_executable(program)?;
        if let Some(error) = detect_preload_error(&executable) {
            bail!("{} {error}", text::format_path(&executable));
        }
        let library = find_library()?;

        let mut launch = Self { command: Command::new(program), directory: RunDirectory::create()? };
        let mut preload =
            launch.make_safe_path(&library, PRELOAD_SPECIAL_CHARS, embedded::LIBRARY_NAME)?.into_os_string();
        if let Some(inherited) = env::var_os("LD_PRELOAD")
            && !inherited.is_empty()
        {
            preload.extend([":".into(), inherited]);
        }
        launch.command.args(arguments).env("LD_PRELOAD", preload);
        Ok(launch)
    }

    /// Calls [`library::make_safe_path`] with a link called `name` in the run directory.
    pub fn make_safe_path(&self, path: &Path, special_chars: &str, name: &str) -> Result<PathBuf> {
        library::make_safe_path(path, special_chars, self.directory.path.join(name))
    }

    /// Runs the command until it exits.
    pub fn run(&mut self) -> Result<ExitStatus> {
        self.run_polling(Duration::from_secs(60), |_| ())
    }

    /// Runs the command until it exits, and calls `poll` about once per `period`.
    pub fn run_polling(&mut self, period: Duration, mut poll: impl FnMut(&Self)) -> Result<ExitStatus> {
        signals::block_signals(&mut self.command)?;
        let child = self.command.spawn();
        let child =
            child.map_err(|cause| SpawnError { command: self.command.get_program().into(), cause })?;
        signals::wait_for_exit(child, period, || poll(self))
    }

    /// Returns the error message for a command in which the library was never initialized.
    pub fn format_startup_error(&self, status: ExitStatus) -> String {
        let program = text::format_path(self.command.get_program().as_ref());
        let causes = "it may not load, use a sanitizer, or be privileged";
        format!("the library never started in {program} ({status}); {causes}")
    }

    /// Exits with the command's status or signal. If the command succeeded, `result` decides instead:
    /// `Ok(false)` is exit code 1.
    pub fn finish(self, status: ExitStatus, result: Result<bool>) -> Result<ExitCode> {
        drop(self);
        if status.success() {
            return result.map(|passed| if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        if let Err(error) = result {
            output::print_error(&error);
        }
        signals::reraise_signal(status);
        Ok(ExitCode::from(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8))
    }
}
