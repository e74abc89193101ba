//! Interfaces to the kernel and libc. Nothing here allocates or changes `errno`, unless documented.

pub mod system_call;
pub mod tls;
pub mod futex;
pub mod lock_rank;
pub mod mutex;
pub mod glibc;
pub mod errno;
mod clock;
mod process;
pub mod mmap;
pub mod symbols;
pub mod glibc_private;
pub mod barrier;
pub mod residency;
pub mod internal_mapping;
pub mod collections;
pub mod signal;
pub mod text;
pub mod file;
pub mod shared_file;
pub mod procfs;
pub mod robust_mutex;
pub mod alternate_stack;
pub mod spawn;
pub mod background_thread;
pub mod exit;

pub use self::clock::{now_ms, now_ns, sleep_briefly, sleep_ns};
pub use self::process::{count_cpus, get_parent_pid, get_pid, get_soft_limit, get_thread_id};
pub(crate) use self::system_call::syscall;
