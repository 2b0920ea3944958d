//! Instructions whose reads and writes the check cannot follow. Memory that they may write to has to count as written.

use std::collections::HashSet;

use cudap_ptx::StateSpace::{self, Generic, Global, Local, Shared};
use cudap_ptx::analysis::{Access, Unsupported};

use super::shadow::{self, AREA, SCRATCH};
use crate::editor::{At, Editor};
use crate::thread_state::isolated;
use crate::{Check, SYSTEM_CALLS};

const ALL: &[StateSpace] = &[Global, Shared, Local];

/// Whether it is a function of the driver's that writes to none of the program's memory.
fn is_harmless(callee: &str) -> bool {
    callee == "cudaGraphSetConditional" || SYSTEM_CALLS.contains(&callee)
}

/// What a statement is and the spaces that it may write to, if the check cannot follow it.
fn of(editor: &Editor, at: At) -> Option<(String, &'static [StateSpace])> {
    let (statement, body) = (at.statement, &editor.graph.bodies[at.function]);
    if let Some(call) = statement.call() {
        let is_known = editor.graph.index_of(call.callee).is_some() || is_harmless(call.callee);
        let is_indirect = body.declaration(statement.scope, call.callee).is_some();
        return (!is_known && !is_indirect).then(|| ("a call of a function outside the module".into(), ALL));
    }
    if statement.operation() == "mapa" || statement.has("multicast") {
        return Some(("an access to another block's shared memory".into(), &[Shared]));
    }
    let what = Access::of(statement, body).err()?;
    let only_reads = statement.has("load") || statement.has("ld_reduce") || statement.operation() == "ldmatrix";
    let spaces: &[_] = match (what, statement.modifiers().find_map(StateSpace::named).unwrap_or(Generic)) {
        // A surface is a CUDA array, which has no address.
        (Unsupported::Texture | Unsupported::Surface | Unsupported::MatrixOperand | Unsupported::Discard, _) => &[],
        _ if only_reads => &[],
        (Unsupported::TensorMemory | Unsupported::ClusterCancel | Unsupported::BulkFill, _) | (_, Shared) => &[Shared],
        (Unsupported::Multicast, _) | (_, Global) => &[Global],
        _ => ALL,
    };
    Some((what.to_string(), spaces))
}

/// Whether a statement may write to global memory and leave no mark.
pub fn writes_global(editor: &Editor, at: At) -> bool {
    of(editor, at).is_some_and(|(_, spaces)| spaces.contains(&Global))
}

/// A module may have kernels that are left as they are, though they are launched like the others.
pub fn spoil_in_other_kernels(editor: &mut Editor) {
    let code = format!("{SCRATCH} .reg .b64 {AREA}; {} {}", shadow::find_area(), shadow::spoil());
    let (functions, own) = (editor.graph.module.functions(), editor.input.kernels);
    let others = (0..functions.len()).filter(|index| functions[*index].is_kernel && !own.contains(index));
    others.for_each(|kernel| editor.at_entry(kernel, &code));
}

/// Lists them all, and gives the spaces that they may write to.
pub fn find(editor: &mut Editor) -> HashSet<StateSpace> {
    let (mut blind, isolated) = (HashSet::new(), isolated(editor.graph));
    for at in editor.statements() {
        // A function with a state of its own cannot find the shadows of its callers' frames.
        let is_isolated = |callee| editor.graph.index_of(callee).is_none_or(|callee| isolated.contains(&callee));
        let pointer = at.statement.call().filter(|call| is_isolated(call.callee) && !is_harmless(call.callee));
        let pointer = pointer.map(|_| ("a call of a function whose address is taken".into(), &[Local][..]));
        let Some((what, spaces)) = of(editor, at).or(pointer) else { continue };
        let names: Vec<_> = spaces.iter().map(|space| space.name()).collect();
        let what = match names.split_last() {
            None => what,
            Some((only, [])) => format!("{what}, and with it all {only} memory"),
            Some((last, others)) => format!("{what}, and with it all {} and {last} memory", others.join(", ")),
        };
        editor.leave_out(Check::Init, at, what);
        blind.extend(spaces);
    }
    blind
}
