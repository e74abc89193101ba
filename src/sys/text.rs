//! Reading and writing text without allocating.

use core::ffi::c_int;
use core::fmt::{self, Display, Write};

use super::{signal, syscall};
use crate::util::FixedString;

pub fn parse_u64(text: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(core::str::from_utf8(text).ok()?, radix).ok()
}

/// Formats untrusted bytes as the contents of a JSON string, which also removes newlines and terminal
/// control characters. Truncates after `MAX_CHARS` characters.
pub struct Escaped<'a>(pub &'a [u8]);

impl Escaped<'_> {
    pub const MAX_CHARS: usize = 120;
}

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut characters = self.0.utf8_chunks().flat_map(|chunk| {
            let invalid = (!chunk.invalid().is_empty()).then_some(char::REPLACEMENT_CHARACTER);
            chunk.valid().chars().chain(invalid)
        });
        for character in characters.by_ref().take(Self::MAX_CHARS) {
            match character {
                '"' | '\\' => write!(out, "\\{character}")?,
                _ if character.is_control() => write!(out, "\\u{:04x}", character as u32)?,
                _ => out.write_char(character)?,
            }
        }
        if characters.next().is_some() { out.write_str("...") } else { Ok(()) }
    }
}

/// Writes all of `bytes` to `fd`, retrying after short writes.
pub fn write_all(fd: c_int, mut bytes: &[u8]) -> Result<(), c_int> {
    while !bytes.is_empty() {
        // SAFETY: the kernel reads only the slice.
        match unsafe { syscall!(SYS_write, fd, bytes.as_ptr(), bytes.len()) } {
            Ok(written) => bytes = &bytes[written..],
            Err(libc::EINTR) => {}
            // The program has made `fd` non-blocking, and its buffer is full.
            Err(libc::EAGAIN) => super::sleep_briefly(),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Runs `write` with SIGPIPE blocked, and discards the signal if `write` fails with `EPIPE`.
pub fn without_sigpipe(write: impl FnOnce() -> Result<(), c_int>) -> Result<(), c_int> {
    signal::with_blocked(signal::to_mask(libc::SIGPIPE), || {
        let result = write();
        if result == Err(libc::EPIPE) {
            signal::dequeue(libc::SIGPIPE, 0);
        }
        result
    })
}

/// Writes one line that starts with `jmalloc: `.
#[cold]
pub fn warn_to(fd: c_int, message: fmt::Arguments) {
    let mut line = FixedString::<2048>::new();
    let _ = writeln!(line, "jmalloc: {message}");
    let _ = write_all(fd, line.as_bytes());
}

pub fn warn(message: fmt::Arguments) {
    warn_to(libc::STDERR_FILENO, message);
}

/// Writes one line to stderr and aborts.
#[cold]
pub fn fatal(message: fmt::Arguments) -> ! {
    #[cfg(all(test, loom))]
    crate::loom_tests::machine::simulate_abort(message);
    warn(message);
    // SAFETY: abort has no preconditions.
    unsafe { libc::abort() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_text_has_no_quotes_controls_or_invalid_bytes() {
        let escaped = Escaped(b"a\"b\\c\n\x1b[2J\xff\xc3\xa9").to_string();
        assert_eq!(escaped, "a\\\"b\\\\c\\u000a\\u001b[2J\u{fffd}é");
    }

    #[test]
    fn push_truncates_and_fails_on_overflow() {
        let mut buffer = FixedString::<4>::new();
        assert!(buffer.push(b"abc").is_ok());
        assert!(buffer.push(b"de").is_err());
        assert_eq!(buffer.as_bytes(), b"abcd");
    }
}
