//! The functions of `jmalloc.h`.

use core::ffi::c_int;

use jmalloc_format::counters::CallCounts;

use crate::allocator::{arena, thread_heap::current_thread, verify_error::VerifyError};
use crate::runtime::{config::Stats, dispatch};
use crate::sys::text;
pub use crate::tools::hooks::Hooks;
use crate::tools::{hooks, stats};

/// Returns the call counts of all threads, including those that have exited.
pub fn process_counts() -> CallCounts {
    dispatch::get_process_counts()
}

/// Returns the call counts of the calling thread.
pub fn thread_counts() -> CallCounts {
    dispatch::refresh_thread_state();
    current_thread::get_call_counts()
}

/// Prints the statistics: as text if `json` is 0, otherwise as JSON.
pub fn print_report(json: c_int) {
    dispatch::refresh_thread_state();
    stats::print(if json == 0 { Stats::Text } else { Stats::Json });
}

/// Returns 0 or an `errno` value.
///
/// # Safety
/// `hooks` is null, or stays valid and unchanged until it is removed.
#[inline(never)]
pub unsafe fn install_hooks(hooks: *const Hooks) -> c_int {
    // SAFETY: `hooks` is null, or stays valid and unchanged while it is installed.
    unsafe { hooks::install(hooks) }.err().unwrap_or(0)
}

/// Returns 0 or an `errno` value.
#[inline(never)]
pub fn remove_hooks(hooks: *const Hooks) -> c_int {
    hooks::remove(hooks).err().unwrap_or(0)
}

/// Returns 0 if the heap's invariants hold. Otherwise prints the first violation to stderr and returns 1.
#[inline(never)]
pub fn verify_heap() -> c_int {
    for (index, arena) in arena::iter().enumerate() {
        let Err(VerifyError { quantity, address, expected, actual }) = arena.verify() else { continue };
        let detail = format_args!("{quantity}: expected {expected:#x}, actual {actual:#x}");
        match address {
            Some(address) => text::warn(format_args!("heap corruption at {address:#x}: {detail}")),
            None => text::warn(format_args!("heap corruption in arena {index}: {detail}")),
        }
        return 1;
    }
    0
}
