//! Setting the access checks of a loaded module.

use std::ops::Range;
use std::sync::Arc;

use cudap_agent::table::{SLOT_SIZE, SLOTS};

use super::layout::{self, WATCHES};
use super::plan::CheckPlan;
use super::record::AccessRecord;
use crate::backend::GpuError;
use crate::instrument::control_block::{ControlBlock, DeviceMemory};

/// The control block of the access checks of one loaded module.
pub(crate) struct CheckBlock {
    pub plan: Arc<CheckPlan>,
    /// The words of each data breakpoint, by its number.
    pub watches: [Option<[u64; 4]>; WATCHES],
    /// The address of the agent's table in the module's context.
    pub table: Option<u64>,
    /// The mailbox at which warps are to wait before they trap.
    pub mailbox: Option<u64>,
    /// Whether nothing is to stop any more.
    pub is_off: bool,
    /// Memory that may be used though the table lacks it, oldest first.
    pub(super) allowed: Vec<Range<u64>>,
    block: ControlBlock,
    /// The module's own variables, which may be used too.
    variables: Vec<Range<u64>>,
    written: Vec<u8>,
}

impl CheckBlock {
    pub fn new(block: ControlBlock, plan: Arc<CheckPlan>, variables: impl Iterator<Item = Range<u64>>) -> Self {
        let variables = variables.take(plan.ranges - layout::MAX_ALLOWED).collect();
        let (watches, table, mailbox, is_off, allowed, written) = Default::default();
        Self { plan, watches, table, mailbox, is_off, allowed, block, variables, written }
    }

    /// The block, up to the last range.
    fn bytes(&self) -> Vec<u8> {
        let mut ranges: Vec<_> = self.variables.iter().chain(&self.allowed).cloned().collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| (next.start < kept.end).then(|| kept.end = kept.end.max(next.end)).is_some());
        let is_watching = self.watches.iter().any(Option::is_some) && !self.is_off;
        let table =
            self.table.map_or([0; 2], |table| [table.wrapping_sub(self.block.address), (SLOTS - 1) * SLOT_SIZE]);
        let mut bytes = vec![0; layout::sites_at(ranges.len()) as usize];
        let mut put = |at: u64, words: &[u64]| {
            bytes[at as usize..]
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(words)
                .for_each(|(room, word)| *room = word.to_le_bytes());
        };
        put(layout::QUICK_TABLE_AT, if is_watching { &[] } else { &table });
        put(layout::TABLE_AT, &table);
        put(
            layout::WATCHING_AT,
            &[u64::from(is_watching) | u64::from(!self.is_off) << (8 * (layout::ON_AT - layout::WATCHING_AT))],
        );
        put(layout::COUNT_AT, &[ranges.len() as u64]);
        put(layout::MAILBOX_AT, self.mailbox.as_slice());
        put(layout::WATCHES_AT, self.watches.map(|watch| watch.unwrap_or_default()).as_flattened());
        put(layout::RANGES_AT, &ranges.iter().flat_map(|range| [range.start, range.end]).collect::<Vec<_>>());
        bytes
    }

    /// Whether [`CheckBlock::flush`] has anything to do.
    pub(super) fn is_dirty(&self) -> bool {
        self.bytes() != self.written
    }

    /// Has all be written again.
    pub(super) fn forget_written(&mut self) {
        self.written.clear();
    }

    /// Writes what has changed. The GPU must stand still.
    pub fn flush(&mut self, memory: &dyn DeviceMemory) -> Result<(), GpuError> {
        let bytes = self.bytes();
        if bytes != self.written {
            self.block.write(memory, 0, &bytes)?;
            self.written = bytes;
        }
        Ok(())
    }

    /// Whether an access has been allowed since it trapped.
    pub fn allows(&self, access: &AccessRecord) -> bool {
        let has = |range: &Range<u64>| {
            range.start <= access.address && access.address.saturating_add(access.size.into()) <= range.end
        };
        access.object.is_none() && !access.is_shared && self.variables.iter().chain(&self.allowed).any(has)
    }

    /// Lets the checks pass accesses to `range`.
    pub fn allow(&mut self, range: Range<u64>) {
        self.allowed.retain(|known| *known != range);
        self.allowed.drain(..(self.allowed.len() + 1).saturating_sub(layout::MAX_ALLOWED));
        self.allowed.push(range);
    }

    /// Has the site of an access trap no more in its launch, or `for_good`.
    pub(crate) fn silence(
        &self,
        memory: &dyn DeviceMemory,
        access: &AccessRecord,
        for_good: bool,
    ) -> Result<(), GpuError> {
        let at = layout::sites_at(self.plan.ranges) + 8 * u64::from(access.site);
        self.block.write(memory, at, &if for_good { layout::ALWAYS } else { access.launch }.to_le_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::Direction;
    use crate::instrument::control_block::testing::{BLOCK, FakeMemory};

    const RANGES: usize = 1 + layout::MAX_ALLOWED;
    const ON: u64 = 1 << (8 * (layout::ON_AT - layout::WATCHING_AT));

    /// The block of a module with one variable, at 500 to 600.
    fn block() -> (CheckBlock, FakeMemory) {
        let plan = CheckPlan { ranges: RANGES, sites: vec![true; 2], ..CheckPlan::default() };
        (CheckBlock::new(BLOCK, plan.into(), std::iter::once(500..600)), FakeMemory::new(layout::sites_at(RANGES) + 16))
    }

    fn access(address: u64) -> AccessRecord {
        let direction = Direction::Read;
        AccessRecord {
            address,
            size: 4,
            direction,
            is_shared: false,
            object: None,
            origin: None,
            violation: None,
            site: 1,
            is_one_place: true,
            launch: 8,
        }
    }

    #[test]
    fn ranges_are_sorted_and_merged_and_written_once() {
        let (mut block, memory) = block();
        [700..800, 100..200, 150..300].into_iter().for_each(|range| block.allow(range));
        (0..2).for_each(|_| block.flush(&memory).unwrap());
        assert_eq!((memory.words(layout::COUNT_AT), memory.take_writes()), ([3], vec![0]));
        assert_eq!(memory.words(layout::RANGES_AT), [100, 300, 500, 600, 700, 800]);
        assert_eq!([596, 597, 700].map(|address| block.allows(&access(address))), [true, false, true]);
    }

    #[test]
    fn the_oldest_range_makes_room() {
        let (mut block, memory) = block();
        (1..=RANGES as u64).for_each(|page| block.allow(page << 12..(page << 12) + 8));
        block.flush(&memory).unwrap();
        assert_eq!(memory.words(layout::COUNT_AT), [RANGES as u64]);
        assert_eq!([1, 2].map(|page| block.allows(&access(page << 12))), [false, true]);
    }

    #[test]
    fn a_data_breakpoint_sends_each_access_to_the_routine_until_the_checks_are_off() {
        let ((mut block, memory), mask) = (block(), (SLOTS - 1) * SLOT_SIZE);
        (block.table, block.watches[1]) = (Some(BLOCK.address + 4096), Some([1, 2, 3, 4]));
        block.flush(&memory).unwrap();
        assert_eq!(memory.words(layout::QUICK_TABLE_AT), [0, 0, 4096, mask, ON | 1]);
        assert_eq!(memory.words(layout::WATCHES_AT + layout::WATCH_SIZE), [1, 2, 3, 4]);
        block.is_off = true;
        assert!(block.is_dirty());
        block.flush(&memory).unwrap();
        assert_eq!(memory.words(layout::QUICK_TABLE_AT), [4096, mask, 4096, mask, 0]);
    }

    #[test]
    fn a_site_is_silenced_for_a_launch_or_for_good() {
        let (block, memory) = block();
        for (for_good, word) in [(false, 8), (true, layout::ALWAYS)] {
            block.silence(&memory, &access(0), for_good).unwrap();
            assert_eq!(memory.words(layout::sites_at(RANGES)), [0, word]);
        }
    }
}
