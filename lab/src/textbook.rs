//! Measures a textbook allocator.

use anyhow::{Context, Result};
use jmalloc_format::text::ByteSize;

use super::check::{self, CheckedReplay, OutOfMemory};
use super::design::{Design, DesignVisitor};
use super::heap::index::Index;
use super::heap::observer::{Observer, SearchCounter};
use super::heap::{Block, Heap, Memory};
use super::progress::Progress;
use super::replay::{self, Allocator, Measurement, NULL};
use super::trace::Workload;

/// Adds C's semantics for null pointers and size 0, which `Heap` omits.
impl<I: Index, J: Observer> Allocator for Heap<'_, I, J> {
    fn malloc(&mut self, size: usize) -> usize {
        if size == 0 { NULL } else { Heap::malloc(self, size).map_or(NULL, Block::address) }
    }

    fn realloc(&mut self, address: usize, size: usize) -> usize {
        match Block::at(address) {
            None => Allocator::malloc(self, size),
            Some(block) if size == 0 => {
                Heap::free(self, block);
                NULL
            }
            Some(block) => Heap::realloc(self, block, size).map_or(NULL, Block::address),
        }
    }

    fn free(&mut self, address: usize) {
        if let Some(block) = Block::at(address) {
            Heap::free(self, block);
        }
    }

    fn alignment(&self, _: usize) -> usize {
        self.alignment
    }

    fn payload(&mut self, address: usize, size: usize) -> Option<&mut [u8]> {
        self.memory.bytes().get_mut(address..address + size)
    }

    fn base_address(&self) -> usize {
        self.memory.base_address()
    }

    fn footprint(&self, address: usize) -> Option<usize> {
        Block::at(address).map(|block| self.memory.size(block))
    }
}

pub struct Measure<'a> {
    pub workload: Workload<'a>,
    pub memory: &'a mut Memory,
    pub label: &'a str,
}

impl DesignVisitor for Measure<'_> {
    type Output = Result<Measurement>;

    fn visit<I: Index>(self, Design { fit, alignment, .. }: Design) -> Result<Measurement> {
        let Self { workload, memory, label } = self;
        let progress = &mut Progress::new(label.into(), 2 * workload.operations.len());
        let mut heap = Heap::<I, SearchCounter>::new(memory, fit, alignment);
        let mut checked = check::run_checked_replay(&mut heap, workload, progress);
        if checked.as_ref().is_err_and(anyhow::Error::is::<OutOfMemory>) {
            let limit = ByteSize(heap.memory.limit());
            checked = checked.context(format!("the heap cannot grow (its limit is {limit})"));
        }
        let CheckedReplay { footprint, mut slots } = checked?;
        let (heap_bytes, examined) = (heap.memory.heap_size() as u64, Some(heap.observer.0));
        let seconds = replay::measure_fastest(|| {
            let mut heap = Heap::<I>::new(memory, fit, alignment);
            replay::run_timed_replay(&mut heap, workload, &mut slots, progress)
        });
        Ok(Measurement { heap_bytes, footprint, examined, seconds })
    }
}
