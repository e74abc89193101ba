//! Conservative marking of reachable blocks, shared by the leak checker and the garbage collector.

mod hidden_range;
mod signal_context;
mod object;
pub mod mark_bitmap;
mod memory_reader;
mod stacks;
mod stop_the_world;
mod roots;
mod worklist;
mod marker;

use jmalloc_format::diagnostics::ScanError;

pub use self::{marker::Marker, object::Object, stop_the_world::declare_exit, worklist::MarkPurpose};
use self::{roots::Roots, stacks::Thread, stop_the_world::StopTheWorld};
use super::unwind::caller_context::{Boundary, CallerContext, SavedRegisters};
use super::unwind::stack_depot;
use crate::allocator::walk::AllLocksGuard;
use crate::sys::alternate_stack;
use crate::sys::mutex::{Mutex, Rank, get_raw_lock, new_mutex};

/// Held by the marking thread. It is acquired before every other lock.
pub static MARKER_LOCK: Mutex<()> = new_mutex(Rank::Marker, ());

/// Receives a marker with all roots queued, and the error, if any, that makes the root set incomplete.
type MarkCallback<'a> = &'a mut dyn FnMut(&mut Marker, ScanError) -> Result<(), ScanError>;

/// Runs `callback` with all other threads suspended, if `is_due` returns true once `MARKER_LOCK` is held.
/// This frame may itself be scanned, so it holds none of the marker's data.
#[inline(never)]
pub fn with_marker(
    boundary: Boundary,
    purpose: MarkPurpose,
    is_due: fn() -> bool,
    callback: MarkCallback,
) -> Result<(), ScanError> {
    let saved = SavedRegisters::capture();
    if get_raw_lock(&MARKER_LOCK).is_held_here() {
        return Err(ScanError::INTERRUPTED);
    }
    let _guard = MARKER_LOCK.lock();
    let mut result = Ok(());
    if is_due() {
        alternate_stack::run(|| {
            result = stop_and_mark(&CallerContext::unwind(&saved, boundary), purpose, callback)
        });
    }
    result
}

#[inline(never)]
fn stop_and_mark(
    caller: &CallerContext,
    purpose: MarkPurpose,
    callback: MarkCallback,
) -> Result<(), ScanError> {
    let heap_locks = AllLocksGuard::acquire(None).ok_or(ScanError::INTERRUPTED)?;
    let world = StopTheWorld::suspend_all(purpose == MarkPurpose::Leaks)?;
    if purpose == MarkPurpose::Collection && world.scan_error != ScanError::NONE {
        return Err(world.scan_error);
    }
    let threads = || world.threads().chain([Thread::current(caller)]);
    // Skipping a live stack would make the collector free a reachable block. In a forked child, the parent's
    // other threads are absent but have not exited.
    let skip_exited = purpose == MarkPurpose::Leaks
        && world.scan_error == ScanError::NONE
        && !stack_depot::has_inherited_stacks();
    let roots = Roots::find(&heap_locks, threads, skip_exited)?;
    let mut marker = Marker::new(&heap_locks, purpose, roots)?;
    threads().for_each(|thread| thread.registers.iter().for_each(|words| marker.scan_words(words)));
    callback(&mut marker, world.scan_error)
}
