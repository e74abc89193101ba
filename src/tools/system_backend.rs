//! Forwards calls to another allocator in the process, so that this library only counts them.

use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

use jmalloc_format::counters::CallKind;

use super::call::record_failure;
use super::mode::Mode;
use crate::allocator::counters::Counters;
use crate::allocator::pagemap::{self, tag::State};
use crate::allocator::thread_heap::{Request, current_thread};
use crate::sys::symbols::{self, linked};

const NAMES: [&CStr; 6] =
    [c"malloc", c"free", c"calloc", c"realloc", c"posix_memalign", c"malloc_usable_size"];

/// An allocator's functions, in the order of `NAMES`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct MallocFunctions([*mut c_void; NAMES.len()]);

/// Written before `Mode::SystemBackend` is enabled, and read only afterwards.
static INSTALLED: [AtomicPtr<c_void>; NAMES.len()] = [const { AtomicPtr::new(core::ptr::null_mut()) }; _];

/// Set when an internal `malloc_usable_size(NULL)` call reaches this library.
static PROBE_RECEIVED: AtomicBool = AtomicBool::new(false);

/// Called by `malloc_usable_size(NULL)`.
#[inline(always)]
pub fn record_probe() {
    PROBE_RECEIVED.fetch_or(current_thread::is_internal_call(), Relaxed);
}

impl MallocFunctions {
    /// Looks up the functions with `dlsym(handle, ..)`. Returns `None` if any is missing.
    pub fn find(handle: *mut c_void) -> Option<Self> {
        Self(NAMES.map(|name| symbols::find_symbol(handle, name))).require_all()
    }

    /// Returns the process's global allocation functions, unless they are this library's.
    pub fn find_global() -> Option<Self> {
        current_thread::with_internal_allocations(|| {
            Self::find_linked()
                .or_else(|| Self::find(libc::RTLD_DEFAULT))
                .filter(|functions| !functions.are_defined_here())
        })
    }

    /// Returns the functions of a statically linked C library.
    fn find_linked() -> Option<Self> {
        Self([
            linked!("malloc"),
            linked!("free"),
            linked!("calloc"),
            linked!("realloc"),
            linked!("posix_memalign"),
            linked!("malloc_usable_size"),
        ])
        .require_all()
    }

    fn require_all(self) -> Option<Self> {
        self.0.iter().all(|function| !function.is_null()).then_some(self)
    }

    /// Returns whether calls to these functions reach this copy of the library. Comparing addresses would not
    /// work, since they may be PLT stubs.
    fn are_defined_here(&self) -> bool {
        // SAFETY: the last function is `malloc_usable_size`, which accepts null.
        unsafe { core::mem::transmute::<*mut c_void, unsafe extern "C" fn(usize) -> usize>(self.0[5])(0) };
        PROBE_RECEIVED.load(Relaxed)
    }

    /// Returns whether these functions belong to another copy of jmalloc.
    pub fn are_jmalloc(&self) -> bool {
        let get_module_base = |address: *const c_void| {
            let mut module = core::mem::MaybeUninit::<libc::Dl_info>::uninit();
            // SAFETY: `dladdr` fills `module` when it succeeds.
            unsafe {
                (libc::dladdr(address, module.as_mut_ptr()) != 0).then(|| module.assume_init().dli_fbase)
            }
        };
        // A failed `dlsym` allocates, so it is skipped if the functions are glibc's.
        get_module_base(self.0[0]) != get_module_base(libc::__errno_location as _)
            && !symbols::find_symbol(libc::RTLD_NEXT, c"jmalloc_verify_heap").is_null()
    }

    /// Makes these functions the backend for all later allocations.
    pub fn install(self) {
        for (slot, function) in INSTALLED.iter().zip(self.0) {
            slot.store(function, Relaxed);
        }
        Mode::SystemBackend.set_enabled(true);
    }
}

/// Returns the address of the process's global `malloc`, or `None` if it is a PLT stub in the executable.
pub fn find_global_malloc() -> Option<usize> {
    const RTLD_DL_SYMENT: c_int = 1;
    let address =
        current_thread::with_internal_allocations(|| symbols::find_symbol(libc::RTLD_DEFAULT, NAMES[0]));
    let (mut module, mut entry) = (core::mem::MaybeUninit::uninit(), core::ptr::null_mut());
    // SAFETY: `dladdr1` leaves `entry` null, or points it into a module's symbol table.
    let entry = unsafe {
        libc::dladdr1(address, module.as_mut_ptr(), &mut entry, RTLD_DL_SYMENT);
        entry.cast::<libc::Elf64_Sym>().as_ref()?
    };
    (entry.st_shndx != 0).then_some(address as usize)
}

/// Calls the installed function `NAMES[$index]`.
macro_rules! call {
    ($index:literal($($argument:expr => $type:ty),*) -> $result:ty) => {
        core::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> $result>(INSTALLED[$index].load(Relaxed))(
            $($argument),*
        )
    };
}

/// Returns whether `address` is outside jmalloc's heap, which may have served calls before `install`.
#[inline(always)]
pub fn may_own(address: usize) -> bool {
    pagemap::Leaf::find(address).is_none_or(|leaf| {
        pagemap::find_owner(address).is_none() && leaf.tag(address).get().state() != State::Mapped
    })
}

/// Returns a new block, or 0. The backend may count calls too, so it receives a call of the same `kind`.
///
/// # Safety
/// `Mode::SystemBackend` is enabled.
#[inline(always)]
pub unsafe fn allocate(Request { size, align, zeroed }: Request, kind: CallKind) -> usize {
    // SAFETY: the functions are installed, and have these signatures.
    unsafe {
        if zeroed {
            call!(2(size => usize, 1 => usize) -> usize)
        } else if kind == CallKind::Aligned {
            let mut block = 0;
            call!(4(&mut block => &mut usize, align.max(size_of::<usize>()) => usize, size => usize) -> c_int);
            block
        } else if kind == CallKind::Realloc {
            resize(0, size)
        } else {
            call!(0(size => usize) -> usize)
        }
    }
}

/// # Safety
/// `Mode::SystemBackend` is enabled, and `address` is 0 or a live block of it that is not accessed again.
#[inline(always)]
pub unsafe fn free(address: usize) {
    // From 2.42, glibc's `free` can allocate the thread's cache, and sets `errno` if that fails.
    // SAFETY: function 1 is the installed `free`, and `address` is 0 or one of its live blocks.
    crate::sys::errno::preserve(|| unsafe { call!(1(address => usize) -> ()) })
}

/// # Safety
/// The backend is installed, and `address` is 0 or a live block of it, which a success invalidates.
#[inline(always)]
pub unsafe fn resize(address: usize, size: usize) -> usize {
    // SAFETY: function 3 is the installed `realloc`, and `address` is 0 or one of its live blocks.
    unsafe { call!(3(address => usize, size => usize) -> usize) }
}

/// # Safety
/// `Mode::SystemBackend` is enabled, and `address` is a live block of it.
pub unsafe fn get_usable_size(address: usize) -> usize {
    // SAFETY: function 5 is the installed `malloc_usable_size`, and `address` is one of its live blocks.
    unsafe { call!(5(address => usize) -> usize) }
}

/// Counts a forwarded call by its requested size, and returns its result.
#[inline(always)]
fn record_result(counters: &Counters, kind: CallKind, size: usize, address: usize) -> usize {
    if address == 0 {
        return record_failure(counters, kind, libc::ENOMEM);
    }
    counters.record_forwarded(kind, size);
    address
}

/// # Safety
/// `Mode::SystemBackend` is enabled.
#[inline(always)]
pub unsafe fn forward_allocation(counters: &Counters, request: Request, kind: CallKind) -> usize {
    // SAFETY: the system backend is installed.
    record_result(counters, kind, request.size, unsafe { allocate(request, kind) })
}

/// # Safety
/// The backend is installed, and `address` is 0 or a live block of it, which a success invalidates.
#[inline(always)]
pub unsafe fn forward_realloc(counters: &Counters, address: usize, size: usize) -> usize {
    // SAFETY: `address` is 0 or the backend's, and after a success it is accessed only through the result.
    record_result(counters, CallKind::Realloc, size, unsafe { resize(address, size) })
}

/// # Safety
/// `Mode::SystemBackend` is enabled, and `address` is 0 or a live block of it that is not accessed again.
#[inline(always)]
pub unsafe fn forward_free(counters: &Counters, address: usize) {
    if address == 0 {
        counters.free_null().increment()
    } else {
        counters.record_forwarded(CallKind::Free, 1)
    }
    // SAFETY: `address` is 0 or a live block of the backend, and the caller does not access it again.
    unsafe { free(address) }
}
