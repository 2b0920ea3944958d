//! Which launches `--metrics` measures.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use cudap_debugger::breakpoints::Kernels;
use cudap_debugger::symbols::names::qualified;
use cudap_debugger::text::{did_you_mean, grouped};
use cudap_records::{Launching, Problem, Verdict};
use wildmatch::WildMatch;

use super::problems::slight;

/// How many launches of a process are measured if the user has not said which, and if they have.
const MOST: [u64; 2] = [64, 1024];
/// How many names are kept, to say why nothing was chosen.
const NAMES: usize = 1000;

/// Numbers of launches, from 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Launches(Vec<RangeInclusive<u64>>);

impl std::str::FromStr for Launches {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |word: &str| word.trim().parse().ok().filter(|number| *number > 0);
        let range = |part: &str| match part.split_once('-').or_else(|| part.split_once("..")) {
            _ if part.eq_ignore_ascii_case("all") => Some(1..=u64::MAX),
            Some((first, "")) => Some(number(first)?..=u64::MAX),
            Some((first, last)) => Some(number(first)?..=number(last)?).filter(|range| !range.is_empty()),
            None => Some(number(part)?..=number(part)?),
        };
        let ranges: Option<Vec<_>> = text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(range).collect();
        ranges
            .filter(|ranges| !ranges.is_empty())
            .map(Self)
            .ok_or("write numbers from 1, such as 3, 1,10-12, 5- or all")
    }
}

pub struct Choice {
    kernels: Kernels,
    typed_kernels: Vec<String>,
    ranges: Vec<String>,
    launches: Launches,
    most: u64,
}

/// What one process has launched.
#[derive(Default)]
pub struct Tally {
    launches: HashMap<String, u64>,
    measured: u64,
}

/// What all have.
#[derive(Default)]
pub struct Seen {
    kernels: BTreeSet<String>,
    ranges: BTreeSet<String>,
    has_named_kernel: bool,
    /// The most launches that a named kernel had within the ranges.
    highest: u64,
    is_measured: bool,
    is_cut_short: bool,
}

fn remember(names: &mut BTreeSet<String>, name: &str) {
    if names.len() < NAMES && !names.contains(name) {
        names.insert(name.into());
    }
}

fn unknown(option: &str, typed: &[String], known: Vec<String>) -> String {
    let hint = typed.iter().map(|typed| did_you_mean(typed, &known)).find(|hint| !hint.is_empty());
    let hint = hint.unwrap_or_else(|| " The summary lists the names.".into());
    format!("no launch matched `{option} {}`.{hint}", typed.join(" "))
}

impl Choice {
    pub fn new(kernels: &[String], ranges: &[String], launches: Option<Launches>) -> Self {
        Self {
            kernels: Kernels::new(kernels.iter().map(String::as_str)),
            typed_kernels: kernels.into(),
            ranges: ranges.into(),
            most: MOST[usize::from(launches.is_some())],
            launches: launches.unwrap_or(Launches(vec![1..=1])),
        }
    }

    pub fn judge(&self, Launching { kernel, ranges }: Launching, tally: &mut Tally, seen: &mut Seen) -> Verdict {
        const NEVER: Verdict = Verdict { launch: None, is_last: true };
        remember(&mut seen.kernels, &kernel);
        ranges.iter().for_each(|range| remember(&mut seen.ranges, range));
        // A collective waits for its peers, which do not run theirs again.
        if !tally.launches.contains_key(&kernel)
            && (!self.kernels.has(&kernel) || qualified(&kernel).starts_with("nccl"))
        {
            return NEVER;
        }
        seen.has_named_kernel = true;
        let count = tally.launches.entry(kernel).or_default();
        let is_around = |wanted: &String| ranges.iter().any(|it| it == wanted || WildMatch::new(wanted).matches(it));
        if !self.ranges.is_empty() && !self.ranges.iter().any(is_around) {
            return Verdict::default();
        }
        *count += 1;
        seen.highest = seen.highest.max(*count);
        let launch = self.launches.0.iter().any(|range| range.contains(count)).then_some(*count);
        if launch.is_some() && tally.measured == self.most {
            seen.is_cut_short = true;
            return NEVER;
        }
        tally.measured += u64::from(launch.is_some());
        seen.is_measured |= launch.is_some();
        Verdict { launch, is_last: self.launches.0.iter().all(|range| *range.end() <= *count) }
    }

    /// Why no launch was measured, if none was.
    pub fn why_none(&self, seen: &Seen) -> Option<Problem> {
        let reason = match seen.highest {
            _ if seen.is_measured => return None,
            _ if seen.kernels.is_empty() => {
                "none was launched outside a graph. If the program uses graphs, run it once without them.".into()
            }
            _ if !seen.has_named_kernel && self.kernels.is_all() => "NCCL's kernels cannot be run again.".into(),
            _ if !seen.has_named_kernel => {
                unknown("--kernels", &self.typed_kernels, seen.kernels.iter().map(|it| qualified(it)).collect())
            }
            0 => unknown("--range", &self.ranges, seen.ranges.iter().cloned().collect()),
            highest => format!(
                "no chosen kernel had more launches than {}. Give `--launches` a lower number.",
                grouped(highest)
            ),
        };
        let is_particular = !self.kernels.is_all() || !self.ranges.is_empty() || self.most != MOST[0];
        Some(Problem { grave: is_particular, ..slight("nothingMeasured", format!("No kernel was measured: {reason}")) })
    }

    /// What to say if there were too many.
    pub fn excess(&self, seen: &Seen) -> Option<Problem> {
        let (most, cure) = (grouped(self.most), "Choose with `--kernels`, `--launches` or `--range`.");
        let words = format!("Only the first {most} chosen launches of a process were measured. {cure}");
        seen.is_cut_short.then(|| slight("tooManyLaunches", words))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launches_are_read_as_people_type_them() {
        let read = |text: &str| text.parse::<Launches>().ok().map(|launches| launches.0);
        assert_eq!(read(" 1, 10 - 12,3..4,7-,"), Some(vec![1..=1, 10..=12, 3..=4, 7..=u64::MAX]));
        assert_eq!(read("All"), Some(vec![1..=u64::MAX]));
        for text in ["", ",", "0", "-3", "5-2", "1-2-3", "first", "99999999999999999999"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
