//! The thunks that cudap redirects the driver's functions to.

use crate::call::{Call, Signature, Status};
use crate::directory::CURRENT_FUNCTION;
use crate::shared::MAX_FUNCTIONS;
use crate::{handlers, state};

macro_rules! thunks {
    ($($row:literal)*) => { [$(thunks!($row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    ($row:literal: $($column:literal)*) => { [$(thunk::<{ $row * 16 + $column }>),*] };
}

#[unsafe(no_mangle)]
static CUDAP_THUNKS: [[Signature; 16]; MAX_FUNCTIONS / 16] = thunks!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);

/// # Safety
/// The arguments must be valid for the driver's function that has this index.
#[rustfmt::skip]
unsafe extern "C" fn thunk<const INDEX: usize>(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, j: u64, k: u64) -> Status {
    // SAFETY: the caller's promise.
    intercept(&unsafe { Call::new(INDEX, [a, b, c, d, e, f, g, h, i, j, k]) })
}

/// Calls that the driver makes to its own exports go straight through.
#[inline(never)]
fn intercept(call: &Call) -> Status {
    if state::is_forked_child() || CURRENT_FUNCTION.get().is_some() {
        return call.forward();
    }
    CURRENT_FUNCTION.set(Some(call.index()));
    let status = handlers::handle(call);
    CURRENT_FUNCTION.set(None);
    status
}
