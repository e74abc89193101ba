//! The layout of a heap's call counters, and the statistics that every counter report derives from them.

use core::fmt::{self, Display};

use bytemuck::{Pod, Zeroable};

use crate::text::ByteSize;
use crate::{MAX_SMALL_SIZE, SIZE_CLASS_STEP};

const SMALL_CLASS_COUNT: usize = MAX_SMALL_SIZE / SIZE_CLASS_STEP;
const FREE_NULL_INDEX: usize = 5 * SizeBucket::COUNT;
pub const TABLE_LEN: usize = FREE_NULL_INDEX + 2;

/// The schema of a JSON object of counts. The library and the command both serialize from it.
pub trait Fields {
    /// Returns each key and its value, in order. `None` is `null`.
    fn fields(&self) -> impl Iterator<Item = (&'static str, Option<u64>)>;
}

/// Every call except `free(NULL)` is counted under exactly one kind.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum CallKind {
    Malloc,
    Calloc,
    Aligned,
    Realloc,
    Free,
}

/// A histogram bucket of block sizes: a small size class, or a power-of-two range above `MAX_SMALL_SIZE`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct SizeBucket(usize);

impl SizeBucket {
    const COUNT: usize = SMALL_CLASS_COUNT + 24;
    /// The pseudo-bucket of failed calls.
    pub const FAILED: Self = Self(Self::COUNT - 1);
    /// The pseudo-bucket of `realloc` to size 0.
    pub const ZERO_SIZE: Self = Self(Self::COUNT - 2);
    const UNBOUNDED_INDEX: usize = Self::COUNT - 3;

    #[inline(always)]
    pub fn from_class_index(class_index: usize) -> Self {
        Self(class_index)
    }

    #[inline(always)]
    pub fn from_size(size: usize) -> Self {
        let last = size.wrapping_sub(1);
        if last < MAX_SMALL_SIZE { Self(last / SIZE_CLASS_STEP) } else { Self::from_large_size(size) }
    }

    /// Returns the bucket of a block that is not in a slab.
    #[inline(always)]
    pub fn from_large_size(size: usize) -> Self {
        let doublings = ((size - 1) | MAX_SMALL_SIZE).ilog2() - MAX_SMALL_SIZE.ilog2();
        Self((SMALL_CLASS_COUNT + doublings as usize).min(Self::UNBOUNDED_INDEX))
    }

    /// Iterates over the buckets in order of size, without the pseudo-buckets.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..=Self::UNBOUNDED_INDEX).map(Self)
    }

    /// Returns `None` for the last bucket, which has no upper bound.
    pub fn max_size(self) -> Option<usize> {
        match self.0 {
            ..SMALL_CLASS_COUNT => Some((self.0 + 1) * SIZE_CLASS_STEP),
            Self::UNBOUNDED_INDEX.. => None,
            _ => Some(MAX_SMALL_SIZE << (self.0 - SMALL_CLASS_COUNT + 1)),
        }
    }
}

impl Display for SizeBucket {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.max_size() {
            Some(size) => ByteSize(size).fmt(out),
            None => out.pad("any larger"),
        }
    }
}

/// The number of allocating calls that returned a block in `bucket`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BucketCount {
    pub allocations: u64,
    pub bucket: SizeBucket,
}

impl Fields for BucketCount {
    fn fields(&self) -> impl Iterator<Item = (&'static str, Option<u64>)> {
        let max_size = self.bucket.max_size().map(|size| size as u64);
        [("up_to", max_size), ("allocations", Some(self.allocations))].into_iter()
    }
}

/// The number of calls of each kind: `jmalloc_counts` in C. Each call counts once, under the
/// function that was called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CallCounts {
    pub malloc: u64,
    pub calloc: u64,
    pub realloc: u64,
    /// `posix_memalign` and related functions.
    pub aligned: u64,
    /// Excludes `free(NULL)`.
    pub free: u64,
    pub free_null: u64,
    /// Allocating calls that failed. They also count under their function.
    pub failed: u64,
}

impl CallCounts {
    pub const ZERO: Self =
        Self { malloc: 0, calloc: 0, realloc: 0, aligned: 0, free: 0, free_null: 0, failed: 0 };

    /// Returns each count with the name that reports use for it.
    pub fn entries(&self) -> [(&'static str, u64); 7] {
        let names = ["malloc", "calloc", "realloc", "aligned", "free", "free_null", "failed"];
        let counts: [u64; 7] = bytemuck::cast(*self);
        core::array::from_fn(|index| (names[index], counts[index]))
    }

    /// Returns the number of calls that can allocate a block.
    pub fn allocations(&self) -> u64 {
        self.malloc + self.calloc + self.realloc + self.aligned
    }

    /// Returns the calls made after the snapshot `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(&self, other: &Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        let [left, right]: [[u64; 7]; 2] = bytemuck::cast([*self, *other]);
        bytemuck::cast::<[u64; 7], _>(core::array::from_fn(|index| operation(left[index], right[index])))
    }
}

impl core::ops::AddAssign for CallCounts {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(&other, u64::saturating_add);
    }
}

impl Fields for CallCounts {
    fn fields(&self) -> impl Iterator<Item = (&'static str, Option<u64>)> {
        self.entries().into_iter().map(|(name, count)| (name, Some(count)))
    }
}

/// One word of a `CounterTable`: a relaxed atomic in the library, and a `usize` in a snapshot.
pub trait Counter {
    fn load(&self) -> usize;
}

impl Counter for usize {
    fn load(&self) -> usize {
        *self
    }
}

/// A counter for each `CallKind` and `SizeBucket`, then `free_null` and `byte_adjustment`. All of them wrap.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct CounterTable<C = usize>(pub [C; TABLE_LEN]);

impl<C: Counter> CounterTable<C> {
    #[inline(always)]
    pub fn counter(&self, kind: CallKind, bucket: SizeBucket) -> &C {
        &self.0[kind as usize * SizeBucket::COUNT..][bucket.0.min(SizeBucket::COUNT - 1)]
    }

    #[inline(always)]
    pub fn free_null(&self) -> &C {
        &self.0[FREE_NULL_INDEX]
    }

    /// The change in live bytes that the small buckets do not imply: that of large blocks and of `realloc`.
    #[inline(always)]
    pub fn byte_adjustment(&self) -> &C {
        &self.0[FREE_NULL_INDEX + 1]
    }

    #[inline(never)]
    pub fn call_counts(&self) -> CallCounts {
        let sum_row = |row: &[C]| row.iter().map(C::load).fold(0, usize::wrapping_add) as u64;
        let (rows, _) = self.0.as_chunks::<{ SizeBucket::COUNT }>();
        let [malloc, calloc, aligned, realloc, free] = core::array::from_fn(|kind| sum_row(&rows[kind]));
        let free_null = self.free_null().load() as u64;
        let failed = self.allocation_count(SizeBucket::FAILED) as u64;
        CallCounts { malloc, calloc, realloc, aligned, free, free_null, failed }
    }

    /// Returns the number of allocating calls that were counted in `bucket`.
    pub fn allocation_count(&self, bucket: SizeBucket) -> usize {
        let kinds = [CallKind::Malloc, CallKind::Calloc, CallKind::Aligned, CallKind::Realloc];
        kinds.iter().map(|&kind| self.counter(kind, bucket).load()).fold(0, usize::wrapping_add)
    }

    /// Iterates over the buckets that have allocations, in order of size.
    pub fn used_buckets(&self) -> impl Iterator<Item = BucketCount> {
        SizeBucket::all()
            .map(|bucket| BucketCount { bucket, allocations: self.allocation_count(bucket) as u64 })
            .filter(|count| count.allocations > 0)
    }

    /// Iterates over the eight buckets with the most allocations, in descending order.
    pub fn top_buckets(&self) -> impl Iterator<Item = BucketCount> {
        let find_next = |previous: &BucketCount| self.used_buckets().filter(|count| count < previous).max();
        core::iter::successors(self.used_buckets().max(), find_next).take(8)
    }

    /// Returns the usable bytes allocated minus those freed. It wraps if a thread frees more than it allocates.
    pub fn net_bytes(&self) -> usize {
        let mut bytes = self.byte_adjustment().load();
        for index in 0..SMALL_CLASS_COUNT {
            let load = |kind| self.counter(kind, SizeBucket(index)).load();
            let allocated = load(CallKind::Malloc)
                .wrapping_add(load(CallKind::Calloc))
                .wrapping_add(load(CallKind::Aligned));
            let live_blocks = allocated.wrapping_sub(load(CallKind::Free));
            bytes = bytes.wrapping_add(live_blocks.wrapping_mul((index + 1) * SIZE_CLASS_STEP));
        }
        bytes
    }

    /// Returns `net_bytes` of a whole process, clamped at 0: a sum that is taken while threads run can include
    /// a block's free without its allocation.
    pub fn live_bytes(&self) -> usize {
        (self.net_bytes() as isize).max(0) as usize
    }
}

impl Default for CounterTable {
    fn default() -> Self {
        Self::zeroed()
    }
}

impl core::ops::AddAssign<&Self> for CounterTable {
    fn add_assign(&mut self, other: &Self) {
        for (sum, count) in self.0.iter_mut().zip(other.0) {
            *sum = sum.wrapping_add(count);
        }
    }
}
