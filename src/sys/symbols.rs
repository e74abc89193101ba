//! Linkage queries, and lookup of libc's symbols in static and dynamic programs. The loader's functions may
//! allocate, so inside malloc they are called only with allocations marked as internal.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::{mem::MaybeUninit, slice};

use libc::{AT_PHDR, AT_PHNUM, Elf64_Phdr};
use once_cell::race::OnceBool;

use super::{errno, glibc, mmap};
use crate::util::align_down;

/// Returns the address of a symbol in a statically linked libc, where `dlsym` is unavailable, or null.
/// The reference is weak, so it links nothing in. The static library's build renames it to the real symbol,
/// which this library may also define.
macro_rules! linked {
    ($name:literal) => {{
        let address: *mut core::ffi::c_void;
        // SAFETY: the assembly only loads a word that it defines.
        unsafe {
            core::arch::asm!(
                concat!(".weak jmalloc_linked_", $name),
                concat!(".hidden jmalloc_linked_", $name),
                ".pushsection .data.rel.ro,\"aw\"",
                ".balign 8",
                concat!("2: .quad jmalloc_linked_", $name),
                ".popsection",
                $crate::sys::symbols::load_from_label!(),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            )
        };
        address
    }};
}

#[cfg(target_arch = "x86_64")]
macro_rules! load_from_label {
    () => {
        "mov {0}, [rip + 2b]"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! load_from_label {
    () => {
        "adrp {0}, 2b; ldr {0}, [{0}, :lo12:2b]"
    };
}

pub(crate) use {linked, load_from_label};

/// Returns the address at which this module is loaded.
#[inline(always)]
pub fn get_own_base() -> usize {
    unsafe extern "C" {
        static __ehdr_start: u8;
    }
    (&raw const __ehdr_start).addr()
}

pub fn get_program_headers() -> &'static [Elf64_Phdr] {
    // SAFETY: `AT_PHDR` and `AT_PHNUM` describe the program headers, which are never unmapped.
    unsafe { slice::from_raw_parts(glibc::getauxval(AT_PHDR) as _, glibc::getauxval(AT_PHNUM) as _) }
}

/// Whether the program is linked statically.
#[inline]
pub fn is_static() -> bool {
    static IS_STATIC: OnceBool = OnceBool::new();
    IS_STATIC.get_or_init(|| get_program_headers().iter().all(|segment| segment.p_type != libc::PT_INTERP))
}

/// Whether this code came from `libjmalloc.a`.
#[inline(always)]
pub fn is_from_archive() -> bool {
    !linked!("archive").is_null()
}

/// Calls `dlsym` and clears any error, so that the program's next `dlerror` does not report it.
pub fn find_symbol(handle: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: `handle` is `RTLD_DEFAULT` or `RTLD_NEXT`, and `name` is a C string.
    errno::preserve(|| unsafe {
        let address = libc::dlsym(handle, name.as_ptr());
        // The second `dlerror` call frees glibc's error record, whose dangling pointer would hide a leak.
        while address.is_null() && !libc::dlerror().is_null() {}
        address
    })
}

/// Prevents `dlclose` from unloading this module, because thread exit, `fork` and `exit` call into it.
pub fn pin_library() {
    type Dlopen = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
    let mut module = MaybeUninit::<libc::Dl_info>::uninit();
    let program_base = align_down(get_program_headers().as_ptr() as usize, mmap::page_size());
    // SAFETY: `dladdr` fills `module` when it succeeds, and `dlopen` has this type and loads nothing.
    unsafe {
        if libc::dladdr(pin_library as _, module.as_mut_ptr()) != 0
            && module.assume_init().dli_fbase as usize != program_base
        {
            // The linker warns about any reference to `dlopen` in a static program.
            let dlopen: Option<Dlopen> = core::mem::transmute(find_symbol(libc::RTLD_DEFAULT, c"dlopen"));
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            if let Some(dlopen) = dlopen {
                dlopen(module.assume_init().dli_fname, flags);
            }
        }
    }
}
