//! Containers backed by `mmap`, because the allocator cannot call itself.

mod array;
mod vec;
pub mod hash_map;

pub use self::array::MmapArray;
pub use self::hash_map::MmapHashMap;
pub use self::vec::MmapVec;
