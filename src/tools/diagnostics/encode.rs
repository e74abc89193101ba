//! Serializes a report for the command.

use core::ffi::c_int;

use bytemuck::{bytes_of, cast_slice};
use jmalloc_format::diagnostics::{HeapError, LeakRecord, ReportHeader};
use jmalloc_format::records::{Codec, Record};

use super::Report;
use crate::sys::collections::{MmapHashMap, MmapVec};
use crate::sys::{shared_file, text::write_all};
use crate::tools::unwind::stack_depot::{self, STACK_DEPOT, StackDepot};

/// The definition records of the stacks that a report uses, with ids that are local to the report.
struct Definitions<'a> {
    depot: &'a StackDepot,
    bytes: MmapVec<u8>,
    ids: MmapHashMap<u32>,
}

impl Definitions<'_> {
    fn append_record(&mut self, record: &Record) -> Option<()> {
        let start = self.bytes.len();
        self.bytes.resize(start + record.max_encoded_len())?;
        let len = { Codec::INITIAL }.encode(record, self.bytes.get_mut(start..)?);
        self.bytes.resize(start + len)
    }

    /// Defines `stack` and its callers unless they are already defined. Returns its id in the report.
    fn define_stack(&mut self, stack: u64) -> Option<u64> {
        let mut chain = [0; stack_depot::ALLOC_DEPTH];
        let mut depth = 0;
        for (slot, stack) in chain.iter_mut().zip(self.depot.iterate_frames(stack as u32)) {
            *slot = stack;
            depth += 1;
        }
        let mut caller = 0;
        for &stack in chain.iter().take(depth).rev() {
            if let Some(id) = self.ids.get(stack.into()) {
                caller = id.into();
                continue;
            }
            let ((module, address), id) = (self.depot.get_location(stack), self.ids.len() as u64 + 1);
            self.append_record(&Record::Location { module, address })?;
            self.append_record(&Record::Frame { caller, location: id })?;
            self.ids.insert(stack.into(), id as u32)?;
            caller = id;
        }
        Some(caller)
    }
}

impl Report {
    pub fn write_to(&self, fd: c_int) -> Option<()> {
        let depot = STACK_DEPOT.lock();
        let mut definitions = Definitions { depot: &depot, bytes: MmapVec::new(), ids: MmapHashMap::new() };
        for (path, build_id) in depot.modules() {
            definitions.append_record(&Record::Module { path, build_id })?;
        }
        let (mut leaks, mut errors) = (MmapVec::<LeakRecord>::new(), MmapVec::<HeapError>::new());
        for &leak in self.leaks.iter() {
            leaks.push(LeakRecord { stack: definitions.define_stack(leak.stack)?, ..leak })?;
        }
        for &(mut error) in self.errors.iter() {
            for stack in &mut error.stacks {
                *stack = definitions.define_stack(*stack)?;
            }
            errors.push(error)?;
        }
        let bytes = definitions.bytes;
        drop(depot);
        let header = ReportHeader {
            leak_count: leaks.len() as u32,
            error_count: errors.len() as u32,
            definitions_len: bytes.len() as u32,
            ..self.header
        };
        let sections: [&[u8]; 4] = [bytes_of(&header), cast_slice(&leaks), cast_slice(&errors), &bytes];
        if sections.iter().map(|section| section.len()).sum::<usize>() > shared_file::get_max_file_size() {
            return None;
        }
        sections.iter().try_for_each(|section| write_all(fd, section)).ok()
    }
}
