//! The findings and problems of a batch run, as they accumulate.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use cudap_debugger::backend::host::Exit;
use cudap_debugger::control::{CheckCoverage, Child};
use cudap_debugger::diagnose::Finding;
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::launcher::milliseconds;
use cudap_debugger::threads::FaultKind;

use super::workers::WorkerUpdate;
use crate::report::{
    DumpRecord, FindingRecord, ObservationRecord, ProblemRecord, ProcessRecord, Report, collective_hangs,
};

/// The dump or the process in which a finding was made.
#[derive(Clone, Default)]
pub(super) struct Occurrence {
    pub(super) dump: Option<PathBuf>,
    pub(super) process: Option<HostThreadId>,
    /// In seconds since 1970.
    pub(super) time: Option<u64>,
    /// The time of a finding in a live program.
    pub(super) found_at: Option<SystemTime>,
}

/// The findings that have one cause.
#[derive(Clone)]
pub(super) struct FindingGroup {
    /// The earliest one.
    pub(super) finding: Finding,
    /// Where each was made, and its own summary, earliest first.
    pub(super) occurrences: Vec<(Occurrence, String)>,
}

impl FindingGroup {
    pub(super) fn first(&self) -> &Occurrence {
        &self.occurrences[0].0
    }

    pub(super) fn dumps(&self) -> impl Iterator<Item = &Path> {
        self.occurrences.iter().filter_map(|(occurrence, _)| occurrence.dump.as_deref())
    }

    fn record(&self, local: &dyn Fn(&Path) -> PathBuf) -> FindingRecord {
        let dump = |(occurrence, summary): &(Occurrence, String)| DumpRecord {
            dump: occurrence.dump.as_ref().map(|path| path.to_string_lossy().into()),
            process: occurrence.process.map(|id| id.0),
            summary: summary.clone(),
            time: occurrence.time,
        };
        FindingRecord {
            process: self.first().process.map(|id| id.0),
            dumps: self.occurrences.iter().filter(|_| self.first().dump.is_some()).map(dump).collect(),
            time_ms: self.first().found_at.map(milliseconds),
            ..FindingRecord::new(&self.finding, local)
        }
    }
}

/// What a triage or a check has found so far.
#[derive(Clone, Default)]
pub struct Results {
    /// Earliest first.
    pub(super) groups: Vec<FindingGroup>,
    pub(super) problems: Vec<ProblemRecord>,
    /// What was looked at and showed nothing wrong, as sentences.
    pub(super) remarks: Vec<String>,
    /// How many dumps were read.
    pub(super) dumps: usize,
    /// How the program has ended, unless cudap has killed it or detached.
    pub(super) exit: Option<Exit>,
    /// Whether it was monitored to its end, and has succeeded with no finding.
    pub(super) is_clean: bool,
    /// Whether it or a descendant has started CUDA, or tried to.
    pub(super) has_reached_cuda: bool,
    /// Whether someone has asked it or cudap to end.
    pub(super) was_interrupted: bool,
    /// What the memory checker has covered, if it has run.
    pub(super) coverage: Option<CheckCoverage>,
    /// How many findings were left out on request.
    pub(super) suppressed: u64,
    /// When the program first failed, in seconds since 1970.
    pub(super) failed_at: Option<f64>,
    /// Its descendants that used CUDA, in the order in which they failed.
    pub(super) children: Vec<(Child, WorkerUpdate)>,
    /// Who the program is, and where it was.
    pub(super) process: Option<ProcessRecord>,
    /// Where it and other ranks were when one had waited long, or a check was made.
    pub(super) observations: Vec<ObservationRecord>,
    /// That of a process that was attached to, which is not reported before the other ranks have been seen.
    pub(super) withheld: Option<ObservationRecord>,
    /// For such a process: the remark that it does not hang, or else why its GPU could not be checked.
    pub(super) verdict: Option<Result<String, String>>,
    /// The report, if it was merged from others or has come from another cudap.
    pub(super) stored: Option<Report>,
}

impl Results {
    /// The dump of the first finding, if that is from one.
    pub fn first_dump(&self) -> Option<&Path> {
        self.groups.first()?.dumps().next()
    }

    /// Findings have to come in the order of their time.
    pub(super) fn add(&mut self, finding: Finding, occurrence: Occurrence) {
        let access = |it: &Finding| {
            let is_misaligned = it.kind == FaultKind::MisalignedAddress.into();
            it.access.as_ref().map(|access| (access.direction, access.is_near_null() && !is_misaligned))
        };
        let key = |it: &Finding| {
            let leak = it.leaked.map(|_| it.stack.clone());
            let space = it.access.as_ref().map(|access| access.space).filter(|_| occurrence.dump.is_none());
            (it.kind, it.kernel.clone(), it.place(), it.source().cloned(), it.failure.clone(), access(it), space, leak)
        };
        let (own, summary) = (key(&finding), finding.summary.clone());
        match self.groups.iter_mut().find(|group| key(&group.finding) == own) {
            Some(group) if group.occurrences.iter().any(|(known, _)| known.dump == occurrence.dump) => {}
            Some(group) => group.occurrences.push((occurrence, summary)),
            None => self.groups.push(FindingGroup { finding, occurrences: vec![(occurrence, summary)] }),
        }
    }

    /// The same, unless an access at its place has been reported as a finding of any kind.
    pub(super) fn add_unless_access_is_known(&mut self, finding: Finding, occurrence: Occurrence) {
        let place = |it: &Finding| {
            it.access.as_ref().map(|access| (access.direction, it.source().cloned().ok_or(it.stack.first().cloned())))
        };
        if place(&finding).is_none() || self.groups.iter().all(|group| place(&group.finding) != place(&finding)) {
            self.add(finding, occurrence);
        }
    }

    pub(super) fn add_problem(&mut self, message: String) {
        self.problems.push(ProblemRecord { dump: None, message });
    }

    pub(super) fn add_dump_problem(&mut self, dump: &Path, message: String) {
        self.problems.push(ProblemRecord { dump: Some(dump.to_string_lossy().into()), message });
    }

    /// Records the time of the program's first failure.
    pub(super) fn note_failure(&mut self) {
        self.failed_at.get_or_insert_with(|| UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64());
    }

    /// The descendant that failed before any other.
    pub(super) fn first_failure(&self) -> Option<&Child> {
        self.children.first().filter(|(_, update)| update.failed_at.is_some()).map(|(child, _)| child)
    }

    /// The program's own findings, one for each cause.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.groups.iter().map(|group| &group.finding)
    }

    /// Whether someone has asked the program or cudap to end.
    pub fn was_interrupted(&self) -> bool {
        self.was_interrupted
    }

    /// What kept the job from being done.
    pub fn problems(&self) -> &[ProblemRecord] {
        &self.problems
    }

    /// The summary of each finding, the children's first.
    pub fn summaries(&self) -> impl Iterator<Item = String> {
        let theirs = self.children.iter().flat_map(|(_, update)| &update.report.findings);
        let theirs = theirs.filter(|it| it.collective.is_none()).map(|it| it.summary.clone());
        let shared = self.collective_hangs().into_iter().map(|it| it.summary);
        theirs.chain(self.findings().map(|it| it.summary.clone())).chain(shared)
    }

    /// The hangs that follow from the observations of the program and its descendants.
    pub(super) fn collective_hangs(&self) -> Vec<FindingRecord> {
        let theirs = self.children.iter().flat_map(|(_, update)| &update.report.observations);
        collective_hangs(self.observations.iter().chain(theirs))
    }

    /// Adds the verdict on a running process, unless there is a hang in its job.
    pub(super) fn settle(&mut self) {
        match self.verdict.take() {
            Some(Ok(remark)) if self.collective_hangs().is_empty() => self.remarks.push(remark),
            Some(Err(problem)) => self.add_problem(problem),
            _ => {}
        }
    }

    pub(super) fn has_findings(&self) -> bool {
        self.summaries().next().is_some() || self.stored.as_ref().is_some_and(|it| !it.findings.is_empty())
    }

    /// 1 with findings, or else 2 with problems, or else 0.
    pub(super) fn status(&self) -> Exit {
        Exit::Code(match (self.has_findings(), self.problems.is_empty()) {
            (true, _) => 1,
            (false, false) => 2,
            (false, true) => 0,
        })
    }

    /// The stored form, with the children's reports merged in. `local` tells where a source file is on this machine.
    pub fn report(&self, local: &dyn Fn(&Path) -> PathBuf) -> Report {
        if let Some(stored) = &self.stored {
            return stored.clone();
        }
        let (exit_code, failed_at_ms) =
            (self.exit.map(|exit| exit.code()), self.failed_at.map(|at| (at * 1000.0) as u64));
        let seen_at_ms = Some(milliseconds(SystemTime::now()));
        let own = Report {
            coverage: self.coverage.as_ref().map(Into::into),
            exit_code,
            findings: self.groups.iter().map(|group| group.record(local)).collect(),
            observations: self.observations.clone(),
            problems: self.problems.clone(),
            process: self.process.clone().map(|it| ProcessRecord { exit_code, failed_at_ms, seen_at_ms, ..it }),
            remarks: self.remarks.clone(),
            suppressed: self.coverage.as_ref().map(|_| self.suppressed),
            ..Report::default()
        };
        own.merge(self.children.iter().map(|(child, update)| (child, &update.report)), self.first_failure())
    }
}
