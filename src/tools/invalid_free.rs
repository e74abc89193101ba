//! Classifies a pointer that is not a live block. The default mode and the heap checker both report from this.

use super::tracking::shadow::{self, AllocationMetadata, REDZONE_SIZE, Status};
use crate::allocator::block::Block;
use crate::allocator::pagemap;
use crate::allocator::size_class::{MAX_SMALL_SIZE, MIN_ALIGN};
use crate::allocator::slab::{OwnerTag, Slab};
use crate::sys::text::fatal;

/// The function that received the pointer.
#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Free,
    Realloc,
    UsableSize,
}

pub enum InvalidPointer {
    AlreadyFree,
    Interior {
        offset: usize,
    },
    /// A block from `jmalloc_gc_malloc`.
    Collected,
    Unknown,
}

/// Classifies `address`, and returns the base and metadata of any tracked block that contains or contained it.
pub fn classify(address: usize) -> (InvalidPointer, Option<(usize, AllocationMetadata)>) {
    let (base, len) = if let Some(slab) = Slab::find(address) {
        let (block, class) = (slab.get_containing_block(address), slab.class());
        if address - slab.start >= class.blocks_per_slab() * class.size() {
            return (InvalidPointer::Unknown, None);
        }
        if block.has_tag(OwnerTag::COLLECTED) {
            return (InvalidPointer::Collected, None);
        }
        (block.address, class.size())
    } else if let Some(block) = Block::find_containing(address) {
        (block.address(), block.len())
    } else {
        return classify_outside_blocks(address);
    };
    let metadata = shadow::read_metadata(base, len);
    if metadata.status == Status::Collected {
        return (InvalidPointer::Collected, None);
    }
    let is_tracked = metadata.status != Status::Untracked && metadata.user_offset() + metadata.size < len;
    let kind = match address.wrapping_sub(base + if is_tracked { metadata.user_offset() } else { 0 }) {
        0 => InvalidPointer::AlreadyFree,
        offset => InvalidPointer::Interior { offset },
    };
    (kind, is_tracked.then_some((base, metadata)))
}

fn classify_outside_blocks(address: usize) -> (InvalidPointer, Option<(usize, AllocationMetadata)>) {
    // An extent that has left quarantine is free, but its metadata stays until the address is used again.
    let base = address.wrapping_sub(REDZONE_SIZE);
    let metadata = shadow::read_metadata(base, usize::MAX);
    let was_extent = REDZONE_SIZE + metadata.size + shadow::MIN_BACK_REDZONE_SIZE > MAX_SMALL_SIZE;
    if metadata.status == Status::Released && metadata.user_offset() == REDZONE_SIZE && was_extent {
        return (InvalidPointer::AlreadyFree, Some((base, metadata)));
    }
    let was_block = address.is_multiple_of(MIN_ALIGN) && pagemap::has_held_blocks(address);
    (if was_block { InvalidPointer::AlreadyFree } else { InvalidPointer::Unknown }, None)
}

/// Returns the live block at `address`, or reports why there is none and aborts.
#[inline(always)]
pub fn expect_block(address: usize, operation: Operation) -> Block {
    Block::find(address).unwrap_or_else(|| report_invalid_pointer(address, operation))
}

#[cold]
#[inline(never)]
fn report_invalid_pointer(address: usize, operation: Operation) -> ! {
    let function = ["free", "realloc", "malloc_usable_size"][operation as usize];
    let reason = match classify(address).0 {
        InvalidPointer::AlreadyFree if operation == Operation::UsableSize => "the block is already free",
        InvalidPointer::AlreadyFree => "double free: the block is already free",
        InvalidPointer::Collected => "the block is from jmalloc_gc_malloc, not malloc",
        InvalidPointer::Unknown => "foreign pointer, not from malloc",
        InvalidPointer::Interior { offset } => {
            fatal(format_args!("{function}({address:#x}): interior pointer, {offset} bytes into a block"))
        }
    };
    fatal(format_args!("{function}({address:#x}): {reason}"))
}
