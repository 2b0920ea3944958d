//! From an address in the cubin's DWARF back to the label that the PTX had there.
//!
//! ptxas gives a label the address at which the instruction before it ends. It passes over a jump to the next
//! instruction, and over one that only makes a constant, so several labels can have the same address.

use std::ops::Range;

use super::unit::Unit;
use crate::ids::ImageAddr;

/// The array that has a function's stack variables. A number follows.
pub(super) const DEPOT: &str = "__local_depot";

/// Whether `name` is one of the labels that the compiler makes for DWARF.
pub(super) fn is_debug_label(name: &str) -> bool {
    let rest = name.strip_prefix("$L__").or_else(|| name.strip_prefix('L')).unwrap_or_default();
    ["tmp", "func_begin", "func_end"]
        .iter()
        .any(|kind| rest.strip_prefix(kind).is_some_and(|it| it.parse::<u32>().is_ok()))
}

/// The name of such a label, if `line` defines one.
pub(super) fn debug_label(line: &str) -> Option<&str> {
    line.strip_suffix(':').filter(|name| is_debug_label(name))
}

/// The line of a label that has the address `at`.
fn line_at(unit: &Unit, at: ImageAddr, body: Range<usize>) -> Option<usize> {
    let is_label = |line: &usize| debug_label(unit.ptx.line(*line)).is_some();
    let Some(code) = unit.code_at(at) else { return body.rev().find(is_label) };
    match code.range.start == at {
        _ if at.offset() == 0 => body.into_iter().find(is_label),
        true => {
            let before = (body.start..code.line).rev().take_while(|line| !unit.has_code[*line]);
            before.filter(is_label).last().or_else(|| (code.line..body.end).find(is_label))
        }
        false => (code.line..body.end).find(is_label),
    }
}

/// The label after the instruction that writes `register`, if that is one which ptxas passes over after `label`.
fn after_write(unit: &Unit, label: usize, body: Range<usize>, register: &str) -> Option<usize> {
    let text = |line: &usize| unit.ptx.line(*line);
    let writes = |line: &usize| text(line).split([' ', '\t', ',']).filter(|it| !it.is_empty()).nth(1) == Some(register);
    let is_instruction = |line: &usize| text(line).ends_with(';');
    if (body.start..label).rev().find(is_instruction).as_ref().is_some_and(writes) {
        return None;
    }
    let may_be_passed = |line: &usize| {
        let text = text(line);
        text.is_empty() || debug_label(text).is_some() || text.starts_with("mov.") || text.contains("%SP,")
    };
    let mut rest = (label..body.end).take_while(may_be_passed).skip_while(|line| !writes(line));
    rest.find(|line| debug_label(text(line)).is_some())
}

/// The label at `at`. For the start of a range in which a variable is in `register`, it is one at which that is set.
pub(super) fn label_at<'a>(unit: &'a Unit, at: ImageAddr, register: Option<&str>) -> Option<&'a str> {
    let body = unit.function_in(at.section())?.body.clone();
    let line = line_at(unit, at, body.clone())?;
    debug_label(unit.ptx.line(register.and_then(|register| after_write(unit, line, body, register)).unwrap_or(line)))
}
