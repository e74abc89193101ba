//! The private temporary directory of one run. It holds the files that the library writes for the command.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirEntry, Permissions};
use std::io::{self, PipeWriter, Read};
use std::os::unix::{ffi::OsStrExt, fs::PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork, setsid};

const PREFIX: &str = "jmalloc-run-";

/// Lists the paths in `directory` whose names start with `prefix`. An unreadable directory has none.
fn list_entries(directory: &Path, prefix: String) -> impl Iterator<Item = PathBuf> + use<> {
    let has_prefix = move |entry: &DirEntry| entry.file_name().as_bytes().starts_with(prefix.as_bytes());
    fs::read_dir(directory).into_iter().flatten().flatten().filter(has_prefix).map(|entry| entry.path())
}

/// Returns the parent directories in order of preference: tmpfs first, as counter pages are always dirty.
fn parent_directories() -> [PathBuf; 2] {
    let temp_dir = std::env::temp_dir();
    ["/dev/shm".into(), std::path::absolute(&temp_dir).unwrap_or(temp_dir)]
}

/// Returns the files of process `pid` in every run directory that this user can read.
pub fn find_process_files(pid: u32) -> BTreeSet<PathBuf> {
    let directories =
        parent_directories().into_iter().flat_map(|parent| list_entries(&parent, PREFIX.into()));
    directories.flat_map(|directory| list_entries(&directory, format!("{pid}."))).collect()
}

/// A cleanup process removes the directory when `pipe` is closed, even if this process is killed.
pub struct RunDirectory {
    pub path: PathBuf,
    cleanup_process: Pid,
    pipe: Option<PipeWriter>,
}

impl RunDirectory {
    /// Must be called while the process has one thread.
    pub fn create() -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(PREFIX).permissions(Permissions::from_mode(0o700));
        let [first, second] = parent_directories();
        let directory = builder.tempdir_in(first).or_else(|_| builder.tempdir_in(second));
        let directory = directory.context("cannot create a temporary directory")?;
        let (mut reader, writer) = io::pipe()?;
        // SAFETY: the process has one thread, so the child inherits no lock that is held.
        let ForkResult::Parent { child } = unsafe { fork() }.context("cannot fork")? else {
            drop(writer);
            let _ = (setsid(), reader.read_to_end(&mut Vec::new()));
            // A process that outlives the run can create a file during the removal.
            while fs::remove_dir_all(&directory)
                .is_err_and(|error| error.kind() == io::ErrorKind::DirectoryNotEmpty)
            {}
            // SAFETY: `_exit` has no preconditions. It skips the parent's destructors and exit handlers.
            unsafe { libc::_exit(0) }
        };
        Ok(Self { path: directory.keep(), cleanup_process: child, pipe: Some(writer) })
    }

    /// Returns the files named `PID.N`, ordered by pid and then by N.
    pub fn numbered_files(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let parse_name = |path: PathBuf| {
            let (pid, serial) = path.file_name()?.to_str()?.split_once('.')?;
            Some(((pid.parse::<u32>().ok()?, serial.parse::<u32>().ok()?), path))
        };
        let files: BTreeMap<_, _> = list_entries(&self.path, String::new()).filter_map(parse_name).collect();
        files.into_values()
    }
}

impl Drop for RunDirectory {
    fn drop(&mut self) {
        self.pipe = None;
        let _ = waitpid(self.cleanup_process, None);
    }
}
