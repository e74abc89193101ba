//! Suspends the other threads in a signal handler, where their registers can be read.
//!
//! The signal is SIGSETXID, with which glibc applies `setuid` to every thread. glibc's functions cannot block
//! it, so it reaches threads that mask all signals, and no signal is taken from the program.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use bytemuck::Zeroable;
use jmalloc_format::diagnostics::ScanError;

use super::signal_context::{self, as_words};
use super::stacks::Thread;
use crate::sys::collections::{MmapHashMap, MmapVec};
use crate::sys::glibc_private::thread_descriptor::ThreadDescriptor;
use crate::sys::procfs::tasks::{self, BlockedSyscall, Status};
use crate::sys::signal::{self, Action, Info, SETXID};
use crate::sys::{self, futex};
use crate::util::RelaxedUsize;

const POLL_INTERVAL_NS: u64 = 2_000_000;
/// Applies to a thread that blocks the signal, as glibc does briefly while it creates a thread or process.
const BLOCKED_TIMEOUT_MS: usize = 500;
/// A thread in uninterruptible sleep, as for disk I/O, cannot run the handler until the sleep ends.
const SUSPEND_TIMEOUT_MS: usize = 5000;

/// Each listing of the threads after the second means that a thread has started or exited.
const MAX_TASK_LISTINGS: usize = 100_000;

/// Exceeds the time needed to symbolize the report and exit.
const EXIT_WAIT_SECONDS: usize = 60;

/// A node of `SUSPENDED_LIST`, stored on the suspended thread's stack.
struct SuspendedThread {
    next: *mut SuspendedThread,
    id: u32,
    context: *mut libc::ucontext_t,
    descriptor: ThreadDescriptor,
    /// The system call to restart. It is set before `is_resumed`.
    restart: Option<BlockedSyscall>,
    is_resumed: AtomicBool,
}

/// The threads suspended since the list was last drained, or `CLOSED` if no suspension is in progress.
static SUSPENDED_LIST: AtomicPtr<SuspendedThread> = AtomicPtr::new(CLOSED);
const CLOSED: *mut SuspendedThread = core::ptr::dangling_mut();
/// Futex words, incremented when a thread suspends itself and when the threads are resumed.
static SUSPEND_COUNT: AtomicU32 = AtomicU32::new(0);
static RESUME_COUNT: AtomicU32 = AtomicU32::new(0);
static PREVIOUS_HANDLER: RelaxedUsize = RelaxedUsize::new(0);

static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Declares that the process exits after the next suspension.
pub fn declare_exit() {
    IS_EXITING.store(true, Relaxed);
}

type Handler = extern "C" fn(c_int, &Info, *mut c_void);

/// Returns the value that distinguishes this library's signals from those of glibc or of another copy.
fn get_signal_token() -> usize {
    (&raw const SUSPENDED_LIST).addr()
}

extern "C" fn handle_suspend_signal(number: c_int, info: &Info, context: *mut c_void) {
    if info.value() != Some(get_signal_token()) {
        // SAFETY: `install_handler` stored an `SA_SIGINFO` handler, which has the type `Handler`.
        let previous = unsafe { core::mem::transmute::<usize, Handler>(PREVIOUS_HANDLER.get()) };
        return previous(number, info, context);
    }
    let (id, context, is_resumed) = (sys::get_thread_id(), context.cast(), AtomicBool::new(false));
    // SAFETY: the marking thread writes to `record` only until it sets `is_resumed`, and until then this
    // thread reads only that field. `context` is valid until the handler returns.
    unsafe {
        let descriptor = ThreadDescriptor::get_current();
        let mut node =
            SuspendedThread { next: null_mut(), id, context, descriptor, restart: None, is_resumed };
        let record = &raw mut node;
        let push = |head| {
            (head != CLOSED).then(|| {
                (*record).next = head;
                record
            })
        };
        if SUSPENDED_LIST.fetch_update(AcqRel, Acquire, push).is_err() {
            return;
        }
        SUSPEND_COUNT.fetch_add(1, Release);
        futex::wake(&SUSPEND_COUNT, 1);
        while let (seen, false) = (RESUME_COUNT.load(Acquire), (*record).is_resumed.load(Acquire)) {
            futex::wait(&RESUME_COUNT, seen, None);
        }
        // If a program signal became pending during the suspension, the call must fail with EINTR.
        let blocked = (&raw const (*context).uc_sigmask).cast::<u64>().read() | signal::to_mask(SETXID);
        if let Some(sleep) = (*record).restart.filter(|_| signal::get_pending() & !blocked == 0) {
            signal_context::restart_syscall(&mut *context, &sleep);
        } else if IS_EXITING.load(Relaxed) && signal_context::has_eintr_result(&*context) {
            // The call would have blocked until exit. Another copy of the library may still suspend us.
            signal::unblock(signal::to_mask(SETXID));
            (0..EXIT_WAIT_SECONDS * 2).for_each(|_| sys::sleep_ns(500_000_000));
        }
    }
}

/// Returns false if glibc has not installed its handler, which it does once, before creating a second thread.
fn install_handler() -> bool {
    const ONSTACK: usize = libc::SA_ONSTACK as usize;
    let previous = signal::get_action(SETXID);
    if previous.flags & libc::SA_SIGINFO as usize == 0 {
        return false;
    }
    if PREVIOUS_HANDLER.get() == 0 {
        PREVIOUS_HANDLER.set(previous.handler);
    }
    // A signal stack reserved for crashes may be too small for a handler. A runtime with small stacks, such
    // as Go, handles its preemption signal (SIGURG) on the signal stack, and then this handler must too.
    let flags = previous.flags & !ONSTACK | signal::get_action(libc::SIGURG).flags & ONSTACK;
    let action = Action { handler: handle_suspend_signal as Handler as usize, mask: !0, flags, ..previous };
    // SAFETY: `flags` has `SA_SIGINFO`, and the handler has the matching signature.
    unsafe { signal::set_action(SETXID, &action) };
    true
}

/// Returns true if restarting the system call leaves its deadline unchanged.
fn restart_keeps_deadline(&BlockedSyscall { number, arguments, .. }: &BlockedSyscall) -> bool {
    let is_infinite = |index: usize| (arguments[index] as c_int) < 0;
    match number as libc::c_long {
        libc::SYS_rt_sigsuspend
        | libc::SYS_pselect6
        | libc::SYS_ppoll
        | libc::SYS_semop
        | libc::SYS_msgrcv => true,
        libc::SYS_futex => arguments[1] as c_int & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET,
        libc::SYS_clock_nanosleep => {
            arguments[1] as c_int == libc::TIMER_ABSTIME || arguments[2] == arguments[3]
        }
        libc::SYS_rt_sigtimedwait => arguments[2] == 0,
        libc::SYS_epoll_pwait => is_infinite(3),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_pause | libc::SYS_select => true,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => is_infinite(2),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => is_infinite(3),
        _ => false,
    }
}

#[derive(Clone, Copy, Zeroable)]
struct Task {
    id: u32,
    is_pending: bool,
    /// The system call in which the thread was blocked just before the signal. `pc` is 0 if there was none.
    sleep: BlockedSyscall,
    record: *mut SuspendedThread,
}

/// Resumes the threads when dropped.
pub struct StopTheWorld {
    tasks: MmapVec<Task>,
    indices: MmapHashMap<u32>,
    /// True if suspensions are rare enough that restarting a system call may reset its timeout.
    is_rare: bool,
    pub scan_error: ScanError,
}

impl StopTheWorld {
    pub fn suspend_all(is_rare: bool) -> Result<Self, ScanError> {
        let mut world =
            Self { tasks: MmapVec::new(), indices: MmapHashMap::new(), is_rare, scan_error: ScanError::NONE };
        SUSPENDED_LIST.store(null_mut(), Release);
        // Only a running thread can create another. So all are suspended once a listing has no new thread,
        // and its length equals the thread count read before it.
        for _ in 0..MAX_TASK_LISTINGS {
            let (own_id, known_count) = (sys::get_thread_id(), world.tasks.len());
            let count = tasks::count_threads().ok_or(ScanError::NO_PROC)?;
            let (mut listed_count, mut has_capacity) = (0, true);
            tasks::for_each_thread(|id| {
                listed_count += 1;
                has_capacity &= id == own_id || world.add_task(id).is_some();
            })
            .ok_or(ScanError::NO_PROC)?;
            if !has_capacity {
                return Err(ScanError::NO_MEMORY);
            }
            if world.tasks.len() > known_count {
                world.signal_and_wait(known_count);
            } else if listed_count == count {
                return Ok(world);
            }
        }
        Err(ScanError::NO_PROC)
    }

    fn add_task(&mut self, id: u32) -> Option<()> {
        if self.indices.get(id.into()).is_none() {
            self.tasks.push(Task { id, is_pending: true, ..Task::zeroed() })?;
            self.indices.insert(id.into(), self.tasks.len() as u32 - 1)?;
        }
        Some(())
    }

    fn signal_and_wait(&mut self, first_index: usize) {
        let (pid, can_signal) = (sys::get_pid(), install_handler());
        for task in self.tasks.iter_mut().skip(first_index) {
            task.sleep = tasks::read_blocked_syscall(task.id).unwrap_or_default();
            // If sending fails, the loop below finds that the thread has exited or is unresponsive.
            let _ = can_signal && signal::send(pid, task.id, SETXID, get_signal_token()).is_ok();
        }
        let (start_ms, mut next) = (sys::now_ms(), first_index);
        while next < self.tasks.len() {
            let seen = SUSPEND_COUNT.load(Acquire);
            self.drain_suspended_list(null_mut());
            next += self.tasks.iter().skip(next).take_while(|task| !task.is_pending).count();
            if next < self.tasks.len() {
                futex::wait(&SUSPEND_COUNT, seen, Some(POLL_INTERVAL_NS));
                if SUSPEND_COUNT.load(Acquire) == seen {
                    self.expire_unresponsive_threads(sys::now_ms() - start_ms);
                }
            }
        }
    }

    fn expire_unresponsive_threads(&mut self, elapsed_ms: usize) {
        for task in self.tasks.iter_mut().filter(|task| task.is_pending) {
            let timeout_ms = match tasks::read_status(task.id) {
                Some(Status::Absent) => {
                    task.is_pending = false;
                    continue;
                }
                Some(Status::Blocking(set)) if set & signal::to_mask(SETXID) != 0 => BLOCKED_TIMEOUT_MS,
                _ => SUSPEND_TIMEOUT_MS,
            };
            if elapsed_ms > timeout_ms {
                (task.is_pending, self.scan_error) = (false, ScanError::unresponsive_thread(task.id));
            }
        }
    }

    /// Moves the records in `SUSPENDED_LIST` to `self.tasks`, and sets the list head to `new_head`.
    fn drain_suspended_list(&mut self, new_head: *mut SuspendedThread) {
        let mut record = SUSPENDED_LIST.swap(new_head, AcqRel);
        while !record.is_null() {
            // SAFETY: `record` is valid until its `is_resumed` is set.
            let (id, next) = unsafe { ((*record).id, (*record).next) };
            // A thread that is not listed yet is responding to an earlier suspension that timed out.
            let index = self.add_task(id).and_then(|()| self.indices.get(id.into()));
            match index.and_then(|index| self.tasks.get_mut(index as usize)) {
                Some(task) => (task.record, task.is_pending) = (record, false),
                // SAFETY: `record` is valid until this store, which is the last access to it.
                None => unsafe { (*record).is_resumed.store(true, Release) },
            }
            record = next;
        }
    }

    pub fn threads(&self) -> impl Iterator<Item = Thread<'_>> {
        self.tasks.iter().filter(|task| !task.record.is_null()).map(|task| {
            // SAFETY: the record and its signal frame are valid until `self` is dropped.
            unsafe {
                let (context, descriptor) = (&*(*task.record).context, (*task.record).descriptor);
                // Vector registers are caller-saved, so during a call they hold only stale pointers.
                let is_in_syscall = cfg!(target_arch = "x86_64")
                    && self.is_rare
                    && signal_context::is_in_syscall(context, &task.sleep);
                let vector =
                    if is_in_syscall { &[] } else { as_words(signal_context::get_vector_registers(context)) };
                Thread {
                    sp: signal_context::get_sp(context) - signal_context::RED_ZONE_BYTES,
                    descriptor,
                    signal_stack: context.uc_stack,
                    registers: [as_words(signal_context::get_general_registers(context)), vector],
                }
            }
        })
    }
}

impl Drop for StopTheWorld {
    fn drop(&mut self) {
        self.drain_suspended_list(CLOSED);
        for Task { sleep, record, .. } in self.tasks.iter().filter(|task| !task.record.is_null()) {
            // SAFETY: `record` and its signal frame are valid until the store to `is_resumed`.
            unsafe {
                let should_restart = signal_context::was_syscall_interrupted(&*(**record).context, sleep)
                    && (self.is_rare || restart_keeps_deadline(sleep));
                (**record).restart = should_restart.then_some(*sleep);
                (**record).is_resumed.store(true, Release);
            }
        }
        RESUME_COUNT.fetch_add(1, Release);
        futex::wake(&RESUME_COUNT, i32::MAX);
    }
}
