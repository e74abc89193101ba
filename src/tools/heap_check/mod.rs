//! `JMALLOC_CHECK`: detects out-of-bounds writes, writes after free and invalid frees.
//!
//! ```text
//!  Layout::Redzone   | redzone | user data | redzone |
//!  Layout::Guarded   | unused | redzone | user data | padding | guard page |
//! ```
//!
//! A freed block is poisoned or protected, then quarantined. Its redzones are checked when it is freed, and
//! all its bytes when it leaves quarantine. Every block is checked at exit.

mod redzone;
pub mod guard_page;
pub mod quarantine;
mod report;
mod sigsegv;

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use self::redzone::FillPattern;
pub use self::report::{check_all_blocks, report_invalid_pointer};
use super::tracking::shadow::{AllocationMetadata, Layout, MIN_BACK_REDZONE_SIZE, REDZONE_SIZE, Status};
use super::tracking::{self, CallContext, TrackedBlock};
use super::{alloc_type::AllocType, mode::Mode, unwind};
use crate::allocator::size_class::{MAX_REQUEST_SIZE, MAX_SMALL_SIZE, MIN_ALIGN};
use crate::allocator::thread_heap::{Allocation, Request, ThreadHeap};
use crate::{sys::mmap, util::align_down};

/// True if the program replaces no C++ operator, so each `operator new` must be paired with its `delete`.
pub static CHECK_ALLOC_TYPE: AtomicBool = AtomicBool::new(false);

#[inline(never)]
pub fn enable(with_guards: bool) {
    if with_guards {
        guard_page::enable();
        sigsegv::install();
    }
    Mode::Check.set_enabled(true);
}

/// Returns the live block whose user data starts at `address`.
#[inline(always)]
pub fn find_live_block(address: usize) -> Option<TrackedBlock> {
    find_at_base(address.wrapping_sub(REDZONE_SIZE), address).or_else(|| find_guarded_or_aligned(address))
}

#[inline(always)]
fn find_at_base(base: usize, address: usize) -> Option<TrackedBlock> {
    TrackedBlock::find(base)
        .filter(|tracked| tracked.cell.get().status == Status::Live && tracked.user_address() == address)
}

/// A guarded block starts on a page boundary. An over-aligned block's front redzone equals its alignment.
#[inline(never)]
fn find_guarded_or_aligned(address: usize) -> Option<TrackedBlock> {
    let shifts = MIN_ALIGN.ilog2() + 1..=address.trailing_zeros().min(MAX_REQUEST_SIZE.ilog2());
    let guarded = align_down(address.wrapping_sub(REDZONE_SIZE), mmap::page_size());
    let aligned = shifts.map(|shift| address.wrapping_sub(1 << shift));
    [guarded].into_iter().chain(aligned).find_map(|base| find_at_base(base, address))
}

/// Returns the address of the user data and the length of the whole block.
#[inline(never)]
pub fn allocate(heap: &ThreadHeap, request: Request, context: CallContext) -> Option<Allocation> {
    let Request { size, align, zeroed } = request;
    if size | align > MAX_REQUEST_SIZE {
        return None;
    }
    let align = align.max(MIN_ALIGN);
    let mut metadata = AllocationMetadata {
        size,
        status: Status::Live,
        layout: Layout::Redzone,
        align,
        alloc_type: context.alloc_type.flags(),
        alloc_stack: context.stack,
        free_stack: 0,
    };
    let zeroed_by_heap = redzone::exceeds_poison_limit(size) || (zeroed && size > MAX_SMALL_SIZE);
    let (block, cell) = if guard_page::is_enabled()
        && let Some(guarded) = guard_page::allocate_guarded(heap, metadata, zeroed_by_heap)
    {
        metadata.layout = Layout::Guarded;
        guarded
    } else {
        let padded = Request { size: align + size + MIN_BACK_REDZONE_SIZE, align, zeroed: zeroed_by_heap };
        tracking::allocate_with_cell(heap, padded)?
    };
    let pattern = FillPattern::new(block.address, block.len, &metadata);
    // SAFETY: `block` was just allocated, and is zeroed if `zeroed_by_heap`, which covers the poison limit.
    unsafe { pattern.fill_allocated(zeroed, zeroed_by_heap) };
    cell.set(metadata);
    Some(Allocation { address: block.address + metadata.user_offset(), len: block.len })
}

/// Returns true if differing `AllocType` flags may still be a valid pair. Operators defined outside this
/// library appear as `malloc` and `free`, or call other operators.
#[cold]
#[inline(never)]
fn is_mismatch_allowed(alloc_flags: u8, free_flags: u8) -> bool {
    static HAS_PRIVATE_OPERATORS: AtomicBool = AtomicBool::new(false);
    if (alloc_flags | free_flags) & AllocType::ANY != 0 || !CHECK_ALLOC_TYPE.load(Relaxed) {
        return true;
    }
    let has_private = || HAS_PRIVATE_OPERATORS.load(Relaxed) || unwind::has_static_cxx_runtime();
    let is_allowed = (alloc_flags == 0 || free_flags == 0) && has_private();
    HAS_PRIVATE_OPERATORS.fetch_or(is_allowed, Relaxed);
    is_allowed
}

/// # Safety
/// `tracked` came from `find_live_block`, and is not accessed after this call.
#[inline(never)]
pub unsafe fn free(heap: &ThreadHeap, tracked: TrackedBlock, context: CallContext) {
    let (metadata, base, len) = (tracked.cell.get(), tracked.block.address(), tracked.block.len());
    if metadata.status != Status::Live || !tracked.cell.try_begin_free(metadata) {
        report_invalid_pointer(base + metadata.user_offset(), super::invalid_free::Operation::Free);
    }
    let (alloc_flags, free_flags) = (metadata.alloc_type, context.alloc_type.flags());
    let types_match = alloc_flags == free_flags || is_mismatch_allowed(alloc_flags, free_flags);
    if !types_match || context.alloc_type.size().is_some_and(|size| size != metadata.size) {
        report::report_mismatch(base, &metadata, context.alloc_type, types_match);
    }
    let (pattern, is_guarded) = (FillPattern::new(base, len, &metadata), metadata.layout == Layout::Guarded);
    // SAFETY: `try_begin_free` succeeded, so this thread owns the block, which is still accessible.
    unsafe {
        if let Some(address) = pattern.find_redzone_corruption() {
            report::report_corruption(base, &metadata, address);
        }
        if is_guarded { guard_page::protect_block(base, &metadata) } else { pattern.poison() }
    }
    let free_stack = context.stack;
    tracked.cell.set(AllocationMetadata { status: Status::Quarantined, free_stack, ..metadata });
    let cost =
        if is_guarded { guard_page::get_quarantine_cost(len) } else { redzone::get_quarantine_cost(len) };
    quarantine::insert_block(heap, base, cost, |base| {
        if let Some(evicted) = TrackedBlock::find(base) {
            // SAFETY: this thread removed the block from quarantine, so it is the only owner.
            unsafe { release_block(heap, evicted) };
        }
    });
}

/// # Safety
/// The caller removed `tracked` from quarantine, and does not access it after this call.
#[inline(always)]
unsafe fn release_block(heap: &ThreadHeap, tracked: TrackedBlock) {
    let (metadata, base) = (tracked.cell.get(), tracked.block.address());
    // SAFETY: this thread is the only owner of the block, which is accessible unless its layout is `Guarded`.
    unsafe {
        if metadata.layout != Layout::Guarded {
            let pattern = FillPattern::new(base, tracked.block.len(), &metadata);
            if let Some(address) = pattern.find_poison_corruption() {
                report::report_corruption(base, &metadata, address);
            }
        } else if !guard_page::unprotect_block(base, &metadata) {
            return;
        }
        tracked.cell.set(AllocationMetadata { status: Status::Released, ..metadata });
        heap.free(tracked.block);
    }
}
