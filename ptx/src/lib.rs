//! Reading, analysing and rewriting PTX. This crate does no I/O.
//!
//! [`Module::parse`] accepts any bytes. It finds the lines, the functions and the variables, and leaves each function's
//! [`Body`] to be parsed when that is needed. Opcodes and operands stay text, so an instruction that is newer than this
//! crate passes through unchanged. A [`Rewriter`] collects edits and prints the module with them; with none, it prints
//! the input byte for byte. [`analysis`] has what instrumentation passes need to know of the code, and
//! [`interpreter`] runs it.
//!
//! Lines are counted from 0. The layout is expected to be a compiler's: a function's name is on the line of its
//! `.entry` or `.func`, its closing brace on a later line than its opening one, and comments start with `//`.
//!
//! ```
//! use cudap_ptx::{Body, Module, Rewriter};
//!
//! let module = Module::parse(".entry k()\n{\n\tret; // done\n}\n");
//! let body = Body::parse(&module, &module.functions()[0]);
//! let mut rewriter = Rewriter::new(&module);
//! rewriter.insert(body.statements[0].start, "brkpt; ");
//! assert_eq!(rewriter.print(), b".entry k()\n{\n\tbrkpt; ret; // done\n}\n");
//! ```

#![forbid(unsafe_code)]

pub mod analysis;
mod body;
mod directive;
pub mod interpreter;
mod item;
mod module;
mod rewriter;
mod section;
mod signature;
pub mod token;

pub use body::{Body, Call, Declaration, Scope, Statement};
pub use directive::{Loc, SourceFile, Target};
pub use item::{Item, ItemKind};
pub use module::{Function, Header, Module, Position};
pub use rewriter::{Checkpoint, Rewriter};
pub use section::{Field, Section};
pub use signature::{Parameter, Signature};
pub use token::StateSpace;
