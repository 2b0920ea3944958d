//! Observing processes that are not being debugged.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};

use crate::backend::host::{
    AttachError, Collectives, FlightRecorder, HostError, HostEvent, HostSymbols, Memory, Process, Python, StartMode,
    is_stopped,
};
use crate::backend::{HostView, Locks};
use crate::diagnose::{CallSite, Observation, Wait, host_wait};
use crate::ids::{HostAddr, HostThreadId};
use crate::symbols::libraries::CUDA;
use crate::task::Task;
use crate::threads::{CpuFrame, cpu_frames};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The frames of the main thread of a stopped process that is not being debugged.
fn main_frames(process: &Process, symbols: &HostSymbols) -> Vec<CpuFrame> {
    let (memory, thread) = (process.memory(), process.pid());
    let layout = symbols.layout(memory);
    let view = HostView { process, thread, gpu: None, heap: None, modules: &layout };
    let python = Python::find(&layout, memory).map(|python| python.stack(memory, &view));
    let native = CpuFrame::innermost(cpu_frames(&layout, &view, &thread.into()), usize::MAX);
    CpuFrame::with_python(native, python.unwrap_or_default(), &view)
}

/// Where the call returns to in which a thread with these frames waits for other ranks, or else is in CUDA.
fn blocking_return(stack: &[CpuFrame]) -> Option<HostAddr> {
    let entry = || stack.iter().rposition(|frame| frame.library().as_deref() == Some(CUDA) && frame.depth == 0);
    host_wait(stack).map(|(_, back)| back).or_else(|| Some(stack.get(entry()? + 1)?.call.pc))
}

/// What PyTorch has recorded. The stack of the call is left out unless there are `symbols`.
pub(super) fn recorded(collectives: Collectives, memory: &Memory, symbols: Option<&HostSymbols>) -> Observation {
    let Collectives { rank, reached, pending } = collectives;
    let wait = pending.map(|it| {
        let python = symbols.and_then(|symbols| Python::find(&symbols.layout(memory), memory));
        let frames = python.iter().flat_map(|python| it.calls.iter().filter_map(|call| python.frame(memory, *call)));
        Wait {
            operation: it.operation,
            group: Some(it.group),
            sequence: it.sequence,
            members: it.members,
            since: it.since,
            longest_gap: it.longest_gap,
            call: frames.map(CallSite::from).collect(),
        }
    });
    Observation { rank, reached, wait, ..Observation::default() }
}

/// Observes processes that no cudap traces. It loads no code into them, and does not use the Debugger API.
#[derive(Default)]
pub struct Observer {
    symbols: HostSymbols,
    recorders: HashMap<HostThreadId, FlightRecorder>,
    turn: Locks,
}

impl Observer {
    /// Waits, for a bounded time, until no other cudap observes any of these processes, and keeps others waiting. Each has
    /// its own lock, since two cudaps may have been given different parts of a job.
    pub fn take_turn(&mut self, processes: &[HostThreadId], task: &dyn Task) {
        self.turn = Locks::on_processes(processes.iter().copied().collect(), task);
    }

    /// What can be read of a process while it runs.
    pub fn progress(&mut self, pid: HostThreadId) -> Result<Observation, HostError> {
        let memory = Memory::open(pid)?;
        Ok(recorded(self.recorders.entry(pid).or_default().read(&memory), &memory, None))
    }

    /// The same with stacks, for which it is stopped for a moment.
    pub fn position(&mut self, pid: HostThreadId) -> Result<Observation, AttachError> {
        let is_stopped = is_stopped(pid);
        let process = Process::attach(pid, StartMode::Attached)?;
        let seen = Observation { is_stopped, ..self.stopped(&process) };
        // Attaching has ended that stop. It fails only if the process has been killed.
        let _ = is_stopped.then(|| kill(pid.into(), Signal::SIGSTOP));
        Ok(seen)
    }

    /// The same, after its main thread has been in a call that waits for other ranks or the GPU for `limit`. None if it is in none, or
    /// that returns before.
    pub fn time_call(&mut self, pid: HostThreadId, limit: Duration, task: &dyn Task) -> Option<Observation> {
        let mut process = Process::attach(pid, StartMode::Attached).ok()?;
        let seen = self.stopped(&process);
        let (back, began) = (blocking_return(&seen.stack)?, Instant::now());
        process.set_trap(back).and_then(|()| process.resume()).ok()?;
        while began.elapsed() < limit {
            task.progress("Waiting for a call to return", 0, 1).ok()?;
            process.run_for(POLL_INTERVAL).ok()?;
            while let Some(event) = process.next_event().ok()? {
                match event {
                    HostEvent::Trapped(thread, _) | HostEvent::Executed(thread) if thread == pid => return None,
                    HostEvent::Trapped(thread, _) => process.release(thread).ok()?,
                    _ => {}
                }
            }
        }
        // An exception leaves a call without its return.
        process.pause().ok()?;
        (blocking_return(&main_frames(&process, &self.symbols)) == Some(back)).then_some(seen)
    }

    pub(super) fn stopped(&mut self, process: &Process) -> Observation {
        let (memory, stack) = (process.memory(), main_frames(process, &self.symbols));
        let seen = recorded(self.recorders.entry(process.pid()).or_default().read(memory), memory, Some(&self.symbols));
        let on_host = || host_wait(&stack).map(|(wait, _)| wait);
        Observation { wait: seen.wait.clone().or_else(on_host), stack, ..seen }
    }
}
