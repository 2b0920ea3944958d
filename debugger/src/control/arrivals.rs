//! Who has come to which of the user's breakpoints.
//!
//! The GPU stops a while after its first warp traps, and by then others may have trapped elsewhere. Resuming takes all
//! of them past. So before that, each trap is tested against its breakpoints' rules, in slices that can be paused, and
//! each breakpoint that holds for some thread gets a stop of its own.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use super::{Focus, Reason, Stop};
use crate::breakpoints::{Breakpoints, Tester, Verdict};
use crate::ids::{BreakpointId, CodeAddr, Lane, WarpId};
use crate::target::{Gpu, GpuThread, Warp};
use crate::text::counted;

/// How long traps are tested before requests get their turn.
const SLICE: Duration = Duration::from_millis(100);

/// A warp at a breakpoint.
pub(super) struct Trap {
    warp: WarpId,
    pc: CodeAddr,
    /// For one that the user has been shown there already: the breakpoints that are news all the same, and the lane
    /// that was shown.
    again: Option<(Vec<BreakpointId>, Option<Lane>)>,
}

/// The threads that are to stop for one set of breakpoints.
struct Arrival {
    ids: Vec<BreakpointId>,
    problem: Option<String>,
    /// The one to show, and its instruction.
    focus: Focus,
    pc: CodeAddr,
    threads: u64,
}

/// All that the GPU's last stop on breakpoints still owes the user.
#[derive(Default)]
pub(super) struct Arrivals {
    untested: VecDeque<Trap>,
    found: Vec<Arrival>,
    /// How many threads have been tested since the program last stood still.
    pub tested: u64,
}

/// The thread that had the focus keeps it where it can. Otherwise it goes to the first.
fn rank(thread: &GpuThread, previous: Option<GpuThread>) -> impl Ord + use<> {
    (Some(*thread) != previous, thread.lane.warp.device, thread.grid, thread.block, thread.thread)
}

/// The breakpoints at which `lane` is to stop, and why a rule could not be applied to it.
pub(super) fn verdict_on(lane: Lane, verdicts: &[Verdict]) -> (Vec<BreakpointId>, Option<String>) {
    let own = || verdicts.iter().filter(|verdict| verdict.lanes.contains(lane));
    (own().map(|verdict| verdict.id).collect(), own().find_map(|verdict| verdict.problem.clone()))
}

impl Trap {
    pub fn new(warp: &Warp) -> Self {
        Self { warp: warp.id, pc: warp.active_pc(), again: None }
    }

    /// A warp that has been shown where it is, so that only `ids` count, and not for the `focus`.
    pub fn again(warp: &Warp, ids: Vec<BreakpointId>, focus: Option<GpuThread>) -> Self {
        let shown = focus.filter(|thread| thread.lane.warp == warp.id).map(|thread| thread.lane.lane);
        Self { again: Some((ids, shown)), ..Self::new(warp) }
    }
}

impl Arrivals {
    /// Queues traps that have just happened.
    pub fn add(&mut self, traps: impl Iterator<Item = Trap>) {
        self.untested.extend(traps);
    }

    /// Has `warps`, which stand at breakpoints, tested under the new rules of `changed`.
    pub fn retest<'a>(
        &mut self,
        changed: &[BreakpointId],
        warps: impl Iterator<Item = &'a Warp>,
        focus: Option<GpuThread>,
    ) {
        self.found.iter_mut().for_each(|arrival| arrival.ids.retain(|id| !changed.contains(id)));
        for (ids, _) in self.untested.iter_mut().filter_map(|trap| trap.again.as_mut()) {
            ids.retain(|id| !changed.contains(id));
        }
        let due: HashSet<_> = self.untested.iter().filter(|trap| trap.again.is_none()).map(|trap| trap.warp).collect();
        self.add(warps.filter(|warp| !due.contains(&warp.id)).map(|warp| Trap::again(warp, changed.into(), focus)));
    }

    pub fn is_testing(&self) -> bool {
        !self.untested.is_empty()
    }

    /// Forgets the warps that `passed` picks.
    pub fn pass(&mut self, gpu: &dyn Gpu, passed: impl Fn(&Warp) -> bool) {
        let is_kept = |id| gpu.snapshot().warps.get(&id).is_some_and(|warp| !passed(warp));
        self.untested.retain(|trap| is_kept(trap.warp));
        self.found.retain(|arrival| is_kept(arrival.focus.thread.lane.warp));
    }

    /// Forgets everything, and gives the breakpoints that may have been owed a stop.
    pub fn abandon(&mut self, breakpoints: &Breakpoints) -> Vec<BreakpointId> {
        let hits = self.untested.drain(..).filter_map(|trap| breakpoints.at(trap.warp.device, trap.pc));
        hits.flat_map(|hit| hit.ids.clone()).chain(self.found.drain(..).flat_map(|arrival| arrival.ids)).collect()
    }

    /// Tests traps for a while.
    pub fn test(&mut self, gpu: &dyn Gpu, breakpoints: &Breakpoints, previous: Option<GpuThread>) {
        let _quick = breakpoints.rules().next().and_then(|_| gpu.expect_many_reads());
        let (mut tester, began) = (Tester::new(gpu, breakpoints), Instant::now());
        while let Some(Trap { warp, pc, again }) =
            (began.elapsed() < SLICE).then(|| self.untested.pop_front()).flatten()
        {
            let warp = gpu.snapshot().warps.get(&warp).filter(|warp| warp.active_pc() == pc);
            let Some((warp, hit)) = warp.and_then(|warp| Some((warp, breakpoints.at(warp.id.device, pc)?))) else {
                continue;
            };
            let lanes = warp.active.iter().filter(|lane| again.as_ref().is_none_or(|(_, shown)| *shown != Some(*lane)));
            let verdicts =
                tester.test(warp, lanes.collect(), &|id| again.as_ref().is_none_or(|(ids, _)| ids.contains(&id)));
            self.tested += warp.active.count();

            let mut rest: Vec<_> = warp
                .active
                .iter()
                .filter(|lane| verdicts.iter().any(|verdict| verdict.lanes.contains(*lane)))
                .collect();
            while let Some(&first) = rest.first() {
                let alike = |lane: &mut Lane| {
                    verdicts.iter().all(|verdict| verdict.lanes.contains(*lane) == verdict.lanes.contains(first))
                };
                let lanes: Vec<_> = rest.extract_if(.., alike).collect();
                let kept = previous.filter(|thread| thread.lane.warp == warp.id && lanes.contains(&thread.lane.lane));
                let focus = Focus {
                    thread: kept.unwrap_or_else(|| gpu.snapshot().thread(warp, first)),
                    depth: Some(hit.depth),
                };
                let (ids, problem) = verdict_on(first, &verdicts);
                self.merge(Arrival { ids, problem, focus, pc, threads: lanes.len() as u64 }, previous);
            }
        }
    }

    fn merge(&mut self, mut new: Arrival, previous: Option<GpuThread>) {
        let Some(old) =
            self.found.iter_mut().find(|old| old.ids == new.ids && old.problem.is_some() == new.problem.is_some())
        else {
            return self.found.push(new);
        };
        if rank(&new.focus.thread, previous) < rank(&old.focus.thread, previous) {
            std::mem::swap(old, &mut new);
        }
        old.threads += new.threads;
    }

    /// The next stop that is owed, once all is tested. A thread may have been stepped away or its breakpoints removed.
    pub fn next_stop(&mut self, gpu: &dyn Gpu, breakpoints: &Breakpoints, previous: Option<GpuThread>) -> Option<Stop> {
        if self.is_testing() {
            return None;
        }
        self.found.sort_by_key(|arrival| {
            std::cmp::Reverse((arrival.problem.is_some(), rank(&arrival.focus.thread, previous)))
        });
        std::iter::from_fn(|| self.found.pop()).find_map(|Arrival { mut ids, problem, focus, pc, threads }| {
            let (warp, thread) = gpu.snapshot().find(&focus.thread)?;
            let hit = breakpoints.at(warp.id.device, pc).filter(|_| warp.pc(thread.lane.lane) == pc)?;
            ids.retain(|id| hit.ids.contains(id));
            let mut stop =
                Stop::new(Reason::Breakpoint(Some(ids).filter(|ids| !ids.is_empty())?), Some(focus), "Breakpoint");
            stop.description.extend((threads > 1).then(|| format!(", and {}", counted(threads - 1, "other thread"))));
            Some(Stop { problem, ..stop })
        })
    }
}
