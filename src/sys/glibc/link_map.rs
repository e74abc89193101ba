//! Symbol lookup in the loader's list of modules. Unlike `dlsym`, it takes no lock, allocates nothing, keeps
//! the state of `dlerror`, and calls no function that another library could replace.

use core::ffi::{CStr, c_char, c_int};

use libc::Elf64_Sym;

use crate::sys::mutex::{Mutex, Rank, new_mutex};
use crate::sys::syscall;

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_SONAME: usize = 14;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const VERSYM_HIDDEN: u16 = 0x8000;
const STT_GNU_IFUNC: u8 = 10;

pub static IS_REDIRECTED: Mutex<bool> = new_mutex(Rank::SymbolRedirect, false);

/// The public start of glibc's `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    pub bias: usize,
    pub name: *const c_char,
    /// Tags and values, up to a tag of 0. Null in a static program.
    dynamic: *const [usize; 2],
    next: *const LinkMap,
}

/// The start of `struct r_debug`.
#[repr(C)]
struct LoaderState {
    version: c_int,
    first_module: *const LinkMap,
}

/// Iterates over the modules in search order. `dlclose` may unlink those that were loaded after start-up,
/// so callers stop at libc.
fn iterate_modules() -> impl Iterator<Item = &'static LinkMap> {
    unsafe extern "C" {
        static _r_debug: LoaderState;
    }
    // SAFETY: the loader links only valid entries, and those of the start-up modules are never freed.
    unsafe { core::iter::successors(_r_debug.first_module.as_ref(), |module| module.next.as_ref()) }
}

/// Returns `None` in a static program.
pub fn find_libc() -> Option<&'static LinkMap> {
    iterate_modules().find(|module| module.is_libc())
}

/// Returns the start-up library that is loaded at `base`, if it precedes libc in search order.
pub fn find_before_libc(base: usize) -> Option<&'static LinkMap> {
    iterate_modules().take_while(|module| !module.is_libc()).find(|module| module.bias == base)
}

impl LinkMap {
    /// Iterates over the modules that follow this one in search order, up to and including libc.
    pub fn iterate_successors(&'static self) -> impl Iterator<Item = &'static Self> {
        // SAFETY: a module that precedes libc is followed by a start-up module, which is never freed.
        let get_next = |module: &&Self| if module.is_libc() { None } else { unsafe { module.next.as_ref() } };
        core::iter::successors(Some(self), get_next).skip(1)
    }

    pub fn is_libc(&self) -> bool {
        self.get_value(DT_SONAME).is_some_and(|offset| self.has_string(offset, c"libc.so.6"))
    }

    #[inline(never)]
    fn get_value(&self, tag: usize) -> Option<usize> {
        let mut entry = self.dynamic;
        // SAFETY: `dynamic` is null or an array that ends with a tag of 0.
        unsafe {
            while let Some(&[entry_tag, value]) = entry.as_ref()
                && entry_tag != 0
            {
                if entry_tag == tag {
                    return Some(value);
                }
                entry = entry.add(1);
            }
        }
        None
    }

    /// The loader relocates the entry unless the dynamic section is read-only.
    fn get_table<T>(&self, tag: usize) -> Option<*const T> {
        let value = self.get_value(tag)?;
        Some(if value < self.bias { value + self.bias } else { value } as *const T)
    }

    /// Whether the string table has `expected` at `offset`.
    #[inline(never)]
    fn has_string(&self, offset: usize, expected: &CStr) -> bool {
        let Some(strings) = self.get_table::<u8>(DT_STRTAB) else { return false };
        // SAFETY: the comparison stops at the string's terminator. Volatile reads cannot become a call to `bcmp`.
        let read_byte = |index: usize| unsafe { strings.add(offset + index).read_volatile() };
        expected.to_bytes_with_nul().iter().enumerate().all(|(index, &byte)| read_byte(index) == byte)
    }

    #[inline(never)]
    pub fn find_symbol(&self, name: &CStr) -> Option<*const Elf64_Sym> {
        let (symbols, versions) = (self.get_table::<Elf64_Sym>(DT_SYMTAB)?, self.get_table::<u16>(DT_VERSYM));
        // SAFETY: the hash tables have their ELF layouts, and hold only indexes into the symbol table.
        unsafe {
            let is_match = |index: usize| {
                let symbol = &*symbols.add(index);
                symbol.st_shndx != 0
                    && versions.is_none_or(|versions| *versions.add(index) & VERSYM_HIDDEN == 0)
                    && self.has_string(symbol.st_name as usize, name)
            };
            let Some(table) = self.get_table::<u32>(DT_GNU_HASH) else {
                let symbol_count = *self.get_table::<u32>(DT_HASH)?.add(1) as usize;
                return (0..symbol_count).find(|&index| is_match(index)).map(|index| symbols.add(index));
            };
            let [bucket_count, first_index, bloom_words] =
                table.cast::<[u32; 3]>().read().map(|n| n as usize);
            let add_byte = |hash: u32, &byte: &u8| hash.wrapping_mul(33).wrapping_add(byte.into());
            let hash = name.to_bytes().iter().fold(5381, add_byte);
            let buckets = table.add(4 + 2 * bloom_words);
            let mut index = *buckets.add((hash as usize).checked_rem(bucket_count)?) as usize;
            loop {
                // The low bit of a chain entry ends the bucket. An empty bucket holds 0.
                let entry = *buckets.add(bucket_count + index.checked_sub(first_index)?);
                if entry | 1 == hash | 1 && is_match(index) {
                    return Some(symbols.add(index));
                }
                if entry & 1 != 0 {
                    return None;
                }
                index += 1;
            }
        }
    }

    /// Makes later lookups of `names` in this module return the definitions in `target`, if its symbol table can be
    /// made writable. References that are already bound do not change. Later calls do nothing.
    ///
    /// # Safety
    /// Each of `target`'s functions in `names` has the signature and contract of this module's.
    pub unsafe fn redirect_symbols_once(&self, names: &[&CStr], target: &Self) {
        let mut is_redirected = IS_REDIRECTED.lock();
        if !*is_redirected {
            let targets = names.iter().filter_map(|&name| Some((name, target.find_address(name)?)));
            // SAFETY: the lock excludes another update.
            unsafe { self.redirect_symbols(targets) };
            *is_redirected = true;
        }
    }

    /// # Safety
    /// Each address is a function with the named one's contract, and no other thread is in this call.
    unsafe fn redirect_symbols<'a>(&self, targets: impl Iterator<Item = (&'a CStr, usize)>) {
        // SAFETY: a library starts with its ELF header, and its first segment holds the headers and the symbols.
        let segments = unsafe {
            let header = &*(self.bias as *const libc::Elf64_Ehdr);
            let headers = (self.bias + header.e_phoff as usize) as *const libc::Elf64_Phdr;
            core::slice::from_raw_parts(headers, header.e_phnum.into())
        };
        let Some(segment) = segments.iter().find(|segment| segment.p_type == libc::PT_LOAD) else { return };
        let range = self.bias..self.bias + segment.p_memsz as usize;
        let protection =
            libc::PROT_READ | if segment.p_flags & libc::PF_X != 0 { libc::PROT_EXEC } else { 0 };
        // SAFETY: the segment keeps every permission that it had.
        let protect = |protection| unsafe { syscall!(SYS_mprotect, range.start, range.len(), protection) };
        if segment.p_flags & libc::PF_W != 0 || protect(protection | libc::PROT_WRITE).is_err() {
            return;
        }
        for (name, address) in targets {
            if let Some(symbol) = self.find_symbol(name).filter(|symbol| range.contains(&symbol.addr())) {
                let value = address.wrapping_sub(self.bias) as u64;
                // SAFETY: the symbol is writable now, and the loader reads its value with one aligned load.
                unsafe { (&raw mut (*symbol.cast_mut()).st_value).write_volatile(value) };
            }
        }
        let _ = protect(protection);
    }

    /// Returns the address of this module's function or variable `name`.
    pub fn find_address(&self, name: &CStr) -> Option<usize> {
        // SAFETY: `find_symbol` returns an entry of the symbol table. An IFUNC symbol is the address of a resolver,
        // and glibc's resolvers read the processor's features from the loader, not from their argument.
        unsafe {
            let symbol = &*self.find_symbol(name)?;
            let address = self.bias.wrapping_add(symbol.st_value as usize);
            if symbol.st_info & 0xf != STT_GNU_IFUNC {
                return Some(address);
            }
            Some(core::mem::transmute::<usize, extern "C" fn(u64) -> usize>(address)(0))
        }
    }
}
