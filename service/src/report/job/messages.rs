//! Gathering the problems and remarks of many reports.

use std::collections::{BTreeMap, HashSet};

use cudap_debugger::launcher::{JobRuns, MemberId};

use crate::report::Report;

const UNFINISHED: &str = "The run has no last report: it is still going, or its cudap was killed.";

/// Sentences that many ranks may have.
#[derive(Default)]
pub(super) struct Sentences(BTreeMap<String, (String, Vec<MemberId>)>);

impl Sentences {
    fn add(&mut self, sentence: &str, member: MemberId) {
        // A duration differs from rank to rank.
        let is_duration = |word: &&str| word.contains('.') && !word.ends_with('.') && word.parse::<f64>().is_ok();
        let key = sentence.split(' ').filter(|word| !is_duration(word)).collect();
        self.0.entry(key).or_insert_with(|| (sentence.into(), Vec::new())).1.push(member);
    }

    /// Each with its ranks. The rarest come first, since those tell the most.
    pub(super) fn finish(self, runs: &JobRuns) -> impl Iterator<Item = String> {
        let mut all: Vec<_> = self.0.into_values().collect();
        all.sort_by_key(|(_, members)| members.len());
        let name = |members| runs.set(members).describe();
        all.into_iter().map(move |(text, members)| format!("In {}: {text}", name(members)))
    }
}

#[derive(Default)]
pub(super) struct Messages {
    pub(super) problems: Sentences,
    pub(super) remarks: Sentences,
}

impl Messages {
    /// Adds those of a report whose program is `own`. A run that has not ended well always gives a problem or a finding.
    pub(super) fn add(&mut self, report: &Report, own: MemberId, children: &[MemberId]) {
        let mut theirs = HashSet::new();
        for (child, member) in report.children.iter().zip(children) {
            child.problems.iter().for_each(|message| self.problems.add(message, *member));
            theirs.extend(child.problems.iter().map(String::as_str));
        }
        // A parent repeats its children's problems, after their names.
        let is_repeated = |text: &str| text.split_once("): ").is_some_and(|(_, rest)| theirs.contains(rest));
        for problem in report.problems.iter().filter(|it| !is_repeated(&it.message)) {
            self.problems.add(&problem.message, own);
        }
        let is_silent = report.findings.is_empty() && report.problems.is_empty();
        let has_snapshot = report.process.as_ref().is_some_and(|it| it.snapshot.is_some());
        match report.exit_code {
            _ if report.unfinished => self.problems.add(UNFINISHED, own),
            None if is_silent && report.remarks.is_empty() && !has_snapshot => self.problems.add(UNFINISHED, own),
            Some(code) if is_silent && code != 0 => {
                self.problems.add(&format!("The program exited with status {code}."), own)
            }
            _ => {}
        }
        // Those of a process with a snapshot or a dump say the same as its record, in words that differ between ranks.
        if report.process.as_ref().is_none_or(|it| it.snapshot.is_none() && it.saved_dump.is_none()) {
            report.remarks.iter().for_each(|remark| self.remarks.add(remark, own));
        }
    }
}
