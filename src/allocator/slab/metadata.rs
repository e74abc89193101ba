//! Allocates the metadata of slabs. Its length varies 30-fold with the size class, so it is packed into pages
//! that each hold one length.

use core::ptr::null_mut;

use super::scan;
use crate::allocator::metadata;
use crate::sys::mmap;
use crate::util::{KIB, align_down, align_up};

const PAGE_LEN: usize = 16 * KIB;
/// Slot lengths are multiples of this.
const SLOT_ALIGN: usize = 32;
const SLOT_LEN_COUNT: usize = 34;
const FIRST_SLOT_OFFSET: usize = 64;

#[repr(C)]
struct PageHeader {
    next: *mut PageHeader,
    previous: *mut PageHeader,
    /// A list of freed slots, linked through their first words.
    free_slot: usize,
    /// The first slot that has never been used.
    unused_slot: usize,
    allocated_count: usize,
}

impl PageHeader {
    /// The last `scan::WIDTH` bytes of the page are padding, because a scan can read past the last slot.
    fn is_full(&self, slot_len: usize) -> bool {
        self.free_slot == 0
            && self.unused_slot + slot_len + scan::WIDTH > (&raw const *self).addr() + PAGE_LEN
    }
}

/// A free page that lists purged pages, which cannot hold links themselves. It fits in 4 KiB.
struct PurgedPageList {
    next: *mut PurgedPageList,
    count: usize,
    pages: [usize; 510],
}

pub struct SlabMetadataAllocator {
    /// For each slot length, the pages that have a free slot.
    partial_pages: [*mut PageHeader; SLOT_LEN_COUNT],
    /// Empty pages that are still resident, linked through `next`.
    dirty_pages: *mut PageHeader,
    purged_pages: *mut PurgedPageList,
}

// SAFETY: the allocator owns the pages that its lists point to.
unsafe impl Send for SlabMetadataAllocator {}

impl SlabMetadataAllocator {
    pub const fn new() -> Self {
        Self { partial_pages: [null_mut(); _], dirty_pages: null_mut(), purged_pages: null_mut() }
    }

    pub fn allocate(&mut self, len: usize) -> Option<usize> {
        let slot_len = align_up(len, SLOT_ALIGN);
        // SAFETY: the lists hold only this allocator's pages, and a free slot holds the address of the next.
        unsafe {
            if self.partial_pages.get(slot_len / SLOT_ALIGN)?.is_null() {
                let page = self.allocate_page()? as *mut PageHeader;
                let (next, previous, unused_slot) = (null_mut(), null_mut(), page.addr() + FIRST_SLOT_OFFSET);
                page.write(PageHeader { next, previous, free_slot: 0, unused_slot, allocated_count: 0 });
                *self.partial_pages.get_mut(slot_len / SLOT_ALIGN)? = page;
            }
            let head = self.partial_pages.get_mut(slot_len / SLOT_ALIGN)?;
            let page = &mut **head;
            let mut slot = page.free_slot;
            if slot == 0 {
                slot = page.unused_slot;
                page.unused_slot += slot_len;
            } else {
                page.free_slot = (slot as *const usize).read();
            }
            page.allocated_count += 1;
            if page.is_full(slot_len) {
                unlink_page(head, page);
            }
            Some(slot)
        }
    }

    /// # Safety
    /// `allocate(len)` returned `slot`, and it is not accessed after this call.
    pub unsafe fn free(&mut self, slot: usize, len: usize) {
        let slot_len = align_up(len, SLOT_ALIGN);
        // SAFETY: `allocate` accepted this length, and the slot is in a page of this allocator.
        unsafe {
            let head = self.partial_pages.get_unchecked_mut(slot_len / SLOT_ALIGN);
            let page = &mut *(align_down(slot, PAGE_LEN) as *mut PageHeader);
            if page.is_full(slot_len) {
                (page.next, page.previous) = (*head, null_mut());
                if let Some(next) = page.next.as_mut() {
                    next.previous = page;
                }
                *head = page;
            }
            (slot as *mut usize).write(core::mem::replace(&mut page.free_slot, slot));
            page.allocated_count -= 1;
            if page.allocated_count == 0 {
                unlink_page(head, page);
                page.next = self.dirty_pages;
                self.dirty_pages = page;
            }
        }
    }

    fn allocate_page(&mut self) -> Option<usize> {
        // SAFETY: both lists hold only empty pages of this allocator.
        unsafe {
            if let Some(page) = self.dirty_pages.as_ref() {
                return Some(core::mem::replace(&mut self.dirty_pages, page.next).addr());
            }
            let Some(list) = self.purged_pages.as_mut() else {
                return metadata::allocate(PAGE_LEN, PAGE_LEN);
            };
            if list.count == 0 {
                return Some(core::mem::replace(&mut self.purged_pages, list.next).addr());
            }
            list.count -= 1;
            list.pages.get(list.count).copied()
        }
    }

    /// Returns the memory of the empty pages to the kernel, with one call for each contiguous run.
    #[inline(never)]
    pub fn purge(&mut self) {
        let mut run = 0..0;
        // SAFETY: both lists hold only empty pages of this allocator, and a page's link is read before it is purged.
        unsafe {
            while let Some(page) = self.dirty_pages.as_ref() {
                let page = core::mem::replace(&mut self.dirty_pages, page.next).addr();
                let Some(list) = self.purged_pages.as_mut().filter(|list| list.count < list.pages.len())
                else {
                    let list = page as *mut PurgedPageList;
                    ((*list).next, (*list).count) = (self.purged_pages, 0);
                    self.purged_pages = list;
                    continue;
                };
                list.pages[list.count] = page;
                list.count += 1;
                if page + PAGE_LEN != run.start && page != run.end {
                    mmap::discard(mmap::align_inward(&run, mmap::page_size()));
                    run = page..page;
                }
                run = run.start.min(page)..run.end.max(page + PAGE_LEN);
            }
            mmap::discard(mmap::align_inward(&run, mmap::page_size()));
        }
    }
}

/// # Safety
/// `page` is in the list that starts at `head`.
unsafe fn unlink_page(head: &mut *mut PageHeader, page: &mut PageHeader) {
    // SAFETY: its neighbours are other pages of the same list.
    unsafe {
        *page.previous.as_mut().map_or(head, |previous| &mut previous.next) = page.next;
        if let Some(next) = page.next.as_mut() {
            next.previous = page.previous;
        }
    }
}
