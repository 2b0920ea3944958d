//! Telling a warp that a resume has left on its breakpoint from one that has come round a loop.
//!
//! In a large launch the driver often fails to take a warp past its breakpoint, and the warp traps there again. Its place
//! does not tell that from a new hit, so each is given a mark before the GPU runs.

use std::collections::BTreeMap;

use super::probes::stop_of;
use crate::ids::{CodeAddr, Dim3, GridId, LaneMask, Register, WarpId};
use crate::image::Flow;
use crate::target::live::LiveGpu;
use crate::target::{Bank, Gpu, GpuError, Warp};

/// For a probe's register. The probe passes over a negative value, and clears it before each stop.
const TESTED: u32 = 0x8cda_9001;
/// A warp can be left for dozens of runs, and a loop may change no register. So one whose registers have outlasted so
/// many is stepped by itself, which settles it either way. That takes 25 ms, and so is done for a few at a time.
const PATIENCE: u32 = 2;
const MOST_STEPS: usize = 8;
/// After so many runs, the equal registers of a warp that has not been stepped are put down to a loop.
const MOST_RUNS: u32 = 8;

/// What a warp will lose if it moves.
#[derive(PartialEq)]
enum Sign {
    /// [`TESTED`], in the register of the probe that it stands in. This is proof.
    InProbe,
    /// The general and uniform registers of its first lane.
    Registers([Vec<u32>; 2]),
}

struct Mark {
    place: (GridId, Dim3, CodeAddr, LaneMask),
    sign: Sign,
    /// How many runs it has outlasted.
    runs: u32,
}

/// The warps whose hit has been dealt with, and that have not been seen to move since.
#[derive(Default)]
pub(super) struct Marks(BTreeMap<WarpId, Mark>);

fn place(warp: &Warp) -> (GridId, Dim3, CodeAddr, LaneMask) {
    (warp.grid, warp.block, warp.active_pc(), warp.active)
}

fn registers(gpu: &LiveGpu, warp: &Warp) -> Option<Sign> {
    let read = |bank| gpu.registers(warp.leader_id(), bank).ok();
    Some(Sign::Registers([read(Bank::General)?, read(Bank::Uniform)?]))
}

/// Whether a warp's launch has more blocks than its GPU has SMs. No warp of a smaller one was ever seen to be left.
pub(super) fn is_crowded(gpu: &LiveGpu, warp: &Warp) -> bool {
    let device = gpu.devices().iter().find(|device| device.id == warp.id.device);
    gpu.snapshot().grid(warp).zip(device).is_some_and(|(grid, device)| grid.grid_dim.volume() > device.sms.into())
}

fn can_step(gpu: &LiveGpu, warp: &Warp) -> bool {
    let flow = (gpu as &dyn Gpu).flow_at(warp.id.device, warp.active_pc());
    gpu.has_trapped(warp.id) && matches!(flow, Some(Flow::Next | Flow::Branch(_) | Flow::Yield))
}

impl Mark {
    fn is_on(&self, gpu: &LiveGpu, warp: &Warp) -> bool {
        let in_probe = || gpu.register(warp.leader_id(), Register::General(stop_of(gpu, warp)?.2)).ok();
        self.place == place(warp)
            && match &self.sign {
                Sign::InProbe => in_probe() == Some(TESTED),
                sign => self.runs <= MOST_RUNS && registers(gpu, warp).as_ref() == Some(sign),
            }
    }
}

impl Marks {
    /// Marks a warp that has trapped, for a GPU that is about to be resumed.
    pub fn add(&mut self, gpu: &LiveGpu, warp: &Warp) {
        let runs = self.0.remove(&warp.id).map_or(0, |mark| mark.runs);
        let sign = match stop_of(gpu, warp) {
            Some((.., register)) => gpu.poke_register(warp.leader_id(), register, TESTED).ok().map(|()| Sign::InProbe),
            None => is_crowded(gpu, warp).then(|| registers(gpu, warp)).flatten(),
        };
        self.0.extend(sign.map(|sign| (warp.id, Mark { place: place(warp), sign, runs })));
    }

    /// Forgets those that have moved, for a GPU that has just been suspended.
    pub fn review(&mut self, gpu: &mut LiveGpu) -> Result<(), GpuError> {
        let _quick = self.0.keys().next().and_then(|_| gpu.expect_many_reads());
        self.0.retain(|id, mark| {
            mark.runs = mark.runs.saturating_add(1);
            gpu.snapshot().warps.get(id).is_some_and(|warp| mark.is_on(gpu, warp))
        });
        let stuck = self.0.iter().filter(|(_, mark)| mark.sign != Sign::InProbe && mark.runs >= PATIENCE);
        let stuck = stuck.map(|(id, _)| &gpu.snapshot().warps[id]).filter(|warp| can_step(gpu, warp));
        let stuck: Vec<_> = stuck.take(MOST_STEPS).map(Warp::leader_id).collect();
        for thread in stuck {
            tracing::debug!("stepping {:?}, which may have been left on its breakpoint", thread.warp);
            gpu.step_instruction(thread)?;
            let now = gpu.snapshot().warps.get(&thread.warp).map(place);
            self.0.retain(|id, mark| *id != thread.warp || now == Some(mark.place));
        }
        Ok(())
    }

    pub fn has(&self, warp: WarpId) -> bool {
        self.0.contains_key(&warp)
    }
}
