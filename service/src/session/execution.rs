//! Running, pausing and stepping.

use std::path::Path;
use std::time::Duration;

use cudap_debugger::control::{StepKind, StepUnit};
use cudap_debugger::diagnose::Observation;
use cudap_debugger::ids::HostThreadId;

use super::Session;
use crate::Error;
use crate::frame::ThreadRef;

/// How long saving a dump may take, unless the user says otherwise.
pub(crate) const DUMP_LIMIT: Duration = Duration::from_secs(60);

impl Session {
    /// Lets the program run on.
    pub fn resume(&mut self) -> Result<(), Error> {
        self.debugger.resume()?;
        self.reset_selected_frame();
        Ok(())
    }

    /// Lets the program run on, past every breakpoint in the focused thread's launch.
    pub(crate) fn resume_past_launch(&mut self) -> Result<(), Error> {
        self.debugger.resume_past_launch()?;
        self.reset_selected_frame();
        Ok(())
    }

    /// Stops the program wherever it is. The stop comes as an event.
    pub fn pause(&mut self) -> Result<(), Error> {
        self.cut_sequence_short();
        Ok(self.debugger.pause()?)
    }

    /// Observes a descendant that has not started CUDA.
    pub(crate) fn observe_child(&mut self, pid: HostThreadId, with_stacks: bool) -> Option<Observation> {
        self.debugger.observe_child(pid, with_stacks)
    }

    /// What can be read of the program while it runs.
    pub(crate) fn progress(&mut self) -> Option<Observation> {
        self.debugger.progress()
    }

    /// The same with stacks, and at a stop with its kernel.
    pub(crate) fn observe(&mut self) -> Option<Observation> {
        self.debugger.observe()
    }

    /// Detaches the Debugger API from a program that runs on after a pause.
    pub(crate) fn end_look(&mut self) {
        self.debugger.end_look();
    }

    /// Begins a step of `thread`, which ends in a later event. A GPU thread gets the focus.
    pub fn step(&mut self, thread: ThreadRef, kind: StepKind, by_instruction: bool) -> Result<(), Error> {
        match thread {
            ThreadRef::Host(thread) => self.debugger.step_host(thread, kind, by_instruction)?,
            ThreadRef::Gpu(thread) => {
                self.debugger.set_focus(thread);
                self.debugger.step(kind, by_instruction)?;
            }
            ThreadRef::Exited => return Err(Error::NothingToStep),
        }
        self.reset_selected_frame();
        Ok(())
    }

    /// Chooses who moves in later steps.
    pub(crate) fn set_step_unit(&mut self, unit: StepUnit) {
        self.debugger.set_step_unit(unit);
    }

    /// Passes on the signals that [`Event::Interrupted`](cudap_debugger::control::Event::Interrupted) has reported.
    pub fn deliver_signals(&mut self) {
        self.debugger.deliver_signals();
    }

    /// Saves the present stop as a GPU core dump, and gives its size.
    pub(crate) fn save_dump(&mut self, path: &Path, with_memory: bool, limit: Duration) -> Result<u64, Error> {
        Ok(self.debugger.save_dump(path, with_memory, limit)?)
    }
}
