//! End-to-end tests of the command and the libraries that `make` builds.

mod check;
mod leaks;
mod lab;
mod lab_page;
mod life_cycle;
mod outputs;
mod profile;
mod recording_format;
mod link_modes;
mod run;
mod support;
mod top;
