//! The report as one screen of text.

use core::fmt::{self, Display, Write};

use jmalloc_format::counters::BucketCount;
use jmalloc_format::text::ByteSize;

use super::{Metric, Report};
use crate::sys::text::Escaped;

/// Displays thousandths as a percentage.
struct Percent(usize);

impl Display for Percent {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:>11}.{}%", self.0 / 10, self.0 % 10)
    }
}

pub fn write_report(out: &mut impl Write, report: &Report) -> fmt::Result {
    writeln!(out, "jmalloc: {} (pid {})\ncalls", Escaped(report.program), report.pid)?;
    for (name, calls) in report.counts.call_counts().entries() {
        writeln!(out, "  {name:<12}{calls:>14}")?;
    }
    writeln!(out, "memory")?;
    let notes = [
        "exact, in usable bytes",
        "estimate: maximum live bytes, including thread caches",
        "estimate: in use, or free and retained",
        "estimate",
        "exact, for the whole process",
    ];
    for (Metric { name, value, .. }, note) in report.metrics.iter().zip(notes) {
        if let Some(value) = *value {
            writeln!(out, "  {name:<12}{:>14}  {note}", ByteSize(value))?;
        }
    }
    if let Some(utilisation) = report.utilisation {
        writeln!(out, "  utilisation {}  estimate: peak / heap peak", Percent(utilisation))?;
    }
    let allocation_count = report.counts.call_counts().allocations() as usize;
    if allocation_count > 0 {
        writeln!(out, "busiest size classes (up to, allocations, share)")?;
    }
    for BucketCount { bucket, allocations } in report.counts.top_buckets() {
        let permille = (allocations as usize * 1000).checked_div(allocation_count).unwrap_or(0);
        writeln!(out, "  {bucket:<12}{allocations:>14}{}", Percent(permille))?;
    }
    Ok(())
}
