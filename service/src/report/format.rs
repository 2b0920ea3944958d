//! The top level of a report.

use cudap_debugger::launcher::Placement;
use serde::{Deserialize, Serialize};

use super::finding::FindingRecord;
use super::ranks::{MergedRecord, SnapshotRecord};

/// The result of `cudap triage` or `cudap check`, as it is stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The program's descendants that used CUDA, in the order in which they failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<ProcessRecord>,
    /// What the memory checker has covered, if it has run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<CoverageRecord>,
    /// The program's exit status, unless cudap has killed it or left it running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// One for each cause, earliest first.
    pub findings: Vec<FindingRecord>,
    /// The descendant that failed first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_failure: Option<ProcessRecord>,
    /// What a merge of reports adds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merged: Option<MergedRecord>,
    /// Where ranks were when one had waited long, or a check was made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observations: Vec<super::ObservationRecord>,
    /// What kept the job from being done.
    pub problems: Vec<ProblemRecord>,
    /// The program itself, if it ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<ProcessRecord>,
    /// What was looked at and showed nothing wrong, as sentences.
    pub remarks: Vec<String>,
    /// How many findings the memory checker has left out on request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suppressed: Option<u64>,
    /// Whether the run was still going when this was written.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
    /// The format's version.
    pub version: u32,
}

impl Default for Report {
    fn default() -> Self {
        Self {
            children: Vec::new(),
            coverage: None,
            exit_code: None,
            findings: Vec::new(),
            first_failure: None,
            merged: None,
            observations: Vec::new(),
            problems: Vec::new(),
            process: None,
            remarks: Vec::new(),
            suppressed: None,
            unfinished: false,
            version: 1,
        }
    }
}

/// The program, or a descendant of it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProcessRecord {
    /// What the memory checker has covered in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<CoverageRecord>,
    /// Its exit status, if it has ended by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// When it first failed, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_at_ms: Option<u64>,
    /// The name of its machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// What tells its job from others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// How many ranks that has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_size: Option<u32>,
    /// The messages of a descendant's problems.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    /// Its process id, or 0 if it could not be started.
    pub process: i32,
    /// Its program's file name.
    pub program: String,
    /// Its rank, if a launcher has given it one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// How often torchrun had restarted it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarts: Option<u32>,
    /// The file name of the dump that `--save` has written of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved_dump: Option<String>,
    /// When this was written, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen_at_ms: Option<u64>,
    /// Where it was when a signal or its time limit came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<SnapshotRecord>,
    /// When cudap began to monitor it, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at_ms: Option<u64>,
}

impl ProcessRecord {
    /// Its place in its job.
    pub fn placement(&self) -> Placement {
        Placement { rank: self.rank, size: self.job_size, job: self.job.clone(), restarts: self.restarts }
    }
}

/// Something that kept the job from being done.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProblemRecord {
    /// The dump or the report that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dump: Option<String>,
    /// What went wrong, and the cure.
    pub message: String,
}

/// What the memory checker has looked at, and what it could not.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CoverageRecord {
    /// The kernels that were not checked, but whose overrunning writes were looked for by canaries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub canaries: Vec<String>,
    /// Other limits on the check, as sentences.
    pub caveats: Vec<String>,
    /// The kernels that were checked.
    pub checked: Vec<String>,
    /// The instructions that were left out of those.
    pub instructions: Vec<UncheckedInstruction>,
    /// The kernels that were not checked, but whose operations' results were searched for NaNs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub searched: Vec<String>,
    /// The kernels that were not checked.
    pub unchecked: Vec<UncheckedKernel>,
    /// The kernels that used memory whose bounds cannot be known.
    pub unknown_memory: Vec<String>,
}

/// An instruction whose accesses were not checked.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UncheckedInstruction {
    /// Its file and line, or else its function.
    pub place: String,
    /// What it is.
    pub what: String,
}

/// A kernel that was not checked.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UncheckedKernel {
    /// Its name.
    pub kernel: String,
    /// Why not.
    pub reason: String,
}
