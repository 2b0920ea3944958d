//! The records of allocations. They never move, since cudap reads them wherever the program stops.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};

use foldhash::HashMap;

use crate::directory::{CUDAP_DIRECTORY, is_enabled};
use crate::driver::{Context, Stream};
use crate::shared::{CHECK_INIT, CHECK_MEMORY, Kind, MAX_RECORDS, Record, State};
use crate::table::HostTable;
use crate::unwritten::Unwritten;

/// How many records are kept of memory that has gone back to the driver.
const MAX_HISTORY: usize = 1 << 16;

/// One allocation, and no later one at the same address.
#[derive(Clone, Copy)]
pub struct Block {
    pub record: Record,
    pub context: Context,
    /// The stream in which its canary was last written.
    pub canary: Option<Stream>,
    /// Whether another process or device may write to it.
    is_shared: bool,
    index: usize,
    serial: u64,
}

pub struct Allocations {
    records: Vec<Record>,
    unused: Vec<usize>,
    blocks: BTreeMap<u64, Block>,
    history: VecDeque<Block>,
    serial: u64,
    /// The segments that have been freed, until the tensors in them have been forgotten.
    pub lost_segments: Vec<Range<u64>>,
    /// What kernels may use.
    pub table: HostTable,
    /// How many bytes that has, other than those of tensors.
    pub live_bytes: u64,
    /// What nothing has written yet, in each context.
    pub unwritten: HashMap<Context, Unwritten>,
}

impl Default for Allocations {
    fn default() -> Self {
        let records = Vec::<Record>::with_capacity(MAX_RECORDS);
        CUDAP_DIRECTORY.records.store(records.as_ptr().expose_provenance() as u64, Relaxed);
        let (unused, blocks, history, serial, lost_segments, table, live_bytes, unwritten) = Default::default();
        Self { records, unused, blocks, history, serial, lost_segments, table, live_bytes, unwritten }
    }
}

impl Allocations {
    /// The block that has `address`, in itself or in its redzone.
    pub fn owner(&self, address: u64) -> Option<Block> {
        self.blocks.range(..=address).next_back().map(|(_, block)| *block).filter(|block| block.record.owns(address))
    }

    /// The blocks that start among these addresses.
    pub fn within(&self, start: u64, size: u64) -> Vec<Block> {
        self.blocks.range(start..start.saturating_add(size)).map(|(_, block)| *block).collect()
    }

    /// Records an allocation. Any older record of its addresses is dropped.
    pub fn add(&mut self, record: Record, context: Context) {
        let before = self.owner(record.start).filter(|block| block.record.start < record.start);
        for old in before.into_iter().chain(self.within(record.start, record.size)) {
            // Registered ranges can share a page, and then the redzone of the first ends where the second starts.
            if old.record.is_usable() && old.record.end() <= record.start {
                self.store(Block { record: Record { extent: record.start - old.record.start, ..old.record }, ..old });
            } else {
                self.set_state(&old, State::Unused, 0);
            }
        }
        let mut extent = record.extent;
        for later in self.within(record.start, record.extent) {
            match later.record.is_usable() {
                true => extent = extent.min(later.record.start - record.start),
                false => self.set_state(&later, State::Unused, 0),
            }
        }
        let index = self.unused.pop().unwrap_or(self.records.len());
        if index == MAX_RECORDS {
            CUDAP_DIRECTORY.missed.fetch_add(1, Relaxed);
            return;
        }
        self.serial += 1;
        if is_enabled(CHECK_MEMORY) {
            self.table.add(record.range());
        }
        let (record, serial) = (Record { extent, ..record }, self.serial);
        self.store(Block { record, context, canary: None, is_shared: false, index, serial });
        self.live_bytes += record.size;
        self.follow_writes(record.range());
    }

    /// Has a new buffer start as unwritten, if it is in memory to which every write is seen.
    pub fn follow_writes(&mut self, buffer: Range<u64>) {
        let is_private = |block: &Block| matches!(block.record.kind, Kind::Device | Kind::Pooled) && !block.is_shared;
        if let Some(block) = is_enabled(CHECK_INIT).then(|| self.owner(buffer.start)).flatten().filter(is_private) {
            self.unwritten.entry(block.context).or_default().allocate(buffer);
        }
    }

    /// Has memory count as written, until there is a new buffer in it.
    pub fn forget_writes(&mut self, range: &Range<u64>) {
        self.unwritten.values_mut().for_each(|state| state.release(range));
    }

    /// Notes that others may write to the block at `address`, and gives its bytes.
    pub fn share(&mut self, address: u64) -> Option<Range<u64>> {
        let block = self.owner(address)?;
        self.store(Block { is_shared: true, ..block });
        Some(block.record.range())
    }

    /// For a block that kernels may no longer use as a whole. A segment has been so since its first tensor.
    fn retire(&mut self, record: &Record) {
        self.table.remove(record.range());
        self.live_bytes -= if record.is_usable() && !record.has(Record::SEGMENT) { record.size } else { 0 };
        self.forget_writes(&record.range());
    }

    fn store(&mut self, block: Block) {
        match self.records.get_mut(block.index) {
            Some(record) => *record = block.record,
            None => self.records.push(block.record),
        }
        match block.record.state {
            State::Unused | State::Leaked => self.blocks.remove(&block.record.start),
            _ => self.blocks.insert(block.record.start, block),
        };
        CUDAP_DIRECTORY.count.store(self.records.len() as u64, Release);
        CUDAP_DIRECTORY.generation.fetch_add(1, Release);
    }

    /// Gives `flags` to the blocks that a tensor at these addresses lies in, which kernels may then no longer use as a whole.
    /// Gives their context.
    pub fn mark_segments(&mut self, tensor: Range<u64>, flags: u32) -> Option<Context> {
        let mut block = self.owner(tensor.start).filter(|block| block.record.is_usable())?;
        loop {
            if block.record.flags & flags != flags {
                self.retire(&block.record);
                self.store(Block { record: Record { flags: block.record.flags | flags, ..block.record }, ..block });
            }
            // An expandable segment is made of many mappings.
            match Some(block.record.end()).filter(|end| *end < tensor.end).and_then(|end| self.owner(end)) {
                Some(next) if next.serial != block.serial => block = next,
                _ => return Some(block.context),
            }
        }
    }

    /// Notes that the canary of the block at `start` has been written in `stream`.
    pub fn set_canary(&mut self, start: u64, stream: Stream) {
        self.blocks.entry(start).and_modify(|block| block.canary = Some(stream));
    }

    /// The addresses from the first block to the last.
    pub fn span(&self) -> Range<u64> {
        let ends = self.blocks.first_key_value().zip(self.blocks.last_key_value());
        ends.map_or(0..0, |((start, _), (_, last))| *start..last.record.end())
    }

    /// The block as it is now, unless its record has gone.
    pub fn refresh(&self, block: &Block) -> Option<Block> {
        self.blocks.get(&block.record.start).copied().filter(|now| now.serial == block.serial)
    }

    /// Gives a block a new state, and the stack of its free if it has none.
    pub fn set_state(&mut self, block: &Block, state: State, free_stack: u32) {
        let Some(old) = self.refresh(block) else { return };
        let free_stack = if old.record.free_stack == 0 { free_stack } else { old.record.free_stack };
        let new = Block { record: Record { state, free_stack, ..old.record }, ..old };
        if old.record.is_usable() && !new.record.is_usable() {
            self.retire(&old.record);
            self.lost_segments.extend(old.record.has(Record::SEGMENT).then(|| old.record.range()));
        }
        self.store(new);
        match state {
            State::Unused => self.unused.push(new.index),
            State::Released => self.add_to_history(new),
            _ => {}
        }
    }

    /// Keeps a freed block's record until many others have been freed after it.
    pub fn add_to_history(&mut self, block: Block) {
        self.history.push_back(block);
        if self.history.len() > MAX_HISTORY
            && let Some(oldest) = self.history.pop_front()
        {
            self.set_state(&oldest, State::Unused, 0);
        }
    }

    /// Notes that a context has been destroyed. Pools and mappings are the device's, and outlast it.
    pub fn context_destroyed(&mut self, context: Context) {
        self.unwritten.remove(&context);
        let is_own =
            |block: &&Block| block.context == context && !matches!(block.record.kind, Kind::Pooled | Kind::Mapped);
        for block in self.blocks.values().filter(is_own).copied().collect::<Vec<_>>() {
            let is_leak = block.record.state == State::Live && is_enabled(CHECK_MEMORY);
            self.set_state(&block, if is_leak { State::Leaked } else { State::Unused }, 0);
        }
    }
}
