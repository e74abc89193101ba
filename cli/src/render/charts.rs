//! The charts of a profile's page, as SVG.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::profile::SizeBucket;
use crate::analysis::process_stream::Breakdown;
use crate::text::{format_bytes, format_bytes_compact, format_count};

const WIDTH: f64 = 1200.0;
/// The plot's left and right edges, and its top and bottom.
const X: (f64, f64) = (90.0, 1170.0);
const Y: (f64, f64) = (15.0, 215.0);
const DIVISIONS: usize = 4;
const MAP_COLUMNS: usize = 100;
/// Only a corrupt file has more cells.
const MAX_CELLS: usize = 20_000;

fn to_y(value: f64, max_value: f64) -> f64 {
    (Y.1 - (Y.1 - Y.0) * value / max_value).round()
}

fn render_plot(name: &str, max_value: f64, label: impl Fn(f64) -> String, content: Markup) -> Markup {
    html! {
        svg role="img" aria-label=(name) viewBox={ "0 0 " (WIDTH) " " (Y.1 + 25.0) } {
            @for value in (0..=DIVISIONS).map(|step| max_value * step as f64 / DIVISIONS as f64) {
                line.grid x1=(X.0) x2=(X.1) y1=(to_y(value, max_value)) y2=(to_y(value, max_value)) {}
                text x=(X.0 - 8.0) y=(to_y(value, max_value) + 4.0) text-anchor="end" { (label(value)) }
            }
            (content)
        }
    }
}

/// Each series is a CSS class and its points. It is drawn as a step function.
pub fn render_time_series(series: [(&str, &[(u64, f64)]); 2]) -> Markup {
    let points = || series.iter().flat_map(|(_, points)| *points);
    let (start, end) =
        (points().map(|point| point.0).min().unwrap_or(0), points().map(|point| point.0).max().unwrap_or(0));
    let (duration, max_value) =
        ((end - start).max(1) as f64, points().map(|point| point.1).fold(1.0, f64::max));
    let to_x = |time: u64| (X.0 + (X.1 - X.0) * (time - start) as f64 / duration).round();
    let steps = |points: &[(u64, f64)]| {
        let ends = points.iter().skip(1).map(|point| point.0).chain([end]);
        let step = |(&(time, value), until)| {
            format!("{},{y} {},{y} ", to_x(time), to_x(until), y = to_y(value, max_value))
        };
        points.iter().zip(ends).map(step).collect::<String>()
    };
    let content = html! {
        @for time in (0..=DIVISIONS).map(|step| start + (end - start) / DIVISIONS as u64 * step as u64) {
            text x=(to_x(time)) y=(Y.1 + 20.0) text-anchor="middle" { (format!("{:.3} s", time as f64 / 1e9)) }
        }
        @for (class, points) in series { polyline class=(class) points=(steps(points)) {} }
    };
    render_plot("Memory over time", max_value, format_bytes, content)
}

pub fn render_histogram(sizes: &[SizeBucket], estimate_prefix: &str) -> Markup {
    let log2_size = |bucket: Option<&SizeBucket>| bucket.map_or(0, |bucket| bucket.up_to.ilog2());
    let first = log2_size(sizes.first());
    let max_value = sizes.iter().map(|bucket| bucket.calls).fold(DIVISIONS as u64, u64::max) as f64;
    let width = ((X.1 - X.0) / f64::from(log2_size(sizes.last()) - first + 1)).min(120.0);
    let content = html! {
        @for bucket in sizes {
            @let (x, y) = (X.0 + width * f64::from(log2_size(Some(bucket)) - first), to_y(bucket.calls as f64, max_value).min(Y.1 - 1.0));
            @let size = format_bytes_compact(bucket.up_to);
            rect.live x=(x + 2.0) y=(y) width=(width - 4.0) height=(Y.1 - y) {
                title { "up to " (size) ": " (estimate_prefix) (format_count(bucket.calls)) " calls" }
            }
            text x=(x + width / 2.0) y=(Y.1 + 20.0) text-anchor="middle" { (size) }
        }
    };
    render_plot("Calls by size", max_value, |calls| format_count(calls as u64), content)
}

/// Draws a square for each cell with resident bytes, in address order, filled from the bottom. Each run of
/// cells with none is one blank square.
pub fn render_heap_map(breakdown: &Breakdown) -> Markup {
    let mut cells = BTreeMap::<u64, [f64; 3]>::new();
    for cell in breakdown.cells.iter().take(MAX_CELLS) {
        for (sum, bytes) in cells.entry(cell.address).or_default().iter_mut().zip(cell.bytes) {
            *sum += bytes as f64;
        }
    }
    let (mut squares, mut next_address) = (Vec::new(), None);
    for (address, bytes) in cells {
        if next_address.is_some_and(|next_address| next_address != address) {
            squares.push(None);
        }
        squares.push(Some((address, bytes)));
        next_address = address.checked_add(breakdown.cell_size);
    }
    let (side, size) = (WIDTH / MAP_COLUMNS as f64, breakdown.cell_size.max(1) as f64);
    html! {
        svg role="img" aria-label="Map of the heap" viewBox={ "0 0 " (WIDTH) " " (side * squares.len().div_ceil(MAP_COLUMNS).max(1) as f64) } {
            @for (index, (address, bytes)) in squares.iter().enumerate().filter_map(|(index, square)| Some((index, (*square)?))) {
                @let [live, pinned, returnable] = bytes;
                g transform={ "translate(" (side * (index % MAP_COLUMNS) as f64) " " (side * (index / MAP_COLUMNS) as f64) ")" } {
                    title { (format!("{address:#x}: {} live, {} pinned, {} returnable", format_bytes(live), format_bytes(pinned), format_bytes(returnable))) }
                    @for (class, category_bytes, stacked_bytes) in [("non-resident", size, size), ("returnable", returnable, live + pinned + returnable), ("pinned", pinned, live + pinned), ("live", live, live)] {
                        @let height = (10.0 * (side - 1.0) * (stacked_bytes / size).min(1.0)).ceil() / 10.0;
                        @if category_bytes > 0.0 { rect class=(class) y=(format!("{:.1}", side - 1.0 - height)) width=(side - 1.0) height=(height) {} }
                    }
                }
            }
        }
    }
}
