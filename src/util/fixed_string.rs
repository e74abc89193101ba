//! A fixed-capacity string that does not allocate.

use core::fmt::{self, Write};

/// A write that exceeds the capacity of `N` bytes is truncated and returns an error.
pub struct FixedString<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> FixedString<N> {
    pub const fn new() -> Self {
        Self { bytes: [0; N], len: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) -> fmt::Result {
        let spare = &mut self.bytes[self.len..];
        let fits = bytes.len() <= spare.len();
        self.len += spare.iter_mut().zip(bytes).map(|(to, from)| *to = *from).count();
        if fits { Ok(()) } else { Err(fmt::Error) }
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Calls `source` with the unused capacity, and extends the string by the byte count that it returns.
    pub fn append_with(&mut self, source: impl FnOnce(&mut [u8]) -> usize) {
        self.len += source(&mut self.bytes[self.len..]);
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl<const N: usize> Write for FixedString<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes())
    }
}
