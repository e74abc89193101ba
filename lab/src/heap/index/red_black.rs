//! Keeps a search tree of blocks balanced. The caller defines their order.
//!
//! Each node is red or black, a missing child counts as black, and two rules hold:
//! 1. A red node has no red child.
//! 2. Every path from a node down to a missing child passes the same number of black nodes.
//!
//! So no path is more than twice as long as another. Each case below has a mirror image, and is written
//! once in terms of a `side` and its opposite.

use super::{Block, Memory};
use crate::heap::memory::Field::{self, Colour, Left, Parent, Right};

const BLACK: usize = 0;
const RED: usize = 1;

/// A node's parent, and which child of it the node is. `None` is the root.
type Position = Option<(Block, Field)>;

pub fn is_red(memory: &Memory, node: Option<Block>) -> bool {
    node.is_some_and(|node| memory.field(node, Colour) == RED)
}

fn set_colour(memory: &mut Memory, node: Block, colour: usize) {
    memory.set_field(node, Colour, colour);
}

fn red_child(memory: &Memory, node: Block, side: Field) -> Option<Block> {
    memory.link(node, side).filter(|&child| is_red(memory, Some(child)))
}

fn opposite(side: Field) -> Field {
    if side == Left { Right } else { Left }
}

fn position_of(memory: &Memory, node: Block) -> Position {
    let parent = memory.link(node, Parent)?;
    Some((parent, if memory.link(parent, Left) == Some(node) { Left } else { Right }))
}

#[derive(Default)]
pub struct Tree {
    pub root: Option<Block>,
}

impl Tree {
    /// Inserts a leaf at an empty `position`. It is red, which preserves rule 2 but may violate rule 1.
    pub fn insert(&mut self, memory: &mut Memory, mut node: Block, position: Position) {
        memory.set_link(node, Left, None);
        memory.set_link(node, Right, None);
        set_colour(memory, node, RED);
        self.attach(memory, position, Some(node));

        while let Some(mut parent) = memory.link(node, Parent) {
            if !is_red(memory, Some(parent)) {
                return;
            }
            let (grandparent, side) = position_of(memory, parent).expect("the root is black");
            set_colour(memory, grandparent, RED);
            if let Some(uncle) = red_child(memory, grandparent, opposite(side)) {
                // Recolouring moves the violation up to the grandparent.
                set_colour(memory, parent, BLACK);
                set_colour(memory, uncle, BLACK);
                node = grandparent;
                continue;
            }
            // The median of the three nodes becomes a black parent with the other two as red children.
            if memory.link(parent, opposite(side)) == Some(node) {
                parent = self.rotate(memory, parent, side);
            }
            self.rotate(memory, grandparent, opposite(side));
            return set_colour(memory, parent, BLACK);
        }
        set_colour(memory, node, BLACK);
    }

    pub fn remove(&mut self, memory: &mut Memory, node: Block) {
        let (Some(_), Some(mut successor)) = (memory.link(node, Left), memory.link(node, Right)) else {
            return self.splice_out(memory, node);
        };
        // The in-order successor has no left child, so it can be spliced out and then replace `node`.
        while let Some(smaller) = memory.link(successor, Left) {
            successor = smaller;
        }
        self.splice_out(memory, successor);
        self.replace_node(memory, node, successor);
    }

    /// Moves the position, children and colour of `old` to `new`.
    pub fn replace_node(&mut self, memory: &mut Memory, old: Block, new: Block) {
        self.attach(memory, position_of(memory, old), Some(new));
        for side in [Left, Right] {
            self.attach(memory, Some((new, side)), memory.link(old, side));
        }
        set_colour(memory, new, memory.field(old, Colour));
    }

    /// Removes a node that has at most one child.
    fn splice_out(&mut self, memory: &mut Memory, node: Block) {
        let position = position_of(memory, node);
        let child = memory.link(node, Left).or(memory.link(node, Right));
        self.attach(memory, position, child);
        match child {
            // By rule 2 an only child is red, so recolouring it restores the black height.
            Some(child) => set_colour(memory, child, BLACK),
            None if is_red(memory, Some(node)) => {}
            None => self.restore_black_height(memory, position),
        }
    }

    /// Restores rule 2 when the paths through `deficient` have one black node too few.
    fn restore_black_height(&mut self, memory: &mut Memory, mut deficient: Position) {
        while let Some((parent, side)) = deficient {
            let far = opposite(side);
            let sibling = memory.link(parent, far).expect("the sibling's subtree has a greater black height");
            if is_red(memory, Some(sibling)) {
                // The rotation produces a black sibling, which one of the cases below handles.
                set_colour(memory, sibling, BLACK);
                set_colour(memory, parent, RED);
                self.rotate(memory, parent, side);
            } else if let Some(far_nephew) = red_child(memory, sibling, far) {
                // The deficient side gains a black node, and the nephew takes the sibling's colour.
                set_colour(memory, sibling, memory.field(parent, Colour));
                set_colour(memory, parent, BLACK);
                set_colour(memory, far_nephew, BLACK);
                self.rotate(memory, parent, side);
                return;
            } else if let Some(near_nephew) = red_child(memory, sibling, side) {
                // The rotation produces a red far nephew, which the case above handles.
                set_colour(memory, near_nephew, BLACK);
                set_colour(memory, sibling, RED);
                self.rotate(memory, sibling, far);
            } else {
                // Now both sides are deficient. A red parent fixes both; otherwise repeat above it.
                set_colour(memory, sibling, RED);
                if is_red(memory, Some(parent)) {
                    return set_colour(memory, parent, BLACK);
                }
                deficient = position_of(memory, parent);
            }
        }
    }

    /// Rotates `node` down to `side`, and returns the child that replaces it. The order is unchanged.
    ///
    /// ```text
    ///     node                       pivot
    ///    /    \        Left         /     \
    ///   a    pivot     --->       node     c
    ///        /   \               /    \
    ///       b     c             a      b
    /// ```
    fn rotate(&mut self, memory: &mut Memory, node: Block, side: Field) -> Block {
        let pivot = memory.link(node, opposite(side)).expect("a rotation needs a child on the opposite side");
        self.attach(memory, position_of(memory, node), Some(pivot));
        self.attach(memory, Some((node, opposite(side))), memory.link(pivot, side));
        self.attach(memory, Some((pivot, side)), Some(node));
        pivot
    }

    /// Attaches a subtree, which may be empty, at `position`.
    fn attach(&mut self, memory: &mut Memory, position: Position, node: Option<Block>) {
        match position {
            Some((parent, side)) => memory.set_link(parent, side, node),
            None => self.root = node,
        }
        if let Some(node) = node {
            memory.set_link(node, Parent, position.map(|(parent, _)| parent));
        }
    }
}
