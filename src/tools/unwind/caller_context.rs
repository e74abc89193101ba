//! The calling thread's registers and stack pointer at the program's call into the library.
//!
//! The frames between the program and the marker have unused slots with stale values, often the only
//! copy of a pointer to a leaked block. Only the registers saved in those frames are roots.

use core::ops::Range;

use super::arch::{self, Registers};
use super::modules::Module;
use super::rule::{Base, Context, Rule};

const MAX_FRAMES: usize = 10;
const MAX_WORDS: usize = 128;
/// An upper bound on the code size of glibc's `exit` and `quick_exit`, up to their call instruction.
const EXIT_CODE_BYTES: usize = 48;

unsafe extern "C" {
    fn quick_exit(status: core::ffi::c_int) -> !;
}

/// The function that the program called.
#[derive(Clone, Copy)]
pub enum Boundary {
    Entry,
    Exit,
    QuickExit,
}

impl Boundary {
    fn code_range(self) -> Range<usize> {
        let range_of = |exit: *const ()| exit.addr()..exit.addr() + EXIT_CODE_BYTES;
        match self {
            Self::Entry => super::interner::entry_code_range(),
            Self::Exit => range_of(libc::exit as _),
            Self::QuickExit => range_of(quick_exit as _),
        }
    }
}

/// The registers of a library frame. That frame must stay live while this value is in use.
pub struct SavedRegisters {
    callee_saved: [usize; arch::CALLEE_SAVED_COUNT],
    registers: Registers,
}

impl SavedRegisters {
    #[inline(always)]
    pub fn capture() -> Self {
        let mut callee_saved = [0; _];
        arch::store_callee_saved(&mut callee_saved);
        Self { callee_saved, registers: Registers::current() }
    }
}

pub struct CallerContext {
    /// The lowest live stack address.
    pub sp: usize,
    words: [usize; MAX_WORDS],
    count: usize,
}

impl CallerContext {
    /// Unwinds from `saved` to the caller of `boundary`. If a frame has no usable unwind information,
    /// `sp` is that of `saved`, so all the frames are scanned.
    pub fn unwind(saved: &SavedRegisters, boundary: Boundary) -> Self {
        let mut context = Self { sp: 0, words: [0; _], count: arch::CALLEE_SAVED_COUNT };
        context.words[..arch::CALLEE_SAVED_COUNT].copy_from_slice(&saved.callee_saved);
        context.sp =
            context.unwind_to_caller(saved.registers, boundary.code_range()).unwrap_or(saved.registers.sp);
        context
    }

    pub fn registers(&self) -> &[usize] {
        &self.words[..self.count]
    }

    /// Collects each frame's saved registers, up to the first frame in `boundary`. Returns its caller's `sp`.
    #[inline(never)]
    fn unwind_to_caller(&mut self, mut registers: Registers, boundary: Range<usize>) -> Option<usize> {
        let context = &mut Context::new_in();
        // SAFETY: the unwind information locates a saved word at `address`, in a live library or glibc frame.
        let read = |address: usize| unsafe { (address as *const usize).read() };
        for _ in 0..MAX_FRAMES {
            let (address, first, mut last) = (registers.pc - 1, self.count, self.count);
            let rule = Rule::find(&Module::containing(address)?, address, context, |offset| {
                if let Some(word) = self.words.get_mut(last) {
                    *word = offset as usize;
                }
                last += 1;
            })?;
            if rule.cfa_is_indirect || rule.is_signal || rule.return_address.base == Base::None {
                return None;
            }
            let sp = rule.cfa.address(&registers, 0);
            for word in self.words.get_mut(first..last)? {
                *word = read(sp.wrapping_add(*word));
            }
            self.count = last;
            if boundary.contains(&address) {
                return Some(sp);
            }
            let fp = match rule.saved_fp.base {
                Base::None => registers.fp,
                _ => read(rule.saved_fp.address(&registers, sp)),
            };
            let pc = arch::strip_pac(read(rule.return_address.address(&registers, sp)));
            registers = Registers { pc, sp, fp };
        }
        None
    }
}
