//! The library's background threads, which are hidden from the program.
//!
//! Each has a private fd table, so it cannot reuse an fd number that the program has just closed. Each is
//! excluded from glibc's thread count, so it cannot become the last thread and run the exit handlers.

use core::ffi::{CStr, c_int, c_uint, c_void};
use core::mem::MaybeUninit;
use core::ptr::null_mut;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::procfs::{process, tasks};
use super::{errno, futex, glibc_private, signal, syscall};
use crate::util::KIB;

const STACK_BYTES: usize = 256 * KIB;
/// A process with more threads is assumed to have a program thread, and thread names are not read.
const MAX_THREAD_COUNT: usize = 64;

/// A process can contain several copies of the library (linked and preloaded), so each copy identifies
/// background threads by name.
#[derive(Clone, Copy)]
pub enum BackgroundThread {
    LeakServer,
    Profiler,
}

impl BackgroundThread {
    pub const fn name(self) -> &'static CStr {
        match self {
            Self::LeakServer => jmalloc_format::diagnostics::LEAK_THREAD_NAME,
            Self::Profiler => c"jmalloc-survey",
        }
    }

    /// Starts a thread with signals blocked and only `kept_fd` open, and returns its id. Allocates.
    /// `body` must return only after `has_only_background_threads` is true.
    pub fn start(self, body: fn(), kept_fd: Option<c_int>) -> Option<u32> {
        let count = glibc_private::find_thread_count();
        let start = StartArgs { kind: self, body, kept_fd, count, id: AtomicU32::new(0) };
        let argument = (&raw const start).cast_mut().cast();
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: `attributes` is initialised before use, and `start` outlives its use by `thread_main`.
        let create = || unsafe {
            libc::pthread_attr_init(attributes.as_mut_ptr());
            libc::pthread_attr_setdetachstate(attributes.as_mut_ptr(), libc::PTHREAD_CREATE_DETACHED);
            // The stack also holds the program's static TLS, which may require the larger size.
            [STACK_BYTES, 32 * STACK_BYTES].into_iter().any(|size| {
                libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), size);
                libc::pthread_create(&mut 0, attributes.as_ptr(), thread_main, argument) == 0
            })
        };
        errno::preserve(|| signal::with_blocked(!signal::to_mask(signal::SETXID), create)).then_some(())?;
        while start.id.load(Acquire) == 0 {
            futex::wait(&start.id, 0, None);
        }
        Some(start.id.load(Relaxed))
    }
}

/// Returns true if the main thread has exited and only background threads remain. They keep the process
/// alive if the program's last thread exited through a raw system call.
pub fn has_only_background_threads() -> bool {
    let Some(count @ ..=MAX_THREAD_COUNT) = process::count_threads_after_main_exit() else { return false };
    let names = [BackgroundThread::LeakServer, BackgroundThread::Profiler].map(BackgroundThread::name);
    let mut matches = 0;
    tasks::for_each_thread(|id| matches += usize::from(tasks::is_named(id, &names)));
    matches >= count
}

/// Gives the calling thread a private fd table that contains only `kept_fd`. No effect before Linux 5.9.
fn unshare_fds(kept_fd: Option<c_int>) {
    // SAFETY: `CLOSE_RANGE_UNSHARE` closes only this thread's copies of the fds.
    let close = |first, last| unsafe { syscall!(SYS_close_range, first, last, libc::CLOSE_RANGE_UNSHARE) };
    let _ = close(kept_fd.map_or(0, |fd| fd + 1), c_uint::MAX);
    if let Some(fd @ 1..) = kept_fd {
        let _ = close(0, fd as c_uint - 1);
    }
}

struct StartArgs {
    kind: BackgroundThread,
    body: fn(),
    kept_fd: Option<c_int>,
    count: Option<&'static AtomicU32>,
    /// The thread id. Set once the thread is initialised and no longer reads this struct.
    id: AtomicU32,
}

extern "C" fn thread_main(start: *mut c_void) -> *mut c_void {
    let start = start.cast::<StartArgs>();
    // SAFETY: `BackgroundThread::start` keeps `*start` alive until `id` is set. The name is a C string, and
    // `futex::wake` does not dereference its address.
    let (body, count) = unsafe {
        let StartArgs { kind, body, kept_fd, count, .. } = *start;
        let _ = syscall!(SYS_prctl, libc::PR_SET_NAME, kind.name().as_ptr());
        // If glibc still counts this thread, it may flush the program's streams at exit and needs their fds.
        if let Some(count) = count {
            count.fetch_sub(1, Relaxed);
            unshare_fds(kept_fd);
        }
        (*start).id.store(super::get_thread_id(), Release);
        futex::wake(&raw const (*start).id, 1);
        (body, count)
    };
    body();
    // Restore the count, which glibc decrements when this thread exits.
    if let Some(count) = count {
        count.fetch_add(1, Relaxed);
    }
    null_mut()
}
