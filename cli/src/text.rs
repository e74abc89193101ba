//! Formats numbers, and sanitizes strings from programs, for a terminal.

use std::{borrow::Cow, io::IsTerminal, path::Path};

use jmalloc_format::text::{ByteSize, Sanitized};
use thousands::Separable;

pub fn format_count(value: u64) -> String {
    value.separate_with_commas()
}

/// `value` is rounded, since an estimate need not be an integer.
pub fn format_bytes(value: f64) -> String {
    ByteSize(value.round() as usize).to_string()
}

/// Returns a compact form, such as `1.5M`.
pub fn format_bytes_compact(value: u64) -> String {
    format_bytes(value as f64).replace(".0", "").replace("iB", "").replace(' ', "")
}

pub fn format_percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", 100.0 * part / whole.max(1.0))
}

pub fn format_process_count(count: u64) -> String {
    format!("{} process{}", format_count(count), if count == 1 { "" } else { "es" })
}

/// Returns the terminal's width, or 160 if stdout is not a terminal.
pub fn terminal_width() -> usize {
    let size = std::io::stdout().is_terminal().then(ratatui::crossterm::terminal::size).and_then(Result::ok);
    size.map_or(160, |(columns, _)| usize::from(columns).max(80))
}

/// Returns at most `max_chars` characters of `text`, ending in `...` if it is longer.
pub fn truncate(text: &str, max_chars: usize) -> String {
    let prefix_len = max_chars.saturating_sub(3);
    if text.chars().count() <= max_chars { text.into() } else { format!("{text:.prefix_len$}...") }
}

/// Splits the first `len` bytes of `buffer` into NUL-terminated arguments.
pub fn split_command_line(buffer: &[u8], len: usize) -> Vec<String> {
    let command_line = String::from_utf8_lossy(&buffer[..len.min(buffer.len())]);
    command_line.split_terminator('\0').map(String::from).collect()
}

pub fn sanitize(text: &str) -> String {
    Sanitized(text).to_string()
}

pub fn format_path(path: &Path) -> String {
    sanitize(&path.to_string_lossy())
}

/// Returns the name of an input for use in messages.
pub fn format_input_name(source: &Path) -> String {
    if source == Path::new("-") { "stdin".into() } else { format_path(source) }
}

/// Returns a shell-quoted command line, without the program's directory, in at most `width` characters.
pub fn format_command(arguments: &[String], width: usize) -> String {
    let program = arguments.iter().take(1).filter_map(|program| program.rsplit('/').next());
    let words = program.chain(arguments.iter().skip(1).map(String::as_str));
    let quoted = words.map(|word| shlex::try_quote(word).unwrap_or(Cow::Borrowed(word)));
    truncate(&sanitize(&quoted.collect::<Vec<_>>().join(" ")), width)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn command_is_sanitized_and_truncated() {
        let arguments = ["/bin/é", "a b", "\x1b[2J\n\u{202e}"].map(String::from);
        assert_eq!(format_command(&arguments, 80), r"'é' 'a b' '\u{1b}[2J\n\u{202e}'");
        assert_eq!(format_command(&arguments, 8), "'é' '...");
    }
}
