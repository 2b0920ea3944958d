//! The functions of the CUDA driver and runtime that cudap knows, in one [`TABLE`].
//!
//! The agent, the tracer and the engine each select their functions from it, by [`Role`] or by [`Tag`]. Supporting
//! another function is one row in `table.rs`.

mod function;
mod role;
mod select;
mod table;
mod tag;

pub use function::{Function, Parameter};
pub use role::{GraphCall, ImageSource, Launcher, Loader, MemoryKind, Operands, Role};
pub use select::{Matcher, api_function, parameters, tagged};
pub use table::TABLE;
pub use tag::Tag;
