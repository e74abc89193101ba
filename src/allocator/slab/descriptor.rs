//! A slab and its out-of-band metadata.
//!
//! ```text
//!  descriptor.states ──────────┐
//!                              v
//!  metadata | previous | next  | a state byte for each block ... |
//! ```
//!
//! A block is live, in a thread's cache, or in the slab. Its owner writes its state with a plain
//! store, so any thread can check and free it without an atomic read-modify-write. The arena's lock
//! protects the blocks that are in the slab, their count, and the links.

use core::ops::Range;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::{CachedBlock, scan};
use crate::allocator::pagemap::{self, SlabDescriptor, tag::report_concurrent_free};
use crate::allocator::size_class::{SLAB_SIZE, SizeClass};
use crate::sys::{mmap, text::fatal};
use crate::util::{RelaxedUsize, align_down, opaque};

const CACHED: u8 = 0;
/// Live and sampled by the profiler. The fast path of `free` rejects it.
const SAMPLED: u8 = 1;
/// Live and managed by the garbage collector. Only the sweep frees it.
const COLLECTED: u8 = 2;
/// All other live blocks have a state in `FIRST_OWNER_TAG..IN_SLAB`.
const FIRST_OWNER_TAG: u8 = 3;
/// The only state with its top bit set, which is what `scan` looks for.
const IN_SLAB: u8 = 0x80;

#[inline(always)]
fn is_live(state: u8) -> bool {
    state as i8 > CACHED as i8
}

/// The minimum number of consecutive free blocks that are allocated in bulk.
const MIN_BULK_BLOCKS: usize = 16;

const LINKS_LEN: usize = 2 * size_of::<RelaxedUsize>();

/// The state byte of a live block: the arena index of the allocating thread, modulo the number of tags.
#[derive(Clone, Copy)]
pub struct OwnerTag(u8);

impl OwnerTag {
    /// For a heap that allocates nothing.
    pub const NONE: Self = Self(CACHED);
    pub const COLLECTED: Self = Self(COLLECTED);

    pub fn from_arena(arena: u8) -> Self {
        Self(FIRST_OWNER_TAG + arena % (IN_SLAB - FIRST_OWNER_TAG))
    }
}

/// A block in a slab, which may be live or free.
#[derive(Clone, Copy)]
pub struct SmallBlock {
    pub address: usize,
    state: usize,
}

impl SmallBlock {
    /// Returns the block that starts at `address` in the slab of `descriptor`, if any, and its class.
    #[inline(always)]
    pub fn find(descriptor: &SlabDescriptor, address: usize) -> Option<(Self, SizeClass)> {
        // SAFETY: a descriptor does not change while its slab has a live block. The reads are not
        // atomic, so that the compiler can fold them into other instructions.
        let (reciprocal, class) =
            unsafe { (descriptor.reciprocal.as_ptr().read(), descriptor.class.as_ptr().read()) };
        // With r = ceil(2^32 / size), offset * r has the block's index in its high half, and a low
        // half below r only when the size divides the offset. With no slab, r is 0.
        let product = address % SLAB_SIZE * reciprocal as usize;
        if product as u32 >= reciprocal {
            return None;
        }
        // The metadata has a state byte for the index of every offset.
        let block =
            Self { address, state: opaque(descriptor.states_address.get_volatile() + (product >> 32)) };
        // SAFETY: `reciprocal` is not 0, so `Slab::create` has stored a valid class index.
        Some((block, unsafe { SizeClass::from_index(class) }))
    }

    /// # Safety
    /// `entry` describes a small block, so `entry.state` is the address of its state byte.
    #[inline(always)]
    pub unsafe fn from_entry(entry: CachedBlock) -> Self {
        Self { address: entry.address, state: entry.state }
    }

    #[inline(always)]
    fn state(self) -> &'static AtomicU8 {
        // SAFETY: the state byte lives as long as the slab, which is not destroyed while a block is allocated.
        unsafe { AtomicU8::from_ptr(self.state as *mut u8) }
    }

    #[inline(always)]
    fn read_state(self) -> u8 {
        // SAFETY: no other thread writes the state byte of a block that the caller owns.
        unsafe { self.state().as_ptr().read() }
    }

    /// Returns true if the block is live, and neither sampled nor managed by the collector.
    #[inline(always)]
    pub fn has_owner_tag(self) -> bool {
        self.read_state() as i8 >= FIRST_OWNER_TAG as i8
    }

    #[inline(always)]
    pub fn is_live(self) -> bool {
        is_live(self.read_state())
    }

    #[inline(always)]
    pub fn has_tag(self, tag: OwnerTag) -> bool {
        self.read_state() == tag.0
    }

    #[inline(always)]
    pub fn is_sampled(self) -> bool {
        self.state().load(Relaxed) == SAMPLED
    }

    pub fn set_sampled(self, is_sampled: bool, owner_tag: OwnerTag) {
        self.state().store(if is_sampled { SAMPLED } else { owner_tag.0 }, Relaxed);
    }

    #[inline(always)]
    pub fn mark_live(self, tag: OwnerTag) -> usize {
        self.state().store(tag.0, Relaxed);
        self.address
    }

    #[inline(always)]
    pub fn mark_free(self) -> CachedBlock {
        self.state().store(CACHED, Relaxed);
        CachedBlock { address: self.address, state: self.state }
    }
}

#[derive(Clone, Copy)]
pub struct Slab {
    pub start: usize,
    descriptor: &'static SlabDescriptor,
}

impl Slab {
    /// Returns the metadata length for a slab of `class`. A tail too short for a block also has a state
    /// byte, never live, so that a pointer into the tail needs no separate check.
    pub fn get_metadata_len(class: SizeClass) -> usize {
        let block_count = class.blocks_per_slab();
        LINKS_LEN + block_count + usize::from(block_count * class.size() < SLAB_SIZE)
    }

    /// Returns the slab that contains `address`, if any.
    pub fn find(address: usize) -> Option<Self> {
        let descriptor = pagemap::find_descriptor(address)?;
        let start = align_down(address, SLAB_SIZE);
        (descriptor.reciprocal.load(Relaxed) != 0).then_some(Self { start, descriptor })
    }

    /// # Safety
    /// `address` is in a slab, or in an extent that is to become one.
    #[inline(always)]
    pub unsafe fn from_address(address: usize) -> Self {
        // SAFETY: the pagemap has leaves for every extent.
        let descriptor = unsafe { pagemap::find_descriptor(address).unwrap_unchecked() };
        Self { start: align_down(address, SLAB_SIZE), descriptor }
    }

    /// Creates a slab whose blocks are all free.
    ///
    /// # Safety
    /// `start` is an aligned extent of `SLAB_SIZE` bytes, and `metadata` is a 16-aligned slot of
    /// `get_metadata_len(class)` bytes. The slab owns both until `destroy`.
    pub unsafe fn create(start: usize, metadata: usize, class: SizeClass, arena: u8) -> Self {
        let block_count = class.blocks_per_slab();
        // SAFETY: `start` is an extent, and the writes stay within the `metadata` slot.
        let slab = unsafe {
            let states = (metadata + LINKS_LEN) as *mut u8;
            states.add(Self::get_metadata_len(class) - LINKS_LEN - 1).write(CACHED);
            states.write_bytes(IN_SLAB, block_count);
            Self::from_address(start)
        };
        slab.descriptor.states_address.set(metadata + LINKS_LEN);
        slab.descriptor.class.store(class.index() as u8, Relaxed);
        slab.descriptor.arena.store(arena, Relaxed);
        slab.descriptor.free_count.store(block_count as u16, Relaxed);
        slab.descriptor.reciprocal.store(u32::MAX / class.size() as u32 + 1, Relaxed);
        slab
    }

    /// Marks the descriptor as unused, and returns the address of the metadata.
    pub fn destroy(self) -> usize {
        let (states, block_count) = (self.descriptor.states_address.get(), self.class().blocks_per_slab());
        let are_all_free = |first| {
            // SAFETY: the scan starts 16-aligned inside the metadata, whose page has `scan::WIDTH` bytes of padding.
            let free_mask = unsafe { scan::load_top_bits(states + first) };
            free_mask.trailing_ones() as usize >= scan::WIDTH.min(block_count - first)
        };
        if !(0..block_count).step_by(scan::WIDTH).all(are_all_free) {
            self.report_corrupt_free_count();
        }
        self.descriptor.reciprocal.store(0, Relaxed);
        states - LINKS_LEN
    }

    /// If one of two concurrent frees of a block is delayed until the other has returned it to the slab,
    /// the second passes the state check and the free count includes the block twice. The callers detect
    /// that before the slab is destroyed with a block allocated, or allocates more blocks than it has.
    #[cold]
    #[inline(never)]
    fn report_corrupt_free_count(self) -> ! {
        fatal(format_args!("double free, by two threads at once, in the slab at {:#x}", self.start))
    }

    #[inline(always)]
    pub fn class(self) -> SizeClass {
        // SAFETY: `create` stored a valid class index.
        unsafe { SizeClass::from_index(self.descriptor.class.load(Relaxed)) }
    }

    #[inline(always)]
    pub fn arena(self) -> u8 {
        self.descriptor.arena.load(Relaxed)
    }

    #[inline(always)]
    pub fn free_count(self) -> usize {
        self.descriptor.free_count.load(Relaxed) as usize
    }

    #[inline(always)]
    pub(super) fn are_all_blocks_free(self) -> bool {
        self.free_count() == self.class().blocks_per_slab()
    }

    /// Returns the previous and next links of the slab's `PartialSlabList`.
    #[inline(always)]
    pub(super) fn links(self) -> (&'static RelaxedUsize, &'static RelaxedUsize) {
        // SAFETY: the metadata starts with the links, and lives as long as the slab.
        let links =
            unsafe { &*((self.descriptor.states_address.get() - LINKS_LEN) as *const [RelaxedUsize; 2]) };
        (&links[0], &links[1])
    }

    /// Fills `entries` with the lowest free blocks, in descending address order.
    ///
    /// # Safety
    /// The caller holds the arena's lock, and the slab has at least `entries.len()` free blocks.
    #[inline(always)]
    pub(super) unsafe fn allocate_blocks(self, entries: &mut [CachedBlock]) {
        self.descriptor.free_count.store((self.free_count() - entries.len()) as u16, Relaxed);
        let (size, states) = (self.class().size(), self.descriptor.states_address.get());
        let get_entry = |index| CachedBlock { address: self.start + index * size, state: states + index };
        let (mut first, mut remaining, block_count) = (0, entries.len(), self.class().blocks_per_slab());
        while remaining > 0 && first < block_count {
            // SAFETY: the scan starts inside the metadata. The slab has `remaining` more free blocks, so
            // `remaining` reaches 0 before any bit from beyond the metadata is used.
            unsafe {
                let mut free_mask = scan::load_top_bits(states + first);
                let lowest = free_mask.trailing_zeros() as usize;
                let run_len = (free_mask.wrapping_shr(lowest as u32).trailing_ones() as usize).min(remaining);
                if run_len >= MIN_BULK_BLOCKS {
                    let mut entry = get_entry(first + lowest);
                    (entry.state as *mut u8).write_bytes(CACHED, run_len);
                    for slot in entries.get_unchecked_mut(remaining - run_len..remaining).iter_mut().rev() {
                        *slot = entry;
                        entry = CachedBlock { address: entry.address + size, state: entry.state + 1 };
                    }
                    remaining -= run_len;
                    free_mask &= free_mask.wrapping_add(1 << lowest);
                }
                while free_mask != 0 && remaining > 0 {
                    remaining -= 1;
                    let entry = get_entry(first + free_mask.trailing_zeros() as usize);
                    *entries.get_unchecked_mut(remaining) = SmallBlock::from_entry(entry).mark_free();
                    free_mask &= free_mask - 1;
                }
            }
            first += scan::WIDTH;
        }
        if remaining > 0 || entries.first().is_some_and(|highest| highest.state >= states + block_count) {
            self.report_corrupt_free_count();
        }
    }

    /// Frees the longest prefix of `entries` that belongs to this slab, and returns its length.
    ///
    /// # Safety
    /// The caller holds the arena's lock. `entries` are cached small blocks, not accessed after this call.
    #[inline(always)]
    pub(super) unsafe fn free_blocks(self, entries: &[CachedBlock]) -> usize {
        let mut count = 0;
        for &entry in entries.iter().take_while(|entry| entry.address.wrapping_sub(self.start) < SLAB_SIZE) {
            // SAFETY: `entry.address` is in this slab, so `entry.state` is the address of a state byte.
            let state = unsafe { SmallBlock::from_entry(entry) }.state();
            if state.load(Relaxed) != CACHED {
                report_concurrent_free(entry.address);
            }
            state.store(IN_SLAB, Relaxed);
            count += 1;
        }
        let free_count = self.free_count() + count;
        if free_count > self.class().blocks_per_slab() {
            self.report_corrupt_free_count();
        }
        self.descriptor.free_count.store(free_count as u16, Relaxed);
        count
    }

    /// Returns the block, live or free, that contains `address`. The slab's tail counts as a free block.
    #[inline(always)]
    pub fn get_containing_block(self, address: usize) -> SmallBlock {
        self.get_block((address % SLAB_SIZE * self.descriptor.reciprocal.load(Relaxed) as usize) >> 32)
    }

    #[inline(always)]
    fn get_block(self, index: usize) -> SmallBlock {
        let address = self.start + index * self.class().size();
        SmallBlock { address, state: self.descriptor.states_address.get() + index }
    }

    #[inline(always)]
    pub fn blocks(self) -> impl Iterator<Item = SmallBlock> {
        let (SmallBlock { address, state }, size) = (self.get_block(0), self.class().size());
        let indexes = 0..self.class().blocks_per_slab();
        indexes.map(move |index| SmallBlock { address: address + index * size, state: state + index })
    }

    /// Iterates over the pages on which every block is in the slab.
    pub(super) fn iterate_free_pages(self) -> impl Iterator<Item = Range<usize>> {
        let (page_len, size, block_count) =
            (mmap::page_size(), self.class().size(), self.class().blocks_per_slab());
        let page_count = if (self.free_count() + 1) * size >= page_len { SLAB_SIZE / page_len } else { 0 };
        let is_free = move |offset: &usize| {
            let mut indexes = offset / size..(offset + page_len).div_ceil(size).min(block_count);
            indexes.all(|index| self.get_block(index).state().load(Relaxed) == IN_SLAB)
        };
        let offsets = (0..page_count).map(move |index| index * page_len).filter(is_free);
        offsets.map(move |offset| self.start + offset..self.start + offset + page_len)
    }

    /// Returns the number of blocks whose state is `IN_SLAB`.
    pub(super) fn count_free_states(self) -> usize {
        self.iterate_states().filter(|&state| state == IN_SLAB).count()
    }

    /// Returns the number of live blocks, and whether any is sampled.
    pub fn count_live(self) -> (usize, bool) {
        self.iterate_states().fold((0, false), |(count, has_sample), state| {
            (count + usize::from(is_live(state)), has_sample | (state == SAMPLED))
        })
    }

    fn iterate_states(self) -> impl Iterator<Item = u8> {
        self.blocks().map(|block| block.state().load(Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reciprocal_divides_every_offset_exactly() {
        for size in SizeClass::iter().map(SizeClass::size) {
            let reciprocal = (u32::MAX / size as u32 + 1) as usize;
            for offset in 0..SLAB_SIZE {
                let actual = ((offset * reciprocal) >> 32, offset * reciprocal % (1 << 32) < reciprocal);
                assert_eq!(actual, (offset / size, offset % size == 0));
            }
        }
    }
}
