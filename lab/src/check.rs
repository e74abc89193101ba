//! The checked replay: verifies that every block is aligned, overlaps no other, and preserves its contents.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::progress::Progress;
use super::replay::{Allocator, NULL, PROGRESS_INTERVAL, Slot};
use super::trace::{Call, Operation, Workload};

/// The first this many bytes of a block are filled with the pattern. Beyond them, only `PATCH_SIZE` bytes of
/// each page and of the end are, which bounds the time spent on huge blocks.
const FULLY_FILLED_SIZE: usize = 16 << 10;
const PAGE_SIZE: usize = 4096;
const PATCH_SIZE: usize = 64;
/// The pattern's period is prime, so that a copy to a wrong offset is detected.
const PATTERN_PERIOD: usize = 16381;

#[derive(Clone, Copy, Default)]
struct Block {
    address: usize,
    size: usize,
    /// The block's offset into the pattern, which makes its contents differ from those of other blocks.
    pattern_offset: usize,
}

impl Block {
    /// Iterates over the filled ranges at or after offset `from`, each with its offset into the pattern.
    fn filled_ranges(self, from: usize) -> impl Iterator<Item = (Range<usize>, usize)> {
        let pages = (from.max(FULLY_FILLED_SIZE) / PAGE_SIZE * PAGE_SIZE..self.size)
            .step_by(PAGE_SIZE)
            .map(|page| page..page + PATCH_SIZE);
        let tail = self.size.saturating_sub(PATCH_SIZE).max(FULLY_FILLED_SIZE)..self.size;
        let ranges = std::iter::once(0..FULLY_FILLED_SIZE).chain(pages).chain([tail]);
        let ranges = ranges.map(move |range| range.start.max(from)..range.end.min(self.size));
        ranges
            .filter(|range| !range.is_empty())
            .map(move |range| (range.clone(), (self.pattern_offset + range.start) % PATTERN_PERIOD))
    }
}

struct Checker<'a, A> {
    allocator: &'a mut A,
    blocks: Vec<Block>,
    /// The end address of each live payload, by its start address.
    extents: BTreeMap<usize, usize>,
    pattern: Vec<u8>,
}

impl<A: Allocator> Checker<'_, A> {
    /// Verifies that the filled ranges of `block` within `offsets` still hold the pattern.
    fn verify_pattern(&mut self, block: Block, offsets: Range<usize>) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let Block { address, size, .. } = block;
        let payload = self.allocator.payload(address, offsets.end).context("a block is outside the heap")?;
        for (range, start) in block.filled_ranges(offsets.start) {
            let Some(actual) = payload.get(range.start..range.end.min(offsets.end)) else { continue };
            let is_intact = actual == &self.pattern[start..start + actual.len()];
            ensure!(is_intact, "the contents of the {size}-byte block at {address:#x} were not preserved");
        }
        Ok(())
    }

    fn fill_pattern(&mut self, block: Block, from: usize) -> Result<()> {
        let payload =
            self.allocator.payload(block.address, block.size).context("a block is outside the heap")?;
        for (range, start) in block.filled_ranges(from) {
            payload[range.clone()].copy_from_slice(&self.pattern[start..start + range.len()]);
        }
        Ok(())
    }

    /// Checks a new block's address and alignment, and registers its extent.
    fn check_placement(&mut self, Block { address, size, .. }: Block) -> Result<()> {
        let (alignment, end) = (self.allocator.alignment(size), address.saturating_add(size));
        ensure!(address != NULL, OutOfMemory(size));
        ensure!(address % alignment == 0, "the block at {address:#x} is not aligned to {alignment} bytes");
        if let Some((other, _)) = self.extents.range(..end).next_back().filter(|other| *other.1 > address) {
            bail!("the {size}-byte block at {address:#x} overlaps the live block at {other:#x}");
        }
        self.extents.insert(address, end);
        Ok(())
    }

    /// A filled range is verified before it is discarded or rewritten, and after it is copied. Verifying the
    /// whole block on every call would take quadratic time for a block that grows in small steps.
    fn apply_checked(&mut self, step: usize, operation: Operation) -> Result<()> {
        let (old, size) = (self.blocks[operation.slot as usize], operation.size as usize);
        let preserved_len = old.size.min(size);
        self.verify_pattern(old, preserved_len..old.size)?;
        if old.size > 0 {
            self.extents.remove(&old.address);
        }
        let pattern_offset = if operation.call == Call::Malloc { step } else { old.pattern_offset };
        let new = Block { address: self.allocator.apply(operation, old.address), size, pattern_offset };
        self.blocks[operation.slot as usize] = new;
        if size > 0 {
            self.check_placement(new)?;
            let refill_offset = preserved_len.saturating_sub(PATCH_SIZE);
            let from = if new.address == old.address { refill_offset } else { 0 };
            self.verify_pattern(Block { address: new.address, ..old }, from..preserved_len)?;
            self.fill_pattern(new, refill_offset)?;
        }
        Ok(())
    }

    fn total_footprint(&self) -> Option<u64> {
        self.extents.keys().map(|&address| Some(self.allocator.footprint(address)? as u64)).sum()
    }
}

/// An allocator returned null for this size.
#[derive(Debug)]
pub struct OutOfMemory(pub usize);

impl std::fmt::Display for OutOfMemory {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "there is no memory for {} bytes", self.0)
    }
}

pub struct CheckedReplay {
    /// The total footprint of the live blocks at the peak of the payload.
    pub footprint: Option<u64>,
    /// By slot, the blocks that the trace does not free.
    pub slots: Vec<Slot>,
}

pub fn run_checked_replay<A: Allocator>(
    allocator: &mut A,
    workload: Workload,
    progress: &mut Progress,
) -> Result<CheckedReplay> {
    let pattern_byte = |offset: usize| {
        ((offset % PATTERN_PERIOD + 1).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
    };
    let pattern = (0..PATTERN_PERIOD + FULLY_FILLED_SIZE).map(pattern_byte).collect();
    let blocks = vec![Block::default(); workload.slots];
    let mut checker = Checker { allocator, blocks, extents: BTreeMap::new(), pattern };
    let mut footprint = Some(0);
    for (step, &operation) in (1..).zip(workload.operations) {
        checker.apply_checked(step, operation).with_context(|| format!("operation {step}"))?;
        if step == workload.peak_step {
            footprint = checker.total_footprint();
        }
        if step % PROGRESS_INTERVAL == 0 {
            progress.advance(PROGRESS_INTERVAL);
        }
    }
    let mut slots = Vec::new();
    for block in std::mem::take(&mut checker.blocks) {
        checker.verify_pattern(block, 0..block.size).context("at the end")?;
        slots.push(Slot { address: block.address, size: block.size });
    }
    Ok(CheckedReplay { footprint, slots })
}
