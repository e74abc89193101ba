//! Keeps the heap consistent in the child of `fork`.
//!
//! Locks whose data the child needs intact are pinned across the fork. glibc takes more locks after the handlers,
//! and their holders may allocate, so no allocation waits indefinitely for a pinned lock. Locks whose data
//! tolerates an interrupted update are not pinned, and the child resets them.

use super::exit_checks;
use crate::allocator::thread_heap::{current_thread, registry};
use crate::allocator::{arena::deferred, counters::Counters, metadata, page_heap::purge_policy, walk};
use crate::sys::mutex::{ALL_LOCKS, ForkGeneration, RawLock, get_raw_lock};
use crate::sys::{glibc_private, mmap};
use crate::tools::{diagnostics, fault_injection, heap_check, hooks, mark, output, profiler};
use crate::tools::{mode::Modes, profiler::rss_breakdown, stats::counter_file, unwind::stack_depot};
use crate::util::RelaxedUsize;

/// The live bytes at the last `prepare`. Set only if the shared counter file is in use.
static LIVE_BYTES: RelaxedUsize = RelaxedUsize::new(0);

/// The address of a word that the kernel zeroes in a child, or 0. A pid would not do: PID 1 and its child in a
/// new namespace have the same one.
static PARENT_MARKER: RelaxedUsize = RelaxedUsize::new(0);

/// Visits the tools' locks that are pinned inside `ALL_LOCKS`, in the order in which they nest.
fn for_each_tool_lock(visit: fn(&RawLock)) {
    visit(get_raw_lock(&rss_breakdown::STREAM));
    visit(get_raw_lock(&hooks::HOOKS_LOCK));
    visit(get_raw_lock(&fault_injection::CHARGED_SYSTEM_BLOCKS));
    // These are used only in their modes, and holding them would touch their pages.
    if Modes::load().is_tracking() {
        visit(get_raw_lock(&diagnostics::DIRECTORY));
        visit(get_raw_lock(&stack_depot::STACK_DEPOT));
        heap_check::quarantine::QUEUES.iter().map(get_raw_lock).for_each(visit);
    }
}

fn get_parent_marker() -> Option<&'static RelaxedUsize> {
    // SAFETY: the address is 0 or the start of a page that is never unmapped.
    unsafe { (PARENT_MARKER.get() as *const RelaxedUsize).as_ref() }
}

pub extern "C" fn prepare() {
    // A single-threaded process needs no locks, and this may be a signal handler that has interrupted
    // a holder of one of them.
    if !crate::util::is_single_threaded() {
        // Of glibc's locks, only this one can be held for long, or while the program's own code runs. Acquiring
        // it first keeps other threads off the fallback paths during the wait.
        glibc_private::lock_stream_list();
        get_raw_lock(&mark::MARKER_LOCK).pin(true);
        get_raw_lock(&ALL_LOCKS).pin(true);
        ForkGeneration::advance();
        for_each_tool_lock(|lock| lock.pin(true));
        walk::pin_locks(true);
    }
    if PARENT_MARKER.get() == 0 {
        PARENT_MARKER.set(mmap::map_wiped_on_fork().unwrap_or(0));
    }
    if let Some(marker) = get_parent_marker() {
        marker.set(1);
    }
    if counter_file::is_enabled() {
        save_live_bytes();
    }
    current_thread::set_forking(true);
}

#[inline(never)]
fn save_live_bytes() {
    let counts = Counters::new();
    registry::sum_counters(&counts);
    LIVE_BYTES.set(counts.net_bytes());
}

pub extern "C" fn parent() {
    current_thread::set_forking(false);
    unpin_locks(glibc_private::unlock_stream_list);
}

pub extern "C" fn child() {
    if current_thread::is_forking() {
        reset_child_state();
    }
    unpin_locks(glibc_private::reset_stream_list_lock);
    profiler::start_thread();
    exit_checks::init_if_enabled();
}

/// Resets a child's state early, since another library's handler can allocate before `child` has run.
#[cold]
pub fn reset_if_child() {
    if get_parent_marker().is_some_and(|marker| marker.get() == 0) {
        reset_child_state();
    }
}

fn reset_child_state() {
    current_thread::set_forking(false);
    if !crate::util::is_single_threaded() {
        let locks = [
            get_raw_lock(&metadata::METADATA),
            get_raw_lock(&crate::sys::glibc::link_map::IS_REDIRECTED),
            get_raw_lock(&counter_file::COUNTER_FILE),
            get_raw_lock(&output::DESTINATION),
            get_raw_lock(&profiler::file::RECORDING_FILE),
            get_raw_lock(&heap_check::guard_page::GUARD_LOCK),
        ];
        // SAFETY: the child has one thread, and the data under these locks tolerates an interrupted update.
        unsafe {
            for lock in locks {
                lock.reset_in_child();
            }
            deferred::reset_in_child();
        }
    }
    counter_file::after_fork_in_child();
    current_thread::after_fork_in_child(counter_file::is_enabled().then(|| LIVE_BYTES.get()));
    output::after_fork_in_child();
    hooks::after_fork_in_child();
    fault_injection::after_fork_in_child();
    profiler::after_fork_in_child(current_thread::get_own_heap());
    if Modes::load().is_tracking() {
        stack_depot::after_fork_in_child();
    }
    purge_policy::reset_peaks();
}

fn unpin_locks(release_stream_list: extern "C" fn()) {
    if !ForkGeneration::load().is_forking() {
        return;
    }
    // SAFETY: the fork generation shows that `prepare` pinned these locks on this thread.
    unsafe {
        walk::unpin_locks();
        for_each_tool_lock(|lock| lock.unpin());
        ForkGeneration::advance();
        get_raw_lock(&ALL_LOCKS).unpin();
        get_raw_lock(&mark::MARKER_LOCK).unpin();
    }
    release_stream_list();
    deferred::drain();
}
