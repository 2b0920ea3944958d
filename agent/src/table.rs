//! The table in which a kernel looks up whether it may use an address.
//!
//! It starts with [`SLOTS`] slots, and an address has the one of its page. A slot is four words: the start and the end
//! of the range that has most of the page, then the offset in the table and the length of a sorted list of all that
//! have any. So an access to a large buffer takes one load. Each range holds wherever it is found, so a kernel that
//! reads the table while it changes can only miss one, and the debugger then looks at the records.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashMap;

/// How many bits of an address are within its page.
pub const PAGE_BITS: u32 = 21;
/// How many slots there are: a power of two.
pub const SLOTS: u64 = 1 << 16;
/// How many bytes one has.
pub const SLOT_SIZE: u64 = 8 * SLOT as u64;
/// How many bytes the table has, with its lists.
pub const SIZE: u64 = 32 << 20;

const SLOT: usize = 4;
const LISTS: usize = SLOTS as usize * SLOT;
const WORDS: usize = SIZE as usize / 8;
/// How many words are copied to the GPU together.
pub const CHUNK: usize = 512;

#[derive(Default)]
struct Slot {
    /// The start and the end of each range, and how often it has been added. Those of tensors may overlap.
    ranges: BTreeMap<[u64; 2], u32>,
    /// The words that its list may take.
    room: Range<usize>,
}

/// The host's copy of the table.
pub struct HostTable {
    words: Vec<u64>,
    slots: HashMap<usize, Slot>,
    changed: BTreeSet<usize>,
    /// Where the next list can start.
    free: usize,
}

impl Default for HostTable {
    fn default() -> Self {
        Self { words: vec![0; WORDS], slots: HashMap::default(), changed: BTreeSet::new(), free: LISTS }
    }
}

fn slots_of(range: &Range<u64>) -> impl Iterator<Item = usize> + use<> {
    let pages = range.start >> PAGE_BITS..=(range.end - 1) >> PAGE_BITS;
    pages.take(SLOTS as usize).map(|page| (page % SLOTS) as usize)
}

impl HostTable {
    /// Lets kernels use `range`.
    pub fn add(&mut self, range: Range<u64>) {
        for slot in slots_of(&range) {
            *self.slots.entry(slot).or_default().ranges.entry([range.start, range.end]).or_default() += 1;
            self.changed.insert(slot);
        }
    }

    /// Takes out a range, if that was added.
    pub fn remove(&mut self, range: Range<u64>) {
        for slot in slots_of(&range) {
            let ranges = self.slots.get_mut(&slot).map(|slot| slot.ranges.entry([range.start, range.end]));
            let Some(Entry::Occupied(mut count)) = ranges else { return };
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
                self.changed.insert(slot);
            }
        }
    }

    /// The whole table, as of the last flush.
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    pub(crate) fn used_chunks(&self) -> Range<usize> {
        0..self.free.div_ceil(CHUNK)
    }

    /// Brings the words up to date, and returns the chunks that have changed.
    pub fn flush(&mut self) -> BTreeSet<usize> {
        let mut chunks = BTreeSet::new();
        if !std::mem::take(&mut self.changed).into_iter().all(|slot| self.write(slot, &mut chunks)) {
            // Lists that have moved leave holes. Without those, and with no room to grow, all records fit.
            self.free = LISTS;
            for slot in self.slots.values_mut() {
                slot.room = self.free..self.free + if slot.ranges.len() > 1 { 2 * slot.ranges.len() } else { 0 };
                self.free = slot.room.end;
            }
            self.slots
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|slot| _ = self.write(slot, &mut chunks));
        }
        chunks
    }

    /// Says whether there was room for the slot's list.
    fn write(&mut self, index: usize, chunks: &mut BTreeSet<usize>) -> bool {
        let slot = self.slots.entry(index).or_default();
        let mut ranges: Vec<_> = slot.ranges.keys().copied().collect();
        ranges.dedup_by(|[start, end], [_, kept]| (start < kept).then(|| *kept = (*kept).max(*end)).is_some());
        let count = Some(ranges.len()).filter(|count| *count > 1).unwrap_or(0);
        if 2 * count > slot.room.len() {
            let Some(end) = Some(self.free + 2 * count.next_power_of_two()).filter(|end| *end <= WORDS) else {
                return false;
            };
            (slot.room, self.free) = (self.free..end, end);
        }
        let list = slot.room.start..slot.room.start + 2 * count;
        self.words[list.clone()].copy_from_slice(ranges[..count].as_flattened());
        let share = |[start, end]: &[u64; 2]| {
            let pages = (index as u64).wrapping_sub(start >> PAGE_BITS) % SLOTS;
            let page = ((start >> PAGE_BITS) + pages) << PAGE_BITS;
            (*end).min(page + (1 << PAGE_BITS)) - (*start).max(page)
        };
        let [start, end] = ranges.into_iter().max_by_key(share).unwrap_or_default();
        self.words[index * SLOT..][..SLOT].copy_from_slice(&[start, end, 8 * list.start as u64, count as u64]);
        chunks.insert(index * SLOT / CHUNK);
        chunks.extend((list.start / CHUNK..list.end.div_ceil(CHUNK)).filter(|_| count > 0));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a kernel does with its copy.
    fn allows(words: &[u64], address: u64) -> bool {
        let [start, end, list, count] = words.as_chunks().0[((address >> PAGE_BITS) % SLOTS) as usize];
        let list: &[[u64; 2]] = &words[list as usize / 8..].as_chunks().0[..count as usize];
        let found = list[..list.partition_point(|[start, _]| *start <= address)].last();
        (start..end).contains(&address) || found.is_some_and(|[_, end]| address < *end)
    }

    #[test]
    fn ranges_that_overlap_or_repeat_hold_until_the_last_is_removed() {
        let mut table = HostTable::default();
        [100..900, 200..300, 200..300, 1000..3000].into_iter().for_each(|range| table.add(range));
        let mut seen = Vec::new();
        for gone in [50..60, 100..900, 200..300, 200..300] {
            table.remove(gone);
            table.flush();
            seen.push([250, 800, 950].map(|address| allows(table.words(), address)));
        }
        assert_eq!(seen, [[true, true, false], [true, false, false], [true, false, false], [false; 3]]);
    }

    #[test]
    fn a_copy_that_gets_only_the_changed_chunks_is_exact_to_the_byte() {
        let (mut table, mut copy, mut seed) = (HostTable::default(), vec![0; WORDS], 7u64);
        let mut random = move |below: u64| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (seed >> 33) % below
        };
        // The two regions share their slots.
        let (mut next, mut live, mut dead) =
            ([0x7f00_0000_0000, 0x7f00_0000_0000 + (SLOTS << PAGE_BITS)], vec![], vec![]);
        for round in 0..40 {
            for _ in 0..50 {
                let (start, most) = (&mut next[random(2) as usize], if random(10) == 0 { 9 << 20 } else { 5000 });
                live.push(*start..*start + 1 + random(most));
                *start = live[live.len() - 1].end + 1 + random(600);
                table.add(live[live.len() - 1].clone());
            }
            for _ in 0..20 {
                dead.push(live.swap_remove(random(live.len() as u64) as usize));
                table.remove(dead[dead.len() - 1].clone());
            }
            if round == 20 {
                table.free = WORDS;
            }
            for words in table.flush().into_iter().map(|chunk| chunk * CHUNK..(chunk + 1) * CHUNK) {
                copy[words.clone()].copy_from_slice(&table.words()[words]);
            }
            for Range { start, end } in &live {
                let seen = [start - 1, *start, (start + end) / 2, end - 1, *end].map(|address| allows(&copy, address));
                assert_eq!(seen, [false, true, true, true, false], "{start:#x}..{end:#x} in round {round}");
            }
            assert!(dead.iter().all(|range| !allows(&copy, range.start) && !allows(&copy, range.end - 1)));
        }
        assert!(table.free < WORDS / 2);
    }
}
