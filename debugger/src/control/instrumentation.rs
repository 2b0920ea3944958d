//! The instrumenter's part in run control: its control blocks, and the warps that its code has trapped.

use super::event::Events;
use super::inferior::Reported;
use super::{Caveat, CheckCoverage, Debugger, Error, Event, Phase, Reason, Stop};
use crate::backend::Warp;
use crate::breakpoints::Breakpoints;
use crate::diagnose::Finding;
use crate::instrument::{Limitation, Reporter, TrapVerdict};

/// Takes what the passes find to the user.
struct PassReporter<'a> {
    breakpoints: &'a Breakpoints,
    reported: &'a mut Reported,
    coverage: &'a mut CheckCoverage,
    events: &'a mut Events,
}

impl Reporter for PassReporter<'_> {
    fn is_selected(&self, kernel: &str) -> bool {
        self.breakpoints.is_for_kernel(kernel)
    }

    fn is_new(&mut self, finding: &Finding) -> bool {
        self.reported.is_new(finding)
    }

    fn note(&mut self, limitation: Limitation) {
        let note = match limitation {
            Limitation::UnknownMemory(kernel) => self.coverage.note_unknown(kernel),
            Limitation::SharedSite => self.coverage.add_caveat(Caveat::SharedSite).map(|caveat| caveat.to_string()),
            Limitation::Warning(text) => {
                self.coverage.add_caveat(Caveat::Unsafe(text)).map(|caveat| caveat.to_string())
            }
        };
        self.events.extend(note.map(Event::Note));
    }
}

impl Debugger {
    /// For a finding that the user has suppressed: has it stand for no others.
    pub fn dismiss(&mut self, finding: &Finding) {
        let hidden = self.target.inferior().map(|inferior| inferior.image.reported.dismiss(finding));
        self.events.extend(hidden.into_iter().flatten().map(|finding| Event::Found(finding.into())));
    }

    /// Writes the control blocks, as far as that can be done now. Says whether the GPU has to stand still for the rest.
    pub(super) fn sync_instrumentation(&mut self) -> Result<bool, Error> {
        Ok(self.target.live().map_or(Ok(false), |gpu| self.instrumenter.sync(gpu))?)
    }

    /// Suspends the GPU, and has injected code neither stop nor hold a warp any more.
    pub(super) fn disarm_instrumentation(&mut self) -> Result<(), Error> {
        self.target.live().map(|gpu| gpu.suspend()).transpose()?;
        self.target.inferior().map(|inferior| inferior.report_suspension(&mut self.instrumenter, true)).transpose()?;
        self.sync_instrumentation().map(drop)
    }

    /// Has injected code ask again before it reads global memory, since some of that may have gone. With no debugger
    /// attached that waits for the next launch, as the program may be ending.
    pub(super) fn forget_memory(&mut self) -> Result<(), Error> {
        if !self.instrumenter.caches_memory() {
            return Ok(());
        }
        // The call may have unloaded a module, whose control blocks must then be left alone.
        self.serve_gpu()?;
        let was_stale = std::mem::replace(&mut self.attach_policy.has_stale_ranges, true);
        let Some(image) = self.target.inferior().map(|inferior| &inferior.image) else { return Ok(()) };
        match image.link.gpu() {
            Some(gpu) if gpu.is_running() => self.interrupt_gpu(),
            Some(_) => self.drop_stale_ranges(),
            None => Ok(image.agent.iter().filter(|_| !was_stale).try_for_each(|agent| agent.begin_epoch())?),
        }
    }

    /// Does that, if it is due, on a suspended GPU.
    pub(super) fn drop_stale_ranges(&mut self) -> Result<(), Error> {
        let gpu = self.target.live().filter(|_| std::mem::take(&mut self.attach_policy.has_stale_ranges));
        Ok(gpu.map_or(Ok(()), |gpu| self.instrumenter.on_free(gpu))?)
    }

    /// Has the warps judged that injected code has trapped, so that each can go on. Gives the stop for the first new finding.
    pub(super) fn serve_injected_traps(&mut self) -> Result<Option<Stop>, Error> {
        let Some(image) = self.target.inferior().map(|inferior| &mut inferior.image) else { return Ok(None) };
        let Some(gpu) = image.link.gpu() else { return Ok(None) };
        let has_run =
            |warp: &Warp| if let Phase::Stepping(step) = &self.phase { step.has_moved(warp.id) } else { true };
        let mut reporter = PassReporter {
            breakpoints: &self.breakpoints,
            reported: &mut image.reported,
            coverage: &mut self.coverage,
            events: &mut self.events,
        };
        Ok(match self.instrumenter.on_traps(gpu, &has_run, &mut reporter)? {
            TrapVerdict::Resume => None,
            TrapVerdict::Found(finding) => Some(Stop::new(Reason::MemoryViolation, None, "").with(vec![*finding])),
        })
    }
}
