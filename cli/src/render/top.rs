//! The view of `jmalloc top`: the difference between two samples, as JSON and as a terminal widget.

use std::cmp::Reverse;

use jmalloc_format::counters::{BucketCount, CallCounts};
use jmalloc_format::text::ByteSize;
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length, Min};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Block, Cell, Row, Sparkline, Table, Widget};
use serde::Serialize;

use crate::output::JsonObject;
use crate::process::sampler::Sample;
use crate::text::{self, format_count};

#[derive(Serialize)]
pub struct Snapshot {
    pid: u32,
    command: Vec<String>,
    threads: i64,
    live_bytes: Option<usize>,
    resident_bytes: usize,
    calls: JsonObject<CallCounts>,
    /// The calls made in the last `seconds`.
    recent_calls: JsonObject<CallCounts>,
    seconds: f64,
    /// The classes that have been used, in descending order of recent allocations.
    size_classes: Vec<SizeClass>,
}

#[derive(Serialize)]
struct SizeClass {
    #[serde(flatten)]
    total: JsonObject<BucketCount>,
    recent_allocations: u64,
}

impl Snapshot {
    pub fn between(pid: u32, earlier: &Sample, now: &Sample) -> Self {
        let class = |total: BucketCount| {
            let before = earlier.counters.allocation_count(total.bucket) as u64;
            let recent_allocations = total.allocations.saturating_sub(before);
            SizeClass { total: JsonObject(total), recent_allocations }
        };
        let mut size_classes: Vec<_> = now.counters.used_buckets().map(class).collect();
        size_classes.sort_by_key(|class| Reverse((class.recent_allocations, class.total.0.allocations)));
        Self {
            pid,
            command: now.command.clone(),
            threads: now.threads,
            live_bytes: now.live,
            resident_bytes: now.resident,
            calls: JsonObject(now.counters.call_counts()),
            recent_calls: JsonObject(now.counters.call_counts().since(&earlier.counters.call_counts())),
            seconds: (now.time - earlier.time).as_secs_f64(),
            size_classes,
        }
    }

    fn per_second(&self, calls: u64) -> u64 {
        (calls as f64 / self.seconds).round() as u64
    }

    /// Returns the values of the two graphs: allocations per second, and live bytes or else resident bytes.
    pub fn graph_values(&self) -> [u64; 2] {
        let bytes = self.live_bytes.unwrap_or(self.resident_bytes);
        [self.per_second(self.recent_calls.0.allocations()), bytes as u64]
    }

    /// Builds a table from `rows` of a name, a recent count and a total count.
    fn build_table(&self, title: &str, rows: impl Iterator<Item = (String, u64, u64)>) -> Table<'static> {
        let align_right = |text: String| Cell::from(Line::from(text).right_aligned());
        let row = |name: String, rate, total| Row::new([name.into(), align_right(rate), align_right(total)]);
        let format_rate = |calls| format_count(self.per_second(calls));
        let rows = rows.map(|(name, recent, total)| row(name, format_rate(recent), format_count(total)));
        let header = row(title.into(), "per second".into(), "total".into()).bold();
        Table::new(rows, [Length(10), Length(11), Min(15)]).header(header).block(Block::bordered())
    }
}

pub struct Dashboard<'a> {
    pub snapshot: &'a Snapshot,
    /// The `Snapshot::graph_values` of each sample, oldest first. If it is empty, the graphs are omitted.
    pub history: &'a [[u64; 2]],
    pub footer: &'a str,
}

impl Widget for Dashboard<'_> {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        let Self { snapshot, history, footer } = self;
        let graph_height = if history.is_empty() { Length(0) } else { Fill(1) };
        let rows = Layout::vertical([Length(1), Length(1), Fill(2), graph_height, Length(1)]);
        let [title, memory, tables, graphs, bottom] = rows.areas(area);
        let halves = Layout::horizontal([Fill(1); 2]);

        let prefix = format!("jmalloc top: pid {}: ", snapshot.pid);
        let command =
            text::format_command(&snapshot.command, usize::from(area.width).saturating_sub(prefix.len()));
        (prefix + &command).bold().render(title, buffer);
        let live = snapshot.live_bytes.map(|live| ByteSize(live).to_string());
        let live = live.as_deref().unwrap_or("unknown (another allocator)");
        let resident = ByteSize(snapshot.resident_bytes);
        format!("live {live}   resident {resident}   threads {}", snapshot.threads).render(memory, buffer);

        let [left, right] = halves.areas(tables);
        let calls = snapshot.calls.0.entries().into_iter().zip(snapshot.recent_calls.0.entries());
        let calls = calls.map(|((name, total), (_, recent))| (name.into(), recent, total));
        snapshot.build_table("call", calls).render(left, buffer);
        let classes = snapshot.size_classes.iter().map(|class| {
            (class.total.0.bucket.to_string(), class.recent_allocations, class.total.0.allocations)
        });
        snapshot.build_table("size up to", classes).render(right, buffer);

        for (index, &area) in halves.split(graphs).iter().enumerate() {
            let visible = &history[history.len().saturating_sub(usize::from(area.width.saturating_sub(2)))..];
            let values = || visible.iter().map(|values| values[index]);
            let max = values().max().unwrap_or(0);
            let title = match (index, snapshot.live_bytes) {
                (0, _) => format!("allocations/s, up to {}", format_count(max)),
                (_, Some(_)) => format!("live, up to {}", ByteSize(max as usize)),
                (_, None) => format!("resident, up to {}", ByteSize(max as usize)),
            };
            let block = Block::bordered().title(title).reset();
            Sparkline::default().data(values()).cyan().block(block).render(area, buffer);
        }
        footer.dim().render(bottom, buffer);
    }
}
