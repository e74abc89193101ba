//! Poisson sampling of allocations for the heap profiler. The gaps between sampled bytes are exponentially
//! distributed with mean `INTERVAL_BYTES`, so a block of `len` bytes is sampled with probability
//! `1 - exp(-len / INTERVAL_BYTES)`, independently of the order of allocations.
//!
//! Medium and large blocks always take a slow path while sampling, which subtracts `len` from `remaining_bytes`.
//! The small-block fast paths contain no sampling code. Instead, each size class converts its gap to a number of
//! blocks, and stores in `next_sample` the value that its allocation counter will have at the next sample.
//! `update_fast_limits` raises the bin's floor and schedules maintenance early, so that the pop depth plus the frees
//! before maintenance cannot reach that allocation.
//! The slow path then calls `advance_sampler`, which draws the next gap. The profiler marks the block as sampled in
//! place of its owner tag, so its `free` also takes the slow path and is recorded.

use core::cell::Cell;

use jmalloc_format::counters::SizeBucket;

use super::ThreadHeap;
use crate::allocator::size_class::{PerSizeClass, SizeClass};
use crate::sys;
use crate::util::RelaxedUsize;

static INTERVAL_BYTES: RelaxedUsize = RelaxedUsize::new(0);

pub fn set_interval(bytes: usize) {
    INTERVAL_BYTES.set(bytes);
}

/// In each field, 0 means that the value has not been drawn yet.
pub struct Sampler {
    rng_state: Cell<u64>,
    /// The bytes of medium and large allocations up to and including the next sampled byte.
    remaining_bytes: Cell<usize>,
    /// The value of each class's allocation counter after its next sample has been counted.
    next_sample: PerSizeClass<Cell<usize>>,
}

impl Sampler {
    pub const fn new() -> Self {
        let next_sample = PerSizeClass([const { Cell::new(0) }; SizeClass::COUNT]);
        Self { rng_state: Cell::new(0), remaining_bytes: Cell::new(0), next_sample }
    }

    /// Discards the seed and the gaps in a forked child, whose counters restart from 0.
    pub fn reset(&self) {
        if self.rng_state.replace(0) != 0 {
            self.remaining_bytes.set(0);
            self.next_sample.0.iter().for_each(|count| count.set(0));
        }
    }

    /// Returns an exponentially distributed number of bytes to skip before the next sampled byte.
    fn draw_gap_bytes(&self) -> usize {
        if self.rng_state.get() == 0 {
            self.rng_state.set(sys::now_ns() << 16 ^ &raw const *self as u64);
        }
        // SplitMix64.
        self.rng_state.set(self.rng_state.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
        let mix = |bits: u64, (shift, factor): (u32, u64)| (bits ^ bits >> shift).wrapping_mul(factor);
        let rounds = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)];
        let bits = rounds.into_iter().fold(self.rng_state.get(), mix);
        (negative_log(bits) * INTERVAL_BYTES.get() as f64) as usize
    }

    /// Draws and returns the `next_sample` of `class` that follows `allocation_count`. It is never 0.
    fn schedule_sample(&self, class: SizeClass, allocation_count: usize) -> usize {
        self.next_sample[class].set(allocation_count + 1 + self.draw_gap_bytes() / class.size());
        self.next_sample[class].get()
    }
}

/// Returns `-ln(bits / 2^64)` to six decimals. `core` has no logarithm.
fn negative_log(bits: u64) -> f64 {
    let zero_count = (bits | 1).leading_zeros();
    let fraction = ((bits | 1) << zero_count) as f64 / u64::MAX as f64;
    let z = (1.0 - fraction) / (1.0 + fraction);
    let series =
        [11.0, 9.0, 7.0, 5.0, 3.0, 1.0].into_iter().fold(0.0, |sum, odd: f64| sum * z * z + odd.recip());
    f64::from(zero_count) * core::f64::consts::LN_2 + 2.0 * z * series
}

impl ThreadHeap {
    /// Returns the number of blocks of `class` that can be allocated before the next sampled one.
    pub(super) fn count_until_sample(&self, class: SizeClass) -> usize {
        let count = self.counters().allocation_count(SizeBucket::from_class_index(class.index()));
        let stored = self.sampler.next_sample[class].get();
        let next_sample = if stored != 0 { stored } else { self.sampler.schedule_sample(class, count) };
        next_sample.saturating_sub(count + 1)
    }

    /// Skips an uncounted block of `len` bytes. Returns false, and skips nothing, if it may be the next sample.
    #[inline(always)]
    pub(super) fn try_skip_sampling(&self, len: usize) -> bool {
        match SizeClass::from_size(len) {
            Some(class) => self.count_until_sample(class) > 0,
            None => self.sampler.remaining_bytes.get() > len && !self.advance_sampler(len, None),
        }
    }

    /// Returns true if a block of `len` bytes is sampled, and advances the sampler. Called before the block is
    /// counted. `class` is the size class that it will be counted in, if any.
    pub fn advance_sampler(&self, len: usize, class: Option<SizeClass>) -> bool {
        let sampler = &self.sampler;
        if let Some(class) = class {
            let is_sample = self.count_until_sample(class) == 0;
            if is_sample {
                sampler.schedule_sample(class, sampler.next_sample[class].get());
            }
            return is_sample;
        }
        let stored = sampler.remaining_bytes.get();
        let remaining_bytes = if stored != 0 { stored } else { sampler.draw_gap_bytes() + 1 };
        sampler.remaining_bytes.set(remaining_bytes.saturating_sub(len));
        remaining_bytes <= len
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn negative_log_is_accurate_to_six_decimals() {
        let make_inputs = |shift: u32| [u64::MAX >> shift, 1 << shift, 0xb504_f333_f9de_6484 >> shift];
        for bits in (0..64).flat_map(make_inputs) {
            let expected = -((bits | 1) as f64 / u64::MAX as f64).ln();
            assert!((negative_log(bits) - expected).abs() < 1e-6, "{bits}");
        }
    }
}
