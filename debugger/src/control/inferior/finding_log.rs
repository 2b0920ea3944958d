//! What has been reported of the program, so that each fault of its is reported once.

use std::collections::{BTreeSet, HashSet};

use crate::diagnose::{Finding, FindingKind, OtherAccess};
use crate::image::Direction;

/// The CUDA calls that have failed.
#[derive(Default)]
pub struct FailureLog {
    reported: HashSet<String>,
    pub count: u32,
    /// The summary of the last failure that a library may have handled.
    pub last_in_library: Option<String>,
}

impl FailureLog {
    /// Says whether this is the first failure with its error at its call site.
    pub fn is_new(&mut self, finding: &Finding) -> bool {
        self.reported.insert(format!("{:?} {:?}", finding.failure, (finding.stack.first(), finding.place())))
    }
}

/// The memory checker's findings.
#[derive(Default)]
pub struct Reported {
    places: HashSet<String>,
    /// The call stacks of those in host code. These calls also fail, which is no second finding.
    pub calls: HashSet<String>,
    /// The kernels and the lines of the bad accesses.
    stray_lines: HashSet<String>,
    /// The kernels that have written where they must not.
    pub writers: HashSet<String>,
    /// The buffers whose canaries are damaged, by their end and the stack that has allocated them.
    pub damaged: HashSet<(u64, u32)>,
    /// The lines that have made NaNs or infinities.
    nans: HashSet<String>,
    /// The findings on operations that an earlier one stands for, each with whether an input had an infinity.
    hidden: Vec<(Finding, bool)>,
}

/// For a race or an uninitialised read: the variable or the allocation, for which it is the only finding of its kind.
fn memory_of(finding: &Finding) -> Option<String> {
    let made = finding.allocation.as_ref().map(|allocation| format!("{:?} {}", allocation.made, allocation.size));
    let kernel = finding.kernel.as_ref().filter(|_| finding.other.is_some() || made.is_none());
    let memory = finding.variable.as_ref().map(|(name, _)| name.clone()).or(made)?;
    Some(format!("{} {kernel:?} {memory}", finding.kind))
}

fn line_of(finding: &Finding) -> String {
    format!("{:?}", finding.source().ok_or(&finding.operation))
}

/// A finding's own line, the user's line that has led there, and that of the other access, each with the kernel.
fn lines_in_kernel(finding: &Finding) -> impl Iterator<Item = String> {
    let own = finding.stack.iter().find(|call| call.library.is_none()).and_then(|call| call.source.as_ref());
    let other = finding.other.as_ref().and_then(|other| other.source.as_ref());
    [finding.source(), own, other].into_iter().flatten().map(|line| format!("{:?} {line:?}", finding.kernel))
}

/// Whether it is of an access that has left its buffer.
fn is_stray(finding: &Finding) -> bool {
    matches!(finding.kind, FindingKind::Fault(_) | FindingKind::UseAfterFree)
}

impl Reported {
    /// Has other findings on the memory of this one be reported, and gives those that it has stood for.
    pub fn dismiss(&mut self, finding: &Finding) -> Vec<Finding> {
        memory_of(finding).into_iter().for_each(|memory| _ = self.places.remove(&memory));
        lines_in_kernel(finding).filter(|_| is_stray(finding)).for_each(|line| _ = self.stray_lines.remove(&line));
        let is_nan = finding.kind == FindingKind::Nan && self.nans.remove(&line_of(finding));
        let hidden = if is_nan { std::mem::take(&mut self.hidden) } else { Vec::new() };
        self.new_outputs(hidden)
    }

    /// The new ones of some findings on operations, each given with whether an input had an infinity. A line has one, for its
    /// forward and its backward pass. One infinity becomes NaNs in many lines, so only the run's first finding may be of that sort.
    pub fn new_outputs(&mut self, all: impl IntoIterator<Item = (Finding, bool)>) -> Vec<Finding> {
        let (new, hidden): (Vec<_>, Vec<_>) = all.into_iter().partition(|(finding, had_infinity)| {
            (!had_infinity || self.nans.is_empty()) && self.nans.insert(line_of(finding))
        });
        self.hidden.extend(hidden);
        new.into_iter().map(|(finding, _)| finding).collect()
    }

    /// One buffer that is not filled is read by many lines of many kernels, and one value has many uses.
    fn is_new_unwritten(&mut self, finding: &Finding) -> bool {
        let is_new_line = self.places.insert(format!("unwritten {:?}", finding.source().ok_or(&finding.kernel)));
        is_new_line & memory_of(finding).is_none_or(|memory| self.places.insert(memory))
    }

    /// One missing barrier makes races of many lines on one variable, and of two lines on each buffer that a kernel is given.
    fn is_new_race(&mut self, finding: &Finding, other: &OtherAccess) -> bool {
        let own = finding.stack.iter().find(|call| call.library.is_none()).and_then(|call| call.source.as_ref());
        let lines = BTreeSet::from([own, other.source.as_ref()]);
        let lines = format!("race {lines:?} {:?}", finding.kernel.as_ref().filter(|_| own.is_none()));
        self.places.insert(lines) & memory_of(finding).is_none_or(|memory| self.places.insert(memory))
    }

    pub fn is_new(&mut self, finding: &Finding) -> bool {
        // An access that has left its buffer may go on to race, or to read what is unwritten.
        let is_consequence = lines_in_kernel(finding).any(|line| self.stray_lines.contains(&line));
        if let Some(other) = &finding.other {
            return !is_consequence && self.is_new_race(finding, other);
        }
        if finding.kind == FindingKind::UninitializedRead {
            return !is_consequence && self.is_new_unwritten(finding);
        }
        // One NaN may be stored by many lines.
        if let Some(made) = &finding.origin {
            self.nans.extend((finding.kind == FindingKind::Nan).then(|| line_of(finding)));
            return self.places.insert(format!("{} {made:?}", finding.kind));
        }
        let access = finding.access.as_ref().map(|access| (access.direction, access.space));
        let is_write = finding.access.as_ref().is_some_and(|access| access.direction != Direction::Read);
        self.stray_lines.extend(lines_in_kernel(finding).filter(|_| is_stray(finding)));
        self.writers.extend(finding.kernel.clone().filter(|_| is_write && finding.thread.is_some()));
        self.places.insert(format!("{} {:?} {:?} {access:?}", finding.kind, finding.place(), finding.source()))
    }

    pub fn has_call(&self, finding: &Finding) -> bool {
        self.calls.contains(&format!("{:?}", finding.stack))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::CallSite;
    use crate::ids::Dim3;

    fn race(variable: &str, line: u32, other: u32) -> Finding {
        let [own, source] = [line, other].map(|line| Some(("a.cu".into(), line)));
        let other =
            OtherAccess { direction: Direction::Write, source, block: Dim3::default(), thread: Dim3::default() };
        let stack = vec![CallSite { function: "kernel".into(), source: own, library: None }];
        Finding { stack, other: Some(other), variable: Some((variable.into(), 4)), ..Finding::default() }
    }

    #[test]
    fn a_variable_or_a_pair_of_lines_has_one_race_unless_that_is_suppressed() {
        let mut reported = Reported::default();
        let races = [race("tile", 1, 2), race("tile", 3, 4), race("other", 2, 1), race("third", 5, 6)];
        assert_eq!(races.each_ref().map(|it| reported.is_new(it)), [true, false, false, true]);
        reported.dismiss(&races[3]);
        assert_eq!([race("third", 7, 8), race("third", 5, 6)].map(|it| reported.is_new(&it)), [true, false]);
    }

    #[test]
    fn an_overrun_stands_for_the_races_of_its_line_and_kernel_unless_it_is_suppressed() {
        let mut reported = Reported::default();
        let overrun = Finding { kind: FindingKind::UseAfterFree, other: None, ..race("tile", 1, 0) };
        let elsewhere = Finding { kernel: Some("other".into()), ..race("own", 1, 3) };
        assert_eq!([&overrun, &race("tile", 2, 1), &elsewhere].map(|it| reported.is_new(it)), [true, false, true]);
        reported.dismiss(&overrun);
        assert!(reported.is_new(&race("tile", 2, 1)));
    }

    #[test]
    fn the_first_nan_stands_for_its_line_and_for_those_of_infinities_unless_it_is_suppressed() {
        let nan = |(line, had_infinity)| {
            let stack = vec![CallSite { function: "step".into(), source: Some(("a.py".into(), line)), library: None }];
            (Finding { kind: FindingKind::Nan, stack, ..Finding::default() }, had_infinity)
        };
        let lines = |all: &[Finding]| Vec::from_iter(all.iter().map(|it| it.source().unwrap().1));
        let mut reported = Reported::default();
        let new = reported.new_outputs([(1, true), (2, true), (1, false), (3, true)].map(nan));
        assert_eq!(lines(&new), [1]);
        let new = reported.dismiss(&new[0]);
        assert_eq!(lines(&new), [2, 1]);
        assert_eq!(lines(&reported.new_outputs([(4, true), (5, false), (2, false)].map(nan))), [5]);
    }
}
