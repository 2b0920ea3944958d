//! Inspects a stopped program: values in one thread or across many, resident threads, memory and code.

mod api;
mod calls;
mod disassembly;
mod host;
mod launch_values;
mod lookup;
mod memory;
mod modules;
mod parameters;
mod pattern;
mod read_cache;
mod scope;
mod select;
mod summary;
mod survey;
mod tables;
mod templates;
mod thread_set;
mod trace;

pub use disassembly::{Disassembler, DisassemblyLine, host_lines};
pub use host::HostScope;
pub(crate) use launch_values::{LaunchCollector, Series, WarpHit};
pub use lookup::register_value;
pub(crate) use lookup::{bare_member, pick, why_not_at};
pub use memory::{MAX_TRANSFER, MemoryRef};
pub use modules::{ModuleInfo, host_source_files, source_files};
pub use parameters::raw_parameters;
pub(crate) use parameters::{is_address, parameter_bytes};
pub use scope::GpuScope;
pub use select::COORDINATES;
pub use select::{Selector, SelectorError, describe_focus};
pub use survey::{Matches, ThreadSample, ValueSummary};
pub use tables::Table;
pub(crate) use templates::{template_type, template_value};
pub use thread_set::ThreadSet;
pub use trace::Trace;

use crate::expr;
use crate::task::Cancelled;

/// Why an expression has no value across threads.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The evaluation failed in every thread.
    #[error(transparent)]
    Expression(#[from] expr::Error),
    /// The request was cancelled.
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}
