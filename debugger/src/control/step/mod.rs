//! Taking a step: one resume at a time, so that the user can always pause between two.
//!
//! Only the focused warp moves. Its block joins in where there is a barrier, and the whole program only if the
//! thread turns out to wait for something beyond that.

mod plan;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

pub use plan::StepKind;

use super::fault::Fault;
use super::stack::shown_pc;
use super::stop::{Focus, Reason, Stop};
use crate::breakpoints::Breakpoints;
use crate::ids::{BreakpointId, CodeAddr, INSTRUCTION, ImageAddr, ModuleId, WarpId};
use crate::image::Flow;
use crate::target::live::{self, LiveGpu};
use crate::target::{Gpu, GpuError, GpuThread, Warp};
use plan::{Meaning, Origin, Plan};

/// How long a thread may spin in a loop that gives way to others before they are let run.
const WAITING: Duration = Duration::from_millis(500);
/// The same for any other code, which may be waiting in a way that cannot be seen.
const COMPUTING: Duration = Duration::from_secs(10);

/// Who moves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// The focused warp.
    Warp,
    /// The rest of its block, up to the barrier at which the focused warp stands.
    Gather(CodeAddr, ModuleId),
    /// The whole block.
    Block,
    /// Everything, the host too.
    Program,
}

/// How a step stands.
pub(super) enum Progress {
    /// Call [`Step::advance`] again.
    Going,
    /// Resume the whole program, and call [`Step::judge`] when the GPU stops.
    NeedsEveryone,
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
    origin: Origin,
    plan: Plan,
    reach: Reach,
    /// A breakpoint under the thread that it has yet to trap on. That trap is not an arrival.
    owed: Option<CodeAddr>,
    moved: Vec<WarpId>,
}

/// The instruction on which a thread will trap as soon as it runs, if a breakpoint is there.
pub(super) fn owed_trap(gpu: &LiveGpu, thread: &GpuThread) -> Option<CodeAddr> {
    let (warp, thread) = gpu.snapshot().find(thread)?;
    let paid = gpu.has_trapped(warp.id) && warp.active.contains(thread.lane.lane);
    (!paid).then(|| warp.pc(thread.lane.lane))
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
    ) -> Result<Result<Self, Focus>, GpuError> {
        let view: &dyn Gpu = gpu;
        let (warp, thread) = view.snapshot().find(&focus.thread).ok_or(GpuError::NoThread)?;
        let (device, stack) = (warp.id.device, call_stack(view, warp, &thread)?);
        let shown = shown_pc(view, warp, thread.lane.lane);

        // The frame to step is the innermost that has a line.
        let places_at = |pc| view.code_at(device, pc).map(|code| code.symbols.places(code.at)).unwrap_or_default();
        let frames = [shown].into_iter().chain(stack[1..].iter().map(|pc| pc.previous())).map(places_at);
        let lined = frames.enumerate().find(|(_, places)| places.last().is_some_and(|place| place.source.is_some()));
        let lined = lined.filter(|_| !by_instruction || kind == StepKind::Out);
        let by_instruction = lined.is_none();
        let (level, mut places) = lined.unwrap_or_else(|| (0, places_at(shown)));
        if let Some(depth) = focus.depth.filter(|_| level == 0) {
            if kind == StepKind::Into
                && !by_instruction
                && places.get(depth + 1).is_some_and(|callee| !callee.is_intrinsic())
            {
                return Ok(Err(Focus { thread, depth: Some(depth + 1) }));
            }
            places.truncate(depth + 1);
        }
        // Out of a function with no lines means to the line that called it.
        let callers = stack.len() - 1 - if kind == StepKind::Out { 0 } else { level };
        let places = if kind == StepKind::Out && level > 0 { places_at(shown) } else { places };
        let origin = Origin { kind, by_instruction, callers, places, pc: shown };
        let plan = Plan::new(view, device, &origin, &stack);
        let (began, owed) = (Instant::now(), owed_trap(gpu, &thread));
        Ok(Ok(Self {
            thread,
            began,
            passed: BTreeSet::new(),
            origin,
            plan,
            reach: Reach::Warp,
            owed,
            moved: Vec::new(),
        }))
    }

    /// Whether everything has been let run for it.
    pub fn moves_everyone(&self) -> bool {
        self.reach == Reach::Program
    }

    /// The instructions to stop at while the focused warp runs: the user's and the plan's.
    pub fn sites(&self, breakpoints: &Breakpoints) -> live::Breakpoints {
        let (device, mut sites) = (self.thread.lane.warp.device, breakpoints.sites());
        sites.extend(self.plan.goals.iter().map(|goal| ((device, goal.pc), goal.module)));
        sites
    }

    /// Runs one resume, of at most a third of a second.
    pub fn advance(&mut self, gpu: &mut LiveGpu, breakpoints: &Breakpoints) -> Result<Progress, GpuError> {
        let view: &dyn Gpu = gpu;
        let Some((warp, thread)) = view.snapshot().find(&self.thread).filter(|_| !self.plan.goals.is_empty()) else {
            return Ok(Progress::ThreadEnds);
        };
        self.thread = thread;
        let is_active = warp.active.contains(thread.lane.lane);
        if is_active && self.reached(view, warp)? == Some(Meaning::Look) {
            return self.look(gpu, breakpoints);
        }
        self.reach = self.next_reach(view, warp);
        let movers = self.movers(view, warp);
        let (device, mut sites) = (warp.id.device, self.sites(breakpoints));
        let likeliest = match self.reach {
            Reach::Program => return Ok(Progress::NeedsEveryone),
            _ if movers.is_empty() => {
                self.reach = Reach::Program;
                return Ok(Progress::NeedsEveryone);
            }
            Reach::Gather(barrier, module) => {
                // A sibling reports a breakpoint once, so that it can be mentioned, and then runs freely.
                sites = breakpoints.sites();
                sites.retain(|(device, pc), _| {
                    breakpoints.at(*device, *pc).is_some_and(|hit| !hit.ids.iter().all(|id| self.passed.contains(id)))
                });
                sites.insert((device, barrier), module);
                barrier
            }
            Reach::Warp if view.snapshot().block_of(warp).count() > 1 && !self.plan.barriers.is_empty() => {
                sites.extend(self.plan.barriers.iter().map(|(pc, module)| ((device, *pc), *module)));
                self.plan.barriers[0].0
            }
            Reach::Warp | Reach::Block => self.plan.goals[0].pc,
        };

        // Lanes that stand on the target would trap there for ever, and the driver takes lanes that stand just past
        // it to have hit it. A planted breakpoint has neither fault, so it then serves, and the target is a dummy.
        let lanes = movers
            .iter()
            .flat_map(|id| view.snapshot().warps.get(id))
            .flat_map(|warp| warp.valid.iter().map(|lane| warp.pc(lane)));
        let crowded = lanes.into_iter().any(|pc| pc == likeliest || pc == likeliest.next());
        let until = if crowded { padding(view, warp, likeliest).unwrap_or(likeliest) } else { likeliest };
        if breakpoints.at(device, until).is_none() {
            sites.remove(&(device, until));
        }
        if let Some((_, error)) =
            gpu.plant(&sites).into_iter().find(|((_, pc), _)| breakpoints.at(device, *pc).is_none())
        {
            return Err(error);
        }
        if !gpu.run_warps(&movers, until)? {
            self.reach = Reach::Program;
            return Ok(Progress::NeedsEveryone);
        }
        self.moved = movers;
        self.judge(gpu, breakpoints)
    }

    /// Runs a jump through a register, and plans again from where it led.
    fn look(&mut self, gpu: &mut LiveGpu, breakpoints: &Breakpoints) -> Result<Progress, GpuError> {
        gpu.plant(&live::Breakpoints::new());
        gpu.step_instruction(self.thread.lane)?;
        if let Some((warp, thread)) = gpu.snapshot().find(&self.thread) {
            self.plan = Plan::new(gpu, warp.id.device, &self.origin, &call_stack(gpu, warp, &thread)?);
        }
        (self.moved, self.owed) = (vec![self.thread.lane.warp], None);
        self.judge(gpu, breakpoints)
    }

    fn next_reach(&self, gpu: &dyn Gpu, warp: &Warp) -> Reach {
        let spins = |warp: &Warp| {
            let callers =
                gpu.return_addresses(crate::ids::LaneId { warp: warp.id, lane: warp.leader() }).unwrap_or_default();
            let mut pcs = warp.valid.iter().map(|lane| warp.pc(lane)).chain(callers);
            pcs.any(|pc| gpu.code_at(warp.id.device, pc).is_some_and(|code| code.symbols.in_waiting_loop(code.at)))
        };
        let elapsed = self.began.elapsed();
        if elapsed > COMPUTING
            || elapsed > WAITING && self.moved.iter().flat_map(|id| gpu.snapshot().warps.get(id)).any(spins)
        {
            return Reach::Program;
        }
        let block = || gpu.snapshot().block_of(warp);
        let barrier = self.plan.barriers.iter().find(|(pc, _)| *pc == warp.active_pc());
        let in_step = || block().all(|other| other.valid.iter().all(|lane| other.pc(lane) == warp.active_pc()));
        let reach = match (self.reach, barrier) {
            (Reach::Warp, _) if gpu.waits_at_barrier(warp, warp.leader()) => Reach::Program,
            (Reach::Warp, _) if !self.plan.barriers.is_empty() && block().count() > 1 && in_step() => Reach::Block,
            (Reach::Warp, Some((pc, module))) if block().count() > 1 => Reach::Gather(*pc, *module),
            (reach, _) => reach,
        };
        match reach {
            Reach::Gather(barrier, _) if stragglers(gpu, warp, barrier).next().is_none() => Reach::Block,
            reach => reach,
        }
    }

    fn movers(&self, gpu: &dyn Gpu, warp: &Warp) -> Vec<WarpId> {
        match self.reach {
            Reach::Warp | Reach::Program => vec![warp.id],
            Reach::Gather(barrier, _) => stragglers(gpu, warp, barrier).map(|other| other.id).collect(),
            Reach::Block => {
                let waits = |other: &&Warp| gpu.waits_at_barrier(other, other.leader());
                let through =
                    |other: &Warp| !waits(&other) && self.plan.goals.iter().any(|goal| goal.pc == other.active_pc());
                let wanted = gpu.snapshot().block_of(warp).filter(|other| other.id == warp.id || !through(other));
                // The driver refuses a set whose first warp waits. That one has arrived, so the others can pass.
                wanted.skip_while(|other| other.id != warp.id && waits(other)).map(|other| other.id).collect()
            }
        }
    }

    /// What it means that the thread is where it is, if it is at a goal.
    fn reached(&self, gpu: &dyn Gpu, warp: &Warp) -> Result<Option<Meaning>, GpuError> {
        let lane = self.thread.lane.lane;
        let mut here = self.plan.goals.iter().filter(|goal| goal.pc == warp.pc(lane)).peekable();
        if here.peek().is_none() || gpu.waits_at_barrier(warp, lane) || warp.in_driver.contains(lane) {
            return Ok(None);
        }
        let callers = gpu.return_addresses(self.thread.lane)?.len();
        Ok(here.find(|goal| goal.callers == callers).map(|goal| goal.meaning))
    }

    /// Looks at the GPU after it has run for this step.
    pub fn judge(&mut self, gpu: &mut LiveGpu, breakpoints: &Breakpoints) -> Result<Progress, GpuError> {
        let view: &dyn Gpu = gpu;
        let everyone = self.moves_everyone();
        let ran = || view.snapshot().warps.values().filter(|warp| everyone || self.moved.contains(&warp.id));
        if let Some(fault) = Fault::find(view, ran()) {
            return Ok(Progress::Stopped(Stop::for_fault(view, fault).into()));
        }
        let Some((warp, thread)) = view.snapshot().find(&self.thread) else { return Ok(Progress::ThreadEnds) };
        let (lane, pc) = (thread.lane.lane, warp.pc(thread.lane.lane));
        let trapped = warp.broken && warp.active.contains(lane) && ran().any(|other| other.id == warp.id);
        let others = ran().filter(|other| other.broken && !(trapped && other.id == warp.id));
        let passed: Vec<_> = others
            .filter_map(|other| breakpoints.at(other.id.device, other.active_pc()))
            .flat_map(|hit| hit.ids.clone())
            .collect();
        self.passed.extend(passed);
        self.thread = thread;

        let was_owed = self.owed.take_if(|owed| trapped || *owed != pc) == Some(pc);
        let hit = breakpoints.at(warp.id.device, pc).filter(|_| trapped && !was_owed);
        let stop = match (hit, self.reached(view, warp)?) {
            (Some(hit), _) => Stop::new(
                Reason::Breakpoint(hit.ids.clone()),
                Some(Focus { thread, depth: Some(hit.depth) }),
                "Breakpoint",
            ),
            (None, Some(Meaning::Done(depth))) => Stop::new(Reason::Step, Some(Focus { thread, depth }), "Step"),
            (None, _) => return Ok(Progress::Going),
        };
        if self.reach == Reach::Block {
            let is_past =
                |other: &&Warp| self.plan.barriers.iter().any(|(barrier, _)| barrier.next() == other.active_pc());
            let released: Vec<_> = view.snapshot().block_of(warp).filter(is_past).map(|other| other.id).collect();
            gpu.mark_released(if hit.is_none() { &released } else { &[] });
        }
        Ok(Progress::Stopped(stop.into()))
    }
}

/// The other warps of `warp`'s block that are neither at `barrier` nor waiting.
fn stragglers<'a>(gpu: &'a dyn Gpu, warp: &'a Warp, barrier: CodeAddr) -> impl Iterator<Item = &'a Warp> {
    let behind = move |other: &&Warp| other.active_pc() != barrier && !gpu.waits_at_barrier(other, other.leader());
    gpu.snapshot().block_of(warp).filter(behind)
}

/// An instruction that no thread runs: the last of the section that `near` is in, which is padding.
fn padding(gpu: &dyn Gpu, warp: &Warp, near: CodeAddr) -> Option<CodeAddr> {
    let code = gpu.code_at(warp.id.device, near)?;
    let size = code.symbols.cubin().code(code.at.section()).len() as u64;
    let last = ImageAddr::new(code.at.section(), size.checked_sub(INSTRUCTION)?);
    code.module
        .address(last)
        .filter(|_| code.symbols.cubin().instruction(last).is_some_and(|last| last.flow != Flow::Return))
}
