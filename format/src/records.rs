//! The records in a chunk: a tag byte, followed by LEB128 integers and length-prefixed strings.

/// Longer strings are truncated to this many bytes.
pub const MAX_STRING_LEN: usize = 4096;
const MAX_VARINT_LEN: usize = 10;

/// The categories of a memory breakdown. They sum to the process's RSS.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum MemoryCategory {
    /// The usable bytes of live blocks.
    Live,
    /// Bytes of a live block's slab or extent beyond its usable size.
    InternalFragmentation,
    /// Free bytes that share a slab or a page with a live block, and so cannot be purged.
    ExternalFragmentation,
    Purgeable,
    Metadata,
    Code,
    Data,
    Stacks,
    Other,
}

pub const CATEGORY_COUNT: usize = MemoryCategory::Other as usize + 1;

/// Ids count from 1 in each stream, in the order of definition; 0 is none. Times are nanoseconds.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Record<'a> {
    /// `padding` is the usable size minus `size`.
    Allocate { time: u64, address: u64, size: u64, padding: u64, stack: u64 },
    /// The block may never have been recorded.
    Free { time: u64, address: u64 },
    /// A `Free` by a `realloc` whose result is the stream's next record.
    Realloc { time: u64, address: u64 },

    /// The first record of a process. `command` has a NUL after each argument.
    Process { pid: u64, parent: u64, start_ticks: u64, command: &'a [u8] },
    /// The RSS in bytes.
    RssSample { time: u64, resident: u64 },
    /// The external fragmentation that is attributed to each live block in the slab or block at `address`.
    Fragmentation { address: u64, bytes: u64 },
    /// The resident bytes of one cell of the heap map.
    HeapMapCell { address: u64, live: u64, fragmented: u64, purgeable: u64 },
    /// Ends a memory breakdown. Its `Fragmentation` and `HeapMapCell` records precede it.
    Breakdown { time: u64, at_exit: bool, cell_size: u64, categories: [u64; CATEGORY_COUNT] },

    /// An executable or a shared library.
    Module { path: &'a [u8], build_id: &'a [u8] },
    /// An address inside a call instruction, as a virtual address in the module's ELF file.
    Location { module: u64, address: u64 },
    /// A stack: a location, called from the stack `caller`.
    Frame { caller: u64, location: u64 },
    /// A function at the preceding location. Inlined functions come before their callers.
    Symbol { function: &'a [u8], file: &'a [u8], line: u64 },
}

/// The state of delta encoding: times and addresses are relative to the previous ones in the chunk.
pub struct Codec {
    time: u64,
    /// Stored negated, so that the leak checker does not treat it as a pointer.
    address: u64,
}

struct Writer<'a> {
    bytes: &'a mut [u8],
    len: usize,
}

impl Writer<'_> {
    #[inline(always)]
    fn write_byte(&mut self, byte: u8) {
        if let Some(slot) = self.bytes.get_mut(self.len) {
            *slot = byte;
        }
        self.len += 1;
    }

    #[inline(always)]
    fn write<const N: usize>(&mut self, numbers: [u64; N]) {
        for mut number in numbers {
            while number >= 0x80 {
                self.write_byte(number as u8 | 0x80);
                number >>= 7;
            }
            self.write_byte(number as u8);
        }
    }

    fn write_string(&mut self, text: &[u8]) {
        self.write([text.len().min(MAX_STRING_LEN) as u64]);
        for &byte in text.iter().take(MAX_STRING_LEN) {
            self.write_byte(byte);
        }
    }
}

#[inline(always)]
fn read_varint(input: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..MAX_VARINT_LEN as u32 * 7).step_by(7) {
        let byte = *input.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn read_string<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = read_varint(input)? as usize;
    input.split_off(..len)
}

impl Record<'_> {
    /// Returns an upper bound on the length of the record's encoding.
    #[inline(always)]
    pub fn max_encoded_len(&self) -> usize {
        let (first, second): (&[u8], &[u8]) = match *self {
            Self::Process { command, .. } => (command, &[]),
            Self::Module { path, build_id } => (path, build_id),
            Self::Symbol { function, file, .. } => (function, file),
            _ => (&[], &[]),
        };
        let strings_len = first.len().min(MAX_STRING_LEN) + second.len().min(MAX_STRING_LEN);
        (4 + CATEGORY_COUNT) * MAX_VARINT_LEN + strings_len
    }
}

impl Codec {
    pub const INITIAL: Self = Self { time: 0, address: 0 };

    #[inline(always)]
    fn encode_time(&mut self, time: u64) -> u64 {
        let delta = time.saturating_sub(self.time);
        self.time += delta;
        delta
    }

    #[inline(always)]
    fn decode_time(&mut self, input: &mut &[u8]) -> Option<u64> {
        self.time = self.time.checked_add(read_varint(input)?)?;
        Some(self.time)
    }

    /// Uses zigzag encoding, so that a small delta of either sign is a small integer.
    #[inline(always)]
    fn encode_address(&mut self, address: u64) -> u64 {
        let delta =
            address.wrapping_add(core::mem::replace(&mut self.address, address.wrapping_neg())) as i64;
        (delta << 1 ^ delta >> 63) as u64
    }

    #[inline(always)]
    fn decode_address(&mut self, input: &mut &[u8]) -> Option<u64> {
        let delta = read_varint(input)?;
        self.address = self.address.wrapping_sub(delta >> 1 ^ (delta & 1).wrapping_neg());
        Some(self.address.wrapping_neg())
    }

    /// Encodes `record` into `bytes`, which holds at least `max_encoded_len` bytes. Returns the length.
    #[inline(always)]
    pub fn encode(&mut self, record: &Record, bytes: &mut [u8]) -> usize {
        let mut out = Writer { bytes, len: 0 };
        match *record {
            Record::Allocate { time, address, size, padding, stack } => {
                let (time, address) = (self.encode_time(time), self.encode_address(address));
                out.write([1, time, address, size, padding, stack]);
            }
            Record::Free { time, address } => {
                out.write([2, self.encode_time(time), self.encode_address(address)])
            }
            Record::Realloc { time, address } => {
                out.write([3, self.encode_time(time), self.encode_address(address)])
            }
            Record::Process { pid, parent, start_ticks, command } => {
                out.write([4, pid, parent, start_ticks]);
                out.write_string(command);
            }
            Record::RssSample { time, resident } => out.write([5, self.encode_time(time), resident]),
            Record::Fragmentation { address, bytes } => out.write([6, self.encode_address(address), bytes]),
            Record::HeapMapCell { address, live, fragmented, purgeable } => {
                out.write([7, self.encode_address(address), live, fragmented, purgeable]);
            }
            Record::Breakdown { time, at_exit, cell_size, categories } => {
                out.write([8, self.encode_time(time), at_exit.into(), cell_size]);
                out.write(categories);
            }
            Record::Module { path, build_id } => {
                out.write([9]);
                out.write_string(path);
                out.write_string(build_id);
            }
            Record::Location { module, address } => out.write([10, module, address]),
            Record::Frame { caller, location } => out.write([11, caller, location]),
            Record::Symbol { function, file, line } => {
                out.write([12]);
                out.write_string(function);
                out.write_string(file);
                out.write([line]);
            }
        }
        out.len
    }

    /// Decodes a record and advances `input` past it. Returns `None` if it is truncated or invalid.
    #[inline(always)]
    pub fn decode<'a>(&mut self, input: &mut &'a [u8]) -> Option<Record<'a>> {
        Some(match *input.split_off_first()? {
            1 => Record::Allocate {
                time: self.decode_time(input)?,
                address: self.decode_address(input)?,
                size: read_varint(input)?,
                padding: read_varint(input)?,
                stack: read_varint(input)?,
            },
            2 => Record::Free { time: self.decode_time(input)?, address: self.decode_address(input)? },
            3 => Record::Realloc { time: self.decode_time(input)?, address: self.decode_address(input)? },
            4 => Record::Process {
                pid: read_varint(input)?,
                parent: read_varint(input)?,
                start_ticks: read_varint(input)?,
                command: read_string(input)?,
            },
            5 => Record::RssSample { time: self.decode_time(input)?, resident: read_varint(input)? },
            6 => Record::Fragmentation { address: self.decode_address(input)?, bytes: read_varint(input)? },
            7 => Record::HeapMapCell {
                address: self.decode_address(input)?,
                live: read_varint(input)?,
                fragmented: read_varint(input)?,
                purgeable: read_varint(input)?,
            },
            8 => {
                let (time, at_exit, cell_size) =
                    (self.decode_time(input)?, read_varint(input)? != 0, read_varint(input)?);
                let mut categories = [0; CATEGORY_COUNT];
                for category in &mut categories {
                    *category = read_varint(input)?;
                }
                Record::Breakdown { time, at_exit, cell_size, categories }
            }
            9 => Record::Module { path: read_string(input)?, build_id: read_string(input)? },
            10 => Record::Location { module: read_varint(input)?, address: read_varint(input)? },
            11 => Record::Frame { caller: read_varint(input)?, location: read_varint(input)? },
            12 => Record::Symbol {
                function: read_string(input)?,
                file: read_string(input)?,
                line: read_varint(input)?,
            },
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_round_trip_and_truncated_records_are_rejected() {
        let (max, long_string) = (u64::MAX, [b'x'; MAX_STRING_LEN]);
        let records = [
            Record::Allocate { time: 5, address: max, size: max, padding: 0, stack: 128 },
            Record::Free { time: 5, address: 16 },
            Record::Realloc { time: 1 << 40, address: 1 << 63 },
            Record::Process { pid: 1, parent: 0, start_ticks: 127, command: b"a\0b\0" },
            Record::RssSample { time: max, resident: 3 },
            Record::Fragmentation { address: 0, bytes: 9 },
            Record::HeapMapCell { address: 64, live: 1, fragmented: 2, purgeable: 3 },
            Record::Breakdown { time: max, at_exit: true, cell_size: max, categories: [max; CATEGORY_COUNT] },
            Record::Module { path: &long_string, build_id: b"" },
            Record::Location { module: 1, address: 2 },
            Record::Frame { caller: 3, location: 4 },
            Record::Symbol { function: b"f", file: &long_string, line: 7 },
        ];
        let (mut writer, mut reader) = (Codec::INITIAL, Codec::INITIAL);
        for record in records {
            let mut bytes = vec![0; record.max_encoded_len()];
            let len = writer.encode(&record, &mut bytes);
            assert_eq!({ Codec::INITIAL }.decode(&mut &bytes[..len - 1]), None);
            let mut input = &bytes[..len];
            assert_eq!((reader.decode(&mut input), input.len()), (Some(record), 0));
        }
    }
}
