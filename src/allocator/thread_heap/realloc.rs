//! `realloc`. `plan_resize` holds the whole policy; the fast path and the tools use it too.

use core::sync::atomic::{Ordering::Release, compiler_fence};

use super::{Allocation, Request, ThreadHeap};
use crate::allocator::arena::{Arena, purge};
use crate::allocator::block::{Block, ExtentBlock};
use crate::allocator::large::{self, Mapping};
use crate::allocator::page_heap::page_usage;
use crate::allocator::pagemap::tag::{State, TAG_GRANULARITY, Tag};
use crate::allocator::size_class::{MAX_REQUEST_SIZE, MAX_SMALL_SIZE, MIN_ALIGN};

/// Growth by at most this many bytes, or 1/16 of the length, is treated as appending and gets headroom. A program
/// that grows a block in larger steps already amortizes its copies.
const MAX_APPEND_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub enum Tier {
    Small,
    Extent { has_headroom: bool },
    Mapping,
}

impl Tier {
    #[inline(always)]
    pub fn of(block: &Block) -> Self {
        match block {
            Block::Small(..) => Self::Small,
            Block::Extent(block) => Self::Extent { has_headroom: block.tag.state() == State::HasHeadroom },
            Block::Mapped(_) => Self::Mapping,
        }
    }
}

#[derive(PartialEq, Debug)]
pub enum ResizePlan {
    /// The block fits the new size, and the excess is too small to reclaim.
    Keep,
    /// The block should have `capacity` bytes, or else exactly the new size.
    Resize { capacity: usize, is_appending: bool },
}

#[inline(always)]
fn add_headroom(size: usize) -> usize {
    size.saturating_add(size / 8)
}

/// Returns the plan for `realloc` to `size` of a block with `len` usable bytes. Size 0 never returns `Keep`.
#[inline(always)]
pub fn plan_resize(tier: Tier, len: usize, size: usize) -> ResizePlan {
    let is_tight = size <= len
        && match tier {
            Tier::Small => size > if len == MIN_ALIGN { 0 } else { len / 2 },
            Tier::Extent { has_headroom: true } => size >= len / 2,
            Tier::Extent { has_headroom: false } => size >= len - (len / 8).max(TAG_GRANULARITY / 2),
            Tier::Mapping => size != 0 && len <= large::get_mapping_len(add_headroom(size)),
        };
    if is_tight {
        return ResizePlan::Keep;
    }
    let is_appending = size > len && size - len <= MAX_APPEND_BYTES.max(len / 16);
    let capacity = match tier {
        Tier::Extent { has_headroom: true } if is_appending => size + size / 2,
        Tier::Extent { .. } if is_appending => add_headroom(size),
        Tier::Mapping if size > len => add_headroom(size),
        _ => size,
    };
    ResizePlan::Resize { capacity, is_appending }
}

impl Block {
    #[inline(always)]
    pub fn fits_without_resize(&self, size: usize) -> bool {
        plan_resize(Tier::of(self), self.len(), size) == ResizePlan::Keep
    }
}

impl ThreadHeap {
    /// Returns a block of at least `size` bytes, which is not 0, with the contents of `block`. On failure
    /// `block` is unchanged.
    ///
    /// # Safety
    /// After a success, `block` is accessed only through the result.
    #[inline(always)]
    pub unsafe fn resize(&self, block: Block, size: usize) -> Option<Allocation> {
        let unchanged = Allocation { address: block.address(), len: block.len() };
        let ResizePlan::Resize { capacity, is_appending } = plan_resize(Tier::of(&block), block.len(), size)
        else {
            return Some(unchanged);
        };
        // SAFETY: `block` is live, and after a success the caller accesses it only through the result.
        let resized = unsafe {
            match block {
                _ if size > MAX_REQUEST_SIZE => None,
                Block::Extent(extent) if size > MAX_SMALL_SIZE => {
                    self.resize_extent(extent, size, capacity, is_appending)
                }
                Block::Mapped(mapping) if size > block.len() || large::should_map(size, true) => {
                    self.resize_mapping(mapping, size, capacity)
                }
                _ => self.allocate(Request::from_size(size)).map(|new| self.move_contents(block, new, size)),
            }
        };
        resized.or((size <= block.len()).then_some(unchanged))
    }

    /// # Safety
    /// `block` is live. After a success, it is accessed only through the result.
    #[inline(never)]
    unsafe fn resize_extent(
        &self,
        block: ExtentBlock,
        size: usize,
        capacity: usize,
        is_appending: bool,
    ) -> Option<Allocation> {
        let (len, state) =
            (Tag::round_len_up(capacity), if is_appending { State::HasHeadroom } else { State::Live });
        let mut new = None;
        if size > block.tag.len() && large::should_map(len, true) {
            new = allocate_growing_mapping(add_headroom(size));
        // SAFETY: the caller owns the block, and uses only the new length after a success.
        } else if let Some(len) = unsafe { Arena::resize_extent(block.address, block.tag, size..=len, state) }
        {
            return Some(Allocation { address: block.address, len });
        }
        new = new.or_else(|| self.allocate_with_state(Request::from_size(capacity), state));
        if new.is_none() && is_appending {
            new = self.allocate(Request::from_size(size));
        }
        // SAFETY: `new` was just allocated for `size` bytes, and the caller does not access `block` again.
        Some(unsafe { self.move_contents(Block::Extent(block), new?, size) })
    }

    /// # Safety
    /// `mapping` is live. After a success, it is accessed only through the result.
    #[inline(never)]
    unsafe fn resize_mapping(&self, mapping: Mapping, size: usize, capacity: usize) -> Option<Allocation> {
        // SAFETY: the caller owns `mapping` and does not use it after a success. A failed resize leaves it unchanged.
        unsafe {
            let resized = mapping.resize(capacity).or_else(|| {
                self.trim();
                mapping.resize(size)
            });
            purge::purge_excess();
            if let Some(mapping) = resized {
                return Some(mapping.into());
            }
            // `mremap` fails on a mapping that the program has split, for example by `mlock` on part of it.
            let new = self.allocate(Request::from_size(size))?;
            Some(self.move_contents(Block::Mapped(mapping), new, size))
        }
    }

    /// Copies up to `size` bytes to `new`, and frees `old`.
    ///
    /// # Safety
    /// `new` was just allocated for `size` bytes, and `old` is not accessed after this call.
    #[inline(always)]
    unsafe fn move_contents(&self, old: Block, new: Allocation, size: usize) -> Allocation {
        // SAFETY: two live blocks do not overlap, and each is at least as long as the copy.
        unsafe {
            (new.address as *mut u8)
                .copy_from_nonoverlapping(old.address() as *const u8, old.len().min(size));
            // The collector can suspend this thread at any instruction, and must find the contents in a live block.
            compiler_fence(Release);
            match old {
                // Adjacent blocks may also be growing, and can expand into this one only if it is not cached.
                Block::Extent(block) if block.tag.state() == State::HasHeadroom => {
                    page_usage::measure_density_before_free(block.address..block.address + block.tag.len());
                    block.free_to_arena()
                }
                _ => self.free(old),
            }
        }
        new
    }
}

fn allocate_growing_mapping(size: usize) -> Option<Allocation> {
    let mapping =
        Mapping::from_cache(size, MIN_ALIGN, true).or_else(|| Mapping::new(size, MIN_ALIGN, true))?;
    purge::purge_excess();
    Some(mapping.into())
}
