//! The program's values: evaluating and assigning, and the tree of variables that a front end shows.

mod assign;
mod children;
mod evaluate;
mod expression;
mod scopes;
mod traces;
mod tree;
mod watch;

pub use assign::{Assignment, SideEffect};
pub use evaluate::Evaluation;
pub(crate) use evaluate::save_file;
pub use expression::Expression;
pub use tree::{Children, Container, GroupQuery, Item, Rendered, ScopeKind, ThreadValue};
