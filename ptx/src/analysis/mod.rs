//! What instrumentation passes need to know of a module.
//!
//! | Question | Answer |
//! |---|---|
//! | Which bytes does an instruction read or write? | [`Access::of`] |
//! | Which functions can a kernel call? | [`CallGraph`] |
//! | Where can a thread go next? | [`ControlFlow`] |
//! | Which source line is an instruction on, and in which inlined calls? | [`InlineStacks`], [`Outline`] |
//! | Which variable does an address point into? | [`Provenance`], [`Object`] |
//! | Which of a kernel's parameters does it come from? | [`ParameterFlow`] |

mod access;
mod call_graph;
mod control_flow;
mod objects;
mod parameter_flow;
mod provenance;
mod source_lines;
mod value_flow;

pub use access::{Access, AccessKind, Size, Unsupported, UsedNames};
pub use call_graph::{CallGraph, DirectCall};
pub use control_flow::ControlFlow;
pub use objects::{FrameSlot, Object};
pub use parameter_flow::{ParameterFlow, ParameterWord, pointer_words};
pub use provenance::Provenance;
pub use source_lines::{InlineStacks, Outline, OutlinedFunction};
pub use value_flow::{Base, Derivation};
