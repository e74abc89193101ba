//! The recording state of one thread heap.

use core::ops::Range;

use jmalloc_format::recording::StreamId;

use super::stream::Stream;
use crate::allocator::extension::HeapSlot;
use crate::allocator::thread_heap::ThreadHeap;
use crate::sys::residency::Residency;
use crate::sys::{internal_mapping, mmap};
use crate::tools::unwind::Unwinder;
use crate::util::RelaxedUsize;

/// This process's id in the recording.
pub static PROCESS_ID: RelaxedUsize = RelaxedUsize::new(0);
static LAST_STREAM_ID: RelaxedUsize = RelaxedUsize::new(0);

#[repr(C)]
pub struct Recorder {
    pub definitions: Stream,
    pub events: Stream,
    pub unwinder: Unwinder,
}

fn mapping_at(address: usize) -> Range<usize> {
    internal_mapping::get_mapping_range(address..address + size_of::<Recorder>())
}

impl Recorder {
    /// Calls `callback` with the recorder of `heap`, creating it on first use.
    #[inline(always)]
    pub fn with(heap: &ThreadHeap, callback: impl FnOnce(&mut Self)) {
        let address = match heap.get_slot(HeapSlot::Recorder).get() {
            0 => Self::create(heap),
            address => Some(address),
        };
        match address {
            // SAFETY: `address` is an initialised recorder, which only the thread that owns `heap` uses.
            Some(address) => callback(unsafe { &mut *(address as *mut Self) }),
            None => super::file::abort_recording(libc::ENOMEM),
        }
    }

    #[cold]
    #[inline(never)]
    fn create(heap: &ThreadHeap) -> Option<usize> {
        let recorder = internal_mapping::map::<Self>()?;
        let (process, last_id) = (PROCESS_ID.get() as u32, LAST_STREAM_ID.add_shared(2) as u32);
        // SAFETY: the mapping is new and zeroed, which is also a valid `Stream`.
        unsafe {
            Unwinder::init(&raw mut (*recorder).unwinder);
            (*recorder).definitions.id = StreamId { process, stream: last_id - 1 };
            (*recorder).events.id = StreamId { process, stream: last_id };
        }
        heap.get_slot(HeapSlot::Recorder).set(recorder as usize);
        Some(recorder as usize)
    }

    /// Returns the resident size of the recorder of `heap`, excluding its chunks.
    pub fn resident_bytes(heap: &ThreadHeap) -> usize {
        let address = heap.get_slot(HeapSlot::Recorder).get();
        if address == 0 { 0 } else { Residency::measure_range(mapping_at(address)) }
    }

    /// Unmaps a recorder that a forked child has inherited. Unless `is_own_heap`, the memory that it
    /// points to is leaked, because `fork` may have interrupted another thread's update.
    pub fn discard(heap: &ThreadHeap, is_own_heap: bool) {
        let address = heap.get_slot(HeapSlot::Recorder).take();
        // SAFETY: the child's only thread is not using the recorder. The mapping of address 0 is empty.
        unsafe {
            if address != 0 && is_own_heap {
                (address as *mut Self).drop_in_place();
            }
            mmap::unmap(mapping_at(address));
        }
    }
}
