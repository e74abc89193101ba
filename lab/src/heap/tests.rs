use std::collections::BTreeMap;

use super::index::{Explicit, Implicit, Index, Node, RbTree, Segregated};
use super::*;
use crate::design::{Design, DesignVisitor, IndexKind};

/// Asserts the ordering and the red-black rules of a subtree, and returns its black height.
fn check_subtree(nodes: &BTreeMap<usize, Node>, size: usize, bounds: std::ops::Range<usize>) -> usize {
    let Some(node) = nodes.get(&size) else { return 1 };
    let [left, right] = node.children;
    assert!(bounds.contains(&size));
    let is_black = |child| nodes.get(child).is_none_or(|child| !child.is_red);
    assert!(!node.is_red || node.children.iter().all(is_black));
    let height = check_subtree(nodes, left, bounds.start..size);
    assert_eq!(height, check_subtree(nodes, right, size + 1..bounds.end));
    height + usize::from(!node.is_red)
}

/// Asserts the heap's invariants, and returns the distinct sizes of its free blocks.
fn check_heap<I: Index>(heap: &Heap<I>, live: usize) -> Vec<usize> {
    let memory = &*heap.memory;
    let (free, used): (Vec<_>, Vec<_>) =
        memory.walk(memory.first(), memory.epilogue()).partition(|&block| memory.is_free(block));
    assert_eq!(used.len(), live);
    assert!(used.iter().all(|&block| memory.free_before(memory.after(block)).is_none()));
    for &block in &free {
        assert_eq!(memory.free_before(memory.after(block)), Some(block));
        assert_eq!(memory.free_after(block), None);
    }
    let mut sizes: Vec<_> = free.iter().map(|&block| memory.size(block)).collect();
    sizes.sort();
    sizes.dedup();
    let nodes = heap.index.nodes(memory);
    if let Some(root) = nodes.first() {
        let by_size: BTreeMap<_, _> = nodes.iter().map(|&node| (node.size, node)).collect();
        assert!(nodes.len() == sizes.len() && by_size.keys().eq(&sizes));
        check_subtree(&by_size, root.size, 0..HEAP_LIMIT);
    }
    sizes
}

struct RandomCalls(u64);

impl DesignVisitor for RandomCalls {
    type Output = ();

    fn visit<I: Index>(self, design: Design) {
        let (memory, mut random) = (&mut Memory::new().unwrap(), fastrand::Rng::with_seed(self.0));
        let (mut heap, mut live) = (Heap::<I>::new(memory, design.fit, design.alignment), Vec::new());
        for step in 0..2500 {
            let (sizes, bits) = (check_heap(&heap, live.len()), random.u32(3..14));
            let payload = random.usize(1..1 << bits);
            // The index must find a block if the heap has one, and best fit the smallest.
            let size = heap.block_size_for(payload).unwrap();
            let smallest = sizes.into_iter().find(|&free| free >= size);
            let found = heap.index.find(heap.memory, size, &mut ()).map(|block| heap.memory.size(block));
            assert!(found >= smallest && found.is_some() == smallest.is_some(), "{design:?}");
            assert!(design.fit != Fit::Best || found == smallest, "{design:?}");

            if live.is_empty() || random.u32(0..10) < if step % 1000 < 600 { 7 } else { 2 } {
                live.push(heap.malloc(payload).unwrap());
                continue;
            }
            let block = live.swap_remove(random.usize(..live.len()));
            if random.u32(0..4) == 0 {
                live.push(heap.realloc(block, payload).unwrap())
            } else {
                heap.free(block)
            }
        }
        for block in live {
            heap.free(block);
        }
        assert_eq!(check_heap(&heap, 0), [heap.memory.heap_size() - FIRST_PAYLOAD]);
    }
}

#[test]
fn every_design_keeps_its_invariants_after_every_call() {
    for (seed, alignment) in [(1, 8), (2, 16)] {
        for design in Design::select(&[], &[], alignment).unwrap() {
            design.dispatch(RandomCalls(seed));
        }
    }
    for seed in 3..9 {
        Design::select(&[IndexKind::Rbtree], &[], 8).unwrap()[0].dispatch(RandomCalls(seed));
    }
}

/// Frees blocks of 500, 300 and 400 bytes in that order, and returns which of them serves a request for 250.
fn find_selected_hole<I: Index>(fit: Fit) -> Option<usize> {
    let memory = &mut Memory::new().unwrap();
    let mut heap = Heap::<I>::new(memory, fit, 16);
    let holes = [500, 300, 400].map(|size| [size, 1].map(|size| heap.malloc(size).unwrap())[0]);
    for hole in holes {
        heap.free(hole);
    }
    let block = heap.malloc(250).unwrap();
    holes.iter().position(|&hole| hole == block)
}

#[test]
fn each_fit_selects_the_expected_free_block() {
    assert_eq!(find_selected_hole::<Implicit>(Fit::First), Some(0));
    assert_eq!(find_selected_hole::<Implicit>(Fit::Next), None);
    assert_eq!(find_selected_hole::<Implicit>(Fit::Best), Some(1));
    assert_eq!(find_selected_hole::<Explicit>(Fit::First), Some(2));
    assert_eq!(find_selected_hole::<Explicit>(Fit::Best), Some(1));
    assert_eq!(find_selected_hole::<Segregated>(Fit::First), Some(1));
    assert_eq!(find_selected_hole::<RbTree>(Fit::Best), Some(1));
}

#[test]
fn realloc_moves_a_block_only_if_it_cannot_grow_in_place() {
    let memory = &mut Memory::new().unwrap();
    let mut heap = Heap::<Explicit>::new(memory, Fit::First, 16);
    let [first, second, last] = [100; 3].map(|size| heap.malloc(size).unwrap());
    assert_eq!(heap.realloc(last, 100_000), Some(last));
    heap.free(second);
    assert_eq!(heap.realloc(first, 216), Some(first));
    assert_eq!((heap.realloc(first, 8), heap.memory.size(first)), (Some(first), 16));
    assert_eq!((heap.realloc(first, HEAP_LIMIT), heap.malloc(usize::MAX)), (None, None));
    assert!(heap.realloc(first, 217).unwrap().address() > last.address());
}
