//! Findings for hung kernels: which threads wait, where, and for which others.

use std::collections::BTreeSet;

use super::finding::instruction;
use super::waiting::{Activity, LaneClassifier, LaneGroup, attribute_to_user_lines};
use super::{Certainty, Finding, FindingKind, phrases};
use crate::backend::Gpu;
use crate::ids::{Dim3, LaneMask};
use crate::symbols::short_name;
use crate::text::{counted, file_name};
use crate::threads::SourcePosition;

/// How many source positions are listed.
const MAX_LISTED: usize = 8;
const SINGLE_SNAPSHOT: &str = "a dump is a single look, and the threads may have been about to go on";

/// Formats a position, without its file if the sentence has already named that.
fn place(position: &SourcePosition, named: Option<&SourcePosition>) -> String {
    match (&position.line, named.and_then(|named| named.line.as_ref())) {
        (Some((path, line)), Some((other, _))) if path == other => format!("line {line}"),
        (Some((path, line)), _) => format!("{}:{line}", file_name(path)),
        (None, _) => position.to_string(),
    }
}

fn count(lane_groups: &[&LaneGroup]) -> u64 {
    lane_groups.iter().map(|lane_group| lane_group.lanes.count()).sum()
}

fn block_count<'a>(lane_groups: impl IntoIterator<Item = &'a LaneGroup<'a>>) -> u64 {
    lane_groups.into_iter().map(|lane_group| lane_group.warp.block).collect::<BTreeSet<_>>().len() as u64
}

/// Partitions the lane groups of one launch into sets that wait only for each other: clusters if any lane is at a
/// cluster barrier, and blocks otherwise.
fn sync_groups<'a, 'b>(
    gpu: &dyn Gpu,
    launch: &'b mut [LaneGroup<'a>],
) -> (&'b [LaneGroup<'a>], Vec<&'b [LaneGroup<'a>]>) {
    let in_clusters = launch.iter().any(|lane_group| matches!(lane_group.activity, Activity::ClusterBarrier));
    let shape = gpu.snapshot().grid(launch[0].warp).filter(|_| in_clusters).map(|grid| grid.cluster_dim);
    let Dim3 { x, y, z } = shape.unwrap_or_default();
    let sync_group = |LaneGroup { warp, .. }: &LaneGroup| Dim3 {
        x: warp.block.x / x.max(1),
        y: warp.block.y / y.max(1),
        z: warp.block.z / z.max(1),
    };
    launch.sort_by_key(sync_group);
    (launch, launch.chunk_by(|a, b| sync_group(a) == sync_group(b)).collect())
}

/// The lane groups that contain the `missing` lanes of `waiter`'s warp.
fn missing_groups<'a>(
    sync_group: &'a [LaneGroup<'a>],
    waiter: &LaneGroup,
    missing: LaneMask,
) -> impl Iterator<Item = &'a LaneGroup<'a>> {
    let warp = waiter.warp.id;
    sync_group.iter().filter(move |other| other.warp.id == warp && other.lanes.0 & missing.0 != 0)
}

/// Groups lane groups by source position, in the order of their first threads.
fn by_position<'a>(lane_groups: impl Iterator<Item = &'a LaneGroup<'a>>) -> Vec<Vec<&'a LaneGroup<'a>>> {
    let has_mask = |lane_group: &LaneGroup| matches!(lane_group.activity, Activity::WarpBarrier(_));
    let mut groups: Vec<Vec<&LaneGroup>> = Vec::new();
    for lane_group in lane_groups {
        match groups
            .iter_mut()
            .find(|group| group[0].position == lane_group.position && has_mask(group[0]) == has_mask(lane_group))
        {
            Some(group) => group.push(lane_group),
            None => groups.push(vec![lane_group]),
        }
    }
    groups
}

/// `127 threads of block 2 wait at the barrier at faults.cu:41`.
fn waiters(gpu: &dyn Gpu, group: &[&LaneGroup], named: Option<&SourcePosition>) -> String {
    let what = match () {
        () if group.iter().any(|lane_group| matches!(lane_group.activity, Activity::ClusterBarrier)) => {
            "at the cluster barrier at"
        }
        () if group.iter().any(|lane_group| matches!(lane_group.activity, Activity::Barrier)) => "at the barrier at",
        () if matches!(group[0].activity, Activity::WarpBarrier(_)) => "at the warp barrier at",
        () => "to rejoin their warp at",
    };
    let block = match block_count(group.iter().copied()) {
        _ if named.is_some() => String::new(),
        1 => format!(" of {}", phrases::block(gpu, &group[0].first)),
        blocks => format!(" of {}", counted(blocks, "block")),
    };
    let total = count(group);
    format!(
        "{}{block} {} {what} {}",
        counted(total, "thread"),
        if total == 1 { "waits" } else { "wait" },
        place(&group[0].position, named)
    )
}

/// The sentence for one block or cluster, and the lane group that it waits for. `all` has the lane groups of the whole
/// launch.
fn explain<'a>(
    gpu: &dyn Gpu,
    sync_group: &'a [LaneGroup<'a>],
    all: &'a [LaneGroup<'a>],
) -> Option<(String, &'a LaneGroup<'a>)> {
    let loops = |lane_group: &&LaneGroup| matches!(lane_group.activity, Activity::Looping(_));
    let mut waiting = by_position(
        sync_group.iter().filter(|lane_group| !loops(lane_group) && !matches!(lane_group.activity, Activity::Running)),
    );
    waiting
        .sort_by_key(|group| (!matches!(group[0].activity, Activity::WarpBarrier(_)), std::cmp::Reverse(count(group))));
    let (looping, named): (Vec<_>, _) =
        (sync_group.iter().filter(loops).collect(), waiting.first().map(|group| &*group[0].position));
    let awaited = |lane_groups: &[&LaneGroup], verb: [&str; 2], what: &str| {
        let (total, at) = (count(lane_groups), place(&lane_groups[0].position, named));
        let who = match block_count(sync_group) {
            1 => phrases::thread(gpu, &lane_groups[0].first) + &phrases::others(total),
            _ => phrases::thread_set(gpu, &lane_groups[0].first, total),
        };
        format!("{who}, which {} {what} {at}", verb[usize::from(total > 1)])
    };
    match (&waiting[..], &looping[..]) {
        ([], [first, ..]) => {
            let same = |lane_group: &&LaneGroup| matches!((&lane_group.activity, &first.activity), (Activity::Looping(a), Activity::Looping(b)) if a.start() == b.start());
            let total = count(&all.iter().filter(same).collect::<Vec<_>>());
            let waits = matches!(&first.activity, Activity::Looping(around) if around.is_spin_loop);
            let why = if waits { "waiting for memory that no running thread changes" } else { "with nothing changing" };
            let verb = if total == 1 { "is" } else { "are" };
            Some((
                format!(
                    "{} {verb} looping at {}, {why}",
                    phrases::thread_set(gpu, &first.first, total),
                    place(&first.position, None)
                ),
                first,
            ))
        }
        ([most, ..], [first, ..]) => Some((
            format!("{} for {}", waiters(gpu, most, None), awaited(&looping, ["is", "are"], "looping at")),
            first,
        )),
        ([first, ..], []) if let Activity::WarpBarrier(missing) = first[0].activity => {
            let absent: Vec<_> = missing_groups(sync_group, first[0], missing).collect();
            let what = match absent.first()?.activity {
                Activity::Barrier => "at the block's barrier at",
                Activity::ClusterBarrier => "at the cluster barrier at",
                _ => "at",
            };
            let text = format!(
                "{} for {}. Its mask names lanes that do not come",
                waiters(gpu, first, None),
                awaited(&absent, ["waits", "wait"], what)
            );
            Some((text, absent[0]))
        }
        ([most, other, ..], []) => {
            Some((format!("{}, while {}", waiters(gpu, most, None), waiters(gpu, other, named)), other[0]))
        }
        ([only], []) => Some((format!("{} for threads that do not come", waiters(gpu, only, None)), only[0])),
        ([], []) => None,
    }
}

/// Whether a single snapshot is enough to suspect that a block or a cluster is deadlocked.
fn appears_deadlocked(sync_group: &[LaneGroup]) -> bool {
    let is_deadlock = |lane_group: &LaneGroup| match lane_group.activity {
        // Two warp barriers with the same mask satisfy each other, even at different instructions.
        Activity::WarpBarrier(missing) => missing_groups(sync_group, lane_group, missing)
            .any(|other| matches!(other.activity, Activity::Barrier | Activity::ClusterBarrier | Activity::Rejoining)),
        Activity::Barrier => sync_group.iter().any(|other| {
            other.warp.block == lane_group.warp.block && matches!(other.activity, Activity::ClusterBarrier)
        }),
        _ => false,
    };
    let can_move = |lane_group: &LaneGroup| match &lane_group.activity {
        Activity::Looping(around) => !around.is_spin_loop,
        activity => matches!(activity, Activity::Running),
    };
    !sync_group.iter().any(can_move)
        && sync_group
            .iter()
            .any(|lane_group| matches!(lane_group.activity, Activity::Looping(_)) || is_deadlock(lane_group))
}

/// A finding for each hung launch. `is_sure` says that a [`ProgressSample`](super::ProgressSample) has shown that none
/// makes progress.
pub(crate) fn hangs(gpu: &dyn Gpu, is_sure: bool) -> Vec<Finding> {
    let mut lane_groups = LaneClassifier::new(gpu).lane_groups();
    attribute_to_user_lines(gpu, &mut lane_groups);
    let launches = lane_groups.chunk_by_mut(|a, b| (a.warp.id.device, a.warp.grid) == (b.warp.id.device, b.warp.grid));
    let finding = |launch: &mut [LaneGroup]| {
        let (launch, sync_groups) = sync_groups(gpu, launch);
        if !is_sure && !sync_groups.iter().all(|sync_group| appears_deadlocked(sync_group)) {
            return None;
        }
        // If most blocks wait in the same way, such as for the whole grid, they are waiting for the one that differs.
        let shape = |sync_group: &[LaneGroup]| {
            by_position(sync_group.iter())
                .iter()
                .map(|group| (group[0].position.clone(), count(group)))
                .collect::<Vec<_>>()
        };
        let shapes: Vec<_> = sync_groups.iter().map(|sync_group| shape(sync_group)).collect();
        let odd = (0..sync_groups.len())
            .min_by_key(|index| shapes.iter().filter(|other| **other == shapes[*index]).count())?;
        let (sentence, lane_group) = explain(gpu, sync_groups[odd], launch)?;
        let mut finding = Finding {
            lanes: lane_group.lanes,
            certainty: if is_sure { Certainty::Exact } else { Certainty::Likely(SINGLE_SNAPSHOT.into()) },
            instruction: Some(instruction(
                gpu,
                lane_group.warp.id.device,
                lane_group.warp.pc(lane_group.first.lane.lane),
            )),
            ..Finding::about(gpu, FindingKind::Hang, lane_group.first)
        };
        finding.summary =
            format!("Hang in {}: {sentence}", short_name(finding.kernel.as_deref().unwrap_or("a kernel")));
        let groups = by_position(launch.iter());
        if groups.len() > 2 || groups.len() > 1 && sync_groups.len() > 1 {
            let each = groups
                .iter()
                .take(MAX_LISTED)
                .map(|group| format!("{} at {}", counted(count(group), "thread"), place(&group[0].position, None)));
            finding.notes.push(format!(
                "In {} there are {}.",
                counted(block_count(launch), "block"),
                each.collect::<Vec<_>>().join(", ")
            ));
        }
        Some(finding)
    };
    launches.filter_map(finding).collect()
}
