//! Policies for a process whose address space is limited by `RLIMIT_AS`, `RLIMIT_DATA` or, after `mlockall`,
//! `RLIMIT_MEMLOCK`. The program's own mappings count against the same limit, so retention scales with it.

use crate::sys::{self, mmap};
use crate::util::{KIB, MIB, RelaxedUsize};

static LIMIT: RelaxedUsize = RelaxedUsize::new(usize::MAX);
/// `RLIMIT_MEMLOCK`, while it applies to every new mapping.
static LOCKED_LIMIT: RelaxedUsize = RelaxedUsize::new(usize::MAX);

/// Reads the limits again. No allocation does this, since a seccomp filter may forbid it.
pub fn refresh() {
    let limit = sys::get_soft_limit(libc::RLIMIT_AS).min(sys::get_soft_limit(libc::RLIMIT_DATA));
    LIMIT.set(limit.min(LOCKED_LIMIT.get()));
}

/// Called after `mlockall`. A mapping longer than the limit fails only if the limit is being enforced.
pub fn refresh_locked_limit() {
    let limit = sys::get_soft_limit(libc::RLIMIT_MEMLOCK);
    let is_enforced = limit < 1 << 40 && mmap::exceeds_memlock_limit(limit + mmap::page_size());
    LOCKED_LIMIT.set(if is_enforced { limit } else { usize::MAX });
    refresh();
}

/// Returns the length from which a block gets a dedicated mapping, which `realloc` can grow without a second copy,
/// and from which a clean extent is unmapped.
#[inline(always)]
pub fn get_large_size() -> usize {
    (LIMIT.get() / 64).max(128 * KIB)
}

pub fn get_max_dirty_bytes() -> usize {
    LIMIT.get() / 32
}

/// Returns a limit on arenas, since each maps almost 1 MiB before it holds any block.
pub fn get_max_arena_count() -> usize {
    (LIMIT.get() / (32 * MIB)).max(1)
}
