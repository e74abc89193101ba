//! libjmalloc's symbols. The behaviour is in the `jmalloc` crate's `api` module.

#![no_std]
#![allow(clippy::missing_safety_doc, reason = "each has the contract of the C function of that name")]

mod c;
#[macro_use]
mod cxx;
mod forward;
mod intrinsics;
mod no_unwinder;
mod wrap;

use allocator::api::lifecycle::{self, CStringArray};

unsafe extern "C" fn start(argc: core::ffi::c_int, argv: CStringArray, environment: CStringArray) {
    // SAFETY: glibc calls this as a constructor, with the process's environment.
    unsafe { lifecycle::run_constructor(argc, argv, environment) };
    allocator::api::cxx::init_mismatch_check(cxx::OPERATORS);
}

#[used]
#[unsafe(link_section = ".init_array.00100")]
static CONSTRUCTOR: unsafe extern "C" fn(core::ffi::c_int, CStringArray, CStringArray) = start;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = lifecycle::run_destructor;
