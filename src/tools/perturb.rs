//! `M_PERTURB`: fills freed blocks with a byte and new ones with its complement, as glibc does.

use core::ops::Range;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

static PERTURB_BYTE: AtomicU8 = AtomicU8::new(0);

pub fn set_byte(byte: u8) {
    PERTURB_BYTE.store(byte, Relaxed);
}

/// # Safety
/// `range` is in a block that the caller owns, and its contents are not needed.
pub unsafe fn fill(range: Range<usize>, is_freed: bool) {
    let byte = if is_freed { PERTURB_BYTE.load(Relaxed) } else { !PERTURB_BYTE.load(Relaxed) };
    // SAFETY: the caller owns the range.
    unsafe { (range.start as *mut u8).write_bytes(byte, range.len()) }
}
