//! What other passes ask of the access checks.

use std::sync::Arc;

use cudap_ptx::StateSpace;

use crate::instrument::output::Output;

/// The kinds of memory in which bounds are checked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Bounds {
    /// Constant memory is checked with it.
    pub global: bool,
    pub shared: bool,
    pub local: bool,
}

impl Bounds {
    pub(super) fn spaces(self) -> Vec<StateSpace> {
        let all = [
            (StateSpace::Global, self.global),
            (StateSpace::Const, self.global),
            (StateSpace::Shared, self.shared),
            (StateSpace::Local, self.local),
        ];
        all.into_iter().filter_map(|(space, is_checked)| is_checked.then_some(space)).collect()
    }
}

/// The requests of all passes for one module.
#[derive(Default)]
pub(crate) struct Request {
    /// An access that is out of these traps.
    pub bounds: Bounds,
    /// Code for the routine, which runs for each access while a watch is set in the control block. It finds the start
    /// of the access in `%cdga`, its end in `%cdge`, and its `how` in `%cdgh`. Shared memory is by offset.
    pub watch_code: String,
    /// Other checks whose code calls the routine to report. Their sites come first.
    pub reports: Option<Arc<cudap_checks::Plan>>,
}

impl Request {
    /// Whether accesses get checks, or only the routine is wanted.
    pub(super) fn is_for_accesses(&self) -> bool {
        self.bounds != Bounds::default() || !self.watch_code.is_empty()
    }

    /// Has the module get access checks, and lets `change` say what they are to do.
    pub fn make(out: &mut Output, change: impl FnOnce(&mut Self)) {
        let mut request = out.requests.take().unwrap_or_default();
        change(&mut request);
        out.requests.insert(request);
    }
}
