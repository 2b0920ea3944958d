//! The finding for a NaN or an infinity that one of PyTorch's operations has made.

use cudap_agent::shared::{BadOutput, Class};

use super::bad_launches::user_call;
use super::{Finding, FindingKind, launch_site};
use crate::backend::Heap;

/// Its source line is that of the operation, or in the backward pass that of the forward operation.
pub(crate) fn bad_output(heap: &Heap, bad: &BadOutput) -> Finding {
    let [(name, _), (cause, stack)] = [bad.site, bad.cause].map(|site| heap.operation(site));
    let (launch, forward) = (launch_site(&heap.stack(stack)), heap.forward(stack));
    let (what, tensor) = (if bad.class == Class::Nan { "NaN" } else { "Infinity" }, heap.element(bad));
    let inside = (bad.site != bad.cause).then(|| format!("{cause} has made it, inside {name}."));
    let source = "An input had an infinity. The check `inf` finds where that is made, unless it is a constant.";
    let place = tensor.as_ref().map(|tensor| format!(": {tensor}")).unwrap_or_default();
    Finding {
        kind: FindingKind::Nan,
        summary: format!("{what} made{} by {name}{place}", heap.site(stack)),
        operation: Some((name, Vec::new())),
        stack: user_call(&launch, &forward),
        notes: inside.into_iter().chain((bad.inputs == Class::Infinite).then(|| source.into())).collect(),
        tensor,
        launch,
        forward,
        ..Finding::default()
    }
}
