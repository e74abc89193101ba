//! Every use of glibc's private symbols and layouts. Tested with glibc 2.36 and 2.43 (`make test-newest-glibc`).

pub mod thread_descriptor;

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};

use super::symbols::{self, linked};

/// The signal that glibc reserves for `setuid`. Its functions remove it from every mask, so no thread blocks it.
pub const SETXID: c_int = 33;

// The recursive lock on the list of `FILE` streams, which `fork` takes after the prepare handlers.
unsafe extern "C" {
    #[link_name = "_IO_list_lock"]
    pub safe fn lock_stream_list();
    #[link_name = "_IO_list_unlock"]
    pub safe fn unlock_stream_list();
    #[link_name = "_IO_list_resetlock"]
    pub safe fn reset_stream_list_lock();
}

/// Returns `__nptl_nthreads`. The thread that decrements it to 0 calls `exit`. The first call uses `dlsym`, so it
/// must precede any fork.
pub fn find_thread_count() -> Option<&'static AtomicU32> {
    static COUNT: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    if COUNT.load(Relaxed).is_null() {
        let find_dynamic = || symbols::find_symbol(libc::RTLD_DEFAULT, c"__nptl_nthreads");
        COUNT.store(if symbols::is_static() { linked!("thread_count") } else { find_dynamic() }, Relaxed);
    }
    // SAFETY: `COUNT` is null or points to a static integer that glibc changes atomically.
    unsafe { COUNT.load(Relaxed).cast::<AtomicU32>().as_ref() }
}
