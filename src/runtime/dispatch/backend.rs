//! Allocates, frees and resizes blocks in the backend that the modes select. Nothing here counts calls.

use jmalloc_format::counters::CallKind;

use crate::allocator::block::Block;
use crate::allocator::thread_heap::current_thread::with_heap;
use crate::allocator::thread_heap::{Allocation, Request};
use crate::tools::invalid_free::{Operation, expect_block};
use crate::tools::mode::{Mode, Modes};
use crate::tools::tracking::{self, CallContext, TrackedBlock};
use crate::tools::{heap_check, system_backend};

/// A validated pointer of any backend.
#[derive(Clone, Copy)]
pub enum LiveAllocation {
    Plain(Block),
    Tracked(TrackedBlock),
    Checked(TrackedBlock),
    System(usize),
}

/// # Safety
/// The system backend is in use, and `address` is 0 or one of its live blocks.
unsafe fn get_system_allocation(address: usize) -> Option<Allocation> {
    // SAFETY: a non-null `address` is a live block of the system backend.
    (address != 0).then(|| Allocation { address, len: unsafe { system_backend::get_usable_size(address) } })
}

pub fn allocate(request: Request, kind: CallKind, context: CallContext) -> Option<Allocation> {
    let modes = Modes::load();
    if modes.has(Mode::SystemBackend) {
        // SAFETY: the system backend is in use, and the block is new.
        return unsafe { get_system_allocation(system_backend::allocate(request, kind)) };
    }
    with_heap(|heap| match () {
        () if modes.has(Mode::Check) => heap_check::allocate(heap, request, context),
        () if modes.has(Mode::Leaks) => tracking::allocate(heap, request, context.stack),
        () => heap.allocate(request),
    })
}

impl LiveAllocation {
    /// Validates `address`, unless it may be the system backend's, and aborts if it is not a live block.
    ///
    /// # Safety
    /// While the system backend is in use, `address` is a live block.
    #[inline(always)]
    pub unsafe fn validate(address: usize, operation: Operation) -> Self {
        let modes = Modes::load();
        if modes.has(Mode::Check) {
            return Self::validate_checked(address, operation);
        }
        match Block::find(address) {
            Some(block) if modes.has(Mode::Leaks) => {
                TrackedBlock::from_block(block).map_or(Self::Plain(block), Self::Tracked)
            }
            Some(block) => Self::Plain(block),
            None if modes.has(Mode::SystemBackend) && system_backend::may_own(address) => {
                Self::System(address)
            }
            None => Self::Plain(expect_block(address, operation)),
        }
    }

    #[inline(never)]
    fn validate_checked(address: usize, operation: Operation) -> Self {
        if let Some(tracked) = heap_check::find_live_block(address) {
            return Self::Checked(tracked);
        }
        match Block::find(address) {
            // It was allocated before the configuration could be read.
            Some(block) if TrackedBlock::from_block(block).is_none() => Self::Plain(block),
            _ => heap_check::report_invalid_pointer(address, operation),
        }
    }

    /// Returns the allocator's block, or `None` for a block with redzones or of the system backend.
    #[inline(always)]
    pub fn as_block(self) -> Option<Block> {
        match self {
            Self::Plain(block) | Self::Tracked(TrackedBlock { block, .. }) => Some(block),
            Self::Checked(_) | Self::System(_) => None,
        }
    }

    /// Returns the address that the program sees, and the length that the counters record.
    #[inline(always)]
    pub fn to_allocation(self) -> Allocation {
        match self {
            Self::Plain(block) | Self::Tracked(TrackedBlock { block, .. }) => {
                Allocation { address: block.address(), len: block.len() }
            }
            Self::Checked(tracked) => {
                Allocation { address: tracked.user_address(), len: tracked.block.len() }
            }
            Self::System(address) => {
                // SAFETY: `validate` creates this variant only for a live block of the system backend.
                Allocation { address, len: unsafe { system_backend::get_usable_size(address) } }
            }
        }
    }

    #[inline(always)]
    pub fn get_usable_size(self) -> usize {
        match self {
            Self::Tracked(tracked) | Self::Checked(tracked) => tracked.cell.get().size,
            _ => self.to_allocation().len,
        }
    }

    /// # Safety
    /// The block is not accessed after this call.
    pub unsafe fn free(self, kind: CallKind, context: CallContext) {
        // SAFETY: the block is live, and each variant goes to the backend that allocated it.
        unsafe {
            match self {
                Self::Plain(block) => with_heap(|heap| heap.free(block)),
                Self::Tracked(block) => with_heap(|heap| tracking::free(heap, block)),
                Self::Checked(block) => with_heap(|heap| heap_check::free(heap, block, context)),
                // Some allocators return a new block for size 0.
                Self::System(address) if kind == CallKind::Realloc => {
                    match system_backend::resize(address, 0) {
                        0 => {}
                        empty_block => system_backend::free(empty_block),
                    }
                }
                Self::System(address) => system_backend::free(address),
            }
        }
    }

    /// Returns `None` for a `Checked` block, which must be replaced instead.
    ///
    /// # Safety
    /// `size` is not 0. After a success, the block is accessed only through the result.
    pub unsafe fn resize(self, size: usize, context: CallContext) -> Option<Allocation> {
        // SAFETY: the block is live, and each variant goes to the backend that allocated it.
        unsafe {
            match self {
                Self::Plain(block) => with_heap(|heap| heap.resize(block, size)),
                Self::Tracked(block) => with_heap(|heap| tracking::resize(heap, block, size, context.stack)),
                Self::Checked(_) => None,
                Self::System(address) => get_system_allocation(system_backend::resize(address, size)),
            }
        }
    }
}
