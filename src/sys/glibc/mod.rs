//! glibc's own definitions of the functions that an allocation may call.
//!
//! Another preloaded library can wrap any import, and its wrapper may allocate, which would re-enter the
//! allocator in mid-operation. So each function here is bound on first use to the definition in `libc.so.6`.
//! A static program has no such wrappers, and uses the linked function. `c_tests/interposition/imports.c`
//! lists the imports that remain.

pub mod link_map;

use core::ffi::{CStr, c_char, c_int, c_long, c_ulong, c_void};
use core::sync::atomic::Ordering::Relaxed;
// The loom models do not cover symbol binding.
#[cfg(not(all(test, loom)))]
pub use core::sync::atomic::AtomicPtr;
#[cfg(all(test, loom))]
pub use std::sync::atomic::AtomicPtr;

use libc::{pthread_key_t, pthread_mutex_t, pthread_mutexattr_t};

use self::link_map::LinkMap;

/// Stores in `slot` libc's definition of `name`, or else `linked`.
#[cold]
#[inline(never)]
pub fn bind(slot: &AtomicPtr<c_void>, name: &CStr, linked: *mut c_void) {
    static LIBC: AtomicPtr<LinkMap> = AtomicPtr::new(core::ptr::null_mut());
    // SAFETY: `LIBC` is null or libc's entry, which is never freed.
    let libc = unsafe { LIBC.load(Relaxed).as_ref() }.or_else(link_map::find_libc);
    if let Some(libc) = libc {
        LIBC.store(core::ptr::from_ref(libc).cast_mut(), Relaxed);
    }
    let address = libc.and_then(|libc| libc.find_address(name));
    slot.store(address.map_or(linked, |address| address as *mut c_void), Relaxed);
}

/// Converts an identifier to a C string at compile time.
#[macro_export]
#[doc(hidden)]
macro_rules! c_name {
    ($name:ident) => {
        const {
            match core::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            }
        }
    };
}

/// Defines each function as a call to libc's function of the same name. `$prefix` precedes the linked symbol.
#[macro_export]
#[doc(hidden)]
macro_rules! bind_to_libc {
    ($prefix:literal; $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)+) => {$(
        /// # Safety
        /// The arguments satisfy the contract of the C function.
        #[inline(always)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            use core::ffi::c_void;
            use $crate::{AtomicPtr, bind};
            unsafe extern "C" {
                #[link_name = concat!($prefix, stringify!($name))]
                fn linked($($argument: $type),*) -> $result;
            }
            static TARGET: AtomicPtr<c_void> = AtomicPtr::new(bind_and_call as *mut c_void);
            unsafe extern "C" fn bind_and_call($($argument: $type),*) -> $result {
                bind(&TARGET, $crate::c_name!($name), linked as *mut c_void);
                // SAFETY: the arguments are those of the interrupted call.
                unsafe { $name($($argument),*) }
            }
            let target = TARGET.load(core::sync::atomic::Ordering::Relaxed);
            // SAFETY: `TARGET` always holds a function with this signature and contract.
            unsafe {
                core::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> $result>(target)($($argument),*)
            }
        }
    )+};
}

type Handler = extern "C" fn();
type ModuleVisitor = unsafe extern "C" fn(*mut libc::dl_phdr_info, usize, *mut c_void) -> c_int;

bind_to_libc! {
    "";
    fn __errno_location() -> *mut c_int;
    fn __register_atfork(prepare: Handler, parent: Handler, child: Handler, module: *mut c_void) -> c_int;
    fn _dl_find_object(address: *mut c_void, result: *mut c_void) -> c_int;
    fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int;
    fn dl_iterate_phdr(visit: ModuleVisitor, context: *mut c_void) -> c_int;
    fn getauxval(key: c_ulong) -> c_ulong;
    fn pthread_key_create(key: *mut pthread_key_t, destructor: extern "C" fn(*mut c_void)) -> c_int;
    fn pthread_mutex_consistent(mutex: *mut pthread_mutex_t) -> c_int;
    fn pthread_mutex_init(mutex: *mut pthread_mutex_t, attributes: *const pthread_mutexattr_t) -> c_int;
    fn pthread_mutex_trylock(mutex: *mut pthread_mutex_t) -> c_int;
    fn pthread_mutex_unlock(mutex: *mut pthread_mutex_t) -> c_int;
    fn pthread_mutexattr_init(attributes: *mut pthread_mutexattr_t) -> c_int;
    fn pthread_mutexattr_setrobust(attributes: *mut pthread_mutexattr_t, robustness: c_int) -> c_int;
    fn pthread_self() -> libc::pthread_t;
    fn pthread_setcancelstate(state: c_int, old_state: *mut c_int) -> c_int;
    fn pthread_setspecific(key: pthread_key_t, value: *const c_void) -> c_int;
    fn sigaction(signal: c_int, action: *const libc::sigaction, old_action: *mut libc::sigaction) -> c_int;
    fn strerrordesc_np(error: c_int) -> *const c_char;
    fn sysconf(name: c_int) -> c_long;
}
