//! Best fit from a red-black tree of free blocks, ordered by size.
//!
//! One block of each size is a node, and the others of that size are linked to it in a list:
//!
//! ```text
//!            96 - 96 - 96
//!           /  \
//!     32 - 32   4000
//! ```
//!
//! Every call is therefore logarithmic in the number of distinct free sizes, on any trace. The cost is a
//! larger minimum block size, to hold the links.

use super::explicit::link_blocks;
use super::red_black::{Tree, is_red};
use super::{Block, Fit, Index, Memory, Node, Observer, TAGS_SIZE, WORD};
use crate::heap::memory::Field::{Left, Next, Previous, Right};
use crate::heap::observer::Event;

pub struct RbTree(Tree);

impl Index for RbTree {
    const MIN_BLOCK_SIZE: usize = TAGS_SIZE + 6 * WORD;

    fn new(_: Fit) -> Self {
        Self(Tree::default())
    }

    fn insert(&mut self, memory: &mut Memory, block: Block) {
        let size = memory.size(block);
        let (mut position, mut current) = (None, self.0.root);
        while let Some(node) = current {
            if size == memory.size(node) {
                link_blocks(memory, Some(block), memory.link(node, Next));
                return link_blocks(memory, Some(node), Some(block));
            }
            let side = if size < memory.size(node) { Left } else { Right };
            (position, current) = (Some((node, side)), memory.link(node, side));
        }
        memory.set_link(block, Previous, None);
        memory.set_link(block, Next, None);
        self.0.insert(memory, block, position);
    }

    fn remove(&mut self, memory: &mut Memory, block: Block) {
        let (previous, next) = (memory.link(block, Previous), memory.link(block, Next));
        link_blocks(memory, previous, next);
        match (previous, next) {
            // The block was in a node's list, so the tree is unchanged.
            (Some(_), _) => {}
            (None, Some(same_size)) => self.0.replace_node(memory, block, same_size),
            (None, None) => self.0.remove(memory, block),
        }
    }

    fn find(&mut self, memory: &Memory, size: usize, observer: &mut impl Observer) -> Option<Block> {
        let (mut best, mut current) = (None, self.0.root);
        while let Some(node) = current {
            observer.notify(Event::Examined);
            if memory.size(node) < size {
                current = memory.link(node, Right);
            } else {
                best = Some(node);
                current = if memory.size(node) == size { None } else { memory.link(node, Left) };
            }
        }
        // A block in the node's list is cheaper to remove than the node.
        best.map(|node| memory.link(node, Next).unwrap_or(node))
    }

    fn nodes(&self, memory: &Memory) -> Vec<Node> {
        let (mut nodes, mut stack) = (Vec::new(), Vec::from_iter(self.0.root));
        while let Some(node) = stack.pop() {
            let children = [Left, Right].map(|side| memory.link(node, side));
            stack.extend(children.into_iter().flatten());
            let children = children.map(|child| child.map_or(0, |child| memory.size(child)));
            nodes.push(Node { size: memory.size(node), children, is_red: is_red(memory, Some(node)) });
        }
        nodes
    }
}
