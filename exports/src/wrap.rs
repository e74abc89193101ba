//! The symbols that `-Wl,--wrap` and `jmalloc_override.h` call.

use core::ffi::{c_char, c_int, c_void};

use allocator::api::{c, wrap};

use crate::c::export;

type Block = *mut c_void;

macro_rules! export_wrappers {
    ($($wrapped:ident, $at:ident = $function:ident($($name:ident: $type:ty),+) -> $result:ty;)+) => {export! {$(
        [$wrapped]($($name: $type),+) -> $result = wrap::call(|| c::$function($($name),+));
        [$at](file: *const c_char, line: c_int, $($name: $type),+) -> $result =
            wrap::call_at(file, line, || c::$function($($name),+));
    )+}};
}

export_wrappers! {
    __wrap_malloc, jmalloc_malloc_at = malloc(size: usize) -> Block;
    __wrap_free, jmalloc_free_at = free(block: Block) -> ();
    __wrap_calloc, jmalloc_calloc_at = calloc(count: usize, size: usize) -> Block;
    __wrap_realloc, jmalloc_realloc_at = realloc(block: Block, size: usize) -> Block;
    __wrap_reallocarray, jmalloc_reallocarray_at = reallocarray(block: Block, count: usize, size: usize) -> Block;
    __wrap_memalign, jmalloc_memalign_at = memalign(align: usize, size: usize) -> Block;
    __wrap_aligned_alloc, jmalloc_aligned_alloc_at = aligned_alloc(align: usize, size: usize) -> Block;
    __wrap_posix_memalign, jmalloc_posix_memalign_at =
        posix_memalign(result: *mut Block, align: usize, size: usize) -> c_int;
    __wrap_valloc, jmalloc_valloc_at = valloc(size: usize) -> Block;
    __wrap_pvalloc, jmalloc_pvalloc_at = pvalloc(size: usize) -> Block;
}
