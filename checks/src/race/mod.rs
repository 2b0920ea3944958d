//! The race check: two accesses to the same bytes by different threads of a launch, of which one writes, with nothing to
//! order them.

mod clock;
mod copies;
mod inline;
mod inputs;
mod intervals;
mod judge;
mod launch;
mod layout;
mod pages;
mod report;
mod roles;
mod runs;
mod shadow;
mod sites;
mod stamp;
mod thread;
mod uses;

use std::collections::{BTreeSet, HashMap};

use cudap_ptx::StateSpace;
use cudap_ptx::analysis::Provenance;
use cudap_ptx::token::integer;
pub use report::{Cause, OtherAccess, Race};

use crate::editor::{At, Editor};
use crate::{Check, thread_state};
use inputs::Inputs;
use layout::Layout;
use roles::{Gap, Role, Scope};
use sites::{Sites, object};
use uses::Uses;

/// What the inline checks need, so as not to push the program's values out to the stack.
const SPARE_REGISTERS: u32 = 16;

/// All roles of the checked statements.
fn roles<'a>(editor: &Editor<'a>) -> Vec<(At<'a>, Role<'a>)> {
    let (uses, statements) = (Uses::of(editor.graph, &editor.functions, editor.target.is_debug), editor.statements());
    // Threads that name no count may meet others that do, and those do not count the barrier.
    let counted =
        BTreeSet::from_iter(statements.iter().filter_map(|at| roles::counted_barrier(at.statement)).map(integer));
    // A number in a register is that of a cooperative group's barrier.
    let may_be_counted = |number| counted.contains(&integer(number).or(Some(0)));
    let all =
        statements.into_iter().flat_map(|at| roles::of(editor, at, &uses).into_iter().map(move |role| (at, role)));
    let split = all.flat_map(|(at, role)| match role {
        Role::BlockBarrier(number) if may_be_counted(number) => {
            vec![(at, Role::Release(Scope::Block)), (at, Role::Acquire)]
        }
        _ => vec![(at, role)],
    });
    split.collect()
}

/// Lists what cannot be modelled, and gives the functions that keep a whole kernel from being checked.
fn list_gaps(editor: &mut Editor, roles: &[(At, Role)]) -> BTreeSet<usize> {
    let isolated = editor.graph.reachable(&Vec::from_iter(&thread_state::isolated(editor.graph) & &editor.functions));
    let mut barred = BTreeSet::new();
    for (at, role) in roles {
        let gap = match role {
            Role::Unchecked(gap) => *gap,
            _ if !isolated.contains(&at.function) => continue,
            _ if role.orders() => Gap::IndirectOrder,
            Role::Access(_) => Gap::IndirectAccess,
            _ => continue,
        };
        barred.extend(matches!(gap, Gap::IndirectOrder | Gap::CancelledBlocks).then_some(at.function));
        editor.leave_out(Check::Race, *at, gap);
    }
    barred
}

pub(crate) fn add(editor: &mut Editor) {
    let mut roles = roles(editor);
    let spaces = [StateSpace::Shared, StateSpace::Global, StateSpace::Local];
    let provenance = Provenance::of(editor.graph, &spaces, &|_| Vec::new());
    // A `-G` build reaches its stack frames by generic addresses.
    roles.retain(|(at, role)| {
        let Role::Access(checked) = role else { return true };
        object(&provenance, *at, &checked.access).is_none_or(|object| object.space != StateSpace::Local)
    });
    let barred = list_gaps(editor, &roles);
    // A copy may be in flight across a barrier.
    if !roles.iter().any(|(_, role)| matches!(role, Role::AwaitCopies(_))) {
        intervals::drop_safe_reads(editor, &mut roles);
    }
    let layout = Layout::of(&roles);
    if !layout.global.is_used && !layout.shared.is_used {
        return;
    }
    editor.spare_registers = if layout.has_acquires { 0 } else { SPARE_REGISTERS };
    launch::add_routines(editor, layout);
    if layout.clock.low != 0 {
        layout.clock.add_routines(editor, layout.has_handovers);
    }
    shadow::add(editor, layout);
    if layout.has_copies {
        copies::add(editor);
    }

    let inputs = editor.input.kernels.iter().filter_map(|&kernel| Some((kernel, Inputs::of(editor, kernel, &roles)?)));
    let inputs = HashMap::from_iter(inputs);

    let state = thread::reserve(editor, layout.has_copies);
    let sites = Sites { provenance, inputs, state, layout };
    for &kernel in editor.input.kernels {
        let is_checked = editor.graph.reachable(&[kernel]).is_disjoint(&barred);
        sites.begin(editor, kernel, is_checked);
    }
    sites.add_all(editor, roles);
}
