//! Sizes and untrusted strings as text, without allocating.

use core::fmt::{self, Alignment, Display, Write};

/// Displays a byte count in the largest binary unit that does not exceed it, such as `1.5 MiB`.
pub struct ByteSize(pub usize);

impl Display for ByteSize {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        let power = (self.0 | 1).ilog2() / 10;
        let tenths = ((self.0 as u128 * 10) >> (10 * power)) as usize;
        let (integer, unit) = (tenths / 10, UNITS[power as usize % UNITS.len()]);
        let len = (integer | 1).ilog10() as usize + 1 + if power == 0 { 1 } else { 3 } + unit.len();
        let padding = out.width().unwrap_or(0).saturating_sub(len);
        let (left, right) = if out.align() == Some(Alignment::Right) { (padding, 0) } else { (0, padding) };
        match power {
            0 => write!(out, "{:left$}{integer} {unit}{:right$}", "", ""),
            _ => write!(out, "{:left$}{integer}.{} {unit}{:right$}", "", tenths % 10, ""),
        }
    }
}

/// Parses a byte count with an optional unit. `M`, `MB` and `MiB` all mean 2^20, in either case.
pub fn parse_size(text: &[u8]) -> Option<usize> {
    let (digits, unit) =
        text.split_at_checked(text.iter().take_while(|byte| byte.is_ascii_digit()).count())?;
    let power = match unit.trim_ascii() {
        [] | [b'b' | b'B'] => 0,
        [prefix] | [prefix, b'b' | b'B'] | [prefix, b'i' | b'I', b'b' | b'B'] => {
            1 + b"kmgt".iter().position(|&known| known == prefix.to_ascii_lowercase())?
        }
        _ => return None,
    };
    str::from_utf8(digits).ok()?.parse::<usize>().ok()?.checked_mul(1 << (10 * power))
}

/// Displays a string with an escape sequence for each character that could move the cursor or reorder text.
pub struct Sanitized<'a>(pub &'a str);

impl Display for Sanitized<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for character in self.0.chars() {
            match character {
                '"' | '\'' | '\\' => out.write_char(character)?,
                _ => write!(out, "{}", character.escape_debug())?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_size_is_padded_like_a_string() {
        assert_eq!(format!("{:>4}|{:<7}|", ByteSize(0), ByteSize(1023)), " 0 B|1023 B |");
        assert_eq!(format!("{:>8}|{:<10}|", ByteSize(1536), ByteSize(100 << 20)), " 1.5 KiB|100.0 MiB |");
    }
}
