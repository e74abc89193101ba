//! This process's mappings and their resident bytes, from `/proc/self/smaps`.

use crate::sys::{file, text::parse_u64};
use crate::util::{FixedString, KIB};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Kind {
    Code,
    /// A module's non-executable segments: read-only data, data and bss.
    Data,
    Stack,
    Other,
}

#[derive(Clone, Copy)]
pub struct Mapping {
    pub start: usize,
    pub end: usize,
    pub kind: Kind,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_shared: bool,
    pub inode: u64,
    pub resident_bytes: usize,
    /// Anonymous, swapped and hugetlb bytes: those that the process has written and no file backs.
    pub anonymous_bytes: usize,
}

/// A line-by-line parser. A mapping's `Kind` depends on the previous mapping.
struct Parser {
    current: Option<Mapping>,
    name: FixedString<MAX_LINE_BYTES>,
    end: usize,
    /// The previous mapping was small and inaccessible, like a thread stack's guard.
    after_guard: bool,
    after_data: bool,
}

const MAX_LINE_BYTES: usize = 1024;

impl Parser {
    fn new() -> Self {
        Self { current: None, name: FixedString::new(), end: 0, after_guard: false, after_data: false }
    }

    fn parse_line(&mut self, line: &[u8]) -> Option<Mapping> {
        let mut fields = line.split(|&byte| byte == b' ').filter(|field| !field.is_empty());
        let first = fields.next()?;
        let mut parse_bytes = || Some(parse_u64(fields.next()?, 10)? as usize * KIB);
        match first {
            b"Rss:" => self.current.as_mut()?.resident_bytes = parse_bytes()?,
            b"Anonymous:" | b"Swap:" | b"Private_Hugetlb:" | b"Shared_Hugetlb:" => {
                self.current.as_mut()?.anonymous_bytes += parse_bytes()?
            }
            b"VmFlags:" => return self.current.take(),
            [.., b':'] => {}
            _ => self.current = self.parse_header(line),
        }
        None
    }

    fn parse_header(&mut self, line: &[u8]) -> Option<Mapping> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut bounds = fields.next()?.split(|&byte| byte == b'-');
        let (start, end) = (parse_u64(bounds.next()?, 16)? as usize, parse_u64(bounds.next()?, 16)? as usize);
        let (permissions, inode) = (fields.next()?, parse_u64(fields.nth(2)?, 10)?);
        let name = fields.next().unwrap_or_default().trim_ascii();
        let (is_adjacent, is_shared) = (start == self.end, permissions.ends_with(b"s"));
        let kind = match name {
            _ if permissions.contains(&b'x') => Kind::Code,
            b"[stack]" => Kind::Stack,
            [_, ..] if inode != 0 && !is_shared => Kind::Data,
            [] if is_adjacent && self.after_guard => Kind::Stack,
            [] if is_adjacent && self.after_data => Kind::Data,
            _ => Kind::Other,
        };
        self.after_guard = permissions == b"---p" && inode == 0 && end - start <= 64 * KIB;
        self.after_data = permissions == b"rw-p" && inode != 0;
        self.end = end;
        self.name.clear();
        let _ = self.name.push(name);
        let [is_readable, is_writable] = [b'r', b'w'].map(|flag| permissions.contains(&flag));
        Some(Mapping {
            start,
            end,
            kind,
            is_readable,
            is_writable,
            is_shared,
            inode,
            resident_bytes: 0,
            anonymous_bytes: 0,
        })
    }
}

/// Calls `visit` with each mapping and its possibly truncated name. Returns `None` if the list is incomplete.
pub fn for_each_mapping(mut visit: impl FnMut(Mapping, &[u8])) -> Option<()> {
    // `/proc/self/smaps` is empty after the main thread exits.
    let file = file::OwnedFd::open_read_only(b"/proc/thread-self/smaps\0")?;
    let (mut parser, mut line) = (Parser::new(), FixedString::<MAX_LINE_BYTES>::new());
    let (mut buffer, mut offset) = ([0u8; 2048], 0);
    while let len @ 1.. = file.read_at(offset, &mut buffer)? {
        for fragment in buffer[..len].split_inclusive(|&byte| byte == b'\n') {
            let _ = line.push(fragment);
            if fragment.ends_with(b"\n") {
                if let Some(mapping) = parser.parse_line(line.as_bytes().trim_ascii_end()) {
                    visit(mapping, parser.name.as_bytes());
                }
                line.clear();
            }
        }
        offset += len;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classifies_mappings_by_their_predecessor() {
        let mappings = [
            ("1000-2000 r-xp 0 08:01 7   /bin/a b", Kind::Code),
            ("2000-3000 rw-p 0 08:01 7   /bin/a b", Kind::Data),
            ("3000-4000 rw-p 0 00:00 0", Kind::Data),
            ("5000-6000 ---p 0 00:00 0", Kind::Other),
            ("6000-9000 rw-p 0 00:00 0", Kind::Stack),
            ("9000-a000 rw-p 0 00:00 0", Kind::Other),
            ("b000-c000 rw-s 0 08:01 9   /data", Kind::Other),
            ("d000-e000 rw-p 0 00:00 0   [stack]", Kind::Stack),
        ];
        let mut parser = Parser::new();
        for (line, kind) in mappings {
            for line in [line, "Size:  8 kB", "Rss:   4 kB", "Anonymous:  4 kB", "Swap:  4 kB"] {
                assert!(parser.parse_line(line.as_bytes()).is_none());
            }
            let mapping = parser.parse_line(b"VmFlags: rd").unwrap();
            let actual = (mapping.kind, mapping.resident_bytes, mapping.anonymous_bytes);
            assert_eq!(actual, (kind, 4096, 8192), "{line}");
        }
    }
}
