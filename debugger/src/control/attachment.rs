//! When the Debugger API attaches to a program that cudap has launched, and when it detaches again.
//!
//! Each launch is some twenty times slower while it is attached, and attaching and detaching take as long as 3,000 such
//! launches. So it detaches once that many have passed with no stop, or sooner if another cudap waits for the GPU.

use std::time::Duration;

use super::{Checks, Debugger, Error, Event, GpuUnavailable, Warning};
use crate::backend::{Gpu, Locks};
use crate::ids::HostThreadId;
use crate::task::{NoProgress, Task};

/// How often the mailbox is looked at.
pub(super) const MAILBOX_INTERVAL: Duration = Duration::from_millis(4);
/// How many of the agent's offers make those 3,000 launches.
const OFFERS: u32 = 3;
/// The most times that this number is doubled.
const MAX_DOUBLINGS: u32 = 8;

#[derive(Default)]
pub(super) struct AttachPolicy {
    /// Whether a kernel of this epoch could miss a stop with no debugger attached.
    pub is_needed: bool,
    /// The offers to detach since the last trap.
    pub offers: u32,
    /// How often it has had to attach again since the last stop. Each time doubles the wait for a detach.
    pub reattaches: u32,
    /// Whether memory has been freed that probes believe they can read.
    pub has_stale_ranges: bool,
    has_detached: bool,
    /// Whether it has had to wait for another cudap.
    has_waited: bool,
}

impl Debugger {
    /// For breakpoints that have changed: has each kernel's next launch be planned anew, and attaches for those that may
    /// be running or queued.
    pub(super) fn replan_launches(&mut self, task: &dyn Task) -> Result<(), Error> {
        let Some(inferior) = self.target.alive(&self.phase) else { return Ok(()) };
        inferior.image.agent.iter().try_for_each(|agent| agent.begin_epoch())?;
        (self.attach_policy.is_needed, self.attach_policy.offers) = (false, 0);
        let may_hit = || self.breakpoints.has_gpu_data() || inferior.image.registry.may_hit(&self.breakpoints);
        if inferior.image.link.is_deferred() && inferior.has_gpu_state() && may_hit() {
            self.attach(None, task)
        } else {
            Ok(())
        }
    }

    /// Attaches, if that has been put off, and leaves the GPU as if it ran.
    pub(super) fn connect(&mut self, waiting: Option<HostThreadId>, task: &dyn Task) -> Result<bool, Error> {
        let Some(inferior) = self.target.inferior().filter(|it| it.image.link.is_deferred()) else { return Ok(false) };
        // A user may stay at a stop for any time, so only the ranks of a batch job wait for each other.
        let gpus = inferior.image.agent.iter().flat_map(|agent| agent.records.gpus());
        let locks = Locks::on_gpus(gpus, self.is_unattended, task);
        if locks.took_turns && !std::mem::replace(&mut self.attach_policy.has_waited, true) {
            self.events.push_back(Event::Warning(Warning::SharedGpu));
        }
        let Some(news) = inferior.attach(waiting)? else { return Ok(false) };
        self.serve_inferior(news, task)?;
        let Some(gpu) = self.target.live() else { return Ok(false) };
        gpu.locks = locks;
        self.breakpoints.place(gpu, &mut self.instrumenter);
        self.attach_policy.offers = 0;
        self.report_breakpoints();
        Ok(true)
    }

    /// The same, and then stops for what it finds or runs on.
    pub(super) fn attach(&mut self, waiting: Option<HostThreadId>, task: &dyn Task) -> Result<(), Error> {
        if self.connect(waiting, task)? { self.interrupt_gpu() } else { Ok(()) }
    }

    /// The same, for a reason that may come again and again with no stop.
    pub(super) fn attach_for(&mut self, waiting: Option<HostThreadId>, task: &dyn Task) -> Result<(), Error> {
        self.attach_policy.reattaches += u32::from(std::mem::take(&mut self.attach_policy.has_detached));
        self.attach(waiting, task)
    }

    /// Whether a warp may be waiting at the mailbox.
    pub(super) fn expects_request(&self) -> bool {
        self.inspect().stop().is_err() && (self.instrumenter.has_detached() || self.hits.is_skipping_by_probes())
    }

    /// Whether the agent's own kernels may be reading canaries, or the results of operations.
    pub(super) fn expects_reports(&self) -> bool {
        let coverage = &self.coverage;
        let has_canaries =
            self.memory.checks.has(Checks::GLOBAL) && (coverage.has_tensors || !coverage.guarded.is_empty());
        self.inspect().stop().is_err() && (has_canaries || !coverage.searched.is_empty())
    }

    /// Reports what those have found, and comes to a warp that waits at the mailbox, if one does.
    pub(super) fn serve_mailbox(&mut self, task: &dyn Task) -> Result<(), Error> {
        let (is_expected, has_reports) = (self.expects_request(), self.expects_reports());
        let found = self.target.alive(&self.phase).filter(|_| has_reports).map(|it| it.mailed_findings());
        self.events.extend(found.into_iter().flatten().map(|finding| Event::Found(finding.into())));
        let agent = self.target.alive(&self.phase).and_then(|inferior| inferior.image.agent.as_ref());
        if !agent.is_some_and(|agent| agent.take_request() && is_expected) {
            return Ok(());
        }
        tracing::debug!("a warp asks for the debugger");
        if self.target.live().is_some() { self.interrupt_gpu() } else { self.attach_for(None, task) }
    }

    /// For the agent's offer: detaches, if nothing has needed the debugger for a while and no warp can be near a stop.
    pub(super) fn consider_detaching(&mut self, waiting: HostThreadId) -> Result<(), Error> {
        let policy = &mut self.attach_policy;
        policy.offers += 1;
        let is_wanted = self.target.live().is_some_and(|gpu| gpu.locks.is_wanted());
        let is_due =
            (is_wanted || policy.offers >= OFFERS << policy.reattaches.min(MAX_DOUBLINGS)) && !policy.is_needed;
        let is_free =
            self.phase.is_running_freely() && !self.hits.is_skipping_launch() && !self.breakpoints.has_gpu_data();
        let can_return = self.target.inferior().is_some_and(|inferior| {
            let has_mailbox = inferior.image.agent.as_ref().is_some_and(|agent| agent.has_mailbox());
            has_mailbox
                && inferior.image.host.step.is_none()
                && inferior.image.link.gpu().is_some_and(|it| it.is_running())
        });
        if is_due && is_free && can_return { self.detach_for_now(Some(waiting)) } else { Ok(()) }
    }

    /// Detaches from a running GPU, unless a warp may be near a stop.
    pub(super) fn detach_for_now(&mut self, waiting: Option<HostThreadId>) -> Result<(), Error> {
        if self.suspend_and_inspect()? {
            return Ok(());
        }
        let Some(inferior) = self.target.inferior() else { return Ok(()) };
        let (Some(gpu), agent) = (inferior.image.link.gpu_mut(), inferior.image.agent.as_ref()) else { return Ok(()) };
        let is_quiet = gpu.snapshot().warps.values().all(|warp| !warp.broken)
            && gpu.snapshot().grids.values().all(|grid| self.instrumenter.modules.variant(grid.module).is_none());
        if !is_quiet
            || !self.instrumenter.set_mailboxes(|module| agent?.records.context(gpu.context_of(module)?)?.mailbox)
        {
            self.instrumenter.set_mailboxes(|_| None);
            return self.resume_gpu();
        }
        self.instrumenter.sync(gpu)?;
        gpu.plant(&Default::default());
        self.instrumenter.on_detach();
        self.breakpoints.forget_modules();
        (self.hits, self.attach_policy.has_detached) = (Default::default(), true);
        if let Some(error) = inferior.detach_for_now(waiting).err().filter(|_| !inferior.process.is_exiting()) {
            inferior.image.agent.iter_mut().for_each(|agent| agent.release_warps());
            let news = inferior.give_up_gpu(GpuUnavailable::LateAttach(error));
            return news.map_or(Ok(()), |news| self.serve_inferior(news, &NoProgress));
        }
        Ok(())
    }
}
