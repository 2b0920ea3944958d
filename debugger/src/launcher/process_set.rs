//! Sets of ranks, as reports store them and as text names them.

use serde::{Deserialize, Serialize};

use crate::text::{abridged, counted, file_name, grouped};

/// How many ranges are written out, and how many jobs or files.
const MAX_RANGES: usize = 16;
const MAX_NAMED: usize = 4;

/// Runs of consecutive ranks in ascending order, each as its first and its last.
pub type RankRanges = Vec<[u32; 2]>;

/// Some of the ranks of one run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRanks {
    /// The job, if its launcher has named it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// The ranks.
    pub ranges: RankRanges,
    /// Which of the merged runs it is, from 1, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<u32>,
}

/// The processes that have something in common.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessSet {
    /// The files of those that have no rank.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// The others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<JobRanks>,
}

/// `ranks` have to ascend.
pub fn ranges(ranks: impl IntoIterator<Item = u32>) -> RankRanges {
    let mut ranges = RankRanges::new();
    for rank in ranks {
        match ranges.last_mut() {
            Some([_, last]) if *last + 1 == rank => *last = rank,
            _ => ranges.push([rank, rank]),
        }
    }
    ranges
}

/// The ranks that `present` lacks, below `size` or below its own highest.
pub fn gaps(present: &RankRanges, size: u32) -> RankRanges {
    let starts = [0].into_iter().chain(present.iter().map(|[_, last]| last.saturating_add(1)));
    let ends = present.iter().map(|[first, _]| *first).chain([size]);
    starts.zip(ends).filter(|(start, end)| start < end).map(|(start, end)| [start, end - 1]).collect()
}

/// `run 2 (job 17.0)`.
pub fn run_name(run: u32, job: Option<&str>) -> String {
    format!("run {run}{}", job.map(|job| format!(" (job {job:.100})")).unwrap_or_default())
}

impl JobRanks {
    /// How many they are.
    pub fn count(&self) -> u64 {
        self.ranges.iter().map(|[first, last]| u64::from(last.saturating_sub(*first)) + 1).sum()
    }

    /// `ranks 0-2, 4`.
    pub fn describe(&self) -> String {
        let range =
            |[first, last]: &[u32; 2]| if first == last { first.to_string() } else { format!("{first}-{last}") };
        let noun = if self.count() == 1 { "rank" } else { "ranks" };
        let total = (self.ranges.len() > MAX_RANGES).then(|| format!(" ({})", counted(self.count(), "rank")));
        let run = self.run.map(|run| format!(" of {}", run_name(run, self.job.as_deref())));
        let list = abridged(self.ranges.iter().map(range), MAX_RANGES);
        format!("{noun} {list}{}{}", total.unwrap_or_default(), run.unwrap_or_default())
    }
}

impl ProcessSet {
    /// How many they are.
    pub fn count(&self) -> u64 {
        self.ranks.iter().map(JobRanks::count).sum::<u64>() + self.files.len() as u64
    }

    /// `ranks 0-2, 4`, and the files of those that have no rank.
    pub fn describe(&self) -> String {
        let ranks = abridged(self.ranks.iter().map(JobRanks::describe), MAX_NAMED);
        let files = abridged(self.files.iter().map(|path| file_name(path.as_ref()).into()), MAX_NAMED);
        let others = match self.files.len() {
            0 => return ranks,
            1 => format!("the process of {files}"),
            count => format!("{} processes ({files})", grouped(count as u64)),
        };
        if ranks.is_empty() { others } else { format!("{ranks} and {others}") }
    }
}
