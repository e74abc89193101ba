//! Address ranges stored bit-inverted, so that they are not mistaken for pointers: a root can start inside
//! one of the marker's own vectors, after the header that identifies it as an internal mapping.

use core::ops::Range;

use bytemuck::Zeroable;

#[derive(Clone, Copy, Zeroable)]
pub struct HiddenRange([usize; 2]);

impl HiddenRange {
    #[inline(always)]
    pub fn new(range: Range<usize>) -> Self {
        Self([!range.start, !range.end])
    }

    #[inline(always)]
    pub fn get(self) -> Range<usize> {
        !self.0[0]..!self.0[1]
    }
}

pub fn sort(ranges: &mut [HiddenRange]) {
    ranges.sort_unstable_by_key(|range| range.get().start);
}

/// Returns the index of the item whose range contains `address`. The ranges must be sorted and disjoint.
#[inline(always)]
pub fn find_index<T>(items: &[T], get_range: impl Fn(&T) -> HiddenRange, address: usize) -> Option<usize> {
    let index = items.partition_point(|item| get_range(item).get().start <= address).checked_sub(1)?;
    (address < get_range(&items[index]).get().end).then_some(index)
}
