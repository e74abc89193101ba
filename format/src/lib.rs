//! The data that the library writes and the `jmalloc` command reads, and the text that both print for it.
//!
//! A struct that is shared between processes takes its atomic types as parameters. The defaults are for
//! the shared mapping. With plain integers, the same struct is a snapshot that bytemuck can read.

#![cfg_attr(not(test), no_std)]

pub mod counters;
pub mod diagnostics;
pub mod process;
pub mod recording;
pub mod records;
pub mod text;

/// The version of the `counters`, `diagnostics` and `process` layouts. They are never stored, so the
/// library and the command must have the same version. Recordings have `recording::VERSION`.
pub const PROTOCOL_VERSION: u32 = 1;

/// The small size classes are the multiples of this many bytes, up to `MAX_SMALL_SIZE`.
pub const SIZE_CLASS_STEP: usize = 16;
pub const MAX_SMALL_SIZE: usize = 1024;
/// The size and alignment of a slab, which holds the blocks of one small size class.
pub const SLAB_SIZE: usize = 16 << 10;
