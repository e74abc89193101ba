//! Records which C++ operator, or sized `free`, a call came through. All of them share a few entry
//! points, so while the heap checker is enabled each stores its type in a thread-local slot.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jmalloc_format::diagnostics::HeapError;

use crate::sys::tls::{self, Slot};

/// True until the configuration is applied, so that no early call is missed.
pub static TRACK_ALLOC_TYPE: AtomicBool = AtomicBool::new(true);

/// Flags in the low 8 bits. The other bits hold the size argument plus one, or 0 if there is none.
#[derive(Clone, Copy, Default)]
pub struct AllocType(usize);

impl AllocType {
    pub const OPERATOR: u8 = 1;
    pub const ARRAY: u8 = HeapError::ALLOC_TYPE_ARRAY;
    pub const ALIGNED: u8 = HeapError::ALLOC_TYPE_ALIGNED;
    /// A `new` that is retrying after the new-handler, whose type is no longer known. Matches any type.
    pub const ANY: u8 = 8;

    #[inline(always)]
    pub fn add(flags: u8, size: Option<usize>) {
        if TRACK_ALLOC_TYPE.load(Relaxed) {
            let size = size.map_or(0, |size| size.min(usize::MAX >> 9) + 1);
            tls::set(Slot::AllocType, tls::get(Slot::AllocType) | size << 8 | usize::from(flags));
        }
    }

    /// Returns the type of the current call, and clears the slot.
    #[inline(always)]
    pub fn take() -> Self {
        let alloc_type = Self(tls::get(Slot::AllocType));
        tls::set(Slot::AllocType, 0);
        alloc_type
    }

    #[inline(always)]
    pub fn flags(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    pub fn size(self) -> Option<usize> {
        (self.0 >> 8).checked_sub(1)
    }
}
