//! What all of cudap's front ends share. It knows nothing of the Debug Adapter Protocol, and prints nothing.
//!
//! Start at [`Session`]. Each module uses only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | [`engine`], `waker`, `error`, `paths` | The engine's thread and process, waking it, and why a request fails |
//! | `frame` | References to threads and frames |
//! | `session` | Set-up, the event loop, running, breakpoints and the selected frame |
//! | [`values`], `memory`, [`sources`] | Evaluation and the tree of variables, raw memory, and a stack's source files |
//! | [`console`] | The console's commands, and completions |
//! | [`report`] | The JSON format of a batch run's result |
//! | [`slurm`] | Finding the ranks of a running Slurm job, and running cudap on its nodes |
//! | [`batch`] | Triage and the memory checker, with no user |

pub mod batch;
pub mod console;
pub mod engine;
mod error;
mod frame;
mod memory;
mod paths;
mod processes;
pub mod report;
mod session;
pub mod slurm;
pub mod sources;
pub mod values;
mod waker;

pub use error::{CommandError, Error, ExpressionError, Refusal};
pub use frame::{FrameRef, ThreadRef};
pub use paths::expand_home;
pub use session::{BreakpointChange, Config, Debuggee, FocusChange, Session, StopKind, StopSummary};
pub use waker::Waker;
