//! The ten textbook allocators, by name.

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::heap::Fit;
use super::heap::index::{Explicit, Implicit, Index, RbTree, Segregated};

#[derive(Clone, Copy, PartialEq, Debug, ValueEnum)]
pub enum IndexKind {
    /// Walk all the blocks
    Implicit,
    /// One list of the free blocks
    Explicit,
    /// A list for each class of sizes
    Segregated,
    /// A red-black tree by size; always best fit
    Rbtree,
}

impl IndexKind {
    pub fn name(self) -> &'static str {
        ["implicit", "explicit", "segregated", "rbtree"][self as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Design {
    pub index: IndexKind,
    pub fit: Fit,
    pub alignment: usize,
}

/// An operation that is monomorphized for each index type, so that timed calls are not indirect.
pub trait DesignVisitor {
    type Output;

    fn visit<I: Index>(self, design: Design) -> Self::Output;
}

impl Design {
    /// Returns every valid combination of `indexes` and `fits`. An empty list selects all values.
    pub fn select(indexes: &[IndexKind], fits: &[Fit], alignment: usize) -> Result<Vec<Self>> {
        fn values_or_all<T: ValueEnum + PartialEq + Copy>(selected: &[T]) -> Vec<T> {
            let is_selected = |value: &T| selected.is_empty() || selected.contains(value);
            T::value_variants().iter().copied().filter(is_selected).collect()
        }
        let fits = values_or_all(fits);
        let is_valid = fits.contains(&Fit::Best) || !indexes.contains(&IndexKind::Rbtree);
        ensure!(is_valid, "--index rbtree is always best fit; leave out --fit, or add best to it");
        let with_each_fit = |index| fits.iter().map(move |&fit| Self { index, fit, alignment });
        let designs = values_or_all(indexes).into_iter().flat_map(with_each_fit);
        Ok(designs.filter(|design| design.index != IndexKind::Rbtree || design.fit == Fit::Best).collect())
    }

    pub fn name(self) -> String {
        format!("{} {}", self.index.name(), self.fit.name())
    }

    pub fn dispatch<V: DesignVisitor>(self, visitor: V) -> V::Output {
        match self.index {
            IndexKind::Implicit => visitor.visit::<Implicit>(self),
            IndexKind::Explicit => visitor.visit::<Explicit>(self),
            IndexKind::Segregated => visitor.visit::<Segregated>(self),
            IndexKind::Rbtree => visitor.visit::<RbTree>(self),
        }
    }
}
