//! How another process locates the counters: in a shared counter file, or through a debug descriptor.

use core::sync::atomic::AtomicU32;

use bytemuck::AnyBitPattern;

/// The environment variable that names the directory in which `jmalloc run` collects counter files.
pub const RUN_VARIABLE: &str = "JMALLOC_RUN";

/// Bit of `flags`: blocks come from the system backend, so the live byte count is unknown.
pub const SYSTEM_BACKEND: u32 = 1;
/// Bit of `flags`: every call is forwarded to another copy of the library, which also counts it.
pub const DUPLICATE: u32 = 2;
/// Bit of `flags`: a thread's counters are missing, because no page could be mapped for them.
pub const INCOMPLETE: u32 = 4;

/// The first page of a counter file, which is named `PID.N`. Each later page starts with a `CounterTable`.
/// The file is locked with `flock` while any process has it mapped.
#[derive(Clone, Copy, AnyBitPattern)]
#[repr(C)]
pub struct CounterFileHeader<U32 = AtomicU32> {
    /// `PROTOCOL_VERSION`, stored after the other fields are valid and the lock is held.
    pub version: U32,
    pub flags: U32,
    /// The number of counter pages that have been reserved.
    pub page_count: U32,
    pub page_size: u32,
    pub pid: u32,
    pub parent_pid: u32,
    /// The process's start time in clock ticks, which distinguishes processes with the same pid.
    pub start_ticks: u64,
    /// `CLOCK_MONOTONIC` when the file was created, which orders the files of one process.
    pub created_ns: u64,
    pub command_len: u64,
    /// A prefix of the command line, with a NUL after each argument.
    pub command: [u8; 1024],
    /// A NUL-terminated path.
    pub executable: [u8; 1024],
}

pub const DESCRIPTOR_MAGIC: [u8; 16] = *b"\x7fjmalloc beacon\x01";

/// Each copy of the library has one in its writable data. A reader searches for `DESCRIPTOR_MAGIC`.
#[derive(Clone, Copy, AnyBitPattern)]
#[repr(C)]
pub struct DebugDescriptor<U32 = AtomicU32, Address = *const ()> {
    pub magic: [u8; 16],
    /// The descriptor's own address, which distinguishes it from other copies of the magic bytes.
    pub address: Address,
    pub version: u32,
    pub flags: U32,
    /// The address of the head pointer of a linked list of `CounterTable`s.
    pub list_head: Address,
    /// The offset from each table to the pointer to the next, which is null for the last.
    pub link_offset: usize,
}

impl DebugDescriptor {
    pub const fn new(address: *const Self, list_head: *const (), link_offset: usize) -> Self {
        let (version, flags) = (crate::PROTOCOL_VERSION, AtomicU32::new(0));
        Self { magic: DESCRIPTOR_MAGIC, address: address.cast(), version, flags, list_head, link_offset }
    }
}

// SAFETY: `flags` is atomic, the other fields are immutable, and no method dereferences the pointers.
unsafe impl Sync for DebugDescriptor {}
