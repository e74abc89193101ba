//! Cache bins: bounded stacks of free blocks. The entries are stored outside the blocks.

use core::{cell::Cell, num::NonZeroUsize, slice};

use crate::allocator::size_class::{PerSizeClass, SizeClass};
use crate::allocator::slab::CachedBlock;
use crate::util::RelaxedUsize;

/// The frees of a size class between maintenance runs. A slow-path free can skip a run; sampling shortens the period.
pub const MAINTENANCE_PERIOD: usize = 1 << u8::BITS;

const ENTRY_SIZE: usize = size_of::<CachedBlock>();

/// `N` bins as a struct of arrays, so that one scaled index addresses any field of a bin.
#[repr(C)]
pub struct CacheBins<const N: usize> {
    tops: [RelaxedUsize; N],
    floors: [RelaxedUsize; N],
    limits: [RelaxedUsize; N],
}

impl<const N: usize> CacheBins<N> {
    pub const fn new() -> Self {
        let [tops, floors, limits] = [const { [const { RelaxedUsize::new(0) }; N] }; 3];
        Self { tops, floors, limits }
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> CacheBin<'_> {
        CacheBin { top: &self.tops[index], floor: &self.floors[index], limit: &self.limits[index] }
    }

    /// Sets every bin's length and capacity to 0, without freeing its blocks.
    pub fn clear(&self) {
        self.tops.iter().chain(&self.floors).chain(&self.limits).for_each(|word| word.set(0));
    }
}

/// The copies of the small bins' bounds that the fast paths use. All zero disables the fast paths.
#[repr(C)]
pub struct FastPathLimits {
    floors: PerSizeClass<RelaxedUsize>,
    limits: PerSizeClass<RelaxedUsize>,
    /// The low byte of the free count at which maintenance next runs.
    maintenance_at: PerSizeClass<Cell<u8>>,
}

impl FastPathLimits {
    pub const fn new() -> Self {
        let [floors, limits] = [const { PerSizeClass([const { RelaxedUsize::new(0) }; _]) }; 2];
        Self { floors, limits, maintenance_at: PerSizeClass([const { Cell::new(0) }; _]) }
    }

    pub fn schedule_maintenance(&self, class: SizeClass, free_count: usize) {
        self.maintenance_at[class].set(free_count as u8);
    }

    #[inline(always)]
    pub fn is_maintenance_due(&self, class: SizeClass, free_count: usize) -> bool {
        self.maintenance_at[class].get() == free_count as u8
    }

    /// Moves maintenance one free earlier, for a push that is not counted as a free. Returns true if it is due.
    #[inline(always)]
    pub fn advance_maintenance(&self, class: SizeClass, free_count: usize) -> bool {
        self.maintenance_at[class].set(self.maintenance_at[class].get().wrapping_sub(1));
        self.is_maintenance_due(class, free_count)
    }

    /// Enables the fast paths of `class`. They can pop at most `depth` entries below the current top.
    pub fn enable(&self, class: SizeClass, bin: CacheBin, depth: usize) {
        self.floors[class].set(bin.top.get() - depth.min(bin.len()) * ENTRY_SIZE);
        self.limits[class].set(bin.limit.get());
    }

    #[inline]
    pub fn has_full_depth(&self, class: SizeClass, bin: CacheBin) -> bool {
        self.floors[class].get() == bin.floor.get()
    }

    pub fn disable(&self, class: SizeClass) {
        self.floors[class].set(usize::MAX);
        self.limits[class].set(0);
    }

    pub fn is_disabled(&self, class: SizeClass) -> bool {
        self.floors[class].get() == usize::MAX && self.limits[class].get() == 0
    }

    /// Returns a view of `bin` with these bounds, valid only for `pop`, `push` and `is_full`.
    #[inline(always)]
    pub fn apply_to<'a>(&'a self, class: SizeClass, bin: CacheBin<'a>) -> CacheBin<'a> {
        CacheBin { top: bin.top, floor: &self.floors[class], limit: &self.limits[class] }
    }
}

/// `floor <= top <= limit` are entry addresses, and `floor..top` is initialized. All zero is both empty and full.
#[derive(Clone, Copy)]
pub struct CacheBin<'a> {
    top: &'a RelaxedUsize,
    floor: &'a RelaxedUsize,
    limit: &'a RelaxedUsize,
}

impl CacheBin<'_> {
    #[inline(always)]
    pub fn peek(&self) -> Option<CachedBlock> {
        let top = self.top.get_volatile();
        // SAFETY: `top > floor`, so the entry below `top` is initialized.
        (top > self.floor.get_volatile())
            .then(|| unsafe { ((top - ENTRY_SIZE) as *const CachedBlock).read() })
    }

    #[inline(always)]
    pub fn pop(&self) -> Option<CachedBlock> {
        let top = self.top.get_volatile();
        (top > self.floor.get_volatile()).then(|| {
            self.top.set(top - ENTRY_SIZE);
            // SAFETY: `top > floor`, so the entry below `top` is initialized.
            unsafe { ((top - ENTRY_SIZE) as *const CachedBlock).read() }
        })
    }

    /// Swaps the newest entry that satisfies `is_match` with the top one. Returns `None` if there is none.
    #[inline(always)]
    pub fn move_match_to_top(&self, is_match: impl Fn(&CachedBlock) -> bool) -> Option<()> {
        let len = NonZeroUsize::new(self.len())?.get();
        // SAFETY: the first `len` entries are initialized, and only the owner accesses them.
        let entries = unsafe { slice::from_raw_parts_mut(self.floor.get() as *mut CachedBlock, len) };
        entries.swap(entries.iter().rposition(is_match)?, len - 1);
        Some(())
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.top.get_volatile() >= self.limit.get_volatile()
    }

    /// Pushes the result of `make_entry`. If the bin is full, returns false without calling it.
    #[inline(always)]
    pub fn push(&self, make_entry: impl FnOnce() -> CachedBlock) -> bool {
        let top = self.top.get_volatile();
        let has_capacity = top < self.limit.get_volatile();
        if has_capacity {
            // SAFETY: `top < limit`, so `top` is inside the bin's storage.
            unsafe { (top as *mut CachedBlock).write(make_entry()) };
            self.top.set(top + ENTRY_SIZE);
        }
        has_capacity
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.top.get().wrapping_sub(self.floor.get()) / ENTRY_SIZE
    }

    /// Returns all entries but the newest, oldest first.
    ///
    /// # Safety
    /// While the result is in use, the owner executes at most one `push` or `pop`.
    pub unsafe fn get_entries_below_top(&self) -> &[CachedBlock] {
        match self.len() {
            0 => &[],
            // SAFETY: these entries are initialized, and one `push` or `pop` does not access them.
            len => unsafe { slice::from_raw_parts(self.floor.get() as *const CachedBlock, len - 1) },
        }
    }

    #[inline(always)]
    pub fn capacity(&self) -> usize {
        (self.limit.get() - self.floor.get()) / ENTRY_SIZE
    }

    /// Passes up to `count` free slots to `init`, which initializes a prefix and returns its length.
    #[inline(always)]
    pub fn fill(&self, count: usize, init: impl FnOnce(&mut [CachedBlock]) -> Option<usize>) -> Option<()> {
        let (top, count) = (self.top.get(), count.min(self.capacity() - self.len()));
        if count == 0 {
            return None;
        }
        // SAFETY: the slots are inside the storage, and any bit pattern is a valid entry.
        let filled_count = init(unsafe { slice::from_raw_parts_mut(top as *mut CachedBlock, count) })?;
        self.top.set(top + filled_count.min(count) * ENTRY_SIZE);
        Some(())
    }

    /// Passes up to `max_count` of the oldest entries to `consume`, and removes them.
    #[inline(always)]
    pub fn drain(&self, max_count: usize, consume: impl FnOnce(&[CachedBlock])) {
        let (floor, len) = (self.floor.get() as *mut CachedBlock, self.len());
        let count = max_count.min(len);
        if count > 0 {
            // SAFETY: the first `len` entries are initialized, and `count <= len`.
            unsafe {
                consume(slice::from_raw_parts(floor, count));
                floor.copy_from(floor.add(count), len - count);
            }
            self.top.set(self.top.get() - count * ENTRY_SIZE);
        }
    }

    /// # Safety
    /// `storage` is valid for `capacity >= self.len()` entries, and only this bin uses it after the call.
    pub unsafe fn move_to(&self, storage: *mut CachedBlock, capacity: usize) {
        let len = self.len();
        // SAFETY: `storage` is valid for at least `len` entries.
        self.drain(len, |entries| unsafe { storage.copy_from(entries.as_ptr(), len) });
        self.floor.set(storage as usize);
        self.top.set(storage as usize + len * ENTRY_SIZE);
        self.limit.set(storage as usize + capacity * ENTRY_SIZE);
    }
}
