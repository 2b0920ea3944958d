//! What the lanes of a warp wait for, or where they loop.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use crate::ids::{CodeAddr, DeviceId, ImageAddr, Lane, LaneId, LaneMask};
use crate::image::{Operation, Rendezvous};
use crate::target::{Code, Gpu, GpuThread, Warp};
use crate::threads::{Locator, Position};

/// A loop, as far as it matters for a hang.
#[derive(Clone)]
pub(super) struct Loop {
    /// An instruction in it.
    pub code: Code,
    pub body: RangeInclusive<ImageAddr>,
    pub only_waits: bool,
}

impl Loop {
    pub fn start(&self) -> Option<CodeAddr> {
        self.code.module.address(*self.body.start())
    }
}

/// What some lanes are doing.
#[derive(Clone)]
pub(super) enum Doing {
    /// They wait for their block.
    Barrier,
    /// They wait for these lanes of their warp, which they have asked for by a mask.
    WarpBarrier(LaneMask),
    /// They wait for lanes that took another branch.
    Rejoining,
    Looping(Rc<Loop>),
    /// They can go on, and are in no loop.
    Running,
}

/// Lanes of one warp that are at one instruction.
pub(super) struct Party<'a> {
    pub warp: &'a Warp,
    pub first: GpuThread,
    pub lanes: LaneMask,
    pub position: Rc<Position>,
    pub doing: Doing,
}

/// Sorts lanes into parties. It remembers what it has learnt of each instruction.
pub(super) struct Census<'a> {
    gpu: &'a dyn Gpu,
    locator: Locator<'a>,
    loops: HashMap<(DeviceId, CodeAddr), Option<Rc<Loop>>>,
}

impl<'a> Census<'a> {
    pub fn new(gpu: &'a dyn Gpu) -> Self {
        Self { gpu, locator: Locator::new(gpu), loops: HashMap::new() }
    }

    fn loop_at(&mut self, device: DeviceId, pc: CodeAddr) -> Option<Rc<Loop>> {
        let find = || {
            let code = self.gpu.code_at(device, pc)?;
            let body = code.symbols.loop_at(code.at)?;
            Some(Rc::new(Loop { only_waits: code.symbols.only_waits(&body), code, body }))
        };
        self.loops.entry((device, pc)).or_insert_with(find).clone()
    }

    /// The innermost loop that a lane is in, in any of its calls.
    fn loop_of(&mut self, warp: &Warp, lane: Lane) -> Option<Rc<Loop>> {
        let device = warp.id.device;
        self.loop_at(device, warp.pc(lane)).or_else(|| {
            self.gpu.code_at(device, warp.pc(lane))?.function().filter(|function| !function.is_kernel)?;
            let returns = self.gpu.return_addresses(LaneId { warp: warp.id, lane }).ok()?;
            returns.into_iter().take(64).find_map(|back| self.loop_at(device, back.previous()))
        })
    }

    fn doing(&mut self, warp: &Warp, lane: Lane) -> Doing {
        let (pc, code) = (warp.pc(lane), self.gpu.code_at(warp.id.device, warp.pc(lane)));
        let elsewhere: LaneMask = warp.valid.iter().filter(|other| warp.pc(*other) != pc).collect();
        let here = code.as_ref().filter(|_| elsewhere.count() > 0 && !warp.in_driver.contains(lane));
        let awaited = |mask: u32| Some(LaneMask(mask & elsewhere.0)).filter(|lanes| lanes.count() > 0);
        let waits = match here.and_then(|code| code.symbols.cubin().operation(code.at)).and_then(Operation::rendezvous)
        {
            _ if self.gpu.awaited_barrier(warp, lane).is_some() => Some(Doing::Barrier),
            _ if here.is_some_and(|code| code.symbols.cubin().gathers_for_barrier(code.at)) => Some(Doing::Barrier),
            Some(Rendezvous::Rejoin) => Some(Doing::Rejoining),
            Some(Rendezvous::Lanes(mask)) => awaited(mask).map(Doing::WarpBarrier),
            Some(Rendezvous::LanesIn(register)) => self
                .gpu
                .register(LaneId { warp: warp.id, lane }, register)
                .ok()
                .and_then(awaited)
                .map(Doing::WarpBarrier),
            None => None,
        };
        waits.or_else(|| self.loop_of(warp, lane).map(Doing::Looping)).unwrap_or(Doing::Running)
    }

    /// The parties of every resident warp, as the program numbers its threads.
    pub fn parties(mut self) -> Vec<Party<'a>> {
        let mut warps: Vec<_> = self.gpu.snapshot().warps.values().collect();
        warps.sort_by_key(|warp| warp.order());
        let parts = warps.into_iter().flat_map(|warp| warp.parts().map(move |part| (warp, part)));
        let party = |(warp, (lane, lanes))| Party {
            warp,
            first: self.gpu.snapshot().thread(warp, lane),
            lanes,
            position: self.locator.position(warp, lane),
            doing: self.doing(warp, lane),
        };
        parts.map(party).collect()
    }
}
