//! Routes a call that the small-block fast path could not serve, by the calling thread's `DispatchMode`:
//!
//! | Mode | Destination |
//! |---|---|
//! | `Direct` | The thread's heap |
//! | `Forwarding` | `tools::system_backend` |
//! | Any other, or a thread that has no heap yet | `instrumented`, which refreshes the mode and runs the tools |
//!
//! The out-of-line functions are `extern "C"`, which cannot unwind, so callers reach them by a jump and need no
//! stack frame. They are in the section `jmalloc_entries`, which tells the unwinder where the program's frames end.

mod backend;
mod instrumented;

use core::ffi::c_void;

use jmalloc_format::counters::{CallCounts, CallKind};

use self::backend::LiveAllocation;
use super::{fork, init};
use crate::allocator::counters::Counters;
use crate::allocator::thread_heap::{Allocation, Request, ThreadHeap, current_thread, fast_path, registry};
use crate::tools::alloc_type::AllocType;
use crate::tools::call::{Call, record_failure};
use crate::tools::invalid_free::{Operation, expect_block};
use crate::tools::mode::Modes;
use crate::tools::system_backend;

/// Completes pending fork and configuration work, updates the thread's dispatch mode, and returns the modes.
#[inline]
pub fn refresh_thread_state() -> Modes {
    if current_thread::is_forking() {
        fork::reset_if_child();
    }
    // Until the configuration is applied every call gets here, so the first that can read it applies it.
    if init::ensure_config() {
        current_thread::with_heap(ThreadHeap::update_dispatch_mode);
    }
    if current_thread::is_internal_call() { Modes::load().without_observers() } else { Modes::load() }
}

/// Runs `operation`, which must not call another allocator, on the calling thread's heap.
pub fn with_heap<R>(operation: impl FnOnce(&ThreadHeap) -> R) -> R {
    refresh_thread_state();
    current_thread::with_heap(operation)
}

pub fn get_process_counts() -> CallCounts {
    refresh_thread_state();
    let counters = Counters::new();
    registry::sum_counters(&counters);
    counters.call_counts()
}

/// # Safety
/// If the call succeeds, the block at `call.old_address()` is accessed only through the result.
#[cold]
#[inline(never)]
#[unsafe(link_section = "jmalloc_entries")]
unsafe fn call_instrumented(call: Call) -> usize {
    // SAFETY: after a success, the caller accesses the old block only through the result.
    unsafe { instrumented::execute(call, refresh_thread_state()) }
}

/// Counts an allocating call, and returns the block's address or 0.
#[inline(always)]
fn record_result(heap: &ThreadHeap, kind: CallKind, old_len: usize, block: Option<Allocation>) -> usize {
    let Some(block) = block else { return record_failure(heap.counters(), kind, libc::ENOMEM) };
    heap.counters().record_call(kind, old_len, block.len);
    block.address
}

/// Returns `None` unless the thread is in the direct mode.
#[inline(always)]
pub fn try_allocate(request: Request, kind: CallKind) -> Option<usize> {
    let heap = current_thread::try_enter_heap()?;
    Some(record_result(&heap, kind, 0, heap.allocate(request)))
}

/// Serves a call that has no pointer argument.
#[inline(always)]
fn allocate(call: Call, kind: CallKind) -> usize {
    if let Ok(request) = call.to_request() {
        if let Some(address) = try_allocate(request, kind) {
            return address;
        }
        if let Some(heap) = current_thread::get_forwarding_heap() {
            // SAFETY: a heap forwards only once the system backend is installed.
            return unsafe { system_backend::forward_allocation(heap.counters(), request, kind) };
        }
    }
    // SAFETY: `call` frees no block.
    unsafe { call_instrumented(call) }
}

/// Returns a pointer, since a cast after the call would keep the fast path from jumping here.
#[inline(never)]
#[unsafe(link_section = "jmalloc_entries")]
pub extern "C" fn malloc(size: usize) -> *mut c_void {
    match current_thread::get_forwarding_heap() {
        Some(heap) => forward_malloc(size, heap),
        None => fast_path::allocate_medium(size).map_or_else(|| malloc_slow(size), |address| address as _),
    }
}

#[inline(never)]
extern "C" fn forward_malloc(size: usize, heap: &ThreadHeap) -> *mut c_void {
    let request = Request::from_size(size);
    // SAFETY: a heap forwards only once the system backend is installed.
    unsafe { system_backend::forward_allocation(heap.counters(), request, CallKind::Malloc) as _ }
}

#[inline(never)]
#[unsafe(link_section = "jmalloc_entries")]
extern "C" fn malloc_slow(size: usize) -> *mut c_void {
    allocate(Call::Malloc { size }, CallKind::Malloc) as _
}

#[inline(never)]
#[unsafe(link_section = "jmalloc_entries")]
pub extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    allocate(Call::Calloc { count, size }, CallKind::Calloc) as _
}

#[inline(never)]
#[unsafe(link_section = "jmalloc_entries")]
pub fn allocate_aligned(call: Call) -> usize {
    allocate(call, CallKind::Aligned)
}

/// `flags` and `size` are those of the call's `AllocType`.
///
/// # Safety
/// If `address` is a live block, it is not accessed after this call.
#[inline(always)]
pub unsafe fn free(address: usize, flags: u8, size: Option<usize>) {
    if address == 0 && fast_path::free_null() {
        return;
    }
    // SAFETY: the block is not accessed again, and a heap forwards only once the system backend is installed.
    unsafe {
        if let Some(heap) = current_thread::get_forwarding_heap()
            && system_backend::may_own(address)
        {
            return forward_free(address, heap);
        }
        if flags != 0 || size.is_some() {
            AllocType::add(flags, size);
        }
        free_medium_or_slow(address)
    }
}

#[inline(never)]
unsafe extern "C" fn forward_free(address: usize, heap: &ThreadHeap) {
    // SAFETY: `free` has checked that the block is the system backend's.
    unsafe { system_backend::forward_free(heap.counters(), address) }
}

#[inline(never)]
#[unsafe(link_section = "jmalloc_entries")]
unsafe extern "C" fn free_medium_or_slow(address: usize) {
    // SAFETY: only `free` calls this, and its caller does not access the block again.
    unsafe {
        if !fast_path::free_medium(address) {
            free_slow(address);
        }
    }
}

#[inline(never)]
#[unsafe(link_section = "jmalloc_entries")]
unsafe extern "C" fn free_slow(address: usize) {
    // SAFETY: only `free_medium_or_slow` calls this, with a block that is not accessed again.
    unsafe { free_any_block(address) }
}

/// The general case of `free`. The loom tests call it directly, since an abort cannot unwind through C.
///
/// # Safety
/// If `address` is a live block, it is not accessed after this call.
#[inline(always)]
pub unsafe fn free_any_block(address: usize) {
    /// `call_instrumented`, without the code that `free` cannot reach.
    #[inline(never)]
    #[unsafe(link_section = "jmalloc_entries")]
    unsafe fn free_instrumented(address: usize) {
        // SAFETY: the caller of `free_any_block` does not access the block again.
        unsafe { instrumented::execute(Call::Free { address }, refresh_thread_state()) };
    }
    // SAFETY: `address` is validated before it is freed, and the caller does not access the block again.
    unsafe {
        if address != 0
            && let Some(heap) = current_thread::try_enter_heap()
        {
            return heap.free_counted(expect_block(address, Operation::Free));
        }
        free_instrumented(address)
    }
}

/// # Safety
/// If the call succeeds, the block at `address` is accessed only through the result.
#[inline(never)]
#[unsafe(link_section = "jmalloc_entries")]
pub unsafe extern "C" fn realloc(address: usize, size: usize) -> usize {
    if fast_path::try_realloc_while_sampling(address, size) {
        return address;
    }
    // SAFETY: the caller owns the block, and a heap forwards only once the system backend is installed.
    unsafe {
        if let Some(address) = try_realloc(address, size) {
            return address;
        }
        match current_thread::get_forwarding_heap() {
            Some(heap) if size != 0 && system_backend::may_own(address) => {
                system_backend::forward_realloc(heap.counters(), address, size)
            }
            _ => call_instrumented(Call::Realloc { address, size }),
        }
    }
}

/// Returns `None` unless the thread is in the direct mode.
///
/// # Safety
/// If the call succeeds, the block at `address` is accessed only through the result.
#[inline(always)]
pub unsafe fn try_realloc(address: usize, size: usize) -> Option<usize> {
    let heap = current_thread::try_enter_heap()?;
    if address == 0 {
        return Some(record_result(&heap, CallKind::Realloc, 0, heap.allocate(Request::from_size(size))));
    }
    let block = expect_block(address, Operation::Realloc);
    // SAFETY: `block` is live, and after a success the caller accesses it only through the result.
    unsafe {
        if size == 0 {
            heap.free(block);
            heap.counters().record_realloc_to_zero(block.len());
            return Some(0);
        }
        Some(record_result(&heap, CallKind::Realloc, block.len(), heap.resize(block, size)))
    }
}

/// Serves `reallocarray` by `realloc`, unless a tool must see the call's own arguments.
///
/// # Safety
/// If the call succeeds, the block at `call.old_address()` is accessed only through the result.
#[inline(always)]
pub unsafe fn reallocarray(call: Call, realloc: impl FnOnce() -> usize) -> usize {
    // SAFETY: after a success, the caller accesses the old block only through the result.
    if current_thread::try_enter_heap().is_some() { realloc() } else { unsafe { call_instrumented(call) } }
}

/// # Safety
/// While the system backend is in use, `address` is a live block.
#[inline(always)]
pub unsafe fn get_usable_size(address: usize) -> usize {
    // SAFETY: only a block of the system backend goes unchecked, and that one is live.
    unsafe { LiveAllocation::validate(address, Operation::UsableSize) }.get_usable_size()
}
