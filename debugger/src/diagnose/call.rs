//! Findings for failed CUDA calls, and trimming a host stack to the user's frames.

use super::{CallSite, Finding, FindingKind};
use crate::backend::host::{HostFrame, first_own_frame, is_hook, is_stub, own_call};
use crate::backend::live::Failure;
use crate::symbols::libraries::PYTHON;

const MAX_CALLS: usize = 512;

/// The calls from the program's first own frame on.
pub(crate) fn launch_site(frames: &[HostFrame]) -> Vec<CallSite> {
    calls(frames.get(first_own_frame(frames)..).unwrap_or_default())
}

/// The innermost of `frames` as calls, up to `main`.
pub fn calls(frames: &[HostFrame]) -> Vec<CallSite> {
    let end =
        frames.iter().position(|frame| frame.function.as_deref() == Some("main")).map_or(frames.len(), |main| main + 1);
    // Python frames whose evaluator has no symbol come last.
    let python = frames[end..].iter().filter(|frame| frame.python_function.is_some());
    let mut calls: Vec<_> = frames[..end]
        .iter()
        .filter(|frame| !is_hook(frame))
        .chain(python)
        .take(MAX_CALLS)
        .map(CallSite::from)
        .collect();
    attribute_generated(&mut calls);
    calls
}

/// Counts a Python function that is in no file as part of the package that calls it, which has most likely generated it.
/// That is not so for the code of `python -c` or of a notebook, whose top level is on the stack too.
fn attribute_generated(calls: &mut [CallSite]) {
    let made_up =
        |call: &CallSite| call.source.clone().map(|it| it.0).filter(|it| it.to_string_lossy().starts_with('<'));
    let own: Vec<_> = calls.iter().filter(|call| call.function == "<module>").filter_map(made_up).collect();
    let mut package = None;
    for call in calls.iter_mut().rev() {
        match made_up(call) {
            Some(file) if call.library.is_none() && !own.contains(&file) => call.library.clone_from(&package),
            _ if call.is_in_python_file() => package = call.library.clone().filter(|name| name != PYTHON),
            _ => {}
        }
    }
}

/// The finding for a call that has failed.
pub(crate) fn failed_call(failure: &Failure) -> Finding {
    let stack = launch_site(&failure.frames);
    let is_launch = failure.frames.iter().any(is_stub);
    let what = if is_launch { "A kernel launch" } else { &failure.function };
    let own = own_call(&stack);
    let place = stack.get(own).map(|call| format!(" in {call}")).unwrap_or_default();
    let why = Some(failure.details.join(". ")).filter(|why| !why.is_empty()).or(failure.meaning.clone());
    Finding {
        kind: FindingKind::ApiError,
        summary: format!(
            "{what} failed{place} with {}{}",
            failure.error,
            why.map(|why| format!(": {why}")).unwrap_or_default()
        ),
        failure: Some((failure.function.clone(), failure.error.clone())),
        stack,
        library_calls: own,
        ..Finding::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_in_no_file_belongs_to_the_package_that_calls_it() {
        let call = |(function, file, library): (&str, &str, Option<&str>)| CallSite {
            function: function.into(),
            source: Some((file.into(), 1)),
            library: library.map(String::from),
        };
        for (script, library) in [("train.py", Some("torch")), ("<string>", None)] {
            let mut stack =
                [("launcher", "<string>", None), ("run", "a.py", Some("torch")), ("<module>", script, None)].map(call);
            attribute_generated(&mut stack);
            assert_eq!((stack[0].library.as_deref(), &stack[2].library), (library, &None));
        }
    }
}
