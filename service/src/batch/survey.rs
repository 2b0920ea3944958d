//! Looking at the ranks of a running job on this machine, to find which wait for which.

use std::ffi::OsString;
use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use cudap_debugger::control::Observer;
use cudap_debugger::ids::HostThreadId;

use super::monitor::process_record;
use super::query::{self, Depth};
use super::{Results, WorkerUpdate, local_ranks, observation};
use crate::processes::has_library;
use crate::report::{ObservationRecord, ProblemRecord, Report, SnapshotRecord, Stall};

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
    seen: Vec<ObservationRecord>,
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
        let is_overdue = survey.await_verdict(&all);
        all.iter().min().filter(|_| all.len() > 1).into_iter().for_each(|first| survey.observer.take_turn(*first));
        survey.look_at_hosts(if is_overdue { &all } else { &[] });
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
    fn with_limit(&self, mut seen: ObservationRecord) -> ObservationRecord {
        let waited = Duration::from_millis(seen.waited_ms());
        seen.wait.iter_mut().zip(self.limit).for_each(|(wait, limit)| wait.overdue = waited >= limit);
        seen
    }

    /// Takes an observation in the place of an earlier one of its process.
    pub(super) fn add(&mut self, seen: ObservationRecord) {
        self.seen.retain(|it| it.process != seen.process);
        self.seen.push(self.with_limit(seen));
    }

    pub(super) fn seen_of(&self, pid: HostThreadId) -> Option<&ObservationRecord> {
        self.seen.iter().find(|it| it.process == pid.0)
    }

    fn stalls(&self) -> Vec<Stall<'_>> {
        Stall::all(&Vec::from_iter(&self.seen))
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
        report.observations.drain(..).for_each(|seen| self.add(seen));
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
        let is_explained = self.stalls().iter().all(|stall| !stall.missing.is_empty());
        if rank.wait.is_some() { !is_explained } else { is_in_cuda }
    }

    /// Adds where each of `ranks` is that has not been seen yet.
    fn look_at_hosts(&mut self, ranks: &[HostThreadId]) {
        for pid in ranks {
            let is_new = self.seen_of(*pid).is_none();
            is_new.then(|| self.observe(*pid, Depth::Host)).flatten().into_iter().for_each(|seen| self.add(seen));
        }
    }

    /// The report of a process whose part in a hang is clear with no look at its GPU. An attach can take long, and keeps
    /// later launches from starting until the collective has ended.
    pub(super) fn without_gpu(&self, pid: HostThreadId) -> Option<WorkerUpdate> {
        let stalls = self.stalls();
        let seen = self.seen_of(pid).filter(|it| !self.is_unclear(it) && stalls.iter().any(Stall::is_proven))?;
        let mut answer = query::ask(pid, Depth::Host).and_then(Result::ok).unwrap_or_default();
        let snapshot =
            SnapshotRecord { kernel: None, stack: seen.stack.clone(), threads: Vec::new(), time_ms: seen.time_ms };
        answer.report.process.get_or_insert_with(|| process_record(pid)).snapshot = Some(snapshot);
        answer.report.observations.clear();
        Some(answer)
    }

    /// Looks at the other ranks, and gives `results` all observations, with a sentence on each wait that is no hang.
    pub(super) fn finish_into(mut self, results: &mut Results) {
        let (others, mut has_tried) = (std::mem::take(&mut self.others), false);
        self.look_at_hosts(&others);
        for pid in others {
            // If the wait of one rank ends, the job is not stuck.
            if (self.has_overdue() || !has_tried) && self.seen_of(pid).is_some_and(|rank| self.is_unclear(rank)) {
                self.examine(pid, &[]);
                has_tried = true;
            }
        }
        let stalls = self.stalls();
        let is_hung = !stalls.iter().all(|stall| stall.is_only_slow() || stall.may_be_queued());
        for stall in stalls.iter().filter(|_| !is_hung) {
            match stall.is_only_slow() {
                true => results.remarks.push(format!("In {}. That kernel makes progress.", stall.sentence())),
                false => {
                    results.add_problem(format!("In {}. No GPU could be checked for the cause.", stall.sentence()))
                }
            }
        }
        self.seen.iter_mut().filter_map(|it| it.wait.as_mut()).for_each(|wait| wait.overdue &= is_hung);
        results.observations.extend(self.seen.into_iter().filter(|it| it.rank.is_some() || it.wait.is_some()));
    }
}
