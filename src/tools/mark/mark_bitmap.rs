//! A two-bit color for each address at which a block can start, mapped only during marking.

use crate::allocator::pagemap::{self, LEAF_SPAN, Leaf};
use crate::allocator::size_class::MIN_ALIGN;
use crate::sys::mmap;

pub const UNMARKED: u8 = 0;
pub const REACHABLE: u8 = 1;

const LEAF_BITMAP_BYTES: usize = LEAF_SPAN / MIN_ALIGN / 4;

/// At most one instance exists at a time, and only its thread accesses the bits.
pub struct MarkBitmap(());

impl MarkBitmap {
    /// Maps a bitmap in which every block is `UNMARKED`.
    pub fn new() -> Option<Self> {
        let bitmap = Self(());
        for (_, leaf) in pagemap::iterate_leaves() {
            leaf.tool_slots.leaf.set(mmap::map_sparse(LEAF_BITMAP_BYTES)?);
        }
        Some(bitmap)
    }

    /// Returns the byte that holds the color of the block at `base`, and the color's bit offset in it.
    #[inline(always)]
    fn locate_bits(base: usize) -> Option<(*mut u8, usize)> {
        let (bitmap, index) = (Leaf::find(base)?.tool_slots.leaf.get(), base % LEAF_SPAN / MIN_ALIGN);
        (bitmap != 0).then_some(((bitmap + index / 4) as *mut u8, index % 4 * 2))
    }

    /// Returns `REACHABLE` for a block whose pagemap leaf was created after the bitmap.
    #[inline(always)]
    pub fn get_color(&self, base: usize) -> u8 {
        // SAFETY: `byte` is in the bitmap, which stays mapped until `self` is dropped.
        Self::locate_bits(base).map_or(REACHABLE, |(byte, shift)| unsafe { *byte } >> shift & 3)
    }

    /// Sets the color of the block at `base` to `to` if it is `from`. Returns true if it was.
    #[inline(always)]
    pub fn try_recolor(&mut self, base: usize, from: u8, to: u8) -> bool {
        let Some((byte, shift)) = Self::locate_bits(base) else { return false };
        // SAFETY: `byte` is in the mapped bitmap, and `&mut self` gives exclusive access to it.
        let bits = unsafe { &mut *byte };
        let is_match = *bits >> shift & 3 == from;
        if is_match {
            *bits ^= (from ^ to) << shift;
        }
        is_match
    }
}

impl Drop for MarkBitmap {
    fn drop(&mut self) {
        for (_, leaf) in pagemap::iterate_leaves() {
            let start @ 1.. = leaf.tool_slots.leaf.get() else { continue };
            // SAFETY: `new` mapped this range, and only `self` accesses it.
            unsafe { mmap::unmap(start..start + LEAF_BITMAP_BYTES) };
            leaf.tool_slots.leaf.set(0);
        }
    }
}
