//! Interns the modules, locations and stacks of all the streams of a recording.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexSet;
use jmalloc_format::records::Record;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::recording::Cursor;

/// The library records no deeper stack.
const MAX_DEPTH: usize = 1024;

#[derive(PartialEq, Eq, Hash, Default)]
pub struct Module {
    pub path: PathBuf,
    pub build_id: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Location {
    pub module: u32,
    pub address: u64,
}

#[derive(Clone, PartialEq, Eq, Hash, Default)]
pub struct Symbol {
    pub function: String,
    /// `file` is empty and `line` is 0 without debug information.
    pub file: String,
    pub line: u64,
}

/// In each set, index 0 is none.
pub struct Stacks {
    pub modules: IndexSet<Module>,
    pub locations: IndexSet<Location, FxBuildHasher>,
    /// A caller's stack and a location.
    stacks: IndexSet<(u32, u32), FxBuildHasher>,
    /// The symbols at each location, inlined functions first. An entry is empty if the lookup found none.
    pub symbols: FxHashMap<u32, Vec<Symbol>>,
}

impl Default for Stacks {
    fn default() -> Self {
        Self {
            modules: IndexSet::from([Module::default()]),
            locations: IndexSet::from_iter([Location::default()]),
            stacks: IndexSet::from_iter([(0, 0)]),
            symbols: FxHashMap::default(),
        }
    }
}

/// Maps the ids that one stream defines to indices in `Stacks`.
#[derive(Default)]
pub struct IdMap {
    modules: Vec<u32>,
    locations: Vec<u32>,
    pub stacks: Vec<u32>,
}

/// Returns the index for a stream's `id`, or 0 if it is undefined, as it can be in a truncated file.
#[inline]
pub fn translate_id(indices: &[u32], id: u64) -> u32 {
    indices.get(id.wrapping_sub(1) as usize).copied().unwrap_or(0)
}

impl Stacks {
    pub fn len(&self) -> usize {
        self.stacks.len()
    }

    /// Interns a stream of definitions, and returns the index of each of its stacks.
    pub fn read_definitions(&mut self, mut definitions: Cursor) -> Result<Vec<u32>> {
        let mut id_map = IdMap::default();
        while let Some(record) = definitions.next_record()? {
            self.define(&mut id_map, record);
        }
        Ok(id_map.stacks)
    }

    pub fn define(&mut self, IdMap { modules, locations, stacks }: &mut IdMap, record: Record) {
        match record {
            Record::Module { path, build_id } => {
                let module = Module { path: OsStr::from_bytes(path).into(), build_id: build_id.into() };
                modules.push(self.modules.insert_full(module).0 as u32);
            }
            Record::Location { module, address } => {
                let location = Location { module: translate_id(modules, module), address };
                locations.push(self.locations.insert_full(location).0 as u32);
            }
            Record::Frame { caller, location } => {
                let frame = (translate_id(stacks, caller), translate_id(locations, location));
                stacks.push(self.stacks.insert_full(frame).0 as u32);
            }
            Record::Symbol { function, file, line } => {
                let [function, file] = [function, file].map(|text| String::from_utf8_lossy(text).into());
                let location = locations.last().copied().unwrap_or(0);
                self.symbols.entry(location).or_default().push(Symbol { function, file, line });
            }
            _ => {}
        }
    }

    /// Iterates over each stack's caller, which has a lower index, and its location.
    pub fn links(&self) -> impl Iterator<Item = (u32, u32)> {
        self.stacks.iter().copied()
    }

    /// Returns the locations that occur in a stack, which excludes the library's own.
    pub fn used_locations(&self) -> BTreeSet<u32> {
        // `collect` would first buffer one location for every stack.
        let mut used = BTreeSet::new();
        used.extend(self.links().map(|(_, location)| location));
        used
    }

    /// Iterates over the locations of `stack`, innermost first. Stack 0 has only location 0.
    pub fn locations_of(&self, stack: u32) -> impl Iterator<Item = u32> {
        let caller = |&stack: &u32| NonZeroU32::new(self.stacks[stack as usize].0).map(NonZeroU32::get);
        std::iter::successors(Some(stack), caller).take(MAX_DEPTH).map(|stack| self.stacks[stack as usize].1)
    }
}
