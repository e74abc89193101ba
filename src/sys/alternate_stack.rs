//! A temporary stack for leak scans and reports, which can overflow a small thread stack or a signal stack.

use core::mem::MaybeUninit;

use super::{errno, internal_mapping, mmap, signal};
use crate::util::{KIB, address_range};

#[repr(C)]
struct AlternateStack {
    /// Only touched pages become resident. An unoptimised build touches many more.
    stack: MaybeUninit<[u8; 512 * KIB]>,
    context: libc::ucontext_t,
}

type Callback<'a> = &'a mut dyn FnMut();

/// glibc passes each `makecontext` argument as a full register, so a pointer is not truncated.
extern "C" fn trampoline(callback: &mut Callback) {
    callback();
}

#[inline(never)]
fn switch_stack(mut callback: Callback) {
    let Some(alternate) = internal_mapping::map::<AlternateStack>() else { return callback() };
    // `caller` holds the program's registers, so it stays on the original stack, which the marker scans.
    let mut caller = MaybeUninit::<libc::ucontext_t>::zeroed();
    // SAFETY: this call owns `alternate`, and `trampoline` receives its declared argument. It returns
    // through `caller`, so `swapcontext` returns once, after which nothing references `alternate`.
    unsafe {
        let (context, caller) = (&raw mut (*alternate).context, caller.as_mut_ptr());
        let has_run = libc::getcontext(context) == 0 && {
            (*context).uc_link = caller;
            (*context).uc_stack.ss_sp = (&raw mut (*alternate).stack).cast();
            (*context).uc_stack.ss_size = size_of_val(&(*alternate).stack);
            let entry = core::mem::transmute::<extern "C" fn(&mut Callback), extern "C" fn()>(trampoline);
            libc::makecontext(context, entry, 1, &raw mut callback);
            libc::swapcontext(caller, context) == 0
        };
        mmap::unmap(internal_mapping::get_mapping_range(address_range(&*alternate)));
        if !has_run {
            callback();
        }
    }
}

/// Runs `callback` on a new stack, or on the current one if `mmap` fails, and preserves `errno`. Blocks
/// signals: the marker skips the new stack, and the kernel would reuse the thread's active signal stack.
#[inline(always)]
pub fn run(mut callback: impl FnMut()) {
    let mask = !signal::to_mask(signal::SETXID);
    errno::preserve(|| signal::with_blocked(mask, || switch_stack(&mut callback)));
}
