//! Connects the allocator and the tools to the process life cycle.

pub mod tunables; // glibc's malloc parameters.
pub mod config; // The `JMALLOC_*` variables.
pub mod init; // Applies the configuration.
pub mod exit_checks; // The leak and heap checks at exit.
pub mod fork;
pub mod dispatch; // The only switch between modes.
pub mod lifecycle; // The constructor and the exit handlers.
