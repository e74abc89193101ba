//! glibc's private thread descriptors: the bounds of a thread's stack, and the lists of all stacks.
//!
//! No offset is hard-coded. Each is published for debuggers, or is found from a value that is known to be there.

use core::ffi::CStr;
use core::ops::Range;

use crate::sys::glibc::{self, link_map};
use crate::sys::symbols::{self, linked};
use crate::util::RelaxedUsize;

const WORD: usize = size_of::<usize>();
/// Every version's descriptor is at least this long, and has the stack's bounds and the list node within it.
const MIN_DESCRIPTOR_LEN: usize = if cfg!(target_arch = "x86_64") { 1792 } else { 1280 };
/// Stops the walk of a list that a stopped thread has left in mid-update.
const MAX_LIST_LEN: usize = 1 << 22;

/// The offset of `stackblock`, which `stackblock_size` follows, or 0.
static BOUNDS_OFFSET: RelaxedUsize = RelaxedUsize::new(0);

/// A `pthread_t` of this process whose descriptor is mapped.
#[derive(Clone, Copy, PartialEq)]
pub struct ThreadDescriptor(pub usize);

/// A stack that glibc has allocated.
pub struct ThreadStack {
    pub descriptor: ThreadDescriptor,
    /// Its thread has been joined, or has exited detached, and the stack waits for reuse.
    pub is_cached: bool,
}

impl ThreadDescriptor {
    pub fn get_current() -> Self {
        // SAFETY: `pthread_self` has no preconditions.
        Self(unsafe { glibc::pthread_self() } as usize)
    }

    fn read_word(self, offset: usize) -> usize {
        // SAFETY: the descriptor is mapped, and the callers' offsets are aligned and inside it.
        unsafe { ((self.0 + offset) as *const usize).read_volatile() }
    }

    /// Detects `BOUNDS_OFFSET` if this is the main thread's descriptor, whose `stackblock` is 0 and whose
    /// `stackblock_size` is `__libc_stack_end`.
    pub fn detect_layout(self) {
        unsafe extern "C" {
            safe static __libc_stack_end: usize;
        }
        let has_bounds = |&offset: &usize| {
            self.read_word(offset + WORD) == __libc_stack_end && self.read_word(offset) == 0
        };
        if BOUNDS_OFFSET.get() == 0 {
            BOUNDS_OFFSET.set((0..MIN_DESCRIPTOR_LEN - WORD).step_by(WORD).find(has_bounds).unwrap_or(0));
        }
    }

    /// Returns the stack, including its guard, static TLS and this descriptor. `None` for the main thread.
    pub fn get_stack(self) -> Option<Range<usize>> {
        let offset = BOUNDS_OFFSET.get();
        let start = self.read_word(offset);
        let stack = start..start.wrapping_add(self.read_word(offset + WORD));
        (offset != 0 && start != 0 && stack.contains(&self.0)).then_some(stack)
    }
}

/// Returns the heads of `_dl_stack_used`, `_dl_stack_user` and `_dl_stack_cache`.
fn find_list_heads() -> Option<[usize; 3]> {
    if symbols::is_static() {
        let heads =
            [linked!("stack_used"), linked!("stack_user"), linked!("stack_cache")].map(<*mut _>::addr);
        return (!heads.contains(&0)).then_some(heads);
    }
    let libc = link_map::find_libc()?;
    // SAFETY: `__nptl_rtld_global` is a pointer, and the symbol `name` is a field's width, count and offset.
    let find_head = |name: &CStr| unsafe {
        let loader_state = *(libc.find_address(c"__nptl_rtld_global")? as *const usize);
        Some(loader_state + (*(libc.find_address(name)? as *const [u32; 3]))[2] as usize)
    };
    let used = find_head(c"_thread_db_rtld_global__dl_stack_used")?;
    let user = find_head(c"_thread_db_rtld_global__dl_stack_user")?;
    // The third head is not published. It follows the other two, and an empty or linked list confirms that.
    let cache = user + 2 * WORD;
    // SAFETY: `cache` is inside the loader's state, and the kernel checks the address that it holds.
    let is_list = unsafe {
        let previous_link = *(cache as *const usize) + WORD;
        crate::sys::mmap::probe_nonzero(previous_link).is_some() && *(previous_link as *const usize) == cache
    };
    (user == used + 2 * WORD && is_list).then_some([used, user, cache])
}

/// Visits every stack that glibc has allocated.
///
/// # Safety
/// Every other thread is stopped.
pub unsafe fn for_each_stack(mut visit: impl FnMut(ThreadStack)) -> Option<()> {
    let [used, user, cache] = find_list_heads()?;
    let iterate_nodes = |head: usize| {
        // SAFETY: a node starts with the address of the next, and glibc unlinks a stack before it unmaps it.
        let get_next = move |&node: &usize| match unsafe { *(node as *const usize) } {
            next if next == head => None,
            next => Some(next),
        };
        core::iter::successors(get_next(&head), get_next).take(MAX_LIST_LEN)
    };
    let own = ThreadDescriptor::get_current().0;
    let mut offsets = iterate_nodes(user).chain(iterate_nodes(used)).map(|node| node.wrapping_sub(own));
    let node_offset = offsets.find(|&offset| offset < MIN_DESCRIPTOR_LEN)?;
    iterate_nodes(user).for_each(|node| ThreadDescriptor(node - node_offset).detect_layout());
    for (head, is_cached) in [(used, false), (cache, true)] {
        for node in iterate_nodes(head) {
            visit(ThreadStack { descriptor: ThreadDescriptor(node - node_offset), is_cached });
        }
    }
    Some(())
}
