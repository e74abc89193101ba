//! Maps any address to its metadata, without dereferencing the address.
//!
//! A radix tree: the root, in `.bss`, points to a directory for each 64 GiB, and that to a leaf for each 32 MiB that
//! the allocator has used. Nodes are small because `mlockall` counts every mapped byte. They are never freed, and a
//! leaf's entries are zero for memory that the allocator does not own.

pub mod tag;
pub mod flat_table;

use core::iter::{repeat, successors};
use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

pub use self::flat_table::SlabDescriptor;
use self::tag::{State, TAG_GRANULARITY, Tag, TagCell};
use super::extension::LeafSlots;
use super::metadata::{METADATA, MetadataAllocator};
use super::size_class::SLAB_SIZE;
use crate::sys::mmap::{self, HUGE_PAGE};
use crate::sys::residency::Residency;
use crate::util::{KIB, RelaxedUsize, align_down};

const ADDRESS_BITS: u32 = if cfg!(target_arch = "x86_64") { 47 } else { 48 };
pub const LEAF_SPAN: usize = 1 << 25;
const DIRECTORY_SPAN: usize = 1 << 36;
/// Arenas map and unmap multiples of this, the largest page size.
pub const MAP_UNIT: usize = 64 * KIB;
/// Nodes start on a page, so that purging their pages frees as many as possible.
const NODE_ALIGN: usize = 4 * KIB;

type Directory = [AtomicPtr<Leaf>; DIRECTORY_SPAN / LEAF_SPAN];

static ROOT: [AtomicPtr<Directory>; (1 << ADDRESS_BITS) / DIRECTORY_SPAN] =
    [const { AtomicPtr::new(null_mut()) }; _];

static FIRST_LEAF: AtomicPtr<Leaf> = AtomicPtr::new(null_mut());

/// The descriptor of `HUGE_PAGE` bytes of address space, written under the owning arena's lock. The arena maps a
/// prefix of the chunk; the rest may belong to any other mapping.
pub struct Chunk(AtomicU32);

impl Chunk {
    /// The low byte is an arena's index.
    const THP_ENABLED: u32 = 1 << 8;
    /// The arena has unmapped the rest of the chunk, and maps it again before any new addresses.
    const VACATED: u32 = 1 << 9;
    /// The other bits are the mapped length, a multiple of `MAP_UNIT`.
    const FLAGS: u32 = MAP_UNIT as u32 - 1;

    #[inline(always)]
    pub fn get_mapped_len(&self) -> usize {
        (self.0.load(Relaxed) & !Self::FLAGS) as usize
    }

    pub fn set_mapped_len(&self, arena: u8, len: usize) {
        let vacated =
            if len < self.get_mapped_len() || self.was_vacated_by(arena) { Self::VACATED } else { 0 };
        self.0.store(len as u32 | if len < HUGE_PAGE { vacated } else { 0 } | u32::from(arena), Relaxed);
    }

    pub fn was_vacated_by(&self, arena: u8) -> bool {
        self.0.load(Relaxed) & (Self::VACATED | 0xff) == Self::VACATED | u32::from(arena)
    }

    /// Records that something else now occupies the addresses that the arena unmapped.
    pub fn clear_vacated(&self) {
        self.0.store(self.0.load(Relaxed) & !Self::VACATED, Relaxed);
    }

    /// Records whether THP is enabled for the chunk. Returns true if the flag changed.
    pub fn set_thp(&self, is_enabled: bool) -> bool {
        let old = self.0.load(Relaxed);
        let new = if is_enabled { old | Self::THP_ENABLED } else { old & !Self::THP_ENABLED };
        self.0.store(new, Relaxed);
        new != old
    }
}

#[repr(C)]
pub struct Leaf {
    /// Unused for addresses in the flat pagemap's range.
    slabs: [SlabDescriptor; LEAF_SPAN / SLAB_SIZE],
    tags: [TagCell; LEAF_SPAN / TAG_GRANULARITY],
    chunks: [Chunk; LEAF_SPAN / HUGE_PAGE],
    pub tool_slots: LeafSlots<{ LEAF_SPAN / HUGE_PAGE }>,
    /// The first address that it covers, and the next leaf in address order.
    start: RelaxedUsize,
    next: AtomicPtr<Leaf>,
}

impl Leaf {
    /// Returns the leaf that covers `address`, which may be any value.
    #[inline(always)]
    pub fn find(address: usize) -> Option<&'static Self> {
        // SAFETY: the tree holds only null pointers and nodes, which are never freed.
        unsafe {
            let directory = ROOT.get(address / DIRECTORY_SPAN)?.load(Acquire).as_ref()?;
            directory[address % DIRECTORY_SPAN / LEAF_SPAN].load(Acquire).as_ref()
        }
    }

    /// # Safety
    /// `ensure_leaves` or `map_with_leaf` has succeeded for `address`.
    #[inline(always)]
    pub unsafe fn find_unchecked(address: usize) -> &'static Self {
        // SAFETY: `install_leaf` has installed both nodes for `address`, and they are never freed.
        unsafe {
            let directory = &*ROOT.get_unchecked(address / DIRECTORY_SPAN).load(Acquire);
            &*directory[address % DIRECTORY_SPAN / LEAF_SPAN].load(Acquire)
        }
    }

    /// Returns the address range of the leaf structure itself.
    pub fn range(&self) -> Range<usize> {
        crate::util::address_range(self)
    }

    #[inline(always)]
    fn get_descriptor(&self, address: usize) -> &SlabDescriptor {
        &self.slabs[address % LEAF_SPAN / SLAB_SIZE]
    }

    #[inline(always)]
    pub fn tag(&self, address: usize) -> &TagCell {
        &self.tags[address % LEAF_SPAN / TAG_GRANULARITY]
    }

    #[inline(always)]
    pub fn get_chunk_slot(&self, address: usize) -> &AtomicUsize {
        &self.tool_slots.chunks[address % LEAF_SPAN / HUGE_PAGE]
    }

    #[inline(always)]
    pub fn chunk(&self, address: usize) -> &Chunk {
        &self.chunks[address % LEAF_SPAN / HUGE_PAGE]
    }
}

/// Returns the slab descriptor for `address`, which may be any value.
#[inline(always)]
pub fn find_descriptor(address: usize) -> Option<&'static SlabDescriptor> {
    flat_table::find_descriptor(address).or_else(|| Some(Leaf::find(address)?.get_descriptor(address)))
}

/// Returns the index of the arena that has mapped `address`.
#[inline(always)]
pub fn find_owner(address: usize) -> Option<u8> {
    let bits = Leaf::find(address)?.chunk(address).0.load(Relaxed);
    (address % HUGE_PAGE < (bits & !Chunk::FLAGS) as usize).then_some(bits as u8)
}

/// Returns true if `address` is or was in an arena, or was the start of a dedicated mapping.
pub fn has_held_blocks(address: usize) -> bool {
    Leaf::find(address).is_some_and(|leaf| {
        let bits = leaf.chunk(address).0.load(Relaxed);
        let is_mapped = address % HUGE_PAGE < (bits & !Chunk::FLAGS) as usize;
        is_mapped || bits & Chunk::VACATED != 0 || leaf.tag(address).get() == Tag::UNMAPPED
    })
}

/// Returns the first address at or after `address` that `arena` has mapped. `address` is 0, or ends an extent.
pub fn find_next_mapped(arena: u8, address: usize) -> Option<usize> {
    if find_owner(address) == Some(arena) {
        return Some(address);
    }
    let leaves =
        iterate_leaves_from(Leaf::find(address.wrapping_sub(1)).map_or(&FIRST_LEAF, |leaf| &leaf.next));
    let rest_of_leaf =
        (address.next_multiple_of(HUGE_PAGE)..address.next_multiple_of(LEAF_SPAN)).step_by(HUGE_PAGE);
    let later_chunks = leaves.flat_map(|(start, _)| (start..start + LEAF_SPAN).step_by(HUGE_PAGE));
    rest_of_leaf.chain(later_chunks).find(|&chunk| find_owner(chunk) == Some(arena))
}

/// Iterates over the leaves in address order, each with the first address that it covers.
pub fn iterate_leaves() -> impl Iterator<Item = (usize, &'static Leaf)> {
    iterate_leaves_from(&FIRST_LEAF)
}

fn iterate_leaves_from(first: &AtomicPtr<Leaf>) -> impl Iterator<Item = (usize, &'static Leaf)> + use<> {
    // SAFETY: the list holds only leaves, which are never freed.
    let load = |link: &AtomicPtr<Leaf>| unsafe { link.load(Acquire).as_ref() };
    successors(load(first), move |leaf| load(&leaf.next)).map(|leaf| (leaf.start.get(), leaf))
}

fn find_leaf_below(address: usize) -> Option<(usize, &'static Leaf)> {
    iterate_leaves().take_while(|&(start, _)| start < address).last()
}

/// Iterates over the start address and leaf of every chunk that has a descriptor, in address order.
pub fn iterate_chunks() -> impl Iterator<Item = (usize, &'static Leaf)> {
    iterate_leaves().flat_map(|(start, leaf)| (start..start + LEAF_SPAN).step_by(HUGE_PAGE).zip(repeat(leaf)))
}

/// Iterates over the mapped part of every chunk that an arena owns, in address order.
pub fn iterate_mapped_chunks() -> impl Iterator<Item = (Range<usize>, &'static Leaf)> {
    iterate_chunks()
        .map(|(start, leaf)| (start..start + leaf.chunk(start).get_mapped_len(), leaf))
        .filter(|(range, _)| !range.is_empty())
}

/// Iterates over the live blocks that have a dedicated mapping.
pub fn iterate_mappings() -> impl Iterator<Item = Range<usize>> {
    iterate_leaves().flat_map(|(start, leaf)| {
        // Reading tags that were never written would only fault their pages in.
        let mut residency = Residency::new(leaf.range());
        let is_written = move |&chunk: &usize| {
            let tags = &raw const *leaf.tag(chunk) as usize;
            let tag_range = tags..tags + HUGE_PAGE / TAG_GRANULARITY * size_of::<TagCell>();
            leaf.chunk(chunk).get_mapped_len() < HUGE_PAGE && residency.count_resident_bytes(tag_range) > 0
        };
        let starts = (start..start + LEAF_SPAN).step_by(HUGE_PAGE).filter(is_written).flat_map(|chunk| {
            (chunk + leaf.chunk(chunk).get_mapped_len()..chunk + HUGE_PAGE).step_by(mmap::page_size())
        });
        starts
            .map(|address| (address, leaf.tag(address).get()))
            .filter(|(_, tag)| tag.state() == State::Mapped)
            .map(|(address, tag)| address..address + tag.mapping_len())
    })
}

/// Iterates over the tags at and below `address` in descending order, each with the start of its granule.
pub fn iterate_tags_below(address: usize) -> impl Iterator<Item = (usize, Tag)> {
    let leaves = successors(find_leaf_below(address.saturating_add(1)), |&(start, _)| find_leaf_below(start));
    leaves.flat_map(move |(start, leaf)| {
        let granules = start / TAG_GRANULARITY..=address.min(start + LEAF_SPAN - 1) / TAG_GRANULARITY;
        granules.rev().map(move |index| (index * TAG_GRANULARITY, leaf.tag(index * TAG_GRANULARITY).get()))
    })
}

/// Calls `map`, which returns an address chosen by the kernel, and installs a leaf for that address. Memory for the
/// leaf is reserved first, since a moved mapping cannot be moved back.
pub fn map_with_leaf(map: impl FnOnce() -> Option<usize>) -> Option<usize> {
    let metadata = &mut *METADATA.lock();
    metadata.reserve(size_of::<Directory>() + size_of::<Leaf>() + 2 * NODE_ALIGN)?;
    let address = map()?;
    install_leaf(metadata, address).map(|()| address)
}

#[inline(never)]
fn install_leaf(metadata: &mut MetadataAllocator, address: usize) -> Option<()> {
    let directory = ROOT.get(address / DIRECTORY_SPAN)?;
    if directory.load(Relaxed).is_null() {
        directory.store(metadata.allocate(size_of::<Directory>(), NODE_ALIGN)? as *mut Directory, Release);
    }
    // SAFETY: nodes are valid when zero, and are never freed.
    unsafe {
        let slot = &(*directory.load(Relaxed))[address % DIRECTORY_SPAN / LEAF_SPAN];
        let start = align_down(address, LEAF_SPAN);
        if slot.load(Relaxed).is_null() {
            let leaf = metadata.allocate(size_of::<Leaf>(), NODE_ALIGN)? as *mut Leaf;
            let previous = Leaf::find(start.wrapping_sub(1)).or_else(|| Some(find_leaf_below(start)?.1));
            let link = previous.map_or(&FIRST_LEAF, |previous| &previous.next);
            (*leaf).start.set(start);
            (*leaf).next.store(link.load(Relaxed), Relaxed);
            // Link it into the list first, since another thread may use it as soon as it is in the tree.
            link.store(leaf, Release);
            slot.store(leaf, Release);
        }
    }
    Some(())
}

fn split_by_leaf(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let starts = (align_down(range.start, LEAF_SPAN)..range.end).step_by(LEAF_SPAN);
    starts.map(move |address| address.max(range.start)..(address + LEAF_SPAN).min(range.end))
}

/// Installs a leaf for every address in `range`. Returns `None` if out of memory.
pub fn ensure_leaves(range: Range<usize>) -> Option<()> {
    for piece in split_by_leaf(range).filter(|piece| Leaf::find(piece.start).is_none()) {
        install_leaf(&mut METADATA.lock(), piece.start)?;
    }
    Some(())
}

/// Discards the pages of tags and slab descriptors for `range`.
///
/// # Safety
/// `range` has leaves and contains no tag or slab, and no other thread can create one during the call.
pub unsafe fn discard_descriptors(range: Range<usize>) {
    for piece in split_by_leaf(mmap::align_inward(&range, SLAB_SIZE)) {
        let (first, last) = (piece.start, piece.end - 1);
        // SAFETY: the leaf exists, and no entry for `piece` is in use, so the entries may be reset to zero.
        unsafe {
            let leaf = Leaf::find_unchecked(first);
            let tags = &raw const *leaf.tag(first) as usize..(&raw const *leaf.tag(last)).add(1) as usize;
            // A piece that crosses the flat pagemap's boundary has descriptors in both tables, and keeps them.
            if flat_table::find_descriptor(first).is_some() == flat_table::find_descriptor(last).is_some()
                && let (Some(first), Some(last)) = (find_descriptor(first), find_descriptor(last))
            {
                let slabs = &raw const *first as usize..(&raw const *last).add(1) as usize;
                mmap::discard(mmap::align_inward(&slabs, mmap::page_size()));
            }
            mmap::discard(mmap::align_inward(&tags, mmap::page_size()));
        }
    }
}
