//! Caches unwind results, so that a repeated stack is recognised without unwinding it.
//!
//! For a given stack pointer, the next address that an unwind reads depends only on the values that it
//! has read, so unwinds form a trie. A lookup needs only independent loads and comparisons, whereas
//! unwinding needs a chain of dependent table lookups.

use bytemuck::Zeroable;

use crate::sys::collections::{MmapArray, MmapHashMap};
use crate::sys::tls;

/// The cache is cleared when it would exceed this many reads.
const MAX_READS: usize = 1 << 20;
/// A thread on another stack cannot match an earlier thread's reads, so the cache is cleared if it
/// inherits more than this many. Clearing fewer would cost short-lived threads more than it saves.
const MAX_INHERITED_READS: usize = 1 << 9;
const VALUE_BITS: u32 = 40;

/// Terminator entries point here. The value is never a stack id, so a lookup's comparison fails on it.
static SENTINEL: usize = usize::MAX;

/// A stack word that an unwind has read.
#[derive(Clone, Copy, Zeroable)]
pub struct StackRead {
    pub address: usize,
    pub value: usize,
}

#[derive(Clone, Copy)]
pub struct UnwindResult {
    pub stack_id: u32,
    /// The stack's modules that can be unloaded.
    pub module_mask: u64,
}

/// Where an unwind leaves the trie: the key of the missing branch, and the number of reads before it.
pub struct Divergence {
    key: u64,
    prefix_len: usize,
}

/// A zeroed value is an empty cache.
pub struct UnwindCache {
    /// Sequences of reads. Each ends with two terminator entries that hold its `UnwindResult`.
    reads: MmapArray<StackRead>,
    len: usize,
    /// The start index of each sequence, keyed by stack pointer or by the read at which it diverges.
    branches: MmapHashMap<u32>,
    /// The TLS address of the thread that last called `insert`.
    last_thread: usize,
}

impl UnwindCache {
    #[inline(always)]
    pub fn lookup(&self, sp: usize) -> Result<UnwindResult, Divergence> {
        let mut divergence = Divergence { key: sp as u64 | 1 << 63, prefix_len: 0 };
        loop {
            let Some(start) = self.branches.get(divergence.key) else { return Err(divergence) };
            // SAFETY: `start` is the index of a terminated sequence in `reads`. Every earlier read matched
            // its cached value, so an unwind would also read the next address.
            let (index, actual) = unsafe {
                let first = self.reads.as_ptr().add(start as usize);
                let load = |read: *const StackRead| ((*read).address as *const usize).read_volatile();
                let mut read = first;
                while load(read) == (*read).value {
                    read = read.add(1);
                }
                if (*read).address == &raw const SENTINEL as usize {
                    let (stack_id, module_mask) = ((*read).value as u32, (*read.add(1)).value as u64);
                    return Ok(UnwindResult { stack_id, module_mask });
                }
                (read.offset_from_unsigned(first), load(read))
            };
            // A branch repeats this read first, so the low bits of `actual` are enough for its key.
            let key = (start as usize + index + 1) << VALUE_BITS | actual & ((1 << VALUE_BITS) - 1);
            divergence = Divergence { key: key as u64, prefix_len: divergence.prefix_len + index };
        }
    }

    /// Inserts the unwind for which `lookup` returned `miss`.
    pub fn insert(&mut self, miss: &Divergence, reads: &[StackRead], result: UnwindResult) -> Option<()> {
        let terminator = [result.stack_id as usize, result.module_mask as usize]
            .map(|value| StackRead { address: &raw const SENTINEL as usize, value });
        let (suffix, start) = (reads.get(miss.prefix_len..)?, self.len);
        let end = start + suffix.len() + terminator.len();
        let is_new_thread = core::mem::replace(&mut self.last_thread, tls::address()) != tls::address();
        if end > MAX_READS || (is_new_thread && start > MAX_INHERITED_READS) {
            self.clear();
            return None;
        }
        self.reads.reserve(end.next_power_of_two())?;
        self.reads[start..start + suffix.len()].copy_from_slice(suffix);
        self.reads[start + suffix.len()..end].copy_from_slice(&terminator);
        self.len = end;
        self.branches.insert(miss.key, start as u32)
    }

    pub fn clear(&mut self) {
        (self.len, self.branches) = (0, MmapHashMap::new());
    }
}
