//! Finding the other ranks of a process's job on this machine, and the ranks that a launcher has started.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use cudap_debugger::backend::host::{command_line, environment};
use cudap_debugger::control::Observer;
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::launcher::Placement;

use crate::processes::{RankProcess, is_wrapper, parents, pick_ranks, uses_cuda};

/// How many generations above a rank its launcher may be.
const MAX_DEPTH: usize = 8;

/// Each process of the machine, with its parent.
struct Tree(BTreeMap<HostThreadId, Option<HostThreadId>>);

/// Whether a process is a rank of PyTorch's. If its memory cannot be read, it may be one that `multiprocessing` has started.
fn has_joined(process: HostThreadId) -> bool {
    let is_spawned = || command_line(process).iter().any(|word| word == "--multiprocessing-fork");
    Observer::default().progress(process).map_or_else(|_| is_spawned(), |seen| seen.rank.is_some())
}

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

    /// The ranks that a program has started from itself with no variables, as `torch.multiprocessing.spawn` does. The
    /// forks of a rank are only its workers.
    fn spawned_by(&self, parent: HostThreadId) -> Vec<HostThreadId> {
        let identity = |process| (std::fs::read_link(format!("/proc/{process}/exe")).ok(), Placement::of(process));
        let children = self.0.iter().filter(|(_, own)| **own == Some(parent)).map(|(child, _)| *child);
        let mut copies = children.filter(|child| identity(*child) == identity(parent)).peekable();
        if copies.peek().is_none() || has_joined(parent) {
            Vec::new()
        } else {
            copies.filter(|it| has_joined(*it)).collect()
        }
    }
}

/// The ranks that `process` has started, or only that process if it is no launcher.
pub(super) fn launched_by(process: HostThreadId) -> Vec<HostThreadId> {
    let (tree, own) = (Tree(parents()), Placement::of(process));
    // A rank's workers have its variables, and a launcher may have asked CUDA how many GPUs there are.
    let is_rank = |it: &RankProcess| match it.placement.rank {
        Some(_) => it.placement != own || is_wrapper(process),
        None => own.rank.is_none() && !uses_cuda(process, None),
    };
    let placed = tree.ranks_below(process).into_iter().filter(is_rank).map(|it| it.pid).collect();
    [tree.spawned_by(process), placed].into_iter().find(|ranks| !ranks.is_empty()).unwrap_or(vec![process])
}

/// The other ranks of the job of `rank`, below the nearest ancestor that has started any.
pub(super) fn others(rank: HostThreadId) -> Vec<HostThreadId> {
    let (tree, own) = (Tree(parents()), Placement::of(rank));
    let mut siblings = tree.ancestors(rank).next().map(|parent| tree.spawned_by(parent)).unwrap_or_default();
    if siblings.extract_if(.., |it| *it == rank).next().is_some() {
        return siblings;
    }
    // Without a name, only its command tells a job from another that one shell has started.
    let command = |process| Vec::from_iter(command_line(process).into_iter().take(2));
    let is_of_job = |it: &RankProcess| {
        (it.placement.rank.is_some(), &it.placement.job, it.placement.size) == (true, &own.job, own.size)
            && environment(it.pid, "MASTER_ADDR") == environment(rank, "MASTER_ADDR")
            && (own.job.is_some() || command(it.pid) == command(rank))
    };
    for ancestor in tree.ancestors(rank).filter(|_| own.rank.is_some()) {
        let found: Vec<_> =
            tree.ranks_below(ancestor).into_iter().filter(|it| it.pid != rank && is_of_job(it)).collect();
        // A rank that is there twice is of another job.
        let mut numbers = BTreeSet::from([own.rank]);
        if !found.iter().all(|it| numbers.insert(it.placement.rank)) {
            break;
        }
        if !found.is_empty() || own.job.is_none() && !is_wrapper(ancestor) {
            return found.into_iter().map(|it| it.pid).collect();
        }
    }
    Vec::new()
}
