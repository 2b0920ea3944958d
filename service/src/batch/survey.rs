//! Looking at the ranks of a running job on this machine, to find which wait for which.

use std::ffi::OsString;
use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use cudap_debugger::control::Observer;
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::launcher::Placement;

use super::interruption::Interruption;
use super::monitor::process_record;
use super::query::{self, Depth};
use super::{Results, WorkerUpdate, local_ranks, observation};
use crate::processes::{has_library, tracing_cudap};
use crate::report::{ObservationRecord, ProblemRecord, Report, SnapshotRecord, Stall};

/// How often a wait is read while it is not yet overdue.
const INTERVAL: Duration = Duration::from_millis(100);
/// The options that have a cudap look at only its own process, and not wait to see whether a wait of that ends.
const ALONE: &str = "--alone";
const ONE_LOOK: &str = "--one-look";
const SPARED: &str = "The job is getting on, and this GPU was not checked: it has a send or a receive open, and an attach would hold later launches back until that ends. `--timeout 1` checks it all the same.";

/// The option that gives another cudap this time of `--stall`.
pub(super) fn stall_option(limit: Option<Duration>) -> Option<OsString> {
    limit.map(|limit| format!("--stall={}", limit.as_secs_f64()).into())
}

/// The ranks that the user has named, and the others of their jobs.
pub(super) struct Survey {
    observer: Observer,
    others: Vec<HostThreadId>,
    /// The time of `--stall`.
    limit: Option<Duration>,
    /// What has been seen so far.
    seen: Vec<ObservationRecord>,
    /// Whether a rank has been seen to get on in spite of its wait.
    is_moving: bool,
    interruption: Interruption,
}

impl Survey {
    /// One with no other ranks.
    pub(super) fn alone(limit: Option<Duration>) -> Self {
        Self {
            observer: Observer::default(),
            others: Vec::new(),
            limit,
            seen: Vec::new(),
            is_moving: false,
            interruption: Interruption::default(),
        }
    }

    /// Waits until each wait that the ranks' hosts show has ended, or one is overdue. It also takes its turn at the job,
    /// unless that is one process which is to be monitored for a time. Other cudaps can ask that monitor.
    pub(super) fn begin(named: &[HostThreadId], limit: Option<Duration>, is_monitored: bool) -> Self {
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
        survey.interruption.listen();
        let is_overdue = survey.await_verdict(&all);
        if all.len() > 1 || !is_monitored {
            survey.observer.take_turn(&all, &survey.interruption);
        }
        if is_overdue || all.len() > 1 || all.iter().any(|pid| Placement::of(*pid).rank.is_some()) {
            survey.look_at_hosts(&all);
        }
        survey.time_one(&all);
        survey
    }

    /// Lets other cudaps have the job while `monitor` runs, which may be for long.
    pub(super) fn give_way_during<T>(&mut self, monitor: impl FnOnce() -> T) -> T {
        self.observer.take_turn(&[], &self.interruption);
        let result = monitor();
        self.observer.take_turn(&self.others, &self.interruption);
        result
    }

    /// Times a wait whose record does not show that its rank is stuck. If the call of one rank returns, the job is not.
    fn time_one(&mut self, all: &[HostThreadId]) {
        if self.seen.iter().any(|it| it.overdue().is_some() && !it.has_transfer()) {
            return;
        }
        let is_transfer =
            |it: &ObservationRecord| it.overdue().is_some() && tracing_cudap(HostThreadId(it.process)).is_none();
        let waiters = self.seen.iter().filter(|it| it.waits_on_host() || is_transfer(it));
        let Some(waiter) = waiters.min_by_key(|it| it.has_transfer() && it.cuda_call().is_none()) else { return };
        match self.time_call(HostThreadId(waiter.process)) {
            Some(seen) => {
                self.seen = vec![seen];
                self.look_at_hosts(all);
            }
            None => {
                self.is_moving = true;
                std::mem::take(&mut self.seen).into_iter().for_each(|seen| self.add(seen));
            }
        }
    }

    /// The observation of a rank whose call has become overdue, if it does.
    fn time_call(&mut self, pid: HostThreadId) -> Option<ObservationRecord> {
        if tracing_cudap(pid).is_some() {
            return self.await_verdict(&[pid]).then(|| self.observe(pid, Depth::Host)).flatten();
        }
        let seen =
            self.observer.time_call(pid, observation::patience(self.limit, Duration::ZERO), &self.interruption)?;
        Some(observation::record(pid, &seen, self.limit))
    }

    /// Whether the user has asked cudap to end.
    fn is_interrupted(&self) -> bool {
        self.interruption.has_come()
    }

    fn observe(&mut self, pid: HostThreadId, depth: Depth) -> Option<ObservationRecord> {
        if let Some(seen) = query::observe(pid, depth).flatten() {
            return Some(self.with_limit(seen));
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

    /// Takes an observation in the place of an earlier one of its process. A call that has been timed keeps its start.
    pub(super) fn add(&mut self, mut seen: ObservationRecord) {
        let earlier = self.seen.extract_if(.., |it| it.process == seen.process).last();
        if let Some(earlier) =
            earlier.filter(|it| it.overdue().is_some() && it.waits_on_host() && it.stack == seen.stack)
        {
            seen.wait = seen.wait.and(earlier.wait);
        }
        let mut seen = self.with_limit(seen);
        let is_harmless = self.is_moving && seen.has_transfer();
        seen.wait.iter_mut().for_each(|wait| wait.overdue &= !is_harmless);
        self.seen.push(seen);
    }

    pub(super) fn seen_of(&self, pid: HostThreadId) -> Option<&ObservationRecord> {
        self.seen.iter().find(|it| it.process == pid.0)
    }

    fn stalls(&self) -> Vec<Stall<'_>> {
        Stall::all(&Vec::from_iter(&self.seen))
    }

    /// Returns once each wait that `ranks` are in has ended, or one is overdue. Says whether one is.
    pub(super) fn await_verdict(&mut self, ranks: &[HostThreadId]) -> bool {
        // The clock may have been set back since a wait began.
        let deadline = Instant::now() + observation::patience(self.limit, Duration::MAX) + 10 * INTERVAL;
        let mut waits: Vec<_> = ranks.iter().map(|pid| (*pid, None)).collect();
        loop {
            let mut is_overdue = false;
            waits.retain_mut(|(pid, began_ms)| {
                let Some(wait) = self.observe(*pid, Depth::Memory).and_then(|seen| seen.wait) else { return false };
                is_overdue |= wait.overdue;
                *began_ms.get_or_insert(wait.since_ms) == wait.since_ms
            });
            if is_overdue || waits.is_empty() || self.is_interrupted() || Instant::now() > deadline {
                return is_overdue;
            }
            std::thread::sleep(INTERVAL);
        }
    }

    pub(super) fn has_overdue(&self) -> bool {
        self.seen.iter().any(|it| it.overdue().is_some())
    }

    /// Looks at a process and its GPU. The Debugger API serves one program in each process, so that takes another cudap.
    pub(super) fn examine(&mut self, pid: HostThreadId, options: &[OsString]) -> Report {
        let run = || {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["triage", "--json", ALONE, "--pid", &pid.to_string()]).args(options);
            command.args(stall_option(self.limit));
            let output = self.interruption.run(command.args(self.has_overdue().then_some(ONE_LOOK)))?;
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
            return is_in_cuda && rank.reached.is_empty() && has_library(HostThreadId(rank.process), "libnccl.so");
        }
        let is_explained = self.stalls().iter().all(Stall::has_missing_rank);
        if rank.wait.is_some() { !is_explained && !rank.waits_on_host() } else { is_in_cuda }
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
        if self.is_interrupted() {
            return Some(WorkerUpdate::default());
        }
        let stalls = self.stalls();
        let is_spared = |it: &ObservationRecord| self.is_moving && it.has_transfer();
        let seen = self
            .seen_of(pid)
            .filter(|it| is_spared(it) || !self.is_unclear(it) && stalls.iter().any(Stall::is_proven))?;
        let mut answer = query::ask(pid, Depth::Host).and_then(Result::ok).unwrap_or_default();
        let snapshot =
            SnapshotRecord { kernel: None, stack: seen.stack.clone(), threads: Vec::new(), time_ms: seen.time_ms };
        answer.report.process.get_or_insert_with(|| process_record(pid)).snapshot = Some(snapshot);
        answer.report.observations.clear();
        answer.report.problems.extend(is_spared(seen).then(|| ProblemRecord { dump: None, message: SPARED.into() }));
        Some(answer)
    }

    /// Looks at the other ranks, and gives `results` all observations, with a sentence on each wait that is no hang.
    pub(super) fn finish_into(mut self, results: &mut Results) {
        let (others, mut has_tried) = (std::mem::take(&mut self.others), false);
        if !others.is_empty() {
            self.interruption.listen();
        }
        self.look_at_hosts(&others);
        for pid in others {
            // If the wait of one rank ends, the job is not stuck.
            if (self.has_overdue() || !has_tried) && self.seen_of(pid).is_some_and(|rank| self.is_unclear(rank)) {
                self.examine(pid, &[]);
                has_tried = true;
            }
        }
        if self.is_interrupted() {
            results.add_problem("cudap was interrupted before it had checked the ranks.".into());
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
