//! Picking a job's ranks from the processes of one node, among launchers, scripts and data loaders.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use cudap_debugger::backend::host::{command_line, is_drivers_thread, mapped_files, status_field};
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::launcher::Placement;
use cudap_debugger::text::is_library_named;
use cudap_supervisor::{ENGINE_NAME, is_deputy};

/// Programs that only start others.
const WRAPPERS: [&str; 10] = ["sh", "bash", "dash", "zsh", "csh", "tcsh", "time", "timeout", "cudap", ENGINE_NAME];

/// A process that is worth looking at.
pub struct RankProcess {
    /// Its id.
    pub pid: HostThreadId,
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

fn numbered_entries(folder: &str) -> impl Iterator<Item = HostThreadId> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(HostThreadId)
}

pub(crate) fn has_library(process: HostThreadId, name: &str) -> bool {
    mapped_files(process).iter().any(|path| is_library_named(path, name))
}

/// A data loader's worker has the driver only because it was forked, and so lacks the driver's threads.
pub(crate) fn uses_cuda(process: HostThreadId, parent: Option<HostThreadId>) -> bool {
    let has_driver = |process| has_library(process, "libcuda.so");
    let is_fork = |parent| has_driver(parent) && command_line(parent) == command_line(process);
    has_driver(process)
        && (!parent.is_some_and(is_fork) || numbered_entries(&format!("/proc/{process}/task")).any(is_drivers_thread))
}

/// Whether it is a program that only starts others.
pub(crate) fn is_wrapper(process: HostThreadId) -> bool {
    status_field(process, "Name").is_some_and(|name| WRAPPERS.contains(&&*name))
        || std::fs::read_link(format!("/proc/{process}/exe"))
            .is_ok_and(|it| WRAPPERS.iter().any(|name| it.ends_with(name)))
}

/// Each process of this machine, with its parent.
pub(crate) fn parents() -> BTreeMap<HostThreadId, Option<HostThreadId>> {
    numbered_entries("/proc").map(|process| (process, field(process, "PPid"))).collect()
}

/// Each of the processes in `parents` that uses CUDA, and for a rank with none, its first program. A launcher is not a
/// rank. `is_wanted` is given the first ancestor among them.
pub(crate) fn pick_ranks(
    parents: &BTreeMap<HostThreadId, Option<HostThreadId>>,
    is_wanted: impl Fn(HostThreadId) -> bool,
) -> Vec<RankProcess> {
    let parent = |process: &HostThreadId| parents[process].filter(|parent| parents.contains_key(parent));
    // What a rank has started for cudap is no part of the job, though it has the variables of both.
    let deputies = BTreeSet::from_iter(parents.keys().filter(|process| is_deputy(&command_line(**process))));
    let candidate = |process: &HostThreadId| {
        let ancestors: Vec<_> = successors(parent(process), parent).take(parents.len()).collect();
        let is_cudaps = ancestors.iter().chain([process]).any(|it| deputies.contains(it));
        (!is_cudaps && is_wanted(*ancestors.last().unwrap_or(process))).then_some(())?;
        let is_wrapper = is_wrapper(*process);
        let uses_cuda = !is_wrapper && uses_cuda(*process, parents[process]);
        Some((*process, Candidate { ancestors, placement: Placement::of(*process), is_wrapper, uses_cuda }))
    };
    let all: BTreeMap<_, _> = parents.keys().filter_map(candidate).collect();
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
            false => processes
                .truncate((placement.size.is_some() || placement.rank.is_some() && placement.job.is_none()).into()),
        }
        // The others are that rank's helpers.
        let placements = [placement.clone()].into_iter().chain(std::iter::repeat(Placement::default()));
        chosen
            .extend(processes.into_iter().zip(placements).map(|((pid, _), placement)| RankProcess { pid, placement }));
    }
    chosen
}
