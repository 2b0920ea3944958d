//! Merging the reports of a job's ranks. Each is folded in as it is read, and only what differs is kept.

mod causes;
mod hangs;
mod messages;
mod outcomes;

use std::collections::{BTreeMap, BTreeSet};

use cudap_debugger::launcher::{JobRuns, Member, MemberId, Placement, Roster};

use super::{
    CoverageRecord, FindingRecord, ObservationRecord, ProblemRecord, ProcessRecord, Report, UncheckedInstruction,
    UncheckedKernel,
};
use causes::Causes;
pub(crate) use hangs::{Stall, collective_hangs, duration};
use messages::Messages;
use outcomes::Outcomes;

/// The union of many [`CoverageRecord`]s.
#[derive(Default)]
struct Coverage {
    canaries: BTreeSet<String>,
    caveats: BTreeSet<String>,
    checked: BTreeSet<String>,
    instructions: BTreeSet<UncheckedInstruction>,
    searched: BTreeSet<String>,
    unchecked: BTreeSet<UncheckedKernel>,
    unknown_memory: BTreeSet<String>,
}

impl Coverage {
    fn add(&mut self, more: CoverageRecord) {
        self.canaries.extend(more.canaries);
        self.caveats.extend(more.caveats);
        self.checked.extend(more.checked);
        self.instructions.extend(more.instructions);
        self.searched.extend(more.searched);
        self.unchecked.extend(more.unchecked);
        self.unknown_memory.extend(more.unknown_memory);
    }

    fn record(self) -> CoverageRecord {
        CoverageRecord {
            canaries: Vec::from_iter(self.canaries),
            caveats: Vec::from_iter(self.caveats),
            checked: Vec::from_iter(self.checked),
            instructions: Vec::from_iter(self.instructions),
            searched: Vec::from_iter(self.searched),
            unchecked: Vec::from_iter(self.unchecked),
            unknown_memory: Vec::from_iter(self.unknown_memory),
        }
    }
}

/// The reports that have been merged so far.
#[derive(Default)]
pub(crate) struct JobMerge {
    /// Whether only some of the ranks were asked for.
    is_partial: bool,
    /// Whether the reports are of one look at a running job, in which a wait for a kernel that makes progress is no hang.
    is_live: bool,
    reports: u64,
    roster: Roster,
    causes: Causes,
    outcomes: Outcomes,
    messages: Messages,
    coverage: Option<Coverage>,
    suppressed: Option<u64>,
    saved_dumps: BTreeSet<String>,
    /// Each with a rank of the report that has it.
    observations: Vec<(MemberId, ObservationRecord)>,
}

impl JobMerge {
    /// One for a look at running processes. Those that the user has named need not be all ranks of their job.
    pub(crate) fn live(is_partial: bool) -> Self {
        Self { is_partial, is_live: true, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.reports == 0
    }

    /// The names of the dumps that the ranks have saved. Their findings are in the reports.
    pub(crate) fn saved_dumps(&self) -> &BTreeSet<String> {
        &self.saved_dumps
    }

    /// Adds the report of the file `path`. `written_ms` stands in for the times that it lacks.
    pub(crate) fn add(&mut self, mut report: Report, path: &str, written_ms: u64) {
        self.reports += 1;
        self.add_coverage(&mut report);
        // An older report names the child that failed first, but has no times.
        let first = report.first_failure.as_ref().map(|first| first.process);
        for child in report.children.iter_mut().filter(|child| Some(child.process) == first) {
            child.failed_at_ms.get_or_insert(written_ms);
        }
        let (own, children) = self.enrol(&report, path, written_ms);
        self.messages.add(&report, own, &children);
        self.outcomes.add(&report, own, &children);
        self.saved_dumps.extend(report.process.iter().chain(&report.children).filter_map(|it| it.saved_dump.clone()));

        let children = report.children.iter().zip(children);
        let reporter = children.clone().find(|(child, _)| child.rank.is_some()).map_or(own, |(_, member)| member);
        self.observations.extend(report.observations.into_iter().map(|seen| (reporter, seen)));
        let by_id: BTreeMap<_, _> = children.clone().map(|it| (Some(it.0.process), it)).collect();
        let by_rank: BTreeMap<_, _> = children.filter_map(|it| Some((it.0.rank?, it))).collect();
        for finding in report.findings {
            let child = by_id.get(&finding.process).or_else(|| by_rank.get(&finding.rank?));
            let (process, member) = match child.filter(|(child, _)| child.rank.is_some()) {
                Some((child, member)) => (Some(*child), *member),
                None => (report.process.as_ref(), own),
            };
            self.outcomes.add_finding(member);
            // It is concluded again, from the observations of all ranks.
            if finding.collective.is_some() {
                continue;
            }
            let (host, rank) = (process.and_then(|it| it.host.clone()), process.and_then(|it| it.rank));
            let member = finding.dumps.is_empty().then_some(member);
            self.add_finding(FindingRecord { host, rank: rank.or(finding.rank), ..finding }, member, written_ms);
        }
    }

    /// Puts the program and its children on the roster. A child with no rank of its own counts as the program.
    fn enrol(&mut self, report: &Report, path: &str, written_ms: u64) -> (MemberId, Vec<MemberId>) {
        let mut add = |process: Option<&ProcessRecord>| {
            let times = process.map_or([None; 2], |it| [it.started_at_ms, it.seen_at_ms]);
            let placement = process.map(ProcessRecord::placement).unwrap_or_default();
            self.roster.add(Member { placement, file: path.into(), lifetime: times.map(|it| it.unwrap_or(written_ms)) })
        };
        let own = add(report.process.as_ref());
        let mut known: BTreeMap<Placement, _> = report.process.iter().map(|it| (it.placement(), own)).collect();
        let member = |child: &ProcessRecord| match child.rank {
            Some(_) => *known.entry(child.placement()).or_insert_with(|| add(Some(child))),
            None => own,
        };
        (own, report.children.iter().map(member).collect())
    }

    fn add_finding(&mut self, finding: FindingRecord, member: Option<MemberId>, written_ms: u64) {
        let dumped = finding.dumps.first().and_then(|dump| dump.time).map(|time| time.saturating_mul(1000));
        let time_ms = finding.time_ms.or(dumped).or(Some(written_ms));
        self.causes.add(FindingRecord { time_ms, ..finding }, member);
    }

    fn add_coverage(&mut self, report: &mut Report) {
        if let Some(count) = report.suppressed {
            self.suppressed = Some(self.suppressed.unwrap_or(0).saturating_add(count));
        }
        let theirs = report.children.iter_mut().filter_map(|child| child.coverage.take());
        for more in report.coverage.take().into_iter().chain(theirs) {
            self.coverage.get_or_insert_default().add(more);
        }
    }

    /// The runs that the reports are from.
    pub(crate) fn runs(self) -> JobRuns {
        self.roster.finish()
    }

    /// The merged report. `rest` has the findings of the dumps, and the problems and remarks about files.
    pub(crate) fn finish(mut self, rest: Report) -> Report {
        rest.findings.into_iter().for_each(|finding| self.add_finding(finding, None, u64::MAX));
        let runs = self.roster.finish();
        let mut by_run = BTreeMap::<_, Vec<_>>::new();
        self.observations.iter().for_each(|(member, seen)| by_run.entry(runs.index(*member)).or_default().push(seen));
        for stalls in by_run.values().map(|all| Stall::all(all)) {
            let is_only_slow = self.is_live && stalls.iter().all(Stall::is_only_slow);
            stalls.iter().filter(|_| !is_only_slow).for_each(|stall| self.causes.add(stall.finding(), None));
        }
        let missing = Some(JobRuns::missing(&runs.all)).filter(|missing| missing.count() > 0 && !self.is_partial);
        let missing = missing.map(|it| format!("There is no report of {}.", it.describe()));
        let problems = missing.into_iter().chain(self.messages.problems.finish(&runs));
        let remarks = runs.doubt().into_iter().chain(rest.remarks).chain(self.messages.remarks.finish(&runs));
        let findings = self.causes.finish(&runs);
        // A dump may show an earlier fault than any report does.
        let dumped = findings.first().filter(|it| !it.dumps.is_empty()).and_then(|it| it.time_ms);
        let is_first = |first: &ProcessRecord| dumped.is_none_or(|time| first.failed_at_ms <= Some(time));
        Report {
            coverage: self.coverage.map(Coverage::record),
            findings,
            first_failure: self.outcomes.first_failure().filter(is_first),
            merged: Some(self.outcomes.finish(&runs, self.reports)),
            problems: problems.map(|message| ProblemRecord { dump: None, message }).chain(rest.problems).collect(),
            remarks: remarks.collect(),
            suppressed: self.suppressed,
            ..Report::default()
        }
    }
}
