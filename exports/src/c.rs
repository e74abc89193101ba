//! The C symbols.

use core::ffi::{CStr, c_int, c_long, c_void};

use allocator::CallCounts;
use allocator::api::{c, extensions, glibc, lifecycle, marking};

type Block = *mut c_void;

/// Exports each of the names as a function with the signature and body given.
macro_rules! export {
    ($([$($name:ident),+] $parameters:tt -> $result:ty = $body:expr;)+) => {$($(
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "jmalloc_entries")]
        #[allow(unused_unsafe)]
        pub unsafe extern "C" fn $name $parameters -> $result {
            // SAFETY: `$body` has the preconditions of the C function `$name`, which C callers must meet.
            unsafe { $body }
        }
    )+)+};
}
pub(crate) use export;

/// Exports the functions that change the heap, and lists their names for `dlopen` to redirect.
macro_rules! replace_glibc {
    ($([$($name:ident),+] $parameters:tt -> $result:ty = $body:expr;)+) => {
        pub const ALLOCATION_FUNCTIONS: &[&CStr] = &[$($(allocator::c_name!($name)),+),+];
        export! { $([$($name),+] $parameters -> $result = $body;)+ }
    };
}

replace_glibc! {
    [malloc, __libc_malloc](size: usize) -> Block = c::malloc(size);
    [free, cfree, __libc_free](block: Block) -> () = c::free(block);
    [free_sized](block: Block, size: usize) -> () = c::free_typed(block, 0, Some(size));
    [free_aligned_sized](block: Block, _align: usize, size: usize) -> () = c::free_typed(block, 0, Some(size));
    [calloc, __libc_calloc](count: usize, size: usize) -> Block = c::calloc(count, size);
    [realloc, __libc_realloc](block: Block, size: usize) -> Block = c::realloc(block, size);
    [reallocarray, __libc_reallocarray](block: Block, count: usize, size: usize) -> Block =
        c::reallocarray(block, count, size);
    [memalign, __libc_memalign](align: usize, size: usize) -> Block = c::memalign(align, size);
    [aligned_alloc](align: usize, size: usize) -> Block = c::aligned_alloc(align, size);
    [posix_memalign](result: *mut Block, align: usize, size: usize) -> c_int =
        c::posix_memalign(result, align, size);
    [valloc, __libc_valloc](size: usize) -> Block = c::valloc(size);
    [pvalloc, __libc_pvalloc](size: usize) -> Block = c::pvalloc(size);
    [malloc_usable_size](block: Block) -> usize = c::malloc_usable_size(block);

    [malloc_trim](pad: usize) -> c_int = glibc::malloc_trim(pad);
    [mallopt, __libc_mallopt](parameter: c_int, value: c_int) -> c_int = glibc::mallopt(parameter, value);
}

export! {
    [mallinfo, __libc_mallinfo]() -> libc::mallinfo = glibc::mallinfo();
    [mallinfo2]() -> libc::mallinfo2 = glibc::mallinfo2();
    [malloc_stats]() -> () = glibc::malloc_stats();
    [malloc_info](options: c_int, stream: *mut libc::FILE) -> c_int = glibc::malloc_info(options, stream);

    [jmalloc_process_counts]() -> CallCounts = extensions::process_counts();
    [jmalloc_thread_counts]() -> CallCounts = extensions::thread_counts();
    [jmalloc_print_report](format: c_int) -> () = extensions::print_report(format);
    [jmalloc_install_hooks](hooks: *const extensions::Hooks) -> c_int = extensions::install_hooks(hooks);
    [jmalloc_remove_hooks](hooks: *const extensions::Hooks) -> c_int = extensions::remove_hooks(hooks);
    [jmalloc_verify_heap]() -> c_int = extensions::verify_heap();
    [jmalloc_check_leaks]() -> c_long = marking::check_leaks();
    [jmalloc_gc_malloc](size: usize) -> Block = marking::gc_malloc(size);
    [jmalloc_gc_collect]() -> c_long = marking::gc_collect();

    [_exit, _Exit](status: c_int) -> () = lifecycle::exit_immediately(status);
}
