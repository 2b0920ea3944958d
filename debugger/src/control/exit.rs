//! The end of the program: its own exit, or a kill.

use super::{Debugger, Error, Event, Phase, Warning};
use crate::backend::host::Exit;
use crate::breakpoints::BindState;

impl Debugger {
    /// Asks the program to end. One that is stopped could not react, and is killed.
    pub fn terminate(&mut self) {
        match (&self.phase, self.target.inferior()) {
            (Phase::Running { .. }, Some(inferior)) => inferior.process.terminate(),
            _ => self.kill(),
        }
    }

    /// Ends the program at once.
    pub fn kill(&mut self) {
        if let (false, Some(inferior)) = (self.phase.has_ended(), self.target.inferior()) {
            if inferior.process.detaches_on_exit() {
                inferior.children.serve(inferior.process.take_children());
                inferior.children.kill(inferior.process.pid());
            }
            let exit = inferior.process.kill();
            self.end(exit);
        }
    }

    /// Kills the program or detaches after an error of the driver or ptrace, so that it is not left holding the GPU.
    pub(super) fn recover(&mut self, result: Result<(), Error>) {
        let Err(error) = result else { return };
        // Calls fail when the program has just died, and that is no failure of ours.
        if let Some(inferior) = self.target.inferior() {
            match inferior.process.is_exiting() {
                true => inferior.exit = Some(inferior.process.kill()),
                false if self.is_detached => return self.stop_tracing(),
                false if inferior.process.detaches_on_exit() => {
                    self.events.push_back(Event::Warning(Warning::DetachedAfterError(error)));
                    return self.detach_or_kill();
                }
                false => self.events.push_back(Event::Warning(Warning::KilledAfterError(error))),
            }
        }
        self.kill();
    }

    /// Reports the signal that killed the program, and why breakpoints never hit.
    pub(super) fn explain_exit(&mut self, exit: Exit) {
        self.drain_output();
        if let Exit::Signal(number) = exit {
            self.events.push_back(Event::Warning(Warning::KilledBySignal(number)));
        }
        let no_gpu = self.target.inferior().and_then(|inferior| inferior.why_no_gpu());
        if no_gpu.is_none() && self.breakpoints.has_only_other_kernels() {
            self.events.push_back(Event::Warning(Warning::NoKernelMatched));
        }
        let has_checked = no_gpu.is_none() && self.memory.checks.has_kernels();
        self.events.extend(has_checked.then(|| Event::Note(self.coverage.tally())));
        let has_children = self.target.inferior().is_some_and(|inferior| inferior.forked || inferior.has_cuda_child);
        for (request, status, may_be_for_gpu) in self.breakpoints.never_placed() {
            let why = match (status.bind_state, &status.message, no_gpu) {
                (BindState::Failed, Some(message), _) | (BindState::Pending, Some(message), None) => message,
                (BindState::Pending, Some(message), _) if !may_be_for_gpu && !has_children => message,
                (BindState::Pending, Some(message), Some(why)) => &format!("{message} {why}"),
                (.., Some(why)) => why,
                _ => "No kernel that has this code was launched.",
            };
            self.events.push_back(Event::Warning(Warning::NeverBound(request.clone(), why.into())));
        }
    }

    pub(super) fn end(&mut self, exit: Exit) {
        self.breakpoints.close_all_launches(exit.code() != 0);
        self.close_log();
        self.drain_output();
        self.change_phase(Phase::Ended);
        // The program's GPU memory is freed only once the Debugger API has been finalised.
        if let Some(inferior) = self.target.inferior() {
            inferior.children = Default::default();
            inferior.image.link.take_gpu();
        }
        self.events.push_back(Event::Exited(exit.code()));
    }
}
