//! Wrappers of the allocation functions that detect overlapping blocks, data races and leaks.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;

use super::machine::{self, Thread, record_write};
use crate::allocator::arena;
use crate::allocator::page_heap::thp_backoff;
use crate::allocator::size_class::MAX_SMALL_SIZE;
use crate::allocator::thread_heap::{current_thread, registry};
use crate::api::{c, extensions};
use crate::runtime::{dispatch, init};

/// The size class with the fewest blocks per slab, and a second class.
pub const SIZE: usize = MAX_SMALL_SIZE;
pub const OTHER_SIZE: usize = 3 * MAX_SMALL_SIZE / 4;
/// The distance between simulated writes to a block. Overlapping blocks of those sizes share a write.
const WRITE_STRIDE: usize = MAX_SMALL_SIZE / 4;

/// Maps the address of each live block to its size.
static LIVE_BLOCKS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
pub enum ArenaMode {
    Shared,
    PerThread,
}

/// Runs `model` in a newly initialized process, then exits its threads.
pub fn run_process(arena_mode: ArenaMode, model: impl FnOnce()) {
    // SAFETY: a null environment pointer is allowed, and stands for an empty environment.
    unsafe { init::apply_once(std::ptr::null()) };
    arena::set_cpu_count(match arena_mode {
        ArenaMode::Shared => 0,
        ArenaMode::PerThread => Thread::ALL.len(),
    });
    // The THP backoff depends on the clock, which would make executions nondeterministic.
    thp_backoff::disable_thp();
    model();
    machine::stop_tracking();
    LIVE_BLOCKS.lock().unwrap().clear();
    for thread in Thread::ALL {
        thread.run(exit_thread);
    }
    assert_eq!(registry::get_thread_count(), 0);
}

/// Calls `run_process`, then verifies the heap and checks that freeing all live blocks leaks nothing.
pub fn run_and_verify(arena_mode: ArenaMode, model: impl FnOnce()) {
    run_process(arena_mode, || {
        model();
        machine::stop_tracking();
        assert_eq!(extensions::verify_heap(), 0);
        let live_blocks = LIVE_BLOCKS.lock().unwrap().clone();
        live_blocks.into_keys().for_each(free);
        for thread in Thread::ALL {
            thread.run(trim);
        }
        let leaked: usize = arena::iter()
            .map(|arena| arena.with_locked_state(|inner| inner.extents.usage.allocated_bytes))
            .sum();
        assert_eq!(leaked, 0, "bytes are still allocated after all blocks were freed");
        let counts = extensions::process_counts();
        assert_eq!(counts.malloc, counts.free);
    });
}

/// Records non-atomic writes to the block at `address` and to the current thread's heap.
fn record_block_write(address: usize, size: usize) {
    (address..address + size.min(MAX_SMALL_SIZE)).step_by(WRITE_STRIDE).for_each(record_write);
    record_heap_write();
}

fn record_heap_write() {
    if let Some(heap) = current_thread::get_own_heap() {
        record_write(std::ptr::from_ref(heap).addr());
    }
}

pub fn malloc(size: usize) -> usize {
    let address = c::malloc(size) as usize;
    assert_ne!(address, 0);
    let mut live_blocks = LIVE_BLOCKS.lock().unwrap();
    let previous = live_blocks.range(..address + size).next_back();
    assert!(previous.is_none_or(|(start, len)| start + len <= address), "{address:#x} overlaps a live block");
    live_blocks.insert(address, size);
    drop(live_blocks);
    record_block_write(address, size);
    address
}

pub fn malloc_many(count: usize, size: usize) -> Vec<usize> {
    (0..count).map(|_| malloc(size)).collect()
}

pub fn free(address: usize) {
    let size = LIVE_BLOCKS.lock().unwrap().remove(&address).unwrap();
    record_block_write(address, size);
    // SAFETY: `address` was in `LIVE_BLOCKS` and has been removed, so it is freed exactly once.
    unsafe { c::free(address as *mut c_void) };
}

/// Flushes the caches of this thread and of exited threads, and releases empty slabs.
pub fn trim() {
    dispatch::with_heap(|heap| heap.trim());
}

/// Runs the allocator's thread destructor, as glibc does in its last round at thread exit.
pub fn exit_thread() {
    record_heap_write();
    current_thread::at_thread_exit(usize::MAX as *mut c_void);
}
