//! A module for each subcommand: its options, and a `main` that returns its exit code.

pub mod check;
pub mod diff;
pub mod lab;
pub mod leaks;
pub mod library;
pub mod manual;
pub mod record;
pub mod report;
pub mod run;
pub mod snapshot;
pub mod symbolize;
pub mod top;
