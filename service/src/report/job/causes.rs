//! Grouping the findings of many reports by cause.

use std::collections::{HashMap, HashSet};

use cudap_debugger::diagnose::{BadAccess, CallSite, FindingKind, identifying_calls};
use cudap_debugger::launcher::{JobRuns, MemberId};
use cudap_debugger::text::{file_name, parse_number};
use cudap_debugger::threads::FaultKind;

use crate::report::{AccessKind, DumpRecord, FindingRecord, calls};

/// How much earlier than a fault a hang may seem to be and still be its consequence, in milliseconds. The clocks of
/// machines differ, and a dump's time is in whole seconds.
const HANG_DELAY: u64 = 999;

/// What the findings of one cause have in common. Addresses, threads and values differ from rank to rank.
#[derive(PartialEq, Eq, Hash)]
struct CauseKey {
    kind: FindingKind,
    kernel: Option<String>,
    place: (String, Option<u32>),
    failure: (Option<String>, Option<String>),
    access: Option<AccessKind>,
    /// A hang in a collective is one finding for all ranks already.
    collective: Option<(Option<u64>, String)>,
    is_null: bool,
    /// The callers tell apart the leaks of one allocating function.
    leak_site: Vec<(String, Option<u32>)>,
}

/// A function's name without the address that stands for it where there are no symbols, which each process has another of.
fn stable_name(frame: &CallSite) -> String {
    let unnamed = frame.function.strip_prefix("0x").map(|it| it.trim_start_matches(|c: char| c.is_ascii_hexdigit()));
    unnamed.unwrap_or(&frame.function).into()
}

fn is_null(finding: &FindingRecord) -> bool {
    let is_global = !matches!(finding.space.as_deref(), Some("shared" | "local"));
    let address = finding.address.as_deref().and_then(parse_number).filter(|_| is_global);
    address.is_some_and(BadAccess::is_null_page) && finding.kind != FaultKind::MisalignedAddress.into()
}

impl CauseKey {
    fn of(finding: &FindingRecord) -> Self {
        let stack = calls(&finding.stack);
        let code = || finding.instruction.clone().or(stack.first().map(stable_name));
        let place = finding.file.clone().or_else(code).or(finding.kernel.clone());
        let callers = identifying_calls(&stack).filter(|_| finding.leaked.is_some());
        let place = (place.unwrap_or_else(|| finding.summary.clone()), finding.line);
        // Either access of a race may be the one that finds it.
        let other = finding.other.as_ref().and_then(|other| Some((other.file.clone()?, other.line)));
        Self {
            kind: finding.kind,
            kernel: finding.kernel.clone(),
            place: other.into_iter().fold(place, Ord::min),
            failure: (finding.call.clone(), finding.error.clone()),
            access: finding.access.filter(|_| finding.other.is_none()),
            collective: finding.collective.as_ref().map(|_| (finding.time_ms, finding.summary.clone())),
            is_null: is_null(finding),
            leak_site: callers
                .map(|frame| (stable_name(frame), frame.source.as_ref().map(|(_, line)| *line)))
                .collect(),
        }
    }
}

struct Cause {
    earliest: FindingRecord,
    /// Which finding of the merge that was. It orders those that have one time.
    sequence: usize,
    members: Vec<MemberId>,
    dumps: Vec<DumpRecord>,
}

#[derive(Default)]
pub(super) struct Causes {
    all: HashMap<CauseKey, Cause>,
    count: usize,
}

impl Causes {
    /// `member` is none for a finding from dumps.
    pub(super) fn add(&mut self, mut finding: FindingRecord, member: Option<MemberId>) {
        self.count += 1;
        let (sequence, dumps) = (self.count, std::mem::take(&mut finding.dumps));
        let new = || Cause { earliest: finding.clone(), sequence, members: Vec::new(), dumps: Vec::new() };
        let cause = self.all.entry(CauseKey::of(&finding)).or_insert_with(new);
        cause.members.extend(member);
        cause.dumps.extend(dumps);
        if finding.time_ms < cause.earliest.time_ms {
            (cause.earliest, cause.sequence) = (finding, sequence);
        }
    }

    /// The earliest finding of each cause, earliest first.
    pub(super) fn finish(self, runs: &JobRuns) -> Vec<FindingRecord> {
        let mut causes: Vec<_> = self.all.into_values().collect();
        causes.sort_by_key(|Cause { earliest, sequence, .. }| {
            let delay = if earliest.kind == FindingKind::Hang { HANG_DELAY } else { 0 };
            (earliest.time_ms.map(|time| time.saturating_add(delay)), *sequence)
        });
        let record = |Cause { earliest, members, mut dumps, .. }| {
            // A dump may be there itself, and in a report that was made from it.
            let mut seen = HashSet::new();
            dumps.retain(|it| {
                seen.insert((it.process, it.time, it.dump.as_ref().map(|path| file_name(path.as_ref()).into_owned())))
            });
            dumps.sort_by_key(|dump| dump.time);
            FindingRecord { dumps, found_in: (!members.is_empty()).then(|| runs.set(members)), ..earliest }
        };
        causes.into_iter().map(record).collect()
    }
}
