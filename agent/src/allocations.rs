//! The records of allocations, and their stacks. These never move, since cudap reads them wherever the program stops.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::directory::{CUDAP_DIRECTORY, is_enabled};
use crate::driver::Context;
use crate::shared::{CHECK_MEMORY, Kind, MAX_RECORDS, Record, Stack, State};
use crate::table::HostTable;
use crate::{python, unwind};

const MAX_STACKS: usize = 1 << 16;
/// How many records are kept of memory that has gone back to the driver.
const MAX_HISTORY: usize = 1 << 16;

/// One allocation, and no later one at the same address.
#[derive(Clone, Copy)]
pub struct Block {
    pub record: Record,
    pub context: Context,
    index: usize,
    serial: u64,
}

/// The stack of the calling thread, which must not hold the agent's lock.
pub fn capture_stack() -> Stack {
    Stack { returns: unwind::returns(), python: python::capture().into() }
}

pub struct Allocations {
    records: Vec<Record>,
    unused: Vec<usize>,
    blocks: BTreeMap<u64, Block>,
    history: VecDeque<Block>,
    serial: u64,
    stacks: Vec<Stack>,
    stack_indices: HashMap<Stack, u32>,
    /// What kernels may use.
    pub table: HostTable,
}

impl Default for Allocations {
    fn default() -> Self {
        let (records, mut stacks) = (Vec::<Record>::with_capacity(MAX_RECORDS), Vec::with_capacity(MAX_STACKS));
        stacks.push(Stack::default());
        CUDAP_DIRECTORY.records.store(records.as_ptr().expose_provenance() as u64, Relaxed);
        CUDAP_DIRECTORY.stacks.store(stacks.as_ptr().expose_provenance() as u64, Relaxed);
        let (unused, blocks, history, serial, stack_indices, table) = Default::default();
        Self { records, unused, blocks, history, serial, stacks, stack_indices, table }
    }
}

impl Allocations {
    /// The index of a stack, which is 0 if there is no room for it.
    pub fn intern_stack(&mut self, stack: Stack) -> u32 {
        if self.stacks.len() == MAX_STACKS {
            return self.stack_indices.get(&stack).copied().unwrap_or(0);
        }
        *self.stack_indices.entry(stack).or_insert_with(|| {
            self.stacks.push(stack);
            self.stacks.len() as u32 - 1
        })
    }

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
            self.table.add(record.start..record.end());
        }
        self.store(Block { record: Record { extent, ..record }, context, index, serial: self.serial });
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

    /// The block as it is now, unless its record has gone.
    pub fn refresh(&self, block: &Block) -> Option<Block> {
        self.blocks.get(&block.record.start).copied().filter(|now| now.serial == block.serial)
    }

    /// Gives a block a new state, and the stack of its free if it has none.
    pub fn set_state(&mut self, block: &Block, state: State, free_stack: u32) {
        let Some(old) = self.refresh(block) else { return };
        let free_stack = if old.record.free_stack == 0 { free_stack } else { old.record.free_stack };
        let new = Block { record: Record { state, free_stack, ..old.record }, ..old };
        if is_enabled(CHECK_MEMORY) && old.record.is_usable() && !new.record.is_usable() {
            self.table.remove(old.record.start..old.record.end());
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
        let is_own =
            |block: &&Block| block.context == context && !matches!(block.record.kind, Kind::Pooled | Kind::Mapped);
        for block in self.blocks.values().filter(is_own).copied().collect::<Vec<_>>() {
            let is_leak = block.record.state == State::Live && is_enabled(CHECK_MEMORY);
            self.set_state(&block, if is_leak { State::Leaked } else { State::Unused }, 0);
        }
    }
}
