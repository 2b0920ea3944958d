//! Who has come to which of the user's breakpoints.
//!
//! The GPU stops a while after its first warp traps, and by then others may have trapped elsewhere. Resuming takes all
//! of them past, so each breakpoint gets a stop of its own before that.

use std::collections::BTreeMap;

use super::{Focus, Reason, Stop};
use crate::breakpoints::Breakpoints;
use crate::ids::{BreakpointId, CodeAddr};
use crate::target::{Gpu, GpuThread, Warp};
use crate::text::counted;

/// The threads that have trapped at one set of breakpoints.
pub(super) struct Arrival {
    pub ids: Vec<BreakpointId>,
    /// The one to show, and its instruction.
    pub focus: Focus,
    pc: CodeAddr,
    threads: u64,
}

impl Arrival {
    /// The arrivals of those of `warps` that have trapped, in the order to show them. The thread that had the focus
    /// keeps it if it is among them.
    pub fn find<'a>(
        gpu: &dyn Gpu,
        breakpoints: &Breakpoints,
        warps: impl Iterator<Item = &'a Warp>,
        previous: Option<GpuThread>,
    ) -> Vec<Self> {
        let rank = |thread: &GpuThread| {
            (Some(*thread) != previous, thread.lane.warp.device, thread.grid, thread.block, thread.thread)
        };
        let mut arrivals = BTreeMap::new();
        for warp in warps.filter(|warp| warp.broken) {
            let Some(hit) = breakpoints.at(warp.id.device, warp.active_pc()) else { continue };
            let kept = previous.filter(|thread| thread.lane.warp == warp.id && warp.active.contains(thread.lane.lane));
            let focus = Focus {
                thread: kept.unwrap_or_else(|| gpu.snapshot().thread(warp, warp.leader())),
                depth: Some(hit.depth),
            };
            let arrival = arrivals.entry(&hit.ids).or_insert_with(|| Self {
                ids: hit.ids.clone(),
                focus,
                pc: warp.active_pc(),
                threads: 0,
            });
            arrival.threads += warp.active.count();
            if rank(&focus.thread) < rank(&arrival.focus.thread) {
                (arrival.focus, arrival.pc) = (focus, warp.active_pc());
            }
        }
        let mut arrivals: Vec<_> = arrivals.into_values().collect();
        arrivals.sort_by_key(|arrival| rank(&arrival.focus.thread));
        arrivals
    }

    /// Its stop, unless its thread has been stepped away or its breakpoints have been removed since.
    pub fn stop(mut self, gpu: &dyn Gpu, breakpoints: &Breakpoints) -> Option<Stop> {
        let (warp, thread) = gpu.snapshot().find(&self.focus.thread)?;
        let hit = breakpoints.at(warp.id.device, self.pc).filter(|_| warp.pc(thread.lane.lane) == self.pc)?;
        self.ids.retain(|id| hit.ids.contains(id));
        let mut stop = Stop::new(
            Reason::Breakpoint(Some(self.ids).filter(|ids| !ids.is_empty())?),
            Some(self.focus),
            "Breakpoint",
        );
        if self.threads > 1 {
            stop.description += &format!(", and {}", counted(self.threads - 1, "other thread"));
        }
        Some(stop)
    }
}
