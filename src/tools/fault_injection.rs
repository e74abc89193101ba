//! `JMALLOC_LIMIT` and `JMALLOC_FAIL_AT`: injected allocation failures.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::mode::{Mode, Modes};
use crate::allocator::thread_heap::Allocation;
use crate::sys::collections::MmapHashMap;
use crate::sys::mutex::{LockUnlessForking, Mutex, Rank, new_mutex};
use crate::sys::tls;
use crate::util::RelaxedUsize;

static LIMIT_BYTES: RelaxedUsize = RelaxedUsize::new(0);
/// The usable bytes of live blocks, plus the bytes reserved by calls in progress.
static CHARGED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The addresses of the system backend's charged blocks. Blocks that libc allocated are not charged.
pub static CHARGED_SYSTEM_BLOCKS: Mutex<MmapHashMap<()>> =
    new_mutex(Rank::FaultInjection, MmapHashMap::new());

/// The 1-based number of the call that must fail, or 0.
static FAIL_AT: RelaxedUsize = RelaxedUsize::new(0);
static CALL_COUNT: RelaxedUsize = RelaxedUsize::new(0);
/// The thread whose latest call was the injected failure, and the thread that is about to retry that call.
static FAILED_THREAD: RelaxedUsize = RelaxedUsize::new(0);
static RETRYING_THREAD: RelaxedUsize = RelaxedUsize::new(0);

pub fn enable(limit: Option<usize>, fail_at: Option<usize>) {
    LIMIT_BYTES.set(limit.unwrap_or(usize::MAX));
    FAIL_AT.set(fail_at.unwrap_or(0));
    Mode::FaultInjection.set_enabled(true);
}

/// Counts an allocating call, and returns true if it must fail.
fn should_fail() -> bool {
    let thread = tls::address();
    if RETRYING_THREAD.get() == thread {
        RETRYING_THREAD.set(0);
        return true;
    }
    let fails = CALL_COUNT.get() < FAIL_AT.get() && CALL_COUNT.add_shared(1) == FAIL_AT.get();
    if fails || FAILED_THREAD.get() == thread {
        FAILED_THREAD.set(if fails { thread } else { 0 });
    }
    fails
}

/// Marks the calling thread's next call as a retry, so that an injected failure is repeated.
pub fn expect_retry() {
    if FAILED_THREAD.get() == tls::address() {
        RETRYING_THREAD.set(tls::address());
    }
}

/// Calls `allocate`, which returns a block of `size` bytes that replaces `old`, if any. Returns `None`
/// without calling it if this call is `FAIL_AT` or would exceed `LIMIT_BYTES`.
#[inline(never)]
pub fn try_allocate(
    old: Option<Allocation>,
    is_system_block: bool,
    size: usize,
    allocate: impl FnOnce() -> Option<Allocation>,
) -> Option<Allocation> {
    if should_fail() {
        return None;
    }
    let old_charge = old.map_or(0, |old| take_charge(old, is_system_block));
    let growth = size.saturating_sub(old_charge);
    let reserve =
        |charged: usize| charged.checked_add(growth).filter(|&sum| growth == 0 || sum <= LIMIT_BYTES.get());
    let reserved = CHARGED_BYTES.fetch_update(Relaxed, Relaxed, reserve).is_ok();
    let block = reserved.then(allocate).flatten();
    // A block whose address cannot be recorded is not charged, since its charge could never be released.
    let is_recorded = |live: &Allocation| {
        !Modes::load().has(Mode::SystemBackend) || record_charge(live.address as u64).is_some()
    };
    let live = block.or(old.filter(|_| old_charge > 0)).filter(is_recorded);
    adjust_charge(old_charge + if reserved { growth } else { 0 }, live.map_or(0, |live| live.len));
    block
}

fn record_charge(address: u64) -> Option<()> {
    let mut charged = CHARGED_SYSTEM_BLOCKS.lock_unless_forking()?;
    // The address is still present if an earlier block there was freed during `fork`.
    charged.get(address).or_else(|| charged.insert(address, ()))
}

/// Returns the bytes charged for a block that is about to be freed, and removes its address from the set.
fn take_charge(Allocation { address, len }: Allocation, is_system_block: bool) -> usize {
    let is_charged = !is_system_block
        || CHARGED_SYSTEM_BLOCKS
            .lock_unless_forking()
            .is_none_or(|mut charged| charged.remove(address as u64).is_some());
    if is_charged { len } else { 0 }
}

#[inline(never)]
pub fn release_charge(block: Allocation, is_system_block: bool) {
    adjust_charge(take_charge(block, is_system_block), 0);
}

/// Saturates at 0, because a block allocated before the library was initialised has not been charged.
fn adjust_charge(removed: usize, added: usize) {
    let _ =
        CHARGED_BYTES.fetch_update(Relaxed, Relaxed, |charged| Some(charged.saturating_sub(removed) + added));
}

/// A child counts its own calls from zero.
pub fn after_fork_in_child() {
    CALL_COUNT.set(0);
}
