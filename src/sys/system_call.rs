//! System calls that bypass libc, whose wrappers another preloaded library may replace with code that allocates.

use core::arch::asm;
use core::ffi::{c_int, c_long};

/// Return values from here up are negated error numbers.
const FIRST_ERROR: usize = -4095isize as usize;

/// Returns the result or the error number, and leaves `errno` unchanged.
///
/// # Safety
/// The arguments satisfy the contract of system call `number`.
#[inline(always)]
pub unsafe fn invoke<const N: usize>(number: c_long, arguments: [usize; N]) -> Result<usize, c_int> {
    let [a, b, c, d, e, f] = core::array::from_fn(|index| if index < N { arguments[index] } else { 0 });
    let result: usize;
    // SAFETY: the registers follow the kernel's calling convention, and the arguments are valid for `number`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall",
            inlateout("rax") number as usize => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _, options(nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0",
            in("x8") number, inlateout("x0") a => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f, options(nostack, preserves_flags),
        );
    }
    if result < FIRST_ERROR { Ok(result) } else { Err(result.wrapping_neg() as c_int) }
}

/// `syscall!(SYS_name, arguments...)` casts each argument to a word and calls [`invoke`].
macro_rules! syscall {
    ($number:ident $(, $argument:expr)*) => {{
        #[cfg(all(test, loom))]
        use $crate::loom_tests::machine::syscall as invoke;
        #[cfg(not(all(test, loom)))]
        use $crate::sys::system_call::invoke;
        invoke(libc::$number, [$($argument as usize),*])
    }};
}
pub(crate) use syscall;
