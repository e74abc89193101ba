//! Raw signal system calls. glibc's wrappers reject the two signals that it reserves.

use core::ffi::c_int;

pub use super::glibc_private::SETXID;
use super::syscall;

const SET_BYTES: usize = size_of::<u64>();

pub const fn to_mask(signal: c_int) -> u64 {
    1 << (signal - 1)
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Action {
    pub handler: usize,
    pub flags: usize,
    pub restorer: usize,
    pub mask: u64,
}

pub fn get_action(signal: c_int) -> Action {
    let mut action = Action::default();
    // SAFETY: the kernel writes only `action`.
    let _ = unsafe { syscall!(SYS_rt_sigaction, signal, 0, &raw mut action, SET_BYTES) };
    action
}

/// # Safety
/// The handler and restorer in `action` are valid for `signal` and for `action.flags`.
pub unsafe fn set_action(signal: c_int, action: &Action) {
    // SAFETY: the kernel only reads `action`, whose handler is valid for `signal`.
    let _ = unsafe { syscall!(SYS_rt_sigaction, signal, &raw const *action, 0, SET_BYTES) };
}

pub fn reset(signal: c_int) {
    // SAFETY: a zeroed `Action` is `SIG_DFL`.
    unsafe { set_action(signal, &Action::default()) }
}

pub fn with_blocked<R>(set: u64, callback: impl FnOnce() -> R) -> R {
    let mut old_set = 0u64;
    // SAFETY: the kernel writes only `old_set`.
    let _ =
        unsafe { syscall!(SYS_rt_sigprocmask, libc::SIG_BLOCK, &raw const set, &raw mut old_set, SET_BYTES) };
    let result = callback();
    // SAFETY: the kernel only reads `old_set`.
    let _ = unsafe { syscall!(SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const old_set, 0, SET_BYTES) };
    result
}

pub fn unblock(set: u64) {
    // SAFETY: the kernel only reads `set`.
    let _ = unsafe { syscall!(SYS_rt_sigprocmask, libc::SIG_UNBLOCK, &raw const set, 0, SET_BYTES) };
}

pub fn get_pending() -> u64 {
    let mut set = 0u64;
    // SAFETY: the kernel writes only `set`.
    let _ = unsafe { syscall!(SYS_rt_sigpending, &raw mut set, SET_BYTES) };
    set
}

/// `siginfo_t` for a queued signal.
#[repr(C)]
pub struct Info {
    signal: c_int,
    error: c_int,
    code: c_int,
    sender: [u32; 3],
    value: usize,
    padding: [usize; 12],
}

impl Info {
    fn new(signal: c_int, value: usize) -> Self {
        Self { signal, error: 0, code: libc::SI_QUEUE, sender: [0; 3], value, padding: [0; 12] }
    }

    pub fn value(&self) -> Option<usize> {
        (self.code == libc::SI_QUEUE).then_some(self.value)
    }
}

/// Queues `signal` with `value` for thread `thread_id` of process `pid`.
pub fn send(pid: u32, thread_id: u32, signal: c_int, value: usize) -> Result<(), c_int> {
    let info = Info::new(signal, value);
    // SAFETY: the kernel only reads `info`.
    unsafe { syscall!(SYS_rt_tgsigqueueinfo, pid, thread_id, signal, &raw const info) }.map(drop)
}

/// Dequeues the blocked `signal`, waiting up to `timeout_ns`, which is under a second.
pub fn dequeue(signal: c_int, timeout_ns: u64) -> Option<Info> {
    let (set, mut info) = (to_mask(signal), Info::new(0, 0));
    let timeout = libc::timespec { tv_sec: 0, tv_nsec: timeout_ns as _ };
    // SAFETY: the kernel writes only `info`.
    unsafe { syscall!(SYS_rt_sigtimedwait, &raw const set, &raw mut info, &raw const timeout, SET_BYTES) }
        .ok()?;
    Some(info)
}
