//! A profile as one screen of text, totals first.

use std::fmt::Display;

use super::profile::Report;
use crate::analysis::metrics::{AllocationStats, Metric, SHORT_LIVED_NS};
use crate::text::{self, format_bytes, format_command, format_percent};

/// Formats a value, its percentage of `total`, and a label.
fn format_row(value_text: String, value: f64, total: f64, label: impl Display) -> String {
    format!("{value_text:>14} {:>4}  {label}", format_percent(value, total))
}

pub fn render_text(report: &Report, site_count: usize) -> String {
    let (profile, totals, width) = (report.profile, &report.totals, text::terminal_width());
    let format_value =
        |metric: Metric, value| profile.estimate_prefix().to_owned() + &metric.format_value(value);
    let format_ranking = |title: &str, max_count, unit, get_value: &dyn Fn(&AllocationStats) -> f64| {
        let sites = report.top_sites(max_count, get_value);
        let mut lines = vec![format!("{title}{}", if sites.is_empty() { ": none" } else { "" })];
        for site in sites {
            let value = get_value(&site.stats);
            let row = format_row(format_value(unit, value), value, get_value(totals), site);
            lines.push(text::truncate(&row, width));
        }
        lines.join("\n")
    };

    let mut lines = vec![format_command(&profile.largest.command, width), report.describe_recording()];
    lines.extend(report.notices.iter().cloned());
    let format_total =
        |metric: Metric| format!("{} {}", metric.name(), format_value(metric, totals.get(metric)));
    lines.push(Metric::ALL.map(format_total).join("   "));
    let title = format!("Call sites by {}", report.metric.name());
    lines.push(format_ranking(&title, site_count, report.metric, &|stats| stats.get(report.metric)));
    let title = format!("Short-lived blocks, freed within {} ms", SHORT_LIVED_NS / 1_000_000);
    lines.push(format_ranking(&title, site_count.div_ceil(2), Metric::Calls, &|stats| stats.short_lived));
    let Some(resident) = &report.resident else {
        return lines.join("\n")
            + "\nResident memory: the process terminated before its first memory breakdown\n";
    };
    let (mut heading, max_resident) = (resident.heading(), profile.largest.max_resident);
    if max_resident / 5 * 4 > resident.total {
        heading += &format!(" (--at peak shows {})", format_bytes(max_resident as f64));
    }
    lines.push(heading);
    for (index, (name, bytes, description)) in resident.rows().into_iter().enumerate() {
        let prefix = if index < 2 { profile.estimate_prefix() } else { "" };
        let value = format!("{prefix}{}", format_bytes(bytes as f64));
        lines.push(format_row(value, bytes as f64, resident.total as f64, format!("{name}: {description}")));
    }
    let title = "Call sites whose blocks pin free memory";
    lines.push(format_ranking(title, site_count.div_ceil(3), Metric::Live, &|stats| stats.pinned));
    lines.join("\n") + "\n"
}
