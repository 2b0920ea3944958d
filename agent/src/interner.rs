//! Values that are each stored once, in an array that cudap reads.

use std::hash::Hash;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;

/// How many values there can be.
pub const CAPACITY: usize = 1 << 16;

/// The array never moves. Index 0 has the default value.
pub struct Interner<T> {
    values: Vec<T>,
    indices: HashMap<T, u32>,
}

impl<T: Copy + Default + Eq + Hash> Interner<T> {
    /// It stores the array's address in `published`.
    pub fn new(published: &AtomicU64) -> Self {
        let mut values = Vec::with_capacity(CAPACITY);
        values.push(T::default());
        published.store(values.as_ptr().expose_provenance() as u64, Relaxed);
        Self { values, indices: HashMap::from_iter([(T::default(), 0)]) }
    }

    /// The index of a value, which is 0 if there is no room for it.
    pub fn intern(&mut self, value: &T) -> u32 {
        match self.indices.get(value) {
            Some(index) => *index,
            None if self.values.len() == CAPACITY => 0,
            None => {
                self.values.push(*value);
                *self.indices.entry(*value).or_insert(self.values.len() as u32 - 1)
            }
        }
    }
}
