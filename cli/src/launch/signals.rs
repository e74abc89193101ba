//! Forwards signals, so that the command receives them as if it had been started directly.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::time::TimeSpec;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{Pid, getpgid, getpgrp};

/// The time allowed for a signal to a process group to reach every member.
const GROUP_DELIVERY_DELAY: Duration = Duration::from_millis(5);

/// The signals whose disposition this process changes, and whether each was ignored at start-up.
static WAS_IGNORED: OnceLock<[(Signal, bool); 2]> = OnceLock::new();

/// Rust's runtime ignores SIGPIPE before `main`, so the dispositions are saved in a constructor.
#[used]
#[unsafe(link_section = ".init_array")]
static SAVE_DISPOSITIONS: extern "C" fn() = {
    extern "C" fn save_dispositions() {
        let was_ignored = |signal| {
            // SAFETY: `SigDfl` installs no handler, and the process has one thread.
            matches!(unsafe { signal::signal(signal, SigHandler::SigDfl) }, Ok(SigHandler::SigIgn))
        };
        WAS_IGNORED
            .get_or_init(|| [Signal::SIGPIPE, Signal::SIGCHLD].map(|signal| (signal, was_ignored(signal))));
    }
    save_dispositions
};

/// Blocks every signal in this process, and restores the inherited mask and dispositions in `command`.
pub fn block_signals(command: &mut Command) -> Result<()> {
    let original_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let restore = move || {
        for &(signal, _) in WAS_IGNORED.get().into_iter().flatten().filter(|(_, was_ignored)| *was_ignored) {
            // SAFETY: `SigIgn` installs no handler.
            unsafe { signal::signal(signal, SigHandler::SigIgn) }?;
        }
        Ok(original_mask.thread_set_mask()?)
    };
    // SAFETY: `restore` makes only async-signal-safe system calls, and does not allocate.
    unsafe { command.pre_exec(restore) };
    Ok(())
}

/// A member of this process group that blocks every signal. A signal that is pending in it was sent to the
/// whole group, so the command already has it. It runs `cat`, so that `pkill jmalloc` does not match it.
struct GroupSignalProbe(Option<Child>);

impl GroupSignalProbe {
    fn start() -> Self {
        let mut command = Command::new("cat");
        command.env_remove("LD_PRELOAD").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: the closure makes one async-signal-safe system call.
        Self(unsafe { command.pre_exec(|| Ok(SigSet::all().thread_set_mask()?)) }.spawn().ok())
    }

    fn pending_signals(&self) -> u64 {
        let status = |child: &Child| procfs::process::Process::new(child.id() as i32).ok()?.status().ok();
        self.0.as_ref().and_then(status).map_or(0, |status| status.shdpnd)
    }
}

impl Drop for GroupSignalProbe {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Waits up to `timeout` for a signal. Returns its number, and whether `child` caused it.
fn wait_for_signal(timeout: Duration, child: Pid) -> Option<(i32, bool)> {
    // SAFETY: a zeroed `siginfo_t` is valid and initializes `si_pid`, and the pointers outlive the call.
    unsafe {
        let mut info = std::mem::zeroed();
        let signal = libc::sigtimedwait(SigSet::all().as_ref(), &mut info, TimeSpec::from(timeout).as_ref());
        (signal > 0).then(|| (signal, signal == libc::SIGCHLD || info.si_pid() == child.as_raw()))
    }
}

/// Raises `signal` with its default disposition.
fn raise_default(signal: i32) {
    let mut others = *SigSet::all().as_ref();
    // SAFETY: `others` is an initialized signal set, and `SIG_DFL` installs no handler.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::sigdelset(&mut others, signal);
        libc::sigprocmask(libc::SIG_SETMASK, &others, std::ptr::null_mut());
        libc::raise(signal);
    }
    let _ = SigSet::all().thread_set_mask();
}

/// Waits for `child` to exit, forwarding signals and stops. Calls `poll` about once per `period`.
pub fn wait_for_exit(mut child: Child, period: Duration, mut poll: impl FnMut()) -> Result<ExitStatus> {
    let (pid, mut probe) = (Pid::from_raw(child.id() as i32), GroupSignalProbe::start());
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // A sender of SIGSTOP to the command alone also sends SIGCONT to it alone.
        if let Ok(WaitStatus::Stopped(_, signal)) =
            waitid(Id::Pid(pid), WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG)
            && signal != Signal::SIGSTOP
        {
            raise_default(signal as i32);
        }
        poll();
        let Some((first, false)) = wait_for_signal(period, pid) else { continue };
        std::thread::sleep(GROUP_DELIVERY_DELAY);
        let queued = std::iter::from_fn(|| wait_for_signal(Duration::ZERO, pid))
            .filter(|&(_, is_from_child)| !is_from_child);
        let signals: Vec<_> = [first].into_iter().chain(queued.map(|(signal, _)| signal)).collect();
        let delivered = if getpgid(Some(pid)) == Ok(getpgrp()) { probe.pending_signals() } else { 0 };
        probe = GroupSignalProbe::start();
        for signal in signals.into_iter().filter(|signal| delivered >> (signal - 1) & 1 == 0) {
            // SAFETY: the child has not been reaped, so `pid` cannot have been reused.
            unsafe { libc::kill(pid.as_raw(), signal) };
        }
    }
}

/// If the command was killed by a signal, terminates this process with the same signal.
pub fn reraise_signal(status: ExitStatus) {
    if let Some(signal) = status.signal() {
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        raise_default(signal);
    }
}
