//! Concluding from the observations of a job's ranks which wait in a collective, and for which others.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cudap_debugger::backend::host::own_line;
use cudap_debugger::diagnose::{CallSite, Certainty, Finding, FindingKind, kernel_operation};
use cudap_debugger::launcher::{JobRanks, RankRanges, gaps, ranges};
use cudap_debugger::symbols::short_name;
use cudap_debugger::text::counted;

use crate::report::{CollectiveRecord, FindingRecord, MissingRecord, ObservationRecord, WaitRecord, calls, position};

const DOUBT: &str = "a rank that is only slow may still come";
/// How many places of missing ranks get a sentence.
const MAX_PLACES: usize = 4;
/// How far the clocks of machines may differ.
const CLOCK_SKEW_MS: u64 = 10_000;

/// A process, by its rank or else by its id.
type Who = Result<u32, i32>;

fn who(seen: &ObservationRecord) -> Who {
    seen.rank.ok_or(seen.process)
}

fn ranks_of(all: &[&ObservationRecord]) -> RankRanges {
    ranges(all.iter().filter_map(|it| it.rank).collect::<BTreeSet<_>>())
}

fn name_ranks(ranges: RankRanges) -> String {
    JobRanks { job: None, ranges, run: None }.describe()
}

/// `ranks 0-2`, or `process 17`.
fn subject(all: &[&ObservationRecord]) -> String {
    all[0].rank.map_or(format!("process {}", all[0].process), |_| name_ranks(ranks_of(all)))
}

/// The form of a verb that goes with that.
fn verb<'a>(all: &[&ObservationRecord], singular: &'a str, plural: &'a str) -> &'a str {
    if all.len() > 1 { plural } else { singular }
}

/// `12 s`, `3 min 20 s`.
pub(crate) fn duration(milliseconds: u64) -> String {
    match milliseconds / 1000 {
        ..2 => format!("{:.1} s", (milliseconds / 100) as f64 / 10.0),
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// What the waits of different ranks in one operation have in common.
fn key(seen: &ObservationRecord) -> Option<impl PartialEq> {
    seen.wait.as_ref().map(|wait| (seen.restarts, &wait.group, wait.sequence, &*wait.operation))
}

/// A kernel of the process's own that runs, and is not one of NCCL's.
fn own_kernel(seen: &ObservationRecord) -> Option<&str> {
    seen.kernel.as_deref().filter(|kernel| kernel_operation(kernel).is_none())
}

/// One operation that is overdue, and the ranks that take part in it.
pub(crate) struct Stall<'a> {
    /// The rank that has waited longest.
    lead: &'a ObservationRecord,
    wait: &'a WaitRecord,
    waiting: Vec<&'a ObservationRecord>,
    pub(crate) missing: Vec<&'a ObservationRecord>,
    unseen: RankRanges,
}

impl<'a> Stall<'a> {
    fn new(lead: &'a ObservationRecord, wait: &'a WaitRecord, all: &[&'a ObservationRecord]) -> Self {
        let is_member = |rank: u32| {
            wait.members.is_empty() || wait.members.iter().any(|[first, last]| (*first..=*last).contains(&rank))
        };
        let mut nearest = BTreeMap::<Who, &ObservationRecord>::new();
        let distance = |it: &ObservationRecord| {
            let is_same = key(it) == key(lead);
            (!(is_same && wait.sequence.is_some()), it.time_ms.abs_diff(lead.time_ms), it.kernel.is_none())
        };
        // A rank that stays where it is is observed again within the time that a wait needs to be overdue.
        let earliest_ms = wait.since_ms.saturating_sub(lead.waited_ms().saturating_add(CLOCK_SKEW_MS));
        let is_current = |it: &ObservationRecord| it.restarts == lead.restarts && it.time_ms >= earliest_ms;
        let current = || all.iter().filter(|it| is_current(it) && it.rank.is_some_and(is_member));
        // A rank holds a collective up where it was after the one before, however much nearer in time an earlier place is.
        let behind = |it: &ObservationRecord| {
            let reached = it.reached.get(wait.group.as_ref()?).copied().unwrap_or(0);
            wait.sequence?.checked_sub(reached)
        };
        let caught_up = BTreeSet::from_iter(current().filter(|it| behind(it) == Some(1)).map(|it| who(it)));
        for seen in current().filter(|it| behind(it) <= Some(1) || !caught_up.contains(&who(it))) {
            let known = nearest.entry(who(seen)).or_insert(seen);
            *known = std::cmp::min_by_key(*known, *seen, |it| distance(it));
        }
        nearest.insert(who(lead), lead);
        let present = ranks_of(&Vec::from_iter(nearest.values().copied()));
        let everyone = || Vec::from_iter(lead.job_size.and_then(|size| Some([0, size.checked_sub(1)?])));
        let members = if wait.members.is_empty() { everyone() } else { wait.members.clone() };
        let absent = gaps(&present, members.last().map_or(0, |[_, last]| last.saturating_add(1)));
        let overlap = |[a, b]: [u32; 2], [c, d]: [u32; 2]| Some([a.max(c), b.min(d)]).filter(|[from, to]| from <= to);
        let unseen = members.iter().flat_map(|it| absent.iter().filter_map(|gap| overlap(*it, *gap))).collect();
        let (waiting, others): (_, Vec<_>) = nearest.into_values().partition(|it| key(it) == key(lead));
        let stall = Self { lead, wait, waiting, missing: Vec::new(), unseen };
        // A rank may have done its part of a collective that others have yet to end.
        let is_awaited = |it: &&ObservationRecord| {
            !stall.has_begun(it) || it.stopped || own_kernel(it).is_some() || stall.differs(it)
        };
        Self { missing: others.into_iter().filter(is_awaited).collect(), ..stall }
    }

    /// Each overdue operation among `all`, which are of one run. The longest wait is first.
    pub(crate) fn all(all: &[&'a ObservationRecord]) -> Vec<Self> {
        let mut overdue: Vec<_> = all.iter().filter_map(|it| Some((*it, it.overdue()?))).collect();
        // Of the waits at one line, only the last can still last.
        overdue.sort_by_key(|(seen, wait)| (Reverse((seen.restarts, wait.sequence)), Reverse(seen.time_ms)));
        let mut stalls: Vec<Self> = Vec::new();
        for (seen, wait) in overdue {
            let is_known = |it: &Self| {
                let is_same_line = (&it.wait.operation, &it.wait.group) == (&wait.operation, &wait.group)
                    && it.wait.call.first() == wait.call.first()
                    && line_of(it.lead) == line_of(seen);
                is_same_line || key(it.lead) == key(seen) || it.differs(seen)
            };
            if !stalls.iter().any(is_known) {
                let first = Self::new(seen, wait, all).waiting.into_iter().filter_map(|it| Some((it, it.overdue()?)));
                let (lead, wait) = first.min_by_key(|(_, wait)| wait.since_ms).unwrap_or((seen, wait));
                stalls.push(Self::new(lead, wait, all));
            }
        }
        stalls.sort_by_key(|stall| stall.wait.since_ms);
        stalls
    }

    fn has_begun(&self, other: &ObservationRecord) -> bool {
        let reached = self.wait.group.as_ref().and_then(|group| other.reached.get(group));
        self.wait.sequence.zip(reached).is_some_and(|(own, reached)| *reached >= own)
    }

    /// Whether `other` has begun another operation in the place of this one.
    fn differs(&self, other: &ObservationRecord) -> bool {
        other.wait.as_ref().filter(|_| self.wait.sequence.is_some()).is_some_and(|its| {
            (&its.group, its.sequence) == (&self.wait.group, self.wait.sequence) && its.operation != self.wait.operation
        })
    }

    /// Whether all ranks have queued it for their GPUs, and it is not known to have started on any. It may then be behind
    /// a long kernel.
    pub(crate) fn may_be_queued(&self) -> bool {
        let is_kernel = self.wait.group.as_ref().is_some_and(|group| group.starts_with("nccl:"));
        let is_complete = self.missing.is_empty() && self.unseen.is_empty() && self.waiting.len() > 1;
        is_kernel && is_complete && self.waiting.iter().all(|it| it.kernel.is_none())
    }

    /// Whether a rank is known that has not come.
    pub(crate) fn has_missing_rank(&self) -> bool {
        !self.missing.is_empty()
    }

    /// Whether it is a hang whatever the GPUs are doing: PyTorch's record shows that a rank has not come, or the wait is on
    /// the host. The record of a send or a receive shows nothing, since one that was captured in a graph never ends.
    pub(crate) fn is_proven(&self) -> bool {
        self.wait.sequence.is_some() && self.has_missing_rank() || self.lead.waits_on_host()
    }

    /// Whether each rank that is waited for runs a kernel that makes progress.
    pub(crate) fn is_only_slow(&self) -> bool {
        let computes = |it: &&ObservationRecord| own_kernel(it).is_some() && it.hang.is_none();
        self.has_missing_rank() && self.missing.iter().all(computes)
    }

    /// Whether some of the missing ranks may have no part in it, since its members are not known.
    fn may_be_bystanders(&self) -> bool {
        self.wait.members.is_empty() && self.missing.len() > 1
    }

    /// What some missing ranks at one place are doing: `is in load at data.py:9`.
    fn whereabouts(&self, group: &[&ObservationRecord]) -> String {
        let (first, is) = (group[0], verb(group, "is", "are"));
        let place = position(&first.stack).map_or("at a place that is not known".into(), |it| format!("in {it}"));
        match (&first.wait, own_kernel(first)) {
            (Some(wait), _) => {
                let instead = if self.differs(first) { " instead" } else { "" };
                format!("{is} waiting in {}{}{instead}", wait.operation, at_line(first))
            }
            (None, Some(kernel)) => {
                let state = if first.hang.is_some() { "stuck in" } else { "running" };
                format!("{is} {state} the kernel {}, with the host {place}", short_name(kernel))
            }
            (None, None) if first.stopped => format!("{is} stopped by a signal, {place}"),
            (None, None) => format!("{is} {place}"),
        }
    }

    /// The missing ranks by their place. The smallest group is first, since it most often shows the cause.
    fn places(&self) -> Vec<Vec<&'a ObservationRecord>> {
        let mut places = BTreeMap::<_, Vec<_>>::new();
        self.missing.iter().for_each(|it| places.entry(self.whereabouts(&[it])).or_default().push(*it));
        let mut places = Vec::from_iter(places.into_values());
        places.sort_by_key(|group| (group[0].wait.is_some(), group.len(), who(group[0])));
        places
    }

    /// `all_reduce at train.py:15: rank 0 has waited 12 s for rank 1, which is in …`.
    pub(crate) fn sentence(&self) -> String {
        let (waiters, has) = (subject(&self.waiting), verb(&self.waiting, "has", "have"));
        let bound = match (&self.wait.group, self.waiting.len()) {
            (None, _) => "at least ",
            (_, 1) => "",
            _ => "up to ",
        };
        let awaited = match self.places().first() {
            Some(group) if self.may_be_bystanders() => {
                format!(", while {} {}", subject(group), self.whereabouts(group))
            }
            Some(group) => format!(" for {}, which {}", subject(group), self.whereabouts(group)),
            None if self.unseen.is_empty() && self.waiting.len() > 1 => ", though no rank is missing".into(),
            None => " for other ranks".into(),
        };
        let time = duration(self.lead.waited_ms());
        format!("{}{}: {waiters} {has} waited {bound}{time}{awaited}", self.wait.operation, at_line(self.lead))
    }

    fn notes(&self) -> Vec<String> {
        let places = self.places();
        let number = self.wait.group.as_ref().zip(self.wait.sequence).map(|(group, sequence)| {
            let behind = self.missing.iter().filter(|it| !self.has_begun(it)).copied().collect::<Vec<_>>();
            let behind = behind.iter().filter_map(|it| it.reached.get(group)).max().map(|last| {
                let (ranks, has) = (subject(&behind), verb(&behind, "has", "have"));
                format!(", and {ranks} {has} begun only {last}")
            });
            format!("It is collective {sequence} of the process group {group}{}.", behind.unwrap_or_default())
        });
        let others = places
            .iter()
            .take(MAX_PLACES)
            .skip(1)
            .map(|group| format!("Meanwhile {} {}.", subject(group), self.whereabouts(group)));
        let more = places.get(MAX_PLACES..).filter(|rest| !rest.is_empty()).map(|rest| {
            format!("Further ranks are missing at {}, which `--json` lists.", counted(rest.len() as u64, "place"))
        });
        let stuck = self.missing.iter().find_map(|it| Some(format!("In {}: {}", subject(&[it]), it.hang.as_ref()?)));
        let unseen = (!self.unseen.is_empty()).then(|| {
            format!(
                "Not seen: {}, which may have exited or be on another machine. For those, use `cudap triage --job`, or `--stall` with `--report FOLDER/`.",
                name_ranks(self.unseen.clone())
            )
        });
        number.into_iter().chain(others).chain(more).chain(stuck).chain(unseen).collect()
    }

    pub(super) fn finding(&self) -> FindingRecord {
        let (Self { lead, wait, .. }, (file, line)) = (self, line_of(self.lead).unzip());
        let missing = self.places().into_iter().map(|group| MissingRecord {
            kernel: group[0].kernel.clone(),
            ranks: ranks_of(&group),
            stack: group[0].stack.clone(),
        });
        let collective = CollectiveRecord {
            at_least: wait.group.is_none(),
            group: wait.group.clone(),
            missing: missing.collect(),
            operation: wait.operation.clone(),
            sequence: wait.sequence,
            unseen: self.unseen.clone(),
            waited_ms: lead.waited_ms(),
            waiting: ranks_of(&self.waiting),
        };
        let plain = Finding {
            kind: FindingKind::Hang,
            summary: format!("Hang in {}", self.sentence()),
            certainty: Certainty::Likely(DOUBT.into()),
            kernel: self.waiting.iter().find_map(|it| it.kernel.clone()),
            notes: self.notes(),
            ..Finding::default()
        };
        FindingRecord {
            collective: Some(collective),
            file: file.map(|path| path.to_string_lossy().into()),
            host: lead.host.clone(),
            launch: wait.call.clone(),
            line,
            process: Some(lead.process),
            rank: lead.rank,
            source: wait.source.clone(),
            stack: lead.stack.clone(),
            time_ms: Some(lead.time_ms),
            ..FindingRecord::new(&plain, &|path| path.into())
        }
    }
}

/// The user's line that began a process's wait, or else the one that its main thread is at.
fn line_of(seen: &ObservationRecord) -> Option<(std::path::PathBuf, u32)> {
    own_line(&calls(&seen.wait.as_ref()?.call)).or_else(|| own_line(&calls(&seen.stack)))
}

fn at_line(seen: &ObservationRecord) -> String {
    line_of(seen).map(|line| format!(" at {}", CallSite::place(&line))).unwrap_or_default()
}

/// A finding for each operation that is overdue in `all`, which are of one run.
pub(crate) fn collective_hangs<'a>(all: impl IntoIterator<Item = &'a ObservationRecord>) -> Vec<FindingRecord> {
    Stall::all(&Vec::from_iter(all)).iter().map(Stall::finding).collect()
}
