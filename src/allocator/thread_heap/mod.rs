//! The thread heap: per-thread caches of free blocks in front of the arenas.
//!
//! `fast_path` pops and pushes cached blocks with no lock and no atomic read-modify-write. On a miss, `allocate` and
//! `free` transfer a batch from or to an arena. `remote_free` handles small blocks from threads of other arenas,
//! `sampler` selects allocations for the profiler, and `cross_thread_flush` lets `malloc_trim` flush other caches.

mod cache_bin;
mod cache_storage;
mod dispatch_mode;
mod remote_free;
mod cache;
pub mod sampler;
mod cross_thread_flush;
pub mod registry;
pub mod current_thread;
mod allocate;
mod free;
pub mod realloc;
pub mod fast_path;

use core::cell::Cell;
use core::sync::atomic::AtomicU8;

pub use self::allocate::{Allocation, Request};
use self::{cache::Caches, cross_thread_flush::CrossThreadFlush};
use self::{dispatch_mode::DispatchMode, sampler::Sampler};
use super::{arena::Arena, counters::Counters, extension::HeapSlot, slab::OwnerTag};
use crate::util::RelaxedUsize;

/// Counters aligned and padded to the largest page size, so that their page can be shared with another process.
#[cfg_attr(target_arch = "x86_64", repr(C, align(4096)))]
#[cfg_attr(target_arch = "aarch64", repr(C, align(65536)))]
struct CountersPage(Counters);

/// Used by one thread at a time. All zero bytes is a valid empty heap, on which every fast path fails.
#[repr(C)]
pub struct ThreadHeap {
    counters: CountersPage,
    dispatch_mode: AtomicU8,
    arena_index: Cell<u8>,
    /// The value written to the state byte of each small block that this heap allocates.
    pub owner_tag: Cell<OwnerTag>,
    maintenance_count: Cell<u8>,
    caches: Caches,
    cross_thread_flush: CrossThreadFlush,
    sampler: Sampler,
    tool_slots: [RelaxedUsize; 3],
}

// SAFETY: the registry assigns a heap to one thread at a time, and nothing writes to `EMPTY`.
unsafe impl Sync for ThreadHeap {}

/// The active heap of a thread that must take the slow paths.
static EMPTY: ThreadHeap = ThreadHeap::new();

impl ThreadHeap {
    const fn new() -> Self {
        Self {
            counters: CountersPage(Counters::new()),
            dispatch_mode: AtomicU8::new(DispatchMode::Instrumented as u8),
            arena_index: Cell::new(0),
            owner_tag: Cell::new(OwnerTag::NONE),
            maintenance_count: Cell::new(0),
            caches: Caches::new(),
            cross_thread_flush: CrossThreadFlush::new(),
            sampler: Sampler::new(),
            tool_slots: [const { RelaxedUsize::new(0) }; _],
        }
    }

    #[inline(always)]
    fn arena(&self) -> &'static Arena {
        Arena::from_index(self.arena_index.get())
    }

    #[inline(always)]
    pub fn arena_index(&self) -> usize {
        self.arena_index.get().into()
    }

    #[inline(always)]
    pub fn get_slot(&self, slot: HeapSlot) -> &RelaxedUsize {
        &self.tool_slots[slot as usize]
    }

    #[inline(always)]
    pub fn counters(&self) -> &Counters {
        &self.counters.0
    }
}
