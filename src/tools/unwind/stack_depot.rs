//! Stores stacks under process-wide ids until a report needs them.

use jmalloc_format::records::Record;

use super::{RecordSink, Unwinder};
use crate::allocator::extension::HeapSlot;
use crate::allocator::thread_heap::{ThreadHeap, registry};
use crate::sys::collections::{MmapHashMap, MmapVec};
use crate::sys::mutex::{LockUnlessForking, Mutex, Rank, new_mutex};
use crate::sys::{internal_mapping, mmap};
use crate::util::RelaxedUsize;

/// The frames unwound for an allocation, including the allocator's own two or three.
pub const ALLOC_DEPTH: usize = 20;
/// The frames unwound for a free. Only the heap checker uses them, to report where a block was freed.
pub const FREE_DEPTH: usize = 11;
const ADDRESS_BITS: u32 = 48;
const ADDRESS_MASK: u64 = (1 << ADDRESS_BITS) - 1;

/// Maps keys to ids and back. Ids start at 1; 0 means none.
struct IdTable {
    keys: MmapVec<u64>,
    ids: MmapHashMap<u32>,
}

impl IdTable {
    const fn new() -> Self {
        Self { keys: MmapVec::new(), ids: MmapHashMap::new() }
    }

    fn intern(&mut self, key: u64) -> Option<u32> {
        self.ids.get(key).or_else(|| {
            self.keys.push(key)?;
            self.ids.insert(key, self.keys.len() as u32).map(|()| self.keys.len() as u32)
        })
    }

    fn get_key(&self, id: u32) -> Option<u64> {
        self.keys.get((id as usize).checked_sub(1)?).copied()
    }
}

pub struct StackDepot {
    strings: MmapVec<u8>,
    /// Offsets in `strings` of each module's path, its build id, and the end of its build id.
    modules: MmapVec<[usize; 3]>,
    /// Keyed by module id and address in the module.
    locations: IdTable,
    /// Keyed by the caller's stack id and a location id.
    stacks: IdTable,
}

/// The highest stack id that was assigned before this process was forked.
static LAST_INHERITED_ID: RelaxedUsize = RelaxedUsize::new(0);

/// The stack id of a block that libc allocated on behalf of this library.
pub const INTERNAL_STACK_ID: u32 = u32::MAX;

/// Returns true if the blocks of `stack` are internal, or inherited from the parent process. In a forked
/// child, stack 0 marks a block that another of the parent's threads was allocating or freeing.
#[inline(always)]
pub fn is_internal_or_inherited(stack: u32) -> bool {
    stack == INTERNAL_STACK_ID || (has_inherited_stacks() && stack as usize <= LAST_INHERITED_ID.get())
}

pub fn has_inherited_stacks() -> bool {
    LAST_INHERITED_ID.get() != 0
}

pub static STACK_DEPOT: Mutex<StackDepot> = new_mutex(
    Rank::StackDepot,
    StackDepot {
        strings: MmapVec::new(),
        modules: MmapVec::new(),
        locations: IdTable::new(),
        stacks: IdTable::new(),
    },
);

impl StackDepot {
    /// Returns each module's path and build id, in id order.
    pub fn modules(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let slice = |start, end| &self.strings[start..end];
        self.modules.iter().map(move |&[path, build_id, end]| (slice(path, build_id), slice(build_id, end)))
    }

    fn intern_module(&mut self, path: &[u8], build_id: &[u8]) -> Option<u32> {
        if let Some(index) = self.modules().position(|module| module == (path, build_id)) {
            return Some(index as u32 + 1);
        }
        let start = self.strings.len();
        self.strings.extend(path).and_then(|()| self.strings.extend(build_id))?;
        self.modules.push([start, start + path.len(), self.strings.len()])?;
        Some(self.modules.len() as u32)
    }

    pub fn get_caller(&self, stack: u32) -> u32 {
        self.stacks.get_key(stack).map_or(0, |key| (key >> 32) as u32)
    }

    /// Returns `stack`, then the stack id of each of its callers.
    pub fn iterate_frames(&self, stack: u32) -> impl Iterator<Item = u32> {
        core::iter::successors(Some(stack), |&stack| Some(self.get_caller(stack)))
            .take_while(|&stack| stack != 0)
    }

    /// Returns the module id and address of the innermost frame of `stack`.
    pub fn get_location(&self, stack: u32) -> (u64, u64) {
        let key = self.stacks.get_key(stack).and_then(|key| self.locations.get_key(key as u32)).unwrap_or(0);
        (key >> ADDRESS_BITS, key & ADDRESS_MASK)
    }
}

/// Maps one thread's module, location and stack ids to those of the depot.
struct IdTranslator {
    id_maps: [IdMap; 3],
    /// A definition was dropped because `fork` held the depot's lock.
    is_incomplete: bool,
}

/// An id that could not be stored for lack of memory reads as 0, and later ids keep their indices.
struct IdMap {
    depot_ids: MmapVec<u32>,
    count: usize,
}

impl IdMap {
    fn push(&mut self, id: u32) {
        self.count += 1;
        if let Some(last) = self.depot_ids.resize(self.count).and_then(|()| self.depot_ids.last_mut()) {
            *last = id;
        }
    }

    fn get_depot_id(&self, local_id: u64) -> u64 {
        self.depot_ids.get((local_id as usize).wrapping_sub(1)).copied().unwrap_or(0).into()
    }
}

impl RecordSink for IdTranslator {
    #[inline(never)]
    fn define(&mut self, definition: &Record) {
        let depot = if self.is_incomplete { None } else { STACK_DEPOT.lock_unless_forking() };
        let Some(mut depot) = depot else {
            self.is_incomplete = true;
            return;
        };
        let [modules, locations, stacks] = &mut self.id_maps;
        let (id, id_map) = match *definition {
            Record::Module { path, build_id } => (depot.intern_module(path, build_id), modules),
            Record::Location { module, address } => {
                let key = modules.get_depot_id(module) << ADDRESS_BITS | address & ADDRESS_MASK;
                (depot.locations.intern(key.max(1)), locations)
            }
            Record::Frame { caller, location } => {
                let key = stacks.get_depot_id(caller) << 32 | locations.get_depot_id(location);
                (depot.stacks.intern(key.max(1)), stacks)
            }
            _ => return,
        };
        id_map.push(id.unwrap_or(0));
    }
}

/// The stack capture state of one thread heap.
#[repr(C)]
struct ThreadUnwinder {
    translator: IdTranslator,
    unwinder: Unwinder,
}

#[cold]
#[inline(never)]
fn create_unwinder(heap: &ThreadHeap) -> Option<usize> {
    let pointer = internal_mapping::map::<ThreadUnwinder>()?;
    // SAFETY: the mapping is new and zeroed, which is also a valid `IdTranslator`.
    unsafe { Unwinder::init(&raw mut (*pointer).unwinder) };
    heap.get_slot(HeapSlot::Unwinder).set(pointer as usize);
    Some(pointer as usize)
}

/// Returns the stack id of the allocator's caller, or 0. The calling thread must own `heap`.
#[inline(always)]
pub fn capture(heap: &ThreadHeap, max_depth: usize) -> u32 {
    let address = match heap.get_slot(HeapSlot::Unwinder).get() {
        0 => create_unwinder(heap),
        address => Some(address),
    };
    let Some(address) = address else { return 0 };
    // SAFETY: the slot points to an initialised unwinder, which only the thread that owns `heap` uses.
    let ThreadUnwinder { translator, unwinder } = unsafe { &mut *(address as *mut ThreadUnwinder) };
    let local_id = unwinder.capture(max_depth, true, translator);
    if translator.is_incomplete {
        destroy_unwinder(heap);
        return 0;
    }
    translator.id_maps[2].get_depot_id(local_id.into()) as u32
}

#[cold]
#[inline(never)]
fn destroy_unwinder(heap: &ThreadHeap) {
    let address = heap.get_slot(HeapSlot::Unwinder).take();
    // SAFETY: the calling thread owns `heap`, and the slot held the only reference to the unwinder.
    unsafe {
        (address as *mut ThreadUnwinder).drop_in_place();
        mmap::unmap(internal_mapping::get_mapping_range(address..address + size_of::<ThreadUnwinder>()));
    }
}

/// Makes the child assign new stack ids, which distinguishes its blocks from inherited ones. The
/// existing unwinders are leaked, because `fork` may have interrupted an update to them.
pub fn after_fork_in_child() {
    let depot = &mut *STACK_DEPOT.lock();
    LAST_INHERITED_ID.set(depot.stacks.keys.len());
    depot.stacks.ids = MmapHashMap::new();
    registry::for_each_heap(|heap| heap.get_slot(HeapSlot::Unwinder).set(0));
}
