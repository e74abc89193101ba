//! Captures the calling thread's stack as an id, without locks, `malloc` or frame pointers.

mod arch;
mod modules;
mod rule;
mod cache;
mod interner;
pub mod caller_context;
pub mod stack_depot;

use core::ffi::{c_int, c_void};

use self::arch::Registers;
use self::cache::{StackRead, UnwindCache, UnwindResult};
use self::interner::FrameInterner;
pub use self::interner::{RecordSink, enable_load_tracking};
use self::modules::Module;
use self::rule::{Base, Rule};
use crate::sys::text::warn;
use crate::sys::{glibc, mmap};

/// Deeper stacks are truncated to their innermost frames.
pub const MAX_DEPTH: usize = 1024;
const MIN_PAGE_SIZE: usize = 4096;

/// Warns if this module has no `.eh_frame_hdr`, which a static executable lacks by default.
pub fn warn_if_no_unwind_info() {
    let module = Module::containing(is_in_own_module as *const () as usize);
    if module.is_none_or(|module| module.eh_frame_hdr == 0) {
        warn(format_args!(
            "blocks will have no stacks, and leaks may go unseen; link this program with -Wl,--eh-frame-hdr"
        ));
    }
}

/// Returns an address in this library's code, or `None` if it is linked into the executable.
pub fn get_library_address() -> Option<usize> {
    let address = is_in_own_module as *const () as usize;
    (!Module::containing(address)?.name().is_empty()).then_some(address)
}

/// Returns true if another module links the C++ runtime statically. Acquires the loader's lock.
pub fn has_static_cxx_runtime() -> bool {
    unsafe extern "C" fn check_module(info: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: `dl_iterate_phdr` passes a valid `info` and keeps its module loaded during the callback.
        let headers = unsafe { (*info).dlpi_phdr } as usize;
        let has_runtime = |module: Module| module.has_static_cxx_runtime();
        (!is_in_own_module(headers) && Module::containing(headers).is_some_and(has_runtime)).into()
    }
    // SAFETY: `check_module` has the callback's signature and ignores its null data pointer.
    unsafe { glibc::dl_iterate_phdr(check_module, core::ptr::null_mut()) != 0 }
}

/// Returns true if `address` is in the module that contains this code.
pub fn is_in_own_module(address: usize) -> bool {
    Module::containing(address) == Module::containing(is_in_own_module as *const () as usize)
}

/// Reads stack words and logs each one that the current unwind depends on.
#[repr(C)]
struct StackReader {
    /// A direct-mapped cache of readable page numbers, plus one. Every address is validated, because
    /// code that switches stacks often has incorrect unwind information.
    readable_pages: [usize; 64],
    /// The address where the frame pointer was last saved, or 0 once it has been read. Most functions
    /// use it as a general register, so it is read only when a rule needs it.
    fp_slot: usize,
    count: usize,
    reads: [StackRead; 3 * MAX_DEPTH],
}

impl StackReader {
    #[inline(always)]
    fn read(&mut self, address: usize) -> Option<usize> {
        let (page, cached_page) =
            (address / MIN_PAGE_SIZE + 1, &mut self.readable_pages[address / MIN_PAGE_SIZE % 64]);
        if !address.is_multiple_of(size_of::<usize>())
            || (*cached_page != page && mmap::probe_nonzero(address).is_none())
        {
            return None;
        }
        *cached_page = page;
        // SAFETY: the address is aligned, and its page was readable.
        let value = unsafe { (address as *const usize).read_volatile() };
        *self.reads.get_mut(self.count)? = StackRead { address, value };
        self.count += 1;
        Some(value)
    }

    /// Applies `rule` to `registers` and returns the caller's registers.
    #[inline(always)]
    fn step_to_caller(&mut self, rule: &Rule, mut registers: Registers) -> Option<Registers> {
        if rule.return_address.base == Base::None {
            return None;
        }
        if rule.reads_fp() && self.fp_slot != 0 {
            let slot = core::mem::take(&mut self.fp_slot);
            registers.fp = self.read(slot)?;
        }
        let cfa = rule.cfa.address(&registers, 0);
        let sp = if rule.cfa_is_indirect { self.read(cfa)? } else { cfa };
        let pc = arch::strip_pac(self.read(rule.return_address.address(&registers, sp))?)
            + usize::from(rule.is_signal);
        if rule.saved_fp.base != Base::None {
            self.fp_slot = rule.saved_fp.address(&registers, sp);
        }
        let is_valid = pc > 1 && pc < 1 << 56 && (sp > registers.sp || rule.is_signal);
        is_valid.then_some(Registers { pc, sp, ..registers })
    }
}

#[repr(C)]
pub struct Unwinder {
    cache: UnwindCache,
    interner: FrameInterner,
    /// The location ids of the current unwind, innermost first.
    locations: [u32; MAX_DEPTH],
    reader: StackReader,
}

impl Unwinder {
    /// # Safety
    /// `this` is valid for writes and points to zeroed memory.
    pub unsafe fn init(this: *mut Self) {
        // SAFETY: `interner` is inside the zeroed `*this`, and every other field is valid when zeroed.
        unsafe { FrameInterner::init(&raw mut (*this).interner) }
    }

    /// Returns the stack id of the allocator's caller, or 0. `is_every_call` means that every allocation
    /// is captured, and enables the unwind cache, which trades memory for speed.
    /// `max_depth` limits the frame count, and must be the same for every call from one call site.
    #[inline(never)]
    pub fn capture(&mut self, max_depth: usize, is_every_call: bool, sink: &mut impl RecordSink) -> u32 {
        let registers = Registers::current();
        loop {
            let result = self.cache.lookup(registers.sp).unwrap_or_else(|divergence| {
                let result = self.unwind(registers, max_depth, sink);
                if is_every_call {
                    self.cache.insert(&divergence, &self.reader.reads[..self.reader.count], result);
                }
                result
            });
            if self.interner.validate_modules(result.module_mask, is_every_call) {
                return result.stack_id;
            }
            self.cache.clear();
        }
    }

    #[inline(never)]
    fn unwind(&mut self, mut frame: Registers, max_depth: usize, sink: &mut impl RecordSink) -> UnwindResult {
        (self.reader.count, self.reader.fp_slot) = (0, 0);
        let (mut count, mut skip_count, mut module_mask) = (0, 0, 0);
        while count < max_depth.min(MAX_DEPTH) {
            let location = self.interner.intern_location(frame.pc, sink);
            self.locations[count] = location.id;
            (count, module_mask) = (count + 1, module_mask | location.module_mask());
            if location.is_entry && (skip_count == 0 || skip_count == count - 1) {
                skip_count = count;
            }
            let Some(caller) = self.reader.step_to_caller(&location.rule, frame) else { break };
            frame = caller;
        }
        let outermost_first = self.locations[skip_count..count].iter().rev();
        let stack_id = outermost_first.fold(0, |caller, &id| self.interner.intern_stack(caller, id, sink));
        UnwindResult { stack_id, module_mask }
    }
}
