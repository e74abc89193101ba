//! Rust's global allocator.

use core::alloc::{GlobalAlloc, Layout};
use core::ffi::c_void;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jmalloc_format::counters::CallKind;

use super::c;
use crate::allocator::size_class::{EXTENT_ALIGNMENT, MIN_ALIGN};
use crate::allocator::thread_heap::Request;
use crate::runtime::{dispatch, init, lifecycle};
use crate::sys::symbols;

/// Serves a Rust program's allocations, without replacing C's malloc.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: jmalloc::Jmalloc = jmalloc::Jmalloc;
///
/// let before = jmalloc::thread_counts();
/// let boxed = std::hint::black_box(Box::new(1));
/// assert_eq!(jmalloc::thread_counts().malloc, before.malloc + 1);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Jmalloc;

/// Initializes on first use. There is no constructor, so merely depending on the crate has no effect.
#[inline]
fn ensure_initialized() {
    static IS_INITIALIZED: AtomicBool = AtomicBool::new(false);
    if !IS_INITIALIZED.load(Relaxed) && !IS_INITIALIZED.swap(true, Relaxed) {
        initialize();
    }
}

#[cold]
fn initialize() {
    init::init_config();
    symbols::pin_library();
    lifecycle::register_handlers(false);
}

#[inline(never)]
#[unsafe(link_section = "jmalloc_entries")]
fn allocate_slow(layout: Layout) -> *mut u8 {
    ensure_initialized();
    match layout.align() {
        ..=MIN_ALIGN => dispatch::malloc(pad_size(layout.size(), layout.align())) as *mut u8,
        align => c::aligned_alloc(align, layout.size()).cast(),
    }
}

/// The heap tracks which memory is already zero, so a large block's pages stay untouched.
#[inline(never)]
#[unsafe(link_section = "jmalloc_entries")]
fn allocate_zeroed_aligned(layout: Layout) -> *mut u8 {
    let request = Request { size: layout.size(), align: layout.align(), zeroed: true };
    if let Some(address) = dispatch::try_allocate(request, CallKind::Aligned) {
        return address as *mut u8;
    }
    let block = allocate_slow(layout);
    if !block.is_null() {
        // SAFETY: `block` is new, and holds at least `layout.size()` bytes.
        unsafe { block.write_bytes(0, layout.size()) };
    }
    block
}

/// # Safety
/// `block` is live and holds `old_size` bytes. After a success, it is accessed only through the result.
#[inline(never)]
#[unsafe(link_section = "jmalloc_entries")]
unsafe fn reallocate_aligned(block: *mut u8, old_size: usize, layout: Layout) -> *mut u8 {
    // SAFETY: the caller owns `block`, which does not overlap `new`, and both hold the bytes that are copied.
    unsafe {
        // Up to `EXTENT_ALIGNMENT`, a block whose size is a multiple of the alignment has that alignment.
        if layout.align() <= EXTENT_ALIGNMENT
            && let Some(address) = dispatch::try_realloc(block as usize, layout.pad_to_align().size())
        {
            return address as *mut u8;
        }
        let new = allocate_slow(layout);
        if !new.is_null() {
            new.copy_from_nonoverlapping(block, old_size.min(layout.size()));
            c::free(block.cast());
        }
        new
    }
}

/// The system backend may align a block only to its size, so the size is raised to `align`.
#[inline(always)]
fn pad_size(size: usize, align: usize) -> usize {
    size.max(align)
}

// SAFETY: the C functions return blocks of at least the requested size, aligned to 16 bytes or as requested.
unsafe impl GlobalAlloc for Jmalloc {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let cached = match layout.align() {
            ..=MIN_ALIGN => c::try_malloc(layout.size()),
            align => c::try_aligned_alloc(align, layout.size()),
        };
        cached.map_or_else(|| allocate_slow(layout), <*mut c_void>::cast)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ensure_initialized();
        if layout.align() <= MIN_ALIGN {
            return c::calloc(1, pad_size(layout.size(), layout.align())).cast();
        }
        allocate_zeroed_aligned(layout)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: `GlobalAlloc` requires that `block` is live, from this allocator, and not accessed again.
        unsafe { c::free(block.cast()) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: `GlobalAlloc` requires that `block` is live with `layout`, and that the new layout is valid.
        unsafe {
            match layout.align() {
                ..=MIN_ALIGN => c::realloc(block.cast(), pad_size(size, layout.align())).cast(),
                align => {
                    reallocate_aligned(block, layout.size(), Layout::from_size_align_unchecked(size, align))
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn realloc_preserves_alignment_in_every_tier() {
        for align in (0..=13).map(|log| 1 << log) {
            let layout = |size| Layout::from_size_align(size, align).unwrap();
            let sizes = (0..44).map(|step| 1.5f64.powi(step) as usize + step as usize);
            let mut old_size = 1;
            // SAFETY: each block is used within its layout, and only until it is resized or freed.
            unsafe {
                let mut block = Jmalloc.alloc(layout(old_size));
                *block = 7;
                for size in sizes.clone().chain(sizes.rev()) {
                    block = Jmalloc.realloc(block, layout(old_size), size);
                    let zeros = Jmalloc.alloc_zeroed(layout(size));
                    assert_eq!((block as usize % align, zeros as usize % align), (0, 0), "{size} at {align}");
                    assert_eq!((*block, *zeros, *zeros.add(size - 1)), (7, 0, 0), "{size} at {align}");
                    (*zeros, *zeros.add(size - 1), old_size) = (1, 1, size);
                    Jmalloc.dealloc(zeros, layout(size));
                }
                Jmalloc.dealloc(block, layout(old_size));
            }
        }
    }
}
