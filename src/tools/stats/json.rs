//! The report as one line of JSON.

use core::fmt::{self, Display, Write};

use jmalloc_format::counters::Fields;

use super::{Metric, Report};
use crate::sys::text::Escaped;

struct OrNull<T>(Option<T>);

impl<T: Display> Display for OrNull<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Some(value) => write!(out, "{value}"),
            None => out.write_str("null"),
        }
    }
}

fn separator_before(index: usize) -> &'static str {
    if index == 0 { "" } else { "," }
}

struct Object<T>(T);

impl<T: Fields> Display for Object<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("{")?;
        for (index, (key, value)) in self.0.fields().enumerate() {
            write!(out, r#"{}"{key}":{}"#, separator_before(index), OrNull(value))?;
        }
        out.write_str("}")
    }
}

pub fn write_report(out: &mut impl Write, report: &Report) -> fmt::Result {
    write!(out, r#"{{"pid":{},"program":"{}","#, report.pid, Escaped(report.program))?;
    write!(out, r#""calls":{},"bytes":{{"#, Object(report.counts.call_counts()))?;
    for (index, Metric { name, value, exact }) in report.metrics.iter().enumerate() {
        let (separator, value) = (separator_before(index), OrNull(*value));
        write!(out, r#"{separator}"{name}":{{"value":{value},"exact":{exact}}}"#)?;
    }
    match report.utilisation {
        Some(permille) => write!(out, r#"}},"utilisation":{}.{:03}"#, permille / 1000, permille % 1000)?,
        None => out.write_str(r#"},"utilisation":null"#)?,
    }
    out.write_str(r#","size_classes":["#)?;
    for (index, count) in report.counts.top_buckets().enumerate() {
        write!(out, "{}{}", separator_before(index), Object(count))?;
    }
    out.write_str("]}\n")
}
