//! Classifies the heap's resident bytes by `MemoryCategory`, and writes the heap map.

use core::ops::Range;

use jmalloc_format::records::MemoryCategory::{self, *};
use jmalloc_format::records::{CATEGORY_COUNT, Record};

use super::stream::Stream;
use crate::allocator::arena::{self, ArenaState};
use crate::allocator::pagemap::tag::{State, Tag};
use crate::allocator::pagemap::{self, flat_table};
use crate::allocator::slab::Slab;
use crate::allocator::{large, metadata};
use crate::sys::mmap;
use crate::sys::residency::Residency;
use crate::tools::mode::{Mode, Modes};
use crate::tools::unwind::RecordSink;
use crate::util::{align_down, align_up};

struct HeapVisitor<'a> {
    stream: &'a mut Stream,
    records_all: bool,
    totals: [usize; CATEGORY_COUNT],
    /// A power of two. Ranges are split at its multiples.
    cell_size: usize,
    /// The current heap map cell, and its live, fragmented and purgeable bytes.
    cell_address: usize,
    cell_bytes: [u64; 3],
}

impl HeapVisitor<'_> {
    fn flush_cell(&mut self) {
        let (address, [live, fragmented, purgeable]) =
            (self.cell_address as u64, core::mem::take(&mut self.cell_bytes));
        if live | fragmented | purgeable != 0 {
            self.stream.define(&Record::HeapMapCell { address, live, fragmented, purgeable });
        }
    }

    /// Counts `bytes` of resident memory at or near `address`.
    fn add_resident(&mut self, address: usize, category: MemoryCategory, bytes: usize) {
        self.totals[category as usize] += bytes;
        let index = match category {
            Live | InternalFragmentation => 0,
            ExternalFragmentation => 1,
            Purgeable => 2,
            _ => return,
        };
        if align_down(address, self.cell_size) != self.cell_address {
            self.flush_cell();
            self.cell_address = align_down(address, self.cell_size);
        }
        self.cell_bytes[index] += bytes as u64;
    }

    /// Records that each live block in the slab or extent at `address` keeps `bytes` of free memory
    /// resident. `has_sample` is true if one of those blocks is sampled.
    fn add_fragmentation(&mut self, address: usize, bytes: usize, has_sample: bool) {
        if bytes > 0 && (has_sample || self.records_all) {
            self.stream.define(&Record::Fragmentation { address: address as u64, bytes: bytes as u64 });
        }
    }

    fn add_range(&mut self, residency: &mut Residency, kind: MemoryCategory, range: Range<usize>) -> usize {
        let (mut address, mut total) = (range.start, 0);
        while address < range.end {
            let next = range.end.min(align_up(address + 1, self.cell_size));
            let bytes = residency.count_resident_bytes(address..next);
            self.add_resident(address, kind, bytes);
            (address, total) = (next, total + bytes);
        }
        total
    }
}

/// Writes the heap map and the fragmentation records to `stream`, and returns the heap's resident bytes
/// in each category. Each arena is locked while it is visited.
pub fn visit_heap(stream: &mut Stream, cell_size: usize) -> [usize; CATEGORY_COUNT] {
    let (records_all, totals) = (Modes::load().has(Mode::Record), [0; _]);
    let mut visitor =
        HeapVisitor { stream, records_all, totals, cell_size, cell_address: 0, cell_bytes: [0; 3] };
    let mut add_mapping = |category, range: Range<usize>| {
        visitor.add_range(&mut Residency::new(range.clone()), category, range);
    };
    for range in pagemap::iterate_mappings() {
        add_mapping(Live, range);
    }
    for range in large::get_cached_ranges() {
        add_mapping(Purgeable, range);
    }
    for range in metadata::iterate_ranges().chain([flat_table::get_table_range()]) {
        add_mapping(Metadata, range);
    }
    for arena in arena::iter() {
        arena.with_locked_state(|state| visit_arena(state, &mut visitor));
    }
    visitor.flush_cell();
    visitor.totals
}

fn visit_arena(ArenaState { extents, .. }: &ArenaState, visitor: &mut HeapVisitor) {
    visitor.add_resident(0, Metadata, Residency::measure_range(extents.node_range()));
    let residency = &mut Residency::new(0..1 << 62);
    let is_live = |tag: &Tag| matches!(tag.state(), State::Live | State::HasHeadroom);
    let (mut walk, mut previous) = (extents.iterate_extents().peekable(), (0..0, Tag::NOTHING));
    while let Some((range, tag)) = walk.next() {
        if let Some(slab) = Slab::find(range.start) {
            visit_slab(slab, residency.count_resident_bytes(range.clone()), visitor);
        } else if is_live(&tag) {
            let end = range.start + tag.len();
            visitor.add_range(residency, Live, range.start..end);
            visitor.add_range(residency, InternalFragmentation, end..range.end);
        } else {
            // A free extent is purgeable except for the pages that it shares with a live block.
            let before = (is_live(&previous.1) && previous.0.end == range.start).then_some(&previous);
            let after = walk.peek().filter(|(block, tag)| is_live(tag) && block.start == range.end);
            let start =
                before.map_or(range.start, |_| align_up(range.start, mmap::page_size()).min(range.end));
            let end = after.map_or(range.end, |_| align_down(range.end, mmap::page_size()).max(start));
            visitor.add_range(residency, Purgeable, start..end);
            for (neighbour, edge) in [(before, range.start..start), (after, end..range.end)] {
                if let Some((block, tag)) = neighbour {
                    let bytes = visitor.add_range(residency, ExternalFragmentation, edge);
                    visitor.add_fragmentation(block.start, bytes, tag.is_sampled());
                }
            }
        }
        previous = (range, tag);
    }
}

fn visit_slab(slab: Slab, resident: usize, visitor: &mut HeapVisitor) {
    let (class, (live_count, has_sample)) = (slab.class(), slab.count_live());
    if live_count == 0 {
        return visitor.add_resident(slab.start, Purgeable, resident);
    }
    let live = resident.min(live_count * class.size());
    let fragmented = (resident - live).min((class.blocks_per_slab() - live_count) * class.size());
    visitor.add_resident(slab.start, Live, live);
    visitor.add_resident(slab.start, ExternalFragmentation, fragmented);
    visitor.add_resident(slab.start, InternalFragmentation, resident - live - fragmented);
    visitor.add_fragmentation(slab.start, fragmented / live_count, has_sample);
}
