//! The checked replay must detect each kind of allocator fault.

use super::check::run_checked_replay;
use super::progress::Progress;
use super::replay::{Allocator, NULL};
use super::trace::rep;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    Misalignment,
    Overlap,
    OutOfMemory,
    ShortCopy,
    /// Each free flips the byte at this address.
    Corruption(usize),
}

/// A bump allocator. It never reuses memory, so the block with id 0 stays at address 16.
struct BumpAllocator {
    bytes: Vec<u8>,
    sizes: std::collections::HashMap<usize, usize>,
    fault: Fault,
}

impl Allocator for BumpAllocator {
    fn malloc(&mut self, size: usize) -> usize {
        let end = self.bytes.len().next_multiple_of(16);
        let address = match self.fault {
            Fault::Misalignment if size == 48 => end + 8,
            Fault::Overlap if size == 48 => end - 16,
            Fault::OutOfMemory if size == 48 => return NULL,
            _ => end,
        };
        self.bytes.resize(address + size, 0);
        self.sizes.insert(address, size);
        address
    }

    fn realloc(&mut self, address: usize, size: usize) -> usize {
        let len = self.sizes[&address].min(size) - usize::from(self.fault == Fault::ShortCopy);
        let moved = self.malloc(size);
        self.bytes.copy_within(address..address + len, moved);
        moved
    }

    fn free(&mut self, _: usize) {
        if let Fault::Corruption(address) = self.fault {
            self.bytes[address] ^= 1;
        }
    }

    fn alignment(&self, _: usize) -> usize {
        16
    }

    fn payload(&mut self, address: usize, size: usize) -> Option<&mut [u8]> {
        self.bytes.get_mut(address..address + size)
    }

    fn footprint(&self, address: usize) -> Option<usize> {
        self.sizes.get(&address).copied()
    }
}

fn replay_with_fault(fault: Fault) -> Result<Option<u64>, String> {
    let text = "0\n3\n5\n0\na 0 100000\na 1 48\na 2 70001\nr 2 90000\nf 1\n";
    let trace = rep::read("t", text.as_bytes()).unwrap();
    let allocator = &mut BumpAllocator { bytes: vec![0], sizes: Default::default(), fault };
    let checked = run_checked_replay(allocator, trace.workload(), &mut Progress::new(String::new(), 0));
    checked.map(|checked| checked.footprint).map_err(|error| format!("{error:#}"))
}

#[test]
fn checker_accepts_a_correct_allocator_and_detects_each_fault() {
    assert_eq!(replay_with_fault(Fault::None), Ok(Some(190_048)));
    let corruption_error = "at the end: the contents of the 100000-byte block";
    let cases = [
        (Fault::Misalignment, "operation 2: the block at 0x186b8 is not aligned to 16"),
        (Fault::Overlap, "operation 2: the 48-byte block at 0x186a0 overlaps the live block at 0x10"),
        (Fault::OutOfMemory, "operation 2: there is no memory for 48 bytes"),
        (Fault::ShortCopy, "operation 4: the contents of the 70001-byte block"),
        (Fault::Corruption(16), corruption_error),
        (Fault::Corruption(16 + 12_345), corruption_error),
        (Fault::Corruption(16 + 20 * 4096), corruption_error),
        (Fault::Corruption(16 + 99_999), corruption_error),
    ];
    for (fault, expected) in cases {
        let error = replay_with_fault(fault).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}
