//! One debug session, from its set-up to its end.

mod breakpoints;
mod config;
mod console_breakpoints;
mod console_state;
mod events;
mod execution;
mod lending;
mod lifecycle;
mod selection;
mod sequence;

use crate::values::ThreadValue;
use cudap_debugger::control::{Debugger, Inspector, OnApiError};
use cudap_debugger::diagnose::Finding;
use cudap_debugger::ids::BreakpointId;
use cudap_debugger::symbols::UnknownResult;

pub use config::{Config, Debuggee};
pub use console_breakpoints::BreakpointChange;
pub(crate) use console_breakpoints::ConsoleBreakpoint;
pub(crate) use console_state::{AutoDisplay, ConsoleState, Examination, FrameValues, Listed};
pub use events::{StopKind, StopSummary};
pub(crate) use execution::DUMP_LIMIT;
pub use selection::FocusChange;

/// A program, process or dump under the debugger, with the state that every front end needs.
///
/// A session belongs to the [engine thread](crate::engine::thread). A front end calls [`load`](Self::load) and
/// [`start`](Self::start), and then alternates between its own input and [`poll`](Self::poll). It reads the program's
/// state through [`inspect`](Self::inspect), and controls the run only through the methods here.
#[derive(Default)]
pub struct Session {
    debugger: Debugger,
    run: RunState,
    selection: selection::Selection,
    console_breakpoints: console_breakpoints::ConsoleBreakpoints,
    pub(crate) console: ConsoleState,
    /// The command of several steps that is under way.
    sequence: Option<sequence::Sequence>,
    /// Whether the last poll has served the program, so that the next one may sleep.
    may_sleep: bool,
    on_api_error: OnApiError,
    /// Whether the user has asked to stop at failed calls. It outranks `on_api_error`.
    stops_at_failed_calls: bool,
}

/// What a restart resets.
#[derive(Default)]
struct RunState {
    /// Between [`Session::load`] and [`Session::start`]: whether to stop before the first instruction.
    pending_start: Option<bool>,
    /// The temporary breakpoint on `main`, once it has been hit and removed.
    main_breakpoint: Option<BreakpointId>,
    is_unattended: bool,
    /// Whether the front end has been given [`Event::Detached`](cudap_debugger::control::Event::Detached).
    is_detached: bool,
    /// Whether the program has been asked to end.
    is_terminating: bool,
    /// What a function has returned, if this stop is the end of a `finish`.
    returned: Option<Result<ThreadValue, UnknownResult>>,
}

impl Session {
    /// The state of the run, for reading.
    pub fn inspect(&self) -> Inspector<'_> {
        self.debugger.inspect()
    }

    /// See [`Debugger::dismiss`].
    pub(crate) fn dismiss(&mut self, finding: &Finding) {
        self.debugger.dismiss(finding);
    }
}
