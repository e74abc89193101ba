//! Shows the progress of a slow replay: a bar on a terminal, and otherwise periodic lines.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A replay that finishes sooner shows no progress.
const INITIAL_DELAY: Duration = Duration::from_millis(500);
/// The interval between lines doubles up to this, so that a log stays short.
const MAX_LINE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Progress {
    label: String,
    completed: u64,
    total: u64,
    start: Instant,
    /// The time of the next update, relative to `start`.
    next_update: Duration,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new(label: String, operations: usize) -> Self {
        let total = operations as u64;
        Self { label, completed: 0, total, start: Instant::now(), next_update: INITIAL_DELAY, bar: None }
    }

    pub fn advance(&mut self, operations: usize) {
        self.completed += operations as u64;
        if self.completed < self.total && self.start.elapsed() >= self.next_update {
            self.update_display();
        }
    }

    #[cold]
    fn update_display(&mut self) {
        let bar = self.bar.get_or_insert_with(|| {
            let style =
                ProgressStyle::with_template("{msg} {wide_bar} {percent}%").expect("a valid template");
            let bar = ProgressBar::new(self.total).with_style(style).with_message(self.label.clone());
            bar.with_finish(ProgressFinish::AndClear)
        });
        bar.set_position(self.completed);
        if bar.is_hidden() {
            let line = format!("jmalloc: {}: {}%\n", self.label, 100 * self.completed / self.total);
            let _ = io::stderr().write_all(line.as_bytes());
            let elapsed = self.start.elapsed();
            self.next_update = elapsed + elapsed.min(MAX_LINE_INTERVAL);
        }
    }
}
