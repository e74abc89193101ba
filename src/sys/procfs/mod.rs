//! Readers of `/proc` that do not allocate.

pub mod process;
pub mod tasks;
pub mod smaps;
