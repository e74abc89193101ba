//! Thread information from `/proc`.

use core::ffi::CStr;
use core::fmt::Write;

use super::process;
use crate::sys::{file, syscall, text::parse_u64};
use crate::util::FixedString;

/// `PF_IO_WORKER | PF_USER_WORKER`: kernel worker threads, which never run user code.
const KERNEL_WORKER_FLAGS: usize = 0x10 | 0x4000;

/// Returns `None` if `/proc` has no entry for the calling thread.
pub fn count_threads() -> Option<usize> {
    process::parse_field(read_stat(crate::sys::get_thread_id(), &mut [0; 1024])?, 18)
}

/// Calls `visit` with each thread id. If a thread exits concurrently, the kernel may skip others.
pub fn for_each_thread(mut visit: impl FnMut(u32)) -> Option<()> {
    const RECLEN_OFFSET: usize = 16;
    const NAME_OFFSET: usize = 19;
    let directory = file::OwnedFd::open_read_only(b"/proc/self/task\0")?;
    let mut buffer = [0u8; 1024];
    loop {
        // SAFETY: the kernel writes at most `buffer.len()` bytes.
        let len = unsafe { syscall!(SYS_getdents64, directory.0, buffer.as_mut_ptr(), buffer.len()) }.ok()?;
        if len == 0 {
            return Some(());
        }
        let mut entries = &buffer[..len];
        while let Some(&length) = entries.get(RECLEN_OFFSET..).and_then(<[u8]>::first_chunk) {
            let name = entries.split_off(..usize::from(u16::from_ne_bytes(length)))?.get(NAME_OFFSET..)?;
            if let Some(thread_id) = parse_u64(name.split(|&byte| byte == 0).next()?, 10) {
                visit(thread_id as u32);
            }
        }
    }
}

fn read_task_file<'a>(thread_id: u32, name: &str, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let mut path = FixedString::<48>::new();
    write!(path, "/proc/self/task/{thread_id}/{name}\0").ok()?;
    process::read_file(path.as_bytes(), buffer)
}

pub fn is_named(thread_id: u32, names: &[&CStr]) -> bool {
    read_task_file(thread_id, "comm", &mut [0; 32])
        .is_some_and(|line| names.iter().any(|name| name.to_bytes() == line.trim_ascii_end()))
}

/// Returns the `stat` fields that follow the thread's name.
fn read_stat(thread_id: u32, buffer: &mut [u8]) -> Option<&[u8]> {
    read_task_file(thread_id, "stat", buffer)?.rsplit(|&byte| byte == b')').next()
}

#[derive(PartialEq)]
pub enum Status {
    /// The thread has exited or is a kernel worker.
    Absent,
    /// The thread is alive and has this signal mask.
    Blocking(u64),
}

/// Returns `None` if the thread's `/proc` files are unreadable.
pub fn read_status(thread_id: u32) -> Option<Status> {
    // SAFETY: signal 0 only checks that the thread exists.
    if unsafe { syscall!(SYS_tgkill, crate::sys::get_pid(), thread_id, 0) } == Err(libc::ESRCH) {
        return Some(Status::Absent);
    }
    let buffer = &mut [0; 2048];
    let stat = read_stat(thread_id, buffer)?;
    if stat.starts_with(b" Z") || process::parse_field(stat, 7)? & KERNEL_WORKER_FLAGS != 0 {
        return Some(Status::Absent);
    }
    let mut lines = read_task_file(thread_id, "status", buffer)?.split(|&byte| byte == b'\n');
    parse_u64(lines.find_map(|line| line.strip_prefix(b"SigBlk:"))?.trim_ascii(), 16).map(Status::Blocking)
}

/// The system call in which a thread is blocked.
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
pub struct BlockedSyscall {
    pub number: usize,
    pub arguments: [usize; 6],
    pub sp: usize,
    /// The address after the system call instruction.
    pub pc: usize,
}

pub fn read_blocked_syscall(thread_id: u32) -> Option<BlockedSyscall> {
    let buffer = &mut [0; 256];
    let mut fields = read_task_file(thread_id, "syscall", buffer)?.trim_ascii().split(|&byte| byte == b' ');
    let (syscall_number, mut words) = (parse_u64(fields.next()?, 10)? as usize, [0; 8]);
    for word in &mut words {
        *word = parse_u64(fields.next()?.strip_prefix(b"0x")?, 16)? as usize;
    }
    let [arguments @ .., sp, pc] = words;
    Some(BlockedSyscall { number: syscall_number, arguments, sp, pc })
}
