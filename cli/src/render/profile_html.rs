//! A profile as one HTML page.

use anyhow::Result;
use inferno::flamegraph::{self, Direction, TextTruncateDirection};
use maud::{Markup, html};

use super::folded::CallTree;
use super::profile::{Report, Resident};
use super::{charts, page};
use crate::analysis::{metrics::Metric, sites::Site};
use crate::text::{format_bytes, format_command, format_percent};

const MAX_SITES: usize = 25;
const MAX_FRAGMENTING_SITES: usize = 5;
/// A frame with a smaller fraction of a flame graph would be about a pixel wide, and is omitted.
const MIN_FRAME_FRACTION: f64 = 0.001;
/// The CSS class of each of `Resident::rows`.
const CATEGORY_CLASSES: [&str; 6] = ["live", "rounding", "pinned", "returnable", "metadata", "non-heap"];

/// inferno stores the zoom in the URL, which a `srcdoc` document may not change.
const FLAME_PRELUDE: &str = "<!DOCTYPE html><style>body{margin:0}body>svg{width:100%;display:block}</style>\
    <script>history.replaceState = () => {}</script>";

/// Each graph has its own script and element ids, so each is in an iframe.
fn render_flame_graph(tree: &CallTree, metric: Metric) -> Result<Markup> {
    let mut lines = Vec::new();
    tree.write_folded(metric, MIN_FRAME_FRACTION, &mut lines)?;
    if lines.is_empty() {
        return Ok(html! { p.note { "Nothing to show." } });
    }
    let mut options = flamegraph::Options::default();
    options.title = format!("Stacks by {}", metric.name());
    options.count_name = if metric == Metric::Calls { "calls" } else { "bytes" }.into();
    (options.direction, options.text_truncate_direction) =
        (Direction::Inverted, TextTruncateDirection::Right);
    (options.deterministic, options.min_width) = (true, 100.0 * MIN_FRAME_FRACTION);
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, str::from_utf8(&lines)?.lines(), &mut svg)?;
    let svg = String::from_utf8(svg)?;
    let svg = &svg[svg.find("<svg").unwrap_or(0)..];
    let after_height = svg.split("height=\"").nth(1);
    let height = after_height.and_then(|rest| rest.split('"').next()?.parse::<u32>().ok()).unwrap_or(600);
    Ok(html! { iframe title=(options.title) height=(height.min(560)) srcdoc={ (FLAME_PRELUDE) (svg) } {} })
}

fn render_site_table(report: &Report, sites: &[&Site]) -> Markup {
    let estimate_prefix = report.profile.estimate_prefix();
    html! {
        .scroll { table {
            tr { th.text.wide { "call site" } @for metric in Metric::ALL { th { (metric.name()) } } th { "short-lived" } th { "pinned" } }
            @for site in sites {
                tr {
                    td.text { (site.frame) span.note { @for caller in &site.callers { " < " (caller) } } }
                    @for metric in Metric::ALL { td { (estimate_prefix) (metric.format_value(site.stats.get(metric))) } }
                    td { (estimate_prefix) (Metric::Calls.format_value(site.stats.short_lived)) }
                    td { (estimate_prefix) (format_bytes(site.stats.pinned)) }
                }
            }
        } }
    }
}

fn render_breakdown(report: &Report, resident: &Resident) -> Markup {
    let (rows, fragmenting_sites) =
        (resident.rows(), report.top_sites(MAX_FRAGMENTING_SITES, |stats| stats.pinned));
    html! {
        h2 { (resident.heading()) }
        .bar { @for ((name, bytes, _), class) in rows.iter().zip(CATEGORY_CLASSES) { div class=(class) title=(name) style={ "flex:" (bytes) } {} } }
        table {
            @for (index, ((name, bytes, description), class)) in rows.iter().zip(CATEGORY_CLASSES).enumerate() {
                tr {
                    td style="text-align:left" { i class=(class) {} (name) }
                    td { @if index < 2 { (report.profile.estimate_prefix()) } (format_bytes(*bytes as f64)) }
                    td { (format_percent(*bytes as f64, resident.total as f64)) }
                    td.text.note style="width:100%" { (description) }
                }
            }
        }
        @if !fragmenting_sites.is_empty() { h2 { "Call sites whose blocks pin free memory" } (render_site_table(report, &fragmenting_sites)) }
    }
}

pub fn render_page(report: &Report, tree: &CallTree) -> Result<Markup> {
    let profile = report.profile;
    let graphs =
        Metric::ALL.iter().map(|&metric| render_flame_graph(tree, metric)).collect::<Result<Vec<_>>>()?;
    let body = html! {
        p.note { (report.describe_recording()) }
        @for notice in report.notices { p.notice { (notice) } }
        .totals { @for metric in Metric::ALL { div { b { (profile.estimate_prefix()) (metric.format_value( profile.total.get(metric))) } (metric.name()) } } }

        h2 { "Memory of pid " (profile.largest.pid) " over time" }
        (page::render_legend(&[("non-heap", "resident"), ("live", "live")]))
        (charts::render_time_series([("non-heap", &profile.largest.resident.points()), ("live", &profile.largest_heap.series.points())]))

        @if let Some((resident, breakdown)) = report.resident.as_ref().zip(profile.largest.breakdown.as_ref()) {
            (render_breakdown(report, resident))
            h2 { "Map of the heap" }
            p.note { "Each square is " (format_bytes(breakdown.cell_size as f64)) " of addresses. A gap is a range with no resident pages." }
            (page::render_legend(&[("live", "live"), ("pinned", "pinned"), ("returnable", "returnable"), ("non-resident", "not resident, or metadata")]))
            (charts::render_heap_map(breakdown))
        }

        h2 { "Flame graph" }
        .tabs {
            @for (metric, graph) in Metric::ALL.iter().zip(graphs) {
                input type="radio" name="flame" id=(metric.name()) checked[*metric == report.metric];
                label for=(metric.name()) { (metric.name()) }
                div { (graph) }
            }
        }
        h2 { "Call sites by " (report.metric.name()) }
        (render_site_table(report, &report.top_sites(MAX_SITES, |stats| stats.get(report.metric))))
        h2 { "Calls by size" }
        p.note { "Each bar counts the sizes above the last bar's, up to its own." }
        (charts::render_histogram(&report.sizes, profile.estimate_prefix()))
    };
    Ok(page::render_document(&format_command(&profile.largest.command, 120), body))
}
