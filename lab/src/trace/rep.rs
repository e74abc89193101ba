//! The Malloc Lab's `.rep` format: four lines of header, then `a ID BYTES`, `r ID BYTES` or `f ID`.
//!
//! Every header variant has the id count second and the operation count third. The other lines are ignored.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::num::IntErrorKind;

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use jmalloc_format::text::Sanitized;
use rustc_hash::FxHashMap;

use super::{Call, Trace, check_operation_limit};

const HEADER_LINES: usize = 4;
const ID_COUNT_INDEX: usize = 1;
const OPERATION_COUNT_INDEX: usize = 2;
/// The id in `free(NULL)`.
const NULL_ID: &str = "-1";
/// In bytes. It prevents a binary file from being read whole.
const MAX_LINE_LEN: u64 = 1 << 20;

/// A value and its line number.
#[derive(Clone, Copy)]
struct LocatedValue {
    value: u64,
    line: u64,
}

#[derive(Clone, Copy)]
enum State {
    Live(u32),
    /// After `r ID 0`. Some traces treat that as a free, and others follow it with one.
    ZeroSized(u32),
}

/// A sparse bit set. Ids are mostly dense, so those of a long trace take little memory.
#[derive(Default)]
struct IdSet(FxHashMap<u64, u64>);

impl IdSet {
    fn insert(&mut self, id: u64) {
        *self.0.entry(id / 64).or_default() |= 1 << (id % 64);
    }

    fn contains(&self, id: u64) -> bool {
        self.0.get(&(id / 64)).is_some_and(|word| word & 1 << (id % 64) != 0)
    }
}

#[derive(Default)]
struct Parser {
    trace: Trace,
    header: Vec<LocatedValue>,
    /// The state of each id that is currently allocated.
    states: FxHashMap<u64, State>,
    ever_freed: IdSet,
    highest_id: Option<LocatedValue>,
}

fn quote(text: &str) -> String {
    let excerpt = if text.chars().count() > 40 { &format!("{text:.37}...") } else { text };
    format!("`{}`", Sanitized(excerpt))
}

fn parse_integer(word: &str, field_name: &str) -> Result<u64> {
    word.parse().map_err(|error: std::num::ParseIntError| match error.kind() {
        IntErrorKind::PosOverflow => anyhow!("the {field_name} {} does not fit in 64 bits", quote(word)),
        _ => anyhow!("the {field_name} {} is not a whole number from 0 up", quote(word)),
    })
}

impl Parser {
    fn parse_header_line(&mut self, text: &str, line: u64) -> Result<()> {
        let value = match self.header.len() {
            ID_COUNT_INDEX => parse_integer(text, "header's count of ids")?,
            OPERATION_COUNT_INDEX => {
                let operations = parse_integer(text, "header's count of operations")?;
                check_operation_limit(operations)?;
                operations
            }
            _ if text.parse().is_ok_and(f64::is_finite) => 0,
            _ => bail!("expected one of the header's four numbers, found {}", quote(text)),
        };
        self.header.push(LocatedValue { value, line });
        Ok(())
    }

    fn parse_body_line(&mut self, text: &str, line: u64) -> Result<()> {
        let mut words = text.split_whitespace();
        let (call, id, size) = match std::array::from_fn(|_| words.next()) {
            [Some("a" | "A"), Some(id), Some(size), None] => (Call::Malloc, id, size),
            [Some("r" | "R"), Some(id), Some(size), None] => (Call::Realloc, id, size),
            [Some("f" | "F"), Some(NULL_ID), None, None] => {
                self.trace.free_null();
                return Ok(());
            }
            [Some("f" | "F"), Some(id), None, None] => (Call::Free, id, "0"),
            _ => bail!("expected `a ID BYTES`, `r ID BYTES` or `f ID`, found {}", quote(text)),
        };
        let (id, size) = (parse_integer(id, "id")?, parse_integer(size, "size")?);
        let state = match (call, self.states.remove(&id)) {
            (Call::Malloc, Some(State::Live(_))) => bail!("id {id} is allocated again before it is freed"),
            (Call::Realloc | Call::Free, None) if self.ever_freed.contains(id) => {
                bail!("id {id} is unknown here: it has already been freed")
            }
            (Call::Free, None) => bail!("free of unknown id {id}"),
            // Resizing an id that has had no block is `realloc(NULL, size)`.
            (Call::Malloc, _) | (Call::Realloc, None) => State::Live(self.trace.malloc(id, size)),
            (Call::Realloc, Some(State::Live(slot) | State::ZeroSized(slot))) => {
                self.trace.realloc(slot, size);
                if size == 0 { State::ZeroSized(slot) } else { State::Live(slot) }
            }
            (Call::Free, Some(State::Live(slot) | State::ZeroSized(slot))) => {
                self.trace.free(slot);
                self.ever_freed.insert(id);
                return Ok(());
            }
        };
        self.states.insert(id, state);
        if self.highest_id.is_none_or(|highest| id > highest.value) {
            self.highest_id = Some(LocatedValue { value: id, line });
        }
        Ok(())
    }

    /// Returns the line number and a message if the header's counts do not match the body.
    fn find_header_mismatch(&self) -> Option<(u64, String)> {
        let LocatedValue { value: expected, line } = self.header[OPERATION_COUNT_INDEX];
        let actual = self.trace.operations.len() as u64;
        if actual != expected {
            return Some((line, format!("the header says {expected} operations, but the body has {actual}")));
        }
        let ids = self.header[ID_COUNT_INDEX];
        let body = match self.highest_id {
            highest if highest.map(|id| id.value) == ids.value.checked_sub(1) => return None,
            Some(LocatedValue { value, line }) => format!("the body's go from 0 to {value}, on line {line}"),
            None => "the body has none".into(),
        };
        Some((ids.line, format!("the header says {} ids, but {body}", ids.value)))
    }
}

pub fn read(name: &str, source: impl Read) -> Result<Trace> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let (mut source, mut parser) = (BufReader::with_capacity(1 << 16, decoded), Parser::default());
    let (mut bytes, mut line) = (Vec::new(), 0);
    let format_location = |line: u64| format!("{}:{line}", Sanitized(name));
    loop {
        bytes.clear();
        let len = source.by_ref().take(MAX_LINE_LEN).read_until(b'\n', &mut bytes);
        let len = len.with_context(|| format!("cannot read {}", Sanitized(name)))? as u64;
        if len == 0 {
            break;
        }
        line += 1;
        if len == MAX_LINE_LEN {
            bail!("{}: the line is longer than 1 MiB, so this is not a trace", format_location(line));
        }
        match String::from_utf8_lossy(&bytes).trim() {
            "" => Ok(()),
            text if parser.header.len() < HEADER_LINES => parser.parse_header_line(text, line),
            text => parser
                .parse_body_line(text, line)
                .and_then(|()| check_operation_limit(parser.trace.operations.len() as u64)),
        }
        .with_context(|| format_location(line))?;
    }
    if parser.header.len() < HEADER_LINES {
        bail!("{}: the file ends before the header's four numbers do", format_location(line.max(1)));
    }
    if let Some((line, message)) = parser.find_header_mismatch() {
        bail!("{}: {message}", format_location(line));
    }
    Ok(Trace { name: name.into(), ..parser.trace })
}

/// Writes the newer header variant: weight, id count, operation count and peak bytes.
pub fn write(trace: &Trace, out: &mut impl Write) -> io::Result<()> {
    let ids = trace.ids.iter().max().map_or(0, |highest| highest + 1);
    writeln!(out, "1\n{ids}\n{}\n{}", trace.operations.len(), trace.peak_payload)?;
    trace.with_ids().try_for_each(|(operation, id)| match (operation.call, id) {
        (_, None) => writeln!(out, "f {NULL_ID}"),
        (Call::Free, Some(id)) => writeln!(out, "f {id}"),
        (call, Some(id)) => writeln!(out, "{} {id} {}", call.letter(), operation.size),
    })
}
