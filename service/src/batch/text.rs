//! The results of a batch run as text for people.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use cudap_debugger::diagnose::FindingKind;
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::text::counted;

use super::job_text::{describe, job_text};
use super::results::{FindingGroup, Results};
use super::workers::{Stage, WorkerUpdate};
use crate::report::CollectiveRecord;

/// How many causes are described in full.
const MAX_DESCRIBED: usize = 2;
/// How many causes, notes or remarks get a line.
const MAX_LISTED: usize = 20;
/// How many dumps are named in one list.
const MAX_NAMED: usize = 4;

/// A finding's kind, kernel, file, line and instruction.
type FindingKey = (FindingKind, Option<String>, Option<String>, Option<u32>, Option<String>);

/// Renders results that are still growing, each part once.
#[derive(Default)]
pub struct TextReport {
    /// How many causes and remarks have been rendered.
    groups: usize,
    remarks: usize,
    /// The children's findings that have been rendered, by process and summary.
    child_findings: HashSet<(HostThreadId, String)>,
    /// Those that have been described in full.
    child_causes: HashSet<FindingKey>,
    /// The hangs in collectives that have been rendered, with whether a rank was known to be missing.
    collectives: HashSet<(Option<String>, Option<u64>, String, bool)>,
}

impl TextReport {
    /// The text that is new since the last call. What sums the run up comes only at [`Stage::Final`]. `local` tells where
    /// a source file is on this machine.
    pub fn take(&mut self, results: &Results, local: &dyn Fn(&Path) -> PathBuf, stage: Stage) -> String {
        if let Some(text) = results.stored.as_ref().and_then(|report| job_text(report, results.dumps)) {
            return text;
        }
        let is_final = stage == Stage::Final;
        let mut parts = self.new_child_findings(results);
        if is_final {
            parts.extend(failure_order(results));
        }
        if results.dumps > 1 && !results.groups.is_empty() {
            let (causes, dumps) =
                (counted(results.groups.len() as u64, "cause"), counted(results.dumps as u64, "dump"));
            parts.push(format!("{causes} in {dumps}, earliest first."));
        }
        parts.extend(self.new_causes(results, local, is_final));
        parts.extend(self.new_collective_hangs(results));
        if is_final {
            parts.extend((results.groups.len() > MAX_LISTED).then(|| "There are more, which `--json` lists.".into()));
            parts.extend(coverage(results));
        }
        parts.extend(lines(&results.remarks[self.remarks..], if results.dumps > 0 { MAX_NAMED } else { MAX_LISTED }));
        (self.groups, self.remarks) = (results.groups.len(), results.remarks.len());
        parts.iter().map(|part| format!("{part}\n")).collect::<Vec<_>>().join("\n")
    }

    /// A finding that is like another child's gets only a line.
    fn new_child_findings(&mut self, results: &Results) -> Vec<String> {
        let mut parts = Vec::new();
        for (child, update) in &results.children {
            for (it, text) in update.report.findings.iter().zip(&update.finding_texts) {
                if self.child_findings.insert((child.pid, it.summary.clone())) {
                    let key = (it.kind, it.kernel.clone(), it.file.clone(), it.line, it.instruction.clone());
                    parts.push(match self.child_causes.insert(key) {
                        true => format!("In {child}:\n{text}"),
                        false => format!("In {child}: {}", it.summary),
                    });
                }
            }
        }
        parts
    }

    fn new_collective_hangs(&mut self, results: &Results) -> Vec<String> {
        let mut hangs = results.collective_hangs();
        hangs.retain(|hang| {
            let key =
                |it: &CollectiveRecord| (it.group.clone(), it.sequence, it.operation.clone(), it.missing.is_empty());
            hang.collective.as_ref().is_some_and(|it| self.collectives.insert(key(it)))
        });
        hangs.iter().map(describe).collect()
    }

    fn new_causes(&self, results: &Results, local: &dyn Fn(&Path) -> PathBuf, is_final: bool) -> Vec<String> {
        let is_live = results.dumps == 0;
        // What has ended the program matters most, however much came before.
        let is_listed = |index: usize| index < MAX_LISTED || is_final && is_live && index + 1 == results.groups.len();
        let render = |(index, group): (usize, &FindingGroup)| {
            // A program may go on from many failed calls, and has few other findings.
            let is_described = index < MAX_DESCRIBED || is_live && group.finding.kind != FindingKind::ApiError;
            let text = if is_described { group.finding.describe(local) } else { group.finding.summary.clone() };
            if results.dumps > 1 { format!("{text}\n  In      {}", dump_list(results, group)) } else { text }
        };
        let new = results.groups.iter().enumerate().skip(self.groups.min(MAX_LISTED));
        new.filter(|(index, _)| is_listed(*index)).map(render).collect()
    }
}

impl Results {
    /// What a worker sends its parent, which renders the findings itself.
    pub fn worker_update(&self, local: &dyn Fn(&Path) -> PathBuf, stage: Stage) -> WorkerUpdate {
        let theirs = self.children.iter().flat_map(|(_, update)| update.finding_texts.clone());
        let finding_texts = theirs.chain(self.findings().map(|finding| finding.describe(local))).collect();
        let mut rest = TextReport::default();
        rest.new_child_findings(self);
        rest.new_collective_hangs(self);
        let text = rest.take(&Self { groups: Vec::new(), ..self.clone() }, local, stage);
        WorkerUpdate {
            report: self.report(local),
            finding_texts,
            text,
            failed_at: self.failed_at,
            stage,
            has_reached_cuda: self.has_reached_cuda,
            verdict: self.verdict.clone(),
        }
    }
}

/// Which children have failed, in order. The later failures are often only consequences of the first.
fn failure_order(results: &Results) -> Vec<String> {
    let first = results.children.first().and_then(|(_, update)| update.failed_at);
    let children = results.children.iter().enumerate();
    let notable = children.filter(|(_, (_, update))| update.failed_at.is_some() || !update.text.is_empty());
    let parts = notable.map(|(index, (child, WorkerUpdate { report, text, failed_at, .. }))| {
        let finding = report.findings.first().map(|it| &*it.summary);
        let headline = finding.or(report.problems.first().map(|it| &*it.message)).unwrap_or_default();
        match failed_at.zip(first) {
            Some(_) if index == 0 => format!("The first to fail was {child}: {headline}\n{text}").trim_end().into(),
            Some((own, first)) => format!("Then {child}, {:.2} s later: {headline}", own - first),
            None => format!("In {child}:\n{text}").trim_end().into(),
        }
    });
    parts.collect()
}

/// The dumps that have a cause, and how long after the first cause it came.
fn dump_list(results: &Results, group: &FindingGroup) -> String {
    // Each node's dump may have the same name, so the folders that tell them apart are kept.
    let all: Vec<_> = results.groups.iter().flat_map(FindingGroup::dumps).collect();
    let has_all = |folder: &&Path| all.iter().all(|path| path.starts_with(folder));
    let common = all.first().and_then(|one| one.ancestors().skip(1).find(has_all));
    let name =
        |path: &Path| common.and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(path).display().to_string();
    let names: Vec<_> = group.dumps().map(name).collect();
    let first = results.groups.first().and_then(|earliest| earliest.first().time);
    let later = group.first().time.zip(first).filter(|(own, first)| own > first);
    format!(
        "{}{}: {}{}",
        counted(names.len() as u64, "dump"),
        later.map(|(own, first)| format!(", {} s after the first", own - first)).unwrap_or_default(),
        names[..names.len().min(MAX_NAMED)].join(", "),
        if names.len() > MAX_NAMED { ", …" } else { "" }
    )
}

fn coverage(results: &Results) -> Option<String> {
    let coverage = results.coverage.as_ref()?;
    // A clean run's last remark has the same figures.
    let has_tally = !results.is_clean && (!coverage.checked.is_empty() || !coverage.unchecked.is_empty());
    lines(&has_tally.then(|| coverage.tally()).into_iter().chain(coverage.notes()).collect::<Vec<_>>(), MAX_LISTED)
}

fn lines(all: &[String], most: usize) -> Option<String> {
    let more = (all.len() > most).then(|| format!("So it is with {} more.", all.len() - most));
    all.iter().take(most).cloned().chain(more).reduce(|all, line| format!("{all}\n{line}"))
}
