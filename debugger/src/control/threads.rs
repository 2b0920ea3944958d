//! Hundreds of thousands of GPU threads, as a short list.

use std::collections::HashMap;
use std::path::PathBuf;

use super::stack::shown_pc;
use crate::ids::{CodeAddr, DeviceId, GridId, Lane, LaneMask};
use crate::symbols::{DebugLevel, Place, names};
use crate::target::{Gpu, GpuThread, Warp};
use crate::text::file_name;

/// A function and a line, or a function and an offset where there are no lines.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Position {
    /// The innermost function's name.
    pub function: String,
    /// The line.
    pub line: Option<(PathBuf, u32)>,
    offset: Option<u64>,
}

impl Position {
    /// The position of an instruction, in the innermost function that is the user's.
    pub fn of(gpu: &dyn Gpu, device: DeviceId, pc: CodeAddr) -> Self {
        let found = gpu.code_at(device, pc).and_then(|code| {
            let entry = code.symbols.cubin().function_at(code.at)?.range.start;
            let mut places = code.symbols.places(code.at);
            let place = places.remove(places.iter().rposition(|place| !place.is_intrinsic()).unwrap_or(0));
            let line = place.source.map(|source| (source.file.path.clone(), source.line));
            Some(Self {
                function: names::qualified(&place.function),
                offset: line.is_none().then(|| code.at.0 - entry.0),
                line,
            })
        });
        found.unwrap_or_else(|| Self { function: pc.to_string(), line: None, offset: None })
    }
}

impl std::fmt::Display for Position {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.line, self.offset) {
            (Some((path, line)), _) => write!(f, "{} {}:{line}", self.function, file_name(path)),
            (None, Some(offset)) => write!(f, "{}+{offset:#x}", self.function),
            (None, None) => f.write_str(&self.function),
        }
    }
}

/// The threads of one launch that are at one position.
#[derive(Debug, Clone)]
pub struct Group {
    /// Where they are.
    pub position: Position,
    /// How many they are.
    pub count: u64,
    /// The first of them.
    pub first: GpuThread,
}

/// A warp's lanes, divided so that those of each part are at one instruction and in one state.
fn parts(warp: &Warp) -> impl Iterator<Item = (Lane, LaneMask)> {
    let mut rest = warp.valid;
    std::iter::from_fn(move || {
        let first = rest.iter().next()?;
        let state = |lane| (warp.pc(lane), warp.active.contains(lane), warp.in_driver.contains(lane));
        let part =
            LaneMask(rest.iter().filter(|lane| state(*lane) == state(first)).fold(0, |mask, lane| mask | 1 << lane.0));
        rest.0 &= !part.0;
        Some((first, part))
    })
}

/// Every resident thread, grouped by launch and position, largest group first.
pub fn groups(gpu: &dyn Gpu) -> Vec<Group> {
    let order = |thread: &GpuThread| (thread.lane.warp.device, thread.grid, thread.block, thread.thread);
    let mut by_pc: HashMap<(DeviceId, GridId, CodeAddr), (u64, GpuThread)> = HashMap::new();
    let mut verdicts = HashMap::new();
    let mut in_intrinsic = |device, pc| {
        *verdicts.entry((device, pc)).or_insert_with(|| {
            let code = gpu.code_at(device, pc).filter(|code| code.symbols.debug_level() == DebugLevel::Full);
            code.is_some_and(|code| code.symbols.places(code.at).first().is_some_and(Place::is_intrinsic))
        })
    };
    for warp in gpu.snapshot().warps.values() {
        for (lane, part) in parts(warp) {
            let (thread, mut pc) = (gpu.snapshot().thread(warp, lane), shown_pc(gpu, warp, lane));
            // A thread inside `atomicAdd` or a division routine is, to the user, at the line that called it.
            if in_intrinsic(warp.id.device, pc) {
                let mut calls =
                    gpu.return_addresses(thread.lane).unwrap_or_default().into_iter().map(CodeAddr::previous);
                pc = calls.find(|call| !in_intrinsic(warp.id.device, *call)).unwrap_or(pc);
            }
            let (count, first) = by_pc.entry((warp.id.device, warp.grid, pc)).or_insert((0, thread));
            (*count, *first) = (*count + part.count(), std::cmp::min_by_key(*first, thread, order));
        }
    }
    let mut by_position: HashMap<_, Group> = HashMap::new();
    for ((device, grid, pc), (count, first)) in by_pc {
        let position = Position::of(gpu, device, pc);
        let group = by_position.entry((device, grid, position.clone())).or_insert(Group { position, count: 0, first });
        (group.count, group.first) = (group.count + count, std::cmp::min_by_key(group.first, first, order));
    }
    let mut groups: Vec<_> = by_position.into_values().collect();
    groups.sort_by_key(|group| (std::cmp::Reverse(group.count), order(&group.first)));
    groups
}

/// The thread to show when nothing singles one out: one that the others may be waiting for.
pub(super) fn most_telling(gpu: &dyn Gpu) -> Option<GpuThread> {
    let lanes = gpu.snapshot().warps.values().flat_map(|warp| parts(warp).map(move |(lane, _)| (warp, lane)));
    let (warp, lane) = lanes.min_by_key(|(warp, lane)| {
        let code = gpu.code_at(warp.id.device, warp.pc(*lane));
        let spins = code.is_some_and(|code| code.symbols.in_waiting_loop(code.at));
        (!spins, gpu.awaited_barrier(warp, *lane).is_some(), !warp.active.contains(*lane), warp.order())
    })?;
    Some(gpu.snapshot().thread(warp, lane))
}
