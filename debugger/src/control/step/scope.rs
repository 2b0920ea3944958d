//! Which warps run in a step.
//!
//! Only the focused warp does, as long as it can. The rest of its block joins in to pass a barrier, and the whole
//! program only if the thread turns out to wait for something beyond that. A cluster's barrier is such a thing: its
//! blocks are on several SMs, and the driver runs chosen warps on one SM at a time.

use std::collections::HashSet;
use std::time::Duration;

use super::plan::Plan;
use crate::backend::{Gpu, Warp};
use crate::ids::{CodeAddr, WarpId};
use crate::image::{Callee, Flow};

/// How long a thread may spin in a loop that waits for other threads before those are resumed.
const SPIN_TIMEOUT: Duration = Duration::from_millis(500);
/// The same for any other code, which may be waiting in a way that cannot be seen.
const COMPUTE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StepScope {
    /// The focused warp.
    Warp,
    /// Those warps of its block that would stop at a goal on their way to this barrier, and only up to it.
    ToBarrier(CodeAddr),
    /// Those warps of a Triton program that the driver will run, just through this barrier. That frees the others, which
    /// the next barrier needs.
    PastBarrier(CodeAddr),
    /// The whole block, through this barrier and any that follow.
    Block(CodeAddr),
    /// Everything, the host too.
    Process,
}

/// What a lane can reach before it reaches a barrier.
#[derive(Default)]
struct Reachable {
    barriers: HashSet<CodeAddr>,
    /// A goal of the step, or code that cannot be followed from here and may have one.
    goal: bool,
    /// The thread's end, a cluster's barrier, or a call with a barrier in it.
    other_end: bool,
}

/// The focused warp and its block, at one stop.
pub(super) struct BlockState<'a> {
    pub gpu: &'a dyn Gpu,
    pub warp: &'a Warp,
    pub plan: &'a Plan,
    /// The step's first instruction, if reaching that counts as reaching a goal.
    pub start: Option<CodeAddr>,
}

impl BlockState<'_> {
    fn waits(&self, warp: &Warp) -> bool {
        self.gpu.awaited_barrier(warp, warp.leader()).is_some()
    }

    fn is_at_cluster_barrier(&self, warp: &Warp) -> bool {
        self.gpu.flow_at(warp.id.device, warp.active_pc()) == Some(Flow::ClusterBarrier)
    }

    fn siblings(&self) -> impl Iterator<Item = &Warp> {
        self.gpu.snapshot().block_of(self.warp).filter(|other| other.id != self.warp.id)
    }

    /// Whether the focused warp needs others to pass a barrier on its way.
    pub(crate) fn has_barrier(&self) -> bool {
        !self.plan.barriers.is_empty() && self.siblings().next().is_some()
    }

    fn reachable(&self, warp: &Warp) -> Reachable {
        let mut reachable = Reachable::default();
        for pc in warp.valid.iter().map(|lane| warp.pc(lane)).collect::<HashSet<_>>() {
            let Some(code) = self.gpu.code_at(warp.id.device, pc) else { return Reachable { goal: true, ..reachable } };
            let (mut seen, mut work) = (HashSet::new(), vec![code.at]);
            while let Some(at) = work.pop() {
                let found = code.symbols.cubin().instruction(at).zip(code.module.address(at));
                let Some((instruction, pc)) = found.filter(|_| seen.insert(at)) else { continue };
                match &instruction.flow {
                    _ if self.plan.has_goal(pc) || self.start == Some(pc) => {
                        return Reachable { goal: true, ..reachable };
                    }
                    Flow::Return => return Reachable { goal: true, ..reachable },
                    Flow::Barrier if !instruction.conditional => reachable.barriers.extend([pc]),
                    Flow::ClusterBarrier => reachable.other_end = true,
                    Flow::Call(callee) if !code.symbols.barriers_below(callee).is_empty() => reachable.other_end = true,
                    flow => {
                        reachable.other_end |= *flow == Flow::Exit;
                        work.extend(instruction.successors(at));
                    }
                }
            }
        }
        reachable
    }

    /// The barrier that the focused warp is sure to come to before its step can end.
    fn certain_barrier(&self) -> Option<CodeAddr> {
        let here = self.plan.barriers.iter().map(|(pc, _)| *pc).find(|pc| *pc == self.warp.active_pc());
        here.or_else(|| {
            let reachable = self.reachable(self.warp);
            reachable
                .barriers
                .iter()
                .copied()
                .next()
                .filter(|_| reachable.barriers.len() == 1 && !reachable.goal && !reachable.other_end)
        })
    }

    fn warps_behind(&self, barrier: CodeAddr) -> Vec<WarpId> {
        let behind = |other: &&Warp| other.active_pc() != barrier && !self.waits(other) && self.reachable(other).goal;
        self.siblings().filter(behind).map(|other| other.id).collect()
    }

    /// The other warps of the block that are not at a goal, and can come to one by themselves.
    pub(crate) fn followers(&self) -> Vec<WarpId> {
        let can_follow =
            |other: &&Warp| !self.plan.has_goal(other.active_pc()) && !self.waits(other) && self.reachable(other).goal;
        self.siblings().filter(can_follow).map(|other| other.id).collect()
    }

    fn spins(&self, warp: &Warp) -> bool {
        let callers = self.gpu.return_addresses(warp.leader_id()).unwrap_or_default();
        let mut pcs = warp.valid.iter().map(|lane| warp.pc(lane)).chain(callers);
        pcs.any(|pc| self.gpu.code_at(warp.id.device, pc).is_some_and(|code| code.symbols.in_yielding_loop(code.at)))
    }

    /// Whether another warp is inside `malloc` or `free`. It may hold a lock, and a wait in the driver's code could not
    /// be interrupted.
    fn heap_is_busy(&self) -> bool {
        let others = self.gpu.snapshot().warps.values().filter(|other| other.id != self.warp.id);
        let mut calls = others
            .filter_map(|other| self.gpu.flow_at(other.id.device, other.pc(other.in_driver.iter().next()?).previous()));
        calls.any(|call| matches!(call, Flow::Call(Callee::Driver(routine)) if routine.contains("malloc") || &*routine == "free"))
    }

    /// The next scope and its warps, given the last scope and how long the step has taken.
    pub fn next(&self, scope: StepScope, moved: &[WarpId], elapsed: Duration) -> (StepScope, Vec<WarpId>) {
        let moved = || moved.iter().filter_map(|id| self.gpu.snapshot().warps.get(id));
        let spinning = || moved().any(|warp| self.spins(warp));
        let barrier = match scope {
            _ if elapsed > COMPUTE_TIMEOUT || elapsed > SPIN_TIMEOUT && spinning() => {
                return (StepScope::Process, Vec::new());
            }
            StepScope::Process => return (StepScope::Process, Vec::new()),
            _ if moved().chain([self.warp]).any(|warp| self.is_at_cluster_barrier(warp)) => {
                return (StepScope::Process, Vec::new());
            }
            _ if self.plan.calls && self.heap_is_busy() => return (StepScope::Process, Vec::new()),
            StepScope::Warp if self.waits(self.warp) => return (StepScope::Process, Vec::new()),
            StepScope::Warp => match self.has_barrier().then(|| self.certain_barrier()).flatten() {
                Some(barrier) => barrier,
                None => return (StepScope::Warp, vec![self.warp.id]),
            },
            StepScope::ToBarrier(barrier) | StepScope::PastBarrier(barrier) | StepScope::Block(barrier) => barrier,
        };
        let warps_behind = if scope == StepScope::Block(barrier) { Vec::new() } else { self.warps_behind(barrier) };
        if !warps_behind.is_empty() {
            return (StepScope::ToBarrier(barrier), warps_behind);
        }
        let is_through = |other: &Warp| !self.waits(other) && self.plan.has_goal(other.active_pc());
        let wanted =
            self.gpu.snapshot().block_of(self.warp).filter(|other| other.id == self.warp.id || !is_through(other));
        // The driver refuses a set whose first warp waits. That one has arrived, so the others can pass without it.
        let warps_to_run = wanted.skip_while(|other| other.id != self.warp.id && self.waits(other));
        let warps_to_run: Vec<_> = warps_to_run.map(|other| other.id).collect();
        let is_left = |other: &Warp| {
            !warps_to_run.contains(&other.id) && self.gpu.awaited_barrier(other, other.leader()) == Some(barrier)
        };
        match self.plan.is_between_points && self.siblings().any(is_left) {
            true => (StepScope::PastBarrier(barrier), warps_to_run),
            false => (StepScope::Block(barrier), warps_to_run),
        }
    }
}
