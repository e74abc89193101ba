//! Groups stacks by their call site in the program's own code.

use std::fmt::{self, Display};
use std::hash::Hash;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::{frame::Frame, metrics::AllocationStats, profile::Profile};

/// A site also shows up to this many callers, if all its stacks share them.
const MAX_SHARED_CALLERS: usize = 3;

#[derive(Serialize)]
pub struct Site<'a> {
    #[serde(flatten)]
    pub frame: Frame<'a>,
    /// Innermost first.
    pub callers: Vec<Frame<'a>>,
    #[serde(flatten)]
    pub stats: AllocationStats,
}

impl Display for Site<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.frame)?;
        self.callers.iter().try_for_each(|caller| write!(out, " < {caller}"))
    }
}

/// A frame with the properties that grouping needs, computed once for each location.
#[derive(Clone, Copy)]
struct ClassifiedFrame<'a> {
    frame: Frame<'a>,
    key: u32,
    is_own: bool,
    is_start_up: bool,
}

/// Call sites, by the keys of their frames.
pub type Sites<'a> = IndexMap<Vec<u32>, Site<'a>>;

impl Profile {
    /// Groups the stacks whose innermost `depth` frames of the program's own code have the same `key`. A
    /// stack with no such frame is grouped by its wrapper frames.
    pub fn group_sites<'a>(&'a self, depth: usize, mut key: impl FnMut(Frame<'a>) -> u32) -> Sites<'a> {
        let classify = |location| {
            let is_alone = self.stacks.frames_at(location).count() == 1;
            let classify_frame = |frame: Frame<'a>| {
                let is_own = !frame.is_allocation_wrapper(is_alone);
                ClassifiedFrame { frame, key: key(frame), is_own, is_start_up: frame.is_start_up() }
            };
            self.stacks.frames_at(location).map(classify_frame).collect()
        };
        let by_location: Vec<Vec<_>> = (0..self.stacks.locations.len() as u32).map(classify).collect();

        // For each site, the frames that are common to its stacks so far.
        let mut sites = IndexMap::<Vec<u32>, (Vec<&ClassifiedFrame>, AllocationStats)>::new();
        for (stack, stats) in self.used_stacks() {
            let innermost_frames = |only_own: bool| {
                let frames =
                    self.stacks.locations_of(stack).flat_map(|location| &by_location[location as usize]);
                let user_frames =
                    frames.enumerate().take_while(|(index, frame)| *index == 0 || !frame.is_start_up);
                let selected = user_frames.map(|(_, frame)| frame).filter(|frame| frame.is_own || !only_own);
                selected.take(depth + MAX_SHARED_CALLERS).collect::<Vec<_>>()
            };
            let mut frames = innermost_frames(true);
            if frames.is_empty() {
                frames = innermost_frames(false);
            }
            let entry = sites.entry(frames.iter().take(depth).map(|frame| frame.key).collect());
            let (shared, sum) = entry.or_insert_with(|| (frames.clone(), AllocationStats::default()));
            let common = shared.iter().zip(frames).take_while(|(left, right)| left.key == right.key);
            shared.truncate(common.count());
            *sum += stats;
        }
        let site = |(shared, stats): (Vec<&ClassifiedFrame<'a>>, AllocationStats)| {
            let callers = shared[1..].iter().map(|frame| frame.frame).collect();
            Site { frame: shared[0].frame, callers, stats }
        };
        sites.into_iter().map(|(key, sums)| (key, site(sums))).collect()
    }
}

/// Returns a key function for [`Profile::group_sites`], under which frames are equal if `projection` is.
pub fn make_key_function<T, K: Hash + Eq>(projection: impl Fn(T) -> K) -> impl FnMut(T) -> u32 {
    let mut seen = IndexSet::new();
    move |frame| seen.insert_full(projection(frame)).0 as u32
}
