//! The shadow of global memory on the GPU, with the table by which kernels find it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Changes;
use crate::shadow_header::init_area::{GRANULES_AT, PAGE_BITS, SIZE, SLOT_SIZE, SLOTS, TABLE_AT, UNWRITTEN};

const PAGE_SIZE: u64 = 1 << PAGE_BITS;

/// The memory that a shadow is kept in. Each operation takes effect after the one before.
pub trait Gpu {
    /// The address of new memory, or None if so much cannot be spared.
    fn allocate(&mut self, size: u64) -> Option<u64>;
    /// Sets `size` bytes.
    fn fill(&mut self, target: u64, size: u64, byte: u8);
    /// Copies bytes that do not overlap.
    fn copy(&mut self, target: u64, source: u64, size: u64);
    /// Stores words.
    fn write(&mut self, target: u64, words: &[u64]);
}

/// The [area](crate::shadow_header::init_area), and the pages that its table has.
#[derive(Debug)]
pub struct Pages {
    area: u64,
    /// The number of the page in each slot, and the address of its shadow.
    slots: BTreeMap<u64, [u64; 2]>,
}

impl Pages {
    /// With no pages yet. None if there is no memory for the area.
    pub fn new(gpu: &mut impl Gpu) -> Option<Self> {
        let area = gpu.allocate(SIZE)?;
        gpu.fill(area, GRANULES_AT, 0);
        Some(Self { area, slots: BTreeMap::new() })
    }

    /// The address of the area, for the header.
    pub fn area(&self) -> u64 {
        self.area
    }

    fn shadow_of(&self, address: u64) -> Option<u64> {
        let &[page, shadow] = self.slots.get(&((address >> PAGE_BITS) % SLOTS))?;
        (page == address >> PAGE_BITS).then_some(shadow + address % PAGE_SIZE)
    }

    /// `range` in parts that each have one run of shadow or none, with the address of that.
    fn parts(&self, range: &Range<u64>) -> Vec<(Range<u64>, Option<u64>)> {
        let (mut parts, mut start) = (Vec::<(Range<u64>, Option<u64>)>::new(), range.start);
        while start < range.end {
            let (end, shadow) = ((start + 1).next_multiple_of(PAGE_SIZE).min(range.end), self.shadow_of(start));
            match parts.last_mut() {
                Some((last, own)) if own.map(|own| own + (start - last.start)) == shadow => last.end = end,
                _ => parts.push((start..end, shadow)),
            }
            start = end;
        }
        parts
    }

    /// Gives the pages of `range` a shadow in which all is written, where they have none. Says whether all have one.
    fn cover(&mut self, range: &Range<u64>, gpu: &mut impl Gpu) -> bool {
        let pages = (range.start >> PAGE_BITS..range.end.div_ceil(PAGE_SIZE)).take(SLOTS as usize);
        let missing: Vec<_> = pages.filter(|page| !self.slots.contains_key(&(page % SLOTS))).collect();
        for run in missing.chunk_by(|page, next| page + 1 == *next && next % SLOTS != 0) {
            let size = run.len() as u64 * PAGE_SIZE;
            let Some(shadow) = gpu.allocate(size) else { continue };
            let entries: Vec<_> =
                run.iter().zip(0..).map(|(page, index)| [*page, shadow + index * PAGE_SIZE]).collect();
            gpu.fill(shadow, size, 0);
            gpu.write(self.area + TABLE_AT + run[0] % SLOTS * SLOT_SIZE, entries.as_flattened());
            self.slots.extend(entries.into_iter().map(|entry| (entry[0] % SLOTS, entry)));
        }
        self.parts(range).iter().all(|(_, shadow)| shadow.is_some())
    }

    fn fill(&self, range: &Range<u64>, byte: u8, gpu: &mut impl Gpu) {
        for (part, shadow) in self.parts(range) {
            shadow.into_iter().for_each(|shadow| gpu.fill(shadow, part.end - part.start, byte));
        }
    }

    fn copy(&self, source: u64, target: &Range<u64>, gpu: &mut impl Gpu) {
        for (part, to) in self.parts(target) {
            let Some(to) = to else { continue };
            let first = source + (part.start - target.start);
            for (from, shadow) in self.parts(&(first..first + (part.end - part.start))) {
                let (to, size) = (to + (from.start - first), from.end - from.start);
                match shadow {
                    Some(shadow) => gpu.copy(to, shadow, size),
                    None => gpu.fill(to, size, 0),
                }
            }
        }
    }

    /// Makes `changes`, and says whether all could be. What gets no shadow counts as written. Small buffers come first.
    pub fn apply(&mut self, changes: &Changes, gpu: &mut impl Gpu) -> bool {
        let targets = changes.copies.iter().map(|(_, target)| target.clone());
        let mut wanted: Vec<_> = changes.unwritten.iter().chain(targets).collect();
        wanted.sort_by_key(|range| range.end - range.start);
        let uncovered = wanted.iter().filter(|range| !self.cover(range, gpu)).count();
        changes.copies.iter().for_each(|(source, target)| self.copy(*source, target, gpu));
        changes.written.iter().for_each(|range| self.fill(&range, 0, gpu));
        changes.unwritten.iter().for_each(|range| self.fill(&range, UNWRITTEN, gpu));
        uncovered == 0
    }
}
