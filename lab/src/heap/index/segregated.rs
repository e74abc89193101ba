//! Segregated free lists: an explicit list for each size class.
//!
//! A search starts in the request's own class, where a block may be too small. In any higher class every
//! block is large enough, and a bitmap finds the first non-empty one. Classes are ordered by size, so best
//! fit here is best fit over the whole heap, and first fit approximates it.

use std::ops::RangeInclusive;

use super::{Block, Explicit, Fit, Index, Memory, Observer};
use crate::heap::HEAP_LIMIT;

/// Sizes are multiples of this many bytes, at either alignment.
const SIZE_STEP: usize = 8;
/// Below this many bytes, where most requests are, each size has a class to itself.
const EXACT_BELOW: usize = 1024;
const EXACT_CLASSES: usize = EXACT_BELOW / SIZE_STEP;
/// From there, each power of two is divided into this many classes. More classes mean shorter lists.
const CLASSES_PER_DOUBLING: usize = 16;
const CLASS_COUNT: usize = class_of(HEAP_LIMIT) + 1;
const BITS: usize = u64::BITS as usize;

const fn class_of(size: usize) -> usize {
    if size < EXACT_BELOW {
        return size / SIZE_STEP;
    }
    let doublings = (size / EXACT_BELOW).ilog2() as usize;
    let within = ((size >> doublings) - EXACT_BELOW) / (EXACT_BELOW / CLASSES_PER_DOUBLING);
    EXACT_CLASSES + doublings * CLASSES_PER_DOUBLING + within
}

fn min_size_of(class: usize) -> usize {
    let Some(above) = class.checked_sub(EXACT_CLASSES) else { return class * SIZE_STEP };
    let (doublings, within) = (above / CLASSES_PER_DOUBLING, above % CLASSES_PER_DOUBLING);
    (EXACT_BELOW + within * (EXACT_BELOW / CLASSES_PER_DOUBLING)) << doublings
}

/// One class's list. Its size bounds let a search skip long runs of blocks of the same size.
struct Class {
    list: Explicit,
    /// A lower bound on the sizes in the list.
    min_size: usize,
    /// An upper bound on the sizes in the list.
    max_size: usize,
}

impl Class {
    fn new(fit: Fit, class: usize) -> Self {
        let mut list = Explicit::new(fit);
        // Best fit finds the same size wherever it starts. In a list of mixed sizes it therefore uses a
        // rover, so that it does not examine the same unsuitable blocks again.
        list.uses_rover |= fit == Fit::Best && class >= EXACT_CLASSES;
        Self { list, min_size: usize::MAX, max_size: 0 }
    }

    fn find(&mut self, memory: &Memory, size: usize, observer: &mut impl Observer) -> Option<Block> {
        if size > self.max_size {
            return None;
        }
        // Requesting at least `min_size` lets best fit stop at the first block of that size.
        let found = self.list.find(memory, size.max(self.min_size), observer);
        match found {
            None => self.max_size = size - SIZE_STEP,
            Some(best) if self.list.fit == Fit::Best && size <= self.min_size => {
                self.min_size = memory.size(best)
            }
            Some(_) => {}
        }
        found
    }
}

pub struct Segregated {
    classes: [Class; CLASS_COUNT],
    /// A bit for each list that is not empty.
    nonempty: [u64; CLASS_COUNT.div_ceil(BITS)],
}

impl Segregated {
    fn find_nonempty_class(&self, class: usize) -> Option<usize> {
        let mut word = class / BITS;
        let mut bits = self.nonempty.get(word)? & (u64::MAX << (class % BITS));
        while bits == 0 {
            word += 1;
            bits = *self.nonempty.get(word)?;
        }
        Some(word * BITS + bits.trailing_zeros() as usize)
    }
}

impl Index for Segregated {
    fn new(fit: Fit) -> Self {
        Self { classes: std::array::from_fn(|class| Class::new(fit, class)), nonempty: [0; _] }
    }

    fn insert(&mut self, memory: &mut Memory, block: Block) {
        let (size, class) = (memory.size(block), class_of(memory.size(block)));
        let Class { list, min_size, max_size } = &mut self.classes[class];
        list.insert(memory, block);
        (*min_size, *max_size) = (size.min(*min_size), size.max(*max_size));
        self.nonempty[class / BITS] |= 1 << (class % BITS);
    }

    fn remove(&mut self, memory: &mut Memory, block: Block) {
        let class = class_of(memory.size(block));
        self.classes[class].list.remove(memory, block);
        if self.classes[class].list.head.is_none() {
            self.nonempty[class / BITS] &= !(1 << (class % BITS));
        }
    }

    fn find(&mut self, memory: &Memory, size: usize, observer: &mut impl Observer) -> Option<Block> {
        let mut class = class_of(size);
        loop {
            class = self.find_nonempty_class(class)?;
            if let Some(block) = self.classes[class].find(memory, size, observer) {
                return Some(block);
            }
            class += 1;
        }
    }

    fn list_size_range(size: usize) -> Option<RangeInclusive<usize>> {
        Some(min_size_of(class_of(size))..=min_size_of(class_of(size) + 1) - SIZE_STEP)
    }

    fn rover(&self, size: usize) -> Option<Block> {
        self.classes[class_of(size)].list.rover(size)
    }
}
