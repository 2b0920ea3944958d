//! Setting the probes of a loaded module, and telling them what they may read.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::layout;
use super::setting::Setting;
use crate::backend::GpuError;
use crate::ids::{DeviceId, GridId, SiteId};
use crate::image::integer_at;
use crate::instrument::control_block::{ControlBlock, DeviceMemory};

/// For so many runs of the GPU, warps that were in the middle of a probe when it was set still come to its stop.
const STALE_RUNS: u32 = 2;

/// The control block of the probes of one loaded module.
pub(crate) struct ProbeBlock {
    /// What each probe should do. One that is not here lets every warp through.
    pub wanted: BTreeMap<SiteId, Setting>,
    /// The mailbox at which warps are to wait before a stop, and the launch whose warps are not to stop at all.
    pub mailbox: Option<u64>,
    pub skipped: Option<GridId>,
    block: ControlBlock,
    written: BTreeMap<SiteId, Setting>,
    /// The words of those two as they are on the GPU.
    written_words: [u64; 2],
    /// What can be read, each with the only launch for which that is known, or 0.
    readable: Vec<(Range<u64>, u64)>,
    /// The probes that may have let a warp through under an older setting, each with how often the GPU has run since.
    revised: BTreeMap<SiteId, u32>,
    has_new_ranges: bool,
    is_gate_closed: bool,
    /// How often the gate has been closed. Each time has its own number, so no warp waits through two.
    gate_closings: u32,
}

impl ProbeBlock {
    pub fn new(block: ControlBlock) -> Self {
        let (mailbox, skipped, written_words) = Default::default();
        let (wanted, written, readable, revised, has_new_ranges, is_gate_closed, gate_closings) = Default::default();
        Self {
            wanted,
            mailbox,
            skipped,
            block,
            written,
            written_words,
            readable,
            revised,
            has_new_ranges,
            is_gate_closed,
            gate_closings,
        }
    }

    /// Whether [`ProbeBlock::flush`] has anything to do.
    pub(super) fn is_dirty(&self) -> bool {
        self.wanted != self.written || self.words() != self.written_words
    }

    fn words(&self) -> [u64; 2] {
        [self.mailbox.unwrap_or(0), self.skipped.map_or(0, |grid| grid.0.wrapping_add(1))]
    }

    /// Has all be written again. Each of `count` probes may have any setting now.
    pub(super) fn forget_written(&mut self, count: usize) {
        self.written = (0..count as u32).map(|probe| (SiteId(probe), Setting(Vec::new()))).collect();
        self.written_words = [u64::MAX; 2];
    }

    /// Sets the probes as wanted. The GPU must stand still.
    pub fn flush(&mut self, memory: &dyn DeviceMemory) -> Result<(), GpuError> {
        if self.words() != self.written_words {
            self.block.write(memory, layout::MAILBOX_AT, self.words().map(u64::to_le_bytes).as_flattened())?;
            self.written_words = self.words();
        }
        let all: BTreeSet<_> = self.wanted.keys().chain(self.written.keys()).copied().collect();
        for probe in all {
            let (setting, at) = (self.wanted.get(&probe), layout::probe_at(probe));
            if setting != self.written.get(&probe) {
                let Setting(bytes) = setting.cloned().unwrap_or_default();
                self.block.write(memory, at, &bytes)?;
                self.written.remove(&probe);
                self.written.extend(setting.map(|setting| (probe, setting.clone())));
                self.revised.insert(probe, 0);
            }
        }
        Ok(())
    }

    /// Has warps wait before its stops, until one that stands at a stop now has gone on.
    pub(super) fn close_gate(&mut self, memory: &dyn DeviceMemory) -> Result<(), GpuError> {
        (self.is_gate_closed, self.gate_closings) = (true, self.gate_closings % u32::MAX + 1);
        self.block.write(memory, layout::GATE_AT, &self.gate_closings.to_le_bytes())
    }

    /// Looks at a GPU that has just been suspended, and answers what its probes have asked. If `per_launch`, an
    /// answer holds only for the launch that asked.
    pub(crate) fn on_suspend(
        &mut self,
        memory: &dyn DeviceMemory,
        device: DeviceId,
        per_launch: bool,
    ) -> Result<(), GpuError> {
        if std::mem::take(&mut self.is_gate_closed) {
            self.block.write(memory, layout::GATE_AT, &[0; 4])?;
        }
        self.has_new_ranges = false;
        self.revised.values_mut().for_each(|runs| *runs += 1);
        self.revised.retain(|_, runs| *runs <= STALE_RUNS);
        if self.written.is_empty() && self.wanted.is_empty() {
            return self.flush(memory);
        }
        // A warp that has waited for the debugger has yet to come to its stop.
        for (probe, _) in self.written.iter().filter(|(_, it)| it.filters() && self.written_words[0] == 0) {
            self.block.write(memory, layout::probe_at(*probe) + layout::HOLD_AT, &[0; 4])?;
        }
        self.flush(memory)?;

        let mut asked = [0; layout::RANGES_AT as usize];
        self.block.read(memory, 0, &mut asked)?;
        let known = self.readable.len();
        for entry in asked.chunks(layout::ASKED_SIZE as usize) {
            let [address, launch] = [0, 8].map(|at| integer_at(entry, at, 8).unwrap_or(0));
            let covers = |(range, only): &(Range<u64>, u64)| range.contains(&address) && [0, launch].contains(only);
            if address != 0 && !self.readable.iter().any(covers) {
                let range = memory.readable_around(device, address);
                tracing::debug!("a probe asks about {address:#x}: {range:x?}");
                self.readable.extend(range.map(|range| (range, if per_launch { launch } else { 0 })));
            }
        }
        if asked.iter().any(|byte| *byte != 0) {
            self.block.write(memory, 0, &[0; layout::RANGES_AT as usize])?;
        }
        match self.readable.len() {
            count if count == known => Ok(()),
            // To try again now could go on for ever.
            count if count > layout::RANGES => self.forget_readable(memory),
            _ => {
                self.revised.extend(self.written.keys().map(|probe| (*probe, 0)));
                self.has_new_ranges = true;
                self.write_readable(memory)
            }
        }
    }

    fn write_readable(&self, memory: &dyn DeviceMemory) -> Result<(), GpuError> {
        let words = self.readable.iter().flat_map(|(range, launch)| [range.start, range.end, *launch, 0]);
        let mut bytes: Vec<_> = words.flat_map(u64::to_le_bytes).collect();
        bytes.resize(layout::RANGES * layout::RANGE_SIZE as usize, 0);
        self.block.write(memory, layout::RANGES_AT, &bytes)
    }

    /// Whether its probes believe that some global memory can be read.
    pub(super) fn knows_memory(&self) -> bool {
        !self.readable.is_empty()
    }

    /// Has its probes ask again, since memory may have gone.
    pub(crate) fn forget_readable(&mut self, memory: &dyn DeviceMemory) -> Result<(), GpuError> {
        if std::mem::take(&mut self.readable).is_empty() { Ok(()) } else { self.write_readable(memory) }
    }

    /// Whether its probes have been told of more memory since the GPU last ran.
    pub(crate) fn has_new_ranges(&self) -> bool {
        self.has_new_ranges
    }

    /// Whether [`ProbeBlock::is_revised`] may hold for any probe.
    pub(super) fn has_revised(&self) -> bool {
        !self.revised.is_empty()
    }

    /// Whether a warp that stands at this probe's stop might not be let through again.
    pub(super) fn is_revised(&self, probe: SiteId) -> bool {
        self.revised.contains_key(&probe) && self.written.get(&probe).is_some_and(Setting::filters)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expr::filter::Filter;
    use crate::instrument::control_block::testing::{BLOCK, FakeMemory, MAPPED, PAGE};

    const PROBE: SiteId = SiteId(1);

    /// A block whose second probe compares with 7.
    fn armed() -> (ProbeBlock, FakeMemory) {
        let (mut block, memory) = (ProbeBlock::new(BLOCK), FakeMemory::new(layout::probe_at(SiteId(2))));
        block.wanted.insert(PROBE, Setting::compiled(&Filter { steps: Vec::new(), literals: vec![7] }).unwrap());
        block.flush(&memory).unwrap();
        (block, memory)
    }

    #[test]
    fn only_what_has_changed_is_written_and_a_cleared_probe_lets_all_through() {
        let ((mut block, memory), at) = (armed(), layout::probe_at(PROBE));
        assert_eq!((memory.words(at), block.is_dirty()), ([layout::COMPILED.into(), 0, 7], false));
        block.flush(&memory).unwrap();
        assert_eq!(memory.take_writes(), [at]);
        block.wanted.clear();
        assert!(block.is_dirty());
        block.flush(&memory).unwrap();
        assert_eq!((memory.words(at), block.is_revised(PROBE)), ([0], false));
    }

    #[test]
    fn a_suspension_opens_the_gate_and_releases_waiting_warps() {
        let ((mut block, memory), at) = (armed(), layout::probe_at(PROBE));
        for closing in [1, 2] {
            block.close_gate(&memory).unwrap();
            memory.set(at, &[u64::from(layout::COMPILED) | 1 << (8 * layout::HOLD_AT)]);
            assert_eq!((memory.words(layout::GATE_AT), block.is_revised(PROBE)), ([closing], true));
            block.on_suspend(&memory, DeviceId(0), false).unwrap();
            assert_eq!((memory.words(layout::GATE_AT), memory.words(at)), ([0], [layout::COMPILED.into()]));
        }
        block.on_suspend(&memory, DeviceId(0), false).unwrap();
        assert!(!block.has_revised());
    }

    #[test]
    fn a_probe_is_told_of_mapped_memory_until_some_is_freed() {
        for (per_launch, launch) in [(false, 0), (true, 5)] {
            let (mut block, memory) = armed();
            memory.set(0, &[MAPPED.start + 8, 5, MAPPED.start + 16, 5, MAPPED.end, 5]);
            block.on_suspend(&memory, DeviceId(0), per_launch).unwrap();
            assert_eq!(memory.words(layout::RANGES_AT), [MAPPED.start, MAPPED.start + PAGE, launch, 0, 0, 0]);
            assert_eq!((memory.words(0), block.has_new_ranges()), ([0; 6], true));
            block.forget_readable(&memory).unwrap();
            assert_eq!((memory.words(layout::RANGES_AT), block.knows_memory()), ([0; 2], false));
        }
    }

    #[test]
    fn more_ranges_than_fit_are_all_dropped() {
        let (mut block, memory) = armed();
        let asked: Vec<_> = (0..layout::ASKED).flat_map(|page| [MAPPED.start + page * PAGE, 1]).collect();
        memory.set(0, &asked);
        block.on_suspend(&memory, DeviceId(0), false).unwrap();
        assert_eq!((block.knows_memory(), block.has_new_ranges()), (false, false));
    }
}
