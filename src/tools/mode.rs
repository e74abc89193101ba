//! The set of enabled tools, kept in the allocator's feature bits.

use crate::allocator::extension;
use crate::allocator::thread_heap::registry;

#[derive(Clone, Copy)]
#[repr(u16)]
pub enum Mode {
    /// Blocks come from another allocator.
    SystemBackend = extension::FORWARDING,
    /// The profiler records a sample of the blocks, or all of them.
    Sample = extension::SAMPLING,
    Record = 4,
    Trace = 8,
    Hooks = 16,
    FaultInjection = 32,
    /// Both track each block's size and stack. The heap checker also adds redzones.
    Leaks = 64,
    Check = 128,
    Perturb = 256,
}

impl Mode {
    /// Takes effect at the next call of every thread.
    pub fn set_enabled(self, is_enabled: bool) {
        if is_enabled {
            registry::enable_features(self as u16)
        } else {
            extension::disable_features(self as u16)
        }
    }
}

#[derive(Clone, Copy)]
pub struct Modes(u16);

impl Modes {
    #[inline]
    pub fn load() -> Self {
        Self(extension::get_features())
    }

    #[inline]
    pub fn has(self, mode: Mode) -> bool {
        self.0 & mode as u16 != 0
    }

    #[inline]
    pub fn is_profiling(self) -> bool {
        self.has(Mode::Sample) || self.has(Mode::Record)
    }

    #[inline]
    pub fn is_tracking(self) -> bool {
        self.has(Mode::Leaks) || self.has(Mode::Check)
    }

    /// Keeps only the modes that decide a block's layout, which apply to the library's own allocations too.
    pub fn without_observers(self) -> Self {
        Self(self.0 & (Mode::SystemBackend as u16 | Mode::Leaks as u16 | Mode::Check as u16))
    }
}
