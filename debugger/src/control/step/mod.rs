//! Taking a step: one resume at a time, so that the user can always pause between two.

mod gather;
mod host;
mod library_calls;
mod plan;
mod scope;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Instant;

pub(super) use host::{HostStep, Outcome};
pub use plan::StepKind;

use super::hits::PendingHit;
use super::stop::{Focus, Reason, Stop};
use crate::backend::live::{self, LiveGpu};
use crate::backend::{Code, Gpu, GpuError, GpuThread, Warp};
use crate::breakpoints::Breakpoints;
use crate::ids::{BreakpointId, CodeAddr, INSTRUCTION, ImageAddr, LaneId, WarpId};
use crate::image::Flow;
use crate::symbols::InlineFrame;
use crate::threads::{Fault, is_in_injected_routine, shown_pc};
use gather::Gather;
use plan::{Plan, StartLine, StopRole};
use scope::{BlockState, StepScope};

/// Which warps move in a step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum StepUnit {
    /// The focused warp, and others only as far as a barrier needs.
    #[default]
    Warp,
    /// The focused warp, and then the rest of its block.
    Block,
}

/// What a step needs next.
pub(super) enum Progress {
    /// Call [`Step::advance`] again.
    Going,
    /// Resume the whole program, and call [`Step::on_suspend`] when the GPU stops.
    NeedsProcess,
    /// It has ended here.
    Stopped(Box<Stop>),
    /// The thread has ended, or has no line left to stop at.
    ThreadEnds,
}

/// A step under way.
pub(super) struct Step {
    pub thread: GpuThread,
    pub began: Instant,
    /// The user's breakpoints that other threads have run through meanwhile.
    pub passed: BTreeSet<BreakpointId>,
    /// The breakpoints that other threads have hit, and may still be at.
    pub pending_hits: Vec<PendingHit>,
    /// When the thread was last seen to return from a recursive call, or else when the step began.
    last_progress: Instant,
    start_line: StartLine,
    plan: Plan,
    scope: StepScope,
    /// A breakpoint at the thread's PC that it has yet to trap on. That trap is not a new hit.
    expected_trap: Option<CodeAddr>,
    moved: Vec<WarpId>,
    /// For a step of the whole block.
    gather: Option<Gather>,
}

/// The instruction on which a thread will trap as soon as it runs, if a breakpoint is there.
pub(super) fn expected_trap(gpu: &LiveGpu, thread: &GpuThread) -> Option<CodeAddr> {
    let (warp, thread) = gpu.snapshot().find(thread)?;
    let has_trapped = gpu.has_trapped(warp.id) && warp.active.contains(thread.lane.lane);
    (!has_trapped).then(|| warp.pc(thread.lane.lane))
}

fn call_stack(gpu: &dyn Gpu, warp: &Warp, thread: &GpuThread) -> Result<Vec<CodeAddr>, GpuError> {
    Ok([warp.pc(thread.lane.lane)].into_iter().chain(gpu.return_addresses(thread.lane)?).collect())
}

impl Step {
    /// Plans a step of the focused thread, or gives the new focus if the step needs nothing to run.
    pub fn begin(
        gpu: &LiveGpu,
        focus: Focus,
        kind: StepKind,
        by_instruction: bool,
        unit: StepUnit,
        shows_libraries: bool,
    ) -> Result<Result<Self, Focus>, GpuError> {
        let view: &dyn Gpu = gpu;
        let (warp, thread) = view.snapshot().find(&focus.thread).ok_or(GpuError::NoThread)?;
        let (device, stack) = (warp.id.device, call_stack(view, warp, &thread)?);
        let shown = shown_pc(view, warp, thread.lane.lane);

        // The frame to step is the innermost that has a line.
        let places_at =
            |pc| view.code_at(device, pc).map(|code| code.symbols.inline_frames(code.at)).unwrap_or_default();
        let frames = [shown].into_iter().chain(stack[1..].iter().map(|pc| pc.previous())).map(places_at);
        // Inside an access check, that is the user's innermost frame, as in the stack that is shown.
        let in_check = is_in_injected_routine(view, warp, thread.lane.lane);
        let own = |mut places: Vec<InlineFrame>| {
            while places.pop_if(|place| in_check && place.is_intrinsic()).is_some() {}
            places
        };
        let mut frames = frames.map(own).enumerate().skip(in_check.into());
        let lined = frames.find(|(_, places)| places.last().is_some_and(|place| place.source.is_some()));
        let lined = lined.filter(|_| !by_instruction || kind == StepKind::Out);
        let by_instruction = lined.is_none();
        let (level, mut places) = lined.unwrap_or_else(|| (in_check.into(), places_at(shown)));
        let all_places = places.clone();
        places.truncate(focus.depth.filter(|_| level == 0).map_or(usize::MAX, |depth| depth + 1));
        let (shown_depth, skips_callees) =
            (places.len(), !shows_libraries && !by_instruction && places.last().is_some_and(InlineFrame::is_users));
        // Out of a lambda in a library's kernel, there is no line of the user's to go on to.
        let has_own_caller = || {
            let outer = stack[1..].iter().skip(level).flat_map(|pc| places_at(pc.previous()));
            places.iter().rev().skip(1).cloned().chain(outer).any(|place| place.is_users())
        };
        let skips_callers = skips_callees && has_own_caller();
        // Out of a function with no lines means to the line that called it.
        let leaves_own = kind == StepKind::Out && !in_check;
        let callers = (stack.len() - 1).saturating_sub(if leaves_own { 0 } else { level });
        let places = if leaves_own && level > 0 { places_at(shown) } else { places };
        let is_point = |code: &Code| code.symbols.is_at_point(code.at) && code.symbols.is_site_stop(code.at);
        let point = view.code_at(device, shown).filter(|code| !by_instruction && is_point(code)).map(|code| code.at);
        let start_line =
            StartLine { kind, by_instruction, callers, places, pc: shown, point, skips_callees, skips_callers };
        let callee = start_line.callee(&all_places, shown_depth).filter(|_| kind == StepKind::Into && !by_instruction);
        if callee.is_some() {
            return Ok(Err(Focus { thread, depth: callee }));
        }
        let plan = Plan::new(view, device, &start_line, &stack);
        let (began, expected_trap) = (Instant::now(), expected_trap(gpu, &thread));
        let gather = (unit == StepUnit::Block).then(|| Gather::new(plan.clone(), start_line.pc));
        let (passed, pending_hits, moved) = Default::default();
        Ok(Ok(Self {
            thread,
            began,
            last_progress: began,
            passed,
            pending_hits,
            start_line,
            plan,
            scope: StepScope::Warp,
            expected_trap,
            moved,
            gather,
        }))
    }

    /// Whether the whole program has been resumed for it.
    pub(crate) fn resumes_process(&self) -> bool {
        self.scope == StepScope::Process
    }

    /// Whether its last resume has let this warp run.
    pub fn has_moved(&self, warp: WarpId) -> bool {
        self.resumes_process() || self.moved.contains(&warp)
    }

    /// The instructions to stop at while the focused warp runs: the user's and the plan's.
    pub fn sites(&self, breakpoints: &Breakpoints) -> live::Breakpoints {
        let (device, mut sites) = (self.thread.lane.warp.device, breakpoints.sites());
        sites.extend(self.plan.goals.iter().map(|goal| ((device, goal.pc), goal.module)));
        sites
    }

    /// Runs one resume, of at most a third of a second.
    pub fn advance(&mut self, gpu: &mut LiveGpu, breakpoints: &Breakpoints) -> Result<Progress, GpuError> {
        if self.gather.as_ref().is_some_and(Gather::has_begun) {
            return self.gather_block(gpu, breakpoints);
        }
        let view: &dyn Gpu = gpu;
        let Some((warp, thread)) = view.snapshot().find(&self.thread).filter(|_| !self.plan.goals.is_empty()) else {
            return Ok(Progress::ThreadEnds);
        };
        self.thread = thread;
        if warp.active.contains(thread.lane.lane) && self.reached(view, warp)? == Some(StopRole::Indirect) {
            return self.run_instruction(gpu, breakpoints, thread.lane);
        }
        let block = BlockState { gpu: view, warp, plan: &self.plan, start: None };
        let warps_to_run;
        (self.scope, warps_to_run) = block.next(self.scope, &self.moved, self.last_progress.elapsed());
        let (device, mut sites) = (warp.id.device, self.sites(breakpoints));
        let barriers = self.plan.barriers.iter().map(|(pc, module)| ((device, *pc), *module));
        let likeliest = match self.scope {
            StepScope::Process => return Ok(Progress::NeedsProcess),
            StepScope::ToBarrier(barrier) => {
                sites = self.unreported(breakpoints);
                sites.extend(barriers.filter(|((_, pc), _)| *pc == barrier));
                barrier
            }
            StepScope::PastBarrier(barrier) => {
                sites.extend(
                    barriers.filter(|((_, pc), _)| *pc == barrier).map(|(_, id)| ((device, barrier.next()), id)),
                );
                barrier.next()
            }
            StepScope::Warp if block.has_barrier() => {
                sites.extend(barriers);
                self.plan.barriers[0].0
            }
            StepScope::Warp | StepScope::Block(_) => self.plan.goals[0].pc,
        };
        // A cluster barrier cannot complete while only these warps run, and the driver would wait for ever.
        sites.extend(self.plan.cluster_barriers.iter().map(|(pc, module)| ((device, *pc), *module)));
        let until = target(view, &warps_to_run, likeliest);
        if breakpoints.at(device, until).is_none() {
            sites.remove(&(device, until));
        }
        if let Some((_, error)) =
            gpu.plant(&sites).into_iter().find(|((_, pc), _)| breakpoints.at(device, *pc).is_none())
        {
            return Err(error);
        }
        // The driver refuses a set whose first warp waits at a barrier. The others can pass without that one.
        for first in 0..warps_to_run.len() {
            if gpu.run_warps(&warps_to_run[first..], until)? {
                self.moved = warps_to_run[first..].into();
                return self.on_suspend(gpu, breakpoints);
            }
            let refused = &gpu.snapshot().warps[&warps_to_run[first]];
            if let Some(leader) = needs_single_step(gpu, refused) {
                return self.run_instruction(gpu, breakpoints, leader);
            }
            if refused.id == thread.lane.warp {
                break;
            }
        }
        self.scope = StepScope::Process;
        Ok(Progress::NeedsProcess)
    }

    /// The user's breakpoints for the rest of the block. An unconditional one is left out after its first hit.
    fn unreported(&self, breakpoints: &Breakpoints) -> live::Breakpoints {
        let mut sites = breakpoints.sites();
        let is_new = |ids: &[BreakpointId]| {
            !ids.iter().all(|id| breakpoints.is_plain(*id) && self.pending_hits.iter().any(|hit| hit.verdict.id == *id))
        };
        sites.retain(|(device, pc), _| breakpoints.at(*device, *pc).is_some_and(|hit| is_new(&hit.ids)));
        sites
    }

    fn run_instruction(
        &mut self,
        gpu: &mut LiveGpu,
        breakpoints: &Breakpoints,
        thread: LaneId,
    ) -> Result<Progress, GpuError> {
        gpu.plant(&live::Breakpoints::new());
        gpu.step_instruction(thread)?;
        self.moved = vec![thread.warp];
        self.on_suspend(gpu, breakpoints)
    }

    /// What it means that the thread is where it is, if it is at a goal.
    fn reached(&self, gpu: &dyn Gpu, warp: &Warp) -> Result<Option<StopRole>, GpuError> {
        let lane = self.thread.lane.lane;
        let mut here = self.plan.goals.iter().filter(|goal| goal.pc == warp.pc(lane)).peekable();
        if here.peek().is_none() || gpu.awaited_barrier(warp, lane).is_some() || warp.in_driver.contains(lane) {
            return Ok(None);
        }
        let callers = gpu.return_addresses(self.thread.lane)?.len();
        Ok(here.find(|goal| goal.callers.is_none_or(|own| own == callers)).map(|goal| goal.role))
    }

    /// The first warp to reach a goal stops them all. It has passed the barrier, so the warps just past the barrier are
    /// no longer blocked, though their state looks the same.
    fn note_release(&self, gpu: &mut LiveGpu) {
        let (StepScope::Block(barrier) | StepScope::PastBarrier(barrier), Some((warp, _))) =
            (self.scope, gpu.snapshot().find(&self.thread))
        else {
            return;
        };
        let block = || gpu.snapshot().block_of(warp);
        let is_goal =
            |pc| self.plan.has_goal(pc) || self.scope == StepScope::PastBarrier(barrier) && pc == barrier.next();
        if block().any(|other| self.moved.contains(&other.id) && other.at_breakpoint && is_goal(other.active_pc())) {
            let past: Vec<_> = block()
                .filter(|other| (gpu as &dyn Gpu).awaited_barrier(other, other.leader()) == Some(barrier))
                .map(|other| other.id)
                .collect();
            gpu.mark_released(&past);
        }
    }

    /// Inspects the GPU after it has run for this step.
    pub(crate) fn on_suspend(&mut self, gpu: &mut LiveGpu, breakpoints: &Breakpoints) -> Result<Progress, GpuError> {
        self.note_release(gpu);
        let view: &dyn Gpu = gpu;
        let whole_process = self.resumes_process();
        let ran = || view.snapshot().warps.values().filter(|warp| whole_process || self.moved.contains(&warp.id));
        if let Some(fault) = Fault::find(view, ran()) {
            return Ok(Progress::Stopped(Stop::for_fault(view, fault).into()));
        }
        let Some((warp, thread)) = view.snapshot().find(&self.thread) else { return Ok(Progress::ThreadEnds) };
        let (lane, pc) = (thread.lane.lane, warp.pc(thread.lane.lane));
        let trapped = warp.broken && warp.active.contains(lane) && ran().any(|other| other.id == warp.id);
        let mut own = PendingHit::of(gpu, breakpoints, [warp].into_iter().filter(|_| trapped));
        let was_expected = self.expected_trap.take_if(|expected_trap| trapped || *expected_trap != pc) == Some(pc);
        let hit = PendingHit::stop(&own, thread).filter(|_| !was_expected);
        own.retain(|hit| !hit.verdict.lanes.contains(lane));
        self.pending_hits.extend(own);
        let others = ran().filter(|other| other.broken && !(trapped && other.id == warp.id));
        if whole_process {
            // Evaluating a whole GPU takes seconds, in which a step could not be paused.
            let hits = others.filter_map(|other| breakpoints.at(other.id.device, other.active_pc()));
            self.passed.extend(hits.flat_map(|hit| &hit.ids));
        } else {
            self.pending_hits.extend(PendingHit::of(gpu, breakpoints, others));
        }
        self.thread = thread;

        let mut role = if hit.is_none() { self.reached(view, warp)? } else { None };
        let in_deeper_call =
            trapped && !was_expected && self.plan.has_goal(pc) && self.start_line.kind != StepKind::Into;
        if hit.is_none() && role.is_none() && in_deeper_call {
            self.last_progress = Instant::now();
        } else if hit.is_none() && role.is_none() && !matches!(self.scope, StepScope::ToBarrier(_)) {
            // Goals that the thread has left behind would only catch other lanes, once for each turn of their loop.
            self.plan = Plan::new(view, warp.id.device, &self.start_line, &call_stack(view, warp, &thread)?);
            role = self.reached(view, warp)?;
        }
        let stop = match (hit, role) {
            (Some(hit), _) => hit,
            (None, Some(StopRole::Done(depth))) => Stop::new(Reason::Step, Some(Focus { thread, depth }), "Step"),
            (None, _) => return Ok(Progress::Going),
        };
        Ok(match self.gather.as_mut().filter(|_| !whole_process) {
            Some(gather) => gather.begin(stop),
            None => Progress::Stopped(stop.into()),
        })
    }
}

/// The instruction to resume `movers` until, when they are likeliest to stop at `likeliest`.
///
/// Lanes that are at the target would trap there for ever, and the driver takes lanes just past it to have hit it. An
/// ordinary breakpoint has neither problem. So in those cases one is used, and the target is the section's padding.
fn target(gpu: &dyn Gpu, warps_to_run: &[WarpId], likeliest: CodeAddr) -> CodeAddr {
    let warps = warps_to_run.iter().filter_map(|id| gpu.snapshot().warps.get(id));
    let mut pcs = warps.flat_map(|warp| warp.valid.iter().map(|lane| warp.pc(lane)));
    let padding = || {
        let code = gpu.code_at(warps_to_run.first()?.device, likeliest)?;
        let size = code.symbols.cubin().code(code.at.section()).len() as u64;
        code.module.address(ImageAddr::new(code.at.section(), size.checked_sub(INSTRUCTION)?))
    };
    pcs.any(|pc| pc == likeliest || pc == likeliest.next()).then(padding).flatten().unwrap_or(likeliest)
}

/// The thread to step by one instruction, if that gets a refused warp going. A warp whose barrier completed while it
/// was suspended counts as waiting until it has run.
fn needs_single_step(gpu: &dyn Gpu, refused: &Warp) -> Option<LaneId> {
    let can_run = refused.released && gpu.flow_at(refused.id.device, refused.active_pc()) == Some(Flow::Next);
    can_run.then(|| refused.leader_id())
}
