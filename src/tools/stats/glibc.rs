//! Heap statistics in the formats of glibc's `mallinfo2`, `malloc_stats` and `malloc_info`, as one arena.

use core::fmt::{self, Write};

use super::Footprint;
use crate::allocator::counters::Counters;
use crate::allocator::page_heap::purge_policy;
use crate::allocator::{arena, large};

pub fn get_mallinfo() -> libc::mallinfo2 {
    let Footprint { live, arenas, mappings, .. } = Footprint::collect(&Counters::new());
    let (arena, in_use) =
        (arenas.resident_bytes() + mappings.dirty_bytes, live.saturating_sub(mappings.active_bytes));
    libc::mallinfo2 {
        arena,
        ordblks: 0,
        smblks: 0,
        hblks: large::get_mapping_count(),
        hblkhd: mappings.active_bytes,
        usmblks: 0,
        fsmblks: 0,
        uordblks: in_use,
        fordblks: arena.saturating_sub(in_use),
        keepcost: arenas.dirty_bytes + arenas.fragment_bytes + mappings.dirty_bytes,
    }
}

pub fn write_stats(out: &mut impl Write) -> fmt::Result {
    let (info, (max_count, max_bytes)) = (get_mallinfo(), large::get_peak());
    let mut write_section = |title, system: usize, in_use: usize| {
        writeln!(out, "{title}:\nsystem bytes     = {system:>10}\nin use bytes     = {in_use:>10}")
    };
    write_section("Arena 0", info.arena, info.uordblks)?;
    write_section("Total (incl. mmap)", info.arena + info.hblkhd, info.uordblks + info.hblkhd)?;
    writeln!(out, "max mmap regions = {max_count:>10}\nmax mmap bytes   = {max_bytes:>10}")
}

/// Free blocks of similar sizes: one `<size>` or `<unsorted>` element.
#[derive(Clone, Copy, Default)]
struct SizeBucket {
    min_size: usize,
    max_size: usize,
    total_bytes: usize,
    count: usize,
}

impl SizeBucket {
    fn add(&mut self, size: usize, count: usize) {
        if size > 0 && count > 0 {
            self.min_size = if self.count == 0 { size } else { self.min_size.min(size) };
            self.max_size = self.max_size.max(size);
            self.total_bytes += size * count;
            self.count += count;
        }
    }

    fn write(&self, out: &mut impl Write, element: &str) -> fmt::Result {
        let Self { min_size: from, max_size: to, total_bytes: total, count } = *self;
        if count == 0 {
            return Ok(());
        }
        writeln!(out, r#"  <{element} from="{from}" to="{to}" total="{total}" count="{count}"/>"#)
    }
}

/// `<size>` counts the arenas' free blocks and dirty extents by powers of two, and `<unsorted>` the cached mappings.
pub fn write_xml(out: &mut impl Write) -> fmt::Result {
    let (mut buckets, mut unsorted) = ([SizeBucket::default(); usize::BITS as usize], SizeBucket::default());
    for arena in arena::iter() {
        arena.with_locked_state(|state| {
            let blocks = state.slabs.count_free_blocks().map(|(class, count)| (class.size(), count));
            for (size, count) in blocks.chain(state.extents.iterate_dirty_lengths().map(|len| (len, 1))) {
                buckets[(size | 1).ilog2() as usize].add(size, count);
            }
        });
    }
    for range in large::get_cached_ranges() {
        unsorted.add(range.len(), 1);
    }
    let (info, mapped) = (get_mallinfo(), Footprint::collect(&Counters::new()).arenas_mapped);
    let free_count = unsorted.count + buckets.iter().map(|bucket| bucket.count).sum::<usize>();
    let peak = purge_policy::get_peak_resident_bytes().max(info.arena);

    writeln!(out, "<malloc version=\"1\">\n<heap nr=\"0\">\n<sizes>")?;
    buckets.iter().try_for_each(|bucket| bucket.write(out, "size"))?;
    unsorted.write(out, "unsorted")?;
    writeln!(out, "</sizes>")?;
    for element in ["heap", "malloc"] {
        writeln!(out, r#"<total type="fast" count="0" size="0"/>"#)?;
        writeln!(out, r#"<total type="rest" count="{free_count}" size="{}"/>"#, info.fordblks)?;
        if element == "malloc" {
            writeln!(out, r#"<total type="mmap" count="{}" size="{}"/>"#, info.hblks, info.hblkhd)?;
        }
        writeln!(out, r#"<system type="current" size="{}"/>"#, info.arena)?;
        writeln!(out, r#"<system type="max" size="{peak}"/>"#)?;
        writeln!(out, r#"<aspace type="total" size="{mapped}"/>"#)?;
        writeln!(out, r#"<aspace type="mprotect" size="{mapped}"/>"#)?;
        writeln!(out, "</{element}>")?;
    }
    Ok(())
}
