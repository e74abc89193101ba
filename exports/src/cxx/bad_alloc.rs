//! Throws `std::bad_alloc` in a program whose statically linked C++ library has no function to do so.

use core::arch::naked_asm;
use core::ffi::{c_char, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// The class's `type_info` and vtable in the Itanium ABI. A handler matches the type by its name.
static TYPE_INFO: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; _];
static VTABLE: [AtomicUsize; 5] = [const { AtomicUsize::new(0) }; _];
/// An object points past its vtable's offset and `type_info`.
const VTABLE_HEADER_LEN: usize = 2 * size_of::<usize>();

/// The first two arguments of `__cxa_throw`, in two registers.
#[repr(C)]
pub struct Exception {
    object: *mut usize,
    type_info: *const c_void,
}

extern "C" fn destroy(_: *mut c_void) {}

extern "C" fn what(_: *const c_void) -> *const c_char {
    c"std::bad_alloc".as_ptr()
}

/// Returns a function that throws, if the program has the parts of the C++ library that every `catch` needs.
pub fn find_thrower() -> Option<*mut c_void> {
    let symbols = [
        weak_address!(__cxa_allocate_exception),
        weak_address!(__cxa_throw),
        weak_address!(_ZTVN10__cxxabiv120__si_class_type_infoE),
        weak_address!(_ZTISt9exception),
    ];
    (!symbols.contains(&0)).then_some(throw as *mut c_void)
}

extern "C" fn create_exception() -> Exception {
    let type_info = [
        weak_address!(_ZTVN10__cxxabiv120__si_class_type_infoE) + VTABLE_HEADER_LEN,
        c"St9bad_alloc".as_ptr().addr(),
        weak_address!(_ZTISt9exception),
    ];
    let [destroy, what] = [destroy as *const (), what as *const ()].map(<*const ()>::addr);
    let vtable = [0, TYPE_INFO.as_ptr().addr(), destroy, destroy, what];
    for (word, value) in TYPE_INFO.iter().zip(type_info).chain(VTABLE.iter().zip(vtable)) {
        word.store(value, Relaxed);
    }
    let allocate = weak_address!(__cxa_allocate_exception);
    // SAFETY: `find_thrower` has found `__cxa_allocate_exception`, which returns the size requested or terminates.
    unsafe {
        let allocate: extern "C" fn(usize) -> *mut usize = core::mem::transmute(allocate);
        let object = allocate(size_of::<usize>());
        object.write(VTABLE.as_ptr().addr() + VTABLE_HEADER_LEN);
        Exception { object, type_info: TYPE_INFO.as_ptr().cast() }
    }
}

#[unsafe(naked)]
unsafe extern "C" fn throw() {
    naked_asm!(".weak __cxa_throw", call_then_throw!(), create = sym create_exception)
}
