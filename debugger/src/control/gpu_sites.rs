//! Keeping the breakpoints that are set in GPU code in step with the user's and a step's.

use super::{Debugger, Error, Phase};
use crate::backend::{Gpu, GpuThread};

impl Debugger {
    /// Restores the breakpoints that were removed to skip one launch, while the driver holds back the next.
    pub(super) fn restore_skipped_sites(&mut self) -> Result<(), Error> {
        let gpu = self.target.live().filter(|_| self.hits.is_skipping_launch());
        let is_due = gpu.is_some_and(|gpu| self.hits.user_sites(gpu, &self.breakpoints) != *gpu.planted());
        if is_due { self.interrupt_gpu() } else { Ok(()) }
    }

    /// The mailbox of the kernel that `thread` runs, if its probes alone can tell its launch from all others.
    pub(super) fn mailbox_for_skip(&mut self, thread: &GpuThread) -> Option<u64> {
        let image = &self.target.inferior()?.image;
        let (gpu, agent) = (image.link.gpu()?, image.agent.as_ref().filter(|agent| agent.has_mailbox())?);
        let module = gpu.snapshot().grid_of(thread)?.module;
        let is_probe =
            |(device, pc)| (gpu as &dyn Gpu).code_at(device, pc).is_some_and(|it| it.symbols.is_site_stop(it.at));
        let has_only_probes = self.breakpoints.sites().into_iter().all(|(site, own)| own != module || is_probe(site));
        // The replays of a graph all have one id.
        let is_unique = !agent.records.has_launched_graph() || gpu.was_announced(thread.lane.warp.device, thread.grid);
        self.instrumenter.modules.variant(module).filter(|it| it.kernel.is_some() && has_only_probes && is_unique)?;
        agent.records.context(gpu.context_of(module)?)?.mailbox
    }

    /// Tells the probes of a suspended GPU which launch is being skipped, if any.
    pub(super) fn sync_launch_skip(&mut self) -> Result<(), Error> {
        if self.target.live().is_some_and(|gpu| !gpu.is_running()) {
            self.instrumenter.skip_launch(self.hits.skip_by_probes());
            self.sync_instrumentation()?;
        }
        Ok(())
    }

    /// Brings the breakpoints in the code up to date with the user's and the step's.
    pub(super) fn sync_gpu_sites(&mut self) {
        let has_failed = self.target.inferior().is_some_and(|inferior| inferior.has_failed());
        let Some(gpu) = self.target.live() else { return };
        let mut sites = match &self.phase {
            _ if has_failed => Default::default(),
            Phase::Stepping(step) if step.resumes_process() => step.sites(&self.breakpoints),
            _ => self.hits.user_sites(gpu, &self.breakpoints),
        };
        sites.extend(self.hits.internal_sites(gpu).into_iter().filter(|_| !has_failed));
        gpu.plant(&sites).iter().for_each(|(site, error)| self.breakpoints.refused(*site, error));
    }

    /// Puts a changed set of breakpoints into the code. A running kernel sees them only if it is stopped for that.
    pub(super) fn update_gpu_sites(&mut self) -> Result<(), Error> {
        let Some(gpu) = self.target.live().filter(|_| !self.phase.has_ended()) else { return Ok(()) };
        let before = self.breakpoints.sites();
        self.breakpoints.place(gpu, &mut self.instrumenter);
        let (is_running, is_behind) = (gpu.is_running(), self.sync_instrumentation()?);
        if !is_running {
            self.sync_gpu_sites();
        } else if is_behind || self.breakpoints.sites() != before {
            self.interrupt_gpu()?;
        }
        Ok(())
    }
}
