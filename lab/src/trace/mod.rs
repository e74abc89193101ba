//! A trace: the sequence of calls to replay.

pub mod rep;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};
use bytemuck::{CheckedBitPattern, NoUninit};
use jmalloc_format::text::{ByteSize, Sanitized};
use thousands::Separable;

use super::heap::HEAP_LIMIT;

/// This many operations take about 2 GiB of memory.
const MAX_OPERATIONS: u64 = 100_000_000;

macro_rules! include_traces {
    ($($name:literal),+) => {
        [$(($name, include_str!(concat!("../../traces/", $name, ".rep")))),+]
    };
}

/// The name and contents of each built-in trace. `scripts/bench/lab_traces.py` generates them.
pub const BUILT_IN_TRACES: [(&str, &str); 6] =
    include_traces!("tour", "coalescing", "alternating", "realloc", "random", "sqlite");

#[derive(Clone, Copy, PartialEq, Debug, NoUninit, CheckedBitPattern)]
#[repr(u32)]
pub enum Call {
    Malloc,
    Realloc,
    Free,
}

impl Call {
    pub fn letter(self) -> char {
        ['a', 'r', 'f'][self as usize]
    }
}

#[derive(Clone, Copy, PartialEq, Debug, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct Operation {
    pub call: Call,
    /// The index of the block in a replay's slot table. Slots are reused, so that the table stays in the
    /// cache for any trace length and any ids.
    pub slot: u32,
    /// 0 for a free.
    pub size: u64,
}

/// The part of a trace that a replay needs. Every `Realloc` and `Free` refers to a slot that a `Malloc` has
/// filled, except `free(NULL)`, whose slot is never filled.
#[derive(Clone, Copy, Default)]
pub struct Workload<'a> {
    pub operations: &'a [Operation],
    pub slots: usize,
    /// The number of operations completed when the payload first reaches its peak.
    pub peak_step: usize,
}

#[derive(Default, PartialEq, Debug)]
pub struct Trace {
    pub name: String,
    pub operations: Vec<Operation>,
    pub peak_payload: u128,
    pub peak_step: usize,
    /// The id of each `Malloc`'s block.
    ids: Vec<u64>,
    /// The size in each slot, at the end.
    sizes: Vec<u64>,
    free_slots: Vec<u32>,
    null_slot: Option<u32>,
    payload: u128,
}

impl Trace {
    pub fn label(&self) -> String {
        Sanitized(&self.name).to_string()
    }

    pub fn check_heap_limit(&self) -> Result<()> {
        let (label, Self { peak_payload, peak_step, .. }, limit) = (self.label(), self, ByteSize(HEAP_LIMIT));
        ensure!(
            *peak_payload < HEAP_LIMIT as u128,
            "{label} needs {peak_payload} bytes at operation {peak_step}, over the heap limit of {limit}"
        );
        Ok(())
    }

    pub fn workload(&self) -> Workload<'_> {
        Workload { operations: &self.operations, slots: self.sizes.len(), peak_step: self.peak_step }
    }

    /// Iterates over the operations, each with the id of its block. `free(NULL)` has none.
    pub fn with_ids(&self) -> impl Iterator<Item = (Operation, Option<u64>)> {
        let (mut ids, mut by_slot) = (self.ids.iter(), vec![None; self.sizes.len()]);
        self.operations.iter().map(move |&operation| {
            let id = &mut by_slot[operation.slot as usize];
            if operation.call == Call::Malloc {
                *id = ids.next().copied();
            }
            (operation, *id)
        })
    }

    fn add_slot(&mut self) -> u32 {
        self.sizes.push(0);
        self.sizes.len() as u32 - 1
    }

    /// Returns the number of `Malloc` operations.
    pub fn block_count(&self) -> u64 {
        self.ids.len() as u64
    }

    /// Returns the new block's slot.
    pub fn malloc(&mut self, id: u64, size: u64) -> u32 {
        let slot = self.free_slots.pop().unwrap_or_else(|| self.add_slot());
        self.ids.push(id);
        self.push(Call::Malloc, slot, size);
        slot
    }

    pub fn realloc(&mut self, slot: u32, size: u64) {
        self.push(Call::Realloc, slot, size);
    }

    pub fn free(&mut self, slot: u32) {
        self.push(Call::Free, slot, 0);
        self.free_slots.push(slot);
    }

    fn free_null(&mut self) {
        let slot = self.null_slot.unwrap_or_else(|| self.add_slot());
        self.null_slot = Some(slot);
        self.push(Call::Free, slot, 0);
    }

    fn push(&mut self, call: Call, slot: u32, size: u64) {
        self.operations.push(Operation { call, slot, size });
        self.payload -= u128::from(std::mem::replace(&mut self.sizes[slot as usize], size));
        self.payload += u128::from(size);
        if self.payload > self.peak_payload {
            (self.peak_payload, self.peak_step) = (self.payload, self.operations.len());
        }
    }
}

pub fn check_operation_limit(operations: u64) -> Result<()> {
    if operations > MAX_OPERATIONS {
        bail!("there are more operations than the lab's limit of {}", MAX_OPERATIONS.separate_with_commas());
    }
    Ok(())
}
