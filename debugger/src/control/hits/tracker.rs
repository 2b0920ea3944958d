//! From the warps that have trapped outside a step, to a stop or to running on.

use std::collections::{BTreeSet, HashMap};

use super::barrier_sites::BarrierSites;
use super::duplicates::DuplicateHits;
use super::launch_skip::LaunchSkip;
use super::pending::{PendingHits, Trap};
use crate::backend::live::{self, LiveGpu};
use crate::backend::{Gpu, GpuThread, Warp};
use crate::breakpoints::{Breakpoints, Rule};
use crate::control::{Focus, Stop};
use crate::ids::{BreakpointId, CodeAddr, GridId, ModuleId};
use crate::instrument::Instrumenter;
use crate::threads::Fault;

/// All that is kept of the GPU's breakpoint hits from one suspension to the next.
#[derive(Default)]
pub struct HitTracker {
    pub pending: PendingHits,
    duplicates: DuplicateHits,
    barrier_sites: BarrierSites,
    /// The launch whose breakpoints are being skipped.
    launch_skip: Option<LaunchSkip>,
}

/// The focused thread, where it runs now.
fn locate(gpu: &LiveGpu, focus: Option<Focus>) -> Option<GpuThread> {
    Some(gpu.snapshot().find(&focus?.thread)?.1)
}

impl HitTracker {
    pub fn is_skipping_launch(&self) -> bool {
        self.launch_skip.is_some()
    }

    /// The module whose probes skip a launch, that launch, and the mailbox at which the others are to wait.
    pub(crate) fn skip_by_probes(&self) -> Option<(ModuleId, GridId, Option<u64>)> {
        self.launch_skip.as_ref()?.by_probes()
    }

    pub(crate) fn is_skipping_by_probes(&self) -> bool {
        self.skip_by_probes().is_some()
    }

    fn is_skipped(&self, warp: &Warp) -> bool {
        self.launch_skip.as_ref().is_some_and(|skip| skip.has(warp))
    }

    /// Ignores the hits in the launch of `thread`, until the next stop. Says whether that will be slow.
    pub(crate) fn skip_launch(&mut self, gpu: &LiveGpu, thread: &GpuThread, mailbox: Option<u64>) -> bool {
        self.launch_skip = LaunchSkip::new(gpu, thread, mailbox);
        self.pending.forget(gpu, |warp| self.launch_skip.as_ref().is_some_and(|skip| skip.has(warp)));
        let resident = gpu.snapshot().of_grid(thread.lane.warp.device, thread.grid).count() as u64;
        let is_large = gpu.snapshot().grid_of(thread).is_some_and(|grid| grid.threads() > 10 * 32 * resident);
        is_large && self.launch_skip.as_ref().is_some_and(|skip| skip.is_slow(gpu))
    }

    /// What the user's breakpoints need in the code while the program runs freely.
    pub(crate) fn user_sites(&mut self, gpu: &LiveGpu, breakpoints: &Breakpoints) -> live::Breakpoints {
        let sites = self.barrier_sites.adjust(gpu, breakpoints.sites());
        if let Some(skip) = &self.launch_skip { skip.sites(gpu, sites) } else { sites }
    }

    /// The internal breakpoints that tell a new hit from a duplicate.
    pub(crate) fn internal_sites(&self, gpu: &LiveGpu) -> live::Breakpoints {
        self.duplicates.sites(gpu)
    }

    /// For a GPU that is about to be resumed: makes sure that the lanes which have trapped will not count again.
    pub(crate) fn before_resume(&mut self, gpu: &LiveGpu, breakpoints: &Breakpoints) {
        let is_exempt = |warp: &Warp| self.is_skipped(warp) || self.pending.will_rerun(gpu, warp.id);
        self.duplicates = DuplicateHits::record(gpu, breakpoints, is_exempt);
    }

    /// For a GPU that has just been suspended: marks the lanes that have been counted where they are.
    pub(crate) fn after_suspend(&mut self, gpu: &mut LiveGpu) {
        self.duplicates.review(gpu);
    }

    /// For a program that has stopped.
    pub fn on_stop(&mut self) {
        (self.launch_skip, self.pending.tested) = (None, 0);
    }

    /// Queues the traps of a suspended GPU, and gives the stop for a fault if there is one.
    ///
    /// `expected` is the instruction at which the focused thread was resumed without having trapped. A trap there is no hit.
    pub fn collect(
        &mut self,
        gpu: &LiveGpu,
        breakpoints: &Breakpoints,
        focus: Option<Focus>,
        expected: &mut Option<CodeAddr>,
    ) -> Option<Stop> {
        let focused = locate(gpu, focus);
        let own = focused.map(|thread| (&gpu.snapshot().warps[&thread.lane.warp], thread.lane.lane));
        let (pc, trapped) = own.map(|(warp, lane)| (warp.pc(lane), warp.broken && warp.active.contains(lane))).unzip();
        let was_expected =
            expected.take_if(|at| trapped != Some(false) || Some(*at) != pc).is_some_and(|at| Some(at) == pc);
        self.launch_skip = self.launch_skip.take().and_then(|skip| skip.review(gpu));

        let trapped = || gpu.snapshot().warps.values().filter(|warp| warp.broken).map(Warp::active_pc);
        tracing::debug!(
            "traps at {:x?}, with breakpoints at {:x?}",
            BTreeSet::from_iter(trapped()),
            gpu.planted().keys()
        );
        let counts = |warp: &&Warp| warp.broken && !self.is_skipped(warp) && warp.uncounted().count() > 0;
        let mut warps: Vec<_> = gpu.snapshot().warps.values().filter(counts).collect();
        // The focused thread is evaluated first, so that it keeps the focus where it can.
        warps.sort_by_key(|warp| (own.is_none_or(|(own, _)| own.id != warp.id), warp.order()));
        self.pending.add(warps.into_iter().map(
            |warp| match own.filter(|(own, _)| was_expected && own.id == warp.id) {
                Some(_) => Trap::again(warp, breakpoints.rules().map(|(id, _)| id).collect(), focused),
                None => Trap::new(warp),
            },
        ));
        let fault = Fault::find(gpu, gpu.snapshot().warps.values())?;
        // The program may not get past the fault, and the last lines of a log are the ones that matter.
        self.pending.evaluate(gpu, breakpoints, |_| true);
        Some(Stop::for_fault(gpu, fault))
    }

    /// Evaluates the queued traps for one time slice, and gives the stop for the next match.
    pub(crate) fn next_stop(
        &mut self,
        gpu: &LiveGpu,
        breakpoints: &Breakpoints,
        instrumenter: &Instrumenter,
        focus: Option<Focus>,
    ) -> Option<Stop> {
        let focused = locate(gpu, focus);
        self.pending.evaluate_slice(gpu, breakpoints, instrumenter);
        self.pending.next_stop(gpu, breakpoints, focused)
    }

    /// Queues the warps that are at a breakpoint whose rule differs from `before`. Users often stop first and add the
    /// condition afterwards. The `shown` thread does not stop again.
    pub(crate) fn requeue_changed(
        &mut self,
        gpu: &LiveGpu,
        breakpoints: &Breakpoints,
        before: &HashMap<BreakpointId, Rule>,
        shown: Option<Focus>,
    ) {
        let is_new = |(id, rule): &(BreakpointId, &Rule)| before.get(id) != Some(*rule);
        let changed: Vec<_> = breakpoints.rules().filter(is_new).map(|(id, _)| id).collect();
        if changed.is_empty() {
            return;
        }
        let is_there = |warp: &&Warp| {
            let hit = breakpoints.at(warp.id.device, warp.active_pc());
            gpu.has_trapped(warp.id)
                && !self.pending.will_rerun(gpu, warp.id)
                && hit.is_some_and(|hit| hit.ids.iter().any(|id| changed.contains(id)))
        };
        let mut warps: Vec<_> = gpu.snapshot().warps.values().filter(is_there).collect();
        warps.sort_by_key(|warp| warp.order());
        self.pending.requeue(&changed, warps.into_iter(), locate(gpu, shown));
    }
}
