//! Keeps each variable of a `-G` build in its register to the end of its scope.
//!
//! ptxas does that itself, but before sm_100 for only the low half of a pointer or a 64-bit integer. So wherever a
//! thread leaves the scope of such a variable, the variant copies its register to itself.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use cudap_ptx::Function;
use cudap_ptx::analysis::ControlFlow;

use super::output::Output;
use super::source::Source;
use crate::ids::ImageAddr;

/// The first architecture for which ptxas keeps both halves.
const KEEPS_BOTH_HALVES: u32 = 100;

/// The lines of `function` that the instructions of `code` come from. They do not end within a call.
fn lines_of(source: &Source, function: &Function, code: &Range<ImageAddr>) -> Range<usize> {
    let line = |at| source.ptx_line_of(at).filter(|(own, _)| *own == function).map(|(_, line)| line);
    let start = line(code.start).unwrap_or(function.body.start);
    let end = line(code.end).filter(|end| *end > start).and_then(|end| source.ptx.insertion_line(function, end));
    start..end.unwrap_or(function.body.end)
}

/// The lines before which a thread that leaves `lines` has run all of them but a jump.
fn exits(flow: &ControlFlow, lines: &Range<usize>) -> Vec<usize> {
    let [first, end] = [lines.start, lines.end].map(|line| flow.nodes.partition_point(|node| *node < line));
    let leaves = |node: &&usize| match flow.successors(**node) {
        [] => true,
        next => next.iter().any(|line| !lines.contains(line)),
    };
    flow.nodes[first..end.max(first)]
        .iter()
        .filter(leaves)
        .map(|node| node + usize::from(!flow.is_jump(*node)))
        .collect()
}

fn add_copies(source: &Source, entry: ImageAddr, function: &Function, out: &mut Output) {
    let (mut by_scope, mut families) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
    for (code, register) in source.symbols.variable_registers(entry) {
        let family = register.trim_end_matches(|c: char| c.is_ascii_digit()).to_string();
        let is_wide = || matches!(source.ptx.register_type(function, &register), Some("b64" | "u64" | "s64"));
        if *families.entry(family).or_insert_with(is_wide) {
            by_scope.entry(code).or_default().push(register);
        }
    }
    // The larger frames might not fit in what a recursion has left of the stack.
    if by_scope.is_empty() || source.symbols.may_run_deep(entry) {
        return;
    }
    let (flow, mut by_line) = (ControlFlow::of(&source.ptx, function), BTreeMap::<_, BTreeSet<_>>::new());
    for (code, registers) in &by_scope {
        for line in exits(&flow, &lines_of(source, function, code)) {
            by_line.entry(line).or_default().extend(registers);
        }
    }
    for (line, registers) in by_line {
        let copies: String = registers.iter().map(|register| format!("mov.b64 {register}, {register}; ")).collect();
        // The declaration marks the block as injected.
        let block = format!("{{ .reg .pred %cdk; {copies}}}\n");
        out.line(line).into_iter().for_each(|line| out.rewriter.insert_lines(line, block.as_str()));
    }
}

/// Adds the copies to each function of the variant.
pub(super) fn variables(source: &Source, out: &mut Output) {
    let cubin = source.symbols.cubin();
    if source.is_optimised() || cubin.arch() >= KEEPS_BOTH_HALVES {
        return;
    }
    let mut seen = BTreeSet::new();
    for entry in cubin.functions().iter().map(|function| function.range.start) {
        let kept = source.ptx_line_of(entry).filter(|(_, line)| out.line(*line).is_some());
        if let Some((function, _)) = kept.filter(|(function, _)| seen.insert(function.header.line)) {
            add_copies(source, entry, function, out);
        }
    }
}
