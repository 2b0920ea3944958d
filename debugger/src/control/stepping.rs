//! Starting, advancing and ending a step, on the GPU or the host.

use super::step::{HostStep, Progress, Step};
use super::{Debugger, Error, Event, Phase, Reason, StepKind, StepUnit, Stop, Warning};
use crate::breakpoints::Group;
use crate::ids::HostThreadId;
use crate::task::NoProgress;
use crate::threads::HostFocus;

impl Debugger {
    /// Chooses which warps move in later steps.
    pub fn set_step_unit(&mut self, unit: StepUnit) {
        self.step_unit = unit;
    }

    /// Steps the focused thread. The step ends in a later [`Event::Stopped`], or with the thread.
    pub fn step(&mut self, kind: StepKind, by_instruction: bool) -> Result<(), Error> {
        if self.current_fault()?.is_some() {
            return Err(Error::Faulted);
        }
        let (gpu, focus) = self.target.live().zip(self.focus).ok_or(Error::NoFocus)?;
        let own = focus.thread.lane.warp;
        self.hits.pending.evaluate(gpu, &self.breakpoints, |warp| (warp.device, warp.sm) == (own.device, own.sm));
        match Step::begin(gpu, focus, kind, by_instruction, self.step_unit, self.shows_libraries)? {
            Ok(step) => {
                self.phase = Phase::Stepping(step.into());
                Ok(())
            }
            Err(focus) => self.report_stop(Stop::new(Reason::Step, Some(focus), "Step")),
        }
    }

    pub(super) fn advance_step(&mut self) -> Result<(), Error> {
        let (Phase::Stepping(step), Some(gpu)) = (&mut self.phase, self.target.live().filter(|gpu| !gpu.is_running()))
        else {
            return Ok(());
        };
        let (was_alone, thread) = (!step.resumes_process(), step.thread);
        match step.advance(gpu, &self.breakpoints) {
            Ok(Progress::Going) => self.serve_injected_traps()?.map_or(Ok(()), |stop| self.report_stop(stop)),
            Ok(Progress::Stopped(stop)) => self.report_stop(*stop),
            Ok(Progress::NeedsProcess) => {
                if was_alone {
                    let note = format!(
                        "The step of {thread} waits for other threads, so the whole program runs until it ends. Pause to stop it."
                    );
                    self.events.push_back(Event::Note(note));
                }
                self.resume_all()
            }
            Ok(Progress::ThreadEnds) => {
                if !self.return_to_launcher()? {
                    self.events.push_back(Event::kernel_ends(thread));
                }
                self.run()
            }
            Err(error) if !self.target.inferior().is_some_and(|inferior| inferior.process.is_exiting()) => {
                self.events.push_back(Event::Warning(Warning::StepFailed(error)));
                self.target.live().map(|gpu| gpu.read_again()).transpose()?;
                self.pause_now()
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Steps a host thread, while all else runs. The step ends in a later [`Event::Stopped`], or with the thread.
    pub fn step_host(&mut self, thread: HostThreadId, kind: StepKind, by_instruction: bool) -> Result<(), Error> {
        self.current_fault()?;
        match self.plan_host_step(&self.inspect().host_focus(thread), kind, by_instruction)? {
            Some(focus) => {
                let stopped_thread = self.target.inferior().and_then(|inferior| inferior.image.host.stopped_thread);
                self.report_stop(Stop::on_host(Reason::Step, focus, "Step"))?;
                self.target
                    .inferior()
                    .into_iter()
                    .for_each(|inferior| inferior.image.host.stopped_thread = stopped_thread);
                Ok(())
            }
            None => self.resume(),
        }
    }

    /// Plans a step, or gives where it ends if that needs no code to run.
    fn plan_host_step(
        &mut self,
        focus: &HostFocus,
        kind: StepKind,
        by_instruction: bool,
    ) -> Result<Option<HostFocus>, Error> {
        let Some(inferior) = self.target.inferior() else { return Err(Error::Dump) };
        let (thread, frames) = (focus.thread, inferior.frames(focus, 256));
        let step = match HostStep::begin(
            &inferior.view(thread),
            &inferior.layout(),
            &frames,
            kind,
            by_instruction,
            self.shows_libraries,
        ) {
            Ok(step) => step,
            Err(focus) => return Ok(Some(focus)),
        };
        // A queued stop of this thread's is for its present instruction, which the user has now seen.
        if let Some(index) = inferior
            .image
            .host
            .pending_stops
            .iter()
            .position(|due| due.host_thread() == Some(thread) && due.is_breakpoint())
        {
            inferior.image.host.pending_stops.remove(index);
            inferior.process.release_from_breakpoint(thread)?;
        }
        inferior.process.set_stepping(thread, step.is_single_step);
        inferior.image.host.step = Some(step);
        self.sync_host_traps();
        Ok(None)
    }

    /// For a step that has run off the end of a kernel: steps the host thread whose launch was stepped into to the
    /// user's next line. Says whether there is such a thread.
    fn return_to_launcher(&mut self) -> Result<bool, Error> {
        let launcher =
            self.target.inferior().and_then(|it| it.image.host.launcher.take().filter(|_| it.process.is_paused()));
        launcher.map_or(Ok(false), |thread| self.plan_host_step(&thread.into(), StepKind::Over, false).map(|_| true))
    }

    /// Cancels any host step, for a stop. A step into a kernel ends at an internal breakpoint, which is reported as a
    /// step.
    pub(super) fn end_host_step(&mut self, stop: &mut Stop) -> Result<(), Error> {
        let mut has_ended_on_gpu = false;
        if let Some(id) = self.breakpoints.of_step() {
            if let Reason::Breakpoint(ids) = &mut stop.reason {
                ids.retain(|own| *own != id);
                has_ended_on_gpu = ids.is_empty();
                if has_ended_on_gpu {
                    (stop.reason, stop.description) =
                        (Reason::Step, stop.description.replacen("Breakpoint", "Step", 1));
                }
            }
            self.breakpoints.replace(&Group::Step, Vec::new(), &NoProgress);
            self.target.live().into_iter().for_each(|gpu| self.breakpoints.place(gpu, &mut self.instrumenter));
            self.sync_instrumentation()?;
        }
        let Some(inferior) = self.target.inferior() else { return Ok(()) };
        inferior.image.host.layout.take();
        let Some(step) = inferior.image.host.step.take() else { return Ok(()) };
        inferior.process.set_stepping(step.thread, false);
        inferior.image.host.launcher = has_ended_on_gpu.then_some(step.thread).or(inferior.image.host.launcher);
        inferior.image.host.pending_stops.retain(|due| {
            !matches!(due.reason, Reason::Step)
                || due.host_thread().is_some_and(|it| inferior.process.release_from_breakpoint(it).is_err())
        });
        self.sync_host_traps();
        Ok(())
    }
}
