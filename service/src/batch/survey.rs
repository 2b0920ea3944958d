//! Looking at the ranks of a running job on this machine, to find which wait for which.

use std::ffi::OsString;
use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use cudap_debugger::control::Observer;
use cudap_debugger::ids::HostThreadId;

use super::query::{self, Depth};
use super::{Results, local_ranks, observation};
use crate::processes::has_library;
use crate::report::{ObservationRecord, ProblemRecord, Report, Stall};

/// How often a wait is read while it is not yet overdue.
const INTERVAL: Duration = Duration::from_millis(100);
/// The options that have a cudap look at only its own process, and not wait to see whether a wait of that ends.
const ALONE: &str = "--alone";
const ONE_LOOK: &str = "--one-look";

/// The ranks that the user has named, and the others of their jobs.
pub(super) struct Survey {
    observer: Observer,
    others: Vec<HostThreadId>,
    /// The time of `--stall`.
    limit: Option<Duration>,
    /// What has been seen so far.
    pub(super) seen: Vec<ObservationRecord>,
}

impl Survey {
    /// One with no other ranks.
    pub(super) fn alone(limit: Option<Duration>) -> Self {
        Self { observer: Observer::default(), others: Vec::new(), limit, seen: Vec::new() }
    }

    /// Waits until each collective that a rank is in has ended or is overdue, and then for its turn at the job.
    pub(super) fn begin(named: &[HostThreadId], limit: Option<Duration>) -> Self {
        let mut others = Vec::new();
        for rank in named {
            if !others.contains(rank) {
                others.extend(
                    local_ranks::others(*rank).into_iter().filter(|it| !others.contains(it)).collect::<Vec<_>>(),
                );
            }
        }
        others.retain(|it| !named.contains(it));
        let all = [named, &others].concat();
        let mut survey = Self { others, ..Self::alone(limit) };
        survey.await_verdict(&all);
        all.iter().min().filter(|_| all.len() > 1).into_iter().for_each(|first| survey.observer.take_turn(*first));
        survey
    }

    fn observe(&mut self, pid: HostThreadId, depth: Depth) -> Option<ObservationRecord> {
        if let Some(answer) = query::observe(pid, depth) {
            return answer.map(|seen| self.with_limit(seen));
        }
        let seen = match depth {
            Depth::Memory => self.observer.progress(pid).ok(),
            _ => self.observer.position(pid).ok(),
        };
        Some(observation::record(pid, &seen?, self.limit))
    }

    /// Another cudap's observation, judged by this one's limit.
    pub(super) fn with_limit(&self, mut seen: ObservationRecord) -> ObservationRecord {
        let waited = Duration::from_millis(seen.waited_ms());
        seen.wait.iter_mut().zip(self.limit).for_each(|(wait, limit)| wait.overdue = waited >= limit);
        seen
    }

    /// Returns once each wait that `ranks` are in has ended, or one is overdue. Says whether one is.
    pub(super) fn await_verdict(&mut self, ranks: &[HostThreadId]) -> bool {
        let mut waits: Vec<_> = ranks.iter().map(|pid| (*pid, None)).collect();
        loop {
            let mut is_overdue = false;
            waits.retain_mut(|(pid, began_ms)| {
                let Some(wait) = self.observe(*pid, Depth::Memory).and_then(|seen| seen.wait) else { return false };
                is_overdue |= wait.overdue;
                *began_ms.get_or_insert(wait.since_ms) == wait.since_ms
            });
            if is_overdue || waits.is_empty() {
                return is_overdue;
            }
            std::thread::sleep(INTERVAL);
        }
    }

    /// The rank that a process has been seen to have.
    pub(super) fn rank_of(&self, pid: HostThreadId) -> Option<u32> {
        self.seen.iter().find(|it| it.process == pid.0)?.rank
    }

    fn has_overdue(&self) -> bool {
        self.seen.iter().any(|it| it.overdue().is_some())
    }

    /// Looks at a process and its GPU. The Debugger API serves one program in each process, so that takes another cudap.
    pub(super) fn examine(&mut self, pid: HostThreadId, options: &[OsString]) -> Report {
        let run = || {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["triage", "--json", ALONE, "--pid", &pid.to_string()]).args(options);
            command.args(self.limit.map(|limit| format!("--stall={}", limit.as_secs_f64())));
            let output = command.args(self.has_overdue().then_some(ONE_LOOK)).stdin(Stdio::null()).output()?;
            let said = String::from_utf8_lossy(&output.stderr);
            let last = said.lines().last().map(|line| line.trim_start_matches("cudap: ").into());
            let why = last.unwrap_or(output.status.to_string());
            serde_json::from_slice::<Report>(&output.stdout).map_err(|_| io::Error::other(why))
        };
        let mut report = run().unwrap_or_else(|error| {
            let message = format!("It could not be looked at: {error}");
            Report { problems: vec![ProblemRecord { dump: None, message }], ..Report::default() }
        });
        // What it has concluded from one rank is concluded again from all.
        report.findings.retain(|finding| finding.collective.is_none());
        if !report.observations.is_empty() {
            self.seen.retain(|it| it.process != pid.0);
            self.seen.append(&mut report.observations);
        }
        report
    }

    /// Whether only a look at the GPU of a rank, or a longer one, can tell what its part in a hang is.
    fn is_unclear(&self, rank: &ObservationRecord) -> bool {
        // The driver cannot attach while a launch waits for room in its queue.
        let is_in_cuda = rank.cuda_call().is_some_and(|call| !call.contains("Launch"));
        if !self.has_overdue() {
            let may_be_in_nccl = || is_in_cuda && has_library(HostThreadId(rank.process), "libnccl.so");
            return rank
                .wait
                .as_ref()
                .map_or_else(|| rank.reached.is_empty() && may_be_in_nccl(), |it| it.group.is_none());
        }
        let is_explained = Stall::all(&Vec::from_iter(&self.seen)).iter().all(|stall| !stall.missing.is_empty());
        if rank.wait.is_some() { !is_explained } else { is_in_cuda }
    }

    /// Looks at the other ranks, and gives `results` all observations, with a remark on each wait that is no hang.
    pub(super) fn finish_into(mut self, results: &mut Results) {
        let others = std::mem::take(&mut self.others).into_iter().filter_map(|pid| self.observe(pid, Depth::Host));
        let others: Vec<_> = others.collect();
        self.seen.extend(others.iter().cloned());
        let mut has_tried = false;
        for rank in &others {
            // If the wait of one rank ends, the job is not stuck.
            if (self.has_overdue() || !has_tried) && self.is_unclear(rank) {
                self.examine(HostThreadId(rank.process), &[]);
                has_tried = true;
            }
        }
        let stalls = Stall::all(&Vec::from_iter(&self.seen));
        let is_slow = !stalls.is_empty() && stalls.iter().all(Stall::is_only_slow);
        let remark = |stall: &Stall| format!("In {}. That kernel makes progress.", stall.sentence());
        results.remarks.extend(stalls.iter().filter(|_| is_slow).map(remark));
        self.seen.iter_mut().filter_map(|it| it.wait.as_mut()).for_each(|wait| wait.overdue &= !is_slow);
        results.observations.extend(self.seen.into_iter().filter(|it| it.rank.is_some() || it.wait.is_some()));
    }
}
