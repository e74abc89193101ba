//! The program's callbacks for each allocation and free.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use super::mode::Mode;
use crate::allocator::thread_heap::current_thread;
use crate::sys::mutex::{Mutex, Rank, new_mutex};
use crate::sys::{self, errno, glibc, tls};

/// `jmalloc_hooks` in `jmalloc.h`.
#[repr(C)]
pub struct Hooks {
    on_allocate: Option<unsafe extern "C" fn(usize, usize, *mut c_void)>,
    on_free: Option<unsafe extern "C" fn(usize, *mut c_void)>,
    context: *mut c_void,
}

const SLOT_COUNT: usize = 8;
const STRIPE_COUNT: usize = 32;

static INSTALLED: [AtomicPtr<Hooks>; SLOT_COUNT] = [const { AtomicPtr::new(null_mut()) }; SLOT_COUNT];
/// Held to change `INSTALLED` and the mode together.
pub static HOOKS_LOCK: Mutex<()> = new_mutex(Rank::Hooks, ());
/// Marks a slot whose hooks have been removed but may still be running on other threads.
const TOMBSTONE: *mut Hooks = core::ptr::dangling_mut();

/// The number of threads running each slot's hooks. Threads are hashed to stripes of one cache line each.
#[repr(align(64))]
struct Stripe([AtomicUsize; SLOT_COUNT]);
static IN_FLIGHT: [Stripe; STRIPE_COUNT] = [const { Stripe([const { AtomicUsize::new(0) }; _]) }; _];

const PTHREAD_CANCEL_DISABLE: c_int = 1;

fn is_installed(pointer: *mut Hooks) -> bool {
    !pointer.is_null() && pointer != TOMBSTONE
}

/// Stores `new` in the first slot that holds `old`, and returns the slot's index.
fn replace_slot(old: *mut Hooks, new: *mut Hooks) -> Option<usize> {
    let index = INSTALLED.iter().position(|slot| slot.compare_exchange(old, new, SeqCst, SeqCst).is_ok())?;
    Mode::Hooks.set_enabled(INSTALLED.iter().any(|slot| is_installed(slot.load(SeqCst))));
    Some(index)
}

/// # Safety
/// `hooks` is null, or stays valid and unchanged until it is removed.
pub unsafe fn install(hooks: *const Hooks) -> Result<(), c_int> {
    let (hooks, _guard) = (hooks.cast_mut(), HOOKS_LOCK.lock());
    if hooks.is_null() {
        return Err(libc::EINVAL);
    }
    if INSTALLED.iter().any(|slot| slot.load(SeqCst) == hooks) {
        return Err(libc::EEXIST);
    }
    replace_slot(null_mut(), hooks).map(drop).ok_or(libc::ENOSPC)
}

/// Removes `hooks` and waits until no thread is running them. Does not wait if called from a hook,
/// because two threads that did so would deadlock.
pub fn remove(hooks: *const Hooks) -> Result<(), c_int> {
    let guard = HOOKS_LOCK.lock();
    if hooks.is_null() {
        return Err(libc::ENOENT);
    }
    let index = replace_slot(hooks.cast_mut(), TOMBSTONE).ok_or(libc::ENOENT)? % SLOT_COUNT;
    drop(guard);
    while !current_thread::is_in_hook() && IN_FLIGHT.iter().any(|stripe| stripe.0[index].load(SeqCst) != 0) {
        sys::sleep_briefly();
    }
    INSTALLED[index].store(null_mut(), SeqCst);
    Ok(())
}

/// Calls `on_free` for the address `freed`, then `on_allocate` for `allocated`. Skips an address of 0.
#[inline(never)]
pub fn run(freed: usize, allocated: usize, size: usize) {
    if current_thread::is_in_hook() || freed | allocated == 0 {
        return;
    }
    let stripe = &IN_FLIGHT
        [tls::address().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - STRIPE_COUNT.ilog2())];
    let call_hooks = |(slot, in_flight): (&AtomicPtr<Hooks>, &AtomicUsize)| {
        in_flight.fetch_add(1, SeqCst);
        let hooks = slot.load(SeqCst);
        if is_installed(hooks) {
            // SAFETY: `remove` waits for `in_flight`, and `install` requires valid `hooks` until then.
            unsafe {
                let Hooks { on_allocate, on_free, context } = hooks.read();
                if let (Some(hook), 1..) = (on_free, freed) {
                    hook(freed, context);
                }
                if let (Some(hook), 1..) = (on_allocate, allocated) {
                    hook(allocated, size, context);
                }
            }
        }
        // If a hook calls `fork`, the count has already been reset to 0 in the child.
        let _ = in_flight.fetch_update(SeqCst, Relaxed, |count| count.checked_sub(1));
    };
    let mut cancel_state = 0;
    // Cancellation is disabled so that a hook that prints does not make `malloc` a cancellation point.
    // SAFETY: `cancel_state` is valid for writes, and the previous state is restored.
    errno::preserve(|| unsafe {
        glibc::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut cancel_state);
        let in_use = INSTALLED.iter().zip(&stripe.0).filter(|(slot, _)| is_installed(slot.load(Relaxed)));
        current_thread::run_in_hook(|| in_use.for_each(call_hooks));
        glibc::pthread_setcancelstate(cancel_state, &mut cancel_state);
    });
}

/// Resets the counts of the parent's threads, and completes their pending removals.
pub fn after_fork_in_child() {
    if INSTALLED.iter().any(|slot| !slot.load(Relaxed).is_null()) {
        IN_FLIGHT.iter().flat_map(|stripe| &stripe.0).for_each(|count| count.store(0, Relaxed));
        INSTALLED.iter().for_each(|slot| _ = slot.compare_exchange(TOMBSTONE, null_mut(), Relaxed, Relaxed));
    }
}
