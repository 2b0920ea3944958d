//! The check for barriers that only some threads of a block reach, and for wrong masks in warp operations.
//!
//! It needs no memory. Threads compare where they are by barriers and votes of its own, which come before the program's.
//! None of those may wait for a thread that the program's would not wait for.

mod barriers;
mod masks;
mod operations;

use std::collections::BTreeSet;

use crate::definitions::Definitions;
use crate::editor::{At, Editor};
use crate::{Check, Place, SYSTEM_CALLS, uniformity};
use operations::{BlockBarrier, Meeting, WarpOperation};

const TRITONS_SHARED_MEMORY: &str = "global_smem";

/// Threads of one block that wait at different barriers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Divergence {
    /// The barrier that the reporting thread is at.
    pub place: Place,
    /// One that others are at.
    pub other: Place,
}

/// A warp operation with a wrong mask.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WrongMask {
    /// What CUDA calls it, such as `__shfl_down_sync`.
    pub operation: String,
    /// The mask that the reporting lane has given.
    pub mask: u32,
    /// What is wrong with that.
    pub fault: MaskFault,
}

/// What can be wrong with a mask.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MaskFault {
    /// It leaves out the lane that gives it.
    LacksOwnLane,
    /// These of its lanes give another mask.
    Disagrees(u32),
    /// These of its lanes wait at a barrier of the block, and so never come.
    AtBarrier(u32),
}

/// Kernels that share barriers or warp operations, and so must all check them in one way.
#[derive(Default)]
struct Group<'a> {
    /// All functions that they can call.
    functions: BTreeSet<usize>,
    barriers: Vec<BlockBarrier<'a>>,
    operations: Vec<WarpOperation<'a>>,
    /// Code that could meet one of those barriers, and does not run what is added to them.
    obstacle: Option<(At<'a>, &'static str)>,
}

fn groups<'a>(editor: &Editor<'a>) -> Vec<Group<'a>> {
    let graph = editor.graph;
    let has_meeting = |function: &usize| graph.bodies[*function].statements.iter().any(operations::is_meeting);
    let meeting: BTreeSet<_> = editor.functions.iter().copied().filter(has_meeting).collect();
    let mut sets: Vec<BTreeSet<usize>> = Vec::new();
    for &kernel in editor.input.kernels {
        let mut own = graph.reachable(&[kernel]);
        let shared = &own & &meeting;
        own.extend(sets.extract_if(.., |other| !other.is_disjoint(&shared)).flatten());
        sets.push(own);
    }
    let has_indirect_meeting = !graph.reachable(&Vec::from_iter(graph.address_taken.clone())).is_disjoint(&meeting);
    let group = |functions: BTreeSet<usize>| {
        let mut group = Group::default();
        for &function in &functions {
            let definitions = Definitions::of(&graph.bodies[function]);
            for statement in &definitions.body.statements {
                let at = At { function, statement };
                match Meeting::of(at, &definitions) {
                    Some(Meeting::Block(barrier)) => group.barriers.push(barrier),
                    Some(Meeting::Warp(operation)) => group.operations.push(operation),
                    Some(Meeting::Counted) => group.obstacle = Some((at, "a barrier 0 with a count of threads")),
                    None => {}
                }
                let Some(call) = statement.call().filter(|call| graph.index_of(call.callee).is_none()) else {
                    continue;
                };
                let is_indirect = definitions.register(statement, call.callee).is_some();
                if if is_indirect { has_indirect_meeting } else { !SYSTEM_CALLS.contains(&call.callee) } {
                    group.obstacle = Some((at, "a call through a pointer or into another module"));
                }
            }
        }
        Group { functions, ..group }
    };
    sets.into_iter().map(group).collect()
}

pub(crate) fn add(editor: &mut Editor) {
    // Triton's programs have no threads of their own, and its compiler places the barriers.
    let is_tritons = editor.graph.module.variables().contains_key(TRITONS_SHARED_MEMORY)
        && editor.graph.module.files().all(|(_, file)| file.path.ends_with(".py"));
    for group in groups(editor) {
        group.operations.iter().for_each(|operation| masks::check_operand(editor, operation));
        let barriers = || group.barriers.iter().map(|barrier| barrier.at);
        let whole_warp = Vec::from_iter(group.operations.iter().filter(|it| it.may_name_all_lanes()));
        let all = Vec::from_iter(barriers().chain(whole_warp.iter().map(|it| it.at)));
        if group.barriers.is_empty() || is_tritons || uniformity::all_threads_agree(editor.graph, &all) {
            continue;
        }
        if let Some((at, what)) = group.obstacle {
            editor.leave_out(Check::Sync, at, format!("the barriers of a kernel with {what}"));
            continue;
        }
        masks::check_attendance(editor, &whole_warp, &group.barriers);
        if !uniformity::all_threads_agree(editor.graph, &Vec::from_iter(barriers())) {
            barriers::compare(editor, &group.functions, &group.barriers);
        }
    }
}
