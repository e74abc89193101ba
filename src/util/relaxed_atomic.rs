//! A machine word that any thread may read.

use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

/// A relaxed atomic word. Its updates are plain loads and stores, except those named `shared`.
#[derive(Default)]
#[repr(transparent)]
pub struct RelaxedUsize(AtomicUsize);

impl RelaxedUsize {
    pub const fn new(value: usize) -> Self {
        Self(AtomicUsize::new(value))
    }

    #[inline(always)]
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Like `get`, but the compiler can fold this load into the instruction that uses it, unlike an atomic
    /// load. For the fast paths.
    #[inline(always)]
    pub fn get_volatile(&self) -> usize {
        // SAFETY: an aligned volatile load is a single instruction on all supported architectures.
        unsafe { self.0.as_ptr().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: usize) {
        self.0.store(value, Relaxed);
    }

    /// Resets the value to 0 and returns it. Exact only while the word has one writer.
    #[inline(always)]
    pub fn take(&self) -> usize {
        let value = self.get();
        self.set(0);
        value
    }

    /// Adds `amount`, wrapping, and returns the sum. Exact only while the word has one writer.
    #[inline(always)]
    pub fn add(&self, amount: usize) -> usize {
        let sum = self.get().wrapping_add(amount);
        self.set(sum);
        sum
    }

    /// Adds 1, in a single instruction where available. Exact only while the word has one writer.
    #[inline(always)]
    pub fn increment(&self) {
        // SAFETY: an aligned volatile store is a single instruction on all supported architectures.
        unsafe { self.0.as_ptr().write_volatile(self.get_volatile().wrapping_add(1)) }
    }

    /// Adds `amount`, wrapping, and returns the sum. Exact with any number of writers.
    pub fn add_shared(&self, amount: usize) -> usize {
        if amount == 0 || is_single_threaded() {
            return if amount == 0 { self.get() } else { self.add(amount) };
        }
        self.0.fetch_add(amount, Relaxed).wrapping_add(amount)
    }

    /// Stores the maximum of the word and `value`. Exact with any number of writers.
    pub fn update_max_shared(&self, value: usize) {
        if value > self.get() {
            self.0.fetch_max(value, Relaxed);
        }
    }
}

/// Returns true if the process has never had a second thread.
#[inline(always)]
pub fn is_single_threaded() -> bool {
    unsafe extern "C" {
        safe static __libc_single_threaded: AtomicU8;
    }
    __libc_single_threaded.load(Relaxed) != 0
}
