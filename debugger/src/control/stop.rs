//! Why the program stands still, and which thread to show for it.

use crate::ids::BreakpointId;
use crate::target::{Gpu, GpuThread};
use crate::text::{counted, file_name};
use crate::threads::{Cause, Fault, Position, stack};

/// Why the program stands still.
#[derive(Debug, Clone)]
pub enum Reason {
    /// It has not run its first instruction yet.
    Entry,
    /// The focused thread is at these breakpoints.
    Breakpoint(Vec<BreakpointId>),
    /// A step has ended.
    Step,
    /// The user asked.
    Pause,
    /// The GPU faulted.
    Fault(Fault),
    /// It is a dump with no fault in it.
    Dump,
}

/// The GPU thread that the user is looking at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Focus {
    /// The thread.
    pub thread: GpuThread,
    /// How many inlined calls deep it is shown, where it stands at the start of more.
    pub depth: Option<usize>,
}

impl From<GpuThread> for Focus {
    fn from(thread: GpuThread) -> Self {
        Self { thread, depth: None }
    }
}

/// A stop.
#[derive(Debug, Clone)]
pub struct Stop {
    /// Why.
    pub reason: Reason,
    /// The thread to show. None when no kernel is running.
    pub focus: Option<Focus>,
    /// One line about it.
    pub description: String,
    /// Why a breakpoint's condition could not be tested, if that is why it stopped.
    pub problem: Option<String>,
}

impl Stop {
    pub(super) fn new(reason: Reason, focus: Option<Focus>, what: &str) -> Self {
        Self {
            reason,
            focus,
            problem: None,
            description: focus.map_or(what.into(), |focus| format!("{what} in {}", focus.thread)),
        }
    }

    /// Whether it is at this breakpoint.
    pub(super) fn is_at(&self, id: BreakpointId) -> bool {
        matches!(&self.reason, Reason::Breakpoint(ids) if ids.contains(&id))
    }

    /// For a fault that came before the debugger did, and left nothing to look at.
    pub(super) fn for_lost_fault() -> Self {
        let cause = Cause::Exception(cuda_debugapi_sys::Exception(u32::MAX));
        let fault = Fault { cause, device: Default::default(), thread: None, lanes: Default::default(), pc: None };
        let what = "A kernel faulted, and its threads had exited before cudap attached. Set `lateAttach` to false to see where.";
        Self::new(Reason::Fault(fault), None, what)
    }

    pub(super) fn for_fault(gpu: &dyn Gpu, fault: Fault) -> Self {
        let top = fault.thread.and_then(|thread| stack(gpu, thread.lane, None).ok()?.into_iter().next());
        let place = match (&top, fault.pc) {
            (Some(top), _) if let Some(source) = &top.source => {
                format!(" in {} at {}:{}", top.name, file_name(&source.file.path), source.line)
            }
            (Some(top), _) => format!(" in {}", Position::of(gpu, fault.device, top.pc)),
            (None, Some(pc)) => format!(" in {}", Position::of(gpu, fault.device, pc)),
            (None, None) => String::new(),
        };
        let last = fault.thread.and_then(|thread| gpu.snapshot().find(&thread)).zip(fault.lanes.iter().last());
        let who = match (fault.thread, last.map(|((warp, _), lane)| gpu.snapshot().thread(warp, lane))) {
            (Some(first), Some(last)) if first != last => {
                let some = if fault.cause.is_deliberate() { "" } else { "one or more of " };
                let threads = counted(fault.lanes.count(), "thread");
                format!("{some}{threads} of block {}, from {} to {}", first.block, first.thread, last.thread)
            }
            (Some(thread), _) => thread.to_string(),
            (None, _) => "a thread that has since exited".into(),
        };
        let description = format!("{}{place}, by {who}", fault.cause.title());
        Self { focus: fault.thread.map(Focus::from), reason: Reason::Fault(fault), description, problem: None }
    }
}
