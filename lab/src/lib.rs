//! The malloc lab: replays traces against the textbook allocators, or preloaded ones, and measures them.
//!
//! Start reading at `heap`, which holds the textbook allocators.

mod check;
pub mod design;
pub mod heap;
pub mod page;
pub mod preload;
mod progress;
mod replay;
pub mod results;
#[cfg(test)]
mod tests;
mod textbook;
pub mod trace;

use anyhow::{Context, Result};
use jmalloc_format::text::Sanitized;

use self::design::Design;
use self::heap::Memory;
use self::preload::PreloadedAllocator;
use self::results::Row;
use self::textbook::Measure;
use self::trace::Trace;

/// The allocators to measure.
pub struct Lab {
    designs: Vec<Design>,
    preloaded: Vec<PreloadedAllocator>,
    memory: Memory,
}

impl Lab {
    pub fn new(designs: Vec<Design>, preloaded: Vec<PreloadedAllocator>) -> Result<Self> {
        let memory = Memory::new().context("cannot reserve addresses for the heap")?;
        Ok(Self { designs, preloaded, memory })
    }

    /// Returns the width of the table's allocator column.
    pub fn name_width(&self) -> usize {
        let names = self.preloaded.iter().map(|allocator| Sanitized(&allocator.name).to_string());
        names.map(|name| name.chars().count()).fold("segregated first".len(), usize::max)
    }

    /// Measures one allocator on `trace` each time that the iterator is advanced.
    pub fn measure(&mut self, trace: &Trace) -> impl Iterator<Item = Result<Row>> {
        let Self { designs, preloaded, memory } = self;
        let make_label = |name: &str| format!("{}, {}", trace.label(), Sanitized(name));
        let textbook_rows = designs.iter().map(move |&design| {
            let label = make_label(&design.name());
            let measurement = design.dispatch(Measure { workload: trace.workload(), memory, label: &label });
            Ok(Row::new(trace, design.name(), Some(design), &measurement.context(label)?))
        });
        textbook_rows.chain(preloaded.iter().map(move |allocator| {
            let label = make_label(&allocator.name);
            let measurement = allocator.measure(trace.workload(), &label);
            Ok(Row::new(trace, allocator.name.clone(), None, &measurement.context(label)?))
        }))
    }
}
