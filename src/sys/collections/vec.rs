//! A vector backed by `mmap`.

use core::ops::{Deref, DerefMut};

use bytemuck::Zeroable;

use super::MmapArray;

/// A zeroed value is an empty vector.
pub struct MmapVec<T> {
    items: MmapArray<T>,
    len: usize,
}

impl<T: Zeroable + Copy> MmapVec<T> {
    pub const fn new() -> Self {
        Self { items: MmapArray::new(), len: 0 }
    }

    /// Appends `item`. Returns `None` if out of memory.
    #[inline(always)]
    pub fn push(&mut self, item: T) -> Option<()> {
        if self.len == self.items.len() {
            self.items.reserve(2 * self.len + 1)?;
        }
        *self.items.get_mut(self.len)? = item;
        self.len += 1;
        Some(())
    }

    pub fn extend(&mut self, items: &[T]) -> Option<()> {
        items.iter().try_for_each(|&item| self.push(item))
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        self.items.get(self.len).copied()
    }

    /// Added items are zero, or keep the value last stored at their index.
    pub fn resize(&mut self, len: usize) -> Option<()> {
        if len > self.items.len() {
            self.items.reserve(2 * len)?;
        }
        self.len = len;
        Some(())
    }

    /// Removes the first `count` items.
    pub fn remove_prefix(&mut self, count: usize) {
        let count = count.min(self.len);
        self.copy_within(count.., 0);
        self.len -= count;
    }
}

impl<T: Zeroable> Deref for MmapVec<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        debug_assert!(self.len <= self.items.len());
        self.items.get(..self.len).unwrap_or_default()
    }
}

impl<T: Zeroable> DerefMut for MmapVec<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        debug_assert!(self.len <= self.items.len());
        self.items.get_mut(..self.len).unwrap_or_default()
    }
}
