//! What each thread of a GPU that stands still is doing: its place, its state, its stack and its fault.

mod fault;
mod host;
mod places;
mod stack;
mod stacks;

pub use fault::{Cause, Fault};
pub use host::{CpuFrame, HostFocus, cpu_frames};
pub(crate) use places::most_telling;
pub use places::{Group, Locator, Position, State, groups};
pub(crate) use stack::frames_at;
pub use stack::{Frame, is_in_guard, shown_pc, stack, stack_above};
pub use stacks::{StackGroup, stack_groups};
