//! The page that steps through a trace. The allocators run here; the page's script only replays their events.

mod event_log;

use anyhow::Result;
use jmalloc_format::text::Sanitized;
use maud::{Markup, PreEscaped, html};
use serde::Serialize;
use thousands::Separable;

use self::event_log::{EventLog, RecordEvents};
use crate::Lab;
use crate::heap::FIRST_PAYLOAD;
use crate::results::{self, Row};
use crate::trace::{Operation, Trace, Workload};

const SCRIPT: &str = concat!(include_str!("model.js"), include_str!("draw.js"), include_str!("controls.js"));
/// Each CSS class in the drawings, and its label.
pub const LEGEND: [(&str, &str); 4] = [
    ("live", "payload"),
    ("rounding", "tags and padding"),
    ("free", "free"),
    ("changed", "changed by this step"),
];

#[derive(Serialize)]
struct AllocatorTimeline {
    /// Each operation's letter, id and size. An id is a string, since JavaScript would round a large integer.
    /// `free(NULL)` has no id.
    operations: Vec<(char, Option<String>, u64)>,
    peak_step: usize,
    start: usize,
    logs: Vec<EventLog>,
}

/// Records the first `steps` operations of `trace` for each design that completed it, and so has a row.
fn record_timeline(lab: &mut Lab, trace: &Trace, rows: &[Row], steps: usize) -> Result<AllocatorTimeline> {
    let Lab { designs, memory, .. } = lab;
    let operations = &trace.operations[..steps.min(trace.operations.len())];
    let workload = Workload { operations, ..trace.workload() };
    let designs = designs.iter().filter(|design| rows.iter().any(|row| row.allocator == design.name()));
    let encode = |(Operation { call, size, .. }, id): (_, Option<u64>)| {
        (call.letter(), id.map(|id| id.to_string()), size)
    };
    let operations = trace.with_ids().take(steps).map(encode).collect();
    let logs =
        designs.map(|design| design.dispatch(RecordEvents { workload, memory })).collect::<Result<_, _>>()?;
    Ok(AllocatorTimeline { operations, peak_step: trace.peak_step, start: FIRST_PAYLOAD, logs })
}

fn render_controls(traces: &[Trace]) -> Markup {
    let buttons = [
        ("first", "Start", "Home"),
        ("back", "← Back", "Left arrow"),
        ("forward", "Step →", "Right arrow"),
        ("play", "Play", "P"),
        ("last", "End", "End"),
        ("split", "Next split", "S"),
        ("merge", "Next merge", "M"),
        ("differ", "Next difference", "D: the next block that the two allocate at different addresses"),
        ("peak", "Peak", "Where most bytes are live"),
    ];
    html! {
        #controls {
            .row {
                label { "Trace " select #trace { @for trace in traces { option { (trace.label()) } } } }
                @for (id, label, hint) in buttons { button id=(id) title=(hint) { (label) } }
            }
            .row {
                input #slider type="range" min="0" value="0" aria-label="Step";
                label { "Step " input #step type="number" min="0" value="0"; " of " span #steps {} }
            }
            code #operation aria-live="polite" {}
        }
    }
}

fn render_panel(side: &str) -> Markup {
    html! {
        section.panel id=(side) {
            select.design aria-label={ "The " (side) " allocator" } {}
            p.note.about {}
            .totals {}
            h3 { "This step" }
            .detail {}
            ol.explanation {}
            h3 { "The heap" }
            .map {}
            h3 { "The free blocks" }
            .index {}
        }
    }
}

fn render_results(trace: &Trace, rows: &[Row], steps: usize) -> Markup {
    html! {
        section.results hidden {
            @if trace.operations.len() > steps {
                p.notice {
                    "The page holds the first " (steps.separate_with_commas()) " operations; --steps sets that."
                }
            }
            h2 { "The whole trace: " (results::format_summary(trace)) }
            .scroll { table {
                tr { th.text { "allocator" } @for heading in results::HEADINGS { th { (heading) } } }
                @for row in rows {
                    tr {
                        td.text { (Sanitized(&row.allocator)) }
                        @for cell in row.cells() { td { (cell) } }
                    }
                }
            } }
        }
    }
}

/// Returns the page's body. `rows` has the results of each trace, and `legend` explains `LEGEND`.
pub fn render_body(
    lab: &mut Lab,
    traces: &[Trace],
    rows: &[Vec<Row>],
    steps: usize,
    legend: Markup,
) -> Result<Markup> {
    let mut timelines = Vec::new();
    for (trace, rows) in traces.iter().zip(rows) {
        // A timeline holds only numbers and design names, so it cannot contain a closing script tag.
        timelines.push(serde_json::to_string(&record_timeline(lab, trace, rows, steps)?)?);
    }
    Ok(html! {
        style { (PreEscaped(include_str!("lab.css"))) }
        p.note {
            "Two allocators get the same calls. "
            "Step with the arrow keys, and hover over a block to highlight it in every view."
        }
        noscript { p.notice { "Stepping through a trace needs JavaScript." } }
        (render_controls(traces))
        (legend)
        #panels { (render_panel("left")) (render_panel("right")) }
        @for (trace, rows) in traces.iter().zip(rows) { (render_results(trace, rows, steps)) }
        p.note {
            "When most bytes are live, the heap divides into payload (util), tags and padding (internal) "
            "and the rest (external). Search is the blocks examined for each operation. The score is 60 "
            "points for utilisation and 40 for throughput."
        }
        @for timeline in timelines { script.timeline type="application/json" { (PreEscaped(timeline)) } }
        script { (PreEscaped(SCRIPT)) }
    })
}
