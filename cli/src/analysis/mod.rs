//! Turns recordings, counter files and diagnostic reports into aggregated data.

pub mod diagnostics;
pub mod frame;
pub mod lab_trace;
pub mod metrics;
pub mod process_stream;
pub mod process_tree;
pub mod profile;
mod replay;
mod series;
pub mod sites;
pub mod stacks;
pub mod suppressions;
pub mod symbols;
mod wrappers;
