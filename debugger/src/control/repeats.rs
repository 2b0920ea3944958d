//! Keeping a hit from being told twice.
//!
//! In a large launch a resume often fails to take a warp past its breakpoint, and the warp traps there again, at times for
//! dozens of resumes. Nothing in its state tells that from a new hit: a loop may change no register, and the replays of a
//! graph have one id. So before the GPU runs, a warp at a probe is marked, and any other is stepped by itself.

use std::collections::HashMap;

use super::probes::stop_of;
use super::{Debugger, Error, Phase, Stop};
use crate::ids::{CodeAddr, Dim3, GridId, LaneId, Register, WarpId};
use crate::image::{Callee, Flow};
use crate::target::live::LiveGpu;
use crate::target::{Gpu, GpuError, Warp};
use crate::threads::Fault;

/// For a probe's register. The probe passes over a negative value, and clears it before each stop.
const TESTED: u32 = 0x8cda_9001;
/// At a plain breakpoint no more warps than this are marked: a full GPU's would double the time of a `continue`.
const MOST_PLAIN: usize = 1024;
/// More warps than this are left to the driver, since a step takes 25 ms.
const MOST_STEPPED: usize = 64;
/// A step can leave its warp where it stood, too.
const TRIES: usize = 4;

/// The warps that have been dealt with at a probe's stop, and have not been seen to move since. Each has its place and
/// the register that was marked.
#[derive(Default)]
pub(super) struct Marks(HashMap<WarpId, ((GridId, Dim3, CodeAddr), u32)>);

impl Marks {
    fn add(&mut self, gpu: &LiveGpu, warp: &Warp, register: u32) {
        if gpu.poke_register(warp.leader_id(), register, TESTED).is_ok() {
            self.0.insert(warp.id, ((warp.grid, warp.block, warp.active_pc()), register));
        }
    }

    /// Forgets those that have moved, for a GPU that has just been suspended.
    pub fn review(&mut self, gpu: &LiveGpu) {
        self.0.retain(|id, (place, register)| {
            let warp = gpu.snapshot().warps.get(id).filter(|warp| (warp.grid, warp.block, warp.active_pc()) == *place);
            let mark = |warp: &Warp| gpu.register(warp.leader_id(), Register::General(*register)).ok();
            warp.and_then(mark) == Some(TESTED)
        });
    }

    pub fn has(&self, warp: WarpId) -> bool {
        self.0.contains_key(&warp)
    }
}

/// Whether a warp's launch has more blocks than its GPU has SMs. No warp of a smaller one has been seen to be left.
fn is_crowded(gpu: &LiveGpu, warp: &Warp) -> bool {
    let device = gpu.devices().iter().find(|device| device.id == warp.id.device);
    gpu.snapshot().grid(warp).zip(device).is_some_and(|(grid, device)| grid.grid_dim.volume() > device.sms.into())
}

/// Whether a warp's next instruction keeps it in the program's own code, with nothing to wait for.
fn can_step(gpu: &dyn Gpu, warp: &Warp) -> bool {
    matches!(
        gpu.flow_at(warp.id.device, warp.active_pc()),
        Some(
            Flow::Next
                | Flow::Yield
                | Flow::Branch(_)
                | Flow::IndirectBranch(_)
                | Flow::Call(Callee::Code(_))
                | Flow::Return
        )
    )
}

/// Takes a thread's warp one instruction on, and gives the stop for a fault that this leads to.
fn step_off(gpu: &mut LiveGpu, thread: LaneId) -> Result<Option<Stop>, GpuError> {
    let pcs = |gpu: &LiveGpu| gpu.snapshot().warps.get(&thread.warp).map(|warp| warp.pcs);
    let before = pcs(gpu);
    for _ in 0..TRIES {
        gpu.step_instruction(thread)?;
        if let Some(fault) = Fault::find(gpu, gpu.snapshot().warps.get(&thread.warp).into_iter()) {
            return Ok(Some(Stop::for_fault(gpu, fault)));
        }
        if pcs(gpu) != before {
            break;
        }
    }
    Ok(None)
}

impl Debugger {
    /// For a GPU that is about to be resumed: sees to it that the warps which have trapped will not count again. Gives the
    /// stop for a fault that one has run into meanwhile.
    pub(super) fn prevent_repeats(&mut self) -> Result<Option<Stop>, Error> {
        // A launch that is run past counts nothing.
        let Some(gpu) = self.target.live().filter(|gpu| !gpu.is_running() && self.passing.is_none()) else {
            return Ok(None);
        };
        let mut others = Vec::new();
        for ((device, pc), warps) in gpu.trapped_sites() {
            let Some(hit) = self.breakpoints.at(device, pc) else { continue };
            let crowded = warps.iter().filter(|warp| is_crowded(gpu, warp));
            let Some((.., register)) = stop_of(gpu, warps[0]) else {
                if can_step(gpu, warps[0]) {
                    others.extend(crowded.map(|warp| warp.leader_id()));
                }
                continue;
            };
            if !hit.ids.iter().all(|id| self.breakpoints.is_plain(*id)) || (1..=MOST_PLAIN).contains(&crowded.count()) {
                let _quick = gpu.expect_many_reads();
                for warp in warps {
                    if !self.arrivals.will_rerun(gpu, warp.id) {
                        self.arrivals.marks.add(gpu, warp, register);
                    }
                }
            }
        }
        let is_due = matches!(self.phase, Phase::Running { .. }) && (1..=MOST_STEPPED).contains(&others.len());
        if !is_due || Fault::find(gpu, gpu.snapshot().warps.values()).is_some() {
            return Ok(None);
        }
        let outcome = others.into_iter().find_map(|thread| step_off(gpu, thread).transpose()).transpose();
        Ok(outcome.inspect_err(|error| tracing::warn!("warps are left to the driver: {error}")).unwrap_or_default())
    }
}
