//! Size classes: exact sizes for small blocks, and bins for medium ones.

use core::ops::{Index, IndexMut};

use crate::util::KIB;

/// Every block's address is a multiple of this.
pub const MIN_ALIGN: usize = 16;
/// The size and alignment of a slab. It is small because one live block pins the whole slab.
pub const SLAB_SIZE: usize = 16 * KIB;
/// The largest block that comes from a slab.
pub const MAX_SMALL_SIZE: usize = KIB;
/// The largest block that a thread caches.
pub const MAX_MEDIUM_SIZE: usize = 256 * KIB;
/// The address and length of every block outside a slab are multiples of this: a cache line.
pub const EXTENT_ALIGNMENT: usize = 64;
/// No address space holds a block larger than this.
pub const MAX_REQUEST_SIZE: usize = 1 << 46;

/// A small size class. There is one for each multiple of 16 bytes.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct SizeClass(usize);

impl SizeClass {
    pub const COUNT: usize = MAX_SMALL_SIZE / MIN_ALIGN;

    /// Returns the smallest class that holds `size` bytes. Size 0 has none, which saves the fast path a branch.
    #[inline(always)]
    pub fn from_size(size: usize) -> Option<Self> {
        let last_offset = size.wrapping_sub(1);
        (last_offset < MAX_SMALL_SIZE).then_some(Self(last_offset / MIN_ALIGN))
    }

    /// Returns the smallest class whose blocks hold `size` bytes at a multiple of `align`, if any.
    #[inline(always)]
    pub fn from_layout(size: usize, align: usize) -> Option<Self> {
        Self::from_size((size.saturating_sub(1) | (align - 1)).wrapping_add(1))
    }

    /// # Safety
    /// `index` came from `SizeClass::index`.
    #[inline(always)]
    pub unsafe fn from_index(index: u8) -> Self {
        Self(index as usize)
    }

    pub fn iter() -> impl Iterator<Item = Self> {
        (0..Self::COUNT).map(Self)
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        // SAFETY: every constructor keeps the index below `COUNT`.
        unsafe { core::hint::assert_unchecked(self.0 < Self::COUNT) };
        self.0
    }

    #[inline(always)]
    pub fn size(self) -> usize {
        (self.0 + 1) * MIN_ALIGN
    }

    /// Rounds up to a scale of two classes per doubling. The result is at least as aligned as `self`.
    pub fn to_coarse(self) -> Self {
        let step = (self.size().next_power_of_two() / 4).max(MIN_ALIGN);
        Self(crate::util::align_up(self.size(), step) / MIN_ALIGN - 1)
    }

    #[inline(always)]
    pub fn blocks_per_slab(self) -> usize {
        static BLOCK_COUNTS: PerSizeClass<u16> = {
            let (mut counts, mut class) = ([0; SizeClass::COUNT], 0);
            while class < SizeClass::COUNT {
                counts[class] = (SLAB_SIZE / ((class + 1) * MIN_ALIGN)) as u16;
                class += 1;
            }
            PerSizeClass(counts)
        };
        BLOCK_COUNTS[self] as usize
    }
}

#[repr(transparent)]
pub struct PerSizeClass<T>(pub [T; SizeClass::COUNT]);

impl<T> Index<SizeClass> for PerSizeClass<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, class: SizeClass) -> &T {
        &self.0[class.index()]
    }
}

impl<T> IndexMut<SizeClass> for PerSizeClass<T> {
    #[inline(always)]
    fn index_mut(&mut self, class: SizeClass) -> &mut T {
        &mut self.0[class.index()]
    }
}

/// Returns the index of `size`, at least `MAX_SMALL_SIZE`, on a scale that starts there and divides each
/// doubling into `1 << bits` equal steps.
#[inline(always)]
pub const fn to_log_index(size: usize, bits: u32) -> usize {
    let log = (size | MAX_SMALL_SIZE).ilog2();
    (((log - MAX_SMALL_SIZE.ilog2()) as usize) << bits) + (size >> (log - bits)) - (1 << bits)
}

/// Returns the minimum size whose `to_log_index` is `index`.
#[inline(always)]
pub const fn from_log_index(index: usize, bits: u32) -> usize {
    ((1 << bits) + (index & ((1 << bits) - 1))) << ((index >> bits) as u32 + MAX_SMALL_SIZE.ilog2() - bits)
}

/// A range of medium sizes that share a cache.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct MediumSizeClass(usize);

impl MediumSizeClass {
    const BITS: u32 = 3;
    pub const COUNT: usize = to_log_index(MAX_MEDIUM_SIZE, Self::BITS);

    #[inline(always)]
    pub fn from_size(size: usize) -> Option<Self> {
        (MAX_SMALL_SIZE < size && size <= MAX_MEDIUM_SIZE).then(|| Self(to_log_index(size - 1, Self::BITS)))
    }

    pub fn iter() -> impl Iterator<Item = Self> {
        (0..Self::COUNT).map(Self)
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        // SAFETY: every constructor keeps the index below `COUNT`.
        unsafe { core::hint::assert_unchecked(self.0 < Self::COUNT) };
        self.0
    }

    /// Returns the maximum size in the class.
    #[inline(always)]
    pub fn size(self) -> usize {
        from_log_index(self.0 + 1, Self::BITS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_size_maps_to_smallest_fitting_class() {
        for size in 1..=MAX_SMALL_SIZE {
            assert_eq!(SizeClass::from_size(size), SizeClass::iter().find(|class| class.size() >= size));
        }
        assert_eq!(SizeClass::from_size(MAX_SMALL_SIZE + 1), None);
    }

    #[test]
    fn aligned_size_maps_to_smallest_aligned_class() {
        for align in (0..=11).map(|log| 1 << log) {
            for size in 0..=MAX_SMALL_SIZE + 1 {
                let expected =
                    SizeClass::iter().find(|class| class.size() >= size && class.size() % align == 0);
                assert_eq!(SizeClass::from_layout(size, align), expected, "{size} at {align}");
            }
        }
    }

    #[test]
    fn coarse_class_keeps_alignment_and_adds_under_50_percent() {
        for (size, coarse) in SizeClass::iter().map(|class| (class.size(), class.to_coarse().size())) {
            assert!(size <= coarse && 2 * coarse < 3 * size && coarse <= MAX_SMALL_SIZE);
            assert!(coarse.trailing_zeros() >= size.trailing_zeros());
        }
    }

    #[test]
    fn medium_size_maps_to_smallest_fitting_class() {
        for size in MAX_SMALL_SIZE + 1..=MAX_MEDIUM_SIZE {
            let expected = MediumSizeClass::iter().find(|bin| bin.size() >= size);
            assert_eq!(MediumSizeClass::from_size(size), expected);
        }
        assert!(MediumSizeClass::iter().all(|bin| bin.size() % EXTENT_ALIGNMENT == 0));
        assert_eq!([MAX_SMALL_SIZE, MAX_MEDIUM_SIZE + 1].map(MediumSizeClass::from_size), [None, None]);
    }
}
