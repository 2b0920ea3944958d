//! Where [inline checks](super::inline) go: together, at the end of a run of straight code.
//!
//! No barrier or fence is in a run, so the checks find the same there. The program's own instructions stay together, and
//! ptxas can still start its loads early.

use std::collections::{HashMap, HashSet};

use cudap_ptx::token::symbols;
use cudap_ptx::{Body, Position, Statement};

use crate::definitions::results;

/// The most checks that one run has. Their addresses and values have to stay in registers.
const MAX_CHECKS: usize = 12;
/// Besides those that matter to the race check.
const ENDS_RUN: [&str; 7] = ["bra", "brx", "call", "ret", "exit", "trap", "brkpt"];

/// The registers that the check of an access reads.
fn inputs<'a>(access: &Statement<'a>) -> impl Iterator<Item = &'a str> {
    let operands = access.operands.iter().skip_while(|it| !it.starts_with('['));
    operands.chain(&access.predicate).flat_map(|it| symbols(it))
}

/// Whether the check of an access can come after it.
pub(super) fn can_follow(access: &Statement) -> bool {
    access.scope == 0 && !results(access).any(|result| inputs(access).any(|input| input == result))
}

/// The last statement of each run of `body`, with its `checks`. No run has a statement of `others`.
pub(super) fn of<'a, T>(
    body: &'a Body<'a>,
    checks: &mut HashMap<Position, T>,
    others: &HashSet<Position>,
) -> Vec<(&'a Statement<'a>, Vec<T>)> {
    let (targets, mut runs) = (body.jump_targets(), Vec::new());
    let (mut run, mut needed) = (Vec::new(), HashSet::new());
    for (index, statement) in body.statements.iter().enumerate() {
        if let Some(check) = checks.remove(&statement.start) {
            run.push(check);
            needed.extend(inputs(statement));
        }
        let goes_on = |next: &Statement| {
            !targets.contains(&(index + 1))
                && next.scope == 0
                && !ENDS_RUN.contains(&next.operation())
                && !others.contains(&next.start)
                && !results(next).any(|result| needed.contains(result))
        };
        if !run.is_empty() && (run.len() == MAX_CHECKS || !body.statements.get(index + 1).is_some_and(goes_on)) {
            runs.push((statement, std::mem::take(&mut run)));
            needed.clear();
        }
    }
    runs
}
