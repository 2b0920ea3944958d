//! The findings for a divergent barrier and for a wrong mask.

use cudap_checks::{Divergence, MaskFault, WrongMask};

use super::{Explanation, source};
use crate::backend::{Gpu, GpuThread};
use crate::diagnose::{CallSite, Finding, FindingKind, phrases};
use crate::ids::LaneMask;

/// `what` follows the threads in the summary.
fn finding(gpu: &dyn Gpu, thread: GpuThread, lanes: LaneMask, [title, what, cure]: [&str; 3]) -> Explanation {
    let mut finding = Finding::stopped(gpu, FindingKind::BarrierDivergence, thread, lanes);
    let place = finding.place().map(|place| format!(" in {place}")).unwrap_or_default();
    finding.summary = format!("{title}{place}: {} {what}", phrases::thread_set(gpu, &thread, lanes.count()));
    finding.notes.push(cure.into());
    Explanation::Finding(finding.into())
}

pub(super) fn explain_barrier(
    gpu: &dyn Gpu,
    thread: GpuThread,
    lanes: LaneMask,
    divergence: &Divergence,
) -> Explanation {
    let [own, other] = [&divergence.place, &divergence.other].map(|place| CallSite::place(&source(place)));
    let verb = if lanes.count() == 1 { "is" } else { "are" };
    let what = format!("{verb} at the barrier at {own}, while other threads of the block are at the one at {other}");
    let cure = "All threads of a block that have not exited must reach the same barrier. Move it out of the branch or the loop in which they differ.";
    finding(gpu, thread, lanes, ["Divergent barrier", &what, cure])
}

pub(super) fn explain_mask(gpu: &dyn Gpu, thread: GpuThread, lanes: LaneMask, wrong: &WrongMask) -> Explanation {
    let WrongMask { operation, mask, fault } = wrong;
    let others =
        |others: u32, [one, several]: [&str; 2]| match (others.count_ones(), phrases::lane_runs(LaneMask(others))) {
            (1, lane) => format!("but lane {lane} {one}"),
            (_, lanes) => format!("but lanes {lanes} {several}"),
        };
    let (why, cure) = match *fault {
        MaskFault::LacksOwnLane => {
            (format!("which leaves out lane {}", thread.lane.lane.0), "A mask must have each lane that gives it.")
        }
        MaskFault::Disagrees(lanes) => {
            (others(lanes, ["gives another", "give another"]), "All lanes of a mask must give that same mask.")
        }
        MaskFault::AtBarrier(lanes) => (
            others(lanes, ["waits at a barrier of the block", "wait at a barrier of the block"]),
            "All lanes of a mask must come, unless they have exited. Take the mask from a `__ballot_sync` before the branch.",
        ),
    };
    let verb = if lanes.count() == 1 { "gives" } else { "give" };
    finding(gpu, thread, lanes, ["Wrong mask", &format!("{verb} `{operation}` the mask {mask:#010x}, {why}"), cure])
}
