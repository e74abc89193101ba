//! The difference between two profiles, as text and JSON.

use std::fmt::Write;

use anyhow::Result;
use indexmap::IndexMap;
use serde::Serialize;

use crate::analysis::frame::Frame;
use crate::analysis::metrics::{AllocationStats, Metric};
use crate::analysis::profile::Profile;
use crate::analysis::sites::make_key_function;
use crate::text;

#[derive(Serialize)]
struct SiteChange<'a> {
    #[serde(flatten)]
    frame: Frame<'a>,
    before: AllocationStats,
    after: AllocationStats,
    /// The change in the selected metric.
    growth: i64,
    #[serde(skip)]
    label: String,
}

#[derive(Serialize)]
pub struct ProfileDiff<'a> {
    metric: Metric,
    estimated: bool,
    notices: Vec<String>,
    before: AllocationStats,
    after: AllocationStats,
    /// In descending order of growth.
    sites: Vec<SiteChange<'a>>,
}

impl<'a> ProfileDiff<'a> {
    pub fn new(profiles: &'a [Profile; 2], metric: Metric, depth: usize) -> Self {
        // Sites are matched by function and file, since an edit changes line numbers.
        let (mut changes, mut keys) =
            (IndexMap::<_, SiteChange>::new(), make_key_function(Frame::stable_key));
        for (is_after, profile) in [(true, &profiles[1]), (false, &profiles[0])] {
            for (key, site) in profile.group_sites(depth, &mut keys) {
                let (frame, label, zero) = (site.frame, site.to_string(), AllocationStats::default());
                let unchanged = SiteChange { frame, before: zero, after: zero, growth: 0, label };
                let change = changes.entry(key).or_insert(unchanged);
                *(if is_after { &mut change.after } else { &mut change.before }) = site.stats;
                change.growth = (change.after.get(metric) - change.before.get(metric)).round() as i64;
            }
        }
        let mut sites: Vec<_> = changes.into_values().filter(|change| change.growth != 0).collect();
        sites.sort_by_key(|change| std::cmp::Reverse(change.growth));
        let mut notices = Vec::new();
        for (side, profile) in ["A", "B"].iter().zip(profiles) {
            notices.extend(profile.notices.iter().map(|notice| format!("{side}: {notice}")));
        }
        let estimated = profiles.iter().any(|profile| profile.interval != 0);
        Self { metric, estimated, notices, before: profiles[0].total, after: profiles[1].total, sites }
    }

    /// `prefixes` has the `Profile::estimate_prefix` of each side.
    pub fn render_text(&self, prefixes: [&str; 2], site_count: usize) -> Result<String> {
        let mut out = String::new();
        let (prefix, legend) =
            if self.estimated { ("~", "  (~ is estimated from samples)") } else { ("", "") };
        let format_columns = |metric: Metric, before: &AllocationStats, after: &AllocationStats| {
            let (before, after) = (before.get(metric), after.get(metric));
            let sign = if after < before { '-' } else { '+' };
            let growth = format!("{prefix}{sign}{}", metric.format_value((after - before).abs()));
            let before = format!("{}{}", prefixes[0], metric.format_value(before));
            let after = format!("{}{}", prefixes[1], metric.format_value(after));
            format!("{growth:>15}{before:>14}{after:>14}")
        };
        for notice in &self.notices {
            writeln!(out, "{notice}")?;
        }
        writeln!(out, "{:>15}{:>14}{:>14}{legend}", "change", "A", "B")?;
        for metric in Metric::ALL {
            writeln!(out, "{}  {}", format_columns(metric, &self.before, &self.after), metric.name())?;
        }
        let grew: Vec<_> = self.sites.iter().take_while(|change| change.growth > 0).collect();
        let shrank: Vec<_> = self.sites.iter().rev().take_while(|change| change.growth < 0).collect();
        for (verb, sites) in [("grew", grew), ("shrank", shrank)] {
            let subject = if sites.is_empty() { "no call site" } else { "call sites that" };
            writeln!(out, "{subject} {verb} in {}", self.metric.name())?;
            for SiteChange { before, after, label, .. } in sites.into_iter().take(site_count) {
                let line = format!("{}  {label}", format_columns(self.metric, before, after));
                writeln!(out, "{}", text::truncate(&line, text::terminal_width()))?;
            }
        }
        Ok(out)
    }
}
