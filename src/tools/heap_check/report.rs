//! Reports heap errors and aborts the process.

use core::sync::atomic::Ordering::Relaxed;

use jmalloc_format::diagnostics::{HeapError, ReportHeader, ScanError};

use super::{guard_page, redzone::FillPattern};
use crate::allocator::walk::{AllLocksGuard, HeapItem};
use crate::allocator::{slab::OwnerTag, thread_heap::current_thread};
use crate::sys::{alternate_stack, exit};
use crate::tools::invalid_free::{self, InvalidPointer, Operation};
use crate::tools::tracking::shadow::{self, AllocationMetadata, Layout, Status};
use crate::tools::unwind::stack_depot::{self, STACK_DEPOT};
use crate::tools::{alloc_type::AllocType, diagnostics::Report};

/// One overflow can corrupt many blocks.
const MAX_REPORTED_ERRORS: usize = 20;

fn capture_stack() -> u32 {
    current_thread::with_heap(|heap| stack_depot::capture(heap, stack_depot::ALLOC_DEPTH))
}

/// Returns an error of `kind` at `address`, which is in or near the block at `base`.
fn new_error(kind: u32, base: usize, metadata: &AllocationMetadata, address: usize) -> HeapError {
    let start = base + metadata.user_offset();
    let offset = address.wrapping_sub(start) as i64;
    let size = metadata.size as u64;
    let stacks = [0, metadata.alloc_stack.into(), metadata.free_stack.into()];
    HeapError { kind, address: start as u64, size, offset, stacks, ..HeapError::default() }
}

fn new_access_error(base: usize, metadata: &AllocationMetadata, address: usize) -> HeapError {
    let is_live = metadata.status == Status::Live;
    let kind = if is_live { HeapError::OUT_OF_BOUNDS } else { HeapError::USE_AFTER_FREE };
    new_error(kind, base, metadata, address)
}

fn deliver_error(mut error: HeapError, stack: u32) {
    exit::ensure_free_fds(|| ());
    alternate_stack::run(|| {
        let mut report = Report::new(0);
        error.stacks[0] = stack.into();
        if report.errors.push(error).is_none() {
            crate::sys::text::warn(format_args!("{error}"));
        }
        report.deliver();
    });
}

fn report_and_abort(error: HeapError) -> ! {
    deliver_error(error, capture_stack());
    // SAFETY: abort has no preconditions.
    unsafe { libc::abort() }
}

#[cold]
#[inline(never)]
pub fn report_corruption(base: usize, metadata: &AllocationMetadata, address: usize) -> ! {
    report_and_abort(new_access_error(base, metadata, address))
}

pub fn report_fault(base: usize, metadata: &AllocationMetadata, address: usize, access: u32) {
    // Omits the innermost frame, which is the signal return trampoline.
    let stack = capture_stack();
    let stack = STACK_DEPOT.lock().get_caller(stack);
    deliver_error(HeapError { access, ..new_access_error(base, metadata, address) }, stack);
}

#[cold]
#[inline(never)]
pub fn report_mismatch(
    base: usize,
    metadata: &AllocationMetadata,
    free_type: AllocType,
    is_paired: bool,
) -> ! {
    let kind = if is_paired { HeapError::SIZE_MISMATCH } else { HeapError::ALLOC_TYPE_MISMATCH };
    let mut error = new_error(kind, base, metadata, base + metadata.user_offset());
    error.alloc_types = [metadata.alloc_type.into(), free_type.flags().into()];
    error.freed_size = free_type.size().unwrap_or(0) as u64;
    report_and_abort(error)
}

/// Reports that `address`, passed to `operation`, is not a live block, and aborts.
#[cold]
#[inline(never)]
pub fn report_invalid_pointer(address: usize, operation: Operation) -> ! {
    let (kind, Some((base, metadata))) = invalid_free::classify(address) else {
        let kind = HeapError::INVALID_FREE;
        report_and_abort(HeapError { kind, address: address as u64, ..HeapError::default() })
    };
    let kind = match kind {
        InvalidPointer::Interior { .. } => HeapError::INTERIOR_FREE,
        _ if operation == Operation::UsableSize => HeapError::USABLE_SIZE_AFTER_FREE,
        _ => HeapError::DOUBLE_FREE,
    };
    report_and_abort(new_error(kind, base, &metadata, address))
}

/// Checks every live or quarantined block, and adds an error to `report` for each corrupt one.
pub fn check_all_blocks(report: &mut Report) {
    if guard_page::GUARDS_EXHAUSTED.load(Relaxed) {
        report.header.flags |= ReportHeader::GUARDS_MISSING;
    }

    let guard_lock = crate::sys::mutex::get_raw_lock(&guard_page::GUARD_LOCK);
    let Some(heap_locks) = AllLocksGuard::acquire(Some(guard_lock)) else {
        report.header.scan_error = ScanError::INTERRUPTED;
        return;
    };
    let mut check_block = |base: usize, len: usize| {
        let metadata = shadow::read_metadata(base, len);
        let pattern = || FillPattern::new(base, len, &metadata);
        // SAFETY: the block stays mapped while `heap_locks` is held, and readable while it is live. Another
        // thread may be refilling it, but changes its metadata first, so the metadata is read again below.
        let corruption = unsafe {
            match (metadata.status, metadata.layout) {
                (Status::Live, Layout::Redzone | Layout::Guarded) => pattern().find_redzone_corruption(),
                (Status::Quarantined, Layout::Redzone) => pattern().find_poison_corruption(),
                _ => None,
            }
        };
        if let Some(address) = corruption
            && report.errors.len() < MAX_REPORTED_ERRORS
            && shadow::read_metadata(base, len) == metadata
        {
            let error = new_access_error(base, &metadata, address);
            if report.errors.push(error).is_none() {
                crate::sys::text::warn(format_args!("{error}"));
                // SAFETY: abort has no preconditions.
                unsafe { libc::abort() }
            }
        }
    };
    heap_locks.for_each_item(|heap_item| match heap_item {
        HeapItem::Slab(slab) => {
            let live = slab.blocks().filter(|block| block.is_live() && !block.has_tag(OwnerTag::COLLECTED));
            live.for_each(|block| check_block(block.address, slab.class().size()));
        }
        HeapItem::Block(range) => check_block(range.start, range.len()),
    });
}
