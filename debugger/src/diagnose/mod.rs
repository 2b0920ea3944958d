//! Explains faults, hangs, failed calls and memory errors, each as a [`Finding`].

mod assertion;
mod bad_launches;
mod bad_outputs;
mod bounds;
mod branch_replay;
mod call;
mod checks;
mod collective;
mod compiled;
mod fault;
mod faulting_lanes;
mod finding;
mod folding;
mod hang;
mod history;
mod kind;
mod leaks;
mod nearest;
mod outliers;
mod path;
mod phrases;
mod progress;
mod violations;
mod waiting;

pub(crate) use bad_launches::damaged_canary;
pub(crate) use bad_outputs::bad_output;
pub use bounds::{AccessVerdict, IntendedObject, judge};
pub use call::calls;
pub(crate) use call::{failed_call, launch_site};
pub use checks::{Explanation, explain};
pub(crate) use collective::host_wait;
pub use collective::{Observation, Wait, kernel_operation};
pub(crate) use compiled::add_model_lines;
pub use compiled::model_lines;
pub(crate) use fault::checker_stop;
pub use fault::faults;
pub use finding::{Allocation, BadAccess, Certainty, Finding, Locals, OtherAccess, StopPosition, ThreadStack};
pub(crate) use finding::{nearest_callers, shown};
pub use folding::{finding_rows, first_rows, identifying_calls, site_rows};

pub(crate) use hang::hangs;
pub use kind::{FindingKind, UnknownFindingKind};
pub use leaks::{Pool, leaks};
pub use progress::ProgressSample;
pub use violations::MemoryViolation;
pub(crate) use violations::bad_call;

pub use crate::backend::host::CallSite;
