//! The breakpoints that console commands have made. Unlike an editor's, they are changed one at a time.

use cudap_debugger::breakpoints::{BindState, Data, Group, Request, Rule, Status};
use cudap_debugger::control::{Reason, Stop};
use cudap_debugger::ids::BreakpointId;
use cudap_debugger::task::{NoProgress, Task};
use cudap_debugger::value::Value;

use super::Session;
use crate::{Error, Refusal};

/// What a command has done to a breakpoint, for a front end that keeps a list of them.
#[derive(Debug)]
pub enum BreakpointChange {
    /// It is new, or has been enabled.
    Added(Status),
    /// It has another condition.
    Changed(Status),
    /// It has been deleted or disabled.
    Removed(BreakpointId),
}

#[derive(Clone)]
pub(crate) struct ConsoleBreakpoint {
    pub(crate) request: Request,
    pub(crate) condition: Option<String>,
    /// What it logs in place of stopping.
    pub(crate) message: Option<String>,
    /// Whether its first stop deletes it.
    pub(crate) is_temporary: bool,
    pub(crate) is_enabled: bool,
    /// What commands call it. Its id changes each time that it is enabled, and this does not.
    pub(crate) number: u32,
    /// Its id while it is enabled.
    pub(crate) id: Option<BreakpointId>,
    /// How often the program has stopped at it.
    pub(crate) stops: u64,
    /// How many hits were not to stop, when it was last changed.
    pub(crate) ignored: u64,
    /// What a watchpoint on the host is on.
    pub(crate) watched: Option<Value>,
    /// What the user has last been told of it.
    pub(crate) bind_state: Option<BindState>,
    group: u32,
}

impl ConsoleBreakpoint {
    pub(crate) fn new(request: Request, condition: Option<String>) -> Self {
        let (message, is_temporary, number, id, stops, ignored, watched, bind_state, group) = Default::default();
        let is_enabled = true;
        Self {
            request,
            condition,
            message,
            is_temporary,
            is_enabled,
            number,
            id,
            stops,
            ignored,
            watched,
            bind_state,
            group,
        }
    }

    /// What the user is told that it is, with its number.
    pub(crate) fn title(&self) -> String {
        let kind = match self {
            Self { request: Request::Data(_), .. } => "Watchpoint",
            Self { message: Some(message), .. } if message.contains("{@launch ") => "Trace",
            Self { message: Some(_), .. } => "Dprintf",
            Self { is_temporary: true, .. } => "Temporary breakpoint",
            _ => "Breakpoint",
        };
        format!("{kind} {}", self.number)
    }
}

#[derive(Default)]
pub(super) struct ConsoleBreakpoints {
    all: Vec<ConsoleBreakpoint>,
    /// How many have been made. Their groups count from 1.
    made: u32,
    changes: Vec<BreakpointChange>,
    /// Those that the last stop was at.
    hit: Vec<ConsoleBreakpoint>,
}

impl Session {
    /// What console commands have done to breakpoints since the last call.
    pub fn take_breakpoint_changes(&mut self) -> Vec<BreakpointChange> {
        std::mem::take(&mut self.console_breakpoints.changes)
    }

    /// The number by which the console knows a breakpoint, if it has made it.
    pub(crate) fn breakpoint_number(&self, id: BreakpointId) -> Option<u32> {
        self.console_breakpoints().iter().find(|it| it.id == Some(id)).map(|it| it.number)
    }

    pub(crate) fn console_breakpoints(&self) -> &[ConsoleBreakpoint] {
        &self.console_breakpoints.all
    }

    /// One of them, to note what the user has been shown of it.
    pub(crate) fn console_breakpoint_mut(&mut self, id: BreakpointId) -> Option<&mut ConsoleBreakpoint> {
        self.console_breakpoints.all.iter_mut().find(|it| it.id == Some(id))
    }

    /// Before a new run: deletes the watchpoints whose addresses were the last run's, and gives a sentence for each.
    pub fn delete_expired_watchpoints(&mut self) -> Vec<String> {
        let has_expired =
            |it: &&ConsoleBreakpoint| matches!(&it.request, Request::Data(data) if !data.location.lasts());
        let expired: Vec<_> = self.console_breakpoints().iter().filter(has_expired).cloned().collect();
        expired.iter().for_each(|it| _ = self.delete_breakpoint(it.number, &NoProgress));
        expired
            .iter()
            .map(|it| format!("{} is deleted, since `{}` will have another address.", it.title(), it.request))
            .collect()
    }

    /// Those of them that the last stop was at, with any temporary one that it has deleted.
    pub(crate) fn breakpoints_hit(&self) -> &[ConsoleBreakpoint] {
        &self.console_breakpoints.hit
    }

    /// Sets `breakpoint`, and gives it with its number.
    pub(crate) fn add_breakpoint(&mut self, mut breakpoint: ConsoleBreakpoint, task: &dyn Task) -> ConsoleBreakpoint {
        self.console_breakpoints.made += 1;
        breakpoint.group = self.console_breakpoints.made;
        self.apply(&mut breakpoint, task);
        // An editor's own breakpoints are listed under their ids, which a number must not clash with.
        breakpoint.number = breakpoint.id.filter(|_| !self.console.is_terminal).map_or(breakpoint.group, |id| id.0);
        self.console_breakpoints.all.push(breakpoint.clone());
        breakpoint
    }

    /// Where the breakpoint of this number is in the console's list.
    pub(crate) fn breakpoint_position(&self, number: u32) -> Result<usize, Error> {
        let (breakpoints, id) = (self.inspect().breakpoints(), BreakpointId(number));
        let is_foreign = breakpoints.group(id).is_some_and(|group| !matches!(group, Group::Console(_)));
        let why = match is_foreign && breakpoints.status(id).is_some() {
            true => Refusal::ForeignBreakpoint(number),
            false => Refusal::NoSuchNumber { what: "breakpoint", number, listed_by: "info breakpoints" },
        };
        Ok(self.console_breakpoints().iter().position(|it| it.number == number).ok_or(why)?)
    }

    /// How many of its next hits do not stop.
    pub(crate) fn hits_to_ignore(&self, breakpoint: &ConsoleBreakpoint) -> u64 {
        breakpoint.ignored.saturating_sub(breakpoint.id.map_or(0, |id| self.inspect().breakpoints().hits_counted(id)))
    }

    /// Has the debugger forget the run, but for the hits that have been ignored in it.
    pub(super) fn start_over(&mut self) {
        let ignoring = self.console_breakpoints().iter().filter(|it| it.ignored > 0);
        let left: Vec<_> = ignoring.map(|it| (it.number, self.hits_to_ignore(it))).collect();
        self.debugger.start_over();
        for (number, left) in left {
            _ = self.change_breakpoint(number, |breakpoint| breakpoint.ignored = left, &NoProgress);
        }
    }

    /// Deletes a watchpoint of the console's if it has ended with its call, and says whether it has.
    pub(super) fn delete_if_ended(&mut self, id: BreakpointId) -> bool {
        let breakpoints = self.inspect().breakpoints();
        let group = breakpoints.group(id).filter(|_| breakpoints.has_ended(id));
        let own = self.console_breakpoints().iter().find(|it| group == Some(&Group::Console(it.group)));
        own.map(|it| it.number).is_some_and(|number| self.delete_breakpoint(number, &NoProgress).is_ok())
    }

    pub(crate) fn change_breakpoint(
        &mut self,
        number: u32,
        change: impl FnOnce(&mut ConsoleBreakpoint),
        task: &dyn Task,
    ) -> Result<ConsoleBreakpoint, Error> {
        let position = self.breakpoint_position(number)?;
        let mut breakpoint = self.console_breakpoints.all[position].clone();
        breakpoint.ignored = self.hits_to_ignore(&breakpoint);
        change(&mut breakpoint);
        self.apply(&mut breakpoint, task);
        self.console_breakpoints.all[position] = breakpoint.clone();
        Ok(breakpoint)
    }

    pub(crate) fn delete_breakpoint(&mut self, number: u32, task: &dyn Task) -> Result<(), Error> {
        let position = self.breakpoint_position(number)?;
        let ConsoleBreakpoint { group, id, .. } = self.console_breakpoints.all.remove(position);
        self.debugger.set_breakpoints(&Group::Console(group), Vec::new(), task);
        self.console_breakpoints
            .changes
            .extend(id.filter(|_| !self.console.is_terminal).map(BreakpointChange::Removed));
        Ok(())
    }

    /// Takes back the breakpoint that was added last, and its number.
    pub(crate) fn undo_add_breakpoint(&mut self, task: &dyn Task) {
        if let Some(last) = self.console_breakpoints.all.pop() {
            self.debugger.set_breakpoints(&Group::Console(last.group), Vec::new(), task);
            self.console_breakpoints.changes.pop();
            self.console_breakpoints.made -= 1;
        }
    }

    /// Makes the debugger's breakpoint match the console's.
    fn apply(&mut self, breakpoint: &mut ConsoleBreakpoint, task: &dyn Task) {
        let hits = (breakpoint.ignored > 0).then(|| format!(">{}", breakpoint.ignored));
        let rule = Rule::new(breakpoint.condition.clone(), hits, breakpoint.message.clone());
        let requests = match &breakpoint.request {
            request if breakpoint.is_enabled => vec![(request.clone(), rule)],
            // The debugger has to see the call of its variable return.
            Request::Data(data) if data.location.is_on_host() => {
                vec![(Request::Data(Data { reads: false, writes: false, ..data.clone() }), Rule::default())]
            }
            _ => Vec::new(),
        };
        let status = self.debugger.set_breakpoints(&Group::Console(breakpoint.group), requests, task).pop();
        let status = status.filter(|_| breakpoint.is_enabled);
        let old = std::mem::replace(&mut breakpoint.id, status.as_ref().map(|status| status.id));
        breakpoint.bind_state = status.as_ref().map(|status| status.bind_state);
        self.console_breakpoints.changes.extend(match status {
            _ if self.console.is_terminal => None,
            Some(status) if old.is_some() => Some(BreakpointChange::Changed(status)),
            Some(status) => Some(BreakpointChange::Added(status)),
            None => old.map(BreakpointChange::Removed),
        });
    }

    /// Notes which breakpoints `stop` is at, and deletes the temporary ones.
    pub(super) fn note_hits(&mut self, stop: &Stop) {
        let ids = if let Reason::Breakpoint(ids) = &stop.reason { &ids[..] } else { &[] };
        let is_hit = |it: &&mut ConsoleBreakpoint| it.id.is_some_and(|id| ids.contains(&id));
        let counted = self.console_breakpoints.all.iter_mut().filter(is_hit).map(|it| {
            it.stops += 1;
            it.clone()
        });
        let hit: Vec<_> = counted.collect();
        hit.iter().filter(|it| it.is_temporary).for_each(|it| _ = self.delete_breakpoint(it.number, &NoProgress));
        self.console_breakpoints.hit = hit;
    }
}
