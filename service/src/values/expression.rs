//! An expression as the user has typed it.

use cudap_debugger::expr::{self, ErrorKind};
use cudap_debugger::inspect;
use cudap_debugger::value::ArrayError;

use crate::{Error, ExpressionError};

/// The text of an expression, and where it was typed.
#[derive(Clone, Copy)]
pub struct Expression<'a> {
    pub(crate) text: &'a str,
    /// Only the console has room for more than a line, and only there is an expression meant to change anything.
    pub(crate) in_console: bool,
}

impl<'a> Expression<'a> {
    /// One of a watch, a hover or a view. It may not assign, and its errors have one line.
    pub fn watch(text: &'a str) -> Self {
        Self { text, in_console: false }
    }

    pub(crate) fn console(text: &'a str) -> Self {
        Self { text, in_console: true }
    }

    /// `error` with its place in the text.
    pub(crate) fn locate(self, error: impl Into<inspect::Error>) -> Error {
        match error.into() {
            inspect::Error::Cancelled(cancelled) => cancelled.into(),
            inspect::Error::Expression(expr::Error { kind: ErrorKind::Array(ArrayError::Cancelled(it)), .. }) => {
                it.into()
            }
            inspect::Error::Expression(error) => {
                ExpressionError::Located { error: error.into(), text: self.text.into(), is_underlined: self.in_console }
                    .into()
            }
        }
    }
}
