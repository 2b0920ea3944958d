//! The host's state and the pages, against a plain array of states.

use std::ops::Range;

use super::*;
use crate::shadow_header::init_area::{PAGE_BITS, SIZE, SLOT_SIZE, SLOTS, TABLE_AT, UNWRITTEN};

const PAGE: u64 = 1 << PAGE_BITS;
/// The tests' addresses are multiples of this, and the memory below has a byte for each.
const UNIT: u64 = PAGE / 16;
const FIRST: u64 = 0x7f00_0000_0000 - 3 * PAGE;

struct Memory {
    units: Vec<u8>,
    table: Vec<u64>,
    spare: u64,
}

fn units(start: u64, size: u64) -> Range<usize> {
    (start / UNIT) as usize..(start + size).div_ceil(UNIT) as usize
}

impl Gpu for Memory {
    fn allocate(&mut self, size: u64) -> Option<u64> {
        self.spare = self.spare.checked_sub(size)?;
        // A gap follows each allocation, and new memory is not zeros.
        let start = self.units.len() as u64 * UNIT;
        self.units.resize(units(start, size + UNIT).end, UNWRITTEN);
        Some(start)
    }

    fn fill(&mut self, target: u64, size: u64, byte: u8) {
        self.units[units(target, size)].fill(byte);
    }

    fn copy(&mut self, target: u64, source: u64, size: u64) {
        assert!(target.abs_diff(source) >= size);
        self.units.copy_within(units(source, size), units(target, size).start);
    }

    fn write(&mut self, target: u64, words: &[u64]) {
        self.table[(target - TABLE_AT) as usize / 8..][..words.len()].copy_from_slice(words);
    }
}

impl Memory {
    fn new(pages: u64) -> Self {
        Self { units: Vec::new(), table: vec![0; (SLOTS * SLOT_SIZE / 8) as usize], spare: SIZE + pages * PAGE }
    }

    /// The shadow of an address, as a kernel finds it.
    fn shadow(&mut self, address: u64) -> Option<&mut u8> {
        let [page, shadow] = self.table.as_chunks().0[((address >> PAGE_BITS) % SLOTS) as usize];
        (page == address >> PAGE_BITS).then(|| &mut self.units[((shadow + address % PAGE) / UNIT) as usize])
    }

    fn is_unwritten(&mut self, address: u64) -> bool {
        self.shadow(address).is_some_and(|state| *state != 0)
    }
}

/// Runs random operations. A shadow that is `is_exact` has all that it needs; any other may only have less unwritten.
fn compare(mut seed: u64, pages: u64, is_exact: bool) {
    const UNITS: usize = 96;
    let mut random = move |below: usize| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % below
    };
    let address = |unit: usize| FIRST + unit as u64 * UNIT;
    let (mut gpu, mut state) = (Memory::new(pages), Unwritten::default());
    let (mut shadow, mut followed, mut unwritten) = (Pages::new(&mut gpu).unwrap(), [false; UNITS], [false; UNITS]);
    for step in 0..400 {
        let length = 1 + random(30);
        let (start, source) = (random(UNITS - length), random(UNITS - length));
        let (own, range) = (start..start + length, address(start)..address(start + length));
        match random(8) {
            0 | 1 => {
                state.allocate(range);
                followed[own.clone()].fill(true);
                unwritten[own].fill(true);
            }
            2 => {
                state.release(&range);
                followed[own.clone()].fill(false);
                unwritten[own].fill(false);
            }
            3 => {
                state.write(&range);
                unwritten[own].fill(false);
            }
            4 | 5 if start.abs_diff(source) >= length => {
                state.copy(address(source), &range);
                own.zip(source..).for_each(|(to, from)| unwritten[to] = unwritten[from] && followed[to]);
            }
            6 if !is_exact => _ = shadow.apply(&state.take_writes(), &mut gpu),
            _ => {
                if !is_exact && random(2) == 0 {
                    state.drop_pending();
                    shadow.apply(&state.take_writes(), &mut gpu);
                } else {
                    assert!(shadow.apply(&state.take_changes(), &mut gpu) || !is_exact);
                }
                for (unit, expected) in unwritten.into_iter().enumerate() {
                    let found = gpu.is_unwritten(address(unit));
                    assert!(found == expected || expected && !is_exact, "unit {unit} at step {step}");
                }
                own.clone().for_each(|unit| gpu.shadow(address(unit)).into_iter().for_each(|state| *state = 0));
                unwritten[own].fill(false);
            }
        }
    }
}

#[test]
fn at_each_launch_the_shadow_has_exactly_what_is_unwritten() {
    (0..40).for_each(|seed| compare(seed, 6, true));
}

#[test]
fn with_little_memory_or_busy_kernels_nothing_that_is_written_looks_unwritten() {
    (0..40).for_each(|seed| compare(seed, seed % 7, false));
}

#[test]
fn memory_that_is_written_before_a_launch_gets_no_shadow() {
    let (mut state, buffer) = (Unwritten::default(), FIRST..FIRST + 9 * PAGE);
    state.allocate(buffer.clone());
    state.write(&buffer);
    assert!(!state.has_changes());
}

#[test]
fn small_buffers_get_a_shadow_first_and_a_page_whose_slot_is_taken_gets_none() {
    let (mut gpu, mut state) = (Memory::new(2), Unwritten::default());
    let (large, small, alias) = (FIRST, FIRST + 4 * PAGE, FIRST + (4 + SLOTS) * PAGE);
    for range in [large..large + 2 * PAGE, small..small + UNIT, alias..alias + 2 * UNIT] {
        state.allocate(range);
    }
    assert!(!Pages::new(&mut gpu).unwrap().apply(&state.take_changes(), &mut gpu));
    let seen = [large, small, small + UNIT, alias].map(|address| gpu.is_unwritten(address));
    assert_eq!(seen, [false, true, false, false]);
}
