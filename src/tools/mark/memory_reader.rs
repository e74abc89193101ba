//! Reads memory through the kernel, so that protected, unmapped or truncated pages cause no fault, and pages
//! that were never written are not faulted in.

use core::ops::Range;

use bytemuck::Zeroable;
use jmalloc_format::diagnostics::ScanError;

use super::hidden_range::HiddenRange;
use crate::sys::{self, internal_mapping, mmap, syscall};
use crate::sys::{collections::MmapArray, file::OwnedFd, residency::Residency};
use crate::util::{KIB, align_up};

const WORD_SIZE: usize = size_of::<usize>();
const BUFFER_WORDS: usize = 32 * KIB / WORD_SIZE;
const WINDOW_PAGES: usize = 4096;

/// Bits of an entry in `pagemap`.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const SHARED: u64 = 1 << 61;
const GUARD: u64 = 1 << 58;

/// Selects the pages of a root that can hold a pointer.
#[derive(Clone, Copy, PartialEq, Zeroable)]
#[repr(u8)]
pub enum PageFilter {
    None,
    /// The written pages of a private mapping.
    Written,
    /// The resident pages of shared memory.
    Resident,
    /// All pages, up to the end of the file.
    FileBacked,
}

#[derive(Clone, Copy, Zeroable)]
pub struct Root {
    pub range: HiddenRange,
    pub filter: PageFilter,
    pub is_readable: bool,
}

/// `mem_file` and `pagemap` are `None` if they cannot be opened, as after a change of user id.
pub struct MemoryReader {
    mem_file: Option<OwnedFd>,
    pagemap: Option<OwnedFd>,
    buffer: MmapArray<usize>,
    entries: MmapArray<u64>,
}

impl MemoryReader {
    pub fn open() -> Result<Self, ScanError> {
        let [mem_file, pagemap] =
            [&b"/proc/thread-self/mem\0"[..], b"/proc/thread-self/pagemap\0"].map(OwnedFd::open_read_only);
        let mut reader = Self { mem_file, pagemap, buffer: MmapArray::new(), entries: MmapArray::new() };
        reader.buffer.reserve(BUFFER_WORDS).ok_or(ScanError::NO_MEMORY)?;
        reader.entries.reserve(WINDOW_PAGES).ok_or(ScanError::NO_MEMORY)?;
        let probe = reader.entries.get_mapping_range().start;
        let is_readable = !reader.read_words(probe..probe + WORD_SIZE).is_empty();
        if is_readable { Ok(reader) } else { Err(ScanError::UNREADABLE) }
    }

    /// Returns the longest prefix of `range` that is readable and fits in the buffer.
    fn read_words(&mut self, range: Range<usize>) -> &[usize] {
        let buffer = &mut self.buffer[..BUFFER_WORDS.min(range.len() / WORD_SIZE)];
        let len = match &self.mem_file {
            Some(file) => file.read_at(range.start, buffer),
            None => {
                let [local, remote] =
                    [buffer.as_mut_ptr() as usize, range.start].map(|start| [start, size_of_val(buffer)]);
                let thread_id = sys::get_thread_id();
                // SAFETY: the kernel writes only the memory that `local` describes, which is `buffer`.
                unsafe {
                    syscall!(SYS_process_vm_readv, thread_id, &raw const local, 1, &raw const remote, 1, 0)
                }
                .ok()
            }
        };
        &buffer[..len.unwrap_or(0) / WORD_SIZE]
    }

    /// For `count` pages from page number `first`, sets `entries` to 1 if `filter` selects the page, else 0.
    fn select_pages(&mut self, filter: PageFilter, first: usize, count: usize) {
        let (entries, page) = (&mut self.entries[..count], mmap::page_size());
        let pagemap = self.pagemap.as_ref().filter(|_| filter == PageFilter::Written);
        let bytes_read = pagemap.and_then(|file| file.read_at(first * size_of::<u64>(), entries));
        if bytes_read == Some(size_of_val(entries)) {
            let is_private = |entry: u64| entry & (PRESENT | SWAPPED) != 0 && entry & (SHARED | GUARD) == 0;
            entries.iter_mut().for_each(|entry| *entry = is_private(*entry).into());
        } else if filter == PageFilter::Resident {
            let mut residency = Residency::new(first * page..(first + count) * page);
            for (index, entry) in (first..).zip(entries) {
                *entry = residency.count_resident_bytes(index * page..index * page + 1) as u64;
            }
        } else {
            entries.fill(1);
        }
    }

    /// Calls `visit` with successive slices of the words of `root`, skipping the library's internal mappings.
    pub fn scan(&mut self, root: Root, mut visit: impl FnMut(&[usize])) -> Result<(), ScanError> {
        let (range, page) = (root.range.get(), mmap::page_size());
        let (mut cursor, end, mut result) = (align_up(range.start, WORD_SIZE), range.end, Ok(()));
        while cursor + WORD_SIZE <= end {
            let (first, count) = (cursor / page, (end.div_ceil(page) - cursor / page).min(WINDOW_PAGES));
            self.select_pages(root.filter, first, count);
            while cursor + WORD_SIZE <= end.min((first + count) * page) {
                let rest = &self.entries[cursor / page - first..count];
                let skipped = rest.iter().take_while(|&&entry| entry == 0).count();
                let max_pages = BUFFER_WORDS * WORD_SIZE / page + 1;
                let run_pages = rest.iter().take(max_pages).take_while(|&&entry| entry != 0).count();
                if skipped > 0 {
                    cursor = (cursor / page + skipped) * page;
                    continue;
                }
                match self.read_words(cursor..end.min((cursor / page + run_pages) * page)) {
                    [] if root.filter == PageFilter::FileBacked => return result,
                    [] => {
                        result = if root.is_readable { result } else { Err(ScanError::UNREADABLE) };
                        cursor = align_up(cursor + 1, page);
                    }
                    words => {
                        let end = cursor + size_of_val(words);
                        let internal = internal_mapping::find_first(cursor, words).unwrap_or(end..end);
                        visit(&words[..(internal.start - cursor) / WORD_SIZE]);
                        cursor = internal.end;
                    }
                }
            }
        }
        result
    }
}
