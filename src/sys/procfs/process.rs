//! Process information from `/proc`.

use core::fmt::Write;

use crate::sys::{file, mmap, syscall, text::parse_u64};
use crate::util::FixedString;

/// Reads the start of the file at the NUL-terminated `path` into `buffer`.
pub(super) fn read_file<'a>(path: &[u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let len = file::OwnedFd::open_read_only(path)?.read_at(0, buffer)?;
    Some(&buffer[..len])
}

pub(super) fn parse_field(text: &[u8], index: usize) -> Option<usize> {
    Some(parse_u64(text.split(|&byte| byte == b' ').nth(index)?, 10)? as usize)
}

pub fn read_max_map_count() -> Option<usize> {
    parse_field(read_file(b"/proc/sys/vm/max_map_count\0", &mut [0; 32])?.trim_ascii(), 0)
}

pub fn read_resident_bytes() -> Option<usize> {
    Some(parse_field(read_file(b"/proc/self/statm\0", &mut [0; 128])?, 1)? * mmap::page_size())
}

/// Calls `parse` with the `stat` fields after the name of `pid` (default: this process), if it exists.
fn parse_stat<R>(pid: Option<u32>, parse: impl FnOnce(&[u8]) -> Option<R>) -> Option<R> {
    let mut path = FixedString::<32>::new();
    match pid {
        Some(pid) => write!(path, "/proc/{pid}/stat\0"),
        None => path.push(b"/proc/self/stat\0"),
    }
    .ok()?;
    parse(read_file(path.as_bytes(), &mut [0; 512])?.rsplit(|&byte| byte == b')').next()?)
}

/// Returns the start time of `pid` in clock ticks since boot, or `None` if the process has exited.
pub fn read_start_ticks(pid: Option<u32>) -> Option<usize> {
    parse_stat(pid, |stat| {
        let is_alive = !stat.starts_with(b" Z") || parse_field(stat, 18) > Some(1);
        if is_alive { parse_field(stat, 20) } else { None }
    })
}

/// Returns the number of remaining threads, or `None` if the main thread has not exited.
pub fn count_threads_after_main_exit() -> Option<usize> {
    let parse = |stat: &[u8]| if stat.starts_with(b" Z") { parse_field(stat, 18) } else { None };
    parse_stat(None, parse)?.checked_sub(1)
}

/// Returns the main thread's initial stack pointer (`startstack`), or `None` if that thread has not exited.
pub fn read_exited_main_stack_start() -> Option<usize> {
    count_threads_after_main_exit()?;
    let buffer = &mut [0; 512];
    parse_field(read_file(b"/proc/thread-self/stat\0", buffer)?.rsplit(|&byte| byte == b')').next()?, 26)
}

/// Reads the NUL-terminated arguments into `buffer`, and returns the number of bytes read.
pub fn read_command_line(buffer: &mut [u8]) -> usize {
    read_file(b"/proc/thread-self/cmdline\0", buffer).map_or(0, <[u8]>::len)
}

/// Reads the executable's path into `buffer`, and returns the number of bytes read.
pub fn read_executable_path(buffer: &mut [u8]) -> usize {
    let link = c"/proc/thread-self/exe".as_ptr();
    // SAFETY: the kernel writes at most `buffer.len()` bytes.
    unsafe { syscall!(SYS_readlinkat, libc::AT_FDCWD, link, buffer.as_mut_ptr(), buffer.len()) }.unwrap_or(0)
}
