//! Lending the session of a batch run to a prompt, and taking it back as it was.

use std::path::PathBuf;

use cudap_debugger::control::{Catches, Child, StepUnit};
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::symbols::SourceMap;
use cudap_debugger::task::NoProgress;

use super::{ConsoleState, Session};

impl Session {
    /// Sets it up for a user who has these sources, and works in `folder`. Gives the sources that it had.
    pub(crate) fn lend(&mut self, sources: SourceMap, folder: PathBuf, device_conditions: bool) -> SourceMap {
        self.console = ConsoleState { is_terminal: true, folder, ..ConsoleState::default() };
        self.debugger.set_device_conditions(device_conditions);
        self.debugger.replace_sources(sources)
    }

    /// Pauses the program if a step of the user's is under way.
    pub(crate) fn abandon_step(&mut self) {
        // It fails only if the program has ended, which the next event says.
        let _ = self.sequence.is_some().then(|| self.pause());
    }

    /// Undoes [`Session::lend`], and all that the user has set since.
    pub(crate) fn take_back(&mut self, sources: SourceMap) {
        self.end_sequence();
        while let Some(last) = self.console_breakpoints().last() {
            let _ = self.delete_breakpoint(last.number, &NoProgress);
        }
        if self.console.catches != Catches::default() {
            self.debugger.set_catches(Catches::default());
        }
        (self.console, self.console_breakpoints) = Default::default();
        self.set_step_unit(StepUnit::default());
        self.debugger.set_device_conditions(false);
        self.debugger.replace_sources(sources);
    }

    /// Has a descendant that has not started CUDA wait for a cudap of its own.
    pub(crate) fn hand_over_child(&mut self, pid: HostThreadId) -> Option<Child> {
        self.debugger.hand_over_child(pid)
    }
}
