//! Requests a leak check from a running process.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use jmalloc_format::diagnostics::{LEAK_THREAD_NAME, REQUEST_SIGNAL, RESPONSE_FILE_PREFIX};
use libc::SYS_rt_tgsigqueueinfo;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use procfs::process::{FDTarget, Process, Task};

use super::lookup::find_process;

/// Marking takes about a second for each GiB.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Returns the process's memfd called `name`, if it exists and has been sealed.
fn find_sealed_memfd(process: &Process, name: &str) -> Result<Option<File>> {
    let has_name =
        |target: &FDTarget| matches!(target, FDTarget::MemFD(found) if found.split(' ').next() == Some(name));
    let Some(entry) = process.fd()?.flatten().find(|entry| has_name(&entry.target)) else {
        return Ok(None);
    };
    let file = File::open(format!("/proc/{}/fd/{}", process.pid, entry.fd))?;
    let seals = SealFlag::from_bits_truncate(fcntl(&file, FcntlArg::F_GET_SEALS)?);
    Ok(seals.contains(SealFlag::F_SEAL_WRITE).then_some(file))
}

/// `siginfo_t` for a queued signal. libc's definition has no public field for the value.
#[derive(Default)]
#[repr(C)]
struct QueuedSignalInfo {
    signal: i32,
    errno: i32,
    code: i32,
    sender: [u32; 3],
    value: usize,
    padding: [usize; 12],
}

/// Uses the raw system call, since glibc refuses to send its reserved signals.
fn send_request(pid: u32, tid: i32, value: usize) -> nix::Result<()> {
    let info = QueuedSignalInfo { signal: REQUEST_SIGNAL, code: libc::SI_QUEUE, value, ..Default::default() };
    // SAFETY: `info` has the size and layout of `siginfo_t`, and the kernel only reads it.
    let result = unsafe { libc::syscall(SYS_rt_tgsigqueueinfo, pid, tid, REQUEST_SIGNAL, &raw const info) };
    Errno::result(result).map(drop)
}

/// Returns a report from each copy of the library in process `pid`.
pub fn request_leak_reports(pid: u32) -> Result<Vec<File>> {
    let process = find_process(pid)?;
    let pid = process.pid as u32;
    let is_leak_server =
        |task: &Task| task.stat().is_ok_and(|stat| stat.comm.as_bytes() == LEAK_THREAD_NAME.to_bytes());
    let servers: Vec<_> = process.tasks()?.flatten().filter(is_leak_server).collect();
    if servers.is_empty() {
        bail!("process {pid} has no leak checker; start it with `jmalloc leaks` or JMALLOC_LEAKS=1");
    }
    servers.iter().map(|server| request_report(pid, server)).collect()
}

fn request_report(pid: u32, server: &Task) -> Result<File> {
    // The thread's own directory in `/proc` stays usable after the main thread exits.
    let thread = Process::new(server.tid)?;
    let request_id = (server.tid as usize) << u32::BITS | std::process::id() as usize;
    let (name, start) = (format!("{RESPONSE_FILE_PREFIX}{request_id}"), Instant::now());
    let poll_response =
        || find_sealed_memfd(&thread, &name).with_context(|| format!("cannot inspect process {pid}"));
    poll_response()?;
    ensure!(!thread.stat()?.state.eq_ignore_ascii_case(&'T'), "process {pid} is stopped");
    send_request(pid, server.tid, request_id)
        .map_err(std::io::Error::from)
        .with_context(|| format!("cannot signal process {pid}"))?;
    while start.elapsed() < RESPONSE_TIMEOUT {
        std::thread::sleep(POLL_INTERVAL);
        ensure!(thread.is_alive(), "process {pid} has exited");
        if let Some(file) = poll_response()? {
            // A second request with the same id makes the thread close the memfd.
            let _ = send_request(pid, server.tid, request_id);
            return Ok(file);
        }
    }
    bail!("timed out after {RESPONSE_TIMEOUT:?} waiting for process {pid} to check for leaks")
}
