//! Who the program is and where it is, in a form that can be compared between ranks.

use std::path::Path;
use std::time::SystemTime;

use cudap_debugger::backend::host::command_line;
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::launcher::{Placement, host_name, milliseconds};
use cudap_debugger::text::{file_name, is_library_named};
use cudap_debugger::threads::CpuFrame;

use super::Monitor;
use crate::report::{FrameRecord, ProcessRecord, SnapshotRecord};

const MAX_FRAMES: usize = 64;
/// The libraries that wait by polling, so that their inner frames differ from one moment to the next.
const POLLING: [&str; 4] = ["libmpi.so", "libnccl.so", "libcudart.so", "libcuda.so"];

fn module(frame: &CpuFrame) -> Option<&Path> {
    frame.call.module.as_ref().map(|module| &*module.file.path)
}

/// The frame of the call into a library, below which the frames say nothing of where the program is. None if there is
/// neither user code nor a library that polls.
fn library_entry(stack: &[CpuFrame]) -> Option<usize> {
    let polls =
        |frame: &CpuFrame| module(frame).is_some_and(|it| POLLING.iter().any(|name| is_library_named(it, name)));
    stack.iter().position(CpuFrame::is_users).map(|caller| caller.saturating_sub(1)).or(stack.iter().rposition(polls))
}

fn native_frames(stack: &[CpuFrame]) -> impl Iterator<Item = FrameRecord> {
    let other_module = || Some(stack.iter().position(|frame| module(frame) != module(&stack[0]))? - 1);
    stack.iter().skip(library_entry(stack).or_else(other_module).unwrap_or(0)).map(record)
}

/// The Python frames, if there are any. Of the frames that they have called, only a library's entry and user code tell more.
pub(super) fn python_stack(stack: &[CpuFrame]) -> Option<Vec<FrameRecord>> {
    let is_python = |frame: &CpuFrame| frame.python_function.is_some();
    let (called, outer) = stack.split_at(stack.iter().position(is_python)?);
    let native = called.iter().skip(library_entry(called).unwrap_or(usize::MAX)).enumerate();
    let native = native.filter(|(index, frame)| *index == 0 || frame.is_users()).map(|(_, frame)| frame);
    Some(native.chain(outer.iter().filter(|frame| is_python(frame))).take(MAX_FRAMES).map(record).collect())
}

/// Where the main thread is, given its frames.
pub(in crate::batch) fn host_snapshot(stack: &[CpuFrame]) -> SnapshotRecord {
    let stack = python_stack(stack).unwrap_or_else(|| native_frames(stack).take(MAX_FRAMES).collect());
    SnapshotRecord { kernel: None, stack, threads: Vec::new(), time_ms: milliseconds(SystemTime::now()) }
}

/// A frame with no symbol is named by its module alone, since its address differs from rank to rank.
fn record(frame: &CpuFrame) -> FrameRecord {
    let unnamed = || module(frame).map_or("?".into(), |path| format!("a function of {}", file_name(path)));
    let is_python = frame.python_function.is_some();
    let source = frame.source.as_ref().filter(|_| is_python || frame.is_users());
    let (file, line) = source.map(|it| (it.file.path.to_string_lossy().into(), it.line)).unzip();
    let function = if is_python || frame.function.is_some() { frame.name() } else { unnamed() };
    FrameRecord { file, function, library: frame.library(), line, locals: None }
}

fn record_of(
    process: i32,
    program: Option<&Path>,
    Placement { rank, size, job, restarts }: Placement,
) -> ProcessRecord {
    ProcessRecord {
        host: host_name(),
        job,
        job_size: size,
        process,
        program: program.map(file_name).unwrap_or_default().into(),
        rank,
        restarts,
        started_at_ms: Some(milliseconds(SystemTime::now())),
        ..ProcessRecord::default()
    }
}

/// Who a process is that is running already.
pub(in crate::batch) fn process_record(pid: HostThreadId) -> ProcessRecord {
    record_of(pid.0, command_line(pid).first().map(Path::new), Placement::of(pid))
}

impl Monitor<'_> {
    /// Records the program's host and rank.
    pub(super) fn identify(&mut self) {
        let program = self.job.program.first().map(Path::new);
        let launched = || record_of(self.pid().map_or(0, |pid| pid.0), program, Placement::own());
        self.results.process = Some(self.job.process.map_or_else(launched, |(pid, _)| process_record(pid)));
    }

    /// Where the stopped program is.
    pub(super) fn snapshot(&self) -> Option<SnapshotRecord> {
        let inspector = self.session.inspect();
        let kernel = || Some(inspector.stack(inspector.focus()?.thread).ok()?.last()?.name.clone());
        let threads = inspector.python_threads().ok()?.iter().map(Into::into).collect();
        Some(SnapshotRecord { kernel: kernel(), threads, ..host_snapshot(&self.main_stack()) })
    }

    /// Puts a snapshot in the results.
    pub(super) fn keep(&mut self, snapshot: Option<SnapshotRecord>) {
        if let Some(process) = self.results.process.as_mut().filter(|_| snapshot.is_some()) {
            process.snapshot = snapshot;
        }
    }
}
