//! Proving that all threads of a block come to the same statements in the same order, so that those need no check.
//!
//! A value is uniform if it is worked out from the kernel's parameters and the block's coordinates alone. A branch on any other
//! value splits the threads within a span of the text, which is grown until no branch leaves it. Threads that go to the end of the
//! kernel, past the last statement in question, are as good as exited.

use std::collections::HashSet;
use std::ops::Range;

use cudap_ptx::analysis::CallGraph;
use cudap_ptx::token::words;
use cudap_ptx::{Body, Statement};

use crate::definitions::results;
use crate::editor::At;

/// The operations whose result depends on their operands alone.
const PURE: [&str; 28] = [
    "abs", "add", "and", "bfe", "bfi", "clz", "cvt", "cvta", "div", "fma", "lop3", "mad", "max", "min", "mov", "mul",
    "neg", "not", "or", "popc", "prmt", "rem", "selp", "setp", "shl", "shr", "sub", "xor",
];
/// The special registers that are the same in a whole block.
const UNIFORM: [&str; 5] = ["%ntid", "%ctaid", "%nctaid", "%clusterid", "%nclusterid"];

/// A `bra`, by the indices of statements.
#[derive(Clone, Copy)]
struct Jump {
    from: usize,
    to: usize,
}

/// The statements that only some threads may run if they part at `jump`.
fn span(jump: Jump, jumps: &[Jump]) -> Range<usize> {
    let mut span = jump.from..jump.from + 1;
    loop {
        let inside = jumps.iter().filter(|it| span.contains(&it.from));
        let grown = inside.fold(span.clone(), |span, it| span.start.min(it.to)..span.end.max(it.to));
        if grown == span {
            return span;
        }
        span = grown;
    }
}

/// Whether a statement can give threads different results, where the registers in `varying` differ.
fn varies(statement: &Statement, body: &Body, varying: &HashSet<&str>) -> bool {
    let is_pure = match statement.operation() {
        "ld" => statement.has("param") || statement.has("const"),
        operation => PURE.contains(&operation),
    };
    let is_special = |name: &str| name.starts_with('%') && body.declaration(statement.scope, name).is_none();
    let mut read = statement.operands.iter().skip(1).chain(&statement.predicate).flat_map(|operand| words(operand));
    !is_pure || read.any(|name| varying.contains(name) || is_special(name) && !UNIFORM.contains(&name))
}

/// Whether the proof works for `meetings`, which must all be in one kernel's own body.
pub(crate) fn all_threads_agree(graph: &CallGraph, meetings: &[At]) -> bool {
    let Some(&At { function, .. }) = meetings.first() else { return true };
    let body = &graph.bodies[function];
    if !graph.module.functions()[function].is_kernel
        || meetings.iter().any(|at| at.function != function)
        || body.statements.iter().any(|it| it.operation() == "brx")
    {
        return false;
    }
    let jumps =
        body.statements.iter().enumerate().filter_map(|(from, it)| Some(Jump { from, to: body.jump_target(it)? }));
    let mut jumps = Vec::from_iter(jumps);
    let mut end = meetings.iter().map(|at| at.index(body)).max().map_or(0, |last| last + 1);
    while let Some(back) = jumps.iter().rfind(|jump| jump.from >= end && jump.to < end) {
        end = back.from + 1;
    }
    jumps.retain(|jump| jump.from < end && jump.to < end);

    let (mut varying, mut is_split, mut undecided) = (HashSet::new(), vec![false; end], jumps.clone());
    let is_guarded = |statement: &Statement, varying: &HashSet<&str>| {
        statement.predicate.is_some_and(|name| varying.contains(name.trim_start_matches('!')))
    };
    loop {
        let before = (varying.len(), undecided.len());
        for (statement, is_split) in body.statements.iter().zip(&is_split) {
            if *is_split || varies(statement, body, &varying) {
                varying.extend(results(statement));
            }
        }
        for jump in undecided.extract_if(.., |jump| is_guarded(&body.statements[jump.from], &varying)) {
            is_split[span(jump, &jumps)].fill(true);
        }
        if meetings.iter().any(|at| is_split[at.index(body)] || is_guarded(at.statement, &varying)) {
            return false;
        }
        if before == (varying.len(), undecided.len()) {
            return true;
        }
    }
}
