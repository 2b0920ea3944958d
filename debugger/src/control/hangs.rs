//! Telling a launch that is stuck from one that is slow, in a live program.

use std::time::{Duration, Instant};

use super::{Debugger, Error};
use crate::backend::live::LiveGpu;
use crate::backend::{GpuError, GpuThread};
use crate::diagnose::{self, Finding, ProgressSample};

/// How long the program runs between the two samples of a hang check.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

impl Debugger {
    /// For a program that has just been paused: the launches that are stuck. It runs for a moment to tell them from
    /// slow ones. None if it has stopped for another reason meanwhile.
    pub(super) fn find_hangs(&mut self) -> Result<Option<Vec<Finding>>, Error> {
        let is_free = self.phase.is_running_freely() && !self.hits.pending.is_evaluating();
        let Some(sample) = self.target.gpu().filter(|_| is_free).and_then(ProgressSample::take) else {
            return Ok(Some(Vec::new()));
        };
        self.resume_gpu()?;
        let began = Instant::now();
        while let Some((inferior, left)) = self.target.inferior().zip(SAMPLE_INTERVAL.checked_sub(began.elapsed())) {
            inferior.process.run_for(left.max(Duration::from_millis(1)))?;
        }
        self.target.inferior().map(|inferior| inferior.process.pause()).transpose()?;
        if self.suspend_and_inspect()? {
            return Ok(None);
        }
        let Some(gpu) =
            self.target.live().filter(|gpu| !self.hits.pending.is_evaluating() && sample.has_same_places(&**gpu))
        else {
            return Ok(Some(Vec::new()));
        };
        let run_to = |gpu: &mut LiveGpu, thread: &GpuThread, pc| gpu.run_warps(&[thread.lane.warp], pc).map(drop);
        let is_stuck = sample.has_same_states::<_, GpuError>(gpu, run_to)?;
        let mut hangs = if is_stuck { diagnose::hangs(gpu, true) } else { Vec::new() };
        // NCCL's kernels wait for other ranks in every healthy job, so only the length of the wait can tell.
        hangs.retain(|hang| hang.kernel.as_deref().and_then(diagnose::kernel_operation).is_none());
        Ok(Some(hangs))
    }

    /// Detaches the Debugger API from a running program that a pause has attached it to, since it slows each launch down.
    pub fn end_look(&mut self) {
        let detached = if self.phase.is_running_freely() { self.detach_for_now(None) } else { Ok(()) };
        self.recover(detached);
    }
}
