//! Measures the process's peak resident memory without calling `malloc`.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use nix::sys::resource::{UsageWho, getrusage};

/// Unlike the high-water mark in `status`, this is exact, and separates anonymous memory from mapped files.
const SMAPS_PATH: &str = "/proc/self/smaps_rollup";
/// The cost of a sample is proportional to the resident size. One is taken after each `1 / RESOLUTION` of the
/// peak has been allocated, which bounds both the total cost and the error.
const RESOLUTION: u64 = 64;

pub struct PeakResident {
    smaps: File,
    pub bytes: u64,
    bytes_since_sample: u64,
    page_faults: i64,
}

impl PeakResident {
    pub fn new() -> Result<Self> {
        let smaps = File::open(SMAPS_PATH).with_context(|| format!("cannot read {SMAPS_PATH}"))?;
        Ok(Self { smaps, bytes: 0, bytes_since_sample: 0, page_faults: -1 })
    }

    pub fn record_allocation(&mut self, bytes: u64) -> Result<()> {
        self.bytes_since_sample += bytes;
        if self.bytes_since_sample > self.bytes / RESOLUTION { self.sample() } else { Ok(()) }
    }

    pub fn sample(&mut self) -> Result<()> {
        self.bytes_since_sample = 0;
        // Memory becomes resident through page faults, and they are cheap to count.
        let page_faults = getrusage(UsageWho::RUSAGE_SELF)?.minor_page_faults();
        if std::mem::replace(&mut self.page_faults, page_faults) == page_faults {
            return Ok(());
        }
        let mut buffer = [0; 2048];
        let len = self.smaps.read_at(&mut buffer, 0)?;
        let field = str::from_utf8(&buffer[..len])?.lines().find_map(|line| line.strip_prefix("Anonymous:"));
        let kib = field.and_then(|field| field.split_whitespace().next()?.parse::<u64>().ok());
        self.bytes = self.bytes.max(kib.with_context(|| format!("cannot parse {SMAPS_PATH}"))? << 10);
        Ok(())
    }
}
