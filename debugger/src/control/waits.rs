//! Observing what a live process waits for, and for how long.
//!
//! PyTorch records when each collective began. Any other wait is timed from the first look that finds it. A trap where
//! the waiting call returns, or a kernel's grid id, then tells that one wait from a series of short ones.

use super::inferior::Inferior;
use super::observer::{Observer, recorded};
use super::state::Target;
use super::{Debugger, Inspector};
use crate::backend::GpuThread;
use crate::backend::host::FlightRecorder;
use crate::backend::live::CallWatch;
use crate::diagnose::{Observation, Wait, host_wait, kernel_operation};
use crate::ids::{DeviceId, GridId, HostAddr, HostThreadId};
use crate::launcher::Placement;
use crate::symbols::names;
use crate::threads::CpuFrame;

/// What identifies a wait that PyTorch has no record of.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Waiter {
    /// A call of the main thread's that returns to this address.
    Call(HostAddr),
    Kernel(DeviceId, GridId),
}

/// What is kept from one observation of a program to the next.
#[derive(Default)]
pub(super) struct WaitTracker {
    recorder: FlightRecorder,
    descendants: Observer,
    /// How many of its waits have been seen to end.
    pub ended: u64,
    /// The wait that the last look found, and the program's activity then.
    suspect: Option<(Waiter, Wait, u64)>,
}

impl Inferior {
    fn activity(&self) -> u64 {
        self.image.waits.ended + self.image.agent.as_ref().map_or(0, |agent| agent.records.queued())
    }

    /// For a stopped program: whether a look at its GPU is worth an attach.
    ///
    /// A thread that is in the driver is taken to wait for the kernels. Without one, a kernel in another stream may be
    /// waiting for a later launch, which would never start after an attach. And a rank is then held up on the host, while
    /// the rank that waits for it may need the turn at a GPU that they share.
    fn is_worth_attaching(&self, is_rank: bool) -> bool {
        let is_in_driver = |calls: &CallWatch| !calls.callers(&self.process, &self.layout()).is_empty();
        let has_one_stream = self.image.agent.as_ref().is_none_or(|agent| !agent.records.has_several_streams());
        !self.image.link.is_deferred()
            || has_one_stream && !is_rank
            || self.image.calls.as_ref().is_some_and(is_in_driver)
    }

    fn forget_suspect(&mut self) {
        if let Some((Waiter::Call(back), ..)) = self.image.waits.suspect.take() {
            // It fails only if the program has been killed, which the next event says.
            let _ = self.process.clear_trap(back);
        }
    }

    /// For a thread at a trap: notes the end of the call that is being timed.
    pub(super) fn note_return(&mut self, thread: HostThreadId, at: HostAddr) {
        let is_timed = self.image.waits.suspect.as_ref().is_some_and(|(waiter, ..)| *waiter == Waiter::Call(at));
        if is_timed && thread == self.process.pid() {
            self.image.waits.ended += 1;
            self.forget_suspect();
        }
    }

    /// Starts to time a wait, unless it is the one that is being timed.
    fn time(&mut self, waiter: Waiter, wait: Wait) {
        if self.image.waits.suspect.as_ref().is_none_or(|(known, ..)| *known != waiter) {
            self.forget_suspect();
            let is_armed = if let Waiter::Call(back) = waiter { self.process.set_trap(back).is_ok() } else { true };
            self.image.waits.suspect = is_armed.then(|| (waiter, wait, self.activity()));
        }
    }
}

/// What a suspended GPU is doing.
enum GpuWork {
    Idle,
    /// It runs this kernel, and none of NCCL's.
    Computing(String),
    Communicating(String, Waiter, Wait),
}

impl Inspector<'_> {
    fn gpu_work(&self) -> Option<GpuWork> {
        let gpu = self.gpu().ok()?;
        let mut warps: Vec<_> = gpu.snapshot().warps.values().collect();
        warps.sort_by_key(|warp| warp.order());
        warps.dedup_by_key(|warp| (warp.id.device, warp.grid));
        let mut work = GpuWork::Idle;
        for warp in warps {
            let name = || Some(names::qualified(&gpu.kernel(warp.id.device, warp.grid)?.function()?.name));
            let kernel = name().unwrap_or("a kernel".into());
            if let Some((operation, lane)) = kernel_operation(&kernel).zip(warp.valid.iter().next()) {
                let thread: GpuThread = gpu.snapshot().thread(warp, lane);
                let wait = Wait::seen(operation, self.launch_sites(&thread).into_iter().next().unwrap_or_default());
                return Some(GpuWork::Communicating(kernel, Waiter::Kernel(warp.id.device, warp.grid), wait));
            }
            work = GpuWork::Computing(kernel);
        }
        Some(work)
    }
}

impl Debugger {
    /// What can be read of the program while it runs.
    pub fn progress(&mut self) -> Option<Observation> {
        self.observe_with(Vec::new(), None)
    }

    /// The same with stacks. At a stop that includes the GPU. Otherwise only the host is stopped, for a moment.
    pub fn observe(&mut self) -> Option<Observation> {
        let pid = self.inspect().pid()?;
        let stack = self.inspect().host_stack(pid).ok();
        if let Some(stack) = stack {
            return self.observe_with(stack, self.inspect().gpu_work());
        }
        if self.inspect().is_suspended() {
            return self.progress().map(|seen| Observation { is_stopped: true, ..seen });
        }
        // The thread must not leave its call before the trap on its return is set.
        let is_free = self.phase.is_running_freely();
        let inferior = self.target.inferior().filter(|it| is_free && !it.process.is_paused())?;
        let stack = inferior.process.pause().ok().map(|()| inferior.frames_with_python(&pid.into(), usize::MAX));
        let seen = stack.and_then(|stack| self.observe_with(stack, None));
        // It fails only if the program has been killed, which the next event says.
        let _ = self.target.inferior()?.process.resume();
        seen
    }

    /// Observes a descendant that has not started CUDA, unless a signal has stopped it.
    pub fn observe_child(&mut self, pid: HostThreadId, with_stacks: bool) -> Option<Observation> {
        let inferior = self.target.inferior()?;
        let process = inferior.children.followed(pid).filter(|process| !process.is_suspended())?;
        let observer = &mut inferior.image.waits.descendants;
        if !with_stacks {
            return observer.progress(pid).ok();
        }
        let seen = process.pause().ok().map(|()| observer.stopped(process));
        // It fails only if the child has been killed.
        let _ = process.resume();
        seen
    }

    fn observe_with(&mut self, stack: Vec<CpuFrame>, work: Option<GpuWork>) -> Option<Observation> {
        let Target::Inferior(inferior) = &mut self.target else { return None };
        (!self.phase.has_ended()).then_some(())?;
        let (activity, memory) = (inferior.activity(), inferior.process.memory().clone());
        let collectives = inferior.image.waits.recorder.read(&memory);
        let needs_kernel = collectives.pending.as_ref().is_some_and(|pending| pending.is_on_gpu);
        let seen = recorded(collectives, &memory, (!stack.is_empty()).then_some(&inferior.image.host.symbols));
        // An operation that is queued behind another kernel waits for no rank.
        let is_refuted =
            matches!(work, Some(GpuWork::Computing(_))) || needs_kernel && matches!(work, Some(GpuWork::Idle));
        let is_rank = || seen.rank.or_else(|| Placement::of(inferior.process.pid()).rank).is_some();
        let is_worth_attaching = stack.is_empty() || inferior.is_worth_attaching(is_rank());
        let has_ended = !is_worth_attaching || matches!(work, Some(GpuWork::Idle));
        let has_moved = inferior.image.waits.suspect.as_ref().is_some_and(|(waiter, _, before)| {
            *before != activity || has_ended && matches!(waiter, Waiter::Kernel(..))
        });
        // An exception leaves a call without its return.
        let is_call = matches!(inferior.image.waits.suspect, Some((Waiter::Call(_), ..)));
        if has_moved || is_refuted || is_call && !stack.is_empty() && host_wait(&stack).is_none() {
            inferior.forget_suspect();
        }
        let (kernel, on_gpu) = match work {
            Some(GpuWork::Communicating(kernel, waiter, wait)) => (Some(kernel), Some((waiter, wait))),
            Some(GpuWork::Computing(kernel)) => (Some(kernel), None),
            _ => (None, None),
        };
        let on_host = || host_wait(&stack).map(|(wait, back)| (Waiter::Call(back), wait));
        if let Some((waiter, wait)) = on_host().or(on_gpu).filter(|_| seen.wait.is_none() && !is_refuted) {
            inferior.time(waiter, wait);
        }
        let timed = || inferior.image.waits.suspect.as_ref().map(|(_, wait, _)| wait.clone());
        let wait = seen.wait.clone().filter(|_| !is_refuted).or_else(timed);
        let may_be_on_gpu = is_worth_attaching && (inferior.has_gpu_state() || inferior.image.link.gpu().is_some());
        Some(Observation { activity, may_be_on_gpu, stack, kernel, wait, ..seen })
    }
}
