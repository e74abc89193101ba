//! Reports an access to a guard page, then lets the faulting instruction terminate the process.

use core::ffi::{c_int, c_void};

use jmalloc_format::diagnostics::HeapError;

use super::report;
use crate::allocator::block::Block;
use crate::sys::mutex::{Mutex, Rank, new_mutex};
use crate::sys::signal::{self, Action};
use crate::sys::{errno, glibc};
use crate::tools::tracking::TrackedBlock;
use crate::tools::tracking::shadow::{Layout, Status};

/// The action that `install` replaced, which may belong to another copy of the library.
static PREVIOUS_ACTION: Mutex<Option<Action>> = new_mutex(Rank::SigsegvAction, None);

pub fn install() {
    *PREVIOUS_ACTION.lock() = Some(signal::get_action(libc::SIGSEGV));
    // SAFETY: an all-zero `sigaction` is valid, and the handler has the signature that `SA_SIGINFO` requires.
    unsafe {
        let mut action: libc::sigaction = core::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handle_sigsegv as *const () as usize, libc::SA_SIGINFO);
        glibc::sigaction(libc::SIGSEGV, &action, core::ptr::null_mut());
    }
}

#[cfg(target_arch = "x86_64")]
fn get_access_type(context: &libc::ucontext_t) -> u32 {
    const PF_WRITE: i64 = 2;
    let is_write = context.uc_mcontext.gregs[libc::REG_ERR as usize] & PF_WRITE != 0;
    if is_write { HeapError::WRITE } else { HeapError::READ }
}

#[cfg(target_arch = "aarch64")]
fn get_access_type(_: &libc::ucontext_t) -> u32 {
    HeapError::READ_OR_WRITE
}

#[inline(never)]
fn report_if_guarded(address: usize, access: u32) -> Option<()> {
    let tracked = TrackedBlock::from_block(Block::find_containing(address)?)?;
    let (metadata, base) = (tracked.cell.get(), tracked.block.address());
    let is_guard_hit = metadata.layout == Layout::Guarded
        && (metadata.status != Status::Live || address >= base + metadata.guard_offset());
    is_guard_hit.then(|| report::report_fault(base, &metadata, address, access))
}

/// After this returns, the instruction faults again under the default or the previous action.
#[unsafe(link_section = "jmalloc_entries")]
extern "C" fn handle_sigsegv(_: c_int, info: &libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `context` and, for a fault, `si_addr`. `raise` has no preconditions.
    errno::preserve(|| unsafe {
        let is_fault = info.si_code > 0;
        let is_reported = is_fault
            && report_if_guarded(info.si_addr() as usize, get_access_type(&*context.cast())).is_some();
        let action = PREVIOUS_ACTION.lock().filter(|_| !is_reported).unwrap_or_default();
        signal::set_action(libc::SIGSEGV, &action);
        if !is_fault {
            libc::raise(libc::SIGSEGV);
        }
    });
}
