//! The metrics of one allocator on one trace, as data and as a table row.

use jmalloc_format::text::{ByteSize, Sanitized};
use serde::Serialize;
use thousands::Separable;

use super::design::Design;
use super::replay::Measurement;
use super::trace::Trace;

/// The throughput, in operations per second, that scores all of `THROUGHPUT_POINTS`.
const FULL_SCORE_THROUGHPUT: f64 = 10e6;
const UTILISATION_POINTS: f64 = 60.0;
const THROUGHPUT_POINTS: f64 = 40.0;

pub const HEADINGS: [&str; 7] = ["heap", "util", "internal", "external", "search", "ops/s", "score"];
const COLUMN_WIDTHS: [usize; 7] = [10, 6, 8, 8, 8, 7, 5];

/// Utilisation, internal fragmentation and external fragmentation are fractions of the heap that sum to 1.
#[derive(Serialize)]
pub struct Row {
    trace: String,
    pub allocator: String,
    index: Option<&'static str>,
    fit: Option<&'static str>,
    align: Option<usize>,
    operations: usize,
    peak_payload: u64,
    heap_bytes: u64,
    utilisation: f64,
    internal_fragmentation: Option<f64>,
    external_fragmentation: Option<f64>,
    examined_per_op: Option<f64>,
    ops_per_second: f64,
    score: f64,
}

impl Row {
    pub(crate) fn new(trace: &Trace, name: String, design: Option<Design>, result: &Measurement) -> Self {
        let (operations, payload) = (trace.operations.len(), trace.peak_payload as u64);
        // A tiny trace can fit in pages that a real allocator had resident at the start.
        let heap_bytes = result.heap_bytes.max(payload);
        let footprint = result.footprint.map(|bytes| bytes.clamp(payload, heap_bytes));
        let fraction = |bytes: u64| bytes as f64 / heap_bytes.max(1) as f64;
        let ops_per_second = (operations as f64 / result.seconds.max(1e-9)).round();
        Self {
            trace: trace.name.clone(),
            allocator: name,
            index: design.map(|design| design.index.name()),
            fit: design.map(|design| design.fit.name()),
            align: design.map(|design| design.alignment),
            operations,
            peak_payload: payload,
            heap_bytes,
            utilisation: fraction(payload),
            internal_fragmentation: footprint.map(|bytes| fraction(bytes - payload)),
            external_fragmentation: footprint.map(|bytes| fraction(heap_bytes - bytes)),
            examined_per_op: result.examined.map(|blocks| blocks as f64 / operations.max(1) as f64),
            ops_per_second,
            score: UTILISATION_POINTS * fraction(payload)
                + THROUGHPUT_POINTS * (ops_per_second / FULL_SCORE_THROUGHPUT).min(1.0),
        }
    }

    /// Returns the cells in the order of `HEADINGS`.
    pub fn cells(&self) -> [String; 7] {
        let percent = |fraction: f64| format!("{:.1}%", 100.0 * fraction);
        let cells = [
            Some(ByteSize(self.heap_bytes as usize).to_string()),
            Some(percent(self.utilisation)),
            self.internal_fragmentation.map(percent),
            self.external_fragmentation.map(percent),
            self.examined_per_op.map(|blocks| format!("{blocks:.1}")),
            Some(format_rate(self.ops_per_second)),
            Some(format!("{:.0}", self.score)),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "-".into()))
    }
}

fn format_rate(per_second: f64) -> String {
    if per_second >= 1e6 { format!("{:.1}M", per_second / 1e6) } else { format!("{:.1}k", per_second / 1e3) }
}

pub fn format_summary(trace: &Trace) -> String {
    let operations = trace.operations.len().separate_with_commas();
    let peak = ByteSize(trace.peak_payload.try_into().unwrap_or(usize::MAX));
    format!("{operations} operations, {peak} live at the peak")
}

/// The column widths are fixed, so that each row can be printed as soon as it is measured.
pub fn format_line(name: &str, name_width: usize, cells: [impl AsRef<str>; 7]) -> String {
    let cells = cells.iter().zip(COLUMN_WIDTHS).map(|(cell, width)| format!(" {:>width$}", cell.as_ref()));
    format!("  {:name_width$}{}\n", Sanitized(name).to_string(), cells.collect::<String>())
}

/// Tabulates the means of each allocator that completed every trace. Throughput is weighted by time.
pub fn format_means(by_trace: &[Vec<Row>], name_width: usize) -> String {
    let mut table = format!("Mean of {} traces\n", by_trace.len());
    table += &format_line("allocator", name_width, ["", "util", "", "", "", "ops/s", "score"]);
    for name in by_trace.iter().take(1).flatten().map(|row| &row.allocator) {
        let rows = by_trace.iter().map(|rows| rows.iter().find(|row| row.allocator == *name));
        let Some(rows) = rows.collect::<Option<Vec<_>>>() else { continue };
        let mean = |field: fn(&Row) -> f64| rows.iter().copied().map(field).sum::<f64>() / rows.len() as f64;
        let seconds = mean(|row| row.operations as f64 / row.ops_per_second.max(1.0));
        let throughput = format_rate(mean(|row| row.operations as f64) / seconds.max(1e-9));
        let utilisation = format!("{:.1}%", 100.0 * mean(|row| row.utilisation));
        let score = format!("{:.0}", mean(|row| row.score));
        table += &format_line(name, name_width, ["", &utilisation, "", "", "", &throughput, &score]);
    }
    table
}
