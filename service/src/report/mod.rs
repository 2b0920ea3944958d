//! Report format 1: the result of a batch run as it is stored, which is JSON through serde.
//!
//! The fields only ever grow. Each type declares them in alphabetical order, which is their order in the JSON. One that
//! does not apply is left out, and one that a later version has added is ignored.

mod convert;
mod finding;
mod format;
mod job;
mod merge;
mod ranks;
mod read;
mod waits;

pub(crate) use convert::{calls, frames, position};
pub use finding::*;
pub use format::*;
pub(crate) use job::{JobMerge, Stall, collective_hangs, duration};
pub use ranks::*;
pub(crate) use read::ReadError;
pub use waits::*;
