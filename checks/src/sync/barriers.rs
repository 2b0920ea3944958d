//! Telling whether the threads of a block are all at the same barrier.
//!
//! The user's lines that have a barrier are numbered. Before each barrier the threads find the highest number that any of
//! them has, one bit at a time, by barriers that give the OR of a predicate. Whoever has a lower one reports. Those barriers
//! are not `.aligned`, so they work even where the lanes of one warp have gone different ways.
//!
//! A barrier in inline assembly, or in a library's own kernel, may meet any other by design. A thread that is at one has no
//! number, and only takes part.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Divergence;
use super::operations::BlockBarrier;
use crate::editor::{At, Editor};
use crate::{Check, Place, Violation};

/// The number of a thread that has none. No bit that is compared is set in it.
const NO_NUMBER: u32 = 1 << 31;

/// The lines of the user's in `functions` that lead to the library's function `callee`.
fn callers(editor: &mut Editor, functions: &BTreeSet<usize>, callee: usize) -> BTreeSet<Place> {
    let (graph, mut places, mut seen, mut work) = (editor.graph, BTreeSet::new(), BTreeSet::new(), vec![callee]);
    while let Some(callee) = work.pop() {
        for &function in functions {
            for call in graph.calls[function].iter().filter(|call| call.callee == callee) {
                match editor.own_place(At { function, statement: &graph.bodies[function].statements[call.statement] }) {
                    Some(place) => drop(places.insert(place)),
                    None => work.extend(seen.insert(function).then_some(function)),
                }
            }
        }
    }
    places
}

/// Code that finds the highest of `count` numbers. The thread's own is in `%cdsn`, and the result goes to `%cdsh`.
fn rounds(count: usize) -> String {
    let round = |bit: u32| {
        // A thread is still in the running if the bits found so far are its own.
        format!(
            "shr.u32 %cdsw, %cdsn, {bit}; mad.lo.u32 %cdsh, %cdsh, 2, 1; setp.eq.u32 %cdsp, %cdsw, %cdsh;
             barrier.red.or.pred %cdsp, 0, %cdsp; @!%cdsp sub.u32 %cdsh, %cdsh, 1; "
        )
    };
    format!("mov.u32 %cdsh, 0; {}", String::from_iter((0..count.next_power_of_two().ilog2()).rev().map(round)))
}

/// Checks `barriers`, which are all that `functions` have.
pub(super) fn compare(editor: &mut Editor, functions: &BTreeSet<usize>, barriers: &[BlockBarrier]) {
    let lines_of = |barrier: &BlockBarrier| match editor.own_place(barrier.at) {
        _ if barrier.is_inline_assembly(editor.graph) => BTreeSet::new(),
        Some(place) => BTreeSet::from([place]),
        None => callers(editor, functions, barrier.at.function),
    };
    let lines = Vec::from_iter(barriers.iter().map(lines_of));
    let all: Arc<[Place]> = BTreeSet::from_iter(lines.iter().flatten()).into_iter().cloned().collect();
    if all.len() < 2 {
        if barriers.len() > 1 && editor.graph.module.files().next().is_none() {
            editor.leave_out(Check::Sync, barriers[0].at, "the barriers of a build with no line information");
        }
        return;
    }
    for (barrier, lines) in barriers.iter().zip(lines) {
        let mut code = format!(".reg .pred %cdsp; .reg .b32 %cdsn, %cdsh, %cdsw; mov.u32 %cdsn, {NO_NUMBER}; ");
        if !lines.is_empty() {
            code += &editor.load_place(barrier.at, "%cdsw");
        }
        for (number, place) in all.iter().enumerate().filter(|(_, place)| lines.contains(place)) {
            code += &format!(
                "setp.eq.u32 %cdsp, %cdsw, {}; @%cdsp mov.u32 %cdsn, {number}; ",
                editor.number(place.clone())
            );
        }
        code += &rounds(all.len());
        if !lines.is_empty() {
            let (all, done) = (all.clone(), editor.label());
            let report = editor.report(Check::Sync, barrier.at, ["%cdsa", "%cdsb", "0"], move |words, _| {
                let [place, other, _] = words.map(|number| all[number as usize % all.len()].clone());
                Violation::Divergence(Divergence { place, other })
            });
            code += &format!(
                "setp.ge.u32 %cdsp, %cdsn, %cdsh; @%cdsp bra {done};
                 {{ .reg .b64 %cdsa, %cdsb; cvt.u64.u32 %cdsa, %cdsn; cvt.u64.u32 %cdsb, %cdsh; {report} }} {done}:"
            );
        }
        let code = barrier.when_zero(&code, &editor.label());
        editor.before(barrier.at, &code);
    }
}
