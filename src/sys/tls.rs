//! A few thread-local words in the initial-exec model.
//!
//! Stable Rust offers only `thread_local!`, which in a shared library calls `__tls_get_addr`: that
//! nearly doubles the cost of malloc, and can itself allocate.

use core::arch::asm;

/// The index of a TLS word. The first is initialised to the address passed to `define!`, the others to 0.
#[derive(Clone, Copy)]
pub enum Slot {
    /// The heap that the fast paths use.
    ActiveHeap = 0,
    /// The heap that the thread owns.
    OwnedHeap = 1,
    /// Life-cycle flags: the thread's destructor has run, or it is in `fork`.
    Lifecycle = 2,
    /// Reentrancy flags: the thread is in a hook, or is making internal allocations.
    Reentrancy = 3,
    /// The source location of the current call.
    CallSite = 4,
    /// The C++ operator of the current call.
    AllocType = 5,
    /// A fork generation, and how many locks the thread has bypassed during it.
    ForkBypass = 6,
    /// A bit for the rank of each lock that the thread holds.
    #[cfg(debug_assertions)]
    HeldRanks = 7,
    /// The first of eight words for the counts of calls that the thread made while it had no heap.
    SharedHeapCalls = 8,
}

/// Its mangled name prefixes the TLS symbol, so that two copies of the crate do not collide.
pub static NAME: u8 = 0;

/// Defines the TLS words. Invoked once, by the layer that owns the first word's initial value.
macro_rules! define {
    ($initial:path) => {
        core::arch::global_asm!(
            ".pushsection .tdata,\"awT\",%progbits",
            ".balign 8",
            ".globl {name}.words",
            ".hidden {name}.words",
            ".type {name}.words,%tls_object",
            "{name}.words: .quad {initial}; .zero 120",
            ".size {name}.words, 128",
            ".popsection",
            name = sym $crate::sys::tls::NAME,
            initial = sym $initial,
        );
    };
}
pub(crate) use define;

/// Returns the address of the calling thread's TLS words, which also identifies the thread.
#[inline(always)]
pub fn address() -> usize {
    let address: usize;
    // SAFETY: the ABI's sequence for the address of an initial-exec variable.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + {name}.words@GOTTPOFF]",
            out(reg) address, name = sym NAME, options(pure, nomem, nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "mrs {0}, tpidr_el0",
            "adrp {1}, :gottprel:{name}.words",
            "ldr {1}, [{1}, :gottprel_lo12:{name}.words]",
            "add {0}, {0}, {1}",
            out(reg) address, out(reg) _, name = sym NAME, options(pure, nomem, nostack),
        );
    }
    #[cfg(all(test, loom))]
    let address = crate::loom_tests::machine::get_tls_address(address);
    address
}

#[inline(always)]
pub fn get(slot: Slot) -> usize {
    #[cfg(all(target_arch = "x86_64", not(all(test, loom))))]
    if let Slot::ActiveHeap = slot {
        let value: usize;
        // SAFETY: reads the first word through the segment register, saving an addition.
        unsafe {
            asm!(
                "mov {0}, qword ptr [rip + {name}.words@GOTTPOFF]",
                "mov {0}, qword ptr fs:[{0}]",
                out(reg) value, name = sym NAME, options(pure, readonly, nostack, preserves_flags),
            );
        }
        return value;
    }
    // SAFETY: the slot is one of this thread's words.
    unsafe { (address() as *const usize).add(slot as usize).read() }
}

#[inline(always)]
pub fn set(slot: Slot, value: usize) {
    // SAFETY: the slot is one of this thread's words.
    unsafe { (address() as *mut usize).add(slot as usize).write(value) }
}
