//! Telling the user how the breakpoints stand.

use super::status::BindContext;
use super::{Breakpoint, Breakpoints, Group, Request, Status};
use crate::ids::BreakpointId;
use crate::instrument::Instrumenter;
use crate::text::{counted, grouped};

impl Breakpoints {
    /// Each breakpoint's id, in the order in which they were set.
    pub fn ids(&self) -> impl Iterator<Item = BreakpointId> {
        self.all.iter().map(|breakpoint| breakpoint.id)
    }

    /// Where a breakpoint of the user's is, its status, and how much work its rule has been for the debugger.
    pub fn describe(&self, id: BreakpointId) -> Option<String> {
        let breakpoint = self.get(id)?;
        let mut line = breakpoint.request.to_string();
        line.extend(breakpoint.rule.condition.iter().map(|condition| format!(" if {condition:.200}")));
        line.extend(breakpoint.reported.as_ref()?.message.iter().map(|message| format!("\n   {message}")));
        if !breakpoint.rule.is_plain() {
            let (tested, due) = breakpoint.counts.borrow().seen;
            line += &format!("\n   The debugger has tested {}, and {} counted.", counted(tested, "hit"), grouped(due));
            let recorded = Some(breakpoint.counts.borrow().recorded).filter(|recorded| *recorded > 0);
            line.extend(recorded.map(|recorded| format!(" The GPU has recorded {}.", counted(recorded, "hit"))));
        }
        Some(line)
    }

    /// The status of each breakpoint that is new, or whose status has changed since the last call.
    pub(crate) fn take_changes(&mut self, instrumenter: &Instrumenter) -> Vec<Status> {
        let known = BindContext {
            sources: &self.sources,
            kernels: &self.kernels,
            program: self.catalog.as_ref().map(|catalog| &*catalog.program),
            gpus: &self.gpus,
            obstacle: self.obstacle.as_deref(),
            loaded_without_lines: self.loaded_without_lines,
        };
        let mode = |breakpoint: &Breakpoint| {
            (!breakpoint.rule.is_plain()).then(|| self.expected_mode(breakpoint, instrumenter)).flatten()
        };
        let statuses: Vec<_> = self
            .all
            .iter()
            .map(|it| self.data_status(it, instrumenter).unwrap_or_else(|| it.status(&known, mode(it))))
            .collect();
        let changed = |(breakpoint, status): (&mut Breakpoint, Status)| {
            let is_shown = !matches!(breakpoint.group, Group::Launches | Group::Step | Group::Entry);
            (is_shown && breakpoint.reported.replace(status.clone()).as_ref() != Some(&status)).then_some(status)
        };
        self.all.iter_mut().zip(statuses).filter_map(changed).collect()
    }

    /// The status last given for a breakpoint.
    pub fn status(&self, id: BreakpointId) -> Option<&Status> {
        self.get(id)?.reported.as_ref()
    }

    /// The breakpoints whose code was never on the GPU, with their last status, and whether they may be for the GPU.
    pub(crate) fn never_placed(&self) -> impl Iterator<Item = (&Request, &Status, bool)> {
        let program = self.catalog.as_ref().map(|catalog| &*catalog.program);
        let missed = self
            .all
            .iter()
            .filter(|it| !it.was_placed && !matches!(&it.request, Request::Data(data) if data.location.is_on_host()));
        missed.filter_map(move |it| Some((&it.request, it.reported.as_ref()?, it.may_be_for_gpu(program))))
    }
}
