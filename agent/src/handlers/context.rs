//! The calls that create green contexts, and those that may destroy a context.

use crate::backlog::{await_idle_or_attach, while_closing};
use crate::call::{Call, SUCCESS, Status, read};
use crate::contexts::GreenContext;
use crate::driver::{Context, Device};
use crate::shadow;
use crate::state::agent;

pub fn destroy(call: &Call) -> Status {
    let known = agent().contexts.all.iter().map(|it| it.handle).find(|it| it.raw() == call.arguments()[0]);
    known.into_iter().for_each(await_idle_or_attach);
    shadow::collect_shortfalls();
    while_closing(known, || {
        let status = call.forward();
        known.filter(|_| status == SUCCESS).into_iter().for_each(|context| agent().remove_context(context));
        status
    })
}

/// For a call that may destroy the primary context of `device`. After a reset that is inactive, whoever retains it.
pub fn release_primary(call: &Call, device: Device) -> Status {
    let handle = device.primary_context();
    // Which release is the last one is not known. It matters only where a variant's warp may be waiting for cudap.
    let has_variants = |context: &Context| agent().kernels.variants.values().any(|it| it.context == *context);
    let must_wait = |context: &Context| call.function().name.ends_with("Reset") || has_variants(context);
    handle.filter(must_wait).into_iter().for_each(await_idle_or_attach);
    shadow::collect_shortfalls();
    while_closing(handle, || {
        let status = call.forward();
        if let Some(handle) = handle.filter(|_| !device.has_primary_context()) {
            agent().remove_context(handle);
        }
        status
    })
}

/// # Safety
/// The call's role must be `CreateGreenContext`.
pub unsafe fn create_green(call: &Call) -> Status {
    let ([result, _, device, ..], status) = (*call.arguments(), call.forward());
    // SAFETY: after a success, the driver has written a green context's handle there.
    let created = || unsafe { read(result).and_then(|green| Some((green, Context::of_green(green).ok()?))) };
    if status == SUCCESS
        && let Some((green, handle)) = created()
        && let Some(primary) = Device(device).primary_context()
    {
        let mut agent = agent();
        agent.contexts.greens.push(GreenContext { green, handle, device: Device(device), primary });
        agent.contexts.publish();
    }
    status
}

/// A green context retains its primary one, and may be the last that does.
pub fn destroy_green(call: &Call) -> Status {
    let is_target = |context: &GreenContext| context.green == call.arguments()[0];
    let Some(green) = agent().contexts.greens.iter().copied().find(is_target) else { return call.forward() };
    let status = release_primary(call, green.device);
    if status == SUCCESS {
        let mut agent = agent();
        // Another thread may have got the same handle by now, and its entry comes later.
        agent.contexts.greens.extract_if(.., |green| is_target(green)).next();
        agent.contexts.publish();
        agent.forget_contexts(&[green.handle]);
    }
    status
}
