//! Simulated system calls. Futexes park loom's threads. Mappings are real, have the same addresses in
//! every execution, and are unmapped when it ends.

use std::ffi::{c_int, c_long};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::memory::Location;
use super::threads::with_context_switch;
use crate::sys::mmap::HUGE_PAGE;
use crate::sys::system_call;
use crate::util::align_up;

/// The address of the first mapping without a hint. Each `Zone` starts at a fraction of it.
const BASE_ADDRESS: usize = 1 << 44;
/// The range for simulated mappings, which nothing else in the process uses.
const ADDRESS_RANGE: Range<usize> = BASE_ADDRESS / 8..2 * BASE_ADDRESS;

static NEXT_ADDRESS: AtomicUsize = AtomicUsize::new(BASE_ADDRESS);
static WAITERS: Mutex<Vec<(usize, loom::thread::Thread)>> = Mutex::new(Vec::new());

/// # Safety
/// `operands` must satisfy the requirements of system call `number`.
pub unsafe fn syscall<const N: usize>(number: c_long, operands: [usize; N]) -> Result<usize, c_int> {
    let mut arguments = [0; 6];
    arguments[..operands.len()].copy_from_slice(&operands);
    let reserve_range = |len| NEXT_ADDRESS.fetch_add(align_up(len, HUGE_PAGE), Relaxed);
    match (number, arguments) {
        (libc::SYS_futex, [address, operation, value, ..]) => {
            // SAFETY: a futex call's `address` points to an `AtomicU32` that outlives the call.
            let word = || unsafe { Location::new(address, size_of::<u32>()) };
            match operation as c_int & !libc::FUTEX_PRIVATE_FLAG {
                libc::FUTEX_WAIT => return futex_wait(address, load_latest(word()) == value as u64),
                libc::FUTEX_WAKE => {
                    // The access makes loom explore both orders of a wait and a wake.
                    load_latest(word());
                    return Ok(futex_wake(address, value));
                }
                _ => {}
            }
        }
        (libc::SYS_mmap, [hint, len, ..]) => {
            arguments[0] = if hint == 0 { reserve_range(len) } else { hint };
            assert!(ADDRESS_RANGE.contains(&arguments[0]), "the mmap address is outside ADDRESS_RANGE");
            arguments[3] |= libc::MAP_FIXED_NOREPLACE as usize;
        }
        (libc::SYS_mremap, [_, _, len, ..]) => {
            arguments[3] |= libc::MREMAP_FIXED as usize;
            arguments[4] = reserve_range(len);
        }
        // Zeroing a huge page would take longer than the rest of an execution.
        (libc::SYS_madvise, [_, _, advice, ..]) if advice == libc::MADV_HUGEPAGE as usize => return Ok(0),
        _ => {}
    }
    // SAFETY: the caller's operands are valid for `number`, and the substituted addresses are unmapped.
    unsafe { system_call::invoke(number, arguments) }
}

/// Returns the latest value of `word`, as the kernel would. A failed compare-exchange is never stale.
fn load_latest(word: Location) -> u64 {
    word.compare_and_swap(u64::MAX, 0, Relaxed, Relaxed)
}

fn futex_wait(address: usize, is_unchanged: bool) -> Result<usize, c_int> {
    if !is_unchanged {
        return Err(libc::EAGAIN);
    }
    WAITERS.lock().unwrap().push((address, loom::thread::current()));
    with_context_switch(loom::thread::park);
    Ok(0)
}

fn futex_wake(address: usize, max_count: usize) -> usize {
    let waiters = &mut *WAITERS.lock().unwrap();
    let woken = waiters.extract_if(.., |waiter| waiter.0 == address).take(max_count);
    woken.map(|(_, thread)| thread.unpark()).count()
}

/// Unmaps every mapping of the finished execution.
pub fn reset() {
    NEXT_ADDRESS.store(BASE_ADDRESS, Relaxed);
    // SAFETY: only the finished execution used `ADDRESS_RANGE`.
    assert_eq!(unsafe { libc::munmap(ADDRESS_RANGE.start as *mut _, ADDRESS_RANGE.len()) }, 0);
}
