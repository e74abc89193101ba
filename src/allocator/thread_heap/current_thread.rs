//! The calling thread's heap pointer in TLS: acquired at the first call, and released at thread exit.

use core::{ffi::c_void, num::NonZeroUsize};

use jmalloc_format::counters::CallCounts;
use once_cell::race::OnceNonZeroUsize;

use super::registry::{self, HeapEntry};
use super::{EMPTY, ThreadHeap, cross_thread_flush::HeapGuard, dispatch_mode::DispatchMode};
use crate::allocator::counters::Counters;
use crate::sys::glibc;
use crate::sys::mutex::Guard;
use crate::sys::tls::{self, Slot};

tls::define!(EMPTY);

/// Bits of `Slot::Lifecycle`: the thread's TLS destructor has run; the thread is between the `fork` handlers.
const EXITED: usize = 1;
const FORKING: usize = 2;

/// Bits of `Slot::Reentrancy`.
const IN_HOOK: usize = 1;
const INTERNAL: usize = 2;

/// glibc calls key destructors this many times at most.
const DESTRUCTOR_ROUNDS: usize = 4;
/// `pthread_setspecific` allocates for keys at or above this value.
const FIRST_ALLOCATING_KEY: libc::pthread_key_t = 32;

/// Returns the heap for the fast paths: the thread's own, or `EMPTY`.
#[inline(always)]
pub(super) fn get_active_heap() -> &'static ThreadHeap {
    // SAFETY: the slot always points to a heap, and heaps are never freed.
    unsafe { &*(tls::get(Slot::ActiveHeap) as *const ThreadHeap) }
}

#[inline(always)]
fn get_own_entry() -> Option<&'static HeapEntry> {
    // SAFETY: the slot is null or points to a `HeapEntry`, and entries are never freed.
    unsafe { (tls::get(Slot::OwnedHeap) as *const HeapEntry).as_ref() }
}

fn set_state(own_entry: Option<&'static HeapEntry>, phase: usize) {
    let active = own_entry.filter(|_| phase == 0).map_or(&EMPTY, |entry| &entry.heap);
    tls::set(Slot::OwnedHeap, own_entry.map_or(0, |entry| &raw const *entry as usize));
    tls::set(Slot::Lifecycle, phase);
    tls::set(Slot::ActiveHeap, &raw const *active as usize);
}

/// Enters a slow path on the calling thread's heap, if it has one in `Direct` mode.
#[inline(always)]
pub fn try_enter_heap() -> Option<HeapGuard<'static>> {
    get_active_heap().enter_if_direct()
}

/// Returns the calling thread's heap, if it is in `Forwarding` mode.
#[inline(always)]
pub fn get_forwarding_heap() -> Option<&'static ThreadHeap> {
    let heap = get_active_heap();
    (heap.dispatch_mode() == DispatchMode::Forwarding).then_some(heap)
}

/// Runs `body` on the calling thread's heap, acquiring one if necessary. Falls back to `SHARED`.
#[inline(always)]
pub fn with_heap<R>(body: impl FnOnce(&ThreadHeap) -> R) -> R {
    let own_entry = get_own_entry().or_else(attach_heap);
    let _guard = own_entry.is_none().then(SharedHeapGuard::lock);
    body(&own_entry.unwrap_or(&registry::SHARED).heap.enter())
}

pub fn get_own_heap() -> Option<&'static ThreadHeap> {
    get_own_entry().map(|entry| &entry.heap)
}

/// Returns the calling thread's call counts, on its own heap and on `SHARED`.
pub fn get_call_counts() -> CallCounts {
    let mut counts = get_own_entry().map_or(CallCounts::ZERO, HeapEntry::get_call_counts);
    counts += update_shared_heap_calls(|calls| *calls);
    counts
}

fn update_shared_heap_calls<R>(update: impl FnOnce(&mut CallCounts) -> R) -> R {
    const { assert!(size_of::<CallCounts>() <= size_of::<[usize; 8]>()) };
    // SAFETY: the slot is eight aligned words of this thread's TLS, and no other reference to them exists.
    update(unsafe { &mut *(tls::address() as *mut usize).add(Slot::SharedHeapCalls as usize).cast() })
}

/// Exclusive use of `SHARED`. The calls that it counts meanwhile are credited to this thread, unless it has exited.
struct SharedHeapGuard {
    _lock: Guard<'static, ()>,
}

impl SharedHeapGuard {
    #[cold]
    #[inline(never)]
    fn lock() -> Self {
        let guard = Self { _lock: registry::lock_shared_heap() };
        Self::complement_calls();
        guard
    }

    /// Switches the slot between this thread's calls and all the others, which do not change under the lock.
    #[inline(never)]
    fn complement_calls() {
        if tls::get(Slot::Lifecycle) & EXITED == 0 {
            let total = registry::SHARED.heap.counters().call_counts();
            update_shared_heap_calls(|calls| *calls = total.since(calls));
        }
    }
}

impl Drop for SharedHeapGuard {
    fn drop(&mut self) {
        Self::complement_calls();
    }
}

fn with_flag<R>(flag: usize, body: impl FnOnce() -> R) -> R {
    let saved_flags = tls::get(Slot::Reentrancy);
    tls::set(Slot::Reentrancy, saved_flags | flag);
    let result = body();
    tls::set(Slot::Reentrancy, saved_flags);
    result
}

pub fn run_in_hook<R>(body: impl FnOnce() -> R) -> R {
    with_flag(IN_HOOK, body)
}

pub fn is_in_hook() -> bool {
    tls::get(Slot::Reentrancy) & IN_HOOK != 0
}

/// Runs `body`, a libc call on the allocator's behalf. Its allocations are not counted or reported to the tools.
pub fn with_internal_allocations<R>(body: impl FnOnce() -> R) -> R {
    let Some(entry) = get_own_entry().or_else(attach_heap) else { return with_flag(INTERNAL, body) };
    let snapshot = Counters::new();
    snapshot.add(entry.heap.counters());
    let result = with_flag(INTERNAL, body);
    entry.heap.counters().restore_calls(&snapshot);
    result
}

pub fn is_internal_call() -> bool {
    tls::get(Slot::Reentrancy) & INTERNAL != 0
}

#[cold]
fn attach_heap() -> Option<&'static HeapEntry> {
    let entry = (tls::get(Slot::Lifecycle) == 0).then(registry::acquire)??;
    set_state(Some(entry), 0);
    arm_destructor(1);
    Some(entry)
}

/// Returns the pthread key whose destructor releases a heap, or `None` if setting that key would allocate. The
/// registry then detects exited threads by their robust mutexes.
pub fn get_exit_key() -> Option<libc::pthread_key_t> {
    static KEY_PLUS_ONE: OnceNonZeroUsize = OnceNonZeroUsize::new();
    let key = KEY_PLUS_ONE.get_or_init(|| {
        let mut key = FIRST_ALLOCATING_KEY;
        // SAFETY: `key` is valid for writes, and is unchanged on failure.
        unsafe { glibc::pthread_key_create(&mut key, at_thread_exit) };
        NonZeroUsize::MIN.saturating_add(key as usize)
    });
    let key = (key.get() - 1) as libc::pthread_key_t;
    (key < FIRST_ALLOCATING_KEY).then_some(key)
}

fn arm_destructor(round: usize) {
    if let Some(key) = get_exit_key() {
        // SAFETY: the key is valid, and the value is only ever read as a number.
        unsafe { glibc::pthread_setspecific(key, round as *const c_void) };
    }
}

/// Releases the heap in the last destructor round, so that other libraries' destructors still have fast paths.
pub extern "C" fn at_thread_exit(round: *mut c_void) {
    if (round as usize) < DESTRUCTOR_ROUNDS {
        arm_destructor(round as usize + 1);
    } else if let Some(entry) = get_own_entry() {
        set_state(None, EXITED);
        registry::release(entry);
    }
}

/// While `is_forking` is set, every call by this thread takes the slow path.
pub fn set_forking(is_forking: bool) {
    set_state(get_own_entry(), tls::get(Slot::Lifecycle) & !FORKING | if is_forking { FORKING } else { 0 });
}

pub fn is_forking() -> bool {
    tls::get(Slot::Lifecycle) & FORKING != 0
}

pub fn after_fork_in_child(live_bytes: Option<usize>) {
    update_shared_heap_calls(|calls| *calls = CallCounts::ZERO);
    registry::after_fork_in_child(get_own_entry(), live_bytes);
}
