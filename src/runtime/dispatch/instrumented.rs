//! Executes a call with the enabled tools around it.
//!
//! Observers are notified of a free before the block is released, and of an allocation after it, so no address
//! is ever reported as live twice.

use core::sync::atomic::{Ordering::Release, compiler_fence};

use jmalloc_format::counters::CallKind;

use super::backend::{self, LiveAllocation};
use crate::allocator::block::Block;
use crate::allocator::thread_heap::current_thread::with_heap;
use crate::allocator::thread_heap::realloc::{ResizePlan, Tier, plan_resize};
use crate::allocator::thread_heap::{Allocation, Request};
use crate::tools::call::{Call, record_failure};
use crate::tools::invalid_free::Operation;
use crate::tools::mode::{Mode, Modes};
use crate::tools::profiler::{self, FreeEvent};
use crate::tools::tracking::CallContext;
use crate::tools::{fault_injection, hooks, perturb, system_backend, trace};

struct InstrumentedCall {
    call: Call,
    modes: Modes,
    context: CallContext,
    location: Option<trace::SourceLocation>,
}

/// Executes and counts `call`, and returns its result.
///
/// # Safety
/// If the call succeeds, the block at `call.old_address()` is accessed only through the result.
#[inline(always)]
pub unsafe fn execute(call: Call, modes: Modes) -> usize {
    let context =
        if modes.is_tracking() { CallContext::capture(call, modes) } else { CallContext::default() };
    let instrumented = InstrumentedCall { call, modes, context, location: trace::take_location() };
    // SAFETY: the caller does not access the old block after it is freed or moved.
    unsafe {
        if call.is_free() {
            instrumented.free();
            return 0;
        }
        instrumented.allocate()
    }
}

impl InstrumentedCall {
    /// Reports the call to the trace and the hooks.
    #[inline(always)]
    fn notify_observers(&self, result: usize) {
        if self.modes.has(Mode::Trace) {
            trace::write(self.call, result, self.location);
        }
        if self.modes.has(Mode::Hooks) {
            hooks::run(self.call.old_address(), result, self.call.size());
        }
    }

    /// Only a block in an arena has a sampled state, so any other block always gets an event while sampling.
    #[inline(always)]
    fn create_free_event(&self, old: LiveAllocation, address: usize) -> Option<FreeEvent> {
        let is_recorded = self.modes.has(Mode::Record)
            || self.modes.has(Mode::Sample) && old.as_block().is_none_or(|block| block.is_sampled());
        is_recorded.then(|| FreeEvent::new(address))
    }

    /// The heap checker fills blocks with patterns of its own.
    #[inline(always)]
    fn is_perturbing(&self) -> bool {
        self.modes.has(Mode::Perturb) && !self.modes.has(Mode::Check) && !self.modes.has(Mode::SystemBackend)
    }

    /// # Safety
    /// The call's block is not accessed after this call.
    #[inline(always)]
    unsafe fn free(&self) {
        // This precedes validation, so that an invalid free is the trace's last line.
        self.notify_observers(0);
        let (address, kind) = (self.call.old_address(), self.call.kind());
        if address == 0 {
            if Modes::load().has(Mode::SystemBackend) {
                // SAFETY: the system backend is in use, and every `free` accepts null.
                unsafe { system_backend::free(0) };
            }
            return with_heap(|heap| heap.counters().free_null().increment());
        }
        let operation = if kind == CallKind::Free { Operation::Free } else { Operation::Realloc };
        // SAFETY: the program passes the system backend only live blocks.
        let block = unsafe { LiveAllocation::validate(address, operation) };
        let (allocation, event) = (block.to_allocation(), self.create_free_event(block, address));
        if self.modes.has(Mode::FaultInjection) {
            fault_injection::release_charge(allocation, matches!(block, LiveAllocation::System(_)));
        }
        // SAFETY: `block` is live, and the caller does not access it again.
        unsafe { self.free_block(block, kind) };
        with_heap(
            #[inline(always)]
            |heap| {
                if let Some(event) = event {
                    profiler::record_free(heap, event);
                }
                match kind {
                    CallKind::Free => heap.counters().record_call(kind, allocation.len, 0),
                    _ => heap.counters().record_realloc_to_zero(allocation.len),
                }
                heap.update_sampling_limits(allocation.len);
            },
        );
    }

    /// # Safety
    /// `block` is not accessed after this call.
    #[inline(always)]
    unsafe fn free_block(&self, block: LiveAllocation, kind: CallKind) {
        // SAFETY: the block is live, and the caller owns it.
        unsafe {
            // As in glibc, a block with its own mapping is not filled, which would make all of it resident.
            if self.is_perturbing()
                && let Some(filled @ (Block::Small(..) | Block::Extent(_))) = block.as_block()
            {
                perturb::fill(filled.address()..filled.address() + block.get_usable_size(), true);
            }
            block.free(kind, self.context)
        }
    }

    /// # Safety
    /// After a success, the call's block is accessed only through the result.
    #[inline(always)]
    unsafe fn allocate(&self) -> usize {
        let Self { call, modes, .. } = *self;
        let address = call.old_address();
        // SAFETY: the program passes the system backend only live blocks.
        let old = (address != 0).then(|| unsafe { LiveAllocation::validate(address, Operation::Realloc) });
        let old_allocation = old.map(LiveAllocation::to_allocation);
        let event = old.and_then(|old| self.create_free_event(old, address));
        let result = call.to_request().and_then(|request| {
            // SAFETY: after a success, the caller accesses `old` only through the result.
            let attempt = || unsafe { self.allocate_block(old, request) };
            let block = if modes.has(Mode::FaultInjection) {
                let is_system = matches!(old, Some(LiveAllocation::System(_)));
                fault_injection::try_allocate(old_allocation, is_system, request.size, attempt)
            } else {
                attempt()
            };
            block.ok_or(libc::ENOMEM)
        });
        let block = match result {
            Ok(block) => block,
            Err(error) => {
                if modes.has(Mode::Trace) {
                    trace::write(call, 0, self.location);
                }
                return with_heap(|heap| record_failure(heap.counters(), call.kind(), error));
            }
        };
        with_heap(
            #[inline(always)]
            |heap| {
                let old_len = old_allocation.map_or(0, |old| old.len);
                if modes.is_profiling() {
                    profiler::record_allocation(heap, modes, event, block, call.size());
                }
                if modes.has(Mode::SystemBackend) {
                    heap.counters().record_forwarded(call.kind(), call.size());
                } else {
                    heap.counters().record_call(call.kind(), old_len, block.len);
                }
                heap.update_sampling_limits(old_len);
                heap.update_sampling_limits(block.len);
            },
        );
        block.address
    }

    /// # Safety
    /// After a success, `old` is accessed only through the result.
    unsafe fn allocate_block(&self, old: Option<LiveAllocation>, request: Request) -> Option<Allocation> {
        let has_observers = self.modes.has(Mode::Trace) || self.modes.has(Mode::Hooks);
        // SAFETY: the caller owns `old`, and a new block holds at least `request.size` bytes.
        unsafe {
            match old {
                Some(old @ LiveAllocation::Checked(_)) => self.replace_block(old, request.size),
                Some(old) if has_observers || self.is_perturbing() => self.replace_block(old, request.size),
                Some(old) => old.resize(request.size, self.context),
                None => {
                    let new = backend::allocate(request, self.call.kind(), self.context)?;
                    if self.is_perturbing() && !request.zeroed {
                        perturb::fill(new.address..new.address + request.size, false);
                    }
                    self.notify_observers(new.address);
                    Some(new)
                }
            }
        }
    }

    /// A `realloc` that keeps both blocks live while observers are notified. A backend's `realloc` frees the
    /// old address first, and another thread's allocation of it could be reported too early.
    ///
    /// # Safety
    /// After a success, `old` is accessed only through the result.
    #[inline(never)]
    unsafe fn replace_block(&self, old: LiveAllocation, size: usize) -> Option<Allocation> {
        let current = old.to_allocation();
        let allocate = |size| backend::allocate(Request::from_size(size), CallKind::Realloc, self.context);
        // `JMALLOC_LIMIT` counts usable bytes, so under it a block has little headroom.
        let is_limited = self.modes.has(Mode::FaultInjection);
        let tier = old.as_block().map_or(Tier::Mapping, |block| Tier::of(&block));
        let new = match plan_resize(tier, current.len, size) {
            // Metadata holds the exact size, and a stale pointer to the old block is to be detected.
            _ if self.modes.is_tracking() => allocate(size)?,
            ResizePlan::Resize { capacity, .. } if size > current.len && !is_limited => {
                allocate(capacity).or_else(|| allocate(size))?
            }
            _ if size > current.len => allocate(size)?,
            ResizePlan::Keep if !is_limited || size >= current.len - current.len / 16 => current,
            _ => allocate(size).unwrap_or(current),
        };
        if new.address == current.address {
            self.notify_observers(new.address);
            return Some(new);
        }
        let copied_len = old.get_usable_size().min(size);
        // SAFETY: two live blocks do not overlap, each holds `copied_len` bytes, and `old` is not used again.
        unsafe {
            (new.address as *mut u8).copy_from_nonoverlapping(current.address as _, copied_len);
            if self.is_perturbing() {
                let filled_len = if self.modes.is_tracking() { size } else { new.len };
                perturb::fill(new.address + copied_len..new.address + filled_len, false);
            }
            // The collector may stop this thread anywhere, and must find the contents in a live block.
            compiler_fence(Release);
            self.notify_observers(new.address);
            self.free_block(old, CallKind::Free);
        }
        Some(new)
    }
}
