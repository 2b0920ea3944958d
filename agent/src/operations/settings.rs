//! What counts as a finding at this point of the program.
//!
//! A `GradScaler` makes gradients overflow on purpose, and skips the steps in which they have. So from the start of a backward
//! pass to its end, and from the scaler's test to its update, only a NaN counts that is made from finite inputs and is no `float16`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::kernel::Batch;
use super::values::Tensor;
use super::view::HALF;
use crate::directory::{is_enabled, note_gap};
use crate::frameworks;
use crate::shared::{CHECK_INFINITIES, Class, SCALED_GRADIENTS};
use crate::state::agent;

static IS_UNSCALING: AtomicBool = AtomicBool::new(false);

/// Notes that the operation with this name starts.
pub fn note_operation(name: &str) {
    match name {
        "aten::_amp_foreach_non_finite_check_and_unscale_" => IS_UNSCALING.store(true, Relaxed),
        "aten::_amp_update_scale_" => IS_UNSCALING.store(false, Relaxed),
        _ => {}
    }
}

/// The least that the user wants reported.
pub fn sought() -> Class {
    if is_enabled(CHECK_INFINITIES) { Class::Infinite } else { Class::Nan }
}

/// Tells `batch` what to report, and drops the `results` in which nothing would be.
pub fn apply(batch: &mut Batch, results: &mut Vec<Tensor>) {
    let has_scaler = || agent().python.as_ref().is_some_and(|python| python.has_gradient_scaler);
    if IS_UNSCALING.load(Relaxed) || frameworks::is_in_backward_pass() && has_scaler() {
        note_gap(SCALED_GRADIENTS);
        results.retain(|result| result.layout.shape.element != HALF);
        (batch.sought, batch.excuse) = (Class::Nan, Class::Infinite);
    } else {
        (batch.sought, batch.excuse) = (sought(), Class::Nan);
    }
}
