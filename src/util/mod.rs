//! Utilities that do not depend on the operating system.

mod fixed_string;
mod relaxed_atomic;

pub use self::fixed_string::FixedString;
pub use self::relaxed_atomic::{RelaxedUsize, is_single_threaded};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Rounds up to a multiple of `align`, a power of two.
#[inline(always)]
pub const fn align_up(value: usize, align: usize) -> usize {
    (value + (align - 1)) & !(align - 1)
}

/// Rounds down to a multiple of `align`, a power of two.
#[inline(always)]
pub const fn align_down(value: usize, align: usize) -> usize {
    value & !(align - 1)
}

/// Returns the address range that `value` occupies.
pub fn address_range<T: ?Sized>(value: &T) -> core::ops::Range<usize> {
    let start = (&raw const *value).addr();
    start..start + size_of_val(value)
}

/// Returns `value` through an optimisation barrier, which prevents transformations that add instructions
/// to a fast path. `black_box` would spill it to memory.
#[inline(always)]
pub fn opaque(mut value: usize) -> usize {
    // SAFETY: the assembly is empty.
    unsafe {
        core::arch::asm!("/* {0} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags))
    };
    value
}

/// Tells the compiler that the calling branch is seldom taken.
#[cold]
#[inline(always)]
pub const fn mark_cold_path() {}

/// Prefetches the cache line at `address` for exclusive access. Stable Rust has only read prefetches.
#[inline(always)]
pub fn prefetch_for_writing(address: usize) {
    // SAFETY: a prefetch changes nothing, and cannot fault.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
}
