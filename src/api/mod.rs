//! The entry points. Each tries its inlined fast path and otherwise calls `dispatch`. The
//! `exports` crate gives them their C names.

pub mod c;
pub mod cxx;
pub mod glibc;
pub mod extensions;
pub mod marking;
pub mod wrap;
pub mod forward;
pub mod rust;

pub use crate::runtime::lifecycle;
#[cfg(test)]
mod tests;
