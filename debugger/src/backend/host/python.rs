//! The Python frames of a process's threads, and their places among the native ones.

use std::borrow::Cow;
use std::path::PathBuf;

use cudap_cpython::{Call, Frame, Interpreter, Layout};

use super::{HostFrame, Memory};
use crate::arch::dwarf::THREAD_POINTER;
use crate::ids::HostAddr;
use crate::symbols::ThreadContext;
use crate::symbols::host::{HostLayout, HostModule, PythonExports, register_location};

/// `PY_VERSION_HEX` for the one known version that does not export its own.
const PYTHON_3_10: u32 = 0x030a_0000;

/// A call of a Python function.
pub(crate) struct PythonFrame {
    /// Its name, with its class since Python 3.11.
    pub function: String,
    /// Its file and line.
    pub source: Option<(PathBuf, u32)>,
}

/// An item of a Python stack.
pub(crate) enum PythonItem {
    Frame(PythonFrame),
    /// The call of the evaluator that runs the frames since the last such item, with an address in its native frame if
    /// that is known.
    Evaluator(Option<u64>),
    /// The outer frames of a stack that is too deep to read.
    Omitted,
}

/// The CPython of a process.
pub(crate) struct Python {
    module: HostModule,
    exports: PythonExports,
    version: u32,
    layout: Layout,
}

impl cudap_cpython::Memory for Memory {
    fn bytes(&self, address: u64, length: usize) -> Option<Cow<'_, [u8]>> {
        let mut bytes = vec![0; length];
        self.read(HostAddr(address), &mut bytes).ok().map(|()| bytes.into())
    }
}

impl Python {
    /// The one among these modules, if its version is known.
    pub fn find(modules: &HostLayout, memory: &Memory) -> Option<Self> {
        let (module, exports) = modules.0.iter().find_map(|module| Some((module.clone(), module.file.python()?)))?;
        let version =
            exports.version.map_or(Some(PYTHON_3_10), |at| Some(memory.word(module.address(at)).ok()? as u32))?;
        let runtime = module.address(exports.runtime);
        let layout = Layout::of(version, |offset| memory.word(HostAddr(runtime.0 + offset)).ok())?;
        Some(Self { module, exports, version, layout })
    }

    /// The fields of the agent's [`PythonRuntime`](cudap_agent::shared::PythonRuntime), in their order.
    pub(crate) fn for_agent(&self) -> [u64; 4] {
        let PythonExports { runtime, this_thread, is_finalizing, .. } = self.exports;
        let address = |at| self.module.address(at).0;
        [self.version.into(), address(runtime), address(this_thread), address(is_finalizing)]
    }

    /// The function and the line of a call.
    pub fn frame(&self, memory: &Memory, call: Call) -> Option<PythonFrame> {
        let code = Interpreter { memory, layout: &self.layout }.code(call.code)?;
        let source = code.line(call.offset).map(|line| (code.file().into(), line));
        Some(PythonFrame { function: code.function(), source })
    }

    /// The Python stack of a stopped thread, innermost first. It need not hold the GIL.
    pub fn stack(&self, memory: &Memory, thread: &dyn ThreadContext) -> Vec<PythonItem> {
        let interpreter = Interpreter { memory, layout: &self.layout };
        // A thread's `pthread_t` is its thread pointer.
        let pthread = register_location(THREAD_POINTER).integer(8, thread).ok();
        let runtime = self.module.address(self.exports.runtime);
        let state = pthread.and_then(|pthread| interpreter.thread(runtime.0, pthread));
        let item = |frame| match frame {
            Frame::Evaluator(address) => Some(PythonItem::Evaluator(Some(address))),
            Frame::Omitted => Some(PythonItem::Omitted),
            Frame::Python(call) => self.frame(memory, call).map(PythonItem::Frame),
        };
        state.into_iter().flat_map(|state| interpreter.frames(state)).filter_map(item).collect()
    }
}

/// Puts each run of Python frames just inside the native frame of its evaluator. The runs that have none go last, as when
/// the native stack is cut short. `evaluates` is given the evaluator's address, and `convert` the nearest native frame.
pub(crate) fn interleave<T: Clone>(
    native: Vec<T>,
    python: Vec<PythonItem>,
    evaluates: impl Fn(&T, Option<u64>) -> bool,
    convert: impl Fn(&T, PythonFrame) -> T,
) -> Vec<T> {
    let Some(outermost) = native.last().filter(|_| !python.is_empty()).cloned() else { return native };
    let (mut all, mut run, mut native) = (Vec::new(), Vec::new(), native.into_iter());
    for item in python {
        match item {
            PythonItem::Frame(frame) => run.push(frame),
            PythonItem::Omitted => {}
            PythonItem::Evaluator(address) => {
                let inner = native.as_slice().iter().take_while(|frame| !evaluates(frame, address)).count();
                all.extend(native.by_ref().take(inner));
                let evaluator = native.next();
                all.extend(run.drain(..).map(|frame| convert(evaluator.as_ref().unwrap_or(&outermost), frame)));
                all.extend(evaluator);
            }
        }
    }
    // A Python stack that is cut short ends in a run with no evaluator, which is the last that can be placed.
    let inner = native.as_slice().iter().take_while(|frame| !evaluates(frame, None)).count();
    all.extend(native.by_ref().take(inner));
    all.extend(run.into_iter().map(|frame| convert(&outermost, frame)).chain(native));
    all
}

/// [`interleave`] for frames that are known only by their return addresses. The thread was in a native call, so each of
/// the evaluator's frames has one run.
pub(crate) fn interleave_by_name(native: Vec<HostFrame>, python: Vec<PythonItem>) -> Vec<HostFrame> {
    let evaluates =
        |frame: &HostFrame, _| frame.function.as_ref().is_some_and(|name| name.starts_with(cudap_cpython::EVALUATOR));
    interleave(native, python, evaluates, |native, frame| frame.at(native.address))
}

impl PythonFrame {
    /// As a frame of a host stack, with the address of the native frame that evaluates it.
    pub(crate) fn at(self, address: HostAddr) -> HostFrame {
        HostFrame { address, library: None, function: None, python_function: Some(self.function), source: self.source }
    }
}
