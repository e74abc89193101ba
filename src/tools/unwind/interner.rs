//! Assigns an id to each module, code location and stack that a thread unwinds.

use core::ops::Range;

use bytemuck::Zeroable;
use jmalloc_format::records::Record;

use super::modules::{Module, get_loader_base};
use super::rule::{Context, Rule};
use crate::sys::collections::{MmapArray, MmapHashMap};
use crate::sys::file::{self, PATH_MAX};
use crate::sys::procfs::process;
use crate::util::{FixedString, RelaxedUsize};

/// The stack table is cleared at this size. A stack that recurs afterwards gets a new id.
const MAX_STACKS: usize = 1 << 20;

const LOADER_BIT: u8 = 63;

/// Counts the dynamic loader's allocations. The loader allocates before it maps a module, so if every
/// call is captured, this changes before a module's addresses are reused. 0 if tracking is disabled.
static LOAD_EPOCH: RelaxedUsize = RelaxedUsize::new(0);

/// Enables `LOAD_EPOCH`. Requires that the dynamic loader calls this allocator.
pub fn enable_load_tracking() {
    LOAD_EPOCH.set(usize::from(get_loader_base() != 0));
}

#[derive(Clone, Copy, Zeroable)]
pub struct Location {
    pub rule: Rule,
    /// The location is in one of the allocator's entry points.
    pub is_entry: bool,
    /// One plus its module's bit index in a module mask, or 0 if the module cannot be unloaded.
    module_bit: u8,
    pub id: u32,
}

impl Location {
    #[inline(always)]
    pub fn module_mask(&self) -> u64 {
        u64::from(self.module_bit != 0) << (self.module_bit.wrapping_sub(1) % 64)
    }
}

#[derive(Clone, Copy, Zeroable)]
struct ModuleInfo {
    module: Module,
    /// A hash of the name and build id. Another module can reuse the addresses and the name's allocation.
    fingerprint: u64,
    /// The address and length.
    build_id: (usize, usize),
    id: u32,
}

impl ModuleInfo {
    /// Requires that some module is loaded at `self.module`.
    #[inline]
    fn compute_fingerprint(&self) -> u64 {
        // SAFETY: a build id is in its module's first pages, which are readable for any module loaded there.
        let build_id = unsafe { core::slice::from_raw_parts(self.build_id.0 as *const u8, self.build_id.1) };
        let mix = |hash: u64, word: u64| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        [self.module.name(), build_id].iter().fold(0, |hash, bytes| {
            let (words, rest) = bytes.as_chunks();
            let hash = words.iter().map(|&word| u64::from_ne_bytes(word)).fold(hash, mix);
            mix(hash, rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)))
        })
    }

    #[inline]
    fn is_loaded(&self) -> bool {
        Module::containing(self.module.start) == Some(self.module)
            && self.compute_fingerprint() == self.fingerprint
    }
}

/// Receives the definition of each id when it is assigned.
pub trait RecordSink {
    fn define(&mut self, definition: &Record);
}

pub struct FrameInterner {
    locations: MmapHashMap<Location>,
    stacks: MmapHashMap<u32>,
    modules: MmapArray<ModuleInfo>,
    module_count: usize,
    /// The mask of the modules that were validated while `LOAD_EPOCH` was `validated_epoch`.
    validated_mask: u64,
    validated_epoch: usize,
    last_module_id: u32,
    last_location_id: u32,
    last_stack_id: u32,
    context: Context,
    path: FixedString<PATH_MAX>,
}

/// Returns the address range of the `jmalloc_entries` section, which holds the entry points.
pub fn entry_code_range() -> Range<usize> {
    unsafe extern "C" {
        static __start_jmalloc_entries: u8;
        static __stop_jmalloc_entries: u8;
    }
    &raw const __start_jmalloc_entries as usize..&raw const __stop_jmalloc_entries as usize
}

// Without hidden visibility, every copy of the library in a process could bind to the first copy's symbols.
core::arch::global_asm!(".hidden __start_jmalloc_entries, __stop_jmalloc_entries");

impl FrameInterner {
    /// # Safety
    /// `this` is valid for writes and points to zeroed memory.
    pub unsafe fn init(this: *mut Self) {
        // SAFETY: `this` is valid for writes, and every field except `context` is valid when zeroed.
        unsafe { (&raw mut (*this).context).write(Context::new_in()) }
    }

    /// Returns the location of the instruction before `pc`.
    #[inline(always)]
    pub fn intern_location(&mut self, pc: usize, sink: &mut impl RecordSink) -> Location {
        self.locations.get(pc as u64).unwrap_or_else(|| self.add_location(pc, sink))
    }

    #[cold]
    #[inline(never)]
    fn add_location(&mut self, pc: usize, sink: &mut impl RecordSink) -> Location {
        let (address, module) = (pc - 1, Module::containing(pc - 1));
        let rule = module
            .and_then(|module| Rule::find(&module, address, &mut self.context, |_| ()))
            .unwrap_or(Rule::FRAME_POINTER);
        let entry = module.and_then(|module| self.intern_module(module, sink));
        let (id, bias) = entry.map_or((0, 0), |(_, entry)| (entry.id, entry.module.bias));
        sink.define(&Record::Location { module: id.into(), address: address.wrapping_sub(bias) as u64 });
        self.last_location_id += 1;
        // The executable, this library and libc stay loaded for as long as this code does.
        let is_permanent = |module: &Module| {
            let has = |function: *const ()| Module::containing(function as usize).as_ref() == Some(module);
            module.name().is_empty() || has(entry_code_range as _) || has(libc::__errno_location as _)
        };
        let module_bit = match entry {
            Some((_, entry)) if entry.module.start == get_loader_base() => 1 + LOADER_BIT,
            Some((index, entry)) if !is_permanent(&entry.module) => 1 + (index % LOADER_BIT as usize) as u8,
            _ => 0,
        };
        let is_entry = entry_code_range().contains(&address);
        let location = Location { rule, is_entry, module_bit, id: self.last_location_id };
        self.locations.insert(pc as u64, location);
        location
    }

    fn intern_module(&mut self, module: Module, sink: &mut impl RecordSink) -> Option<(usize, ModuleInfo)> {
        if let Some(index) = self.modules[..self.module_count].iter().position(|info| info.module == module) {
            return Some((index, self.modules[index]));
        }
        self.modules.reserve(self.module_count + 1)?;
        self.path.clear();
        match module.path() {
            [] => self.path.append_with(process::read_executable_path),
            // The vDSO's name has no directory, and does not refer to a file.
            name if name.contains(&b'/') && !name.starts_with(b"/") => {
                file::append_current_directory(&mut self.path)
            }
            _ => {}
        }
        let (_, build_id) = (self.path.push(module.path()), module.build_id());
        sink.define(&Record::Module { path: self.path.as_bytes(), build_id });
        self.last_module_id += 1;
        let build_id = (build_id.as_ptr() as usize, build_id.len());
        let mut entry = ModuleInfo { module, fingerprint: 0, build_id, id: self.last_module_id };
        entry.fingerprint = entry.compute_fingerprint();
        self.modules[self.module_count] = entry;
        self.module_count += 1;
        Some((self.module_count - 1, entry))
    }

    /// Returns the id of the stack whose innermost frame is `location`, called from the stack `caller`.
    #[inline(always)]
    pub fn intern_stack(&mut self, caller: u32, location: u32, sink: &mut impl RecordSink) -> u32 {
        let key = u64::from(caller) << 32 | u64::from(location);
        self.stacks.get(key).unwrap_or_else(|| self.add_stack(key, sink))
    }

    #[inline(never)]
    fn add_stack(&mut self, key: u64, sink: &mut impl RecordSink) -> u32 {
        if self.stacks.len() >= MAX_STACKS {
            self.stacks = MmapHashMap::new();
        }
        sink.define(&Record::Frame { caller: key >> 32, location: key & u64::from(u32::MAX) });
        self.last_stack_id += 1;
        self.stacks.insert(key, self.last_stack_id);
        self.last_stack_id
    }

    /// Returns true if the modules in `mask` are still loaded. Otherwise clears all the interned entries.
    /// `is_every_call` means that every allocation is captured.
    #[inline(always)]
    pub fn validate_modules(&mut self, mask: u64, is_every_call: bool) -> bool {
        (mask & !self.validated_mask == 0 && (mask == 0 || self.validated_epoch == LOAD_EPOCH.get()))
            || self.validate_modules_slow(mask, is_every_call)
    }

    #[inline(never)]
    fn validate_modules_slow(&mut self, mask: u64, is_every_call: bool) -> bool {
        let tracks_loads = is_every_call && LOAD_EPOCH.get() != 0;
        let (mask, has_loader) = (mask & !(1 << LOADER_BIT), mask >> LOADER_BIT != 0);
        let (epoch, mut rest) = (LOAD_EPOCH.add_shared(usize::from(tracks_loads && has_loader)), mask);
        while rest != 0 {
            let modules = self.modules[..self.module_count].iter().skip(rest.trailing_zeros() as usize);
            if !modules.step_by(LOADER_BIT.into()).all(ModuleInfo::is_loaded) {
                (self.locations, self.stacks) = (MmapHashMap::new(), MmapHashMap::new());
                (self.module_count, self.validated_mask) = (0, 0);
                return false;
            }
            rest &= rest - 1;
        }
        if tracks_loads {
            self.validated_mask = mask | if self.validated_epoch == epoch { self.validated_mask } else { 0 };
            self.validated_epoch = epoch;
        }
        true
    }
}
