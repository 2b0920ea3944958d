//! The line that a message with `{@launch}` prints for each launch, and the values that are kept for it.

use std::cell::Ref;

use super::Breakpoints;
use super::rule::{self, Piece};
use super::tester::MAX_LOGGED;
use crate::backend::live::LaunchKey;
use crate::ids::Dim3;
use crate::inspect::{LaunchCollector, Trace};
use crate::text::grouped;
use crate::value::Radix;

/// For how many breakpoints values are kept.
const MAX_TRACES: usize = 8;

/// The launches that have hit one breakpoint and have not ended, the oldest first.
#[derive(Default)]
pub(super) struct RunningLaunches {
    all: Vec<(LaunchKey, LaunchCollector)>,
    /// How each expression is shown.
    radices: Vec<Radix>,
    /// How many have ended.
    ended: u64,
}

impl RunningLaunches {
    /// Where the hits of a launch with this `gridDim` and `blockDim` go.
    pub fn collector(
        &mut self,
        launch: LaunchKey,
        [grid_dim, block_dim]: [Dim3; 2],
        radices: impl Iterator<Item = Radix>,
    ) -> &mut LaunchCollector {
        let at = self.all.iter().position(|(own, _)| *own == launch).unwrap_or_else(|| {
            self.radices = radices.collect();
            self.all.push((launch, LaunchCollector::new(grid_dim, block_dim, self.radices.len())));
            self.all.len() - 1
        });
        &mut self.all[at].1
    }
}

impl Breakpoints {
    /// Prints and keeps what the launches that `is_over` picks have had. Unless `is_complete`, they may have been cut short.
    pub(super) fn close_launches(&self, is_over: &dyn Fn(LaunchKey) -> bool, is_complete: bool) {
        for breakpoint in &self.all {
            let counts = &mut *breakpoint.counts.borrow_mut();
            let running = &mut counts.launches_running;
            for (_, collector) in running.all.extract_if(.., |(launch, _)| is_over(*launch)) {
                let pieces = breakpoint.rule.log.as_deref().and_then(|log| rule::pieces(log).ok()).unwrap_or_default();
                let values = collector.finish();
                (running.ended, counts.logged) = (running.ended + 1, counts.logged + 1);
                if counts.logged <= MAX_LOGGED {
                    let mut summaries =
                        running.radices.iter().enumerate().map(|(at, radix)| values.summary(at, *radix));
                    let (number, text) = (grouped(running.ended), Piece::fill(&pieces, &mut summaries));
                    let remark = if is_complete { "" } else { " (perhaps unfinished)" };
                    self.log.borrow_mut().push(format!("launch {number}{remark}: {text}"));
                }
                let traces = &mut *self.traces.borrow_mut();
                let old = traces.iter().position(|trace| trace.id == breakpoint.id).map(|at| traces.remove(at));
                let expressions = || pieces.iter().filter_map(Piece::expression).map(|it| it.trim().into()).collect();
                let mut trace =
                    old.filter(|_| running.ended > 1).unwrap_or_else(|| Trace::new(breakpoint.id, expressions()));
                trace.add(running.ended, values);
                traces.insert(0, trace);
                traces.truncate(MAX_TRACES);
            }
        }
    }

    /// The values that have been kept, with the breakpoint that has had the latest launch first. They outlast their
    /// breakpoints, and the program.
    pub fn traces(&self) -> Ref<'_, [Trace]> {
        Ref::map(self.traces.borrow(), Vec::as_slice)
    }
}
