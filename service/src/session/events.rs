//! The event loop's one step, and what a stop means to the user.

use cudap_debugger::breakpoints::{Group, Request};
use cudap_debugger::control::{Event, Reason, Stop};
use cudap_debugger::diagnose::{Finding, FindingKind};
use cudap_debugger::ids::BreakpointId;
use cudap_debugger::task::{NoProgress, Task};

use super::Session;
use crate::Waker;

/// Why the program has stopped, in the user's terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StopKind {
    /// At the first instruction, in `main` or at the start of a launch, as the settings asked.
    Entry,
    /// At a line breakpoint, at `__brkpt()`, or at breakpoints of several kinds.
    Breakpoint,
    /// At function breakpoints only.
    FunctionBreakpoint,
    /// At instruction breakpoints only.
    InstructionBreakpoint,
    /// At data breakpoints only.
    DataBreakpoint,
    /// A step has ended.
    Step,
    /// On request, with nothing wrong or with a hang.
    Pause,
    /// At a fault, a signal, a failed call, a memory violation or a C++ exception.
    Exception,
}

/// What to tell the user of a stop.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StopSummary {
    /// Why it has stopped.
    pub kind: StopKind,
    /// The user's own breakpoints that were hit.
    pub breakpoints: Vec<BreakpointId>,
    /// A line to print, if the stop's place alone does not explain it.
    pub message: Option<String>,
}

impl Session {
    /// One step of the event loop. It gives a queued event, or else serves the program, or else sleeps until the program
    /// or `waker` has something. After `None` the front end has to serve its own input before it polls again.
    pub fn poll(&mut self, waker: &Waker, task: &dyn Task) -> Option<Event> {
        if let Some(event) = self.next_event() {
            return Some(event);
        }
        if self.run.is_detached && self.run.is_unattended {
            // A batch run ends as its program does, so it waits for one that it has lost control of.
            self.debugger.serve_detached(Some(waker.fd()));
            waker.reset();
            return self.inspect().exit_status().map(|exit| Event::Exited(exit.code()));
        }
        // The two alternate. So a request is not delayed by serving the program, and that follows each request.
        if std::mem::take(&mut self.may_sleep) {
            self.debugger.wait(waker.fd());
            waker.reset();
            // A batch run serves the program first. So a signal that went to both is seen in the program before it is acted on.
            if !self.run.is_unattended {
                return None;
            }
        }
        self.may_sleep = true;
        self.debugger.advance(task);
        self.next_event()
    }

    /// An event that is queued already, such as the stop of a [`pause`](Self::pause).
    pub fn next_event(&mut self) -> Option<Event> {
        let mut event = self.debugger.next_event()?;
        while let Event::Stopped(stop) = &mut event
            && self.continue_sequence(stop)
        {
            event = self.debugger.next_event()?;
        }
        match &event {
            Event::Stopped(stop) => {
                self.reset_selected_frame();
                self.note_hits(stop);
                if let Some(id) = self.main_breakpoint_in(stop) {
                    self.run.main_breakpoint = Some(id);
                    self.debugger.set_breakpoints(&Group::Entry, Vec::new(), &NoProgress);
                }
            }
            Event::Breakpoint(status) if self.delete_if_ended(status.id) => return self.next_event(),
            Event::Exited(_) => self.end_sequence(),
            Event::Detached => self.run.is_detached = true,
            _ => {}
        }
        Some(event)
    }

    fn main_breakpoint_in(&self, stop: &Stop) -> Option<BreakpointId> {
        let Reason::Breakpoint(ids) = &stop.reason else { return None };
        ids.iter().copied().find(|id| self.inspect().breakpoints().group(*id) == Some(&Group::Entry))
    }

    /// Classifies a stop. The breakpoints behind the settings are not the user's, and are left out.
    pub fn summarize(&self, stop: &Stop) -> StopSummary {
        let is_users = |id: &BreakpointId| {
            Some(*id) != self.run.main_breakpoint && self.inspect().breakpoints().group(*id) != Some(&Group::Launches)
        };
        let breakpoints: Vec<_> = match &stop.reason {
            Reason::Breakpoint(ids) => ids.iter().copied().filter(is_users).collect(),
            _ => Vec::new(),
        };
        let kind = match &stop.reason {
            Reason::Entry => StopKind::Entry,
            Reason::Breakpoint(ids) if ids.is_empty() => StopKind::Breakpoint,
            Reason::Breakpoint(_) => self.kind_of_hit(&breakpoints),
            Reason::Step => StopKind::Step,
            Reason::Pause | Reason::Dump if stop.findings.iter().all(|it| it.kind == FindingKind::Hang) => {
                StopKind::Pause
            }
            Reason::Fault(_)
            | Reason::FailedCall(_)
            | Reason::MemoryViolation
            | Reason::Signal(_)
            | Reason::Thrown
            | Reason::Pause
            | Reason::Dump => StopKind::Exception,
        };
        let needs_message = !stop.findings.is_empty()
            || kind == StopKind::DataBreakpoint
            || stop.host.as_ref().is_some_and(|host| host.api.is_some());
        let message = match &stop.problem {
            Some(why) => Some(format!("{}: it stops since it could not be tested. {why}", stop.description)),
            None => needs_message.then(|| stop.description.clone()),
        };
        StopSummary { kind, breakpoints, message }
    }

    /// What to print of a finding that does not stop the program.
    pub fn describe_found(&self, finding: &Finding) -> String {
        match finding.allocation {
            Some(_) => finding.describe(&|path| self.inspect().breakpoints().sources().local(path)),
            None => finding.summary.clone(),
        }
    }

    fn kind_of_hit(&self, ids: &[BreakpointId]) -> StopKind {
        let kinds = ids.iter().map(|id| match self.inspect().breakpoints().request(*id) {
            Some(Request::Function(_)) => StopKind::FunctionBreakpoint,
            Some(Request::Instruction(_)) => StopKind::InstructionBreakpoint,
            Some(Request::Data(_)) => StopKind::DataBreakpoint,
            _ => StopKind::Breakpoint,
        });
        kinds.reduce(|all, next| if all == next { all } else { StopKind::Breakpoint }).unwrap_or(StopKind::Entry)
    }
}
