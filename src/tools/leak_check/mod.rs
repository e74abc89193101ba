//! The leak checker: totals the reachable and the leaked blocks of each allocation stack.

pub mod server;

use jmalloc_format::diagnostics::{BlockTotals, LeakRecord, ReportHeader, ScanError};

use super::diagnostics::Report;
use super::mark::mark_bitmap::{REACHABLE, UNMARKED};
use super::mark::{MarkPurpose, Marker, Object, with_marker};
use super::unwind::{caller_context::Boundary, stack_depot};
use crate::sys::collections::MmapVec;

/// Colors of leaked blocks: after the pass that finds candidate direct leaks, and after the pass that counts.
const LEAKED: u8 = 2;
const COUNTED: u8 = 3;

/// `indices` maps a stack id to its index in `records` plus one, or to 0 if it has no record.
struct RecordTable<'a> {
    records: &'a mut MmapVec<LeakRecord>,
    indices: MmapVec<u32>,
}

impl RecordTable<'_> {
    #[inline(always)]
    fn get_or_insert(&mut self, stack: u32) -> Option<&mut LeakRecord> {
        if self.indices.len() <= stack as usize {
            self.indices.resize(stack as usize + 1)?;
        }
        let index = &mut self.indices[stack as usize];
        if *index == 0 {
            self.records.push(LeakRecord { stack: stack.into(), ..LeakRecord::default() })?;
            *index = self.records.len() as u32;
        }
        Some(&mut self.records[*index as usize - 1])
    }
}

fn classify_blocks(marker: &mut Marker, table: &mut RecordTable) -> Result<(), ScanError> {
    // Blocks inherited through `fork` are not leaks of the child, so they are roots.
    if stack_depot::has_inherited_stacks() {
        marker.for_each_object(|marker, object| {
            if stack_depot::is_internal_or_inherited(object.stack) {
                marker.mark_from(object, UNMARKED, REACHABLE);
            }
        });
    }
    marker.finish()?;

    // A leaked block that no earlier candidate reaches is a candidate direct leak. A later one may reach it,
    // so they are counted in reverse: each direct leak then has no references from outside its own cycle.
    let (mut candidates, mut result) = (MmapVec::<usize>::new(), Ok(()));
    let get_totals = |object: Object| BlockTotals { blocks: 1, bytes: object.size as u64 };
    marker.for_each_object(|marker, object| {
        let added = match marker.get_color(object.base) {
            _ if object.is_collected || stack_depot::is_internal_or_inherited(object.stack) => Some(()),
            REACHABLE => {
                table.get_or_insert(object.stack).map(|record| record.reachable += get_totals(object))
            }
            UNMARKED => {
                marker.mark_from(object, UNMARKED, LEAKED);
                result = result.and(marker.finish().map(drop));
                candidates.push(object.base)
            }
            _ => Some(()),
        };
        result = result.and(added.ok_or(ScanError::NO_MEMORY));
    });
    result?;
    while let Some(base) = candidates.pop() {
        if let Some(object) = marker.find_object(base).filter(|_| marker.get_color(base) == LEAKED) {
            marker.mark_from(object, LEAKED, COUNTED);
            let BlockTotals { blocks, bytes } = marker.finish()?;
            let record = table.get_or_insert(object.stack).ok_or(ScanError::NO_MEMORY)?;
            record.direct += get_totals(object);
            record.indirect += BlockTotals { blocks: blocks - 1, bytes: bytes - object.size as u64 };
        }
    }
    Ok(())
}

/// Adds leak records to `report`, most leaked bytes first. Sets `ReportHeader::LEAKS_CHECKED` on success.
#[inline(always)]
pub fn find_leaks(boundary: Boundary, report: &mut Report) {
    let Report { header, leaks: records, .. } = report;
    let result = with_marker(boundary, MarkPurpose::Leaks, || true, &mut |marker, scan_error| {
        header.scan_error = scan_error;
        classify_blocks(marker, &mut RecordTable { records, indices: MmapVec::new() })
    });
    match result {
        Ok(()) => header.flags |= ReportHeader::LEAKS_CHECKED,
        Err(scan_error) => (header.scan_error, *records) = (scan_error, MmapVec::new()),
    }
    records.sort_unstable_by_key(|record| !record.leaked().bytes);
}
