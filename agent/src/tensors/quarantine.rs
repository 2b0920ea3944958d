//! Freed tensors that PyTorch gets back late, so that no new tensor hides a use after the free.

use std::collections::VecDeque;

use super::{Live, Tensors};
use crate::directory::is_enabled;
use crate::driver::Context;
use crate::shared::{QUARANTINE_BYTES, REPORT_FREES, Record};

/// It takes this fraction of the live bytes, and at least so many.
const SHARE: u64 = 32;
const LEAST: u64 = 2 << 20;

struct Block {
    start: u64,
    extent: u64,
    context: Context,
}

#[derive(Default)]
pub struct Quarantine {
    /// Oldest first.
    blocks: VecDeque<Block>,
    bytes: u64,
    /// The buffers whose canaries a launch is using. Another thread may free one meanwhile.
    pub held: Vec<Record>,
}

impl Tensors {
    /// How many bytes it may have.
    pub fn quarantine_budget(&self) -> u64 {
        if is_enabled(REPORT_FREES) { (self.live_bytes / SHARE).clamp(LEAST, QUARANTINE_BYTES) } else { 0 }
    }

    /// PyTorch checks which blocks of a private pool are live, so those stay only until their capture ends. That keeps the
    /// tensors of a small graph from lying on each other's redzones.
    pub(super) fn try_to_quarantine(&mut self, record: &Record, live: &Live) -> bool {
        let (Record { start, extent, .. }, is_in_capture) =
            (*record, record.has(Record::PRIVATE) && self.open_pools > 0);
        let is_wanted = (live.pool.is_none() || is_in_capture) && extent <= self.quarantine_budget();
        let quarantine = &mut self.quarantine;
        let is_kept = is_wanted || quarantine.holds(start);
        quarantine.blocks.extend(is_kept.then_some(Block { start, extent, context: live.context }));
        quarantine.bytes += if is_kept { extent } else { 0 };
        is_kept
    }
}

impl Quarantine {
    fn holds(&self, start: u64) -> bool {
        self.held.iter().any(|buffer| buffer.start == start)
    }

    /// Takes out the oldest block, or the oldest of one context, if there are more than `budget` bytes.
    pub fn evict(&mut self, budget: u64, context: Option<Context>) -> Option<u64> {
        let can_go = |block: &Block| context.is_none_or(|it| it == block.context) && !self.holds(block.start);
        let block = self.blocks.remove((self.bytes > budget).then(|| self.blocks.iter().position(can_go))??)?;
        self.bytes -= block.extent;
        Some(block.start)
    }
}
