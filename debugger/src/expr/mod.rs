//! The expression language: C++, with CUDA's built-ins, registers, and a few debugger extensions.
//!
//! An expression is parsed once into a [`Query`], which can then be evaluated in any number of threads.

mod builtin;
mod calls;
mod error;
mod evaluate;
pub mod filter;
mod functions;
mod groups;
mod lexer;
mod macros;
mod operators;
mod parser;
mod scope;
mod syntax;
mod views;

pub use builtin::builtin_type;
pub(crate) use calls::host_calls;
pub(crate) use calls::overloads::nearness;
pub use calls::{CallArgument, CallError, Caller, Functions};
pub use error::{AbsentThread, Error, ErrorKind, LookupError, Span};
pub(crate) use evaluate::static_member;
pub use evaluate::{Operand, Prefilter};
pub use functions::function_names;
pub use parser::parse_type;
pub use scope::Scope;
pub use syntax::{Extent, Query};
pub(crate) use views::Views;
pub use views::ViewsError;
