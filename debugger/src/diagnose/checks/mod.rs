//! The findings of [`cudap_checks`], with a file for each check.

mod access;
mod init;
mod nan;
mod race;
mod sync;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use cudap_checks::{Place, Violation};

use super::Finding;
use crate::backend::{Gpu, GpuThread};
use crate::ids::LaneMask;
use crate::symbols::normalize;

/// What a report comes to.
pub enum Explanation {
    /// It is an error.
    Finding(Box<Finding>),
    /// It is unsafe, but fails no run. This is a sentence about it.
    Warning(String),
    /// It is not wrong after all.
    Nothing,
}

/// A check's line as a finding has it.
fn source(place: &Place) -> (PathBuf, u32) {
    (normalize(place.path.as_ref()), place.line)
}

/// Explains what `thread` has reported. It is the first of the `lanes` of its warp that have.
pub fn explain(gpu: &dyn Gpu, thread: GpuThread, lanes: LaneMask, violation: &Violation) -> Explanation {
    match violation {
        Violation::Race(race) => race::explain(gpu, thread, lanes, race),
        Violation::UninitializedRead(read) => init::explain(gpu, thread, lanes, read),
        Violation::Divergence(divergence) => sync::explain_barrier(gpu, thread, lanes, divergence),
        Violation::WrongMask(wrong) => sync::explain_mask(gpu, thread, lanes, wrong),
        Violation::NotFinite(value) => nan::explain(gpu, thread, lanes, value),
    }
}
