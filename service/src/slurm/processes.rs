//! The processes of a job on one node.

use cudap_debugger::backend::host::environment;
use cudap_debugger::launcher::host_name;

use crate::processes::{RankProcess, parents, pick_ranks};

/// Slurm's name for this machine.
pub(super) fn node_name() -> String {
    std::env::var("SLURMD_NODENAME").ok().or_else(host_name).unwrap_or_default()
}

/// The ranks of `job` here, without the processes of cudap's own step. Only the user's own show their environment.
pub fn ranks_on_this_node(job: u64) -> Vec<RankProcess> {
    let (mut processes, own_step) = (parents(), std::env::var("SLURM_STEP_ID").ok());
    processes.retain(|process, _| environment(*process, "SLURM_JOB_ID") == Some(job.to_string()));
    // mpirun passes its own node's variables on, so only those of the process that Slurm has started are right.
    pick_ranks(&processes, |task| {
        let is_here = environment(task, "SLURMD_NODENAME").is_none_or(|node| node == node_name());
        is_here && environment(task, "SLURM_STEP_ID") != own_step
    })
}

/// Whether all of `ranks` end with one step. Under mpirun a rank's step is not in its environment, so its job counts too.
pub fn are_of_one_step(ranks: &[RankProcess]) -> bool {
    let step = |rank: &RankProcess| (environment(rank.pid, "SLURM_STEP_ID"), rank.placement.job.clone());
    ranks.windows(2).all(|pair| step(&pair[0]) == step(&pair[1]))
}
