//! The finding for the first NaN or infinity.

use cudap_checks::{Format, Making, NotFinite};

use super::{Explanation, source};
use crate::backend::{Gpu, GpuThread};
use crate::diagnose::{CallSite, Finding, FindingKind, phrases};
use crate::ids::LaneMask;

/// The shortest text that reads back as the same number.
fn number(value: f64, format: Format) -> String {
    let is_single = format != Format::F64 && f64::from(value as f32) == value;
    let text = if is_single { format!("{:?}", value as f32) } else { format!("{value:?}") };
    text.trim_end_matches(".0").into()
}

/// The operation with its operands, such as `0 / 0`.
fn expression(operation: &str, operands: &[String], format: Format) -> String {
    let text = match (operation, operands) {
        ("mma", _) => return "a matrix product".into(),
        ("cvt", []) => return format!("the conversion of an integer to {format}"),
        ("cvt", [value]) => return format!("the conversion of {value} to {format}"),
        ("add", [one, other]) => format!("{one} + {other}"),
        ("sub", [one, other]) => format!("{one} - {other}"),
        ("mul", [one, other]) => format!("{one} * {other}"),
        ("div", [one, other]) => format!("{one} / {other}"),
        ("rem", [one, other]) => format!("{one} % {other}"),
        ("rem", [dividend]) => format!("{dividend} % ..."),
        ("fma" | "mad", [one, other, term]) => format!("{one} * {other} + {term}"),
        ("rcp", [value]) => format!("1 / {value}"),
        ("lg2", [value]) => format!("log2({value})"),
        ("ex2", [value]) => format!("exp2({value})"),
        ("pow" | "powf", [base]) => format!("{operation}({base}, ...)"),
        (_, []) => operation.into(),
        _ => format!("{operation}({})", operands.join(", ")),
    };
    format!("`{text}` in {format}")
}

pub(super) fn explain(gpu: &dyn Gpu, thread: GpuThread, lanes: LaneMask, value: &NotFinite) -> Explanation {
    let NotFinite { is_nan, place, making } = value;
    let mut finding = Finding::stopped(gpu, FindingKind::Nan, thread, lanes);
    let (made, stored) = (place.as_ref().map(source), finding.place());
    let operands = making.iter().flat_map(|it| it.operands.iter().map(|value| number(*value, it.format)));
    let operands = Vec::from_iter(operands);
    let how = making.as_ref().map(|it| format!(" by {}", expression(&it.operation, &operands, it.format)));
    let count = lanes.count();
    finding.summary = format!(
        "{} made{}{}: {} {} it{}",
        if *is_nan { "NaN" } else { "Infinity" },
        made.as_ref().map(|at| format!(" at {}", CallSite::place(at))).unwrap_or_default(),
        how.unwrap_or_default(),
        phrases::thread_set(gpu, &thread, count),
        if count == 1 { "stores" } else { "store" },
        stored.map(|place| format!(" in {place}")).unwrap_or_default(),
    );
    finding.notes.extend(match making {
        None => Some("The thread has made too many others since to keep the operands.".into()),
        Some(Making { lane, .. }) if *lane == thread.lane.lane.0 => None,
        Some(Making { lane, .. }) => {
            Some(format!("Lane {lane} of the warp has made it, and passed it to this thread."))
        }
    });
    let operation = making.as_ref().map(|it| (it.operation.clone(), operands));
    Explanation::Finding(Finding { origin: made, operation, ..finding }.into())
}
