//! All that a front end can read of a run. Nothing here changes it.

mod host;
mod sources;

use std::collections::HashSet;
use std::path::Path;

use super::state::{Phase, Target};
use super::{CheckCoverage, Error, Focus, Reason, StepUnit, Stop};
use crate::backend::core::CoreDump;
use crate::backend::host::{Exit, StartMode, interleave_by_name, own_call};
use crate::backend::{Gpu, GpuThread};
use crate::breakpoints::Breakpoints;
use crate::diagnose::{self, CallSite, Finding};
use crate::ids::HostThreadId;
use crate::instrument::Instrumenter;
use crate::threads::{Fault, GpuFrame, frames_at, stack};

/// How many stacks are considered for one launch.
const MAX_LAUNCH_SITES: usize = 4;

/// A read-only view of a [`Debugger`](super::Debugger).
#[derive(Clone, Copy)]
pub struct Inspector<'a> {
    pub(super) target: &'a Target,
    pub(super) phase: &'a Phase,
    pub(super) breakpoints: &'a Breakpoints,
    pub(super) instrumenter: &'a Instrumenter,
    pub(super) coverage: &'a CheckCoverage,
    pub(super) focus: Option<Focus>,
    pub(super) step_unit: StepUnit,
    pub(super) threads_tested: u64,
    pub(super) shows_libraries: bool,
}

impl<'a> Inspector<'a> {
    /// The present stop, or why there is none.
    pub fn stop(&self) -> Result<&'a Stop, Error> {
        match self.phase {
            Phase::Stopped(stop) => Ok(stop),
            Phase::Loaded => Err(Error::NotStarted),
            Phase::Running { .. } | Phase::Stepping(_) => Err(Error::Running),
            Phase::Ended => Err(Error::Ended),
        }
    }

    /// The GPU, while the program is stopped and has one.
    pub fn gpu(&self) -> Result<&'a dyn Gpu, Error> {
        self.stop()?;
        self.target.gpu().ok_or(Error::NoFocus)
    }

    /// The GPU, for its loaded code alone, which can be read while it runs.
    pub fn code(&self) -> Option<&'a dyn Gpu> {
        self.target.gpu().filter(|_| !self.phase.has_ended())
    }

    /// While conditions are being evaluated on the host: in how many threads they have been since the last stop.
    pub fn threads_tested(&self) -> Option<u64> {
        let has_rules = self.breakpoints.rules().next().is_some();
        Some(self.threads_tested).filter(|tested| *tested > 0 && has_rules && self.phase.is_running_freely())
    }

    /// The focused GPU thread, or the one that was at the last stop.
    pub fn focus(&self) -> Option<Focus> {
        self.focus.filter(|_| !self.phase.has_ended())
    }

    /// A GPU thread's frames, innermost first.
    pub fn stack(&self, thread: GpuThread) -> Result<Vec<GpuFrame>, Error> {
        let depth = self.focus.filter(|focus| focus.thread == thread).and_then(|focus| focus.depth);
        Ok(stack(self.gpu()?, thread.lane, depth).inspect(|frames| self.find_sources(frames))?)
    }

    /// The frames of a fault whose thread has exited, as far as the faulting instruction gives them.
    pub fn exited_fault_frames(&self) -> Vec<GpuFrame> {
        match (self.stop().map(|stop| &stop.reason), self.target.gpu()) {
            (Ok(&Reason::Fault(Fault { thread: None, pc: Some(pc), device, .. })), Some(gpu)) => {
                frames_at(Default::default(), pc, gpu.code_at(device, pc), None)
            }
            _ => Vec::new(),
        }
    }

    /// The host call stack that launched a thread's kernel, innermost first, and any others that may have instead.
    pub(super) fn launch_sites(&self, thread: &GpuThread) -> Vec<Vec<CallSite>> {
        let Target::Inferior(inferior) = self.target else { return Vec::new() };
        let Some((gpu, calls)) = inferior.image.link.gpu().zip(inferior.image.calls.as_ref()) else {
            return Vec::new();
        };
        let (agent, returns) = (inferior.image.agent.as_ref(), gpu.launch_stack(thread.lane.warp.device, thread.grid));
        if let Some(agent) = agent.filter(|_| returns.is_empty()) {
            let stacks = agent.records.launch_stacks(gpu, thread).into_iter().take(MAX_LAUNCH_SITES);
            let mut sites: Vec<_> = stacks.map(|stack| diagnose::launch_site(&agent.records.stack(stack))).collect();
            let mut seen = HashSet::new();
            sites.retain(|stack| stack.get(own_call(stack)).is_some_and(|call| seen.insert(call.to_string())));
            return sites;
        }
        let python = agent.map(|agent| agent.records.launch_python_stack(&returns)).unwrap_or_default();
        vec![diagnose::launch_site(&interleave_by_name(calls.symbols.frames(&inferior.process, &returns), python))]
    }

    /// The user's own line in each of those stacks, as one phrase.
    pub fn launched_from(&self, thread: &GpuThread) -> Option<String> {
        let sites = self.launch_sites(thread);
        let calls = sites.iter().filter_map(|stack| Some(stack.get(own_call(stack))?.to_string()));
        calls.reduce(|likelier, other| format!("{likelier}, or else {other}"))
    }

    /// Gives a finding the stack of its launch.
    pub(super) fn add_launch_site(&self, finding: &mut Finding) {
        let Some(thread) = finding.thread else { return };
        let sites = self.launch_sites(&thread);
        let others = (sites.len() > 1).then(|| self.launched_from(&thread)).flatten();
        finding.notes.extend(
            others.map(|all| format!("Launches with the same arguments cannot be told apart. It came from {all}.")),
        );
        finding.launch = sites.into_iter().next().unwrap_or_default();
        if let Some((gpu, heap)) = self.target.gpu().and_then(|gpu| Some((gpu, gpu.heap()?))) {
            finding.forward =
                heap.launch_stacks(gpu, &thread).first().map(|stack| heap.forward(*stack)).unwrap_or_default();
        }
    }

    /// All that is known of why the program has stopped.
    pub fn why(&self) -> Result<String, Error> {
        let (stop, local) = (self.stop()?, |path: &Path| self.breakpoints.sources().local(path));
        let launch =
            stop.focus.filter(|_| stop.findings.is_empty()).and_then(|focus| self.launched_from(&focus.thread));
        Ok(match launch {
            Some(call) => format!("{}\nThe kernel was launched from {call}.", stop.description),
            None if stop.findings.is_empty() => stop.description.clone(),
            None => stop.findings.iter().map(|finding| finding.describe(&local)).collect::<Vec<_>>().join("\n\n"),
        })
    }

    /// The user's breakpoints.
    pub fn breakpoints(&self) -> &'a Breakpoints {
        self.breakpoints
    }

    /// What the memory checker has looked at so far.
    pub fn coverage(&self) -> &'a CheckCoverage {
        self.coverage
    }

    /// The dump that is open, if one is.
    pub fn dump(&self) -> Option<&'a CoreDump> {
        if let Target::Dump(dump) = self.target { Some(dump) } else { None }
    }

    /// The program's process id.
    pub fn pid(&self) -> Option<HostThreadId> {
        if let Target::Inferior(inferior) = self.target { Some(inferior.process.pid()) } else { None }
    }

    /// The instrumentation of this run.
    pub fn instrumenter(&self) -> &'a Instrumenter {
        self.instrumenter
    }

    /// Whether cudap has attached to the program, and has not launched it.
    pub fn is_attached(&self) -> bool {
        matches!(self.target, Target::Inferior(inferior) if inferior.process.start_mode() == StartMode::Attached)
    }

    /// For a step that is under way: its thread, and how long it has taken.
    pub fn step_in_progress(&self) -> Option<(GpuThread, std::time::Duration)> {
        if let Phase::Stepping(step) = self.phase { Some((step.thread, step.began.elapsed())) } else { None }
    }

    /// How the program has ended, unless it was cudap that ended it.
    pub fn exit_status(&self) -> Option<Exit> {
        if let Target::Inferior(inferior) = self.target { inferior.exit } else { None }
    }

    /// For a program that has ended: why its GPU was never debugged, if it was not.
    pub fn why_gpu_not_debugged(&self) -> Option<String> {
        let Target::Inferior(inferior) = self.target else { return None };
        inferior.image.gpu_unavailable.as_ref().map(ToString::to_string).or(inferior.why_no_gpu().map(Into::into))
    }

    /// Whether the program or a descendant has started CUDA, or tried to.
    pub fn has_reached_cuda(&self) -> bool {
        matches!(self.target, Target::Inferior(inferior) if inferior.has_cuda_child || inferior.why_no_gpu().is_none())
    }

    /// For a program that has failed: a sentence on the last failed call that was no finding, if there was one.
    pub fn library_failure(&self) -> Option<String> {
        let Target::Inferior(inferior) = self.target else { return None };
        let summary = inferior.image.failures.last_in_library.as_ref()?;
        Some(format!("A call had failed within a library, which may have dealt with that: {summary}"))
    }

    /// Whether the frames of libraries are shown like the user's own.
    pub fn shows_libraries(&self) -> bool {
        self.shows_libraries
    }

    /// Whether a signal such as Ctrl-Z's has stopped the program. A pause would end that.
    pub fn is_suspended(&self) -> bool {
        matches!(self.target, Target::Inferior(inferior) if inferior.process.is_suspended())
    }

    /// Which warps move in a step.
    pub fn step_unit(&self) -> StepUnit {
        self.step_unit
    }
}
