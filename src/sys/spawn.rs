//! Spawns subprocesses without notifying the program.

use core::ffi::{c_char, c_int, c_void};

use super::{errno, mmap, signal, syscall};
use crate::util::KIB;

const STACK_BYTES: usize = 256 * KIB;

/// `arguments` and `environment` are null-terminated arrays of C strings. `arguments[0]` is the path.
pub struct Program<'a> {
    pub arguments: &'a [*const c_char],
    pub environment: &'a [*const c_char],
    pub input_fd: c_int,
    pub output_fd: c_int,
}

/// The exit status of a program that could not be started.
pub const NOT_STARTED: c_int = 127;

/// Runs `body` in a child process that shares this address space, and returns its exit status.
fn run_in_child(body: extern "C" fn(*mut c_void) -> c_int, program: *mut c_void) -> c_int {
    let Some(stack) = mmap::map_sparse(STACK_BYTES) else { return NOT_STARTED };
    let mut status = -1;
    // SAFETY: the child has its own stack, and `CLONE_VFORK` suspends this thread until it exits or execs.
    unsafe {
        let stack_top = (stack + STACK_BYTES) as *mut c_void;
        let child = libc::clone(body, stack_top, libc::CLONE_VM | libc::CLONE_VFORK, program);
        if child > 0 {
            let _ = syscall!(SYS_wait4, child, &raw mut status, libc::__WALL, 0);
        }
        mmap::unmap(stack..stack + STACK_BYTES);
    }
    if libc::WIFEXITED(status) { libc::WEXITSTATUS(status) } else { NOT_STARTED }
}

impl Program<'_> {
    /// Runs the program and returns its exit status. A child that calls `execve` raises SIGCHLD and is
    /// visible to `wait`, so the program runs under an intermediate process that does not call it.
    ///
    /// # Safety
    /// `arguments` and `environment` are null-terminated arrays of valid C strings.
    pub unsafe fn run(&self) -> c_int {
        extern "C" fn run_intermediate(program: *mut c_void) -> c_int {
            signal::reset(libc::SIGCHLD);
            run_in_child(execute, program)
        }
        extern "C" fn execute(program: *mut c_void) -> c_int {
            // SAFETY: `program` is the `self` of `run`, which is suspended until this process exits or execs.
            unsafe {
                let Program { arguments, environment, input_fd, output_fd } = *program.cast::<Program>();
                let _ = syscall!(SYS_dup3, input_fd, libc::STDIN_FILENO, 0);
                let _ = syscall!(SYS_dup3, output_fd, libc::STDOUT_FILENO, 0);
                let _ = syscall!(SYS_dup3, output_fd, libc::STDERR_FILENO, 0);
                let _ = syscall!(SYS_execve, *arguments.as_ptr(), arguments.as_ptr(), environment.as_ptr());
            }
            NOT_STARTED
        }
        let start = || run_in_child(run_intermediate, (&raw const *self).cast_mut().cast());
        errno::preserve(|| signal::with_blocked(!signal::to_mask(signal::SETXID), start))
    }
}
