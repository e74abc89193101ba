//! The root set: all memory outside the heap that the process has mapped and written. This covers data
//! segments, stacks and thread-local storage without enumerating them.

use core::ops::Range;

use bytemuck::Zeroable;
use jmalloc_format::diagnostics::ScanError;

use super::hidden_range::{self, HiddenRange};
use super::memory_reader::{PageFilter, Root};
use super::stacks::{self, Thread};
use crate::allocator::walk::{AllLocksGuard, HeapItem};
use crate::sys::collections::{MmapHashMap, MmapVec};
use crate::sys::glibc_private::thread_descriptor::{self, ThreadStack};
use crate::sys::procfs::{process, smaps};

#[derive(Clone, Copy, Zeroable)]
struct MappedRegion {
    root: Root,
    is_main_stack: bool,
}

fn select_page_filter(mapping: &smaps::Mapping, name: &[u8]) -> PageFilter {
    let is_shared_memory = [&b"/dev/zero"[..], b"/dev/shm/", b"/memfd:", b"/SYSV", b"[anon_shmem"]
        .iter()
        .any(|start| name.starts_with(start));
    match () {
        () if !mapping.is_shared && mapping.anonymous_bytes > 0 => PageFilter::Written,
        () if !mapping.is_shared || !mapping.is_writable => PageFilter::None,
        () if is_shared_memory => PageFilter::Resident,
        // Reading device memory can have side effects.
        () if name.starts_with(b"/dev/") || !name.starts_with(b"/") => PageFilter::None,
        () => PageFilter::FileBacked,
    }
}

pub struct Roots {
    pub regions: MmapVec<Root>,
    /// The live blocks outside slabs, sorted by address.
    pub large_blocks: MmapVec<HiddenRange>,
    /// True if part of the heap is not readable.
    pub has_protected_pages: bool,
}

impl Roots {
    /// If `skip_exited` is true, excludes the stacks of threads that are known to have exited.
    pub fn find<'a, T: Iterator<Item = Thread<'a>>>(
        heap_locks: &AllLocksGuard,
        threads: impl Fn() -> T,
        skip_exited: bool,
    ) -> Result<Self, ScanError> {
        let (mut regions, mut large_blocks, mut excluded) = (MmapVec::new(), MmapVec::new(), MmapVec::new());
        let mut has_capacity = true;
        smaps::for_each_mapping(|mapping, name| {
            let root = Root {
                range: HiddenRange::new(mapping.start..mapping.end),
                filter: select_page_filter(&mapping, name),
                is_readable: mapping.is_readable,
            };
            has_capacity &= regions.push(MappedRegion { root, is_main_stack: name == b"[stack]" }).is_some();
        })
        .ok_or(ScanError::NO_PROC)?;

        let mut exclude = |range: Range<usize>| {
            has_capacity &= range.is_empty() || excluded.push(HiddenRange::new(range)).is_some()
        };
        let mut has_all_blocks = true;
        heap_locks.for_each_internal_range(&mut exclude);
        crate::tools::tracking::shadow::iterate_chunks().for_each(&mut exclude);
        heap_locks.for_each_item(|heap_item| {
            if let HeapItem::Block(range) = heap_item {
                has_all_blocks &= large_blocks.push(HiddenRange::new(range.clone())).is_some();
                if crate::allocator::pagemap::find_owner(range.start).is_none() {
                    exclude(range);
                }
            }
        });
        threads().for_each(|thread| thread.descriptor.detect_layout());
        if skip_exited {
            let mut running = MmapHashMap::<()>::new();
            has_all_blocks &=
                threads().all(|thread| running.insert(thread.descriptor.0 as u64, ()).is_some());
            let exclude_if_exited = |stack: ThreadStack| {
                if running.get(stack.descriptor.0 as u64).is_none() {
                    for range in stacks::find_dead_ranges(&stack).unwrap_or_default() {
                        exclude(range);
                    }
                }
            };
            // SAFETY: `skip_exited` implies that other threads are suspended, so the stack lists are stable.
            unsafe { thread_descriptor::for_each_stack(exclude_if_exited) };
        }
        for thread in threads() {
            if let Some(index) = hidden_range::find_index(&regions, |region| region.root.range, thread.sp)
                && let MappedRegion { root, is_main_stack } = regions[index]
                && root.is_readable
                && let Some(unused) = thread.find_unused_stack(root.range.get(), is_main_stack)
            {
                exclude(unused);
            }
        }
        hidden_range::sort(&mut large_blocks);
        if skip_exited
            && let Some(main_stack) = regions.iter().find(|region| region.is_main_stack)
            && let Some(frames_end) = process::read_exited_main_stack_start()
        {
            exclude(main_stack.root.range.get().start..frames_end);
        }

        hidden_range::sort(&mut excluded);
        let mut roots = Self { regions: MmapVec::new(), large_blocks, has_protected_pages: false };
        if !has_capacity || !has_all_blocks {
            return Err(ScanError::NO_MEMORY);
        }
        roots.add_difference(&regions, &excluded).ok_or(ScanError::NO_MEMORY)?;
        Ok(roots)
    }

    /// Adds the parts of `regions` that are outside `excluded`. Both are sorted by start address.
    fn add_difference(&mut self, regions: &[MappedRegion], excluded: &[HiddenRange]) -> Option<()> {
        let mut excluded = excluded.iter().map(|range| range.get()).peekable();
        for &MappedRegion { root, .. } in regions {
            let Range { start: mut cursor, end } = root.range.get();
            while cursor < end {
                while excluded.next_if(|range| range.end <= cursor).is_some() {}
                let next = excluded.peek().filter(|range| range.start < end).cloned().unwrap_or(end..end);
                self.has_protected_pages |= !root.is_readable && !next.is_empty();
                if cursor < next.start && root.filter != PageFilter::None {
                    self.regions.push(Root { range: HiddenRange::new(cursor..next.start), ..root })?;
                }
                cursor = next.end;
            }
        }
        Some(())
    }
}
