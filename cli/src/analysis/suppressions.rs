//! LeakSanitizer's suppression files: lines of `leak:PATTERN`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use regex::RegexSet;

use super::frame::Frame;
use crate::text::{self, format_path};

/// In bytes. It prevents a file that is not a suppression list from being read whole.
const MAX_FILE_SIZE: u64 = 1 << 20;

#[derive(Default)]
pub struct Suppressions(RegexSet);

/// A pattern matches any substring of a name. `*` is a wildcard, and `^` and `$` are anchors.
fn pattern_to_regex(pattern: &str) -> String {
    let (start, pattern) = pattern.strip_prefix('^').map_or(("", pattern), |rest| ("^", rest));
    let (pattern, end) = pattern.split_once('$').map_or((pattern, ""), |(before, _)| (before, "$"));
    format!("{start}{}{end}", pattern.split('*').map(regex::escape).collect::<Vec<_>>().join(".*"))
}

fn read_patterns(path: &Path) -> Result<Vec<String>> {
    let mut contents = String::new();
    let file = File::open(path)?.take(MAX_FILE_SIZE + 1);
    let len = DecodeReaderBytesBuilder::new().strip_bom(true).build(file).read_to_string(&mut contents)?;
    ensure!(len as u64 <= MAX_FILE_SIZE, "it is longer than 1 MiB");
    let mut expressions = Vec::new();
    for (line_number, line) in (1..).zip(contents.lines().map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (kind, pattern) = line.split_once(':').unwrap_or(("", ""));
        let is_valid = kind.trim().eq_ignore_ascii_case("leak") && !pattern.trim().is_empty();
        let excerpt = text::truncate(&text::sanitize(line), 60);
        ensure!(is_valid, "line {line_number} is \"{excerpt}\", and not leak:PATTERN");
        expressions.push(pattern_to_regex(pattern.trim()));
    }
    Ok(expressions)
}

/// Returns the suppression file that `LSAN_OPTIONS` names.
fn path_from_environment() -> Option<PathBuf> {
    let options = std::env::var("LSAN_OPTIONS").ok()?;
    let option =
        regex::Regex::new(r#"(?:^|[\s,:])suppressions=(?:"([^"]+)"|'([^']+)'|([^\s,:"']+))"#).ok()?;
    Some(option.captures_iter(&options).last()?.iter().skip(1).flatten().next()?.as_str().into())
}

impl Suppressions {
    /// Loads `paths`, and the file that `LSAN_OPTIONS` names.
    pub fn load(paths: &[PathBuf]) -> Result<Self> {
        let mut expressions = Vec::new();
        for path in paths.iter().chain(&path_from_environment()) {
            let context = || format!("cannot read the suppressions in {}", format_path(path));
            expressions.extend(read_patterns(path).with_context(context)?);
        }
        Ok(Self(regex::RegexSetBuilder::new(expressions).size_limit(1 << 30).build()?))
    }

    /// Returns true if a pattern matches the frame's function, source file or module.
    pub fn matches(&self, frame: &Frame) -> bool {
        let symbols = [&frame.function(), frame.file().unwrap_or(""), &frame.module.to_string_lossy()];
        symbols.iter().any(|name| !name.is_empty() && self.0.is_match(name))
    }
}
