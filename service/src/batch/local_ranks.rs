//! Finding the other ranks of a process's job on this machine, and the ranks that a launcher has started.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use cudap_debugger::backend::host::command_line;
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::launcher::Placement;

use crate::processes::{RankProcess, is_wrapper, parents, pick_ranks, uses_cuda};

/// How many generations above a rank its launcher may be.
const MAX_DEPTH: usize = 8;

struct Tree(BTreeMap<HostThreadId, Option<HostThreadId>>);

impl Tree {
    fn ancestors(&self, process: HostThreadId) -> impl Iterator<Item = HostThreadId> {
        let parent = |process: &HostThreadId| *self.0.get(process)?;
        successors(parent(&process), parent).take(MAX_DEPTH)
    }

    /// The ranks among the descendants of `root`.
    fn ranks_below(&self, root: HostThreadId) -> Vec<RankProcess> {
        let below = self.0.iter().filter(|(process, _)| self.ancestors(**process).any(|it| it == root));
        pick_ranks(&below.map(|(process, parent)| (*process, *parent)).collect(), |_| true)
    }
}

/// The ranks that `process` has started, or only that process if it is no launcher.
pub(super) fn launched_by(process: HostThreadId) -> Vec<HostThreadId> {
    let (own, is_on_gpu) = (Placement::of(process), uses_cuda(process, None));
    // A rank's workers have its variables, and a launcher may have asked CUDA how many GPUs there are.
    let is_rank = |it: &RankProcess| match it.placement.rank {
        _ if is_spawned(it.pid) => true,
        Some(_) => it.placement != own || is_wrapper(process),
        None => own.rank.is_none() && !is_on_gpu,
    };
    let ranks: Vec<_> = Tree(parents()).ranks_below(process).into_iter().filter(is_rank).map(|it| it.pid).collect();
    if ranks.is_empty() { vec![process] } else { ranks }
}

/// Whether Python's `multiprocessing` has started it, as `torch.multiprocessing.spawn` starts ranks with no variables.
fn is_spawned(process: HostThreadId) -> bool {
    command_line(process).iter().any(|word| word == "--multiprocessing-fork") && has_joined(process)
}

fn has_joined(process: HostThreadId) -> bool {
    cudap_debugger::control::Observer::default().progress(process).is_ok_and(|seen| seen.rank.is_some())
}

/// The other ranks of the job of `rank`, below the nearest ancestor that has started any.
pub(super) fn others(rank: HostThreadId) -> Vec<HostThreadId> {
    let (tree, own) = (Tree(parents()), Placement::of(rank));
    let command = |process| Vec::from_iter(command_line(process).into_iter().take(2));
    let is_other = |it: &RankProcess| {
        let is_same_job = (&it.placement.job, it.placement.size) == (&own.job, own.size);
        match (own.rank, it.placement.rank) {
            // Without a name, only its command tells a job from another that one shell has started.
            (Some(own_rank), Some(its)) if own_rank != its => {
                is_same_job && (own.job.is_some() || command(it.pid) == command(rank))
            }
            _ => it.pid != rank && tree.0.get(&it.pid) == tree.0.get(&rank) && is_spawned(it.pid) && is_spawned(rank),
        }
    };
    if own.rank.is_none() && !is_spawned(rank) {
        return Vec::new();
    }
    for ancestor in tree.ancestors(rank) {
        let ranks = tree.ranks_below(ancestor);
        // A rank that is there twice is of another job.
        let mut numbers = BTreeSet::new();
        let is_mixed =
            |it: &RankProcess| it.pid != rank && it.placement == own && own.rank.is_some() && !is_spawned(rank);
        let found: Vec<_> = ranks.iter().filter(|it| is_other(it)).collect();
        if ranks.iter().any(is_mixed) || !found.iter().filter_map(|it| it.placement.rank).all(|it| numbers.insert(it)) {
            break;
        }
        if !found.is_empty() {
            return found.into_iter().map(|it| it.pid).collect();
        }
        if own.job.is_none() && !is_wrapper(ancestor) {
            break;
        }
    }
    Vec::new()
}
