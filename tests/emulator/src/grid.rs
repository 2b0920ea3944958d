//! The scheduler, which gives turns to the warps of the resident blocks, and starts blocks in order as others end.

use cudap_ptx::interpreter::{self, Block, ErrorKind};

use crate::error::Error;
use crate::machine::{Launch, MAX_THREADS, RESIDENT_BLOCKS};
use crate::{services, settings};

/// The most instructions of a turn, if turns are taken in order.
const LONG_TURN: u64 = 1 << 16;
/// A random turn has up to 2 to the power of this. Most are short, and some let one warp get far ahead.
const RANDOM_TURN_BITS: u64 = 10;
const TURNS_PER_SPLIT: u64 = 8;

/// Seeded numbers.
pub struct Random(pub u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}

/// Why a launch has ended early.
pub struct Failure {
    pub error: Error,
    pub text: String,
}

impl From<interpreter::Error> for Failure {
    fn from(error: interpreter::Error) -> Self {
        let is_access = matches!(error.kind, ErrorKind::Read(_) | ErrorKind::Write(_));
        Self { error: if is_access { Error::IllegalAddress } else { Error::LaunchFailure }, text: error.to_string() }
    }
}

struct Resident<'a> {
    slot: usize,
    block: Block<'a>,
    /// The warp that is next in order.
    next: usize,
}

/// Runs all blocks of a launch. With no `random`, turns are taken in order.
pub fn run<'a>(launch: &mut Launch<'a>, mut random: Option<&mut Random>) -> Result<(), Failure> {
    let (program, kernel, threads) = (&launch.module.program, launch.kernel, launch.shape.block.count());
    let max_steps = settings::number(settings::MAX_STEPS).unwrap_or(50_000_000);
    let splits = settings::number(settings::SPLIT_WARPS) == Some(1);
    let (mut waiting, size) = (0..launch.shape.clusters().count(), launch.shape.cluster().count() as usize);
    // The next cluster is given a group of slots.
    let mut start = |launch: &mut Launch, all: &mut Vec<Resident<'a>>, group: usize| {
        let Some(cluster) = waiting.next() else { return Ok(()) };
        (group * size..(group + 1) * size).try_for_each(|slot| {
            launch.start_block(slot, cluster);
            Block::new(program, kernel, threads as u32, max_steps)
                .map(|block| all.push(Resident { slot, block, next: 0 }))
        })
    };
    let (mut all, mut next) = (Vec::new(), 0);
    (0..RESIDENT_BLOCKS as usize / size).try_for_each(|group| start(launch, &mut all, group))?;
    while !all.is_empty() {
        let (index, warp, steps) = match &mut random {
            None => (next % all.len(), all[next % all.len()].next, LONG_TURN),
            Some(random) => {
                let most = 2 << random.below(RANDOM_TURN_BITS);
                let (index, warp) = (random.below(all.len() as u64), random.below(MAX_THREADS.pow(2)));
                (index as usize, warp as usize, 1 + random.below(most))
            }
        };
        let slot = all[index].slot;
        let mut others = all.iter().filter(|other| other.slot / size == slot / size && other.slot != slot);
        let Some(warp) = all[index].block.ready_warp(warp)? else {
            if others.next().is_none() {
                start(launch, &mut all, slot / size)?;
            }
            all.remove(index);
            continue;
        };
        all[index].block.phase_of_others = others.map(|other| other.block.cluster_phase()).min().unwrap_or(u32::MAX);
        let own = &mut all[index];
        launch.slot = slot;
        if let Some(random) = random.as_mut().filter(|_| splits)
            && random.below(TURNS_PER_SPLIT) == 0
        {
            own.block.hold_back(warp, (random.below(1 << 16) << 16 | random.below(1 << 16)) as u32);
        }
        match own.block.take_turn(launch, warp, steps)? {
            Some(event) => services::serve(launch, &mut own.block, &event)?,
            None => {
                // The next block's turn comes when this one has gone round.
                own.next = warp + 1;
                let has_gone_round = own.block.ready_warp(own.next)?.is_some_and(|following| following <= warp);
                next = index + usize::from(has_gone_round);
            }
        }
    }
    Ok(())
}
