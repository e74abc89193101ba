//! The reader, on a recording of each format version, and on corrupted copies.

use std::process::Command;

use fastrand::Rng;
use jmalloc_format::recording::{ChunkHeader, MAX_CHUNK_SIZE};
use serde_json::json;

use crate::profile::{find_site, load_report};
use crate::support::*;

/// `jmalloc record --all` of `known_sites fragment 500000`. It must never be regenerated.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings/version-1.jmp");
const PAGE_SIZE: usize = 4096;
const CHUNK_HEADER_SIZE: usize = size_of::<ChunkHeader>();

/// Runs `jmalloc report` with every export on `bytes`, and asserts that it succeeds or reports a read error.
#[track_caller]
fn run_report(bytes: &[u8]) -> Captured {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let exports = "--json /dev/null --folded /dev/null --pprof /dev/null --html /dev/null";
    let script = format!("ulimit -v 1000000; exec \"$0\" report \"$1\" {exports}");
    let output =
        Command::new("sh").args(["-c", &script]).arg(ROOT.join("jmalloc")).arg(file.path()).capture();
    let is_read_error =
        output.status.code() == Some(125) && output.stderr.starts_with("jmalloc: cannot read");
    assert!(output.status.success() || is_read_error, "{output:?}, kept in {:?}", file.keep());
    output
}

/// Returns the offset of each chunk, and the length of its records.
fn find_chunks(bytes: &[u8]) -> Vec<(usize, usize)> {
    let read_chunk = |offset: usize| {
        let header: ChunkHeader = bytemuck::pod_read_unaligned(&bytes[offset..][..CHUNK_HEADER_SIZE]);
        (header.magic == ChunkHeader::MAGIC).then_some((offset, header.commit as u32 as usize))
    };
    (0..bytes.len()).step_by(PAGE_SIZE).filter_map(read_chunk).collect()
}

#[test]
fn version_1_is_read_completely() {
    let report = load_report(VERSION_1);
    let site = find_site(&report, "fragmenting");
    assert_eq!([&site["calls"], &site["allocated"], &site["live"]], [200, 100_000_000, 2_000_000]);
    assert_eq!((&site["line"], &site["callers"][0]["function"]), (&json!(55), &json!("fragment")));
    assert_eq!((&report["complete"], &report["resident"]["total"]), (&json!(true), &json!(19333120)));
}

#[test]
fn unrecognized_and_newer_files_are_rejected_with_a_cause() {
    assert_contains(&run_report(b"").stderr, "it is empty");
    assert_contains(&run_report(&[b'x'; 9999]).stderr, "not a jmalloc recording");
    let mut newer = std::fs::read(VERSION_1).unwrap();
    newer[16] = 200;
    assert_contains(&run_report(&newer).stderr, "format version 200, and needs a newer jmalloc");
}

#[test]
fn truncated_file_is_read_up_to_its_end() {
    let bytes = std::fs::read(VERSION_1).unwrap();
    assert_contains(&run_report(&bytes[..40]).stderr, "truncated within its header");
    let truncated_lens = find_chunks(&bytes).into_iter().flat_map(|(offset, records_len)| {
        [offset, offset + 20, offset + CHUNK_HEADER_SIZE + records_len / 2]
    });
    let reports: Vec<_> = truncated_lens.map(|len| run_report(&bytes[..len]).stdout).collect();
    for text in &reports {
        assert_contains(text, "incomplete: the file is truncated");
    }
    assert!(reports[0].contains("calls 0 ") && reports.iter().any(|text| text.contains("calls 200 ")));
}

#[test]
fn zero_filled_tail_is_marked_incomplete() {
    let mut bytes = std::fs::read(VERSION_1).unwrap();
    bytes.resize(bytes.len() + MAX_CHUNK_SIZE, 0);
    assert!(!run_report(&bytes).stdout.contains("incomplete"));
    bytes.extend([0; PAGE_SIZE]);
    assert_contains(&run_report(&bytes).stdout, "incomplete: part of the file is blank");
}

#[test]
fn corruption_of_any_chunk_byte_is_detected() {
    let (bytes, mut random) = (std::fs::read(VERSION_1).unwrap(), Rng::with_seed(1));
    for (offset, records_len) in find_chunks(&bytes) {
        for index in
            (0..CHUNK_HEADER_SIZE).step_by(3).chain([CHUNK_HEADER_SIZE + random.usize(..records_len)])
        {
            let mut corrupted = bytes.clone();
            corrupted[offset + index] ^= 1 << random.usize(..8);
            assert_contains(&run_report(&corrupted).stderr, "the recording is corrupt at byte");
        }
    }
}

/// The environment variable `FUZZ_ROUNDS` sets the number of iterations.
#[test]
fn fuzzed_records_with_valid_checksums_never_crash_the_reader() {
    let bytes = std::fs::read(VERSION_1).unwrap();
    for seed in 0..std::env::var("FUZZ_ROUNDS").map_or(150, |rounds| rounds.parse().unwrap()) {
        let (mut corrupted, mut random, chunks) = (bytes.clone(), Rng::with_seed(seed), find_chunks(&bytes));
        for _ in 0..=random.usize(..3) {
            let (offset, records_len) = chunks[random.usize(..chunks.len())];
            let mut records = corrupted[offset + CHUNK_HEADER_SIZE..][..records_len].to_vec();
            // Mutations that only change an integer's value, or make it huge, still decode.
            let index = random.usize(..records_len);
            match random.usize(..3) {
                0 => records[index] = random.u8(..),
                1 => records[index] ^= 1 << random.usize(..7),
                _ => _ = records.splice(index..index, [0xff; 8]),
            }
            let header: ChunkHeader = bytemuck::pod_read_unaligned(&bytes[offset..][..CHUNK_HEADER_SIZE]);
            let commit = header.initial_checksum().update(&records).to_commit_word(records.len());
            let chunk = [&commit.to_le_bytes(), &records[..]].concat();
            corrupted[offset + 24..][..chunk.len()].copy_from_slice(&chunk);
        }
        run_report(&corrupted);
    }
}
