//! Finds the loaded module that contains an address, without the loader's lock.

use core::ffi::{CStr, c_char};
use core::mem::MaybeUninit;

use bytemuck::Zeroable;
use libc::{Elf64_Ehdr, Elf64_Phdr};

use crate::sys::glibc::link_map::LinkMap;
use crate::sys::{glibc, mmap, symbols};
use crate::util::align_down;

/// `struct dl_find_object`.
#[repr(C)]
struct DlFindObject {
    flags: u64,
    start: usize,
    end: usize,
    link_map: *const LinkMap,
    eh_frame_hdr: usize,
    reserved: [u64; 7],
}

const NT_GNU_BUILD_ID: u32 = 3;

/// Returns the base address of the program's interpreter, or 0.
pub fn get_loader_base() -> usize {
    // SAFETY: getauxval only reads the auxiliary vector.
    unsafe { glibc::getauxval(libc::AT_BASE) as usize }
}

/// Valid while the module stays loaded, as it does while a thread has a frame in it.
#[derive(Clone, Copy, PartialEq, Zeroable)]
pub struct Module {
    pub start: usize,
    pub bias: usize,
    pub eh_frame_hdr: usize,
    name: usize,
}

impl Module {
    /// Does not call the loader in a static executable. There it calls `malloc` while its module table is
    /// partly initialised, and a lookup would crash.
    #[inline]
    pub fn containing(address: usize) -> Option<Self> {
        match symbols::is_static() {
            true => Self::from_executable().filter(|module| module.bytes_from(address).is_some()),
            false => Self::from_loader(address),
        }
    }

    #[cold]
    fn from_executable() -> Option<Self> {
        let module = Self { start: 0, bias: 0, eh_frame_hdr: 0, name: c"".as_ptr() as usize };
        let address_of = |kind| Some(module.filter_segments(kind).next()?.p_vaddr as usize);
        let start = align_down(module.segments().as_ptr() as usize, mmap::page_size());
        let bias = start.wrapping_sub(address_of(libc::PT_LOAD)?);
        let eh_frame_hdr = address_of(libc::PT_GNU_EH_FRAME).map_or(0, |address| bias.wrapping_add(address));
        Some(Self { start, bias, eh_frame_hdr, ..module })
    }

    #[inline]
    fn from_loader(address: usize) -> Option<Self> {
        let mut object = MaybeUninit::<DlFindObject>::uninit();
        // SAFETY: on success, `_dl_find_object` initialises the fields read here, with a valid `link_map`.
        unsafe {
            (glibc::_dl_find_object(address as _, object.as_mut_ptr().cast()) == 0).then(|| {
                let (object, link_map) = (object.as_ptr(), &*(*object.as_ptr()).link_map);
                let (start, eh_frame_hdr) = ((*object).start, (*object).eh_frame_hdr);
                Self { start, bias: link_map.bias, eh_frame_hdr, name: link_map.name as usize }
            })
        }
    }

    /// Returns the name that was passed to the loader, which is empty for the executable.
    #[inline]
    pub fn name(&self) -> &[u8] {
        // SAFETY: `name` points to a C string that is valid while the module is loaded.
        unsafe { CStr::from_ptr(self.name as *const c_char) }.to_bytes()
    }

    /// Returns `name`, except for a program that was run as an argument of the loader. The kernel then
    /// reports the loader as the executable, so this returns the program's path.
    pub fn path(&self) -> &[u8] {
        if !self.name().is_empty() || get_loader_base() != 0 || symbols::is_static() {
            return self.name();
        }
        // SAFETY: the loader sets `AT_EXECFN` to the program's path, as a C string.
        unsafe { CStr::from_ptr(glibc::getauxval(libc::AT_EXECFN) as _) }.to_bytes()
    }

    fn segments(&self) -> &[Elf64_Phdr] {
        if self.name().is_empty() {
            return symbols::get_program_headers();
        }
        // SAFETY: a shared library's first mapping starts with its ELF header and program headers.
        unsafe {
            let header = &*(self.start as *const Elf64_Ehdr);
            let count = if header.e_ident.starts_with(b"\x7fELF") { header.e_phnum.into() } else { 0 };
            let offset = if count > 0 { header.e_phoff as usize } else { 0 };
            core::slice::from_raw_parts((self.start + offset) as _, count)
        }
    }

    fn filter_segments(&self, kind: u32) -> impl Iterator<Item = &Elf64_Phdr> {
        self.segments().iter().filter(move |segment| segment.p_type == kind)
    }

    fn segment_bytes(&self, segment: &Elf64_Phdr) -> &'static [u8] {
        let start = self.bias.wrapping_add(segment.p_vaddr as usize);
        // SAFETY: callers pass only segments of this module that are loaded and readable.
        unsafe { core::slice::from_raw_parts(start as _, segment.p_memsz as _) }
    }

    /// Returns the bytes from `address` to the end of its segment.
    pub fn bytes_from(&self, address: usize) -> Option<&'static [u8]> {
        self.filter_segments(libc::PT_LOAD)
            .filter(|segment| segment.p_flags & libc::PF_R != 0)
            .map(|segment| self.segment_bytes(segment))
            .filter_map(|bytes| bytes.get(address.checked_sub(bytes.as_ptr() as usize)?..))
            .find(|tail| !tail.is_empty())
    }

    /// Returns the dynamic string table: the NUL-separated names of symbols and of needed libraries.
    fn dynamic_strings(&self) -> Option<&'static [u8]> {
        const DT_STRTAB: usize = 5;
        const DT_STRSZ: usize = 10;
        let dynamic = self.segment_bytes(self.filter_segments(libc::PT_DYNAMIC).next()?);
        let entries =
            dynamic.as_chunks().0.as_chunks().0.iter().map(|entry: &[_; 2]| entry.map(usize::from_ne_bytes));
        let get_value = |key| entries.clone().find(|&[tag, _]| tag == key).map(|[_, value]| value);
        // The loader has relocated `DT_STRTAB` to an absolute address in every module except the vDSO.
        self.bytes_from(get_value(DT_STRTAB)?)?.get(..get_value(DT_STRSZ)?)
    }

    /// Returns true if the module has C++ symbols but needs no C++ library, and so has its own operators.
    pub fn has_static_cxx_runtime(&self) -> bool {
        let Some(strings) = self.dynamic_strings() else { return false };
        let has_prefix =
            |prefix: &[u8]| strings.split(|&byte| byte == 0).any(|name| name.starts_with(prefix));
        has_prefix(b"_Z") && !has_prefix(b"libstdc++") && !has_prefix(b"libc++")
    }

    /// Returns the GNU build id, or an empty slice if there is none.
    pub fn build_id(&self) -> &'static [u8] {
        let find_in_segment = |segment: &Elf64_Phdr| {
            let (mut notes, align) = (self.segment_bytes(segment), (segment.p_align as usize).max(4));
            loop {
                let read_word =
                    |index: usize| Some(u32::from_ne_bytes(*notes.get(4 * index..)?.first_chunk()?));
                let start = (12 + read_word(0)? as usize).checked_next_multiple_of(align)?;
                let end = start + read_word(1)? as usize;
                if read_word(2)? == NT_GNU_BUILD_ID && notes.get(12..16)? == b"GNU\0" {
                    return notes.get(start..end);
                }
                notes = notes.get(end.checked_next_multiple_of(align)?..)?;
            }
        };
        self.filter_segments(libc::PT_NOTE).find_map(find_in_segment).unwrap_or_default()
    }
}
