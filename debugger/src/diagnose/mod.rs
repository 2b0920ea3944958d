//! Saying what went wrong: faults, hangs and failed calls, each as a [`Finding`].

mod assertion;
mod call;
mod culprits;
mod fault;
mod finding;
mod hang;
mod look;
mod near;
mod outliers;
mod rewind;
mod route;
mod tail;
mod waiting;
mod words;

pub use call::{failed_call, launch_site};
pub use fault::{checker_stop, faults};
pub use finding::{BadAccess, Call, Certainty, Finding};
pub use hang::hangs;
pub use look::Look;
