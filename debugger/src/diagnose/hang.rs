//! Findings for kernels that cannot end: who waits where, and for whom.

use super::finding::instruction;
use super::waiting::{Census, Doing, Party};
use super::{Certainty, Finding, words};
use crate::ids::LaneMask;
use crate::target::Gpu;
use crate::text::{counted, file_name};
use crate::threads::Position;

/// How many places are listed.
const LISTED: usize = 8;
const ONE_LOOK: &str = "a dump is a single look, and the threads may have been about to go on";

/// A place, with its file left out if the sentence has named that already.
fn place(position: &Position, named: Option<&Position>) -> String {
    match (&position.line, named.and_then(|named| named.line.as_ref())) {
        (Some((path, line)), Some((other, _))) if path == other => format!("line {line}"),
        (Some((path, line)), _) => format!("{}:{line}", file_name(path)),
        (None, _) => words::shortened(&position.to_string(), 100),
    }
}

fn count(parties: &[&Party]) -> u64 {
    parties.iter().map(|party| party.lanes.count()).sum()
}

/// The parties that have the `missing` lanes of `waiter`'s warp.
fn absentees<'a>(block: &'a [Party<'a>], waiter: &Party, missing: LaneMask) -> impl Iterator<Item = &'a Party<'a>> {
    let warp = waiter.warp.id;
    block.iter().filter(move |other| other.warp.id == warp && other.lanes.0 & missing.0 != 0)
}

/// The parties by their position, in the order of their first threads.
fn by_position<'a>(parties: impl Iterator<Item = &'a Party<'a>>) -> Vec<Vec<&'a Party<'a>>> {
    let has_mask = |party: &Party| matches!(party.doing, Doing::WarpBarrier(_));
    let mut groups: Vec<Vec<&Party>> = Vec::new();
    for party in parties {
        match groups
            .iter_mut()
            .find(|group| group[0].position == party.position && has_mask(group[0]) == has_mask(party))
        {
            Some(group) => group.push(party),
            None => groups.push(vec![party]),
        }
    }
    groups
}

/// `127 threads of block 2 wait at the barrier at faults.cu:41`.
fn waiters(gpu: &dyn Gpu, group: &[&Party], named: Option<&Position>) -> String {
    let what = match () {
        () if group.iter().any(|party| matches!(party.doing, Doing::Barrier)) => "at the barrier at",
        () if matches!(group[0].doing, Doing::WarpBarrier(_)) => "at the warp barrier at",
        () => "to rejoin their warp at",
    };
    let (total, block) = (
        count(group),
        if named.is_none() { format!(" of {}", words::block(gpu, &group[0].first)) } else { String::new() },
    );
    format!(
        "{}{block} {} {what} {}",
        counted(total, "thread"),
        if total == 1 { "waits" } else { "wait" },
        place(&group[0].position, named)
    )
}

/// The sentence for one block, and the party that it is stuck on. `all` are the parties of its launch.
fn explain<'a>(gpu: &dyn Gpu, block: &'a [Party<'a>], all: &'a [Party<'a>]) -> Option<(String, &'a Party<'a>)> {
    let loops = |party: &&Party| matches!(party.doing, Doing::Looping(_));
    let mut waiting = by_position(block.iter().filter(|party| !loops(party) && !matches!(party.doing, Doing::Running)));
    waiting.sort_by_key(|group| (!matches!(group[0].doing, Doing::WarpBarrier(_)), std::cmp::Reverse(count(group))));
    let (looping, named): (Vec<_>, _) =
        (block.iter().filter(loops).collect(), waiting.first().map(|group| &*group[0].position));
    let awaited = |parties: &[&Party], verb: [&str; 2], what: &str| {
        let (total, at) = (count(parties), place(&parties[0].position, named));
        let others = words::others(total);
        format!("{}{others}, which {} {what} {at}", words::thread(gpu, &parties[0].first), verb[usize::from(total > 1)])
    };
    match (&waiting[..], &looping[..]) {
        ([], [first, ..]) => {
            let same = |party: &&Party| matches!((&party.doing, &first.doing), (Doing::Looping(a), Doing::Looping(b)) if a.start() == b.start());
            let total = count(&all.iter().filter(same).collect::<Vec<_>>());
            let waits = matches!(&first.doing, Doing::Looping(around) if around.only_waits);
            let why = if waits { "waiting for memory that no running thread changes" } else { "with nothing changing" };
            let verb = if total == 1 { "is" } else { "are" };
            Some((
                format!(
                    "{} {verb} looping at {}, {why}",
                    words::crowd(gpu, &first.first, total),
                    place(&first.position, None)
                ),
                first,
            ))
        }
        ([most, ..], [first, ..]) => Some((
            format!("{} for {}", waiters(gpu, most, None), awaited(&looping, ["is", "are"], "looping at")),
            first,
        )),
        ([first, ..], []) if let Doing::WarpBarrier(missing) = first[0].doing => {
            let absent: Vec<_> = absentees(block, first[0], missing).collect();
            let what = if matches!(absent.first()?.doing, Doing::Barrier) { "at the block's barrier at" } else { "at" };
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

/// Whether one look is enough to suspect that a block is stuck.
fn seems_stuck(block: &[Party]) -> bool {
    let is_deadlock = |party: &Party| {
        let Doing::WarpBarrier(missing) = party.doing else { return false };
        // Two warp barriers with one mask meet, wherever they are.
        absentees(block, party, missing).any(|other| matches!(other.doing, Doing::Barrier | Doing::Rejoining))
    };
    let can_move = |party: &Party| match &party.doing {
        Doing::Looping(around) => !around.only_waits,
        doing => matches!(doing, Doing::Running),
    };
    !block.iter().any(can_move)
        && block.iter().any(|party| matches!(party.doing, Doing::Looping(_)) || is_deadlock(party))
}

/// A finding for each launch that is stuck. `is_sure` says that two [looks](super::Look) have shown that all are.
pub fn hangs(gpu: &dyn Gpu, is_sure: bool) -> Vec<Finding> {
    let parties = Census::new(gpu).parties();
    let launches = parties.chunk_by(|a, b| (a.warp.id.device, a.warp.grid) == (b.warp.id.device, b.warp.grid));
    let finding = |launch: &[Party]| {
        let blocks: Vec<_> = launch.chunk_by(|a, b| a.warp.block == b.warp.block).collect();
        if !is_sure && !blocks.iter().all(|block| seems_stuck(block)) {
            return None;
        }
        // Where most blocks wait in one way, as for the whole grid, the odd one is the one that they wait for.
        let shape = |block: &[Party]| {
            by_position(block.iter()).iter().map(|group| (group[0].position.clone(), count(group))).collect::<Vec<_>>()
        };
        let shapes: Vec<_> = blocks.iter().map(|block| shape(block)).collect();
        let odd =
            (0..blocks.len()).min_by_key(|index| shapes.iter().filter(|other| **other == shapes[*index]).count())?;
        let (sentence, party) = explain(gpu, blocks[odd], launch)?;
        let mut finding = Finding {
            lanes: party.lanes,
            certainty: if is_sure { Certainty::Exact } else { Certainty::Likely(ONE_LOOK.into()) },
            instruction: Some(instruction(gpu, party.warp.id.device, party.warp.pc(party.first.lane.lane))),
            ..Finding::about(gpu, "hang", party.first)
        };
        finding.summary =
            format!("Hang in {}: {sentence}", words::shortened(finding.kernel.as_deref().unwrap_or("a kernel"), 100));
        let groups = by_position(launch.iter());
        if groups.len() > 2 || groups.len() > 1 && blocks.len() > 1 {
            let each = groups
                .iter()
                .take(LISTED)
                .map(|group| format!("{} at {}", counted(count(group), "thread"), place(&group[0].position, None)));
            finding.notes.push(format!(
                "In {} there are {}.",
                counted(blocks.len() as u64, "block"),
                each.collect::<Vec<_>>().join(", ")
            ));
        }
        Some(finding)
    };
    launches.filter_map(finding).collect()
}
