//! The core allocator. Its only interface to the tools is the `extension` module.

pub mod size_class; // Size classes and the limits of each tier.
pub mod verify_error; // A violated invariant, with its values.
pub mod counters; // A thread's call counts.
pub mod extension; // What the tools can attach to the allocator.
pub mod metadata; // Memory for the allocator's own structures.
pub mod pagemap; // From an address to its slab descriptor, boundary tag and arena.
pub mod page_heap; // Extents that split and coalesce; committing and purging.
pub mod slab; // Small blocks.
pub mod large; // Blocks with a mapping of their own.
pub mod arena; // Slabs and extents under one lock.
pub mod block; // Pointer validation.
pub mod thread_heap; // A thread's caches, and the paths of malloc, free and realloc.
pub mod walk; // Iteration over the whole heap.
