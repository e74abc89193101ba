//! Segregated free lists: a list of extents for each sixteenth of a doubling, and a bitmap of
//! the non-empty lists. The links are out of band, so a write after free cannot corrupt them.

use core::ops::Range;

use crate::allocator::metadata::Zone;
use crate::allocator::size_class::to_log_index;
use crate::allocator::verify_error::{VerifyError, verify_equal};
use crate::sys::mmap;
use crate::util::align_up;

const STEP_BITS: u32 = 4;
/// Extents of 256 MiB and more share the last list.
const LIST_COUNT: usize = to_log_index(256 << 20, STEP_BITS) + 1;
const BITMAP_WORDS: usize = LIST_COUNT.div_ceil(64);
/// The maximum number of extents tried in one list before moving to a list of longer ones.
pub const MAX_PROBES: usize = 4;

/// A free extent. Index 0 is never used, so 0 ends a list and writes to it are harmless.
pub struct Node {
    start: usize,
    end: usize,
    next: u32,
    previous: u32,
}

/// The nodes of one arena. The capacity is at least one per granule, so freeing cannot fail.
pub struct Nodes {
    /// A dedicated mapping, or empty.
    table: Range<usize>,
    max_index: u32,
    free_head: u32,
}

impl Nodes {
    pub const fn new() -> Self {
        Self { table: 0..0, max_index: 0, free_head: 0 }
    }

    /// Resizes the table to hold `count` nodes, and all that are in use. On failure nothing changes.
    #[inline(never)]
    pub fn resize(&mut self, arena: u8, count: usize) -> Option<()> {
        let len = align_up((count.max(self.max_index as usize) + 1) * size_of::<Node>(), mmap::page_size());
        let start = if self.table.is_empty() {
            // Like other metadata, tables avoid addresses that blocks have used. Each can grow in place.
            let zone_start = Zone::Metadata.get_start()?;
            mmap::map_sparse_near(zone_start - (usize::from(arena) + 1) * (zone_start / 2048), len)?
        } else if len == self.table.len() {
            self.table.start
        } else {
            // SAFETY: the mapping is this table's, and `&mut self` rules out references into it.
            unsafe { mmap::remap(self.table.clone(), len) }?
        };
        self.table = start..start + len;
        Some(())
    }

    pub fn table_range(&self) -> Range<usize> {
        self.table.clone()
    }

    #[inline(always)]
    pub fn range(&self, index: u32) -> Range<usize> {
        let node = self.get(index);
        node.start..node.end
    }

    #[inline(always)]
    fn get(&self, index: u32) -> &Node {
        debug_assert!(index <= self.max_index);
        // SAFETY: `index` is 0 or came from `allocate_node`, which stays within the table's capacity.
        unsafe { &*(self.table.start as *const Node).add(index as usize) }
    }

    #[inline(always)]
    fn get_mut(&mut self, index: u32) -> &mut Node {
        debug_assert!(index <= self.max_index);
        // SAFETY: `index` is within the table's capacity, and `&mut self` excludes other references.
        unsafe { &mut *(self.table.start as *mut Node).add(index as usize) }
    }

    #[inline(always)]
    fn allocate_node(&mut self) -> u32 {
        let index = self.free_head;
        if index == 0 {
            self.max_index += 1;
            return self.max_index;
        }
        self.free_head = self.get(index).next;
        index
    }
}

pub struct FreeLists {
    nonempty: [u64; BITMAP_WORDS],
    heads: [u32; LIST_COUNT],
}

#[inline(always)]
fn get_list_index(len: usize) -> usize {
    to_log_index(len, STEP_BITS).min(LIST_COUNT - 1)
}

impl FreeLists {
    pub const fn new() -> Self {
        Self { nonempty: [0; BITMAP_WORDS], heads: [0; LIST_COUNT] }
    }

    #[inline(always)]
    pub fn insert(&mut self, nodes: &mut Nodes, range: Range<usize>) -> u32 {
        let (list, index) = (get_list_index(range.end - range.start), nodes.allocate_node());
        let next = core::mem::replace(&mut self.heads[list], index);
        *nodes.get_mut(index) = Node { start: range.start, end: range.end, next, previous: 0 };
        nodes.get_mut(next).previous = index;
        self.nonempty[list / 64] |= 1 << (list % 64);
        index
    }

    #[inline(always)]
    pub fn remove(&mut self, nodes: &mut Nodes, index: u32) -> Range<usize> {
        let &Node { start, end, next, previous } = nodes.get(index);
        nodes.get_mut(next).previous = previous;
        if previous == 0 {
            let list = get_list_index(end - start);
            self.heads[list] = next;
            self.nonempty[list / 64] &= !(u64::from(next == 0) << (list % 64));
        } else {
            nodes.get_mut(previous).next = next;
        }
        nodes.get_mut(index).next = core::mem::replace(&mut nodes.free_head, index);
        start..end
    }

    /// Good-fit search, from the shortest list that could hold `len` upward. Returns the node of the first
    /// extent for which `find_start` returns an address, and that address.
    #[inline(always)]
    pub fn find_fit(
        &self,
        nodes: &Nodes,
        len: usize,
        probe_count: usize,
        find_start: impl Fn(Range<usize>) -> Option<usize>,
    ) -> Option<(u32, usize)> {
        let first = get_list_index(len);
        let mut word = first / 64;
        let mut bits = self.nonempty[word] & (u64::MAX << (first % 64));
        loop {
            while bits == 0 {
                word += 1;
                bits = *self.nonempty.get(word)?;
            }
            let list = word * 64 + bits.trailing_zeros() as usize;
            let mut candidates = self.iterate_list(nodes, list).take(probe_count);
            if let Some(found) = candidates.find_map(|index| Some((index, find_start(nodes.range(index))?))) {
                return Some(found);
            }
            bits &= bits - 1;
        }
    }

    /// Returns the first node of the non-empty list with the longest extents.
    pub fn find_longest(&self) -> Option<u32> {
        let word = self.nonempty.iter().rposition(|&bits| bits != 0)?;
        Some(self.heads[word * 64 + self.nonempty[word].ilog2() as usize])
    }

    #[inline(always)]
    fn iterate_list<'a>(&self, nodes: &'a Nodes, list: usize) -> impl Iterator<Item = u32> + use<'a> {
        let mut next = self.heads[list];
        core::iter::from_fn(move || {
            let index = next;
            (index != 0).then(|| {
                next = nodes.get(index).next;
                index
            })
        })
    }

    pub fn iterate_lengths(&self, nodes: &Nodes) -> impl Iterator<Item = usize> {
        (0..LIST_COUNT).flat_map(|list| self.iterate_list(nodes, list)).map(|index| nodes.range(index).len())
    }

    /// Checks the links and the bitmap, and returns the total length of the extents.
    pub fn verify(&self, nodes: &Nodes) -> Result<usize, VerifyError> {
        let mut total_bytes = 0;
        for list in 0..LIST_COUNT {
            let bit = (self.nonempty[list / 64] >> (list % 64) & 1) as usize;
            verify_equal("non-empty bit of a free list", None, usize::from(self.heads[list] != 0), bit)?;
            let mut expected_previous = 0;
            for index in self.iterate_list(nodes, list) {
                let &Node { start, previous, .. } = nodes.get(index);
                let len = nodes.range(index).len();
                verify_equal("free list back link", Some(start), expected_previous, previous as usize)?;
                verify_equal("free list index", Some(start), get_list_index(len), list)?;
                total_bytes += len;
                expected_previous = index as usize;
            }
        }
        Ok(total_bytes)
    }
}
