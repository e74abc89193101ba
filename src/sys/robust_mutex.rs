//! Detects the exit of a thread that ran no destructor of this library.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;

use super::glibc;

/// A mutex that the kernel marks when its owner exits. A zeroed one is valid and never reports a dead owner.
pub struct RobustMutex(UnsafeCell<libc::pthread_mutex_t>);

// SAFETY: pthread mutexes are thread-safe.
unsafe impl Sync for RobustMutex {}

impl RobustMutex {
    pub const fn new() -> Self {
        Self(UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER))
    }

    /// Reinitialises the mutex as unlocked, regardless of its previous owner.
    ///
    /// # Safety
    /// No other thread is accessing the mutex, and no thread of this process holds it.
    pub unsafe fn reset(&self) {
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised before use; the caller excludes other users.
        unsafe {
            glibc::pthread_mutexattr_init(attributes.as_mut_ptr());
            glibc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            glibc::pthread_mutex_init(self.0.get(), attributes.as_ptr());
        }
    }

    /// Makes the calling thread the owner. The mutex must be unlocked.
    pub fn lock(&'static self) {
        // SAFETY: the mutex is valid and never moves.
        unsafe { glibc::pthread_mutex_trylock(self.0.get()) };
    }

    /// Does nothing unless the calling thread is the owner.
    pub fn unlock(&self) {
        // SAFETY: unlocking a robust mutex from a non-owner thread fails with `EPERM`.
        unsafe { glibc::pthread_mutex_unlock(self.0.get()) };
    }

    /// Returns true if the owner has exited, and in that case leaves the mutex unlocked.
    pub fn is_owner_dead(&'static self) -> bool {
        // SAFETY: the mutex is valid and never moves.
        let result = unsafe { glibc::pthread_mutex_trylock(self.0.get()) };
        if result == libc::EOWNERDEAD {
            // SAFETY: this thread now holds the mutex.
            unsafe { glibc::pthread_mutex_consistent(self.0.get()) };
        }
        if result == libc::EOWNERDEAD || result == 0 {
            self.unlock();
        }
        result == libc::EOWNERDEAD
    }
}
