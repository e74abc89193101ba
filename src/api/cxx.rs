//! What C++'s `operator new` needs beyond malloc.
//!
//! An exception must not pass through a Rust frame, so nothing here calls a new-handler or
//! throws. These functions return the function to call next, and the assembly in `exports` calls it.

use core::ffi::{CStr, c_void};
use core::mem::MaybeUninit;

use jmalloc_format::counters::CallKind;

use super::c;
use crate::allocator::thread_heap::current_thread;
use crate::runtime::dispatch;
use crate::sys::text::fatal;
pub use crate::tools::alloc_type::{AllocType, TRACK_ALLOC_TYPE};
use crate::tools::mode::{Mode, Modes};
use crate::tools::{fault_injection, heap_check, unwind};

/// The result of one allocation attempt, returned in two registers.
#[repr(C)]
pub struct Attempt {
    pub block: *mut c_void,
    /// The function to call if `block` is null, such as the new-handler or one that throws `std::bad_alloc`.
    pub next_function: *mut c_void,
}

#[inline(always)]
pub fn try_new(size: usize) -> Option<*mut c_void> {
    c::try_malloc(size)
}

/// `align` is a power of two, as the standard requires.
#[inline(always)]
pub fn try_new_aligned(size: usize, align: usize) -> Option<*mut c_void> {
    c::try_aligned_alloc(align, size)
}

/// `align` is 0 for the overloads of `new` that have no alignment parameter.
#[inline(always)]
pub fn new_or_null(size: usize, align: usize) -> *mut c_void {
    AllocType::add(AllocType::OPERATOR | if align == 0 { 0 } else { AllocType::ALIGNED }, None);
    if align == 0 { dispatch::malloc(size) as _ } else { c::aligned_alloc(align, size) }
}

/// Removes a failed `new` from the counters, because it is about to be retried.
#[cold]
fn retract_failure(align: usize) {
    let kind = if align == 0 { CallKind::Malloc } else { CallKind::Aligned };
    dispatch::with_heap(|heap| heap.counters().retract_failure(kind));
}

/// Retracts a failure that the program has not seen yet. An injected failure then repeats on the retry.
#[cold]
pub fn postpone_failure(align: usize) {
    retract_failure(align);
    fault_injection::expect_retry();
}

/// Prepares for another attempt after the new-handler has returned.
#[cold]
pub fn prepare_retry(align: usize) {
    AllocType::add(AllocType::ANY, None);
    retract_failure(align);
}

#[cold]
pub fn report_missing_runtime(size: usize) -> ! {
    fatal(format_args!("operator new({size}): out of memory, and no C++ library to throw std::bad_alloc"))
}

/// Enables the heap checker's `new`/`delete` mismatch detection, unless the program replaces an operator.
/// Each of `names` is a sequence of NUL-terminated symbol names.
#[inline(always)]
pub fn init_mismatch_check(names: [&str; 3]) {
    #[inline(never)]
    fn are_defined_here(names: [&str; 3]) -> bool {
        // SAFETY: each `name` is NUL-terminated.
        let resolve = |name: &str| unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr().cast()) } as usize;
        let names = names.iter().flat_map(|names| names.split_inclusive('\0'));
        unwind::get_library_address().is_some() && names.map(resolve).all(unwind::is_in_own_module)
    }
    if Modes::load().has(Mode::Check) {
        heap_check::CHECK_ALLOC_TYPE.store(are_defined_here(names), core::sync::atomic::Ordering::Relaxed);
    }
}

/// Returns the C++ library's function `name`, or null. A plug-in's copy is not in the global scope, so
/// the dependencies of the module that contains the address `caller` are searched too.
pub fn find_runtime_symbol(name: &CStr, caller: usize) -> *mut c_void {
    // SAFETY: the names are C strings, `dladdr` fills `module` when it succeeds, and the module
    // stays loaded while its code is running.
    current_thread::with_internal_allocations(|| unsafe {
        let mut found = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
        let mut module = MaybeUninit::uninit();
        if found.is_null() && libc::dladdr(caller as *const c_void, module.as_mut_ptr()) != 0 {
            let handle = libc::dlopen(module.assume_init().dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if !handle.is_null() {
                found = libc::dlsym(handle, name.as_ptr());
                libc::dlclose(handle);
            }
        }
        found
    })
}
