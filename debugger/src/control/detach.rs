//! Detaching from a program, which runs on.
//!
//! Some programs still need this process after that. One whose output goes to cudap needs a reader. One whose driver
//! suspends faulted kernels needs a debugger at a later fault, and one that has had a fault may need its calls to keep
//! failing.

use std::os::fd::BorrowedFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::inferior::Inferior;
use super::{Config, Debugger, Error, Event, OnApiError, Phase, Target, Techniques, Warning};
use crate::backend::Gpu;
use crate::backend::host::{StartMode, Stream};
use crate::backend::live::{CallGroup, ConnectError, WAITING_MESSAGE, detach};
use crate::ids::HostThreadId;
use crate::task::NoProgress;
use crate::threads::Fault;

impl Inferior {
    /// Whether it would hang or miss an error with no debugger.
    fn needs_debugger(&self) -> bool {
        match &self.image.delivery {
            Some(delivery) => !delivery.is_native,
            // The driver prints a notice when it suspends a faulted kernel, which is soon enough to attach again.
            None => self.image.holds_faults && !self.process.has_output(),
        }
    }
}

impl Debugger {
    /// Has a launched program survive the end of the run and of cudap, as an attached one does.
    pub fn set_detach_on_exit(&mut self) {
        self.target.inferior().into_iter().for_each(|inferior| inferior.process.set_detach_on_exit());
    }

    /// Whether the program is to survive the end of the run.
    pub(crate) fn detaches_on_exit(&self) -> bool {
        matches!(&self.target, Target::Inferior(inferior) if inferior.process.detaches_on_exit())
    }

    /// Detaches from a program that is to survive the run, and kills any other. [`Debugger::serve_detached_to_end`] must follow.
    pub fn detach_or_kill(&mut self) {
        if !self.detaches_on_exit() {
            return self.kill();
        }
        if self.phase.has_ended() || self.is_detached {
            return;
        }
        self.close_log();
        let released = self.release_gpu();
        let Some(inferior) = self.target.inferior() else { return };
        let is_released = released.is_ok();
        if let Some(error) = released.err().filter(|_| !inferior.process.is_exiting()) {
            self.events.push_back(Event::Warning(Warning::UncleanDetach(error)));
        }
        self.is_detached = true;
        if inferior.needs_debugger() && is_released && self.trace_for_faults().is_ok() {
            return self.events.push_back(Event::Detached);
        }
        self.stop_tracing();
    }

    /// Detaches the Debugger API from the GPU, unless the program still needs it.
    fn release_gpu(&mut self) -> Result<(), Error> {
        let mut fault = self.current_fault().ok().flatten().map(|fault| fault.cause);
        if fault.is_none() && self.target.inferior().is_some_and(|it| it.image.link.gpu().is_some() && !it.has_failed())
        {
            self.disarm_instrumentation()?;
            let Some(Inferior { process, image, .. }) = self.target.inferior() else { return Ok(()) };
            let Some(gpu) = image.link.gpu_mut() else { return Ok(()) };
            process.resume()?;
            process.with_children_detached(|process| gpu.clear(process))?;
            // A fault that has happened just now would be lost by the detach.
            fault = Fault::find(&*gpu, gpu.snapshot().warps.values()).map(|fault| fault.cause);
        }
        let Some(inferior) = self.target.inferior() else { return Ok(()) };
        if let Some(cause) = fault {
            inferior.process.pause()?;
            return self.deliver_fault(cause.error_code());
        }
        let Some(gpu) = (!inferior.needs_debugger()).then(|| inferior.image.link.take_gpu()).flatten() else {
            return Ok(());
        };
        Ok(inferior.process.with_children_detached(|process| detach(gpu, process, None))?)
    }

    /// Keeps tracing the program, only to deliver its faults.
    fn trace_for_faults(&mut self) -> Result<(), Error> {
        (self.breakpoints, self.instrumenter, self.catches, self.memory, self.hits) = Default::default();
        (self.is_unattended, self.on_api_error) = (true, OnApiError::Hide);
        let Some(inferior) = self.target.inferior() else { return Ok(()) };
        inferior.set_on_api_error(OnApiError::Hide)?;
        inferior.process.stop_following_children();
        inferior.children = Default::default();
        inferior.image.agent.iter_mut().try_for_each(|agent| agent.turn_off())?;
        [CallGroup::Loads, CallGroup::Frees].into_iter().try_for_each(|it| inferior.unwatch_calls(it))?;
        self.sync_host_traps();
        self.run()
    }

    /// Takes all traps out of the program, and no longer traces it.
    pub(super) fn stop_tracing(&mut self) {
        let Some(inferior) = self.target.inferior() else { return };
        // It fails only if the program has been killed.
        inferior.image.agent.iter_mut().for_each(|agent| _ = agent.turn_off());
        if let Some(mut gpu) = inferior.image.link.take_gpu() {
            inferior.process.clear_and_resume();
            let _: Result<(), ConnectError> =
                gpu.clear(&mut inferior.process).and(detach(gpu, &mut inferior.process, None));
        }
        inferior.children = Default::default();
        if inferior.image.holds_faults {
            // Yama may allow only ancestors to trace a process, and the child that would attach at a fault is none.
            let _ = inferior.process.allow_tracer(std::process::id().into(), None);
        }
        inferior.process.detach();
        inferior.exit = inferior.process.exit();
        let last = inferior.exit.map_or(Event::Detached, |exit| Event::Exited(exit.code()));
        self.change_phase(Phase::Ended);
        self.events.push_back(last);
    }

    /// Whether a detached program still needs this process.
    pub fn is_needed(&self) -> bool {
        let Target::Inferior(inferior) = &self.target else { return false };
        self.is_detached && (!self.phase.has_ended() || inferior.process.has_output())
    }

    /// Serves a detached program for as long as it needs that. `on_fault` is to have a new process call
    /// [`Debugger::deliver_held_fault`], since the program's driver does not accept the same debugger a second time.
    pub fn serve_detached_to_end(&mut self, on_fault: &dyn Fn(HostThreadId)) {
        while self.is_needed() {
            self.serve_detached(None).then(|| self.inspect().pid()).flatten().map(on_fault);
        }
    }

    /// Serves a detached program, and sleeps until there is more to do or `also` is readable. The exit of a launched
    /// one is then in [`Debugger::exit_status`]. Says whether its driver has suspended a faulted kernel.
    pub fn serve_detached(&mut self, also: Option<BorrowedFd>) -> bool {
        if !self.phase.has_ended() {
            self.advance(&NoProgress);
            self.events.clear();
            self.deliver_signals();
            if self.resume().is_err() && !self.phase.has_ended() {
                self.wait_for(also);
            }
            return false;
        }
        let Some(inferior) = self.target.inferior() else { return false };
        let is_notice = |(stream, text): &(Stream, String)| *stream == Stream::Stderr && text.contains(WAITING_MESSAGE);
        if inferior.process.take_output().iter().any(is_notice) && inferior.image.holds_faults {
            return true;
        }
        inferior.exit = inferior.exit.or(inferior.process.reap());
        if inferior.exit.is_none() && also.is_some() || inferior.process.has_output() {
            let files = inferior.process.notifiers().chain(also).map(|file| PollFd::new(file, PollFlags::POLLIN));
            let _ = poll(&mut files.collect::<Vec<_>>(), PollTimeout::NONE);
        }
        false
    }

    /// Attaches to a program whose driver has suspended a faulted kernel, delivers the error, and stays until the
    /// program exits.
    pub fn deliver_held_fault(pid: HostThreadId) -> Result<(), Error> {
        let mut debugger = Self::default();
        let techniques = Techniques { device_conditions: false, late_attach: false };
        debugger.attach_to(pid, StartMode::Attached, Config { techniques, ..Config::default() }, &NoProgress)?;
        debugger.target.inferior().into_iter().for_each(|inferior| inferior.image.holds_faults = true);
        debugger.is_detached = true;
        debugger.trace_for_faults()?;
        debugger.serve_host(&NoProgress)?;
        debugger.attach_for_fault(&NoProgress)?;
        debugger.serve_detached_to_end(&drop);
        Ok(())
    }
}
