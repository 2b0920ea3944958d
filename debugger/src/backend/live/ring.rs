//! cudap's side of a [ring](cudap_agent::ring).

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use cudap_agent::ring::{SIZE, STAMPS_AT, TAIL_AT, UNIT_SIZE, UNITS, UNITS_AT};
use memmap2::MmapRaw;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::ids::{Dim3, GridId, LANES, Lane, LaneMask, ModuleId};

/// The most values that a record has for each lane.
pub(crate) const MAX_VALUES: usize = 16;

/// What a record says of its lanes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RecordKind {
    /// They have hit a log point. The values are those of its message.
    Hit = 1,
    /// They are about to stop. The value is how many hits each has had before.
    Counts,
    /// They have ended.
    Exit,
}

/// A launch, by the module that has its kernel. The replays of a graph all have the same.
pub(crate) type LaunchKey = (ModuleId, GridId);

/// What one warp has appended.
///
/// Its header is eighteen 32-bit words: `blockIdx` and the index of lane 0 in the block, `blockDim` and the lanes,
/// `gridDim` and the tag, the module and the grid in two words each, the kind, and the number of values.
pub(crate) struct Record<'a> {
    pub kind: RecordKind,
    /// What the probe was given to tell its breakpoint by.
    pub tag: u32,
    pub launch: LaunchKey,
    pub grid_dim: Dim3,
    pub block_dim: Dim3,
    pub block: Dim3,
    /// The linear index of lane 0 in the block.
    pub first: u32,
    pub lanes: LaneMask,
    /// How many values each lane has.
    pub width: usize,
    ring: &'a Ring,
    unit: u64,
}

impl Record<'_> {
    /// One value of each lane. That of a lane which is not in the record means nothing.
    pub fn values(&self, index: usize) -> [u64; LANES] {
        self.ring.unit(self.unit + 1 + index as u64)
    }

    /// `threadIdx` of a lane.
    pub fn thread(&self, lane: Lane) -> Dim3 {
        Dim3::from_linear(u64::from(self.first) + u64::from(lane.0), self.block_dim)
    }
}

/// The program can write anything to it, so nothing that is read is relied on.
pub(crate) struct Ring {
    file: File,
    memory: MmapRaw,
    tail: u64,
    /// The records past the tail that have been read: the number of each one's first unit, and how many it has.
    read_ahead: BTreeMap<u64, u64>,
}

impl Ring {
    pub fn new() -> io::Result<Self> {
        let file = File::from(memfd_create("cudap-ring", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(SIZE)?;
        Ok(Self { memory: MmapRaw::map_raw(&file)?, file, tail: 0, read_ahead: BTreeMap::new() })
    }

    /// The file descriptor by which the agent opens it.
    pub fn descriptor(&self) -> u64 {
        self.file.as_raw_fd() as u64
    }

    /// All of its words.
    pub(crate) fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, has this size and lives as long as `self`. Atomics may be written by others.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), SIZE as usize / 8) }
    }

    /// Makes it a ring that has been read up to this unit.
    #[cfg(test)]
    pub(crate) fn skip_to(&mut self, unit: u64) {
        self.tail = unit;
    }

    fn unit<const N: usize>(&self, unit: u64) -> [u64; N] {
        let words = &self.words()[(UNITS_AT + unit % UNITS * UNIT_SIZE) as usize / 8..][..N];
        std::array::from_fn(|index| words[index].load(Relaxed))
    }

    fn is_stamped(&self, unit: u64) -> bool {
        self.words()[(STAMPS_AT / 8 + unit % UNITS) as usize].load(Acquire) == unit + 1
    }

    fn record(&self, unit: u64) -> Option<Record<'_>> {
        let words: [u64; 9] = self.unit(unit);
        let half = |index: usize| (words[index / 2] >> (index % 2 * 32)) as u32;
        let triple = |index| Dim3::from([index, index + 1, index + 2].map(half));
        let kinds = [RecordKind::Hit, RecordKind::Counts, RecordKind::Exit];
        Some(Record {
            kind: kinds.into_iter().find(|kind| *kind as u32 == half(16))?,
            width: Some(half(17) as usize).filter(|width| *width <= MAX_VALUES)?,
            block: triple(0),
            first: half(3),
            block_dim: triple(4),
            lanes: LaneMask(half(7)),
            grid_dim: triple(8),
            tag: half(11),
            launch: (ModuleId(words[6]), GridId(words[7])),
            ring: self,
            unit,
        })
    }

    /// Hands over the record at a stamped unit, and gives how many units it has.
    fn read(&self, unit: u64, take: &mut impl FnMut(&Record)) -> u64 {
        self.record(unit).inspect(|record| take(record)).map_or(1, |record| 1 + record.width as u64)
    }

    /// Hands over the records up to the first that is not complete, and says whether there were any.
    pub fn drain(&mut self, mut take: impl FnMut(&Record)) -> bool {
        let start = self.tail;
        while self.tail - start < UNITS && self.is_stamped(self.tail) {
            self.tail += self.read_ahead.remove(&self.tail).unwrap_or_else(|| self.read(self.tail, &mut take));
            self.words()[TAIL_AT as usize / 8].store(self.tail, Release);
        }
        self.tail != start
    }

    /// Hands over all complete records, also those behind one whose warp has been suspended.
    pub fn drain_all(&mut self, mut take: impl FnMut(&Record)) {
        self.drain(&mut take);
        // From the back, so that a warp which is running has no record found without those before it.
        let window = (self.tail..self.tail + UNITS).rev();
        let found: Vec<_> = window.filter(|at| self.is_stamped(*at) && !self.read_ahead.contains_key(at)).collect();
        for unit in found.into_iter().rev() {
            self.read_ahead.insert(unit, self.read(unit, &mut take));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes a record whose only value is its unit's number.
    fn append(ring: &Ring, unit: u64, kind: u64) {
        let at = |unit| (UNITS_AT + unit % UNITS * UNIT_SIZE) as usize / 8;
        ring.words()[at(unit) + 8].store(kind | 1 << 32, Relaxed);
        ring.words()[at(unit + 1)].store(unit, Relaxed);
        ring.words()[(STAMPS_AT / 8 + unit % UNITS) as usize].store(unit + 1, Relaxed);
    }

    #[test]
    fn each_record_is_read_once_past_a_gap_damage_and_the_end() {
        let (mut ring, mut seen, start) = (Ring::new().unwrap(), Vec::new(), UNITS - 3);
        ring.skip_to(start);
        [start, start + 4].into_iter().for_each(|unit| append(&ring, unit, 1));
        assert!(ring.drain(|record| seen.push(record.values(0)[0])));
        (0..2).for_each(|_| ring.drain_all(|record| seen.push(record.values(0)[0])));
        assert_eq!((&seen[..], ring.tail), (&[start, start + 4][..], start + 2));

        [(2, 1), (6, 77), (7, 1)].into_iter().for_each(|(unit, kind)| append(&ring, start + unit, kind));
        ring.drain(|record| seen.push(record.values(0)[0]));
        assert_eq!((&seen[2..], ring.words()[0].load(Relaxed)), (&[start + 2, start + 7][..], start + 9));
        assert!(!ring.drain(|_| unreachable!()));
    }
}
