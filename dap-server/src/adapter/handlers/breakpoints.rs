//! Requests that set breakpoints.

use cudap_debugger::breakpoints::{Group, Request, Rule};
use cudap_debugger::control::Catches;
use cudap_debugger::ids::CodeAddr;
use cudap_debugger::symbols::names::NamePattern;
use serde_json::Value;

use super::memory::parse_reference;
use super::{Adapter, ArgumentError, Error};
use crate::protocol::arguments::{
    self, SetFunctionBreakpointsArguments, SetInstructionBreakpointsArguments, SourceBreakpoint,
};
use crate::protocol::responses;
use crate::protocol::types::{ExceptionFilter, FilterStatus};

const FAILED_CALLS: ExceptionFilter = ExceptionFilter {
    filter: "api-error",
    label: "Failed CUDA calls",
    description: "Stop when a CUDA call returns an error",
    default: false,
};
const THROWS: ExceptionFilter = ExceptionFilter {
    filter: "throw",
    label: "C++: on throw",
    description: "Stop where host code throws an exception",
    default: false,
};
const HANDLERS: ExceptionFilter = ExceptionFilter {
    filter: "catch",
    label: "C++: on catch",
    description: "Stop where host code catches an exception",
    default: false,
};
const SIGNALS: ExceptionFilter = ExceptionFilter {
    filter: "signal",
    label: "All signals",
    description: "Stop also at signals that are no crash, or that the program handles",
    default: false,
};
pub(super) const FILTERS: &[ExceptionFilter] = &[FAILED_CALLS, THROWS, HANDLERS, SIGNALS];

impl Adapter {
    pub(super) fn set_breakpoints(
        &mut self,
        arguments: arguments::SetBreakpoints,
    ) -> Result<responses::Breakpoints, Error> {
        let path = self.client.path_in(&arguments.source).ok_or(ArgumentError::NoPath)?;
        let lines =
            arguments.lines.unwrap_or_default().into_iter().map(|line| SourceBreakpoint { line, ..Default::default() });
        let wanted = arguments.breakpoints.unwrap_or_else(|| lines.collect());
        let requests = wanted.into_iter().map(|wanted| {
            let request = Request::Line { path: path.clone(), line: self.client.line_in(wanted.line) };
            (request, Rule::new(wanted.condition, wanted.hit_condition, wanted.log_message))
        });
        self.replace_breakpoints(&Group::File(path.clone()), requests.collect())
    }

    pub(super) fn set_function_breakpoints(
        &mut self,
        arguments: SetFunctionBreakpointsArguments,
    ) -> Result<responses::Breakpoints, Error> {
        let requests = arguments.breakpoints.into_iter().map(|wanted| {
            (Request::Function(NamePattern::new(&wanted.name)), Rule::new(wanted.condition, wanted.hit_condition, None))
        });
        self.replace_breakpoints(&Group::Functions, requests.collect())
    }

    pub(super) fn set_instruction_breakpoints(
        &mut self,
        arguments: SetInstructionBreakpointsArguments,
    ) -> Result<responses::Breakpoints, Error> {
        let requests = arguments.breakpoints.into_iter().map(|wanted| {
            let pc = CodeAddr(parse_reference(&wanted.instruction_reference, wanted.offset)?.address.offset);
            Ok((Request::Instruction(pc), Rule::new(wanted.condition, wanted.hit_condition, None)))
        });
        self.replace_breakpoints(&Group::Instructions, requests.collect::<Result<_, Error>>()?)
    }

    pub(super) fn replace_breakpoints(
        &mut self,
        group: &Group,
        requests: Vec<(Request, Rule)>,
    ) -> Result<responses::Breakpoints, Error> {
        let statuses = self.session.set_breakpoints(group, requests, &self.task)?;
        self.reconnect.note_set(group);
        Ok(responses::Breakpoints { breakpoints: statuses.into_iter().map(|status| self.breakpoint(status)).collect() })
    }

    pub(super) fn set_exception_breakpoints(
        &mut self,
        arguments: Option<arguments::ExceptionFilters>,
    ) -> Result<responses::Breakpoints<FilterStatus>, Error> {
        let filters = arguments.and_then(|arguments| arguments.filters);
        let filters = filters.as_ref().and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let has = |one: ExceptionFilter| filters.contains(&one.filter.into());
        let catches = Catches { throws: has(THROWS), handlers: has(HANDLERS), signals: has(SIGNALS) };
        self.session.set_catchpoints(catches, has(FAILED_CALLS));
        let statuses = filters.iter().map(|name| {
            let verified = FILTERS.iter().any(|known| name == known.filter);
            let why = "cudap has no such filter. The response to `initialize` lists those that it has.";
            FilterStatus { verified, message: (!verified).then_some(why) }
        });
        Ok(responses::Breakpoints { breakpoints: statuses.collect() })
    }
}
