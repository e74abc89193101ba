//! The allocation functions of C and POSIX, as glibc defines them. Each tries the small-block fast path, and
//! otherwise jumps to `dispatch`.

use core::ffi::{c_int, c_void};

use jmalloc_format::counters::CallKind;

use crate::allocator::size_class::SizeClass;
use crate::allocator::thread_heap::fast_path;
use crate::runtime::dispatch;
use crate::sys::errno;
use crate::tools::call::Call;
use crate::tools::system_backend;

#[inline(always)]
pub fn try_malloc(size: usize) -> Option<*mut c_void> {
    Some(fast_path::allocate(SizeClass::from_size(size)?, CallKind::Malloc)? as _)
}

/// `align` is a power of two.
#[inline(always)]
pub fn try_aligned_alloc(align: usize, size: usize) -> Option<*mut c_void> {
    Some(fast_path::allocate(SizeClass::from_layout(size, align)?, CallKind::Aligned)? as _)
}

#[inline(always)]
pub fn malloc(size: usize) -> *mut c_void {
    try_malloc(size).unwrap_or_else(|| dispatch::malloc(size))
}

#[inline(always)]
pub fn calloc(count: usize, size: usize) -> *mut c_void {
    let total_size = Call::Calloc { count, size }.size();
    match SizeClass::from_size(total_size).and_then(|class| fast_path::allocate(class, CallKind::Calloc)) {
        // SAFETY: the block is new, and holds `total_size` bytes.
        Some(address) => unsafe { libc::memset(address as _, 0, total_size) },
        None => dispatch::calloc(count, size),
    }
}

/// # Safety
/// If `block` is a live block, it is not accessed after this call.
#[inline(always)]
pub unsafe fn free(block: *mut c_void) {
    // SAFETY: the caller does not access `block` again.
    unsafe { free_typed(block, 0, None) }
}

/// `flags` and `size` are those of the call's `AllocType`.
///
/// # Safety
/// If `block` is a live block, it is not accessed after this call.
#[inline(always)]
pub unsafe fn free_typed(block: *mut c_void, flags: u8, size: Option<usize>) {
    // SAFETY: the caller does not access `block` again, and a failed fast path changes nothing.
    unsafe {
        if !fast_path::free(block as usize) {
            dispatch::free(block as usize, flags, size);
        }
    }
}

/// # Safety
/// If the call succeeds, `block` is accessed only through the result.
#[inline(always)]
pub unsafe fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    /// Out of line, so that the other cases need no stack frame.
    #[inline(never)]
    #[unsafe(link_section = "jmalloc_entries")]
    unsafe extern "C" fn move_block(address: usize, size: usize) -> usize {
        // SAFETY: the caller of `realloc` owns the block, and a failed fast path changes nothing.
        unsafe { fast_path::realloc_small(address, size).unwrap_or_else(|| dispatch::realloc(address, size)) }
    }
    let result = match block as usize {
        0 => SizeClass::from_size(size).and_then(|class| fast_path::allocate(class, CallKind::Realloc)),
        address => fast_path::try_realloc_in_place(address, size).then_some(address),
    };
    // SAFETY: after a success, the caller accesses `block` only through the result.
    result.unwrap_or_else(|| unsafe { move_block(block as usize, size) }) as _
}

/// # Safety
/// If the call succeeds, `block` is accessed only through the result.
#[inline(always)]
pub unsafe fn reallocarray(block: *mut c_void, count: usize, size: usize) -> *mut c_void {
    let call = Call::Reallocarray { address: block as usize, count, size };
    // SAFETY: after a success, the caller accesses `block` only through the result.
    unsafe { dispatch::reallocarray(call, || realloc(block, call.size()) as usize) as _ }
}

#[inline(always)]
fn allocate_aligned(call: Call) -> *mut c_void {
    let cached = call.to_request().ok().and_then(|request| try_aligned_alloc(request.align, request.size));
    cached.unwrap_or_else(|| dispatch::allocate_aligned(call) as _)
}

#[inline(always)]
pub fn memalign(align: usize, size: usize) -> *mut c_void {
    allocate_aligned(Call::Memalign { align, size })
}

#[inline(always)]
pub fn aligned_alloc(align: usize, size: usize) -> *mut c_void {
    allocate_aligned(Call::AlignedAlloc { align, size })
}

#[inline(always)]
pub fn valloc(size: usize) -> *mut c_void {
    allocate_aligned(Call::Valloc { size })
}

#[inline(always)]
pub fn pvalloc(size: usize) -> *mut c_void {
    allocate_aligned(Call::Pvalloc { size })
}

/// # Safety
/// `result` is valid for writing a pointer.
#[inline(always)]
pub unsafe fn posix_memalign(result: *mut *mut c_void, align: usize, size: usize) -> c_int {
    let call = Call::PosixMemalign { align, size };
    if let Err(error) = call.to_request() {
        // The failure is still counted and traced.
        errno::preserve(|| dispatch::allocate_aligned(call));
        return error;
    }
    let block = allocate_aligned(call);
    if block.is_null() {
        return libc::ENOMEM;
    }
    // SAFETY: `result` is valid for writing.
    unsafe { result.write(block) };
    0
}

/// # Safety
/// `block` is null or a live block.
#[inline(always)]
pub unsafe fn malloc_usable_size(block: *mut c_void) -> usize {
    if block.is_null() {
        system_backend::record_probe();
        return 0;
    }
    // SAFETY: the block is live.
    unsafe { dispatch::get_usable_size(block as usize) }
}
