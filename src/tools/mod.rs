//! Everything that observes or checks a program's allocations. `runtime::dispatch` calls into these modules.

pub mod mode; // Which tools are enabled.
pub mod alloc_type; // Which C++ operator a call came through.
pub mod call; // An allocation function and its arguments.
pub mod output; // The destination of reports and the trace.
pub mod hooks; // The program's own callbacks.
pub mod perturb; // `M_PERTURB`.
pub mod trace; // A line for each call.
pub mod fault_injection; // Allocation failures on demand.
pub mod system_backend; // Forwarding to another allocator.
pub mod stats; // Statistics as text, JSON, XML and a shared file.
pub mod unwind; // Stack capture.
pub mod tracking; // The requested size and the stacks of each block.
pub mod invalid_free; // Diagnosis of a pointer that is not a live block.
pub mod diagnostics; // Delivery of leak and error reports.
pub mod mark; // Conservative marking.
pub mod leak_check;
pub mod gc;
pub mod heap_check; // Redzones, quarantine and guard pages.
pub mod profiler;
