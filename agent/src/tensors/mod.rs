//! The tensors that caching allocators cut from the driver's allocations. Their records never move, since cudap reads them.

mod graph_inputs;
mod listing;
mod quarantine;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};

use foldhash::{HashMap, HashSet};
pub use graph_inputs::{GraphInput, graph_inputs, report_stale};
pub use listing::{note_table_user, update_table};
use quarantine::Quarantine;

use crate::directory::{CUDAP_DIRECTORY, is_enabled};
use crate::driver::{Context, Stream};
use crate::interner::Interner;
use crate::prefetch::prefetch;
use crate::shared::{CHECK_MEMORY, Kind, MAX_RECORDS, Record, Shape, State, TensorRecord};
use crate::stacks;
use crate::state::agent;

/// How many records of freed tensors are kept: for the launches that may be queued, and with the memory checker for a later
/// use. Fewer stay in the processor's cache.
const MAX_HISTORY: [usize; 2] = [1 << 11, 1 << 15];
/// A redzone is this fraction of its tensor, within these bounds. The allocator rounds both up to its alignment.
const REDZONE: (u64, u64, u64) = (64, 256, 64 << 10);
const ALIGNMENT: u64 = 512;

/// What the agent alone knows of a live tensor.
#[derive(Clone, Copy)]
pub struct Live {
    index: u32,
    pub context: Context,
    /// The stream whose order the allocator relies on to reuse its memory, if that is known.
    pub stream: Option<Stream>,
    /// The stream in which its canary was last written.
    pub canary: Option<Stream>,
    /// If it was made in a private pool or during a capture: the value of [`Tensors::graph_events`] then.
    pub pool: Option<u64>,
    /// Whether a graph has been given it, so that its record has to stay.
    is_graph_input: bool,
}

pub struct Tensors {
    records: Vec<TensorRecord>,
    live: BTreeMap<u64, Live>,
    /// How many bytes those have, with their redzones.
    pub live_bytes: u64,
    /// The records that may be used again, oldest first.
    history: VecDeque<u32>,
    /// The private tensors that have been freed, by their start and their size.
    retired: HashMap<[u64; 2], u32>,
    /// Those that are to be added to the GPU's table, and those that are to be taken out, each with whether its record stays.
    to_list: HashSet<u32>,
    to_unlist: Vec<(u32, bool)>,
    shapes: Interner<Shape>,
    /// How many of PyTorch's private pools are being allocated from.
    pub open_pools: u64,
    /// Whether one has ever been.
    pub has_pools: bool,
    /// How often a capture has begun or ended, a graph has been launched, or a pool's state has been restored.
    pub graph_events: u64,
    /// Whether some tensor has no record.
    pub has_missed: bool,
    pub quarantine: Quarantine,
}

impl Default for Tensors {
    fn default() -> Self {
        let records = Vec::<TensorRecord>::with_capacity(MAX_RECORDS);
        CUDAP_DIRECTORY.tensors[0].store(records.as_ptr().expose_provenance() as u64, Relaxed);
        let (live, live_bytes, history, retired, to_list, to_unlist) = Default::default();
        let (open_pools, has_pools, graph_events, has_missed, quarantine) = Default::default();
        let shapes = Interner::new(&CUDAP_DIRECTORY.shapes);
        Self {
            records,
            live,
            live_bytes,
            history,
            retired,
            to_list,
            to_unlist,
            shapes,
            open_pools,
            has_pools,
            graph_events,
            has_missed,
            quarantine,
        }
    }
}

/// How many bytes to ask the allocator for, so that a tensor of `size` has a redzone if memory is checked.
pub fn padded(size: u64) -> u64 {
    let (share, least, most) = REDZONE;
    let padded =
        size.checked_add((size / share).clamp(least, most)).and_then(|it| it.checked_next_multiple_of(ALIGNMENT));
    padded.filter(|_| size > 0 && is_enabled(CHECK_MEMORY)).unwrap_or(size)
}

/// Adds 1 to a counter that only the holder of the agent's lock changes.
fn advance(counter: &std::sync::atomic::AtomicU64) -> u64 {
    let next = counter.load(Relaxed) + 1;
    counter.store(next, Release);
    next
}

/// Records a tensor that the calling thread has just been given.
pub fn add(start: u64, size: u64, stream: Option<Stream>, shape: Option<&Shape>) {
    if start == 0 || size == 0 {
        return;
    }
    let ((mut lock, stack), extent) = (stacks::capture_for_tensor(), padded(size));
    let agent = &mut *lock;
    let (allocations, tensors) = (&mut agent.allocations, &mut agent.tensors);
    allocations.lost_segments.drain(..).for_each(|segment| tensors.forget(segment));
    let flags = if agent.backlog.captures > 0 { Record::PRIVATE } else { 0 };
    // XLA has the same allocator for the host's memory.
    let Some(context) = allocations.mark_segments(start..start + extent, flags | Record::SEGMENT) else { return };
    let shape = shape.map_or(0, |shape| tensors.shapes.intern(shape));
    let record = Record { shape, flags, ..Record::live(Kind::Tensor, start, size, extent, stack) };
    tensors.add(record, context, stream);
    // A graph uses the memory of a private pool with no call of the allocator.
    if flags == 0 && tensors.open_pools == 0 {
        allocations.follow_writes(record.range());
    }
}

/// Notes that the calling thread frees the tensor at `start`. Says whether it has been quarantined, if that is allowed.
pub fn remove(start: u64, can_quarantine: bool) -> bool {
    let (mut agent, stack) = if is_enabled(CHECK_MEMORY) { stacks::capture_for_tensor() } else { (agent(), 0) };
    let Some((record, live)) = agent.tensors.remove(start, stack) else { return false };
    agent.allocations.forget_writes(&record.range());
    can_quarantine && agent.tensors.try_to_quarantine(&record, &live)
}

impl Tensors {
    fn change(&mut self, index: u32, change: impl FnOnce(&mut TensorRecord)) {
        change(&mut self.records[index as usize]);
        advance(&CUDAP_DIRECTORY.tensor_generation);
    }

    fn add(&mut self, record: Record, context: Context, stream: Option<Stream>) {
        // PyTorch also frees the blocks of a private pool by restoring an earlier state of it.
        while self.has_pools
            && let Some(old) =
                self.last_before(record.start + record.extent).filter(|old| old.start + old.extent > record.start)
        {
            self.remove(old.start, 0);
        }
        let new = TensorRecord { record, born: advance(&CUDAP_DIRECTORY.moment), died: u64::MAX };
        let is_full = self.records.len() == MAX_RECORDS;
        let has_spare = self.history.len() > MAX_HISTORY[usize::from(is_enabled(CHECK_MEMORY))];
        let index = match (is_full || has_spare).then(|| self.history.pop_front()).flatten() {
            Some(index) => index,
            None if is_full => {
                self.has_missed = true;
                CUDAP_DIRECTORY.missed.fetch_add(1, Relaxed);
                return;
            }
            None => {
                self.records.push(new);
                CUDAP_DIRECTORY.tensors[1].store(self.records.len() as u64, Release);
                self.records.len() as u32 - 1
            }
        };
        self.change(index, |tensor| *tensor = new);
        self.history.front().into_iter().for_each(|next| prefetch(&self.records[*next as usize]));
        self.to_list.extend(is_enabled(CHECK_MEMORY).then_some(index));
        self.live_bytes += record.extent;
        let pool = (self.open_pools > 0 || record.has(Record::PRIVATE)).then_some(self.graph_events);
        self.live.insert(record.start, Live { index, context, stream, canary: None, pool, is_graph_input: false });
    }

    /// Notes that the tensor at `start` has been freed, and gives its record.
    fn remove(&mut self, start: u64, free_stack: u32) -> Option<(Record, Live)> {
        let live @ Live { index, is_graph_input, .. } = self.live.remove(&start)?;
        self.change(index, |tensor| {
            (tensor.record.state, tensor.record.free_stack) = (State::Quarantined, free_stack);
            tensor.died = advance(&CUDAP_DIRECTORY.moment);
        });
        let record = self.records[index as usize].record;
        self.live_bytes -= record.extent;
        // A private tensor stays usable, and stands in for an earlier one of the same bytes.
        let gone =
            if record.has(Record::PRIVATE) { self.retired.insert([start, record.size], index) } else { Some(index) };
        gone.into_iter().for_each(|gone| self.discard(gone, is_graph_input));
        Some((record, live))
    }

    /// For a tensor that no later launch may use.
    fn discard(&mut self, index: u32, keeps_record: bool) {
        if self.records[index as usize].record.has(Record::LISTED) {
            self.to_unlist.push((index, keeps_record));
        } else {
            self.to_list.remove(&index);
            self.history.extend((!keeps_record).then_some(index));
        }
    }

    /// Drops the tensors in a segment that has been freed.
    fn forget(&mut self, segment: Range<u64>) {
        while let Some(tensor) = self.last_before(segment.end).filter(|tensor| tensor.start >= segment.start) {
            self.remove(tensor.start, 0);
        }
        for (_, index) in self.retired.extract_if(|[start, _], _| segment.contains(start)).collect::<Vec<_>>() {
            self.change(index, |tensor| tensor.record.flags &= !Record::PRIVATE);
            self.discard(index, false);
        }
    }

    fn last_before(&self, end: u64) -> Option<Record> {
        self.live.range(..end).next_back().map(|(_, live)| self.records[live.index as usize].record)
    }

    /// The live tensor that has `address`, in itself or in its redzone.
    pub fn owner(&self, address: u64) -> Option<Record> {
        self.last_before(address.saturating_add(1)).filter(|record| record.owns(address))
    }

    /// The same, with what else is known of it.
    pub fn owner_mut(&mut self, address: u64) -> Option<(Record, &mut Live)> {
        let (_, live) = self.live.range_mut(..=address).next_back()?;
        Some((self.records[live.index as usize].record, live)).filter(|(record, _)| record.owns(address))
    }
}
