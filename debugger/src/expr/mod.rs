//! The expression language: C++, with CUDA's built-ins, registers, and a few marks of a debugger's own.
//!
//! A text is parsed once into a [`Query`], which can then be evaluated in any number of threads.

mod builtin;
mod evaluate;
pub mod filter;
mod lexer;
mod operators;
mod parser;
mod syntax;
mod type_names;

use std::ops::Range;
use std::sync::Arc;

pub use builtin::{FUNCTIONS, builtin_type};
pub use evaluate::{Gates, Operand};
pub use syntax::{Extent, Query};
pub use type_names::parse_type;

use crate::ids::Dim3;
use crate::symbols::Type;
use crate::value::{Value, Writer};

/// How the message starts when a value cannot be read. The reason follows.
pub const NOT_AVAILABLE: &str = "This value is not available: ";

/// A range of an expression's bytes.
pub type Span = Range<usize>;

/// What is wrong with an expression, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The cause, and the cure where there is one.
    pub message: String,
    /// The part that it is about.
    pub span: Span,
}

impl Error {
    fn new(span: &Span, message: impl Into<String>) -> Self {
        Self { message: message.into(), span: span.clone() }
    }

    /// The message in the place of a value: `<Division by zero>`.
    pub fn as_value(&self) -> String {
        format!("<{}>", self.message.trim_end_matches('.'))
    }

    /// The message with its column, and below it the part of `text` that it is about, underlined.
    pub fn pointing_into(&self, text: &str) -> String {
        const CONTEXT: usize = 30;
        let count = |end: usize| text.get(..end).unwrap_or(text).chars().count();
        let (start, end) = (count(self.span.start), count(self.span.end));
        let (first, width) = (start.saturating_sub(CONTEXT), (end - start).clamp(1, CONTEXT));
        let shown = text.chars().skip(first).take(start - first + width + CONTEXT);
        let shown: String = shown.map(|c| if c.is_control() { ' ' } else { c }).collect();
        format!("{} (column {})\n{shown}\n{}{}", self.message, start + 1, " ".repeat(start - first), "^".repeat(width))
    }
}

/// One frame of one thread, as far as an expression can see it.
pub trait Scope: Writer + Clone {
    /// The variable, the built-in or the `$` register called `name`, or why there is none.
    fn lookup(&self, name: &str) -> Result<Value, String>;
    /// The type that `name` stands for here, if it is not a variable's.
    fn type_named(&self, name: &str) -> Option<Arc<Type>>;
    /// The same frame in another thread of the launch, or why it cannot be had.
    fn in_thread(&self, block: Dim3, thread: Dim3) -> Result<Self, String>;
}
