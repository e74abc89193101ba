//! Maps the allocator's atomics to loom's atomics.
//!
//! The allocator's atomics are in statics and zeroed mappings, where loom's cannot be stored. Each
//! accessed address therefore gets a shadow loom atomic, which determines what loads return. Real memory
//! holds the latest value, for bulk reads. If it differs from the shadow's latest value, it has been
//! bulk-written or remapped, and gets a new shadow.
//!
//! Loom treats creating an atomic as a write, so all shadows are created as zeros before any thread
//! starts, and each stores its value XOR its initial value.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;

use super::threads::with_context_switch;

/// The maximum numbers of atomic and non-atomic locations in one execution.
const MAX_SHADOWS: usize = 3584;
const MAX_CELLS: usize = 64;

struct Memory {
    atomics: Option<Arc<[AtomicU64]>>,
    used_count: usize,
    shadows: BTreeMap<Location, Binding>,
    free_cells: Vec<UnsafeCell<()>>,
    cells: BTreeMap<usize, UnsafeCell<()>>,
    /// Maps the address and length of each modified static to its sequence number and original bytes.
    snapshots: BTreeMap<(usize, usize), (usize, Vec<u8>)>,
}

impl Memory {
    const EMPTY: Self = Self {
        atomics: None,
        used_count: 0,
        shadows: BTreeMap::new(),
        free_cells: Vec::new(),
        cells: BTreeMap::new(),
        snapshots: BTreeMap::new(),
    };
}

static MEMORY: Mutex<Memory> = Mutex::new(Memory::EMPTY);
static IS_TRACKING: AtomicBool = AtomicBool::new(false);

fn lock_memory() -> MutexGuard<'static, Memory> {
    MEMORY.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// Routes subsequent accesses through loom. Before this call there is one thread, so nothing to explore.
pub fn start_tracking() {
    if !IS_TRACKING.swap(true, Relaxed) {
        let mut memory = lock_memory();
        memory.atomics = Some((0..MAX_SHADOWS).map(|_| AtomicU64::new(0)).collect());
        memory.free_cells = (0..MAX_CELLS).map(|_| UnsafeCell::new(())).collect();
    }
}

/// Bypasses loom for the rest of the execution. All spawned threads must have been joined.
pub fn stop_tracking() {
    IS_TRACKING.store(false, Relaxed);
}

pub fn is_tracking() -> bool {
    IS_TRACKING.load(Relaxed)
}

/// Records a non-atomic write at `address`. The model fails unless the previous write happens-before it.
pub fn record_write(address: usize) {
    if is_tracking() {
        let Memory { cells, free_cells, .. } = &mut *lock_memory();
        let cell = cells.entry(address).or_insert_with(|| free_cells.pop().expect("MAX_CELLS exceeded"));
        cell.with_mut(|_| ());
    }
}

/// Saves `len` bytes at `address` for `reset` to restore, if they are in a static.
fn save_static(address: usize, len: usize) {
    unsafe extern "C" {
        static __executable_start: u8;
        static _end: u8;
    }
    if ((&raw const __executable_start).addr()..(&raw const _end).addr()).contains(&address) {
        let snapshots = &mut lock_memory().snapshots;
        let sequence = snapshots.len();
        // SAFETY: both callers pass the address and size of a value that they borrow.
        let bytes = || unsafe { std::slice::from_raw_parts(address as *const u8, len) }.to_vec();
        snapshots.entry((address, len)).or_insert_with(|| (sequence, bytes()));
    }
}

/// Restores the allocator's statics to their values at process start.
pub fn reset() {
    stop_tracking();
    let mut snapshots = Vec::from_iter(std::mem::replace(&mut *lock_memory(), Memory::EMPTY).snapshots);
    // Where two snapshots overlap, the earlier one has the original bytes, so it is restored last.
    snapshots.sort_by_key(|&(_, (sequence, _))| std::cmp::Reverse(sequence));
    for ((address, len), (_, bytes)) in snapshots {
        // SAFETY: `bytes` was copied from the static at `address`, and no simulated thread is running.
        unsafe { (address as *mut u8).copy_from(bytes.as_ptr(), len) };
    }
}

/// A mutex whose contents `reset` restores.
pub struct Restored<M>(pub M);

impl<M> Deref for Restored<M> {
    type Target = M;

    fn deref(&self) -> &M {
        save_static(std::ptr::from_ref(self).addr(), size_of::<M>());
        &self.0
    }
}

#[derive(Clone, Copy)]
struct Binding {
    index: usize,
    initial: u64,
    latest: u64,
}

/// The location of an atomic of up to eight bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    address: usize,
    len: usize,
}

impl Location {
    /// # Safety
    /// The `len` bytes at `address` must be an atomic that outlives the result.
    pub unsafe fn new(address: usize, len: usize) -> Self {
        Self { address, len }
    }

    fn read(self) -> u64 {
        let mut bytes = [0; 8];
        // SAFETY: `new` requires a live atomic of `len` <= 8 bytes, and only one OS thread accesses it.
        unsafe { bytes.as_mut_ptr().copy_from(self.address as *const u8, self.len) };
        u64::from_le_bytes(bytes)
    }

    fn write(self, value: u64) {
        save_static(self.address, self.len);
        // SAFETY: `new` requires a live atomic, which is writable, and only one OS thread accesses it.
        unsafe { (self.address as *mut u8).copy_from(value.to_le_bytes().as_ptr(), self.len) };
        if is_tracking() {
            lock_memory().shadows.entry(self).and_modify(|binding| binding.latest = self.read());
        }
    }

    /// Calls `operation` with the shadow atomic and its initial value. Returns `None` if tracking is off.
    fn with_shadow<R>(self, operation: impl FnOnce(&AtomicU64, u64) -> R) -> Option<R> {
        let (atomics, binding) = {
            let Memory { atomics, used_count, shadows, .. } = &mut *is_tracking().then(lock_memory)?;
            let value = self.read();
            if shadows.get(&self).is_none_or(|binding| binding.latest != value) {
                shadows.insert(self, Binding { index: *used_count, initial: value, latest: value });
                *used_count += 1;
            }
            (atomics.clone()?, shadows[&self])
        };
        let shadow = atomics.get(binding.index).expect("MAX_SHADOWS exceeded");
        Some(with_context_switch(|| operation(shadow, binding.initial)))
    }

    pub fn load(self, order: Ordering) -> u64 {
        self.with_shadow(|shadow, initial| shadow.load(order) ^ initial).unwrap_or_else(|| self.read())
    }

    pub fn store(self, value: u64, order: Ordering) {
        self.with_shadow(|shadow, initial| shadow.store(value ^ initial, order));
        self.write(value);
    }

    pub fn swap(self, value: u64, order: Ordering) -> u64 {
        let old = self.with_shadow(|shadow, initial| shadow.swap(value ^ initial, order) ^ initial);
        let old = old.unwrap_or_else(|| self.read());
        self.write(value);
        old
    }

    /// Stores `new` if the value equals `old`. Returns the previous value.
    pub fn compare_and_swap(self, old: u64, new: u64, success: Ordering, failure: Ordering) -> u64 {
        let found = self.with_shadow(|shadow, initial| {
            let result = shadow.compare_exchange(old ^ initial, new ^ initial, success, failure);
            result.unwrap_or_else(|found| found) ^ initial
        });
        let found = found.unwrap_or_else(|| self.read());
        if found == old {
            self.write(new);
        }
        found
    }

    /// Replaces the value with `transform(value)`. Returns the previous value.
    pub fn fetch_update(self, order: Ordering, transform: impl Fn(u64) -> u64) -> u64 {
        loop {
            let old = self.read();
            if self.compare_and_swap(old, transform(old), order, Relaxed) == old {
                return old;
            }
        }
    }
}
