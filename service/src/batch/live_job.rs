//! Triage of several ranks that are running: those of a Slurm job, or of this machine. Their reports are merged.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::time::{Duration, SystemTime};

use cudap_debugger::ids::HostThreadId;
use cudap_debugger::launcher::{Placement, host_name, milliseconds};

use super::survey::{Survey, stall_option};
use super::{Outcome, Results, local_ranks};
use crate::report::{JobMerge, ProblemRecord, ProcessRecord, Report};
use crate::slurm::{RankProcess, SlurmError, SlurmJob, ranks_on_this_node, send_to_head};

fn add(merge: &mut JobMerge, report: Report) {
    let ProcessRecord { host, process, .. } = report.process.clone().unwrap_or_default();
    merge.add(report, &format!("{} with id {process}", host.unwrap_or_default()), milliseconds(SystemTime::now()))
}

/// Looks at all ranks of `job`, and leaves them running. `options` are for each one's `cudap triage --pid`.
pub fn triage_job(job: &SlurmJob, stall: Option<Duration>, options: Vec<OsString>) -> Result<Outcome, SlurmError> {
    let mut merge = JobMerge::live(false);
    let options: Vec<_> = stall_option(stall).into_iter().chain(["--".into()]).chain(options).collect();
    let failure = job.ask_nodes(&options, |report| add(&mut merge, report))?;
    let none = || format!("Job {} has no rank, and no process of yours that uses CUDA.", job.name);
    let message = failure.map(|it| it.to_string()).or_else(|| merge.is_empty().then(none));
    let problems = Vec::from_iter(message.map(|message| ProblemRecord { dump: None, message }));
    Ok(Outcome::stored(merge.finish(Report { problems, ..Report::default() }), Results::default()))
}

/// A report of each of `ranks`. They may share a GPU, which two debuggers cannot, so they take turns.
fn look_at_all(ranks: Vec<RankProcess>, stall: Option<Duration>, options: &[OsString]) -> Vec<Report> {
    let mut survey = Survey::begin(&Vec::from_iter(ranks.iter().map(|rank| rank.pid)), stall, false);
    let needs_gpu = options.iter().any(|it| it == "--save" || it.as_encoded_bytes().starts_with(b"--timeout"));
    let look_at = |RankProcess { pid, placement: Placement { rank, size, job, restarts } }| {
        let known = survey.without_gpu(pid).filter(|_| !needs_gpu);
        let mut report = known.map_or_else(|| survey.examine(pid, options), |answer| answer.report);
        let (known, rank) =
            (report.process.take().unwrap_or_default(), survey.seen_of(pid).and_then(|it| it.rank).or(rank));
        report.process =
            Some(ProcessRecord { host: host_name(), process: pid.0, rank, job_size: size, job, restarts, ..known });
        report
    };
    let (mut reports, mut results) = (Vec::from_iter(ranks.into_iter().map(look_at)), Results::default());
    survey.finish_into(&mut results);
    if let Some(first) = reports.first_mut() {
        first.observations = results.observations;
        first.problems.extend(results.problems);
    }
    reports
}

/// A node's part. Each rank starts the engine that looks at its GPU, which another rank may not have access to.
pub fn triage_node(job: u64, stall: Option<Duration>, options: &[OsString]) -> io::Result<()> {
    let options = [options, &["--from-rank".into()]].concat();
    send_to_head(look_at_all(ranks_on_this_node(job), stall, &options).into_iter())
}

/// The processes that the user means by `named`, in which a launcher stands for its ranks.
pub fn ranks_among(named: &[HostThreadId]) -> Vec<HostThreadId> {
    Vec::from_iter(named.iter().flat_map(|pid| local_ranks::launched_by(*pid)).collect::<BTreeSet<_>>())
}

/// Looks at several processes of this machine, and leaves them running.
pub fn triage_ranks(ranks: &[HostThreadId], stall: Option<Duration>, options: &[OsString]) -> Outcome {
    let ranks = ranks.iter().map(|pid| RankProcess { pid: *pid, placement: Placement::of(*pid) });
    let mut merge = JobMerge::live(true);
    look_at_all(ranks.collect(), stall, options).into_iter().for_each(|report| add(&mut merge, report));
    Outcome::stored(merge.finish(Report::default()), Results::default())
}
