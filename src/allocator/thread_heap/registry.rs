//! The list of all heaps. When a thread exits, its heap and counters go to an idle pool for reuse by a new thread.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, fence};

use jmalloc_format::counters::CallCounts;

use super::{ThreadHeap, cache::THREAD_COUNT, cross_thread_flush, dispatch_mode::DispatchMode};
use crate::allocator::{arena::Arena, counters::Counters, extension, metadata, slab::OwnerTag};
use crate::sys::mutex::{Guard, LockUnlessForking, Mutex, Rank, get_raw_lock, new_mutex};
use crate::sys::{robust_mutex::RobustMutex, shared_file};
use crate::util::KIB;

/// Up to this many idle heaps keep caches of at most `MAX_WARM_BYTES`, so that short-lived threads start warm.
const MAX_WARM_HEAPS: usize = 16;
const MAX_WARM_BYTES: usize = 512 * KIB;
/// If the pool is empty, `acquire` checks this many heaps for an owner that exited without calling `release`.
const ABANDONED_SCAN_COUNT: usize = 4;

type Link = Cell<Option<&'static HeapEntry>>;

/// A heap and its registry state. `REGISTRY`'s lock protects the links and flags.
#[repr(C)]
pub struct HeapEntry {
    pub heap: ThreadHeap,
    next: Link,
    next_idle: Link,
    is_idle: Cell<bool>,
    /// Set if the heap's counters are mapped from the shared counter file.
    is_shared: Cell<bool>,
    /// The call counts when the current thread acquired the heap.
    baseline_counts: Cell<CallCounts>,
    owner_mutex: RobustMutex,
}

// SAFETY: only the heap's owner or the holder of `REGISTRY`'s lock accesses the `Cell` fields.
unsafe impl Sync for HeapEntry {}

impl HeapEntry {
    pub(super) const fn new() -> Self {
        Self {
            heap: ThreadHeap::new(),
            next: Cell::new(None),
            next_idle: Cell::new(None),
            is_idle: Cell::new(false),
            is_shared: Cell::new(false),
            baseline_counts: Cell::new(CallCounts::ZERO),
            owner_mutex: RobustMutex::new(),
        }
    }

    fn init_for_thread(&'static self) {
        self.heap.owner_tag.set(OwnerTag::from_arena(self.heap.arena_index.get()));
        self.share_counters();
    }

    /// Moves the counters to the shared counter file, if there is one. No other thread may be using the heap.
    fn share_counters(&self) {
        if let (false, Some(share)) = (self.is_shared.get(), extension::SHARE_COUNTERS.get()) {
            // SAFETY: the counters occupy a whole page, which no other thread is writing.
            self.is_shared.set(unsafe { share(self.heap.counters()) });
        }
    }

    /// Returns the call counts of the thread that owns the heap.
    pub fn get_call_counts(&self) -> CallCounts {
        self.heap.counters().call_counts().since(&self.baseline_counts.get())
    }
}

/// The newest entry in the list of heaps, which another process may traverse. The last entry is `SHARED`.
pub static HEAP_LIST_HEAD: AtomicPtr<HeapEntry> = AtomicPtr::new((&raw const SHARED).cast_mut());
pub const LINK_OFFSET: usize = core::mem::offset_of!(HeapEntry, next);

pub struct Registry {
    heap_count: usize,
    idle_head: Option<&'static HeapEntry>,
    /// The entry at which `reclaim_abandoned` resumes its scan.
    cursor: Option<&'static HeapEntry>,
}

pub static REGISTRY: Mutex<Registry> =
    new_mutex(Rank::Registry, Registry { heap_count: 0, idle_head: None, cursor: None });

/// The heap for threads that have none, because they are exiting or could not acquire one.
pub static SHARED: HeapEntry = HeapEntry::new();
/// `fork` does not hold this lock, since a thread that cannot acquire a heap during `fork` uses `SHARED`.
pub static SHARED_HEAP_LOCK: Mutex<()> = new_mutex(Rank::SharedHeap, ());

pub fn get_thread_count() -> usize {
    THREAD_COUNT.get()
}

impl Registry {
    /// Returns every entry except `SHARED`.
    fn thread_entries(&self) -> impl Iterator<Item = &'static HeapEntry> + use<> {
        self.entries().filter(|&entry| !core::ptr::eq(entry, &SHARED))
    }

    fn entries(&self) -> impl Iterator<Item = &'static HeapEntry> + use<> {
        // SAFETY: the list holds only valid `HeapEntry`s, which are never freed.
        core::iter::successors(unsafe { HEAP_LIST_HEAD.load(Relaxed).as_ref() }, |entry| entry.next.get())
    }

    fn create_heap(&mut self) -> Option<&'static HeapEntry> {
        let address = metadata::allocate(size_of::<HeapEntry>(), align_of::<HeapEntry>())?;
        // SAFETY: the memory is zeroed, which equals `HeapEntry::new()`, and metadata is never freed.
        let entry = unsafe { &*(address as *const HeapEntry) };
        entry.heap.arena_index.set(Arena::assign_index(self.heap_count));
        // SAFETY: the entry is not published yet, so no other thread can access its mutex.
        unsafe { entry.owner_mutex.reset() };
        entry.next.set(self.entries().next());
        HEAP_LIST_HEAD.store((&raw const *entry).cast_mut(), Release);
        self.heap_count += 1;
        Some(entry)
    }

    fn release_to_pool(&mut self, entry: &'static HeapEntry) {
        entry.heap.reset_flush_state();
        entry.is_idle.set(true);
        entry.next_idle.set(self.idle_head.replace(entry));
        THREAD_COUNT.add(usize::MAX);
    }

    /// Pools the heaps of exited threads whose first allocation was too late for their TLS destructor to run.
    fn reclaim_abandoned(&mut self, max_scan_count: usize) {
        for _ in 0..max_scan_count.min(self.heap_count) {
            let Some(entry) = self.cursor.or(self.thread_entries().next()) else { return };
            self.cursor = entry.next.get().filter(|&next| !core::ptr::eq(next, &SHARED));
            if !entry.is_idle.get() && entry.owner_mutex.is_owner_dead() {
                self.release_to_pool(entry);
            }
        }
    }
}

/// Assigns an idle or new heap to the calling thread.
pub fn acquire() -> Option<&'static HeapEntry> {
    let mut registry = REGISTRY.lock_unless_forking()?;
    if registry.idle_head.is_none() {
        registry.reclaim_abandoned(ABANDONED_SCAN_COUNT);
    }
    let entry = match registry.idle_head {
        Some(entry) => {
            registry.idle_head = entry.next_idle.get();
            entry
        }
        None => registry.create_heap()?,
    };
    entry.is_idle.set(false);
    entry.init_for_thread();
    entry.baseline_counts.set(entry.heap.counters().call_counts());
    entry.owner_mutex.lock();
    THREAD_COUNT.add(1);
    Some(entry)
}

/// Returns the calling thread's heap to the pool. During `fork` it leaves the heap for `reclaim_abandoned`.
pub fn release(entry: &'static HeapEntry) {
    let Some(heap_count) = REGISTRY.lock_unless_forking().map(|registry| registry.heap_count) else { return };
    let heap = entry.heap.enter();
    let is_pool_full = heap_count >= get_thread_count() + MAX_WARM_HEAPS;
    if is_pool_full || heap.caches.count_cached_bytes() > MAX_WARM_BYTES {
        heap.caches.flush();
        heap.caches.reset();
    }
    drop(heap);
    if let Some(mut registry) = REGISTRY.lock_unless_forking() {
        entry.owner_mutex.unlock();
        registry.release_to_pool(entry);
    }
}

/// Returns a guard that grants exclusive use of `SHARED`.
#[cold]
pub fn lock_shared_heap() -> Guard<'static, ()> {
    let guard = SHARED_HEAP_LOCK.lock();
    SHARED.init_for_thread();
    guard
}

/// Flushes the caches of every heap except `own_heap`. Skips a heap whose owner is in a slow path.
pub fn flush_other_heaps(own_heap: &ThreadHeap) {
    let Some(mut registry) = REGISTRY.lock_unless_forking() else { return };
    registry.reclaim_abandoned(usize::MAX);
    for entry in registry.thread_entries().filter(|entry| entry.is_idle.get()) {
        entry.heap.caches.flush();
    }
    cross_thread_flush::flush_heaps(|| {
        let heaps = registry.thread_entries().filter(|entry| !entry.is_idle.get()).map(|entry| &entry.heap);
        heaps.filter(|&heap| !core::ptr::eq(heap, own_heap))
    });
}

/// Adds every heap's counters to `sum`, which is initially zero.
pub fn sum_counters(sum: &Counters) {
    REGISTRY.lock().entries().for_each(|entry| sum.add(entry.heap.counters()));
}

/// Calls `visit` on every heap. Other threads may be using the heaps concurrently.
pub fn for_each_heap(mut visit: impl FnMut(&ThreadHeap)) {
    REGISTRY.lock().entries().for_each(|entry| visit(&entry.heap));
}

/// Moves the counters of the existing heaps to the shared counter file.
pub fn share_counters() {
    REGISTRY.lock().thread_entries().for_each(HeapEntry::share_counters);
}

/// Enables `features`. Each thread observes them at its next call.
pub fn enable_features(features: u16) {
    let registry = REGISTRY.lock();
    extension::enable_features(features);
    fence(SeqCst);
    registry.thread_entries().for_each(|entry| entry.heap.disable_fast_paths());
    fence(SeqCst);
}

/// Resets the counters in a forked child, and pools the heaps of the parent's other threads. Their caches may have
/// been in mid-update, so the cached blocks are leaked. `live_bytes` is the parent's value at the fork, if its
/// counters are shared and so may have changed since.
pub fn after_fork_in_child(own_entry: Option<&'static HeapEntry>, live_bytes: Option<usize>) {
    // SAFETY: the child has one thread, and caches that were in use are dropped without being read.
    if unsafe { get_raw_lock(&SHARED_HEAP_LOCK).reset_in_child() } {
        SHARED.heap.reset_flush_state();
        SHARED.heap.caches.reset();
    }
    let mut registry = REGISTRY.lock();
    let live_bytes = live_bytes.unwrap_or_else(|| {
        registry.entries().map(|entry| entry.heap.counters().net_bytes()).fold(0, usize::wrapping_add)
    });
    for entry in registry.entries() {
        let counters = entry.heap.counters();
        let address = &raw const *counters as usize;
        // SAFETY: the counters occupy the whole page at `address`, and are reset below.
        if !entry.is_shared.get() || unsafe { shared_file::make_private(address) }.is_ok() {
            entry.is_shared.set(false);
            counters.reset(0);
        }
        entry.baseline_counts.set(CallCounts::ZERO);
        entry.heap.sampler.reset();
        if entry.heap.dispatch_mode() == DispatchMode::Sampling {
            entry.heap.disable_fast_paths();
        }
    }
    let surviving_entry = own_entry.unwrap_or(&SHARED);
    surviving_entry.heap.counters().reset(live_bytes);
    surviving_entry.share_counters();
    for entry in registry.thread_entries() {
        // SAFETY: the child has one thread, and inherits no robust mutex.
        unsafe { entry.owner_mutex.reset() };
        if !entry.is_idle.get() && own_entry.is_none_or(|own_entry| !core::ptr::eq(own_entry, entry)) {
            entry.heap.caches.reset();
            registry.release_to_pool(entry);
        }
    }
}
