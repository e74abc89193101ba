//! Functions that are exported only to prepare for, or to choose, the next definition. Each calls the function of
//! the same name that the program would otherwise have called, so it works beside any other wrapper.

use core::ffi::{CStr, c_int};
use core::sync::atomic::Ordering::Relaxed;

use crate::allocator::page_heap::address_limit;
use crate::runtime::dispatch;
use crate::sys::glibc::link_map::{self, LinkMap};
use crate::sys::{errno, symbols, text::fatal};
use crate::tools::{heap_check, mode::Mode};
use crate::util::RelaxedUsize;

fn find_own_module() -> Option<&'static LinkMap> {
    link_map::find_before_libc(symbols::get_own_base())
}

/// A function's definition in the modules that follow this library, cached after the first lookup.
pub struct NextFunction {
    name: &'static CStr,
    /// Another allocator's `strdup` would return a block that our `free` rejects.
    skips_allocators: bool,
    address: RelaxedUsize,
}

impl NextFunction {
    pub const fn new(name: &'static CStr, skips_allocators: bool) -> Self {
        Self { name, skips_allocators, address: RelaxedUsize::new(0) }
    }

    #[inline(always)]
    pub fn get_address(&self) -> usize {
        if self.address.get() == 0 {
            self.address.set(self.resolve());
        }
        self.address.get()
    }

    #[cold]
    #[inline(never)]
    fn resolve(&self) -> usize {
        let is_allocator = |module: &LinkMap| !module.is_libc() && module.find_symbol(c"malloc").is_some();
        let is_eligible = |module: &&LinkMap| !(self.skips_allocators && is_allocator(module));
        let address = find_own_module().and_then(|own| {
            own.iterate_successors().filter(is_eligible).find_map(|module| module.find_address(self.name))
        });
        address.or_else(|| link_map::find_libc()?.find_address(self.name)).unwrap_or_else(|| {
            fatal(format_args!("no library defines {}", self.name.to_str().unwrap_or("a function")))
        })
    }
}

/// Calls `mlockall`. Free memory counts against `RLIMIT_MEMLOCK`, so on `ENOMEM` it trims the heap and retries.
pub fn lock_all_memory(mlockall: impl Fn() -> c_int) -> c_int {
    let saved_errno = errno::get();
    let mut result = mlockall();
    if result != 0 && errno::get() == libc::ENOMEM {
        dispatch::with_heap(|heap| heap.trim());
        errno::set(saved_errno);
        result = mlockall();
    }
    address_limit::refresh_locked_limit();
    result
}

/// Reloads the address-space limit if `resource` affects it, and returns `result` unchanged.
pub fn refresh_limit(resource: u32, result: c_int) -> c_int {
    if resource == libc::RLIMIT_AS || resource == libc::RLIMIT_DATA {
        address_limit::refresh();
    }
    result
}

/// Prepares for `dlopen`. A module that is loaded with `RTLD_DEEPBIND` finds libc's `free` before ours, as does
/// `dlsym` on any handle, although libc's own calls to `malloc` reach this library. So libc's symbol for each of
/// `names` is redirected to this library's function.
pub fn prepare_for_dlopen(flags: c_int, names: &[&CStr]) {
    // Such a module also binds to the C++ library's operators, which appear here as `malloc` and `free`.
    heap_check::CHECK_ALLOC_TYPE.fetch_and(flags & libc::RTLD_DEEPBIND == 0, Relaxed);
    if dispatch::refresh_thread_state().has(Mode::SystemBackend) {
        return;
    }
    if let (Some(own), Some(libc)) = (find_own_module(), link_map::find_libc()) {
        // SAFETY: our functions have the contracts of libc's.
        unsafe { libc.redirect_symbols_once(names, own) };
    }
}
