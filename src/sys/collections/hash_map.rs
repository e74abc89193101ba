//! A hash map with `u64` keys, backed by `mmap`.

use bytemuck::Zeroable;

use super::MmapArray;
use crate::util::RelaxedUsize;

const MIN_SLOT_COUNT: usize = 256;

static TOTAL_BYTES: RelaxedUsize = RelaxedUsize::new(0);

/// Returns the total size of all hash maps. Hashing touches every page, so all of it is resident.
pub fn get_total_bytes() -> usize {
    TOTAL_BYTES.get()
}

#[derive(Zeroable)]
struct Slot<V> {
    /// 0 in a vacant slot.
    key: u64,
    value: V,
}

/// Linear probing with a load factor of at most 1/2. A zeroed value is an empty map.
pub struct MmapHashMap<V> {
    slots: MmapArray<Slot<V>>,
    mask: usize,
    len: usize,
}

impl<V: Zeroable + Copy> MmapHashMap<V> {
    pub const fn new() -> Self {
        Self { slots: MmapArray::new(), mask: 0, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns the index of the slot that holds `key`, or of the vacant slot that ends its probe sequence.
    #[inline(always)]
    fn find_slot(&self, key: u64) -> usize {
        let mut position = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 36) as usize & self.mask;
        while self.slots.get(position).is_some_and(|slot| slot.key != key && slot.key != 0) {
            position = (position + 1) & self.mask;
        }
        position
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<V> {
        self.slots.get(self.find_slot(key)).filter(|slot| slot.key != 0).map(|slot| slot.value)
    }

    /// Inserts `key`, which must be nonzero and absent. Returns `None` if out of memory.
    pub fn insert(&mut self, key: u64, value: V) -> Option<()> {
        if 2 * self.len >= self.mask {
            let slots = (2 * (self.mask + 1)).max(MIN_SLOT_COUNT);
            let mut larger = Self::new();
            larger.slots.reserve(slots)?;
            larger.mask = slots - 1;
            TOTAL_BYTES.add_shared(larger.size_bytes());
            for slot in self.slots.iter().filter(|slot| slot.key != 0) {
                larger.insert_no_grow(slot.key, slot.value);
            }
            *self = larger;
        }
        self.insert_no_grow(key, value);
        Some(())
    }

    pub fn remove(&mut self, key: u64) -> Option<V> {
        let (value, mut position) = (self.get(key)?, self.find_slot(key));
        // The following keys may have probed past this slot, so each is reinserted.
        while self.slots[position].key != 0 {
            let slot = &mut self.slots[position];
            let (next, value) = (core::mem::take(&mut slot.key), slot.value);
            self.len -= 1;
            if next != key {
                self.insert_no_grow(next, value);
            }
            position = (position + 1) & self.mask;
        }
        Some(value)
    }

    fn insert_no_grow(&mut self, key: u64, value: V) {
        let position = self.find_slot(key);
        self.slots[position] = Slot { key, value };
        self.len += 1;
    }
}

impl<V> Drop for MmapHashMap<V> {
    fn drop(&mut self) {
        TOTAL_BYTES.add_shared(self.size_bytes().wrapping_neg());
    }
}

impl<V> MmapHashMap<V> {
    fn size_bytes(&self) -> usize {
        if self.mask == 0 { 0 } else { (self.mask + 1) * size_of::<Slot<V>>() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_std_hash_map() {
        let (mut map, mut model) = (MmapHashMap::<u32>::new(), std::collections::HashMap::new());
        for step in 0..200_000u32 {
            let key = 1 + u64::from(step.wrapping_mul(step).wrapping_mul(2_654_435_761) >> 20);
            let old = model.remove(&key);
            assert_eq!(map.remove(key), old);
            if step % 3 > 0 {
                model.insert(key, step);
                map.insert(key, step).unwrap();
            }
        }
        assert_eq!(map.len(), model.len());
    }
}
