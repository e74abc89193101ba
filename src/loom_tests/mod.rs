//! Loom models of the allocator, run by `scripts/loom.sh`. Loom explores every thread interleaving up
//! to a preemption bound, and every value that the memory model allows each load to return.
//!
//! A model sets up a new process with sequential calls, then spawns the threads that loom interleaves.

pub mod machine; // Simulated memory, threads and kernel.
mod program; // Checked wrappers of the allocation functions.

mod blocks;
mod double_free;
mod heaps;
mod lock;
mod space;
