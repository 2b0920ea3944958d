//! The host's side of the program: its mapped files, its threads' frames, and the stops that those have pending.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, VecDeque};

use super::Inferior;
use crate::backend::HostView;
use crate::backend::host::{HostSymbols, Python, PythonItem, first_own_frame};
use crate::control::step::HostStep;
use crate::control::{SavedBytes, Stop};
use crate::diagnose::{self, ThreadStack};
use crate::ids::{BreakpointId, HostAddr, HostThreadId};
use crate::inspect::HostScope;
use crate::symbols::host::HostLayout;
use crate::threads::{CpuFrame, HostFocus, cpu_frames};

/// How many native frames of a stopped thread a finding has.
pub(crate) const FINDING_FRAMES: usize = 256;

/// What a thread that comes to one of the C++ runtime's functions is about to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unwinding {
    Throw,
    Rethrow,
    Catch,
}

#[derive(Default)]
pub struct HostState {
    pub symbols: HostSymbols,
    /// The mapped files, read when first needed after a change.
    pub layout: RefCell<Option<HostLayout>>,
    /// The layout that the traps are in.
    pub trapped: HostLayout,
    /// The function that the loader calls whenever it has changed what is mapped.
    pub loader: OnceCell<Option<HostAddr>>,
    /// Whether the traps follow those changes.
    pub is_watching: bool,
    /// The function through which NVRTC is given a program.
    pub nvrtc: Option<HostAddr>,
    pub unwinding: BTreeMap<HostAddr, Unwinding>,
    pub step: Option<HostStep>,
    /// The call on whose stack each data breakpoint is, if it is on one.
    pub owners: BTreeMap<BreakpointId, Option<OwningCall>>,
    /// What the bytes of each data breakpoint held when they were last read.
    pub watched: BTreeMap<BreakpointId, SavedBytes>,
    /// The stops of host threads that have yet to be reported. Those threads stay stopped meanwhile.
    pub pending_stops: VecDeque<Stop>,
    /// The thread of the present stop, if it must be released from its trap on a resume.
    pub stopped_thread: Option<HostThreadId>,
    /// The threads that are stopped with SIGINT or SIGTERM pending.
    pub interrupted: Vec<HostThreadId>,
    /// The thread whose launch has been stepped into.
    pub launcher: Option<HostThreadId>,
}

impl Inferior {
    pub fn layout(&self) -> HostLayout {
        self.image
            .host
            .layout
            .borrow_mut()
            .get_or_insert_with(|| self.image.host.symbols.layout(self.process.memory()))
            .clone()
    }

    pub fn view(&self, thread: HostThreadId) -> HostView<'_> {
        let gpu = self.image.link.gpu().filter(|gpu| !gpu.is_running());
        HostView { process: &self.process, thread, gpu, heap: self.image.heap.as_deref(), modules: self }
    }

    /// The first `most` of a thread's native frames.
    pub fn frames(&self, focus: &HostFocus, most: usize) -> Vec<CpuFrame> {
        match focus.is_in_cuda {
            true => self.frames_with(focus, most, Vec::new()),
            // A condition asks at each hit, and must not pay for a look at the frame beyond.
            false => CpuFrame::innermost(cpu_frames(&self.layout(), &self.view(focus.thread), focus).take(most), most),
        }
    }

    /// The same, with its Python frames among them.
    pub(crate) fn frames_with_python(&self, focus: &HostFocus, most: usize) -> Vec<CpuFrame> {
        let python = self.python().map(|python| python.stack(self.process.memory(), &self.view(focus.thread)));
        self.frames_with(focus, most, python.unwrap_or_default())
    }

    fn python(&self) -> Option<Python> {
        Python::find(&self.layout(), self.process.memory())
    }

    fn frames_with(&self, focus: &HostFocus, most: usize, python: Vec<PythonItem>) -> Vec<CpuFrame> {
        let (layout, view) = (self.layout(), self.view(focus.thread));
        let most = if focus.is_in_cuda { usize::MAX } else { most };
        let native = CpuFrame::innermost(cpu_frames(&layout, &view, focus), most);
        let mut frames = CpuFrame::with_python(native, python, &view);
        if focus.is_in_cuda {
            let first = first_own_frame(&CpuFrame::outlines(&frames, &view));
            frames.drain(..if first < frames.len() { first } else { 0 });
        }
        frames
    }

    /// The stack of each stopped thread that runs Python code, but for `except`.
    pub fn python_threads(&self, except: Option<HostThreadId>) -> Vec<ThreadStack> {
        let Some(python) = self.python() else { return Vec::new() };
        let stack = |(thread, name)| {
            let view = self.view(thread);
            let items = Some(python.stack(self.process.memory(), &view)).filter(|items| !items.is_empty())?;
            let frames = self.frames_with(&thread.into(), FINDING_FRAMES, items);
            Some(ThreadStack { thread, name, stack: diagnose::calls(&CpuFrame::outlines(&frames, &view)) })
        };
        self.process.threads().into_iter().filter(|(thread, _)| Some(*thread) != except).filter_map(stack).collect()
    }

    /// The innermost native frame, for expressions.
    pub fn scope(&self, focus: &HostFocus) -> Option<HostScope<'_>> {
        let frame = self.frames(focus, 1).into_iter().next()?;
        Some(HostScope::new(self.view(focus.thread), self.layout(), frame, focus.api.clone()))
    }
}

/// One call of one function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OwningCall {
    pub thread: HostThreadId,
    pub base: u64,
    pub function: Option<HostAddr>,
    pub returns_to: Option<HostAddr>,
}

impl crate::backend::LoadedModules for Inferior {
    fn layout(&self) -> HostLayout {
        self.layout()
    }
}
