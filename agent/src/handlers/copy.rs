//! Checking copies and fills. The driver cannot reject one that only runs into a redzone or uses quarantined memory.

use cuda_calls::Operands;

use super::operands::{self, Span};
use crate::call::{Call, INVALID_VALUE, Status, write};
use crate::directory::{is_enabled, report};
use crate::driver::{Stream, with_relaxed_capture};
use crate::shadow::writes;
use crate::shared::{CHECK_INIT, CHECK_MEMORY, Kind, REPORT_BOUNDS, REPORT_FREES, Record, Report, State};
use crate::state::{agent, current_context};

/// If an access to the span is invalid: the option under which that is reported.
fn violation((start, size): Span, stream: Option<Stream>) -> Option<u64> {
    let pending = agent().allocations.owner(start).filter(|block| size > 0 && block.record.state == State::FreePending);
    if let Some(block) = pending {
        let context = current_context().handle;
        let mut agent = agent();
        with_relaxed_capture(|| agent.poll_pending_frees(&[]));
        if stream.is_some_and(|stream| agent.quarantine.is_pending(block.record.start, context, stream)) {
            return Some(REPORT_FREES);
        }
    }
    let allocations = &agent().allocations;
    let mut record = allocations.owner(start).filter(|block| size > 0 && block.record.kind != Kind::Registered)?.record;
    while record.kind == Kind::Mapped
        && record.is_usable()
        && record.end() < start.saturating_add(size)
        && let Some(next) = allocations.owner(record.end()).filter(|next| next.record.is_usable())
    {
        record = next.record;
    }
    match record.state {
        State::Quarantined => Some(REPORT_FREES),
        _ => (record.is_usable() && start.saturating_add(size) > record.end()).then_some(REPORT_BOUNDS),
    }
}

/// The same for a span in a caching allocator's segment.
fn tensor_violation((start, size): Span) -> Option<u64> {
    let agent = agent();
    let segment = agent.allocations.owner(start).filter(|block| size > 0 && block.record.is_usable())?.record;
    (segment.has(Record::SEGMENT) && !segment.has(Record::PRIVATE) && !agent.tensors.has_missed).then_some(())?;
    match agent.tensors.owner(start) {
        Some(tensor) => (start.saturating_add(size) > tensor.end()).then_some(REPORT_BOUNDS),
        None => Some(REPORT_FREES),
    }
}

/// Tells the check for uninitialised reads. The gaps between the rows of a target count as written too.
///
/// # Safety
/// The call's role must be `Copy` with these `operands`.
unsafe fn note_writes(call: &Call, operands: Operands, stream: Option<Stream>) {
    let is_for_graph = call.function().name.starts_with("cuGraph") || stream.is_some_and(Stream::is_capturing);
    let is_linear = matches!(operands, Operands::Linear { .. } | Operands::LinearBatch { .. });
    // SAFETY: the caller's promise. A call that takes no stream uses the default one.
    let (spans, stream) = unsafe { (operands::spans(call, operands), stream.unwrap_or(Stream::of(call, 0))) };
    for [source, target] in spans {
        let Some(target) = target.map(|(start, size)| start..start.saturating_add(size)) else { continue };
        match is_for_graph {
            true => agent().graphs.targets.add(target),
            false => writes::copy(source.filter(|_| is_linear).map(|(start, _)| start), &target, stream),
        }
    }
}

/// An invalid copy fails, as it does with no checker.
///
/// # Safety
/// The call's role must be `Copy` with these `operands`.
pub unsafe fn check(call: &Call, operands: Operands, stream: Option<Stream>) -> Status {
    if !is_enabled(CHECK_MEMORY) {
        return call.forward();
    }
    // SAFETY: the caller's promise.
    for (index, sides) in (0..).zip(unsafe { operands::spans(call, operands) }) {
        for (what, span) in [Report::Read, Report::Write].into_iter().zip(sides) {
            // The driver accepts these, so they are only reported.
            let on_tensor = span.and_then(|span| Some((span, tensor_violation(span)?)));
            if let Some(((start, size), _)) = on_tensor.filter(|(_, option)| is_enabled(*option)) {
                report(what, start, size);
            }
            let Some(((start, size), option)) = span.and_then(|span| Some((span, violation(span, stream)?))) else {
                continue;
            };
            if is_enabled(option) {
                report(what, start, size);
            }
            if let Operands::LinearBatch { failed: Some(at) } | Operands::BatchOps { failed: Some(at) } = operands {
                // SAFETY: that argument is null, or is where the driver would write the index as a `size_t`.
                unsafe { write(call.arguments()[at], index) };
            }
            return INVALID_VALUE;
        }
    }
    // SAFETY: the caller's promise.
    is_enabled(CHECK_INIT).then(|| unsafe { note_writes(call, operands, stream) });
    call.forward()
}
