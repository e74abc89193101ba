//! Access to other processes: their counters, and requests to their copy of the library.

pub mod counter_file;
pub mod leak_request;
pub mod lookup;
pub mod sampler;
