//! Finding the values that `{@launch}` has kept.

use std::cell::Ref;

use cudap_debugger::ids::BreakpointId;
use cudap_debugger::inspect::Trace;
use cudap_debugger::value::Numbers;

use crate::{Error, Refusal, Session};

impl Session {
    /// Those of the breakpoint with this number, or else of the one that has had the latest launch.
    pub(crate) fn trace(&self, number: Option<u32>) -> Result<Ref<'_, Trace>, Error> {
        let id = |number| match self.console_breakpoints().iter().find(|it| it.number == number) {
            None if !self.console.is_terminal => Some(BreakpointId(number)),
            own => own.and_then(|it| it.id),
        };
        let is_wanted = |trace: &&Trace| number.is_none_or(|number| id(number) == Some(trace.id));
        let traces = self.inspect().breakpoints().traces();
        Ok(Ref::filter_map(traces, |all| all.iter().find(is_wanted)).map_err(|_| Refusal::NoTrace)?)
    }

    /// The latest launch in which `expression` was kept, as rows and columns.
    pub(super) fn plot_launch(&self, expression: &str) -> Result<Numbers, Error> {
        let is_same = |own: &String| own.replace(' ', "") == expression.replace(' ', "");
        let picture = |trace: &Trace| trace.picture(trace.expressions.iter().position(is_same)?);
        Ok(self.inspect().breakpoints().traces().iter().find_map(picture).ok_or(Refusal::NoTrace)?)
    }
}
