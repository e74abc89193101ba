//! The report that the leak checker and the heap checker send to the command, and its text form.
//!
//! A report is a `ReportHeader`, its `LeakRecord`s, its `HeapError`s, and its stack definition records.

use core::ffi::{CStr, c_int};
use core::fmt::{self, Display, Write};

use bytemuck::{Pod, Zeroable};

/// The environment variable that names the directory in which the command collects reports. A process creates
/// a file `PID.N` there with only a header when it starts, and another after it has been checked.
pub const DIRECTORY_VARIABLE: &str = "JMALLOC_FINDINGS";

/// Each copy of the library that checks for leaks has a thread with this name. On `REQUEST_SIGNAL` with a
/// request id as its value, the thread writes a report to a memfd named `RESPONSE_FILE_PREFIX` plus that id,
/// and seals it. It closes the memfd when it receives the id again, or after a minute.
pub const LEAK_THREAD_NAME: &CStr = c"jmalloc-leaks";
/// glibc's SIGCANCEL, which programs cannot block or handle through glibc.
pub const REQUEST_SIGNAL: c_int = 32;
pub const RESPONSE_FILE_PREFIX: &str = "jmalloc-findings-";

pub const GUARDS_MISSING_WARNING: &str =
    "some blocks had no guard page, because memory or mappings ran out, and were checked by their redzones";

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ReportHeader {
    pub version: u32,
    pub pid: u32,
    pub leak_count: u32,
    pub error_count: u32,
    pub flags: u32,
    pub scan_error: ScanError,
    pub command_len: u32,
    /// The size of the stack definition records, in bytes.
    pub definitions_len: u32,
    pub command: [[u8; 32]; 8],
}

impl ReportHeader {
    /// Bit of `flags`: the leak check ran.
    pub const LEAKS_CHECKED: u32 = 1;
    /// Bit of `flags`: blocks have stacks and requested sizes.
    pub const HAS_METADATA: u32 = 2;
    /// Bit of `flags`: some blocks had no guard page.
    pub const GUARDS_MISSING: u32 = 4;
    /// Bit of `flags`: the file only announces that the process has started.
    pub const PROCESS_STARTED: u32 = 8;
    /// Bit of `flags`, with `PROCESS_STARTED`: the process printed its report instead of sending it.
    pub const PRINTED: u32 = 16;
    /// Bit of `flags`, with `PROCESS_STARTED`: the process or a child printed a leak or a heap error.
    pub const PRINTED_ERRORS: u32 = 32;

    /// Returns true if the checks ran, even if a root could not be scanned.
    pub fn was_checked(&self) -> bool {
        self.scan_error == ScanError::NONE || self.flags & Self::LEAKS_CHECKED != 0
    }
}

/// Why a root, or the heap itself, could not be scanned.
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ScanError {
    cause: u32,
    thread: u32,
}

impl ScanError {
    pub const NONE: Self = Self { cause: 0, thread: 0 };
    pub const NO_PROC: Self = Self { cause: 1, thread: 0 };
    pub const NO_MEMORY: Self = Self { cause: 2, thread: 0 };
    pub const INTERRUPTED: Self = Self { cause: 3, thread: 0 };
    pub const UNREADABLE: Self = Self { cause: 4, thread: 0 };

    pub fn unresponsive_thread(thread: u32) -> Self {
        Self { cause: 5, thread }
    }
}

impl Display for ScanError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let description = match *self {
            Self::NO_PROC => "the roots: /proc cannot be read",
            Self::NO_MEMORY => "the whole heap: out of memory",
            Self::INTERRUPTED => "the heap: a handler has interrupted the allocator",
            Self::UNREADABLE => "every root: some of the program's memory cannot be read",
            Self { thread, .. } => {
                let cause = "which does not stop for a signal";
                return write!(out, "cannot see the registers of thread {thread}, {cause}");
            }
        };
        write!(out, "cannot see {description}")
    }
}

#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct BlockTotals {
    pub blocks: u64,
    pub bytes: u64,
}

impl core::ops::AddAssign for BlockTotals {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        (self.blocks, self.bytes) =
            (self.blocks.wrapping_add(other.blocks), self.bytes.wrapping_add(other.bytes));
    }
}

impl crate::counters::Fields for BlockTotals {
    fn fields(&self) -> impl Iterator<Item = (&'static str, Option<u64>)> {
        [("blocks", Some(self.blocks)), ("bytes", Some(self.bytes))].into_iter()
    }
}

impl Display for BlockTotals {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let plural = |count| if count == 1 { "" } else { "s" };
        let Self { bytes, blocks } = *self;
        write!(out, "{bytes} byte{} in {blocks} block{}", plural(bytes), plural(blocks))
    }
}

/// The blocks that were allocated with one stack.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct LeakRecord {
    pub stack: u64,
    pub reachable: BlockTotals,
    /// Unreachable, and referenced by no other unreachable block except through a cycle.
    pub direct: BlockTotals,
    /// Blocks of any stack that are reachable only from `direct`.
    pub indirect: BlockTotals,
}

impl LeakRecord {
    pub fn leaked(&self) -> BlockTotals {
        let mut leaked = self.direct;
        leaked += self.indirect;
        leaked
    }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct HeapError {
    pub kind: u32,
    pub access: u32,
    /// The address of the block's payload, or the invalid pointer if it is in no block.
    pub address: u64,
    pub size: u64,
    pub offset: i64,
    /// For a mismatch: the `ALLOC_TYPE_*` flags of the allocation and the free, and the free's size.
    pub alloc_types: [u32; 2],
    pub freed_size: u64,
    /// The ids of the access, allocation and free stacks. 0 is none.
    pub stacks: [u64; 3],
}

impl HeapError {
    /// Values of `kind`.
    pub const OUT_OF_BOUNDS: u32 = 0;
    pub const USE_AFTER_FREE: u32 = 1;
    pub const DOUBLE_FREE: u32 = 2;
    pub const INTERIOR_FREE: u32 = 3;
    pub const INVALID_FREE: u32 = 4;
    pub const ALLOC_TYPE_MISMATCH: u32 = 5;
    pub const SIZE_MISMATCH: u32 = 6;
    pub const USABLE_SIZE_AFTER_FREE: u32 = 7;

    /// Values of `access`. The first is a write that corrupted a fill pattern; the others faulted.
    pub const DETECTED_LATER: u32 = 0;
    pub const READ: u32 = 1;
    pub const WRITE: u32 = 2;
    pub const READ_OR_WRITE: u32 = 3;

    /// Bits of `alloc_types`. Any nonzero value means a C++ operator.
    pub const ALLOC_TYPE_ARRAY: u8 = 2;
    pub const ALLOC_TYPE_ALIGNED: u8 = 4;

    /// Iterates over the label and id of each stack that was captured. The labels are also JSON keys.
    pub fn labeled_stacks(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let is_detected_later = self.kind <= Self::USE_AFTER_FREE && self.access == Self::DETECTED_LATER;
        let labels = [if is_detected_later { "noticed" } else { "happened" }, "allocated", "freed"];
        labels.into_iter().zip(self.stacks).filter(|&(_, stack)| stack != 0)
    }
}

impl Display for HeapError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { address, size, offset, freed_size, .. } = *self;
        let access = ["write", "read", "write", "access"][self.access as usize % 4];
        let allocate = FunctionName { alloc_type: self.alloc_types[0] as u8, verbs: ["malloc", "new"] };
        let free = FunctionName { alloc_type: self.alloc_types[1] as u8, verbs: ["free", "delete"] };
        match self.kind {
            Self::OUT_OF_BOUNDS if offset < 0 => write!(out, "heap underrun: {access} at offset {offset} of"),
            Self::OUT_OF_BOUNDS => write!(out, "heap overrun: {access} at offset {offset} of"),
            Self::USE_AFTER_FREE => write!(out, "use after free: {access} at offset {offset} of"),
            Self::DOUBLE_FREE => write!(out, "double free of"),
            Self::INTERIOR_FREE => write!(out, "invalid free: interior pointer to offset {offset} of"),
            Self::ALLOC_TYPE_MISMATCH => write!(out, "mismatched free: {allocate} and then {free} of"),
            Self::SIZE_MISMATCH => write!(out, "mismatched size: sized {free} passes {freed_size} bytes for"),
            Self::USABLE_SIZE_AFTER_FREE => write!(out, "use after free: malloc_usable_size of"),
            _ => return write!(out, "invalid free: {address:#x} is not a live block from malloc"),
        }?;
        write!(out, " a block of {size} bytes at {address:#x}")
    }
}

/// Displays an allocation type as a function name, such as `aligned new[]`.
struct FunctionName {
    alloc_type: u8,
    /// The C function and the C++ operator.
    verbs: [&'static str; 2],
}

impl Display for FunctionName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let prefix = if self.alloc_type & HeapError::ALLOC_TYPE_ALIGNED != 0 { "aligned " } else { "" };
        let suffix = if self.alloc_type & HeapError::ALLOC_TYPE_ARRAY != 0 { "[]" } else { "" };
        write!(out, "{prefix}{}{suffix}", self.verbs[usize::from(self.alloc_type != 0)])
    }
}

/// The description of the process in which an error or a leak was found, if it is shown.
type Process<'a> = Option<&'a dyn Display>;

/// Writes heap errors and leaks as text. The command has symbols and names the process; the library has neither.
pub trait Renderer {
    /// Calls `visit` with each frame of `stack`, innermost first.
    fn visit_frames(&self, stack: u64, visit: impl FnMut(&dyn Display) -> fmt::Result) -> fmt::Result;

    fn write_stack(&self, out: &mut impl Write, label: Option<&str>, stack: u64) -> fmt::Result {
        if let Some(label) = label {
            writeln!(out, "  {label} at")?;
        }
        self.visit_frames(stack, |frame| writeln!(out, "    {frame}"))
    }

    fn write_error(&self, out: &mut impl Write, error: &HeapError, process: Process) -> fmt::Result {
        writeln!(out, "jmalloc: {error}")?;
        if let Some(process) = process {
            writeln!(out, "  in {process}")?;
        }
        error.labeled_stacks().try_for_each(|(label, stack)| self.write_stack(out, Some(label), stack))
    }

    /// Without `process`, writes only the total and the frames.
    fn write_leak(&self, out: &mut impl Write, leak: &LeakRecord, process: Process) -> fmt::Result {
        write!(out, "jmalloc: leak of {}", leak.leaked())?;
        match process {
            Some(process) if leak.indirect.blocks > 0 => {
                writeln!(out, ", of which {} indirectly\n  in {process}", leak.indirect)
            }
            Some(process) => writeln!(out, "\n  in {process}"),
            None => writeln!(out),
        }?;
        self.write_stack(out, process.map(|_| "allocated"), leak.stack)
    }
}
