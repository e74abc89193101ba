//! Resolves the pid that the user passes to a subcommand.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use procfs::process::{Process, all_processes};

/// Returns the running process `pid`. If that is a `jmalloc` that is running a command, returns the command
/// instead, since the shell reports only the pid of the `jmalloc`.
pub fn find_process(pid: u32) -> Result<Process> {
    let process = Process::new(pid as i32).map_err(|_| anyhow!("there is no process {pid}"))?;
    ensure!(process.is_alive(), "process {pid} has exited");
    if !is_jmalloc(&process) {
        return Ok(process);
    }
    Ok(find_launched_command(&process).unwrap_or(process))
}

fn is_jmalloc(process: &Process) -> bool {
    let get_file_id = |pid: &str| {
        let metadata = Path::new("/proc").join(pid).join("exe").metadata().ok()?;
        Some((metadata.dev(), metadata.ino()))
    };
    get_file_id(&process.pid.to_string()).is_some_and(|id| Some(id) == get_file_id("self"))
}

/// Skips the cleanup process, which is a fork of `launcher`.
fn find_launched_command(launcher: &Process) -> Option<Process> {
    let is_child = |other: &Process| other.stat().is_ok_and(|stat| stat.ppid == launcher.pid);
    all_processes().ok()?.flatten().find(|other| is_child(other) && other.is_alive() && !is_jmalloc(other))
}
