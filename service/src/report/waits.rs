//! What ranks wait for, as a report stores it.

use std::collections::BTreeMap;

use cudap_debugger::launcher::RankRanges;
use cudap_debugger::symbols::libraries::CUDA;
use serde::{Deserialize, Serialize};

use super::finding::FrameRecord;

/// Where one process was at one time. A hang in a collective is concluded from those of all ranks.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObservationRecord {
    /// The summary of a hang of its own kernels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hang: Option<String>,
    /// The name of its machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// How many ranks its job has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_size: Option<u32>,
    /// A kernel that was running, if the GPU was looked at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// Its process id.
    pub process: i32,
    /// Its rank.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// The number of the last collective that it had begun in each of PyTorch's groups.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reached: BTreeMap<String, u64>,
    /// How often torchrun had restarted it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarts: Option<u32>,
    /// The frames of its main thread, as in a snapshot.
    pub stack: Vec<FrameRecord>,
    /// Whether a signal had stopped it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
    /// When that was, in milliseconds since 1970.
    pub time_ms: u64,
    /// What it was waiting in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<WaitRecord>,
}

impl ObservationRecord {
    /// Its wait, if that had lasted long enough to count as a hang.
    pub(crate) fn overdue(&self) -> Option<&WaitRecord> {
        self.wait.as_ref().filter(|wait| wait.overdue)
    }

    /// How long it had been waiting, in milliseconds.
    pub(crate) fn waited_ms(&self) -> u64 {
        self.wait.as_ref().map_or(0, |wait| self.time_ms.saturating_sub(wait.since_ms))
    }

    /// Whether its main thread was in a call that waits for other ranks, and that PyTorch has no record of.
    pub(crate) fn waits_on_host(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.group.is_none())
            && self.kernel.is_none()
            && self.cuda_call().is_none()
    }

    /// Whether PyTorch's record had a send or a receive of its as open.
    pub(crate) fn has_transfer(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.group.is_some() && wait.sequence.is_none())
    }

    /// The function of CUDA's that its main thread was in.
    pub(crate) fn cuda_call(&self) -> Option<&str> {
        self.stack.first().filter(|frame| frame.library.as_deref() == Some(CUDA)).map(|frame| &*frame.function)
    }
}

/// A collective, a send or a receive that has not ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitRecord {
    /// The stack that began it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub call: Vec<FrameRecord>,
    /// PyTorch's backend and process group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The ranks that take part, if they are known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: RankRanges,
    /// Its name.
    pub operation: String,
    /// Whether it had lasted long enough to count as a hang.
    pub overdue: bool,
    /// Its number in that group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence: Option<u64>,
    /// When it began, or with no group when it was first seen, in milliseconds since 1970.
    pub since_ms: u64,
    /// The text of the user's line that began it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

/// The collective of a hang.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CollectiveRecord {
    /// Whether the wait may have begun earlier than it was seen to.
    pub at_least: bool,
    /// PyTorch's backend and process group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The ranks that are waited for, by their place.
    pub missing: Vec<MissingRecord>,
    /// Its name.
    pub operation: String,
    /// Its number in that group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence: Option<u64>,
    /// The ranks that take part and were not looked at.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unseen: RankRanges,
    /// The longest wait, in milliseconds.
    pub waited_ms: u64,
    /// The ranks that wait in it.
    pub waiting: RankRanges,
}

/// Ranks that are waited for, and are at one place.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MissingRecord {
    /// A kernel that they were running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// Which they are.
    pub ranks: RankRanges,
    /// The frames of their main threads.
    pub stack: Vec<FrameRecord>,
}
