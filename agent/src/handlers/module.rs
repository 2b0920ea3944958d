//! The calls that look up and configure kernels, and those that unload them.

use crate::call::{Call, SUCCESS, Status, read};
use crate::state::agent;

/// For a call that stores up to `count` kernels of `library` at its first argument.
///
/// # Safety
/// The call must do that.
pub unsafe fn get_kernels(call: &Call, count: u32, library: u64) -> Status {
    let status = call.forward();
    if status == SUCCESS {
        // SAFETY: the array has that length. What the driver has left of it is no handle that the program can use.
        let kernels = (call.arguments()[0]..).step_by(8).take(count as usize).map_while(|at| unsafe { read(at) });
        agent().kernels.libraries.extend(kernels.map(|kernel| (kernel, library)));
    }
    status
}

/// For a call that gives the module of a library, or the function of a kernel.
///
/// # Safety
/// The call's role must be `GetModule` or `GetFunction`.
pub unsafe fn get_part(call: &Call) -> Status {
    let ([result, whole, ..], status) = (*call.arguments(), call.forward());
    // SAFETY: the driver has written a handle there.
    if let Some(part) = (status == SUCCESS).then(|| unsafe { read(result) }).flatten() {
        let kernels = &mut agent().kernels;
        kernels.parts.insert(part, kernels.libraries.get(&whole).copied().unwrap_or(whole));
    }
    status
}

pub fn configure(call: &Call) -> Status {
    let status = call.forward();
    agent().kernels.settings += 1;
    status
}

/// Another thread may get the same handles as soon as they are free, so they are forgotten first.
pub fn unload(call: &Call) -> Status {
    let variants = agent().kernels.forget_owner(call.arguments()[0]);
    let status = call.forward();
    for variant in variants.into_iter().filter(|_| status == SUCCESS) {
        // SAFETY: it is launched only for a kernel that has just been unloaded, and hands out no function pointer.
        variant.context.enter(|| unsafe { variant.module.unload() });
    }
    status
}
