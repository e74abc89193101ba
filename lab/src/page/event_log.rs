//! The events of one allocator at each step of a trace, which the page's script replays.

use rustc_hash::FxHashSet;
use serde::Serialize;
use serde_json::{Value, json};

use crate::design::{Design, DesignVisitor};
use crate::heap::index::{Index, Node};
use crate::heap::observer::{Event, Observer};
use crate::heap::{Block, Heap, Memory};
use crate::replay::{Allocator, NULL};
use crate::trace::Workload;

#[derive(Default)]
struct StepEvents {
    examined: usize,
    changes: Vec<Event>,
}

impl Observer for StepEvents {
    fn notify(&mut self, event: Event) {
        match event {
            Event::Examined => self.examined += 1,
            change => self.changes.push(change),
        }
    }
}

#[derive(Serialize)]
pub struct EventLog {
    name: String,
    index: &'static str,
    fit: &'static str,
    /// The heap's size after the last step.
    heap_size: usize,
    /// For each operation: the returned address, the blocks examined, the changes, and the block size.
    steps: Vec<Box<serde_json::value::RawValue>>,
}

/// Encodes a change as a letter and its operands, to keep the page small. `model.js` decodes it.
fn encode_event<I: Index>(event: &Event) -> Option<Value> {
    Some(match *event {
        Event::Examined => return None,
        Event::Grew(block, size) => json!(["g", block.address(), size]),
        Event::Split(block, size) => json!(["s", block.address(), size]),
        Event::Merged(block) => json!(["m", block.address()]),
        Event::Allocated(block) => json!(["t", block.address()]),
        Event::Freed(block) => json!(["f", block.address()]),
        Event::Copied(bytes) => json!(["c", bytes]),
        Event::Indexed(block, size) => match I::list_size_range(size) {
            Some(sizes) => json!(["i", block.address(), sizes.start(), sizes.end()]),
            None => json!(["i", block.address()]),
        },
    })
}

/// The state of the index that has been sent to the page, so that each step holds only the difference.
#[derive(Default)]
struct IndexSnapshot {
    nodes: FxHashSet<Node>,
    root: usize,
    /// Each list's rover, by the list's smallest size.
    rovers: std::collections::BTreeMap<usize, Option<Block>>,
}

impl IndexSnapshot {
    fn append_changes<I: Index>(&mut self, heap: &Heap<I, StepEvents>, changes: &mut Vec<Value>) {
        let nodes = heap.index.nodes(heap.memory);
        let changed = nodes.iter().filter(|node| !self.nodes.contains(node));
        changes.extend(changed.map(|node| json!(["n", node.size, node.children, u8::from(node.is_red)])));
        let root = nodes.first().map_or(0, |root| root.size);
        if std::mem::replace(&mut self.root, root) != root {
            changes.push(json!(["o", root]));
        }
        self.nodes = nodes.into_iter().collect();

        for event in &heap.observer.changes {
            if let Event::Indexed(_, size) = *event {
                self.rovers.entry(I::list_size_range(size).map_or(0, |sizes| *sizes.start())).or_default();
            }
        }
        for (&list, snapshot) in &mut self.rovers {
            let rover = heap.index.rover(list);
            if std::mem::replace(snapshot, rover) != rover {
                changes.push(json!(["r", list, rover.map_or(NULL, Block::address)]));
            }
        }
    }
}

pub struct RecordEvents<'a> {
    pub workload: Workload<'a>,
    pub memory: &'a mut Memory,
}

impl DesignVisitor for RecordEvents<'_> {
    type Output = serde_json::Result<EventLog>;

    fn visit<I: Index>(self, design: Design) -> Self::Output {
        let mut heap = Heap::<I, StepEvents>::new(self.memory, design.fit, design.alignment);
        let mut addresses = vec![NULL; self.workload.slots];
        let (mut snapshot, mut steps) = (IndexSnapshot::default(), Vec::new());
        for &operation in self.workload.operations {
            let address = &mut addresses[operation.slot as usize];
            *address = heap.apply(operation, *address);
            let mut changes: Vec<_> = heap.observer.changes.iter().filter_map(encode_event::<I>).collect();
            snapshot.append_changes(&heap, &mut changes);
            let examined = std::mem::take(&mut heap.observer).examined;
            let required_size = heap.block_size_for(operation.size as usize);
            steps.push(serde_json::value::to_raw_value(&(*address, examined, changes, required_size))?);
        }
        let (index, fit) = (design.index.name(), design.fit.name());
        Ok(EventLog { name: design.name(), index, fit, heap_size: heap.memory.heap_size(), steps })
    }
}
