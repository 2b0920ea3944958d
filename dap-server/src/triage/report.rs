//! The result of a triage, and its text.

use std::path::{Path, PathBuf};

use cudap_debugger::diagnose::{BadAccess, Finding};
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::text::counted;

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
}

impl Report {
    /// Findings have to come in the order of their time.
    pub fn add(&mut self, finding: Finding, origin: Origin) {
        let origin = Origin { summary: finding.summary.clone(), ..origin };
        let is_null = |access: &BadAccess| access.near.as_ref().is_some_and(|near| near.ends_with("null pointer"));
        let access = |it: &Finding| it.access.as_ref().map(|access| (access.direction, is_null(access)));
        let key = |it: &Finding| {
            (it.kind, it.kernel.clone(), it.place(), it.source().cloned(), it.failure.clone(), access(it))
        };
        match self.causes.iter_mut().find(|cause| key(&cause.finding) == key(&finding)) {
            Some(cause) if cause.origins.iter().any(|known| known.dump == origin.dump) => {}
            Some(cause) => cause.origins.push(origin),
            None => self.causes.push(Cause { finding, origins: vec![origin] }),
        }
    }

    pub fn status(&self) -> u8 {
        if !self.causes.is_empty() {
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
        let mut parts = Vec::new();
        if self.dumps > 1 && !self.causes.is_empty() {
            parts.push(format!(
                "{} in {}, earliest first.",
                counted(self.causes.len() as u64, "cause"),
                counted(self.dumps as u64, "dump")
            ));
        }
        // What ended a program comes last, and matters most.
        let is_told = |index: usize| {
            index + 1 < TOLD.0 || if self.dumps > 0 { index < TOLD.0 } else { index + 1 == self.causes.len() }
        };
        for (index, cause) in self.causes.iter().enumerate().filter(|(index, _)| *index < TOLD.1 || is_told(*index)) {
            let text = if is_told(index) { cause.finding.describe(local) } else { cause.finding.summary.clone() };
            parts.push(if self.dumps > 1 { format!("{text}\n  In      {}", self.whereabouts(cause)) } else { text });
        }
        parts.extend((self.causes.len() > TOLD.1).then(|| "There are more, which `--json` lists.".into()));
        let more = (self.remarks.len() > NAMED).then(|| format!("So it is with {} more.", self.remarks.len() - NAMED));
        parts.extend(
            self.remarks.iter().take(NAMED).cloned().chain(more).reduce(|all, remark| format!("{all}\n{remark}")),
        );
        parts.iter().map(|part| format!("{part}\n")).collect::<Vec<_>>().join("\n")
    }
}
