//! The reads of shared memory that need no check, since nothing writes it between the two barriers around them.
//!
//! That is the inner loop of most tiled kernels. It takes all threads to meet at the same barrier, which is the sync check's job.

use std::collections::{BTreeSet, HashSet};

use cudap_ptx::analysis::AccessKind;
use cudap_ptx::{Body, Position, StateSpace, Statement};

use super::roles::{Checked, Role};
use crate::editor::{At, Editor};
use crate::uniformity::all_threads_agree;

/// For each statement, those that can run next. None if a jump's target cannot be told.
fn successors(body: &Body) -> Option<Vec<Vec<usize>>> {
    let all = body.statements.iter().enumerate().map(|(index, statement)| {
        let (target, goes_on) = match statement.operation() {
            "bra" | "brx" => (Some(body.jump_target(statement)?), statement.predicate.is_some()),
            "ret" | "exit" => (None, statement.predicate.is_some()),
            _ => (None, true),
        };
        Some(target.into_iter().chain(goes_on.then_some(index + 1)).filter(|it| *it < body.statements.len()).collect())
    });
    all.collect()
}

/// The statements that `starts` lead to along `edges`, up to and with the barriers.
fn up_to_barriers(starts: Vec<usize>, edges: &[Vec<usize>], barriers: &HashSet<usize>) -> HashSet<usize> {
    let (mut seen, mut work) = (HashSet::new(), starts);
    while let Some(index) = work.pop() {
        if seen.insert(index) && !barriers.contains(&index) {
            work.extend(&edges[index]);
        }
    }
    seen
}

/// The barriers of `kernel` that all threads have to come to. Warps may meet at different ones that are not aligned.
fn met_by_all(editor: &Editor, kernel: usize, roles: &[(At, Role)]) -> HashSet<usize> {
    let functions = editor.graph.reachable(&[kernel]);
    let all =
        roles.iter().filter(|(at, role)| functions.contains(&at.function) && matches!(role, Role::BlockBarrier(_)));
    let all = Vec::from_iter(all.map(|(at, _)| *at));
    let are_uniform = all_threads_agree(editor.graph, &all);
    let is_aligned = |barrier: &Statement| barrier.operation() == "bar" || barrier.has("aligned");
    let own = all.into_iter().filter(|at| at.function == kernel && at.statement.predicate.is_none());
    own.filter(|at| are_uniform || is_aligned(at.statement)).map(|at| at.index(&editor.graph.bodies[kernel])).collect()
}

fn may_write_shared(role: &Role) -> bool {
    matches!(role, Role::Access(Checked { access, .. }) if access.kind != AccessKind::Read && access.space != StateSpace::Global)
}

/// The statements of `kernel` that run while no thread of the block writes shared memory. `writers` are the functions that may.
fn read_only(editor: &Editor, kernel: usize, roles: &[(At, Role)], writers: &BTreeSet<usize>) -> Option<Vec<Position>> {
    let (body, forward) = (&editor.graph.bodies[kernel], successors(&editor.graph.bodies[kernel])?);
    let mut backward = vec![Vec::new(); forward.len()];
    (0..forward.len()).for_each(|from| forward[from].iter().for_each(|to| backward[*to].push(from)));
    let barriers = met_by_all(editor, kernel, roles);
    let calls_writer = |index: &usize| {
        let callee = body.statements[*index].call().map(|call| editor.graph.index_of(call.callee));
        callee.is_some_and(|it| it.is_none_or(|callee| !editor.graph.reachable(&[callee]).is_disjoint(writers)))
    };
    let own = roles.iter().filter(|(at, role)| at.function == kernel && may_write_shared(role));
    let writes = own.map(|(at, _)| at.index(body)).chain((0..forward.len()).filter(calls_writer));
    let before = up_to_barriers(writes.collect(), &backward, &barriers);
    let starts = before.iter().flat_map(|it| if barriers.contains(it) { &forward[*it][..] } else { &[] });
    let entry = (before.contains(&0) && !barriers.contains(&0)).then_some(0);
    let beside = up_to_barriers(starts.copied().chain(entry).collect(), &forward, &barriers);
    Some((0..forward.len()).filter(|it| !beside.contains(it)).map(|it| body.statements[it].start).collect())
}

/// Takes such reads out of `roles`.
pub(super) fn drop_safe_reads(editor: &Editor, roles: &mut Vec<(At, Role)>) {
    let writers = roles.iter().filter(|(_, role)| may_write_shared(role)).map(|(at, _)| at.function).collect();
    let safe = editor.input.kernels.iter().filter_map(|kernel| read_only(editor, *kernel, roles, &writers));
    let safe: HashSet<_> = safe.flatten().collect();
    roles.retain(|(at, role)| {
        let is_plain_read = |it: &Checked| it.access.space == StateSpace::Shared && !it.observes;
        !(matches!(role, Role::Access(checked) if is_plain_read(checked)) && safe.contains(&at.statement.start))
    });
}
