//! Turning what is seen of a process into a record, and deciding whether its wait has lasted too long.

use std::path::Path;
use std::time::{Duration, SystemTime};

use cudap_debugger::backend::host::own_call;
use cudap_debugger::diagnose::{Finding, Observation, Wait};
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::launcher::{Placement, host_name, milliseconds, ranges};

use super::monitor::host_snapshot;
use crate::report::{ObservationRecord, WaitRecord, frames};

/// Unless the user has given a time, a wait is overdue once it is this many times as long as the job has ever taken from
/// one collective to the next, within these bounds.
const GAP_FACTOR: u32 = 2;
const PATIENCE: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(30)];
/// How many frames of a call are kept.
const MAX_FRAMES: usize = 64;

/// How long a wait may last. `limit` is the time of `--stall`.
pub(super) fn patience(limit: Option<Duration>, longest_gap: Duration) -> Duration {
    limit.unwrap_or(longest_gap.saturating_mul(GAP_FACTOR).clamp(PATIENCE[0], PATIENCE[1]))
}

fn wait_record(wait: &Wait, limit: Option<Duration>) -> WaitRecord {
    let limit = patience(limit, wait.longest_gap);
    let call = Finding { stack: wait.call.clone(), library_calls: own_call(&wait.call), ..Finding::default() };
    WaitRecord {
        call: frames(&wait.call[..wait.call.len().min(MAX_FRAMES)]),
        group: wait.group.clone(),
        members: ranges(std::collections::BTreeSet::from_iter(wait.members.iter().copied())),
        operation: wait.operation.clone(),
        overdue: wait.since.elapsed().is_ok_and(|waited| waited >= limit),
        sequence: wait.sequence,
        since_ms: milliseconds(wait.since),
        source: call.source_text(&Path::to_path_buf),
    }
}

/// The record of what has just been `seen` of a process. `limit` is the time of `--stall`.
pub(super) fn record(pid: HostThreadId, seen: &Observation, limit: Option<Duration>) -> ObservationRecord {
    let (Placement { rank, size, restarts, .. }, wait) =
        (Placement::of(pid), seen.wait.as_ref().filter(|_| !seen.is_stopped).map(|wait| wait_record(wait, limit)));
    ObservationRecord {
        hang: None,
        host: host_name(),
        job_size: size,
        kernel: seen.kernel.clone(),
        process: pid.0,
        rank: seen.rank.or(rank),
        reached: seen.reached.clone(),
        restarts,
        stack: host_snapshot(&seen.stack).stack,
        stopped: seen.is_stopped,
        time_ms: milliseconds(SystemTime::now()),
        wait,
    }
}
