//! The breakpoint hits that have yet to be evaluated or reported.
//!
//! The GPU stops a while after its first warp traps, and by then others may have trapped elsewhere. A resume takes all
//! of them past their breakpoints. So before that, each trap is evaluated against its breakpoints' rules, in time
//! slices that can be paused, and each breakpoint that matches some thread gets a stop of its own. A match does not
//! wait for the other traps, which can take many seconds: those are evaluated when the program continues.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use crate::backend::live::LiveGpu;
use crate::backend::{Gpu, GpuThread, Warp};
use crate::breakpoints::{Breakpoints, StopRequest, Tester};
use crate::control::{Focus, Reason, Stop};
use crate::ids::{BreakpointId, Lane, LaneMask, WarpId};
use crate::instrument::{Instrumenter, StopVerdict};
use crate::text::counted;

/// How long traps are evaluated before requests get their turn.
const SLICE: Duration = Duration::from_millis(100);

/// A warp at a breakpoint that has yet to be evaluated. That is done before it moves.
pub struct Trap {
    warp: WarpId,
    /// For a warp that has been reported there already: the breakpoints that still count, and the lane that was
    /// reported, which is counted and logged but does not stop again.
    again: Option<(Vec<BreakpointId>, Option<Lane>)>,
}

/// Lanes that have matched one breakpoint, and have not been reported.
pub struct PendingHit {
    warp: WarpId,
    /// How often steps had moved the warp at the time of the hit.
    moves: u32,
    pub verdict: StopRequest,
}

/// The hits of all the warps that are at breakpoints.
#[derive(Default)]
pub struct PendingHits {
    unevaluated: Vec<Trap>,
    found: Vec<PendingHit>,
    /// The warps that will run their probe again, each with how often steps had moved it.
    pub rerun: HashMap<WarpId, u32>,
    /// How many threads have been evaluated since the last stop.
    pub tested: u64,
}

impl Trap {
    pub fn new(warp: &Warp) -> Self {
        Self { warp: warp.id, again: None }
    }

    /// A warp that has been reported where it is, so that only `ids` count, and not for the `focus`.
    pub fn again(warp: &Warp, ids: Vec<BreakpointId>, focus: Option<GpuThread>) -> Self {
        let shown = focus.filter(|thread| thread.lane.warp == warp.id).map(|thread| thread.lane.lane);
        Self { warp: warp.id, again: Some((ids, shown)) }
    }
}

impl PendingHit {
    /// Evaluates warps that have just trapped.
    pub fn of<'a>(gpu: &LiveGpu, breakpoints: &Breakpoints, warps: impl Iterator<Item = &'a Warp>) -> Vec<Self> {
        let mut tester = Tester::new(gpu, breakpoints);
        let each = warps.map(|warp| (warp.id, tester.test(warp, warp.uncounted(), &|_| true)));
        each.flat_map(|(warp, verdicts)| verdicts.into_iter().map(move |verdict| Self::new(gpu, warp, verdict)))
            .collect()
    }

    fn new(gpu: &LiveGpu, warp: WarpId, verdict: StopRequest) -> Self {
        Self { warp, moves: gpu.moves(warp), verdict }
    }

    pub fn has_moved(&self, gpu: &LiveGpu) -> bool {
        self.moves != gpu.moves(self.warp)
    }

    /// The stop of `thread` for those of `pending_hits` that include it, if any do.
    pub fn stop(pending_hits: &[Self], thread: GpuThread) -> Option<Stop> {
        let own = pending_hits.iter().filter(|hit| hit.warp == thread.lane.warp).map(|hit| &hit.verdict);
        let own: Vec<_> = own.filter(|verdict| verdict.lanes.contains(thread.lane.lane)).collect();
        let focus = Focus { thread, depth: Some(own.iter().map(|verdict| verdict.depth).min()?) };
        let mut stop =
            Stop::new(Reason::Breakpoint(own.iter().map(|verdict| verdict.id).collect()), Some(focus), "Breakpoint");
        let elements = own.iter().find_map(|verdict| verdict.elements.as_ref());
        stop.description.extend(elements.map(|elements| format!(", where the condition holds {elements}")));
        Some(Stop { problem: own.iter().find_map(|verdict| verdict.problem.as_ref()).map(ToString::to_string), ..stop })
    }
}

impl PendingHits {
    /// Queues traps that have just happened.
    pub fn add(&mut self, traps: impl Iterator<Item = Trap>) {
        self.unevaluated.extend(traps);
    }

    /// Queues `warps`, which are at breakpoints, to be evaluated under the new rules of `changed`.
    pub(crate) fn requeue<'a>(
        &mut self,
        changed: &[BreakpointId],
        warps: impl Iterator<Item = &'a Warp>,
        focus: Option<GpuThread>,
    ) {
        self.found.retain(|hit| !changed.contains(&hit.verdict.id));
        for (ids, _) in self.unevaluated.iter_mut().filter_map(|trap| trap.again.as_mut()) {
            ids.retain(|id| !changed.contains(id));
        }
        let due: HashSet<_> =
            self.unevaluated.iter().filter(|trap| trap.again.is_none()).map(|trap| trap.warp).collect();
        self.add(warps.filter(|warp| !due.contains(&warp.id)).map(|warp| Trap::again(warp, changed.into(), focus)));
    }

    pub fn is_evaluating(&self) -> bool {
        !self.unevaluated.is_empty()
    }

    /// Whether a warp has been set to run its probe again, and has not moved since.
    pub(crate) fn will_rerun(&self, gpu: &LiveGpu, warp: WarpId) -> bool {
        self.rerun.get(&warp) == Some(&gpu.moves(warp))
    }

    /// Forgets the warps that `passed` picks.
    pub fn forget(&mut self, gpu: &dyn Gpu, passed: impl Fn(&Warp) -> bool) {
        let is_kept = |id| gpu.snapshot().warps.get(&id).is_some_and(|warp| !passed(warp));
        self.unevaluated.retain(|trap| is_kept(trap.warp));
        self.found.retain(|hit| is_kept(hit.warp));
    }

    /// Adds the hits of a step. Gives the breakpoints whose hits are lost, since the step has moved their threads.
    pub(crate) fn after_step(&mut self, gpu: &LiveGpu, new: Vec<PendingHit>) -> Vec<BreakpointId> {
        self.found.extend(new);
        let moved = self.found.extract_if(.., |hit| hit.has_moved(gpu));
        moved.map(|hit| hit.verdict.id).collect()
    }

    /// Forgets all hits, and gives the breakpoints that they were for.
    pub fn abandon(&mut self, gpu: &dyn Gpu, breakpoints: &Breakpoints) -> Vec<BreakpointId> {
        let warps = self.unevaluated.drain(..).filter_map(|trap| gpu.snapshot().warps.get(&trap.warp));
        let hits = warps.filter_map(|warp| breakpoints.at(warp.id.device, warp.active_pc()));
        hits.flat_map(|hit| hit.ids.clone()).chain(self.found.drain(..).map(|hit| hit.verdict.id)).collect()
    }

    /// Has the GPU evaluate traps again, if their probes have a new condition or new readable ranges. Setting a warp to
    /// do that takes a fiftieth of the time of evaluating it on the host.
    fn retry_on_gpu(&mut self, gpu: &LiveGpu, breakpoints: &Breakpoints, instrumenter: &Instrumenter) {
        if !instrumenter.may_retry(self.unevaluated.len()) {
            return;
        }
        let _quick = gpu.expect_many_reads();
        self.unevaluated.retain(|Trap { warp, again }| {
            let Some(warp) = gpu.snapshot().warps.get(warp) else { return false };
            let is_unreported = again.as_ref().is_none_or(|(ids, shown)| {
                let hit = breakpoints.at(warp.id.device, warp.active_pc());
                shown.is_none() && hit.is_some_and(|hit| hit.ids.iter().all(|id| ids.contains(id)))
            });
            let is_back = is_unreported && instrumenter.on_stop(gpu, warp) == StopVerdict::Retry;
            self.rerun.extend(is_back.then(|| (warp.id, gpu.moves(warp.id))));
            !is_back
        });
    }

    /// Evaluates traps for one time slice, and for another after the first match, so that one stop covers the matches
    /// that are found soon. A trap at an unconditional breakpoint needs no reads, and is never put off.
    pub(crate) fn evaluate_slice(&mut self, gpu: &LiveGpu, breakpoints: &Breakpoints, instrumenter: &Instrumenter) {
        self.retry_on_gpu(gpu, breakpoints, instrumenter);
        let is_plain = |id: WarpId| {
            let hit = gpu.snapshot().warps.get(&id).and_then(|warp| breakpoints.at(id.device, warp.active_pc()));
            hit.is_none_or(|hit| hit.ids.iter().all(|id| breakpoints.is_plain(*id)))
        };
        loop {
            let (began, had_none) = (Instant::now(), self.found.is_empty());
            self.evaluate(gpu, breakpoints, |warp| began.elapsed() < SLICE || is_plain(warp));
            if !had_none || self.found.is_empty() {
                break;
            }
        }
    }

    /// Evaluates the traps of the warps that `is_due` picks.
    pub fn evaluate(&mut self, gpu: &LiveGpu, breakpoints: &Breakpoints, is_due: impl Fn(WarpId) -> bool) {
        let _quick = breakpoints.rules().next().filter(|_| self.is_evaluating()).and_then(|_| gpu.expect_many_reads());
        let mut tester = Tester::new(gpu, breakpoints);
        self.unevaluated.retain(|Trap { warp, again }| {
            if !is_due(*warp) {
                return true;
            }
            let Some(warp) = gpu.snapshot().warps.get(warp) else { return false };
            let lanes = if again.is_some() { warp.active } else { warp.uncounted() };
            self.tested += lanes.count();
            for mut verdict in tester.test(warp, lanes, &|id| again.as_ref().is_none_or(|(ids, _)| ids.contains(&id))) {
                let shown: LaneMask = again.iter().filter_map(|(_, shown)| *shown).collect();
                verdict.lanes.0 &= !shown.0;
                if verdict.lanes.count() > 0 && !(again.is_some() && verdict.is_for_launch) {
                    self.found.push(PendingHit::new(gpu, warp.id, verdict));
                }
            }
            false
        });
    }

    /// The stop for the next match. The focused thread keeps the focus if it has matched, and otherwise the first match
    /// gets it.
    pub(crate) fn next_stop(
        &mut self,
        gpu: &dyn Gpu,
        breakpoints: &Breakpoints,
        previous: Option<GpuThread>,
    ) -> Option<Stop> {
        let snapshot = gpu.snapshot();
        self.found.retain(|pending| {
            let hit =
                snapshot.warps.get(&pending.warp).and_then(|warp| breakpoints.at(warp.id.device, warp.active_pc()));
            hit.is_some_and(|hit| hit.ids.contains(&pending.verdict.id))
        });
        let candidates = self.found.iter().filter_map(|PendingHit { warp, verdict, .. }| {
            let kept = previous.filter(|thread| thread.lane.warp == *warp && verdict.lanes.contains(thread.lane.lane));
            let (warp, first) = (&snapshot.warps[warp], verdict.lanes.iter().next()?);
            Some((
                (verdict.problem.is_some(), kept.is_none(), warp.order(), first),
                kept.unwrap_or_else(|| snapshot.thread(warp, first)),
            ))
        });
        let (_, thread) = candidates.min_by(|one, other| one.0.cmp(&other.0))?;
        let mut stop = PendingHit::stop(&self.found, thread)?;
        let is_shown = |hit: &mut PendingHit| {
            stop.is_at(hit.verdict.id) && (hit.verdict.problem.is_none() || stop.problem.is_some())
        };
        let mut shown: HashMap<_, LaneMask> = HashMap::new();
        self.found.extract_if(.., is_shown).for_each(|hit| shown.entry(hit.warp).or_default().0 |= hit.verdict.lanes.0);
        let others = shown.values().map(|lanes| lanes.count()).sum::<u64>() - 1;
        let is_program = gpu.is_at_point(&snapshot.warps[&thread.lane.warp]);
        let unit = if is_program { "program" } else { "thread" };
        stop.description.extend((others > 0).then(|| format!(", and {}", counted(others, &format!("other {unit}")))));
        let unevaluated = self.unevaluated.iter().filter_map(|trap| snapshot.warps.get(&trap.warp));
        let unevaluated: u64 = unevaluated.map(|warp| if is_program { 1 } else { warp.active.count() }).sum();
        stop.description
            .extend((unevaluated > 0).then(|| format!(" ({} yet to be tested)", counted(unevaluated, unit))));
        Some(stop)
    }
}
