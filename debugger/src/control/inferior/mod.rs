//! The program that is being debugged: its process, and its GPU once it has started CUDA.

mod cuda_init;
mod fault_delivery;
mod fault_poller;
mod finding_log;
mod gpu_link;
mod heap_checks;
mod host;
mod host_stops;
mod host_traps;
mod instrumentation;
mod jit;
mod module_registry;
mod other_debuggers;
mod watch_scopes;

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Instant;

use fault_delivery::FaultDelivery;
use fault_poller::FaultPoller;
use finding_log::FailureLog;
pub use finding_log::Reported;
use gpu_link::GpuLink;
use host::HostState;
use module_registry::ModuleRegistry;
pub use module_registry::PendingVariant;
use other_debuggers::OtherDebuggers;

use super::children::ChildTracker;
use super::{Event, Events, GpuUnavailable, MemorySettings, OnApiError, Techniques, Warning};
use crate::backend::Heap;
use crate::backend::host::{Exit, HostError, HostEvent, Process, Signalled};
use crate::backend::live::{Agent, CallGroup, CallWatch, ConnectError, DriverCall, DriverWatch, GraphWatch};
use crate::ids::{HostAddr, HostThreadId};

/// Something that the process has done, and that the debugger has to act on.
pub enum InferiorEvent {
    /// It has executed this file. The thread is stopped until it is released.
    Executed(HostThreadId, Option<PathBuf>),
    /// It has started CUDA, and the Debugger API is attached.
    Connected,
    /// It has started CUDA, or tried to, and the GPU cannot be debugged.
    GpuUnavailable(Rc<GpuUnavailable>),
    /// It is starting CUDA, and is blocked on a debugger that cannot connect.
    HandshakeFailed(ConnectError),
    /// This thread is about to launch its first graph, and is stopped until it is released.
    Graph(HostThreadId),
    /// It has started CUDA with no debugger, on GPUs of these architectures if they are known.
    AttachDeferred(Option<Vec<u32>>),
    /// This thread is calling the driver, and is stopped until it is released.
    Call(HostThreadId, DriverCall),
    /// This thread has hit a breakpoint of the user's or of a step, and is stopped until it is stepped over that.
    Breakpoint(HostThreadId, HostAddr),
    /// The same for the watchpoints whose bits these are.
    Watchpoint(HostThreadId, u8),
    /// The same for a signal.
    Signalled(HostThreadId, Signalled),
    /// This signal has been taken from a thread of the driver's.
    SignalTaken(i32),
    /// It has mapped or unmapped a library.
    LibrariesChanged,
    /// This signal has stopped it.
    Suspended(i32),
    Exited(Exit),
}

/// All that is known of one executable's run in the process. `exec` replaces it whole.
#[derive(Default)]
pub struct ProcessImage {
    pub link: GpuLink,
    /// Follows the process up to the return of `cuInit`. None under `noDebug`.
    pub driver_watch: Option<DriverWatch>,
    /// The first reason why the GPU cannot be debugged.
    pub gpu_unavailable: Option<Rc<GpuUnavailable>>,
    pub host: HostState,
    pub graphs: GraphWatch,
    pub calls: Option<CallWatch>,
    pub registry: ModuleRegistry,
    pub fault_poller: FaultPoller,
    pub(super) waits: super::waits::WaitTracker,
    pub failures: FailureLog,
    pub agent: Option<Agent>,
    /// Whether the driver loads all of a module at once.
    pub loads_eagerly: bool,
    /// A file whose copy of the runtime cannot be watched for errors, until that has been reported.
    pub hidden_runtime: Option<PathBuf>,
    /// The allocations, once the agent records them.
    pub heap: Option<Rc<Heap>>,
    /// Why the agent did not load, until that has been reported.
    pub agent_problem: Option<HostError>,
    pub reported: Reported,
    /// Set once the program has been resumed from a fault.
    pub delivery: Option<FaultDelivery>,
    /// Whether the driver has been set to suspend a faulted kernel for a debugger. That cannot be undone.
    pub holds_faults: bool,
}

/// The process comes first, so that it is killed before the Debugger API is shut down.
pub struct Inferior {
    pub process: Process,
    pub image: ProcessImage,
    pub children: ChildTracker,
    pub began: Instant,
    /// What an attach has found, until it is served.
    pub first_event: Option<InferiorEvent>,
    pub techniques: Techniques,
    pub on_api_error: OnApiError,
    pub memory: MemorySettings,
    pub other_debuggers: OtherDebuggers,
    pub exit: Option<Exit>,
    pub forked: bool,
    /// Whether a descendant has started CUDA.
    pub has_cuda_child: bool,
}

impl Inferior {
    pub fn new(
        process: Process,
        debug: bool,
        techniques: Techniques,
        on_api_error: OnApiError,
        memory: MemorySettings,
    ) -> Self {
        Self {
            process,
            image: ProcessImage { driver_watch: debug.then(DriverWatch::default), ..ProcessImage::default() },
            children: ChildTracker::default(),
            began: Instant::now(),
            first_event: None,
            techniques,
            on_api_error,
            memory,
            other_debuggers: OtherDebuggers::default(),
            exit: None,
            forked: false,
            has_cuda_child: false,
        }
    }

    /// Rules out all that would go on working in the program after a detach: records, checks and settings of the driver.
    pub(crate) fn keep_clean(&mut self) {
        self.techniques.late_attach = false;
        self.memory = MemorySettings { track_allocations: false, ..MemorySettings::default() };
    }

    pub fn is_debugged(&self) -> bool {
        self.image.driver_watch.is_some()
    }

    /// Whether it has made its context, and may have something on the GPU.
    pub(crate) fn has_gpu_state(&self) -> bool {
        let ProcessImage { registry, heap, agent, .. } = &self.image;
        let has_used =
            registry.has_kernels() || heap.as_ref().is_some_and(|heap| !heap.records().by_address.is_empty());
        let was_running = self.process.start_mode() == crate::backend::host::StartMode::Attached;
        (has_used || was_running && agent.is_none()) && agent.as_ref().is_none_or(|agent| agent.records.has_contexts())
    }

    pub fn notifiers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let gpu = self.image.link.gpu().and_then(|gpu| gpu.notifier());
        self.process.notifiers().chain(self.children.notifiers()).chain(gpu)
    }

    /// Serves the process's events until one needs the debugger.
    pub fn next_event(&mut self) -> Result<Option<InferiorEvent>, HostError> {
        if let Some(event) = self.first_event.take() {
            return Ok(Some(event));
        }
        while let Some(event) = self.process.next_event()? {
            if let Some(event) = self.translate(event)? {
                return Ok(Some(event));
            }
        }
        let init_event = self.image.driver_watch.as_mut().and_then(|watch| watch.poll(&self.process));
        Ok(init_event.and_then(|init_event| self.serve_init_event(init_event)))
    }

    fn translate(&mut self, event: HostEvent) -> Result<Option<InferiorEvent>, HostError> {
        Ok(Some(match event {
            HostEvent::Exited(exit) => InferiorEvent::Exited(exit),
            HostEvent::Breakpoint(thread, at) => InferiorEvent::Breakpoint(thread, at),
            HostEvent::Watchpoint(thread, bits) => InferiorEvent::Watchpoint(thread, bits),
            HostEvent::Signalled(thread, signal) => InferiorEvent::Signalled(thread, signal),
            HostEvent::SignalTaken(signal) => InferiorEvent::SignalTaken(signal),
            HostEvent::LibrariesChanged => {
                self.image.calls.iter_mut().for_each(|calls| calls.forget_unmapped(&mut self.process));
                self.hook_frameworks(None);
                InferiorEvent::LibrariesChanged
            }
            HostEvent::Suspended(signal) => InferiorEvent::Suspended(signal),
            HostEvent::Forked => {
                self.forked = true;
                return Ok(None);
            }
            HostEvent::Executed(thread) | HostEvent::Trapped(thread, _) if !self.is_debugged() => {
                return self.process.release(thread).map(|()| None);
            }
            HostEvent::Executed(thread) => {
                self.image = ProcessImage::default();
                self.image.driver_watch = Some(DriverWatch::arm(&mut self.process)?);
                InferiorEvent::Executed(thread, self.process.executable())
            }
            HostEvent::Trapped(thread, at) => return self.serve_trap(thread, at),
        }))
    }

    /// Serves a trap of cudap's own: on a graph's launch, on a driver call, or on the way to `cuInit`.
    fn serve_trap(&mut self, thread: HostThreadId, at: HostAddr) -> Result<Option<InferiorEvent>, HostError> {
        self.note_return(thread, at);
        if self.image.graphs.take(&mut self.process, at)? {
            self.image.link.gpu_mut().into_iter().for_each(|gpu| gpu.expect_graphs());
            return Ok(Some(InferiorEvent::Graph(thread)));
        }
        let call = self
            .image
            .calls
            .as_mut()
            .map(|calls| calls.trapped(&mut self.process, thread, at, self.image.agent.as_ref()));
        if let Some(call) = call.transpose()?.flatten() {
            return Ok(Some(InferiorEvent::Call(thread, call)));
        }
        let event = self.serve_init_trap(thread, at)?;
        self.process.release(thread).map(|()| event)
    }

    /// Serves the descendants, and reports those that have reached `cuInit` or have waited in vain.
    pub(crate) fn serve_children(&mut self, events: &mut Events) {
        let ready = self.children.serve(self.process.take_children());
        self.has_cuda_child |= !ready.is_empty();
        events.extend(ready.into_iter().map(Event::Child));
        let unclaimed = self.children.release(|_, is_late| is_late).into_iter();
        events.extend(unclaimed.map(Warning::ChildNotAttached).map(Event::Warning));
    }

    /// Traps the driver calls of `topic`, once the driver is known.
    pub(crate) fn watch_calls(&mut self, topic: CallGroup) -> Result<(), HostError> {
        self.image.calls.iter_mut().try_for_each(|calls| calls.watch(&mut self.process, topic).map(drop))
    }

    pub fn unwatch_calls(&mut self, topic: CallGroup) -> Result<(), HostError> {
        self.image.calls.iter_mut().try_for_each(|calls| calls.unwatch(&mut self.process, topic))
    }

    pub fn set_on_api_error(&mut self, action: OnApiError) -> Result<(), HostError> {
        self.on_api_error = action;
        match action {
            _ if self.has_failed() || !matches!(self.image.driver_watch, Some(DriverWatch::Started)) => Ok(()),
            OnApiError::Hide => self.unwatch_calls(CallGroup::Failures),
            OnApiError::Stop | OnApiError::Report => self.watch_calls(CallGroup::Failures),
        }
    }

    /// Whether it has been resumed from a fault. With no debugger, no GPU code would run after that.
    pub fn has_failed(&self) -> bool {
        self.image.delivery.is_some()
    }

    /// Whether there may soon be an event that no notifier announces.
    pub(crate) fn needs_polling(&self) -> bool {
        self.image.driver_watch.as_ref().is_some_and(DriverWatch::needs_polling)
    }

    /// Why no GPU code at all ran in a program that has ended, if none did.
    pub(crate) fn why_no_gpu(&self) -> Option<&'static str> {
        match self.image.driver_watch.as_ref()? {
            DriverWatch::Started | DriverWatch::Starting { .. } => None,
            _ if self.has_cuda_child => {
                Some("This process never started CUDA. Each child that did has had a debug run of its own.")
            }
            _ if self.forked => Some(
                "This process never started CUDA. A child that does gets a debug run of its own, if the editor has `startDebugging`. Otherwise run the CUDA program itself under cudap, or have the script `exec` it.",
            ),
            watch if watch.saw_driver() => Some(
                "The program never started CUDA. If it tried to, its CUDA runtime may be newer than the driver: run `cudap doctor`.",
            ),
            _ => Some(
                "The program never loaded the NVIDIA driver (libcuda.so.1). If it tried to, the driver is not installed: run `cudap doctor`.",
            ),
        }
    }
}
