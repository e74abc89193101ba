//! An allocation function and the arguments that the program passed to it.

use core::ffi::c_int;
use core::fmt::{self, Display};

use jmalloc_format::counters::CallKind;

use crate::allocator::counters::Counters;
use crate::allocator::thread_heap::Request;
use crate::sys::{errno, mmap};

#[derive(Clone, Copy)]
pub enum Call {
    Malloc { size: usize },
    Calloc { count: usize, size: usize },
    Realloc { address: usize, size: usize },
    Reallocarray { address: usize, count: usize, size: usize },
    Memalign { align: usize, size: usize },
    AlignedAlloc { align: usize, size: usize },
    PosixMemalign { align: usize, size: usize },
    Valloc { size: usize },
    Pvalloc { size: usize },
    Free { address: usize },
}

use Call::*;

impl Call {
    #[inline(always)]
    pub fn kind(self) -> CallKind {
        match self {
            Malloc { .. } => CallKind::Malloc,
            Calloc { .. } => CallKind::Calloc,
            Realloc { .. } | Reallocarray { .. } => CallKind::Realloc,
            Free { .. } => CallKind::Free,
            _ => CallKind::Aligned,
        }
    }

    /// Returns the address of the block that the call frees or resizes, or 0.
    #[inline(always)]
    pub fn old_address(self) -> usize {
        match self {
            Realloc { address, .. } | Reallocarray { address, .. } | Free { address } => address,
            _ => 0,
        }
    }

    /// The requested size, saturated on overflow.
    #[inline(always)]
    pub fn size(self) -> usize {
        match self {
            Calloc { count, size } | Reallocarray { count, size, .. } => count.saturating_mul(size),
            Pvalloc { size } => size.max(1).checked_next_multiple_of(mmap::page_size()).unwrap_or(usize::MAX),
            Malloc { size } | Realloc { size, .. } | Valloc { size } => size,
            Memalign { size, .. } | AlignedAlloc { size, .. } | PosixMemalign { size, .. } => size,
            Free { .. } => 0,
        }
    }

    /// Whether the call only frees, as `realloc` to size 0 does.
    #[inline(always)]
    pub fn is_free(self) -> bool {
        matches!(self, Free { .. }) || (self.old_address() != 0 && self.size() == 0)
    }

    /// Returns `EINVAL` for an invalid alignment. As in glibc 2.38 and later, only `memalign` rounds one up.
    #[inline(always)]
    pub fn to_request(self) -> Result<Request, c_int> {
        let plain = Request::from_size(self.size());
        let align = match self {
            Memalign { align, .. } => align.checked_next_power_of_two(),
            AlignedAlloc { align, .. } => align.is_power_of_two().then_some(align),
            PosixMemalign { align, .. } => {
                (align.is_power_of_two() && align >= size_of::<usize>()).then_some(align)
            }
            Valloc { .. } | Pvalloc { .. } => Some(mmap::page_size()),
            _ => return Ok(Request { zeroed: matches!(self, Calloc { .. }), ..plain }),
        };
        Ok(Request { align: align.ok_or(libc::EINVAL)?, ..plain })
    }
}

/// Counts a failed call, sets `errno`, and returns the null address.
#[cold]
pub fn record_failure(counters: &Counters, kind: CallKind, error: c_int) -> usize {
    counters.record_failure(kind);
    errno::set(error);
    0
}

/// Displays an address as `0x…`, or `NULL`.
pub struct Pointer(pub usize);

impl Display for Pointer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.0 == 0 { out.write_str("NULL") } else { write!(out, "{:#x}", self.0) }
    }
}

impl Display for Call {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let block = Pointer(self.old_address());
        match self {
            Malloc { size } => write!(out, "malloc({size})"),
            Calloc { count, size } => write!(out, "calloc({count}, {size})"),
            Realloc { size, .. } => write!(out, "realloc({block}, {size})"),
            Reallocarray { count, size, .. } => write!(out, "reallocarray({block}, {count}, {size})"),
            Memalign { align, size } => write!(out, "memalign({align}, {size})"),
            AlignedAlloc { align, size } => write!(out, "aligned_alloc({align}, {size})"),
            PosixMemalign { align, size } => write!(out, "posix_memalign({align}, {size})"),
            Valloc { size } => write!(out, "valloc({size})"),
            Pvalloc { size } => write!(out, "pvalloc({size})"),
            Free { .. } => write!(out, "free({block})"),
        }
    }
}
