//! Finding the GPU's faults where the driver reports none, and resuming the program from a fault.

use std::time::Instant;

use super::{Debugger, Error, Event, LostFault, Phase, Stop, Warning};
use crate::ids::HostThreadId;
use crate::task::Task;

impl Debugger {
    /// For a paused program whose GPU is suspended at a fault: has it get the error `code` when it is resumed.
    pub(super) fn deliver_fault(&mut self, code: u32) -> Result<(), Error> {
        self.disarm_instrumentation()?;
        (self.hits, self.focus) = Default::default();
        Ok(self.target.inferior().map_or(Ok(()), |inferior| inferior.deliver_fault(code))?)
    }

    /// Attaches to a program whose driver has suspended a faulted kernel, and stops for that fault.
    pub(super) fn attach_for_fault(&mut self, task: &dyn Task) -> Result<(), Error> {
        let Some(inferior) = self.target.inferior().filter(|inferior| inferior.image.link.gpu().is_none()) else {
            return Ok(());
        };
        if inferior.has_failed() {
            return inferior.note_later_fault(true, &mut self.events);
        }
        if !inferior.image.link.is_deferred() && !inferior.image.holds_faults
            || self.connect(None, task)? && self.suspend_and_inspect()?
        {
            return Ok(());
        }
        let lost = if self.target.live().is_some() { LostFault::ThreadsExited } else { LostFault::NotAttached };
        match self.phase {
            Phase::Running { .. } => self.report_stop(Stop::for_lost_fault(lost)),
            _ => {
                self.events.push_back(Event::Warning(Warning::LostFault(lost)));
                Ok(())
            }
        }
    }

    /// Polls for a hidden fault on behalf of a thread that has waited, or is about to exit, and releases the thread.
    pub(super) fn poll_for_fault(&mut self, thread: HostThreadId, is_exit: bool) -> Result<(), Error> {
        let is_running = self.phase.is_running_freely();
        let Some(inferior) = self.target.inferior() else { return Ok(()) };
        let poll = inferior.begin_poll(thread, is_exit, is_running);
        // An SM's record can be read only while the GPU is suspended.
        if is_running && inferior.image.link.gpu().is_some_and(|gpu| gpu.is_running()) {
            self.interrupt_gpu()?;
        }
        self.target.inferior().map(|inferior| inferior.end_poll(poll)).transpose()?;
        self.finish_polls()
    }

    pub(super) fn finish_polls(&mut self) -> Result<(), Error> {
        let is_stopped = self.inspect().stop().is_ok();
        Ok(self.target.alive(&self.phase).map_or(Ok(()), |inferior| inferior.finish_polls(is_stopped))?)
    }

    /// Makes sure that no call waits long for a faulted kernel.
    pub(super) fn bound_waits(&mut self) -> Result<(), Error> {
        let Some(inferior) = self.target.inferior().filter(|_| self.phase.is_running_freely()) else { return Ok(()) };
        if inferior.bound_waits(&mut self.events)? { self.resume_gpu() } else { Ok(()) }
    }

    /// Inspects a GPU that has sent no event for a while, since it may have stopped without one.
    pub(super) fn check_for_lost_stop(&mut self) -> Result<(), Error> {
        let began = Instant::now();
        let alive = self.target.alive(&self.phase);
        let Some(inferior) = alive.filter(|inferior| inferior.lost_stop_deadline().is_some_and(|due| due <= began))
        else {
            return Ok(());
        };
        inferior.warn_of_other_debuggers(&mut self.events);
        // The driver's side in a program that a signal has stopped could not answer.
        if !inferior.process.is_suspended() && !inferior.needs_polling() {
            tracing::debug!("looking for a lost stop");
            if !self.suspend_and_inspect()? {
                let is_held = self.target.live().is_some_and(|gpu| gpu.holds_back_launches());
                self.events.extend(is_held.then_some(Event::Warning(Warning::LaunchesHeld)));
                self.resume_gpu()?;
            }
        }
        self.target.inferior().into_iter().for_each(|inferior| inferior.other_debuggers.end_check(began));
        Ok(())
    }
}
