//! Folded stacks: the frames from the outermost, joined by semicolons, then a value.

use std::io::{self, Write};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::analysis::{metrics::Metric, profile::Profile};
use crate::text;

const ROOT: usize = 0;

/// The stacks, merged by function name. Its size is proportional to the number of distinct frames, whereas
/// the folded text is proportional to the stacks times their depth.
pub struct CallTree<'a> {
    profile: &'a Profile,
    /// The function names, sorted.
    labels: Vec<String>,
    /// Each node's caller, which has a lower index, and its label.
    nodes: Vec<(u32, u32)>,
    /// The nodes other than the root, sorted by caller and then by label.
    by_caller: Vec<u32>,
    /// Where each node's callees start in `by_caller`.
    starts: Vec<u32>,
    /// The node of each stack's innermost frame.
    by_stack: Vec<u32>,
}

/// Returns the sorted labels, and the label indices at each location, outermost first.
fn collect_labels(profile: &Profile) -> (Vec<String>, Vec<Vec<u32>>) {
    let locations = 0..profile.stacks.locations.len() as u32;
    let labels_at = |location| {
        let frames = profile.stacks.frames_at(location);
        frames.map(|frame| text::sanitize(&frame.function()).replace(';', ",")).collect::<Vec<_>>()
    };
    let mut labels: IndexSet<_> = locations.clone().flat_map(labels_at).collect();
    labels.sort_unstable();
    let label_index = |label: &String| labels.get_index_of(label).expect("a label for every frame") as u32;
    let by_location =
        locations.map(|location| labels_at(location).iter().rev().map(label_index).collect()).collect();
    (labels.into_iter().collect(), by_location)
}

impl<'a> CallTree<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let (labels, by_location) = collect_labels(profile);
        let mut nodes = IndexSet::<_, FxBuildHasher>::from_iter([(0, u32::MAX)]);
        let mut by_stack = Vec::with_capacity(profile.stacks.len());
        for (caller, location) in profile.stacks.links() {
            // Stack 0 is an unknown frame on its own, and no frame as a caller.
            let outer = if caller == 0 { ROOT as u32 } else { by_stack[caller as usize] };
            let callee = |node, &label| nodes.insert_full((node, label)).0 as u32;
            by_stack.push(by_location[location as usize].iter().fold(outer, callee));
        }
        let nodes: Vec<_> = nodes.into_iter().collect();
        let mut by_caller: Vec<_> = (1..nodes.len() as u32).collect();
        by_caller.sort_unstable_by_key(|&node| nodes[node as usize]);
        let mut starts = vec![0; nodes.len() + 1];
        for &(caller, _) in &nodes[1..] {
            starts[caller as usize + 1] += 1;
        }
        for node in 1..starts.len() {
            starts[node] += starts[node - 1];
        }
        Self { profile, labels, nodes, by_caller, starts, by_stack }
    }

    fn callees(&self, node: usize) -> impl DoubleEndedIterator<Item = usize> {
        let range = self.starts[node] as usize..self.starts[node + 1] as usize;
        self.by_caller[range].iter().map(|&callee| callee as usize)
    }

    /// Writes the folded stacks. A frame with less than `min_fraction` of the total counts as its caller.
    pub fn write_folded(&self, metric: Metric, min_fraction: f64, out: &mut impl Write) -> io::Result<()> {
        let (mut self_value, mut total) = (vec![0.0; self.nodes.len()], vec![0.0; self.nodes.len()]);
        for (stack, stats) in self.profile.used_stacks() {
            self_value[self.by_stack[stack as usize] as usize] += stats.get(metric).max(0.0);
        }
        let min_value = min_fraction * self.profile.total.get(metric);
        for (node, &(caller, _)) in self.nodes.iter().enumerate().skip(1).rev() {
            let caller = caller as usize;
            if caller != ROOT && self_value[node] + total[node] < min_value {
                self_value[caller] += self_value[node] + total[node];
                total[node] = 0.0;
            } else {
                total[node] += self_value[node];
                total[caller] += total[node];
            }
        }

        // The nodes that remain to be written, each with the length of its callers' prefix in `line`.
        let mut pending: Vec<_> = self.callees(ROOT).rev().map(|node| (node, 0)).collect();
        let mut line = String::new();
        while let Some((node, len)) = pending.pop() {
            if total[node] == 0.0 {
                continue;
            }
            line.truncate(len);
            line += &self.labels[self.nodes[node].1 as usize];
            if self_value[node] > 0.0 {
                writeln!(out, "{line} {}", self_value[node].round() as u64)?;
            }
            line.push(';');
            pending.extend(self.callees(node).rev().map(|callee| (callee, line.len())));
        }
        Ok(())
    }
}
