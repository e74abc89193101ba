//! A growable array backed by `mmap`.

use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::slice;

use bytemuck::Zeroable;

use crate::sys::{internal_mapping, mmap};

/// An array of zero-initialised `T`s. Only written pages become resident.
pub struct MmapArray<T> {
    start: usize,
    capacity_bytes: usize,
    item: PhantomData<T>,
}

impl<T: Zeroable> MmapArray<T> {
    pub const fn new() -> Self {
        Self { start: 0, capacity_bytes: 0, item: PhantomData }
    }

    /// Grows to hold at least `count` items. On failure, the array is unchanged.
    #[inline(never)]
    pub fn reserve(&mut self, count: usize) -> Option<()> {
        let (old, len) = (self.start..self.start + self.capacity_bytes, count * size_of::<T>());
        if len > self.capacity_bytes {
            // SAFETY: `self` owns the mapping, and `&mut self` excludes references into it.
            let contents = unsafe { internal_mapping::grow(old, len) }?;
            (self.start, self.capacity_bytes) = (contents.start, contents.len());
        }
        Some(())
    }

    #[inline(always)]
    fn as_ptr(&self) -> *mut T {
        if self.start == 0 { core::ptr::dangling_mut() } else { self.start as *mut T }
    }
}

impl<T> MmapArray<T> {
    /// Returns the range of the backing mapping, including its header.
    pub fn get_mapping_range(&self) -> core::ops::Range<usize> {
        internal_mapping::get_mapping_range(self.start..self.start + self.capacity_bytes)
    }
}

impl<T: Zeroable> Deref for MmapArray<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping holds this many items, each zero or written since.
        unsafe { slice::from_raw_parts(self.as_ptr(), self.capacity_bytes / size_of::<T>()) }
    }
}

impl<T: Zeroable> DerefMut for MmapArray<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the mapping holds this many valid items, and `&mut self` makes the access exclusive.
        unsafe { slice::from_raw_parts_mut(self.as_ptr(), self.capacity_bytes / size_of::<T>()) }
    }
}

impl<T> Drop for MmapArray<T> {
    fn drop(&mut self) {
        // SAFETY: `self` owns the mapping, and no reference into it outlives `self`.
        unsafe { mmap::unmap(self.get_mapping_range()) }
    }
}
