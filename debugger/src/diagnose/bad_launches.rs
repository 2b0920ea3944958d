//! The findings about a whole launch, for a kernel that has no access checks: a damaged canary, and a graph's freed tensor.

use cudap_agent::shared::BadLaunch;

use super::{Allocation, BadAccess, CallSite, Certainty, Finding, FindingKind, launch_site, phrases};
use crate::backend::Heap;
use crate::backend::host::own_call;
use crate::ids::{Address, Space};
use crate::image::Direction;
use crate::symbols::{names, short_name};
use crate::threads::FaultKind;

/// The finding's common part, and the words that name its kernel.
fn about(heap: &Heap, launch: &BadLaunch, kind: FindingKind, stack: Vec<CallSite>) -> (Finding, String) {
    let kernel = names::qualified(&heap.text(launch.kernel).unwrap_or_default());
    let (allocation, name) = (Some(Allocation::of(heap, &launch.buffer)), short_name(&kernel));
    (
        Finding {
            kind,
            kernel: Some(kernel),
            allocation,
            library_calls: own_call(&stack),
            stack,
            ..Finding::default()
        },
        name,
    )
}

/// The user's call in the stack of a launch, or else in that of its forward operation, as a stack.
pub(super) fn user_call(launch: &[CallSite], forward: &[CallSite]) -> Vec<CallSite> {
    let own = if launch.iter().any(CallSite::is_users) || forward.is_empty() { launch } else { forward };
    own.get(own_call(own)).into_iter().cloned().collect()
}

/// For a launch after which a canary was damaged. Its source line is that of the launch.
pub(crate) fn damaged_canary(heap: &Heap, damage: &BadLaunch) -> Finding {
    let (launch, forward) = (launch_site(&heap.stack(damage.stack as u32)), heap.forward(damage.stack as u32));
    let (finding, name) = about(heap, damage, FaultKind::OutOfBounds.into(), user_call(&launch, &forward));
    let near = format!("{} past the end of the {}", phrases::bytes(damage.offset), heap.describe(&damage.buffer));
    let address = Some(Address { space: Space::Global, offset: damage.buffer.end() + damage.offset });
    let doubt = "An earlier kernel may have written there, through a pointer that was not among its parameters.";
    let note = "The write was found after the kernel had run, so its thread and its size are not known.";
    Finding {
        summary: format!("Out of bounds in {name}, launched{}: it writes {near}", heap.site(damage.stack as u32)),
        access: Some(BadAccess {
            direction: Direction::Write,
            size: 1,
            space: Space::Global,
            address,
            near: Some(near),
        }),
        certainty: if damage.is_fresh != 0 { Certainty::Exact } else { Certainty::Likely(doubt.into()) },
        notes: vec![note.into()],
        launch,
        forward,
        ..finding
    }
}

/// For the launch of a graph, with this `stack`, in which a kernel has a pointer to a tensor that has been freed.
pub(super) fn stale_tensor(heap: &Heap, launch: &BadLaunch, stack: Vec<CallSite>) -> Finding {
    let (finding, name) = about(heap, launch, FindingKind::UseAfterFree, stack);
    let place = finding.place().map(|place| format!(" in {place}")).unwrap_or_default();
    let note = "A graph keeps the addresses that it has captured. Keep the tensor, and copy new values into it.";
    Finding {
        summary: format!("Use after free{place}: a graph gives {name} the {}", heap.describe(&launch.buffer)),
        certainty: Certainty::Likely("The kernel is given a pointer to it, and may not use that.".into()),
        notes: vec![note.into()],
        ..finding
    }
}
