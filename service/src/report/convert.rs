//! The debugger's findings and coverage as a report stores them.

use std::path::{Path, PathBuf};

use cudap_debugger::backend::TensorElement;
use cudap_debugger::control::CheckCoverage;
use cudap_debugger::diagnose::{Allocation, CallSite, Certainty, Finding, OtherAccess, StopPosition, ThreadStack};
use cudap_debugger::ids::{HostThreadId, Space};
use cudap_debugger::image::Direction;
use cudap_debugger::symbols::libraries::is_library_source;

use super::finding::*;
use super::format::{CoverageRecord, UncheckedInstruction, UncheckedKernel};

fn file_and_line(source: Option<&(PathBuf, u32)>) -> (Option<String>, Option<u32>) {
    source.map(|(path, line)| (path.to_string_lossy().into(), *line)).unzip()
}

pub(crate) fn frames(stack: &[CallSite]) -> Vec<FrameRecord> {
    let frame = |call: &CallSite| {
        let (file, line) = file_and_line(call.source.as_ref());
        FrameRecord { file, function: call.function.clone(), library: call.library.clone(), line, locals: None }
    };
    stack.iter().map(frame).collect()
}

impl From<&FrameRecord> for CallSite {
    fn from(FrameRecord { file, function, library, line, .. }: &FrameRecord) -> Self {
        Self { function: function.clone(), source: file.as_ref().map(Into::into).zip(*line), library: library.clone() }
    }
}

/// A stored stack, in the form that the engine folds.
pub(crate) fn calls(stack: &[FrameRecord]) -> Vec<CallSite> {
    stack.iter().map(CallSite::from).collect()
}

/// A stack in a phrase: the innermost line of user code, and the library function that it has called.
pub(crate) fn position(stack: &[FrameRecord]) -> Option<String> {
    let call = |frame: &FrameRecord| CallSite::from(frame).to_string();
    let is_users = |frame: &FrameRecord| frame.file.as_ref().is_some_and(|file| !is_library_source(file.as_ref()));
    let Some(caller) = stack.iter().position(is_users) else { return stack.first().map(call) };
    // A decorator's function is defined within another, and says nothing of what was called.
    let is_decorator = |frame: &&FrameRecord| frame.function.contains("<locals>") || frame.function == "wrapper";
    let callee = stack[..caller].iter().rev().find(|frame| !is_decorator(frame));
    let callee = callee.map(|frame| CallSite::named(frame.function.clone()));
    Some(callee.map(|callee| format!("{callee}, called by ")).unwrap_or_default() + &call(&stack[caller]))
}

impl From<&ThreadStack> for ThreadRecord {
    fn from(ThreadStack { thread, name, stack }: &ThreadStack) -> Self {
        Self { id: thread.0, name: name.clone(), stack: frames(stack) }
    }
}

impl From<&ThreadRecord> for ThreadStack {
    fn from(ThreadRecord { id, name, stack }: &ThreadRecord) -> Self {
        Self { thread: HostThreadId(*id), name: name.clone(), stack: calls(stack) }
    }
}

fn allocation(allocation: &Allocation) -> AllocationRecord {
    AllocationRecord {
        address: format!("{:#x}", allocation.start),
        freed: frames(&allocation.freed),
        kind: allocation.kind_name(),
        dtype: allocation.tensor.as_ref().and_then(|tensor| tensor.element).map(Into::into),
        shape: allocation.tensor.as_ref().map(|tensor| tensor.shape.clone()),
        size: allocation.size,
        stack: frames(&allocation.made),
    }
}

fn element(TensorElement { name, tensor, index }: TensorElement) -> ElementRecord {
    ElementRecord { dtype: tensor.element.map(Into::into), index, name, shape: tensor.shape }
}

fn access_kind(direction: Direction) -> AccessKind {
    match direction {
        Direction::Read => AccessKind::Read,
        Direction::Write => AccessKind::Write,
        Direction::Atomic => AccessKind::Atomic,
    }
}

fn other_access(OtherAccess { direction, source, block, thread }: &OtherAccess) -> OtherAccessRecord {
    let (file, line) = file_and_line(source.as_ref());
    OtherAccessRecord { access: access_kind(*direction), block: (*block).into(), file, line, thread: (*thread).into() }
}

fn stop_position(StopPosition { instruction: (pc, name), source }: &StopPosition) -> PositionRecord {
    let (file, line) = file_and_line(source.as_ref());
    PositionRecord { file, instruction: name.clone(), line, pc: pc.to_string() }
}

impl From<&CheckCoverage> for CoverageRecord {
    fn from(coverage: &CheckCoverage) -> Self {
        let instructions = coverage.instructions.iter();
        let unchecked = coverage.unchecked.clone().into_iter();
        Self {
            caveats: coverage.caveats.clone(),
            canaries: coverage.guarded.iter().cloned().collect(),
            checked: coverage.checked.iter().cloned().collect(),
            instructions: instructions
                .map(|it| UncheckedInstruction { place: it.place.clone(), what: it.what.to_string() })
                .collect(),
            searched: coverage.searched.iter().cloned().collect(),
            unchecked: unchecked.map(|(kernel, reason)| UncheckedKernel { kernel, reason }).collect(),
            unknown_memory: coverage.unknown_memory.iter().cloned().collect(),
        }
    }
}

impl FindingRecord {
    /// The record of `finding`, with no process or dump. `local` tells where a source file is on this machine.
    pub(crate) fn new(finding: &Finding, local: &dyn Fn(&Path) -> PathBuf) -> Self {
        let (access, (file, line)) = (finding.access.as_ref(), file_and_line(finding.source()));
        let (call, error) = finding.failure.clone().unzip();
        let (operation, operands) = finding.operation.clone().unzip();
        let (pc, instruction) = finding.instruction.clone().unzip();
        let mut stack = frames(&finding.stack);
        for (index, locals) in &finding.callers {
            if let Some(frame) = stack.get_mut(*index) {
                frame.locals = Some(locals.iter().cloned().collect());
            }
        }
        Self {
            access: access.map(|access| access_kind(access.direction)),
            address: access.and_then(|access| access.address).map(|address| format!("{:#x}", address.offset)),
            allocation: finding.allocation.as_ref().map(allocation),
            assertion: finding.assertion.clone(),
            block: finding.thread.map(|thread| thread.block.into()),
            call,
            certainty: match finding.certainty {
                Certainty::Exact => CertaintyLevel::Exact,
                Certainty::Likely(_) => CertaintyLevel::Likely,
                Certainty::Warp(_) => CertaintyLevel::Warp,
            },
            collective: None,
            compiled_from: frames(&finding.compiled_from),
            device: finding.device.map(|device| device.0),
            dumps: Vec::new(),
            error,
            file,
            forward: frames(&finding.forward),
            found_in: None,
            host: None,
            host_threads: finding.threads.iter().map(ThreadRecord::from).collect(),
            instruction,
            kernel: finding.kernel.clone(),
            kind: finding.kind,
            lanes: finding.thread.map(|_| finding.lanes.iter().map(|lane| lane.0).collect()),
            launch: frames(&finding.launch),
            leaked: finding.leaked.map(|(allocations, bytes)| LeakRecord { allocations, bytes }),
            line,
            locals: finding.locals.iter().cloned().collect(),
            near: access.and_then(|access| access.near.clone()),
            notes: finding.notes.clone(),
            now: finding.position.as_ref().map(stop_position),
            operands: operands.unwrap_or_default(),
            operation,
            other: finding.other.as_ref().map(other_access),
            pc: pc.map(|pc| pc.to_string()),
            process: None,
            rank: None,
            reason: finding.certainty.reason().map(Into::into),
            size: access.map(|access| access.size),
            source: finding.source_text(local),
            source_changed: finding.is_source_edited(local),
            space: access.filter(|access| access.space != Space::Generic).map(|access| access.space.name().into()),
            stack,
            summary: finding.summary.clone(),
            tensor: finding.tensor.clone().map(element),
            thread: finding.thread.map(|thread| thread.thread.into()),
            time_ms: None,
            variable: finding.variable.clone().map(|(name, size)| VariableRecord { name, size }),
        }
    }
}
