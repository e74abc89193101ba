//! The placement policy: which free block to allocate when several are large enough.

use super::observer::{Event, Observer};
use super::{Block, Memory};

#[derive(Clone, Copy, PartialEq, Debug, clap::ValueEnum)]
pub enum Fit {
    /// The first block that is large enough
    First,
    /// The same, but starting where the last search ended
    Next,
    /// The smallest block that is large enough
    Best,
}

impl Fit {
    pub fn name(self) -> &'static str {
        ["first", "next", "best"][self as usize]
    }

    /// Selects a free block of at least `size` bytes. First fit and next fit differ only in where the index
    /// starts `candidates`. Best fit examines all of them, unless one is an exact fit.
    pub fn select_block(
        self,
        memory: &Memory,
        candidates: impl Iterator<Item = Block>,
        size: usize,
        observer: &mut impl Observer,
    ) -> Option<Block> {
        let (mut best, mut best_size) = (None, usize::MAX);
        for block in candidates {
            observer.notify(Event::Examined);
            if memory.is_free(block) && (size..best_size).contains(&memory.size(block)) {
                (best, best_size) = (Some(block), memory.size(block));
                if self != Self::Best || best_size == size {
                    break;
                }
            }
        }
        best
    }
}
