//! `jmalloc top`: a live view of one process.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, poll};
use ratatui::DefaultTerminal;
use ratatui::buffer::{Buffer, Cell};
use ratatui::crossterm::event::{self, KeyCode, KeyModifiers};
use ratatui::layout::Rect;
use ratatui::widgets::Widget;

use crate::output::{self, Output};
use crate::process::sampler::{Sample, Sampler};
use crate::render::top::{Dashboard, Snapshot};

/// More samples than any terminal has columns.
const MAX_HISTORY_LEN: usize = 1000;
/// The maximum delay before the first frame, and before a signal is handled.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PLAIN_AREA: Rect = Rect::new(0, 0, 80, 14);

#[derive(clap::Args)]
pub struct Options {
    /// The time between samples
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = parse_interval)]
    interval: Duration,
    /// Write one sample as JSON, and stop; - is stdout
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    pid: u32,
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.01 to 3600")
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let mut sampler = Sampler::open(options.pid)?;
    let pid = sampler.pid();
    let is_live = options.json.is_none() && io::stdout().is_terminal();
    let output = Output::create(options.json.as_deref().unwrap_or(Path::new("-")))?;
    let mut sample = || sampler.sample()?.with_context(|| format!("process {pid} has exited"));
    let first = sample()?;
    std::thread::sleep(if is_live { POLL_INTERVAL.min(options.interval) } else { options.interval });
    let latest = sample()?;
    let snapshot = Snapshot::between(pid, &first, &latest);
    if is_live {
        let view =
            LiveView { sampler, history: vec![snapshot.graph_values()], snapshot, latest, stop_reason: None };
        let result = view.run(&mut ratatui::try_init()?, options.interval);
        ratatui::restore();
        result?;
    } else if options.json.is_some() {
        output::write_json(Some(output), &snapshot)?;
    } else {
        output.write(render_plain(&snapshot))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Renders the dashboard as plain text, for a stdout that is not a terminal.
fn render_plain(snapshot: &Snapshot) -> String {
    let mut buffer = Buffer::empty(PLAIN_AREA);
    Dashboard { snapshot, history: &[], footer: "" }.render(PLAIN_AREA, &mut buffer);
    let rows = buffer.content.chunks(PLAIN_AREA.width.into());
    let lines = rows.map(|cells| cells.iter().map(Cell::symbol).collect::<String>());
    lines.filter(|line| !line.trim().is_empty()).map(|line| format!("{}\n", line.trim_end())).collect()
}

struct LiveView {
    sampler: Sampler,
    latest: Sample,
    snapshot: Snapshot,
    history: Vec<[u64; 2]>,
    /// The reason why sampling has stopped. The last sample stays on the screen.
    stop_reason: Option<String>,
}

impl LiveView {
    fn run(mut self, terminal: &mut DefaultTerminal, interval: Duration) -> Result<()> {
        let stop = Arc::new(AtomicBool::new(false));
        for signal in [libc::SIGINT, libc::SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&stop))?;
        }
        while !stop.load(Relaxed) {
            let footer = self.stop_reason.as_ref().map_or("q quits".into(), |why| format!("{why}; q quits"));
            let dashboard = Dashboard { snapshot: &self.snapshot, history: &self.history, footer: &footer };
            terminal.draw(|frame| frame.render_widget(dashboard, frame.area()))?;
            let deadline = self.latest.time + interval;
            let remaining = deadline.saturating_duration_since(Instant::now());
            let timeout =
                if self.stop_reason.is_some() { POLL_INTERVAL } else { remaining.min(POLL_INTERVAL) };
            if poll_for_quit(timeout)? {
                break;
            }
            if self.stop_reason.is_none() && Instant::now() >= deadline {
                self.take_sample();
            }
        }
        Ok(())
    }

    fn take_sample(&mut self) {
        match self.sampler.sample() {
            Ok(Some(sample)) => {
                self.snapshot = Snapshot::between(self.sampler.pid(), &self.latest, &sample);
                self.latest = sample;
                self.history.push(self.snapshot.graph_values());
                self.history.drain(..self.history.len().saturating_sub(MAX_HISTORY_LEN));
            }
            Ok(None) => self.stop_reason = Some("the process has exited".into()),
            Err(error) => self.stop_reason = Some(format!("{error:#}")),
        }
    }
}

/// Waits up to `timeout` for a quit key or a hang-up. crossterm alone would loop forever after a hang-up.
fn poll_for_quit(timeout: Duration) -> Result<bool> {
    let terminal = io::stdout();
    let mut poll_fds = [PollFd::new(terminal.as_fd(), PollFlags::POLLIN)];
    let _ = poll(&mut poll_fds, timeout.as_micros().div_ceil(1000) as u16);
    let has_hung_up = poll_fds[0].revents().is_some_and(|events| events.contains(PollFlags::POLLHUP));
    Ok(has_hung_up
        || (event::poll(Duration::ZERO)? && event::read()?.as_key_press_event().is_some_and(is_quit_key)))
}

fn is_quit_key(key: event::KeyEvent) -> bool {
    let is_interrupt = key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
    is_interrupt || matches!(key.code, KeyCode::Char('q' | 'Q') | KeyCode::Esc)
}
