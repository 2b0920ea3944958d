//! Loading, starting, restarting and leaving the debuggee.

use cudap_debugger::breakpoints::{Group, Request, Rule, Status};
use cudap_debugger::control;
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::symbols::names::NamePattern;
use cudap_debugger::task::Task;

use super::{Config, Debuggee, RunState, Session};
use crate::{Error, engine};

impl Session {
    /// Launches, attaches to or opens the debuggee, and holds it until [`start`](Self::start). Breakpoints may be set
    /// before and after. Gives the status of those that `config` has.
    pub fn load(&mut self, config: Config, task: &dyn Task) -> Result<Vec<Status>, Error> {
        let Config { debuggee, debugger: settings, on_api_error, stop_on_entry, stop_in_main, breakpoints } = config;
        self.require_empty()?;
        self.on_api_error = on_api_error;
        self.apply_on_api_error();
        let (is_unattended, stop_on_entry) = (settings.is_unattended, stop_on_entry && !settings.no_debug);
        let stop_in_main = stop_in_main && matches!(debuggee, Debuggee::Program(..));
        match debuggee {
            Debuggee::Program(command, streams) => self.debugger.launch(&command, streams, settings, task)?,
            Debuggee::Dump(path) => self.debugger.open(&path, settings, task)?,
            Debuggee::Process(pid, mode) => self.debugger.attach_to(pid, mode, settings, task)?,
        }
        self.run = RunState { pending_start: Some(stop_on_entry), is_unattended, ..RunState::default() };
        if is_unattended {
            return Ok(Vec::new());
        }
        // Both groups are replaced even by nothing, since a restart keeps the breakpoints of the run before.
        let main = stop_in_main.then(|| (Request::Function(NamePattern::new("::main")), Rule::default()));
        self.debugger.set_breakpoints(&Group::Entry, main.into_iter().collect(), task);
        Ok(self.debugger.set_breakpoints(&Group::Commands, breakpoints, task))
    }

    /// Fails if something has been loaded.
    pub fn require_empty(&self) -> Result<(), Error> {
        if self.debugger.has_target() { Err(control::Error::AlreadyStarted.into()) } else { Ok(()) }
    }

    /// Lets the loaded debuggee run. A dump reports its stop. A second call does nothing.
    pub fn start(&mut self) -> Result<(), Error> {
        Ok(self.run.pending_start.take().map_or(Ok(()), |stop_on_entry| self.debugger.start(stop_on_entry))?)
    }

    /// Whether something has been loaded, and waits for [`start`](Self::start).
    pub fn awaits_start(&self) -> bool {
        self.run.pending_start.is_some()
    }

    /// Ends the run with no event, so that `next` can be loaded. The breakpoints stay. If `next` is a process, which
    /// cudap cannot start again, the run is left as it is.
    pub fn prepare_restart(&mut self, next: &Debuggee) -> Result<(), Error> {
        if let Debuggee::Process(..) = next {
            return Err(Error::NotRestartable);
        }
        self.end_sequence();
        self.start_over();
        self.reset_selected_frame();
        self.run = RunState::default();
        Ok(())
    }

    /// The first call lets a running program end in its own way. A second one kills it.
    pub fn terminate(&mut self) {
        match std::mem::replace(&mut self.run.is_terminating, true) {
            false => self.debugger.terminate(),
            true => self.debugger.kill(),
        }
    }

    /// Ends the program at once.
    pub fn kill(&mut self) {
        self.debugger.kill();
    }

    /// Has a launched program run on when cudap leaves or dies, as one does that was attached to.
    pub fn set_detach_on_exit(&mut self) {
        self.debugger.set_detach_on_exit();
    }

    /// Detaches from a program that is to outlive cudap, and kills any other. [`close`](Self::close) must follow.
    pub fn detach_or_kill(&mut self) {
        self.debugger.detach_or_kill();
    }

    /// Whether a detached program still needs this process, to read its output or to deliver a GPU fault.
    pub fn is_needed(&self) -> bool {
        self.debugger.is_needed()
    }

    /// Serves a detached program for as long as it [needs](Self::is_needed) that.
    pub fn close(mut self) {
        self.debugger.serve_detached_to_end(&engine::start_fault_delivery);
    }

    /// Lets a descendant that waits for a debugger run on without one.
    pub fn decline_child(&mut self, pid: HostThreadId) {
        self.debugger.decline_child(pid);
    }
}
