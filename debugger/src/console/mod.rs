//! The debug console's own language, around expressions.

mod command;
mod completions;

pub use command::{Command, DUMP_LIMIT, HELP};
pub use completions::{Completion, CompletionKind, complete, complete_on_host};
