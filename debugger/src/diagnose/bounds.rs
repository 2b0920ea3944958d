//! Checks an access to global memory against the allocations, and finds the one that it was meant for.

use std::ops::Range;

use cudap_agent::shared::{Kind, Record, State};

use crate::backend::live::LiveGpu;
use crate::backend::{Gpu, GpuThread, Heap, Mapping, PAGE, Records};
use crate::ids::Space;
use crate::inspect::parameter_bytes;
use crate::symbols::names;

/// Unrecorded memory this close before an allocation is assumed to be unallocated. The driver aligns to twice as much.
const JUST_BEFORE: u64 = 256;
/// An unallocated address further than this from an allocation is not attributed to that allocation.
const MAX_OVERRUN: u64 = 64 << 20;

/// An access this close after a tensor that the kernel was given is an overrun of that, also if it is in a freed one.
const NEAR_OVERRUN: u64 = 1 << 20;

/// What an access was meant for.
#[derive(Debug, Clone)]
pub enum IntendedObject {
    /// An allocation, which may have been freed.
    Allocation(Record),
    /// A variable. Without a name, it is a thread's stack frame or all of a block's shared memory.
    Variable {
        /// Its name.
        name: Option<String>,
        /// Its address space.
        space: Space,
        /// Its addresses.
        range: Range<u64>,
        /// Whether it is dynamic shared memory, whose size the launch gave.
        is_dynamic: bool,
    },
    /// It is not known.
    Nothing,
}

/// The result of checking an access.
#[derive(Debug)]
pub enum AccessVerdict {
    /// It is valid, and so is any other access in this range.
    Known(Range<u64>),
    /// It is to memory whose bounds cudap cannot know, but which includes at least this range.
    Unknown(Range<u64>),
    /// It is invalid.
    Wrong(IntendedObject),
}

/// Whether the record's pages hold only allocations that have records.
fn owns_pages(record: &Record) -> bool {
    matches!(record.kind, Kind::Device | Kind::Pooled) && record.state != State::Released
}

fn pages(record: &Record) -> Range<u64> {
    let whole = record.start..record.start.saturating_add(record.extent);
    if owns_pages(record) { whole.start / PAGE * PAGE..whole.end.next_multiple_of(PAGE) } else { whole }
}

/// The launch's parameters as 64-bit words, which include its pointers.
fn parameter_words(gpu: &dyn Gpu, thread: &GpuThread) -> Vec<u64> {
    let parameters = parameter_bytes(gpu, thread);
    parameters.iter().flat_map(|(_, bytes)| bytes.as_chunks().0).map(|word| u64::from_le_bytes(*word)).collect()
}

/// The allocation next to `address` that the access was most likely meant for: one that was passed to the kernel, or
/// else the nearer one. An index is more often too large than negative.
fn intended_allocation(gpu: &dyn Gpu, thread: &GpuThread, records: &Records, address: u64) -> IntendedObject {
    let (before, after) = records.around(address);
    let given = parameter_words(gpu, thread);
    let is_there = |record: &&Record| record.state != State::Released;
    let distance = |it: &Record| if it.start > address { it.start - address } else { address.saturating_sub(it.end()) };
    let rank = |it: &&Record| {
        let is_given = given.iter().any(|word| (it.start..=it.end()).contains(word));
        (!is_given, distance(it).saturating_mul(if it.start > address { 16 } else { 1 }))
    };
    let near = before.iter().rev().find(is_there).into_iter().chain(after.iter().find(is_there));
    match near.filter(|it| distance(it) < MAX_OVERRUN).min_by_key(rank).zip(gpu.heap()) {
        Some((record, heap)) if record.has(Record::SEGMENT) => {
            intended_allocation(gpu, thread, &heap.tensors_for(Some((gpu, thread))), address)
        }
        found => found.map_or(IntendedObject::Nothing, |(record, _)| IntendedObject::Allocation(*record)),
    }
}

/// Checks an access to a segment of a caching allocator. The tensors in the GPU's table are those that a running kernel may use.
fn judge_in_segment(gpu: &dyn Gpu, heap: &Heap, thread: &GpuThread, access: Range<u64>) -> AccessVerdict {
    let has_all = |it: &Record| it.has(Record::LISTED) && it.start <= access.start && access.end <= it.end();
    if let Some(tensor) = heap.tensors().iter().find(|tensor| has_all(&tensor.record)) {
        return AccessVerdict::Known(tensor.record.range());
    }
    let (tensors, given, address) = (heap.tensors_for(Some((gpu, thread))), parameter_words(gpu, thread), access.start);
    let is_given = |it: &&Record| given.iter().any(|word| it.range().contains(word));
    let overrun = tensors.around(address).0.iter().rev().find(is_given).filter(|it| address < it.end() + NEAR_OVERRUN);
    let inside = tensors.owner(address).filter(|it| address < it.end());
    let target = match overrun.or(inside) {
        // An underrun ends in the redzone of the tensor before.
        Some(record)
            if address < record.end()
                || tensors
                    .around(address)
                    .1
                    .first()
                    .filter(is_given)
                    .is_none_or(|next| (next.start - address) * 16 > address - record.end()) =>
        {
            IntendedObject::Allocation(*record)
        }
        _ => intended_allocation(gpu, thread, &tensors, address),
    };
    AccessVerdict::Wrong(match target {
        // It was live when its graph was captured.
        IntendedObject::Allocation(record) if !record.has(Record::LISTED) && record.free_stack != 0 => {
            IntendedObject::Allocation(Record { state: State::Quarantined, ..record })
        }
        other => other,
    })
}

/// The variable that contains `address`, among those of the program's modules.
fn variable(gpu: &dyn Gpu, address: u64) -> Option<(String, Range<u64>)> {
    let modules = gpu.modules().values().filter(|module| !module.is_driver);
    let mut variables = modules.filter_map(|module| module.symbols(gpu).ok()).flat_map(|it| it.cubin().variables());
    variables.find(|(name, range)| range.contains(&address) && !name.starts_with("__cudap"))
}

/// Whether `pointer` is where a program would put it to index one of several tiles, at `address`, as a part of their whole array.
fn is_biased_for_tile(records: &Records, pointer: u64, address: u64) -> bool {
    let Some(tile) = records.owner(address).filter(|it| it.start > pointer && address < it.end()) else { return false };
    let is_alike =
        |it: &Record| it.start != tile.start && (it.allocation_stack, it.size) == (tile.allocation_stack, tile.size);
    !tile.has(Record::SEGMENT)
        && (tile.start - pointer).is_multiple_of(tile.size)
        && records.by_address.iter().any(is_alike)
}

/// The allocation that starts at `origin`, if an access that comes from there has to stay inside it and does not.
fn left_allocation(gpu: &dyn Gpu, heap: &Heap, thread: &GpuThread, access: &Range<u64>, origin: u64) -> Option<Record> {
    let owner = |address| heap.owner(address, Some((gpu, thread))).filter(|it| it.is_usable() && address < it.end());
    // An array may be mapped or registered in parts, and the start of one allocation may be the end of another.
    let is_whole =
        |it: &Record| !matches!(it.kind, Kind::Mapped | Kind::Registered) && owner(origin.wrapping_sub(1)).is_none();
    let is_left = |it: &Record| access.start < it.start || access.end > it.end();
    owner(origin).filter(|it| is_whole(it) && is_left(it) && !is_biased_for_tile(&heap.records(), origin, access.start))
}

/// Checks an access by `thread` to this range of global memory. `origin` is the pointer that it comes from, if that is known.
pub fn judge(gpu: &LiveGpu, heap: &Heap, thread: &GpuThread, access: Range<u64>, origin: Option<u64>) -> AccessVerdict {
    let left = origin.and_then(|origin| left_allocation(gpu, heap, thread, &access, origin));
    match (judge_by_address(gpu, heap, thread, access), left) {
        (AccessVerdict::Known(_) | AccessVerdict::Wrong(IntendedObject::Allocation(_)), Some(record)) => {
            AccessVerdict::Wrong(IntendedObject::Allocation(record))
        }
        (verdict, _) => verdict,
    }
}

fn judge_by_address(gpu: &LiveGpu, heap: &Heap, thread: &GpuThread, access: Range<u64>) -> AccessVerdict {
    let (records, address, device) = (heap.records(), access.start, thread.lane.warp.device);
    let (before, after) = records.around(address);
    let owner = records.owner(address);
    if let Some(segment) = owner.filter(|record| record.has(Record::SEGMENT) && record.state != State::Released) {
        let is_whole = heap.missed() > 0 && segment.is_usable();
        return if is_whole {
            AccessVerdict::Unknown(segment.range())
        } else {
            judge_in_segment(gpu, heap, thread, access)
        };
    }
    if let Some(record) = owner.filter(|record| record.state != State::Released) {
        // A bulk copy may continue into the next mapping.
        let joins = |end: u64, next: &Record| record.kind == Kind::Mapped && next.start == end && next.is_usable();
        let end =
            after.iter().try_fold(record.end(), |end, next| if joins(end, next) { Ok(next.end()) } else { Err(end) });
        return match end.unwrap_or_else(|end| end) {
            end if record.is_usable() && access.end <= end => AccessVerdict::Known(record.start..end),
            _ if address < record.end() => AccessVerdict::Wrong(IntendedObject::Allocation(*record)),
            _ => AccessVerdict::Wrong(intended_allocation(gpu, thread, &records, address)),
        };
    }
    match variable(gpu, address) {
        Some((_, range)) if access.end <= range.end => return AccessVerdict::Known(range),
        Some((name, range)) => {
            let name = Some(names::unqualified(&name));
            return AccessVerdict::Wrong(IntendedObject::Variable {
                name,
                space: Space::Global,
                range,
                is_dynamic: false,
            });
        }
        None => {}
    }
    let is_there = |record: &&Record| record.state != State::Released;
    let (below, above) = (before.iter().rev().find(is_there), after.iter().find(is_there));
    let floor = below.map_or(0, |record| pages(record).end);
    let ceiling = above.map_or(u64::MAX, |record| match record.kind {
        Kind::Registered | Kind::Mapped => record.start,
        _ => pages(record).start.min(record.start - JUST_BEFORE),
    });
    let is_accessible = match gpu.mapping(device, address) {
        _ if heap.is_agents(address) => false,
        Mapping::Host => heap.reaches_host(),
        mapping => mapping != Mapping::Unmapped,
    };
    match owner {
        _ if is_accessible && ((floor..ceiling).contains(&address) || heap.missed() > 0) => {
            let page = address / PAGE * PAGE;
            let all = gpu.readable_around(device, address).unwrap_or(page..page + PAGE);
            AccessVerdict::Unknown(all.start.max(floor).min(address)..all.end.min(ceiling).max(access.end))
        }
        Some(gone) if address < gone.end() => AccessVerdict::Wrong(IntendedObject::Allocation(*gone)),
        _ => AccessVerdict::Wrong(intended_allocation(gpu, thread, &records, address)),
    }
}
