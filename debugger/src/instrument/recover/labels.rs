//! From an address in the cubin's DWARF back to the label that the PTX had there.

use super::unit::Unit;
use crate::ids::ImageAddr;

/// The array that has a function's stack variables. A number follows.
pub(super) const DEPOT: &str = "__local_depot";

/// Which end of a range an address is. Where several labels have the same address, the widest range is chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Bound {
    Start,
    End,
}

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

/// The label at `at`. A label has the address of the first instruction after it.
pub(super) fn label_at<'a>(unit: &'a Unit, at: ImageAddr, bound: Bound) -> Option<&'a str> {
    let body = unit.function_in(at.section())?.body.clone();
    let label = |line: usize| debug_label(unit.ptx.line(line));
    if at.offset() == 0 {
        return body.into_iter().find_map(label);
    }
    let Some(code) = unit.code_at(at) else { return body.rev().find_map(label) };
    let has_none = |line: &usize| !unit.has_code[*line];
    let pick = |lines: std::ops::Range<usize>| match bound {
        Bound::Start => lines.into_iter().find_map(label),
        Bound::End => lines.rev().filter_map(label).find(|name| !name.contains("func_end")),
    };
    let before = || pick((body.start..code.line).rev().take_while(has_none).last()?..code.line);
    // What ptxas adds to an instruction, such as the padding after a `ret`, can come after the next label.
    let after = || {
        let line = unit.code_at(at.previous())?.line + 1;
        pick(line..(line..body.end).take_while(has_none).last()? + 1)
    };
    (code.range.start == at).then(before).flatten().or_else(after)
}
