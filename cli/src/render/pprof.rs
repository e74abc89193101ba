//! The gzipped protocol buffer that pprof reads. The tags are those of its `profile.proto`.

use std::io::{self, Write};

use flate2::{Compression, write::GzEncoder};
use indexmap::IndexSet;
use prost::Message;

use crate::analysis::{metrics::Metric, profile::Profile};

/// The name and unit of each `Metric`, matching Go's heap profiles.
const SAMPLE_TYPES: [(&str, &str); 4] =
    [("alloc_objects", "count"), ("alloc_space", "bytes"), ("inuse_space", "bytes"), ("peak_space", "bytes")];

#[derive(Message)]
struct Document {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "5")]
    file: i64,
    /// Prevents pprof from symbolizing the mapping again.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
}

/// Ids are indices plus one, except for modules, where index 0 already means none.
pub fn write(profile: &Profile, default: Metric, out: impl Write) -> io::Result<()> {
    let (stacks, mut strings, mut functions) =
        (&profile.stacks, IndexSet::from([String::new()]), IndexSet::new());
    let mut intern = |text: &str| strings.insert_full(text.into()).0 as i64;
    let mut document =
        Document { default_sample_type: intern(SAMPLE_TYPES[default as usize].0), ..Document::default() };
    document.sample_types =
        SAMPLE_TYPES.map(|(name, unit)| ValueType { name: intern(name), unit: intern(unit) }).into();
    for (id, module) in (0..).zip(&stacks.modules).skip(1) {
        let file = intern(&module.path.to_string_lossy());
        document.mappings.push(Mapping { id, file, has_functions: true });
    }
    // pprof treats the first mapping as the executable.
    let is_library = |id| stacks.modules[id as usize].path.to_string_lossy().contains(".so");
    document.mappings.sort_by_key(|mapping| is_library(mapping.id));
    for (index, location) in (0..).zip(&stacks.locations) {
        let lines = stacks.frames_at(index).map(|frame| {
            let function =
                functions.insert_full((intern(&frame.function()), intern(frame.file().unwrap_or("")))).0;
            Line { function: function as u64 + 1, line: frame.line().unwrap_or(0) as i64 }
        });
        let (id, mapping) = (u64::from(index) + 1, location.module.into());
        document.locations.push(Location { id, mapping, address: location.address, lines: lines.collect() });
    }
    document.functions = (1..).zip(functions).map(|(id, (name, file))| Function { id, name, file }).collect();
    document.strings = strings.into_iter().collect();
    let mut encoder = io::BufWriter::new(GzEncoder::new(out, Compression::fast()));
    encoder.write_all(&document.encode_to_vec())?;
    // Concatenated messages are merged, so the samples can be streamed.
    for (stack, stats) in profile.used_stacks() {
        let locations = stacks.locations_of(stack).map(|location| u64::from(location) + 1).collect();
        let values = Metric::ALL.map(|metric| stats.get(metric).round() as i64).into();
        let message = Document { samples: vec![Sample { locations, values }], ..Document::default() };
        encoder.write_all(&message.encode_to_vec())?;
    }
    encoder.into_inner()?.finish().map(drop)
}
