//! Starting, resuming and stopping the program.

use super::step::{Progress, expected_trap};
use super::{Debugger, Error, Event, Focus, Phase, Reason, Stop, Target};
use crate::backend::Gpu;
use crate::backend::host::StartMode;
use crate::breakpoints::{Breakpoints, Request};
use crate::diagnose::Finding;
use crate::instrument::passes::data_breakpoints::WatchStop;
use crate::task::NoProgress;
use crate::threads::{Fault, default_focus};

/// For a stop at a data breakpoint: a description with the access that the thread is about to make.
fn describe_data_access(gpu: &dyn Gpu, breakpoints: &Breakpoints, stop: &Stop) -> Option<String> {
    let (Reason::Breakpoint(ids), Some(Focus { thread, .. })) = (&stop.reason, stop.focus) else { return None };
    let Request::Data(data) = breakpoints.request(*ids.first()?)? else { return None };
    let code = gpu.code_at(thread.lane.warp.device, gpu.snapshot().warps.get(&thread.lane.warp)?.active_pc())?;
    let verb = if WatchStop::at(&code.symbols, code.at)?.is_write { "write" } else { "read" };
    Some(stop.description.replacen("Breakpoint", &format!("About to {verb} {}", data.location.label), 1))
}

impl Debugger {
    /// Lets a launched program run, or stops it before its first instruction. A dump reports its stop.
    pub fn start(&mut self, stop_on_entry: bool) -> Result<(), Error> {
        match (&self.phase, &self.target) {
            (Phase::Loaded, Target::None) => Err(Error::NotStarted),
            (Phase::Loaded, Target::Dump(dump)) => self.report_stop(Stop::for_dump(&**dump)),
            (Phase::Loaded, Target::Inferior(inferior)) if inferior.process.start_mode() == StartMode::Attached => {
                let started = self
                    .run()
                    .and_then(|()| self.serve_host(&NoProgress))
                    .and_then(|()| self.attach(None, &NoProgress));
                self.recover(started);
                if stop_on_entry && !self.phase.has_ended() { self.pause() } else { Ok(()) }
            }
            (Phase::Loaded, _) if stop_on_entry => {
                self.report_stop(Stop::new(Reason::Entry, None, "Before the program's first instruction"))
            }
            (Phase::Loaded, _) => {
                self.run()?;
                self.breakpoints.build_ahead(&self.instrumenter);
                Ok(())
            }
            (Phase::Ended, _) => Ok(()),
            _ => Err(Error::AlreadyStarted),
        }
    }

    /// The fault that the program is stopped at, if any. An error unless it can be resumed.
    pub(super) fn current_fault(&self) -> Result<Option<&Fault>, Error> {
        match (&self.inspect().stop()?.reason, &self.target) {
            (_, Target::Dump(_)) => Err(Error::Dump),
            (Reason::Fault(fault), _) => Ok(Some(fault)),
            _ => Ok(None),
        }
    }

    /// Lets the program run on. From a fault it does so as with no debugger: the kernel ends, and its calls return the error.
    pub fn resume(&mut self) -> Result<(), Error> {
        let code = self.current_fault()?.map(|fault| fault.cause.error_code());
        let running = code.map_or(Ok(()), |code| self.deliver_fault(code)).and_then(|()| self.run());
        self.recover(running);
        Ok(())
    }

    /// Lets the program run on, past every breakpoint in the focused thread's launch.
    pub fn resume_past_launch(&mut self) -> Result<(), Error> {
        self.current_fault()?;
        let focus = self.focus.ok_or(Error::NoFocus)?;
        let mailbox = self.mailbox_for_skip(&focus.thread);
        if self.hits.skip_launch(self.target.live().ok_or(Error::NoFocus)?, &focus.thread, mailbox) {
            let note = "Another launch may follow this one at any moment, so its blocks are watched as they start, which is slow. For full speed, pause and remove the breakpoints.";
            self.events.push_back(Event::Note(note.into()));
        }
        self.resume()
    }

    /// Stops the program wherever it is. One that is stopped already stays so.
    pub fn pause(&mut self) -> Result<(), Error> {
        if !matches!(self.inspect().stop(), Err(Error::Running)) {
            return self.inspect().stop().map(drop);
        }
        let paused = self.pause_now();
        self.recover(paused);
        Ok(())
    }

    pub(super) fn pause_now(&mut self) -> Result<(), Error> {
        if self.target.inferior().is_some_and(|inferior| inferior.has_gpu_state()) {
            self.connect(None, &NoProgress)?;
        }
        if self.phase.has_ended() {
            return Ok(());
        }
        self.target.inferior().map(|inferior| inferior.process.pause()).transpose()?;
        if self.suspend_and_inspect()? {
            return Ok(());
        }
        let Some(hangs) = self.find_hangs()? else { return Ok(()) };
        let gpu = self.target.gpu();
        let kept =
            gpu.zip(self.focus).and_then(|(gpu, focus)| gpu.snapshot().find(&focus.thread)).map(|(_, thread)| thread);
        let focus = kept.or_else(|| default_focus(gpu?)).map(Focus::from);
        self.report_stop(
            Stop::new(Reason::Pause, focus, if focus.is_some() { "Paused" } else { "Paused, with no kernel running" })
                .with(hangs),
        )
    }

    /// Suspends a running GPU, and stops the program if the GPU's state calls for it. Says whether it did.
    pub(super) fn suspend_and_inspect(&mut self) -> Result<bool, Error> {
        let Some(gpu) = self.target.live().filter(|gpu| gpu.is_running()) else { return Ok(false) };
        gpu.suspend()?;
        if matches!(&self.target, Target::Inferior(inferior) if inferior.has_failed()) {
            return Ok(false);
        }
        let Some(gpu) = self.target.live() else { return Ok(false) };
        if gpu.snapshot().warps.values().any(|warp| warp.broken) {
            self.attach_policy.offers = 0;
        }
        self.breakpoints.forget_ended(gpu.snapshot());
        self.hits.after_suspend(gpu);
        self.drop_stale_ranges()?;
        self.target.inferior().map(|inferior| inferior.report_suspension(&mut self.instrumenter, false)).transpose()?;
        if let (Phase::Stepping(step), Some(gpu)) = (&mut self.phase, self.target.live()) {
            match step.on_suspend(gpu, &self.breakpoints)? {
                Progress::Stopped(stop) => return self.report_stop(*stop).map(|()| true),
                // Whatever has stopped the GPU is then no part of the step.
                Progress::ThreadEnds => {
                    self.events.push_back(Event::kernel_ends(step.thread));
                    self.change_phase(Phase::Running { expected_trap: None });
                }
                _ => {}
            }
        }
        let stop = match (&mut self.phase, self.target.live()) {
            (Phase::Running { expected_trap }, Some(gpu)) => self
                .hits
                .collect(gpu, &self.breakpoints, self.focus, expected_trap)
                .or_else(|| self.hits.next_stop(gpu, &self.breakpoints, &self.instrumenter, self.focus)),
            _ => None,
        };
        let stop = stop.map_or_else(|| self.serve_injected_traps(), |stop| Ok(Some(stop)))?;
        stop.map(|stop| self.report_stop(stop)).transpose().map(|halted| halted.is_some())
    }

    /// Evaluates one time slice of the traps. The program stops at a match, and runs on when all have been evaluated.
    pub(super) fn evaluate_traps(&mut self) -> Result<(), Error> {
        let gpu = self.target.live();
        match gpu.and_then(|gpu| self.hits.next_stop(gpu, &self.breakpoints, &self.instrumenter, self.focus)) {
            Some(stop) => self.report_stop(stop),
            None => self.resume_gpu(),
        }
    }

    /// Suspends the GPU for a moment. It runs on, unless its state calls for a stop.
    pub(super) fn interrupt_gpu(&mut self) -> Result<(), Error> {
        if self.suspend_and_inspect()? { Ok(()) } else { self.resume_gpu() }
    }

    /// Undoes a suspension that led to no stop. A step does that itself, since it may have other plans.
    pub(super) fn resume_gpu(&mut self) -> Result<(), Error> {
        match self.phase {
            Phase::Running { .. } if !self.hits.pending.is_evaluating() => self.resume_all(),
            _ => Ok(()),
        }
    }

    pub(super) fn run(&mut self) -> Result<(), Error> {
        let expected_trap =
            self.target.live().zip(self.focus).and_then(|(gpu, focus)| expected_trap(gpu, &focus.thread));
        let planted =
            |pc: &_| self.focus.is_some_and(|focus| self.breakpoints.at(focus.thread.lane.warp.device, *pc).is_some());
        self.change_phase(Phase::Running { expected_trap: expected_trap.filter(planted) });
        self.deliver_signals();
        self.target.inferior().into_iter().for_each(|inferior| inferior.save_watched_bytes(&self.breakpoints));
        self.target.inferior().map(|inferior| inferior.release_stopped_thread()).transpose()?;
        if self.stop_on_host(&NoProgress)? { Ok(()) } else { self.evaluate_traps() }
    }

    pub(super) fn resume_all(&mut self) -> Result<(), Error> {
        if let (Phase::Stepping(step), Some(gpu)) = (&mut self.phase, self.target.gpu()) {
            step.passed.extend(step.pending_hits.drain(..).map(|hit| hit.verdict.id));
            step.passed.extend(self.hits.pending.abandon(gpu, &self.breakpoints));
        }
        if let Some(gpu) = self.target.live().filter(|gpu| !gpu.is_running()) {
            self.hits.before_resume(gpu, &self.breakpoints);
        }
        self.sync_launch_skip()?;
        self.sync_gpu_sites();
        self.target
            .live()
            .filter(|gpu| !gpu.is_running())
            .map(|gpu| self.instrumenter.before_resume(gpu))
            .transpose()?;
        self.hits.pending.rerun.clear();
        let is_frozen = self.target.inferior().and_then(|it| it.image.delivery.as_ref()).is_some_and(|it| it.is_frozen);
        self.target.live().filter(|_| !is_frozen).map(|gpu| gpu.resume()).transpose()?;
        self.target.inferior().map(|inferior| inferior.process.resume()).transpose()?;
        Ok(())
    }

    pub(super) fn change_phase(&mut self, phase: Phase) {
        let Phase::Stepping(mut step) = std::mem::replace(&mut self.phase, phase) else { return };
        if let Some(gpu) = self.target.live() {
            // One stop covers all threads at the breakpoint at which the step has ended.
            let is_shown = |id| matches!(&self.phase, Phase::Stopped(stop) if stop.is_at(id));
            step.pending_hits.retain(|hit| !is_shown(hit.verdict.id) || hit.has_moved(gpu));
            step.passed.extend(self.hits.pending.after_step(gpu, std::mem::take(&mut step.pending_hits)));
        }
        self.events.extend(step.unfinished_note().map(Event::Note));
        for request in step.passed.iter().filter_map(|id| self.breakpoints.request(*id)) {
            let note = format!(
                "Other threads ran through the breakpoint at {request} during the step, which keeps to its own thread."
            );
            self.events.push_back(Event::Note(note));
        }
    }

    /// Gives the findings of a crash or a hang the stacks of the other threads that run Python code.
    fn add_python_threads(&mut self, stop: &mut Stop) {
        let is_fatal = matches!(stop.reason, Reason::Fault(_) | Reason::Signal(_) | Reason::Pause);
        let Some(inferior) = self.target.inferior().filter(|_| is_fatal && !stop.findings.is_empty()) else { return };
        let threads = inferior.python_threads(stop.host_thread());
        stop.findings.iter_mut().for_each(|finding| finding.threads.clone_from(&threads));
    }

    pub(super) fn report_stop(&mut self, mut stop: Stop) -> Result<(), Error> {
        self.target.inferior().map(|inferior| inferior.process.pause()).transpose()?;
        self.take_output();
        self.end_host_step(&mut stop)?;
        if !self.is_unattended && self.inspect().dump().is_none() {
            stop = stop.at_brkpt();
        }
        let access = self.target.gpu().and_then(|gpu| describe_data_access(gpu, &self.breakpoints, &stop));
        stop.description = access.unwrap_or(stop.description);
        self.inspect().resolve_generated_sources(&mut stop);
        stop.findings.iter_mut().for_each(|finding| self.inspect().add_launch_site(finding));
        self.add_python_threads(&mut stop);
        self.inspect().add_model_lines(&mut stop.findings, Some(&mut stop.description));
        stop.findings.iter_mut().filter(|_| self.shows_libraries).for_each(Finding::unfold);
        self.target.live().map(|gpu| gpu.watch_launches()).transpose()?;
        if self.target.inferior().is_some_and(|inferior| inferior.has_failed()) {
            self.breakpoints.close_all_launches(true);
        }
        self.close_log();
        self.focus = stop.focus;
        self.hits.on_stop();
        (self.attach_policy.offers, self.attach_policy.reattaches) = (0, 0);
        self.sync_launch_skip()?;
        self.change_phase(Phase::Stopped(stop.clone().into()));
        self.sync_gpu_sites();
        self.events.push_back(Event::Stopped(stop.into()));
        Ok(())
    }
}
