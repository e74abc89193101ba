//! Reads many state bytes at once.

pub const WIDTH: usize = 64;

/// Returns a mask whose bit `i` is the top bit of the byte at `address + i`, for `i` in `0..WIDTH`.
///
/// # Safety
/// The bytes are readable and 16-aligned. Other threads may be writing them, but not their top
/// bits; Rust has no wide load that permits this, hence the assembly.
#[inline(always)]
pub unsafe fn load_top_bits(address: usize) -> u64 {
    // SAFETY: each load is aligned, and within the `WIDTH` readable bytes at `address`.
    (0..WIDTH).step_by(LOAD_LEN).fold(0, |bits, i| bits | unsafe { load_mask(address + i) } << i)
}

#[cfg(target_arch = "x86_64")]
const LOAD_LEN: usize = 16;

#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn load_mask(address: usize) -> u64 {
    let bytes;
    // SAFETY: `address` is 16-aligned and readable for 16 bytes; every x86-64 processor has SSE2.
    unsafe {
        core::arch::asm!("movdqa {}, [{}]", out(xmm_reg) bytes, in(reg) address, options(pure, readonly, nostack));
        core::arch::x86_64::_mm_movemask_epi8(bytes) as u64
    }
}

#[cfg(target_arch = "aarch64")]
const LOAD_LEN: usize = 8;

#[cfg(target_arch = "aarch64")]
#[inline(always)]
unsafe fn load_mask(address: usize) -> u64 {
    let bytes: u64;
    // SAFETY: `address` is aligned and readable for 8 bytes.
    unsafe {
        core::arch::asm!("ldr {}, [{}]", out(reg) bytes, in(reg) address, options(pure, readonly, nostack))
    };
    // The product has each byte's top bit in its own top byte.
    (bytes & 0x8080_8080_8080_8080).wrapping_mul(0x0002_0408_1020_4081) >> 56
}
