//! A segregated-fit malloc for Linux that counts its calls and checks every free.
//!
//! Here and in every directory, a module imports only those declared before it. `layer_tests` checks that.

#![cfg_attr(not(test), no_std)]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("jmalloc supports Linux on x86-64 and aarch64");

mod util; // Helpers that need no operating system.
mod sys; // The kernel and glibc.
mod allocator; // Thread caches, arenas, slabs and pages.
mod tools; // Statistics, tracing, the profiler, leak and heap checks, the collector.
mod runtime; // Configuration, dispatch between the allocator and the tools, fork and exit.
#[doc(hidden)]
pub mod api; // The entry points, which the `exports` crate gives their C names.
#[cfg(test)]
mod layer_tests;
#[cfg(all(test, loom))]
mod loom_tests;

// In the loom tests, `core` means this crate, so that every layer gets loom's atomics without any change.
#[cfg(all(test, loom))]
extern crate core as real_core;
#[cfg(all(test, loom))]
extern crate self as core;
#[cfg(all(test, loom))]
use {loom_tests::machine::sync, real_core::*};

pub use api::extensions::{process_counts, thread_counts};
pub use api::rust::Jmalloc;
pub use jmalloc_format::counters::CallCounts;
#[doc(hidden)]
pub use sys::glibc::{AtomicPtr, bind};
