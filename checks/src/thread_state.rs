//! Memory of each thread's own that all its functions share.
//!
//! A kernel has it in its stack frame, and each function is given its address as one more parameter. A function whose
//! address is taken cannot have more parameters, and so starts with a state of its own.

use std::collections::BTreeSet;
use std::ops::Range;

use cudap_ptx::analysis::CallGraph;
use cudap_ptx::{Rewriter, Signature};

/// The register that has the state's local address, in every function.
pub(crate) const STATE: &str = "%cdts";
const NAME: &str = "__cudap_thread";

/// The functions that start with a state of their own, other than kernels.
pub(crate) fn isolated(graph: &CallGraph) -> BTreeSet<usize> {
    let mut isolated = graph.address_taken.clone();
    for (body, calls) in graph.bodies.iter().zip(&graph.calls) {
        let has_no_list = |statement: usize| {
            let operands = &body.statements[statement].operands;
            operands.len() < 2 || !operands.last().is_some_and(|last| last.starts_with('('))
        };
        isolated.extend(calls.iter().filter(|call| has_no_list(call.statement)).map(|call| call.callee));
    }
    isolated
}

/// Gives each function of the module a state of `size` bytes, of which `zeroed` gives the parts that start as zeros there.
/// Its code must come before all other at the entry.
pub(crate) fn add<'a>(
    graph: &CallGraph,
    size: u32,
    zeroed: impl Fn(usize) -> &'a [Range<u32>],
    rewriter: &mut Rewriter,
) {
    let (module, isolated) = (graph.module, isolated(graph));
    let is_passed = |function: usize| !module.functions()[function].is_kernel && !isolated.contains(&function);
    let comma = |is_first: bool| if is_first { "" } else { ", " };
    for header in module.headers().iter().filter(|it| graph.index_of(&it.name).is_some_and(is_passed)) {
        let Signature { parameters, closing_parenthesis, .. } = Signature::parse(module, header);
        let parameter = format!("{}.param .b64 {NAME}", comma(parameters.is_empty()));
        closing_parenthesis.into_iter().for_each(|at| rewriter.insert(at, &parameter));
    }
    for (function, (body, calls)) in graph.bodies.iter().zip(&graph.calls).enumerate() {
        let (Some(outermost), Some(entry)) = (body.scopes.first(), body.entry()) else { continue };
        if is_passed(function) {
            rewriter.insert(outermost.start, format!(" .reg .b64 {STATE}; "));
            rewriter.insert(entry, format!("ld.param.b64 {STATE}, [{NAME}]; "));
        } else {
            let zeros = zeroed(function).iter().flat_map(|range| range.clone().step_by(16));
            let zeros = zeros.map(|at| format!("st.local.v2.u64 [{STATE}+{at}], {{0, 0}}; "));
            let size = size.next_multiple_of(16);
            rewriter.insert(outermost.start, format!(" .reg .b64 {STATE}; .local .align 16 .b8 {NAME}[{size}]; "));
            rewriter.insert(entry, format!("mov.u64 {STATE}, {NAME}; {}", String::from_iter(zeros)));
        }
        for statement in calls.iter().filter(|call| is_passed(call.callee)).map(|call| &body.statements[call.statement])
        {
            let argument = format!("{}{STATE}", comma(statement.call().is_some_and(|call| call.arguments.is_empty())));
            statement.closing_parenthesis().into_iter().for_each(|at| rewriter.insert(at, &argument));
        }
    }
}
