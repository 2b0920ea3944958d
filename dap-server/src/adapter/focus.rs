//! Moving the focus, and telling the client of it.

use cudap_debugger::ids::{DeviceId, Dim3, GridId, Lane, SmId, WarpSlot};
use cudap_debugger::inspect::Selector;
use cudap_debugger::target::GpuThread;

use super::stack::FrameRef;
use super::threads::{FOCUS, Who};
use super::{Adapter, Error};
use crate::protocol::Event;
use crate::protocol::views::{Coordinates, Focus, Focused};

impl Adapter {
    /// Moves the focus from the frame that the user is in, and has the client follow.
    pub(super) fn turn_to(&mut self, thread: GpuThread, from: Option<FrameRef>) -> Result<(), Error> {
        let listed_as = from.as_ref().filter(|frame| matches!(frame.who, Who::Gpu(_))).map(|frame| frame.thread_id);
        if listed_as == Some(FOCUS)
            && from.is_some_and(|frame| frame.who == Who::Gpu(thread))
            && self.debugger.focus().is_some_and(|focus| focus.thread == thread)
        {
            return Ok(());
        }
        self.refocus(thread, listed_as)?;
        // Only a stop makes a client turn to another entry of its thread list.
        let stays = self.client.refreshes && listed_as == Some(FOCUS);
        if !stays {
            // A client that has another thread stopped would take a second stop as one to continue from.
            let shown = self.view.stopped_in.replace(FOCUS).filter(|id| *id != FOCUS);
            self.after_response
                .extend(shown.map(|thread_id| Event::Continued { thread_id, all_threads_continued: true }));
            self.view.threads.expire();
            self.after_response.extend(self.view.threads.news(true));
        }
        self.after_response.push(match stays {
            true => Event::Invalidated { areas: &["threads", "stacks", "variables"] },
            false => Event::Stopped {
                reason: "focus",
                description: format!("Focus on {thread}"),
                thread_id: FOCUS,
                all_threads_stopped: true,
                text: None,
                hit_breakpoint_ids: Vec::new(),
            },
        });
        Ok(())
    }

    pub(super) fn change_focus(&mut self, Focused { focus }: Focused) -> Result<Focused, Error> {
        let current = self.debugger.focus().map(|focus| focus.thread);
        let fill = |given: Option<Coordinates>, own: fn(GpuThread) -> Dim3| {
            let own = current.map(own).unwrap_or_default();
            given.map(|it| Dim3 { x: it.x.unwrap_or(own.x), y: it.y.unwrap_or(own.y), z: it.z.unwrap_or(own.z) })
        };
        let selector = Selector {
            device: focus.device.map(DeviceId),
            kernel: None,
            grid: focus.grid.map(GridId),
            block: fill(focus.block_idx, |thread| thread.block),
            thread: fill(focus.thread_idx, |thread| thread.thread),
            sm: focus.sm.map(SmId),
            warp: focus.warp.map(WarpSlot),
            lane: focus.lane.map(Lane),
        };
        let thread = selector.select(self.standing_gpu()?, current).map_err(Error::NotPossible)?;
        self.turn_to(thread, None)?;
        Ok(Focused { focus: Focus::from(thread) })
    }

    /// Tells the client if the program stands still with the focus elsewhere than it last heard.
    pub(super) fn report_focus(&mut self) {
        if self.debugger.stop().is_ok() {
            let now = self.debugger.focus().map(|focus| focus.thread);
            let before = std::mem::replace(&mut self.view.told_focus, now);
            let moved = now.filter(|_| now != before).map(Focus::from);
            moved.into_iter().for_each(|focus| self.client.event(Event::ChangedCudaFocus { focus }));
        }
    }
}
