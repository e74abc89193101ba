//! Predicts whether most pages of a new block will be written, by sampling an earlier block of similar size.
//!
//! A dense block is best on huge pages and zeroed with `memset`; a sparse one, such as a stack, on base pages that the
//! kernel zeroes on first access. A misprediction costs only time or memory, so the predictors have no lock.

use core::ops::Range;

use crate::allocator::size_class::MAX_MEDIUM_SIZE;
use crate::sys::mmap;
use crate::util::{KIB, MIB, RelaxedUsize};

/// Shorter blocks share their huge pages with many others, and are always predicted dense.
pub const MIN_TRACKED_BYTES: usize = 64 * KIB;
/// Without samples, a `malloc` of this length is predicted dense: one partly written huge page is a small part of it.
const DEFAULT_DENSE_BYTES: usize = 8 * MIB;

/// Words sampled in the second half of a block, and how many must be nonzero for the block to be dense.
const SAMPLE_COUNT: usize = 8;
const MIN_DENSE_SAMPLES: usize = 2;
const SAMPLE_STRIDE: usize = 4 * KIB;
/// Maximum number of blocks skipped between two sampled blocks while the prediction does not change.
const MAX_INTERVAL: usize = 32;

const UNKNOWN: usize = 0;
const SPARSE: usize = 1;
const DENSE: usize = 2;

/// While `confidence` is positive, one block in this many is sampled when it is freed. Its memory may hold stale
/// data, so it counts as dense only if at most one sample is zero.
const VALIDATION_PERIOD: usize = 16;
/// `confidence` increases by 1 for each block that is sparse when freed, and decreases by this for each dense one.
const MISPREDICTION_PENALTY: isize = 16;
const MAX_CONFIDENCE: isize = 3 * MISPREDICTION_PENALTY;

struct PageUsagePredictor {
    /// Address of the tracked block, or 0.
    start: RelaxedUsize,
    len: RelaxedUsize,
    /// 1 until the tracked block is first sampled.
    is_new: RelaxedUsize,
    prediction: RelaxedUsize,
    interval: RelaxedUsize,
    skipped: RelaxedUsize,
    /// A saturating `isize` counter; positive if blocks of this size stay sparse until they are freed.
    confidence: RelaxedUsize,
    frees: RelaxedUsize,
}

/// For each power of two of size, one predictor for `malloc` and one for `calloc`.
static PREDICTORS: [[PageUsagePredictor; 2]; 32] = [const { [const { PageUsagePredictor::new() }; 2] }; 32];

pub fn get_static_range() -> Range<usize> {
    crate::util::address_range(&PREDICTORS)
}

fn get_predictors(len: usize) -> &'static [PageUsagePredictor; 2] {
    &PREDICTORS[((len / MIN_TRACKED_BYTES) | 1).ilog2() as usize % PREDICTORS.len()]
}

/// Yields, for each sampled word in the second half of the block, whether it is nonzero.
fn read_samples(block: Range<usize>) -> impl Iterator<Item = bool> {
    let (start, len) = (block.start, block.len());
    // Odd strides miss a table that is written at every power-of-two distance.
    let strides = (0..SAMPLE_COUNT)
        .map(move |index| (len / SAMPLE_STRIDE * (SAMPLE_COUNT + index) / (2 * SAMPLE_COUNT)) | 1);
    strides.map(move |stride| mmap::probe_nonzero(start + stride * SAMPLE_STRIDE) == Some(true))
}

impl PageUsagePredictor {
    const fn new() -> Self {
        let [start, len, is_new, prediction, interval, skipped, confidence, frees] =
            [const { RelaxedUsize::new(0) }; 8];
        Self { start, len, is_new, prediction, interval, skipped, confidence, frees }
    }

    /// Updates the prediction. A sparse block may become dense, so it stays tracked until `is_freed`.
    fn sample_pages(&self, is_freed: bool) {
        let start = self.start.get();
        let samples = read_samples(start..start + self.len.get());
        let is_dense = samples.filter(|&is_set| is_set).nth(MIN_DENSE_SAMPLES - 1).is_some();
        let prediction = if is_dense { DENSE } else { SPARSE };
        let unchanged = prediction == self.prediction.get();
        self.interval.set(if unchanged { (2 * self.interval.get() + 1).min(MAX_INTERVAL) } else { 0 });
        self.skipped.set(0);
        self.prediction.set(prediction);
        self.is_new.set(0);
        self.start.set(if is_dense || is_freed { 0 } else { start });
        if is_dense || is_freed {
            self.update_confidence(is_dense);
        }
    }

    #[inline(never)]
    fn validate_sparse(&self, block: Range<usize>) {
        if self.frees.add(1).is_multiple_of(VALIDATION_PERIOD) {
            self.update_confidence(read_samples(block).filter(|&is_set| !is_set).nth(1).is_none());
        }
    }

    fn update_confidence(&self, is_dense: bool) {
        let confidence = self.confidence.get() as isize + if is_dense { -MISPREDICTION_PENALTY } else { 1 };
        self.confidence.set(confidence.clamp(-MAX_CONFIDENCE, MAX_CONFIDENCE) as usize);
    }
}

/// Returns true if most pages of a new block of `len` bytes are expected to be written.
pub fn predict_dense(len: usize, zeroed: bool) -> bool {
    if len < MIN_TRACKED_BYTES {
        return true;
    }
    let predictor = &get_predictors(len)[usize::from(zeroed)];
    if predictor.is_new.get() != 0 {
        predictor.sample_pages(false);
    }
    match predictor.prediction.get() {
        UNKNOWN => !zeroed && len >= DEFAULT_DENSE_BYTES,
        prediction => prediction == DENSE,
    }
}

/// Returns true if a `malloc` block of `len` bytes is too long for a thread cache and is expected to stay sparse.
#[inline(always)]
pub fn predict_always_sparse(len: usize) -> bool {
    len > MAX_MEDIUM_SIZE && get_predictors(len)[0].confidence.get() as isize > 0
}

/// Tracks the new, all-zero `block` for later sampling, unless the sampling interval skips it.
pub fn track_block(block: Range<usize>, zeroed: bool) {
    let len = block.len();
    let predictor = &get_predictors(len)[usize::from(zeroed)];
    if len >= MIN_TRACKED_BYTES && predictor.skipped.add(1) > predictor.interval.get() {
        predictor.len.set(len);
        predictor.start.set(block.start);
        predictor.is_new.set(1);
    }
}

/// Samples a block that is about to be freed, if it is tracked or due for validation.
#[inline]
pub fn measure_density_before_free(block: Range<usize>) {
    let (start, len) = (block.start, block.end - block.start);
    if len >= MIN_TRACKED_BYTES {
        for predictor in get_predictors(len).iter().filter(|predictor| predictor.start.get() == start) {
            predictor.sample_pages(true);
        }
        if predict_always_sparse(len) {
            get_predictors(len)[0].validate_sparse(block);
        }
    }
}
