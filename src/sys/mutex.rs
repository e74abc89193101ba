//! The allocator's mutex. `parking_lot`'s own allocates under contention and hangs after `fork`,
//! so only its typed wrapper is used, over a futex.
//!
//! `fork` pins the heap's locks so that the child gets a consistent heap. glibc then takes locks of its own, whose
//! holders may be about to allocate. So the allocation paths use [`LockUnlessForking`], and have a fallback.

use core::hint::spin_loop;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use parking_lot::lock_api::{self, GuardNoSend, MutexGuard, RawMutex};

use super::futex;
pub use super::lock_rank::Rank;
use super::tls::{self, Slot};
use crate::util::is_single_threaded;

#[cfg(not(all(test, loom)))]
pub type Mutex<T> = lock_api::Mutex<RawLock, T>;
#[cfg(all(test, loom))]
pub type Mutex<T> = crate::loom_tests::machine::Restored<lock_api::Mutex<RawLock, T>>;
pub type Guard<'a, T> = MutexGuard<'a, RawLock, T>;

const UNLOCKED: usize = 0;
/// A thread may be asleep on the lock.
const CONTENDED: usize = 1;
/// The holder continues to use the heap, so its nested `lock` and `unlock` calls do nothing.
const PINNED: usize = 2;
/// The lock is pinned for `fork`.
const FORKING: usize = 4;
const FLAGS: usize = CONTENDED | PINNED | FORKING;

/// Critical sections last about a microsecond, a tenth of the cost of sleeping and waking. Under loom,
/// a second spin explores no new state.
const SPIN_COUNT: u32 = if cfg!(all(test, loom)) { 1 } else { 200 };

/// How long a thread waits for `fork` before it takes its fallback path.
const FORK_TIMEOUT_NS: u64 = 20_000_000;
/// The lock attempts that may fail at once after the first timeout. Each further timeout doubles the number, so
/// a slow fork causes few fallback allocations, and a fork that waits for this thread delays it little.
const INITIAL_BYPASS_COUNT: u32 = 8;

/// The outermost lock. Its holder may pin all the others.
pub static ALL_LOCKS: Mutex<()> = new_mutex(Rank::AllLocks, ());
/// Odd while a thread holds locks for `fork`.
static FORK_GENERATION: AtomicU32 = AtomicU32::new(0);

/// Creates a mutex at its position in the lock order.
pub const fn new_mutex<T>(rank: Rank, value: T) -> Mutex<T> {
    let _ = rank;
    let raw = RawLock {
        #[cfg(debug_assertions)]
        rank,
        ..RawLock::INIT
    };
    #[cfg(all(test, loom))]
    return crate::loom_tests::machine::Restored(lock_api::Mutex::const_new(raw, value));
    #[cfg(not(all(test, loom)))]
    Mutex::const_new(raw, value)
}

/// Identifies one fork, or the interval between two.
#[derive(Clone, Copy, PartialEq)]
pub struct ForkGeneration(u32);

impl ForkGeneration {
    pub fn load() -> Self {
        Self(FORK_GENERATION.load(SeqCst))
    }

    /// Called by the holder of `ALL_LOCKS`, before it pins the other locks for `fork` and after it unpins them.
    pub fn advance() {
        FORK_GENERATION.fetch_add(1, SeqCst);
    }

    pub fn is_forking(self) -> bool {
        self.0 % 2 == 1
    }

    /// Waits about a second for this fork to finish, and returns whether it did.
    pub fn wait_for_end(self) -> bool {
        (0..1_000_000_000 / FORK_TIMEOUT_NS).any(|_| {
            futex::wait(&FORK_GENERATION, self.0, Some(FORK_TIMEOUT_NS));
            Self::load() != self
        })
    }
}

/// Counts an attempt by this thread on a lock that is pinned for `fork`. Returns false if it should wait first.
fn try_bypass(has_timed_out: bool) -> bool {
    let (generation, state) = (ForkGeneration::load().0 as usize, tls::get(Slot::ForkBypass));
    let count = if state >> u32::BITS == generation { state as u32 } else { INITIAL_BYPASS_COUNT };
    let is_allowed = has_timed_out || !count.is_power_of_two();
    if is_allowed {
        tls::set(Slot::ForkBypass, generation << u32::BITS | count.saturating_add(1) as usize);
    }
    is_allowed
}

pub trait LockUnlessForking<T> {
    /// Locks the mutex, or returns `None` if another thread has held it across `fork` for too long.
    fn lock_unless_forking(&self) -> Option<Guard<'_, T>>;
}

impl<T> LockUnlessForking<T> for lock_api::Mutex<RawLock, T> {
    #[inline(always)]
    fn lock_unless_forking(&self) -> Option<Guard<'_, T>> {
        // SAFETY: the guard is created only once this thread holds the lock.
        unsafe { self.raw().acquire(true).then(|| self.make_guard_unchecked()) }
    }
}

/// Returns the lock inside `mutex`, for code that handles every lock alike.
pub fn get_raw_lock<T>(mutex: &Mutex<T>) -> &RawLock {
    // SAFETY: the methods that release a `RawLock` are unsafe themselves.
    unsafe { mutex.raw() }
}

/// A signal handler that calls `exit` can reach a lock that its own thread holds. It proceeds, as it would
/// in a single-threaded process, so one atomic operation both acquires the lock and records the holder.
pub struct RawLock {
    /// The holder's `tls::address`, and `FLAGS`.
    state: AtomicUsize,
    /// The futex word. `state` cannot serve as one, because a futex has only 32 bits.
    wake_count: AtomicU32,
    #[cfg(debug_assertions)]
    rank: Rank,
}

impl RawLock {
    pub fn is_held_here(&self) -> bool {
        self.state.load(Relaxed) & !FLAGS == tls::address()
    }

    /// Acquires the lock and holds it until `unpin`.
    pub fn pin(&self, is_for_fork: bool) {
        #[cfg(debug_assertions)]
        self.rank.record_acquire(!self.is_held_here());
        self.lock();
        self.state.fetch_or(if is_for_fork { PINNED | FORKING } else { PINNED }, Relaxed);
    }

    /// # Safety
    /// The calling thread has pinned the lock, and holds no guard for it.
    #[inline(always)]
    pub unsafe fn unpin(&self) {
        #[cfg(debug_assertions)]
        self.rank.record_release();
        if self.state.swap(UNLOCKED, AcqRel) & CONTENDED != 0 {
            self.wake();
        }
    }

    /// Releases a lock that `fork` did not pin. Returns true if another thread of the parent held it.
    ///
    /// # Safety
    /// The calling thread is the only one, and the data tolerates an interrupted update or is repaired next.
    pub unsafe fn reset_in_child(&self) -> bool {
        let is_orphaned = self.state.load(Relaxed) != UNLOCKED && !self.is_held_here();
        if is_orphaned {
            self.state.store(UNLOCKED, Relaxed);
        }
        is_orphaned
    }

    #[inline(always)]
    fn acquire(&self, may_bypass: bool) -> bool {
        #[cfg(debug_assertions)]
        let is_ordered = !self.is_held_here() && !get_raw_lock(&ALL_LOCKS).is_held_here();
        if is_single_threaded() {
            self.state.store(tls::address(), Relaxed);
        } else if !self.try_lock() && !self.acquire_contended(may_bypass) {
            return false;
        }
        #[cfg(debug_assertions)]
        self.rank.record_acquire(is_ordered);
        true
    }

    #[cold]
    #[inline(never)]
    fn wake(&self) {
        self.wake_count.fetch_add(1, Release);
        futex::wake(&self.wake_count, 1);
    }

    #[cold]
    #[inline(never)]
    fn acquire_contended(&self, may_bypass: bool) -> bool {
        if self.is_held_here() {
            return true;
        }
        for _ in 0..SPIN_COUNT {
            spin_loop();
            match self.state.load(Relaxed) {
                UNLOCKED if self.try_lock() => return true,
                state if state & FORKING != 0 => break,
                _ => {}
            }
        }
        let mut has_timed_out = false;
        loop {
            let wake_count = self.wake_count.load(Acquire);
            let contend = |state| Some(if state == UNLOCKED { tls::address() } else { state } | CONTENDED);
            let (Ok(state) | Err(state)) = self.state.fetch_update(AcqRel, Relaxed, contend);
            if state == UNLOCKED {
                return true;
            }
            if may_bypass && state & FORKING != 0 && try_bypass(has_timed_out) {
                return false;
            }
            // The lock can pass to a forking thread while this one sleeps, so every such wait has a timeout.
            has_timed_out = !futex::wait(&self.wake_count, wake_count, may_bypass.then_some(FORK_TIMEOUT_NS));
        }
    }
}

// SAFETY: only an exchange from `UNLOCKED` takes the lock. A single-threaded process cannot gain a
// thread inside a critical section, so there plain stores exclude as well as atomic ones.
unsafe impl RawMutex for RawLock {
    const INIT: Self = Self {
        state: AtomicUsize::new(UNLOCKED),
        wake_count: AtomicU32::new(0),
        #[cfg(debug_assertions)]
        rank: Rank::Config,
    };
    type GuardMarker = GuardNoSend;

    #[inline(always)]
    fn lock(&self) {
        self.acquire(false);
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        self.state.compare_exchange(UNLOCKED, tls::address(), Acquire, Relaxed).is_ok()
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        if is_single_threaded() {
            #[cfg(debug_assertions)]
            self.rank.record_release();
            self.state.store(UNLOCKED, Relaxed);
        } else if self.state.load(Relaxed) & PINNED == 0 {
            // SAFETY: this thread holds the lock, and its guard is being dropped.
            unsafe { self.unpin() }
        }
    }
}
