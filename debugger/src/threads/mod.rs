//! The threads of a stopped program: their positions, states, stacks and faults.

mod fault;
mod fault_kind;
mod groups;
mod host;
mod stack;
mod stack_groups;
mod tiles;

pub use fault::{Fault, FaultCause};
pub use fault_kind::FaultKind;
pub(crate) use groups::default_focus;
pub use groups::{Locator, SourcePosition, ThreadGroup, ThreadState, groups};
pub(crate) use host::cpu_frames;
pub use host::{CpuFrame, HostFocus};
pub use stack::{GpuFrame, stack};
pub(crate) use stack::{frames_at, is_in_injected_routine, shown_pc, stack_above};
pub use stack_groups::{StackGroup, stack_groups};
