//! Picking a job's ranks from the processes of one node, among launchers, scripts and data loaders.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use cudap_debugger::backend::host::{command_line, environment, status_field};
use cudap_debugger::backend::live::is_drivers_thread;
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::launcher::{Placement, host_name};
use cudap_debugger::text::is_library_named;
use cudap_supervisor::ENGINE_NAME;

/// Programs that only start others.
const WRAPPERS: [&str; 10] = ["sh", "bash", "dash", "zsh", "csh", "tcsh", "time", "timeout", "cudap", ENGINE_NAME];

/// A process that is worth looking at.
pub struct RankProcess {
    pub(crate) pid: HostThreadId,
    pub(crate) placement: Placement,
}

/// A process of the job.
struct Candidate {
    /// Its ancestors within the job, nearest first.
    ancestors: Vec<HostThreadId>,
    placement: Placement,
    is_wrapper: bool,
    uses_cuda: bool,
}

fn field(process: HostThreadId, name: &str) -> Option<HostThreadId> {
    status_field(process, name)?.parse().ok().filter(|id| *id > 0).map(HostThreadId)
}

/// The engine of the cudap that traces `process`, if one does.
pub(crate) fn tracing_cudap(process: HostThreadId) -> Option<HostThreadId> {
    let tracer = field(field(process, "TracerPid")?, "Tgid")?;
    status_field(tracer, "Name").is_some_and(|name| name == ENGINE_NAME).then_some(tracer)
}

/// Slurm's name for this machine.
pub(super) fn node_name() -> String {
    std::env::var("SLURMD_NODENAME").ok().or_else(host_name).unwrap_or_default()
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = HostThreadId> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(HostThreadId)
}

fn has_driver(process: HostThreadId) -> bool {
    let maps = std::fs::read(format!("/proc/{process}/maps")).unwrap_or_default();
    let is_driver =
        |line: &str| line.rsplit(' ').next().is_some_and(|path| is_library_named(path.as_ref(), "libcuda.so"));
    String::from_utf8_lossy(&maps).lines().any(is_driver)
}

/// A data loader's worker has the driver only because it was forked, and so lacks the driver's threads.
fn uses_cuda(process: HostThreadId, parent: Option<HostThreadId>) -> bool {
    let is_fork = |parent| has_driver(parent) && command_line(parent) == command_line(process);
    has_driver(process)
        && (!parent.is_some_and(is_fork) || numbered_entries(&format!("/proc/{process}/task")).any(is_drivers_thread))
}

/// The job's processes, without those of cudap's own step. Only the user's own show their environment.
fn candidates(job: u64) -> BTreeMap<HostThreadId, Candidate> {
    let is_in_job = |process: &HostThreadId| environment(*process, "SLURM_JOB_ID") == Some(job.to_string());
    let parents: BTreeMap<_, _> =
        numbered_entries("/proc").filter(is_in_job).map(|it| (it, field(it, "PPid"))).collect();
    let parent = |process: &HostThreadId| parents[process].filter(|parent| parents.contains_key(parent));
    let own_step = std::env::var("SLURM_STEP_ID").ok();
    let candidate = |process: &HostThreadId| {
        let ancestors: Vec<_> = successors(parent(process), parent).take(parents.len()).collect();
        // mpirun passes its own node's variables on, so only those of the process that Slurm has started are right.
        let task = *ancestors.last().unwrap_or(process);
        let is_here = environment(task, "SLURMD_NODENAME").is_none_or(|node| node == node_name());
        (is_here && environment(task, "SLURM_STEP_ID") != own_step).then_some(())?;
        let is_wrapper = status_field(*process, "Name").is_some_and(|name| WRAPPERS.contains(&&*name))
            || std::fs::read_link(format!("/proc/{process}/exe"))
                .is_ok_and(|file| WRAPPERS.iter().any(|it| file.ends_with(it)));
        let uses_cuda = !is_wrapper && uses_cuda(*process, parent(process));
        Some((*process, Candidate { ancestors, placement: Placement::of(*process), is_wrapper, uses_cuda }))
    };
    parents.keys().filter_map(candidate).collect()
}

/// Each process of `job` here that uses CUDA, and for a rank with none, its first program. A launcher is not a rank.
pub fn ranks_on_this_node(job: u64) -> Vec<RankProcess> {
    let all = candidates(job);
    let mut launchers = BTreeSet::new();
    for process in all.values().filter(|process| process.placement.size.is_some()) {
        let theirs = process.ancestors.iter().filter_map(|ancestor| all.get(ancestor)).map(|it| &it.placement);
        launchers.extend(theirs.filter(|placement| **placement != process.placement));
    }
    let mut ranks = BTreeMap::<_, Vec<_>>::new();
    for (pid, process) in all.iter().filter(|(_, it)| !it.is_wrapper && !launchers.contains(&it.placement)) {
        ranks.entry(&process.placement).or_default().push((*pid, process));
    }
    let mut chosen = Vec::new();
    for (placement, mut processes) in ranks {
        processes.sort_by_key(|(_, process)| process.ancestors.len());
        match processes.iter().any(|(_, process)| process.uses_cuda) {
            true => processes.retain(|(_, process)| process.uses_cuda),
            // A batch script has a rank but no size, and runs srun.
            false => processes.truncate(placement.size.is_some().into()),
        }
        // The others are that rank's helpers.
        let placements = [placement.clone()].into_iter().chain(std::iter::repeat(Placement::default()));
        chosen
            .extend(processes.into_iter().zip(placements).map(|((pid, _), placement)| RankProcess { pid, placement }));
    }
    chosen
}
