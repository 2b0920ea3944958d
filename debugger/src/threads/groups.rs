//! Groups hundreds of thousands of GPU threads into a short list, by source position.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use super::fault::FaultCause;
use super::stack::shown_pc;
use crate::backend::{Gpu, GpuThread, Warp};
use crate::ids::{CodeAddr, DeviceId, GridId, Lane, LaneId};
use crate::symbols::{DebugLevel, InlineFrame, names, short_name};
use crate::text::file_name;

/// A function and a line, or a function and an offset where there are no lines.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SourcePosition {
    /// The innermost function's name.
    pub function: String,
    /// The line.
    pub line: Option<(PathBuf, u32)>,
    offset: Option<u64>,
}

impl SourcePosition {
    /// The position of an instruction, in the innermost function that is user code.
    pub fn of(gpu: &dyn Gpu, device: DeviceId, pc: CodeAddr) -> Self {
        let found = gpu.code_at(device, pc).and_then(|code| {
            let entry = code.function()?.range.start;
            let mut places = code.symbols.inline_frames(code.at);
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

impl std::fmt::Display for SourcePosition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let function = short_name(&self.function);
        match (&self.line, self.offset) {
            (Some((path, line)), _) => write!(f, "{function} {}:{line}", file_name(path)),
            (None, Some(offset)) => write!(f, "{function}+{offset:#x}"),
            (None, None) => f.write_str(&function),
        }
    }
}

/// The threads of one launch that are at one position.
#[derive(Debug, Clone)]
pub struct ThreadGroup {
    /// Their position.
    pub position: SourcePosition,
    /// How many threads there are.
    pub count: u64,
    /// The first of them.
    pub first: GpuThread,
}

/// The execution state of a thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ThreadState {
    /// It runs when its warp is next scheduled.
    Active,
    /// Other lanes of its warp have taken another branch, and run first.
    Divergent,
    /// It waits at a barrier.
    Waiting,
    /// It ran the instruction that raised an exception.
    Faulted,
    /// It has exited.
    Exited,
}

impl ThreadState {
    /// The state of one lane.
    pub fn of(gpu: &dyn Gpu, warp: &Warp, lane: Lane) -> Self {
        match () {
            () if !warp.valid.contains(lane) => Self::Exited,
            () if FaultCause::of(gpu, warp, lane).is_some() => Self::Faulted,
            () if awaits_own_lanes(gpu, warp, lane) => Self::Waiting,
            () if !warp.active.contains(lane) => Self::Divergent,
            () if gpu.awaited_barrier(warp, lane).is_some() => Self::Waiting,
            () => Self::Active,
        }
    }

    /// Its name in tables and messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Divergent => "divergent",
            Self::Waiting => "waiting",
            Self::Faulted => "faulted",
            Self::Exited => "exited",
        }
    }
}

/// Whether a lane waits at the `WARPSYNC` before a barrier, for divergent lanes of its own warp.
fn awaits_own_lanes(gpu: &dyn Gpu, warp: &Warp, lane: Lane) -> bool {
    let (pc, has_trapped) = (warp.pc(lane), warp.broken && warp.active.contains(lane));
    let is_split = warp.valid.iter().any(|other| warp.pc(other) != pc);
    is_split
        && !has_trapped
        && gpu.code_at(warp.id.device, pc).is_some_and(|code| code.symbols.cubin().syncs_for_barrier(code.at))
}

/// Finds the positions of lanes in user code. It caches its results by instruction.
pub struct Locator<'a> {
    gpu: &'a dyn Gpu,
    intrinsic: HashMap<(DeviceId, CodeAddr), bool>,
    positions: HashMap<(DeviceId, CodeAddr), Rc<SourcePosition>>,
}

impl<'a> Locator<'a> {
    /// A locator with empty caches.
    pub fn new(gpu: &'a dyn Gpu) -> Self {
        Self { gpu, intrinsic: HashMap::new(), positions: HashMap::new() }
    }

    fn is_intrinsic(&mut self, device: DeviceId, pc: CodeAddr) -> bool {
        *self.intrinsic.entry((device, pc)).or_insert_with(|| {
            let code = self.gpu.code_at(device, pc).filter(|code| code.symbols.debug_level() == DebugLevel::Full);
            code.is_some_and(|code| code.symbols.inline_frames(code.at).first().is_some_and(InlineFrame::is_intrinsic))
        })
    }

    /// A thread inside `atomicAdd` or a division routine is shown at the line that called it.
    fn user_pc(&mut self, warp: &Warp, lane: Lane) -> CodeAddr {
        let (device, pc) = (warp.id.device, shown_pc(self.gpu, warp, lane));
        if !self.is_intrinsic(device, pc) {
            return pc;
        }
        let returns = self.gpu.return_addresses(LaneId { warp: warp.id, lane }).unwrap_or_default();
        returns.into_iter().map(CodeAddr::previous).find(|call| !self.is_intrinsic(device, *call)).unwrap_or(pc)
    }

    /// The position of a lane.
    pub fn position(&mut self, warp: &Warp, lane: Lane) -> Rc<SourcePosition> {
        let (device, pc) = (warp.id.device, self.user_pc(warp, lane));
        self.positions.entry((device, pc)).or_insert_with(|| SourcePosition::of(self.gpu, device, pc).into()).clone()
    }
}

/// Every resident thread, grouped by launch and position, largest group first.
pub fn groups(gpu: &dyn Gpu) -> Vec<ThreadGroup> {
    let order = |thread: &GpuThread| (thread.lane.warp.device, thread.grid, thread.block, thread.thread);
    let mut by_pc: HashMap<(DeviceId, GridId, CodeAddr), (u64, GpuThread)> = HashMap::new();
    let mut locator = Locator::new(gpu);
    for warp in gpu.snapshot().warps.values() {
        for (lane, part) in warp.parts() {
            let (thread, pc) = (gpu.snapshot().thread(warp, lane), locator.user_pc(warp, lane));
            let (count, first) = by_pc.entry((warp.id.device, warp.grid, pc)).or_insert((0, thread));
            (*count, *first) = (*count + part.count(), std::cmp::min_by_key(*first, thread, order));
        }
    }
    let mut by_position: HashMap<_, ThreadGroup> = HashMap::new();
    for ((device, grid, pc), (count, first)) in by_pc {
        let position = SourcePosition::of(gpu, device, pc);
        let group =
            by_position.entry((device, grid, position.clone())).or_insert(ThreadGroup { position, count: 0, first });
        (group.count, group.first) = (group.count + count, std::cmp::min_by_key(group.first, first, order));
    }
    let mut groups: Vec<_> = by_position.into_values().collect();
    groups.sort_by_key(|group| (std::cmp::Reverse(group.count), order(&group.first)));
    groups
}

/// The thread to focus when there is no other reason to choose one: one that the others may be waiting for.
pub(crate) fn default_focus(gpu: &dyn Gpu) -> Option<GpuThread> {
    let lanes = gpu.snapshot().warps.values().flat_map(|warp| warp.parts().map(move |(lane, _)| (warp, lane)));
    let (warp, lane) = lanes.min_by_key(|(warp, lane)| {
        let code = gpu.code_at(warp.id.device, warp.pc(*lane));
        let spins = code.is_some_and(|code| code.symbols.in_yielding_loop(code.at));
        (!spins, gpu.awaited_barrier(warp, *lane).is_some(), !warp.active.contains(*lane), warp.order())
    })?;
    Some(gpu.snapshot().thread(warp, lane))
}
