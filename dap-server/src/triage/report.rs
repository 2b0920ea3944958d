//! The result of a triage or a check, and its text.

use std::path::{Path, PathBuf};

use cudap_debugger::control::{Child, Reach};
use cudap_debugger::diagnose::{BadAccess, Finding};
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::text::counted;

use super::children::Account;

/// How many causes are told in full. The rest get a line each, up to the second number.
const TOLD: (usize, usize) = (2, 20);
/// How many of a cause's dumps are named.
const NAMED: usize = 4;

/// Where a finding was made.
#[derive(Clone, Default)]
pub struct Origin {
    pub dump: Option<PathBuf>,
    pub process: Option<HostThreadId>,
    /// In seconds since 1970.
    pub time: Option<u64>,
    /// That of its own finding.
    pub summary: String,
}

/// A finding, and every place where the same thing went wrong, earliest first. The finding is the first one's.
pub struct Cause {
    pub finding: Finding,
    pub origins: Vec<Origin>,
}

/// Something that kept the job from being done.
pub struct Problem {
    pub dump: Option<PathBuf>,
    pub message: String,
}

#[derive(Default)]
pub struct Report {
    /// Earliest first.
    pub causes: Vec<Cause>,
    pub problems: Vec<Problem>,
    /// What was looked at and showed nothing wrong, as sentences.
    pub remarks: Vec<String>,
    /// How many dumps were read.
    pub dumps: usize,
    /// The status of a program that ended by itself.
    pub exit_code: Option<i32>,
    /// What the memory checker has looked at, if it has run.
    pub reach: Option<Reach>,
    /// How many findings were left out on request.
    pub suppressed: u64,
    /// When the program first failed, in seconds since 1970.
    pub failed_at: Option<f64>,
    /// Its descendants that used CUDA, in the order in which they failed.
    pub children: Vec<(Child, Account)>,
}

impl Report {
    /// Findings have to come in the order of their time.
    pub fn add(&mut self, finding: Finding, origin: Origin) {
        let origin = Origin { summary: finding.summary.clone(), ..origin };
        let is_null = |access: &BadAccess| access.near.as_ref().is_some_and(|near| near.ends_with("null pointer"));
        let access = |it: &Finding| it.access.as_ref().map(|access| (access.direction, is_null(access)));
        let key = |it: &Finding| {
            let leak = it.leaked.map(|_| it.stack.clone());
            let space = it.access.as_ref().map(|access| access.space).filter(|_| origin.dump.is_none());
            (it.kind, it.kernel.clone(), it.place(), it.source().cloned(), it.failure.clone(), access(it), space, leak)
        };
        match self.causes.iter_mut().find(|cause| key(&cause.finding) == key(&finding)) {
            Some(cause) if cause.origins.iter().any(|known| known.dump == origin.dump) => {}
            Some(cause) => cause.origins.push(origin),
            None => self.causes.push(Cause { finding, origins: vec![origin] }),
        }
    }

    /// The same, unless an access at its place has been reported in any way.
    pub fn add_unless_placed(&mut self, finding: Finding, origin: Origin) {
        let place = |it: &Finding| {
            it.access.as_ref().map(|access| (access.direction, it.source().cloned().ok_or(it.stack.first().cloned())))
        };
        if place(&finding).is_none() || self.causes.iter().all(|cause| place(&cause.finding) != place(&finding)) {
            self.add(finding, origin);
        }
    }

    pub fn problem(&mut self, message: String) {
        self.problems.push(Problem { dump: None, message });
    }

    /// Notes that the program has failed, if it had not yet.
    pub fn note_failure(&mut self) {
        self.failed_at.get_or_insert_with(|| std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64());
    }

    /// The descendant that failed before any other.
    pub fn first_failure(&self) -> Option<&Child> {
        self.children.first().filter(|(_, account)| account.failed_at.is_some()).map(|(child, _)| child)
    }

    /// The first to fail is told in full. What the others suffer is often only its consequence.
    fn children_text(&self) -> Vec<String> {
        let first = self.children.first().and_then(|(_, account)| account.failed_at);
        let each = self.children.iter().enumerate().map(|(index, (child, account))| {
            let mut said = account
                .list("findings")
                .iter()
                .map(|it| &it["summary"])
                .chain(account.list("problems").iter().map(|it| &it["message"]));
            let news = said.next().and_then(|it| it.as_str()).unwrap_or_default();
            match account.failed_at.zip(first) {
                Some(_) if index == 0 => format!(
                    "The first to fail was {child}.\n{}",
                    Some(account.text.trim_end()).filter(|_| !account.list("findings").is_empty()).unwrap_or(news)
                ),
                Some((own, first)) => format!("Then {child}, {:.2} s later: {news}", own - first),
                None => format!("In {child}:\n{}", account.text.trim_end()),
            }
        });
        each.collect()
    }

    pub fn status(&self) -> u8 {
        if !self.causes.is_empty() || self.children.iter().any(|(_, account)| !account.list("findings").is_empty()) {
            1
        } else if self.problems.is_empty() {
            0
        } else {
            2
        }
    }

    fn whereabouts(&self, cause: &Cause) -> String {
        // Each node's dump may have the same name, so the folders that tell them apart are kept.
        let all: Vec<_> =
            self.causes.iter().flat_map(|cause| &cause.origins).filter_map(|origin| origin.dump.as_deref()).collect();
        let shared = all
            .first()
            .and_then(|one| one.ancestors().skip(1).find(|folder| all.iter().all(|path| path.starts_with(folder))));
        let name = |path: &Path| {
            shared.and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(path).display().to_string()
        };
        let names: Vec<_> = cause.origins.iter().filter_map(|origin| origin.dump.as_deref()).map(name).collect();
        let first = self.causes.first().and_then(|first| first.origins[0].time);
        let later = cause.origins[0].time.zip(first).filter(|(own, first)| own > first);
        format!(
            "{}{}: {}{}",
            counted(names.len() as u64, "dump"),
            later.map(|(own, first)| format!(", {} s after the first", own - first)).unwrap_or_default(),
            names[..names.len().min(NAMED)].join(", "),
            if names.len() > NAMED { ", …" } else { "" }
        )
    }

    pub fn text(&self, local: &dyn Fn(&Path) -> PathBuf) -> String {
        let mut parts = self.children_text();
        if self.dumps > 1 && !self.causes.is_empty() {
            parts.push(format!(
                "{} in {}, earliest first.",
                counted(self.causes.len() as u64, "cause"),
                counted(self.dumps as u64, "dump")
            ));
        }
        // What ended a program comes last, and matters most.
        let is_told = |index: usize| {
            index + 1 < TOLD.0
                || self.reach.is_some() && index < TOLD.1
                || if self.dumps > 0 { index < TOLD.0 } else { index + 1 == self.causes.len() }
        };
        for (index, cause) in self.causes.iter().enumerate().filter(|(index, _)| *index < TOLD.1 || is_told(*index)) {
            let text = if is_told(index) { cause.finding.describe(local) } else { cause.finding.summary.clone() };
            parts.push(if self.dumps > 1 { format!("{text}\n  In      {}", self.whereabouts(cause)) } else { text });
        }
        parts.extend((self.causes.len() > TOLD.1).then(|| "There are more, which `--json` lists.".into()));
        let lines = |all: &[String], most: usize| {
            let more = (all.len() > most).then(|| format!("So it is with {} more.", all.len() - most));
            all.iter().take(most).cloned().chain(more).reduce(|all, line| format!("{all}\n{line}"))
        };
        if let Some(reach) = &self.reach {
            let has_kernels = !reach.checked.is_empty() || !reach.unchecked.is_empty();
            parts.extend(lines(
                &has_kernels.then(|| reach.tally()).into_iter().chain(reach.notes()).collect::<Vec<_>>(),
                TOLD.1,
            ));
        }
        parts.extend(lines(&self.remarks, if self.dumps > 0 { NAMED } else { TOLD.1 }));
        parts.iter().map(|part| format!("{part}\n")).collect::<Vec<_>>().join("\n")
    }
}
