//! Setting what the program stops at.

use std::path::{Path, PathBuf};

use cudap_debugger::breakpoints::{Group, Request, Rule, Status};
use cudap_debugger::control::{Catches, OnApiError};
use cudap_debugger::task::Task;

use super::Session;
use crate::{Error, Refusal};

/// The most breakpoints in one group.
const MAX_BREAKPOINTS: usize = 10_000;

impl Session {
    /// Makes `requests` the breakpoints of `group`, whether the program runs or not, and gives their status.
    pub fn set_breakpoints(
        &mut self,
        group: &Group,
        requests: Vec<(Request, Rule)>,
        task: &dyn Task,
    ) -> Result<Vec<Status>, Error> {
        if requests.len() > MAX_BREAKPOINTS {
            return Err(Refusal::TooManyBreakpoints(MAX_BREAKPOINTS).into());
        }
        Ok(self.debugger.set_breakpoints(group, requests, task))
    }

    /// Removes the breakpoints of `group`.
    pub fn clear_breakpoints(&mut self, group: &Group, task: &dyn Task) {
        self.debugger.set_breakpoints(group, Vec::new(), task);
    }

    /// Gives the files of the breakpoints other paths, before anything is loaded.
    pub fn move_breakpoints(&mut self, moved: &dyn Fn(&Path) -> PathBuf) {
        self.debugger.move_breakpoints(moved);
    }

    /// Chooses the host's exceptions and signals to stop at, and whether to stop at each failed CUDA call whatever the
    /// [`Config`](super::Config) says.
    pub fn set_catchpoints(&mut self, catches: Catches, failed_calls: bool) {
        self.stops_at_failed_calls = failed_calls;
        self.debugger.set_catches(catches);
        self.apply_on_api_error();
    }

    pub(super) fn apply_on_api_error(&mut self) {
        let action = if self.stops_at_failed_calls { OnApiError::Stop } else { self.on_api_error };
        self.debugger.set_on_api_error(action);
    }
}
