//! Compares random calls with a reference model, and runs the heap's consistency check.

use std::collections::BTreeMap;
use std::ffi::c_void;

use super::{c, extensions, glibc};

struct Random(u64);

impl Random {
    fn next_below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 24) as usize % bound
    }

    /// Mostly small and medium sizes, with a few from every tier.
    fn next_size(&mut self) -> usize {
        let bits = if self.next_below(200) == 0 { 18 + self.next_below(9) } else { 4 + self.next_below(13) };
        1 + self.next_below(1 << bits)
    }
}

/// The size and fill byte of each live block, by address.
#[derive(Default)]
struct Model(BTreeMap<usize, (usize, u8)>);

/// Returns the offsets that are written and checked: both ends of the block, and one in each page.
fn sample_offsets(size: usize) -> impl Iterator<Item = usize> {
    (0..size.min(64)).chain((0..size).step_by(4096)).chain(size.saturating_sub(64)..size)
}

fn is_filled(address: usize, mut offsets: impl Iterator<Item = usize>, fill: u8) -> bool {
    // SAFETY: the callers pass offsets inside a live block.
    offsets.all(|offset| unsafe { *((address + offset) as *const u8) } == fill)
}

impl Model {
    fn add(&mut self, block: *mut c_void, size: usize, fill: u8) {
        // SAFETY: the block is new.
        let (address, usable) = (block as usize, unsafe { c::malloc_usable_size(block) });
        assert!(address.is_multiple_of(16) && usable >= size, "{block:?} for {size} bytes has {usable}");
        if let Some((&start, &(len, _))) = self.0.range(..address + usable).next_back() {
            assert!(start + len <= address, "{block:?} overlaps {start:#x}");
        }
        // SAFETY: the block is new, and at least `size` bytes long.
        sample_offsets(size).for_each(|offset| unsafe { *block.cast::<u8>().add(offset) = fill });
        self.0.insert(address, (size, fill));
    }

    fn remove(&mut self, random: &mut Random) -> (*mut c_void, usize, u8) {
        let address = *self.0.keys().nth(random.next_below(self.0.len())).unwrap();
        let (size, fill) = self.0.remove(&address).unwrap();
        assert!(is_filled(address, sample_offsets(size), fill), "{address:#x} has changed");
        (address as *mut c_void, size, fill)
    }

    fn run_step(&mut self, random: &mut Random, target_count: usize) {
        let (size, fill) = (random.next_size(), 1 + random.next_below(255) as u8);
        if random.next_below(2 * target_count + 1) < self.0.len() {
            // SAFETY: the block is removed from the model, so it is not accessed again.
            return unsafe { c::free(self.remove(random).0) };
        }
        match random.next_below(5) {
            0 => {
                let block = c::calloc(size, 1);
                assert!(is_filled(block as usize, sample_offsets(size), 0), "calloc({size}) is not zero");
                self.add(block, size, fill);
            }
            1 => {
                let align = 16 << random.next_below(14);
                let block = c::memalign(align, size);
                assert!((block as usize).is_multiple_of(align));
                self.add(block, size, fill);
            }
            2 if !self.0.is_empty() => {
                let (old, old_size, old_fill) = self.remove(random);
                let size = if random.next_below(2) == 0 { size } else { old_size + random.next_below(300) };
                // SAFETY: `old` is removed from the model, so it is not accessed again.
                let block = unsafe { c::realloc(old, size) };
                let offsets = sample_offsets(old_size).filter(|&offset| offset < size);
                assert!(is_filled(block as usize, offsets, old_fill));
                self.add(block, size, fill);
            }
            _ => self.add(c::malloc(size), size, fill),
        }
    }
}

#[test]
fn random_calls_match_the_model_with_cross_thread_frees() {
    let spawn_worker = |mut model: Model, seed: u64, target_count: usize| {
        std::thread::spawn(move || {
            let mut random = Random(seed);
            (0..8000).for_each(|_| model.run_step(&mut random, target_count));
            model
        })
    };
    let mut models = [(); 3].map(|()| Model::default());
    for (round, target_count) in [600, 30, 1200, 300, 900, 0].into_iter().enumerate() {
        let mut seeds = 3 * round as u64..;
        let threads = models.map(|model| spawn_worker(model, seeds.next().unwrap(), target_count));
        models = threads.map(|thread| thread.join().unwrap());
        models.rotate_left(1);
        assert_eq!(extensions::verify_heap(), 0, "in round {round}");
        if round % 2 == 1 {
            glibc::malloc_trim(0);
        }
    }
}
