//! Following a program through `cuInit`, and connecting the Debugger API to it, then or later.

use std::rc::Rc;

use cudap_agent::shared::{LIMIT_BACKLOG, OFFER_DETACH, TAG_LAUNCHES};

use super::gpu_link::GpuLink;
use super::{Inferior, InferiorEvent};
use crate::backend::host::{HostError, Library, StartMode};
use crate::backend::live::{
    Agent, CallGroup, CallWatch, ConnectError, DeferredAttach, DriverWatch, GraphWatch, InitEvent, architectures,
    clear_debugger_flags, detach, find_driver, with_thread_for_call,
};
use crate::control::{GpuUnavailable, OnApiError, Techniques};
use crate::ids::{HostAddr, HostThreadId};

/// `CUDA_ERROR_NO_DEVICE`.
const NO_DEVICE: u32 = 100;
/// A program sets this to `EAGER` if its kernels wait for each other, since loading code waits for all kernels.
const MODULE_LOADING: &str = "CUDA_MODULE_LOADING";

impl Inferior {
    /// Starts to watch a process that was running already, and is stopped. Says whether it has started CUDA.
    pub(crate) fn watch_running(&mut self) -> Result<bool, HostError> {
        let process = &mut self.process;
        let watch = self.image.driver_watch.insert(DriverWatch::for_running_process(process)?);
        if process.start_mode() == StartMode::Child {
            // It has allowed any process to trace it, for this one's sake.
            return process.allow_tracer(0, None).map(|()| false);
        }
        let Some(driver) = find_driver(&process.libraries()).cloned() else { return Ok(false) };
        let Some(gpus) = DeferredAttach::has_started(process)? else { return Ok(false) };
        watch.skip(process)?;
        self.use_driver(&driver);
        if self.techniques.device_conditions {
            // It stays stopped, as all threads do.
            let thread = with_thread_for_call(&mut self.process, None, |_, thread| thread)?;
            self.load_agent(thread, &driver)?;
            self.watch_calls(CallGroup::Loads)?;
            // It may have done so before cudap came.
            self.image.registry.frees_later = true;
        }
        [CallGroup::Waits, CallGroup::Exit].into_iter().try_for_each(|topic| self.watch_calls(topic))?;
        self.first_event = match DeferredAttach::for_running_process(&driver) {
            Ok(deferred) => {
                self.image.link = GpuLink::Deferred(deferred);
                Some(InferiorEvent::AttachDeferred(Some(gpus)))
            }
            Err(error) => self.give_up_gpu(GpuUnavailable::Connect(error)),
        };
        Ok(true)
    }

    fn use_driver(&mut self, driver: &Library) {
        self.image.calls.insert(CallWatch::new(driver.clone())).symbols = self.image.host.symbols.clone();
    }

    /// Serves a trap that may be on the way to `cuInit`, at its start, or at its return.
    pub(crate) fn serve_init_trap(
        &mut self,
        thread: HostThreadId,
        at: HostAddr,
    ) -> Result<Option<InferiorEvent>, HostError> {
        let starting = self.image.driver_watch.as_ref().and_then(|watch| watch.driver_starting_at(at)).cloned();
        if let Some(driver) = starting {
            self.use_driver(&driver);
            // The agent comes first, since it moves the instructions that traps will be on.
            self.load_agent(thread, &driver)?;
            if self.try_to_defer_attach(thread, &driver)? {
                return Ok(None);
            }
        }
        let (image, process) = (&mut self.image, &mut self.process);
        let Some(watch) = &mut image.driver_watch else { return Ok(None) };
        let was_starting = matches!(watch, DriverWatch::Starting { .. });
        let init_event = watch.trapped(process, thread, at)?;
        let is_started = matches!(watch, DriverWatch::Started);
        // Not before it has returned: a failure of `cuInit` would put a second owner on the trap at its return.
        let has_returned = was_starting && is_started && !matches!(init_event, Some(InitEvent::Failed(_)));
        if let Some(calls) = image.calls.as_mut().filter(|_| has_returned) {
            // Without the driver's log, a failed call is reported with less detail.
            calls.subscribe(process, thread).unwrap_or_else(|error| tracing::debug!("no log: {error}"));
            if self.on_api_error != OnApiError::Hide {
                calls.watch(process, CallGroup::Failures)?;
                image.hidden_runtime = calls.watch_runtime(process, thread, at)?;
            }
        }
        if let (true, GpuLink::Deferred(deferred)) = (is_started, &mut image.link)
            && deferred.finish_init(process, thread)?
        {
            if init_event.is_none() {
                return Ok(Some(InferiorEvent::AttachDeferred(architectures(process, thread))));
            }
            image.link = GpuLink::Absent;
        }
        Ok(init_event.and_then(|init_event| self.serve_init_event(init_event)))
    }

    fn load_agent(&mut self, thread: HostThreadId, driver: &Library) -> Result<(), HostError> {
        let (image, process, options) = (&mut self.image, &mut self.process, self.memory.options());
        let is_wanted = options.is_some() || self.techniques.late_attach || self.techniques.device_conditions;
        let Some(calls) = image.calls.as_mut().filter(|_| is_wanted) else { return Ok(()) };
        match Agent::install(process, thread, driver, (options.unwrap_or(0), options.is_some()), &calls.symbols) {
            Ok(Some(agent)) => {
                calls.watch_agent(process, &agent)?;
                if self.memory.checks.any() {
                    calls.watch_ending(process)?;
                }
                image.heap = options.map(|_| agent.records.clone());
                image.agent = Some(agent);
                image.loads_eagerly = process.getenv(thread, MODULE_LOADING)?.is_some_and(|mode| mode == b"EAGER");
            }
            Ok(None) => {}
            Err(error) => image.agent_problem = Some(error),
        }
        self.hook_frameworks(Some(thread));
        Ok(())
    }

    /// Redirects the functions of the frameworks that have just been loaded, by calls in `thread`. With no thread they
    /// are left alone for good, since they may make tensors from now on.
    pub(crate) fn hook_frameworks(&mut self, thread: Option<HostThreadId>) {
        let is_new = self.process.start_mode() != StartMode::Attached && !self.process.is_loading();
        if let Some(agent) = self.image.agent.as_mut().filter(|_| is_new && self.image.heap.is_some()) {
            agent.frameworks.hook(&mut self.process, thread, &agent.records);
        }
    }

    /// Sets and clears options of the agent's. That fails only if the program has been killed, which the next event says.
    pub(crate) fn set_agent_options(&self, set: u64, cleared: u64) {
        self.image.agent.iter().for_each(|agent| _ = agent.set_options(set, cleared));
    }

    /// For a thread at the start of `cuInit`: traps the calls that the settings need, and says whether CUDA starts
    /// with no debugger.
    fn try_to_defer_attach(&mut self, thread: HostThreadId, driver: &Library) -> Result<bool, HostError> {
        let (image, process) = (&mut self.image, &mut self.process);
        let (Some(watch), Some(calls)) = (&mut image.driver_watch, &mut image.calls) else { return Ok(false) };
        let Techniques { late_attach, device_conditions } = self.techniques;
        [CallGroup::Waits, CallGroup::Exit].into_iter().try_for_each(|topic| calls.watch(process, topic).map(drop))?;
        let needs_loads = late_attach || device_conditions || self.memory.instruments_kernels();
        let sees_loads = needs_loads && calls.watch(process, CallGroup::Loads)?;
        if late_attach
            && sees_loads
            && let Some(agent) = &image.agent
            && let Some(deferred) = DeferredAttach::begin(watch, process, thread, driver)
        {
            (image.link, image.holds_faults) = (GpuLink::Deferred(deferred), true);
            agent.set_options(LIMIT_BACKLOG, 0)?;
            return calls.watch(process, CallGroup::WaitMessages).map(|_| true);
        }
        Ok(false)
    }

    /// Attaches the Debugger API, if that has been deferred.
    pub fn attach(&mut self, waiting: Option<HostThreadId>) -> Result<Option<InferiorEvent>, HostError> {
        let Some(deferred) = self.image.link.take_ready_attach() else { return Ok(None) };
        let attached = self.process.with_children_detached(|process| deferred.attach(process, waiting));
        self.set_agent_options(
            if self.image.holds_faults && attached.is_ok() { OFFER_DETACH } else { 0 },
            LIMIT_BACKLOG,
        );
        Ok(match attached {
            Ok(gpu) => self.serve_init_event(InitEvent::Connected(gpu.into())),
            Err(_) if self.process.is_exiting() => None,
            Err(error) => {
                clear_debugger_flags(&self.process);
                self.image.agent.iter_mut().for_each(|agent| agent.release_warps());
                let was_running = self.process.start_mode() == StartMode::Attached;
                self.give_up_gpu(if was_running { GpuUnavailable::Connect } else { GpuUnavailable::LateAttach }(error))
            }
        })
    }

    /// Detaches the Debugger API from a suspended GPU with no breakpoints, so that it can attach again.
    pub(crate) fn detach_for_now(&mut self, waiting: Option<HostThreadId>) -> Result<(), ConnectError> {
        let driver = find_driver(&self.process.libraries()).cloned().ok_or(ConnectError::NoGpu)?;
        let Some(gpu) = self.image.link.take_gpu() else { return Ok(()) };
        self.image.graphs.disarm(&mut self.process)?;
        self.process.with_children_detached(|process| detach(gpu, process, waiting))?;
        self.image.link = GpuLink::Deferred(DeferredAttach::for_running_process(&driver)?);
        self.set_agent_options(LIMIT_BACKLOG, OFFER_DETACH | TAG_LAUNCHES);
        Ok(())
    }

    pub fn serve_init_event(&mut self, init_event: InitEvent) -> Option<InferiorEvent> {
        match init_event {
            InitEvent::Connected(mut gpu) => {
                gpu.heap.clone_from(&self.image.heap);
                gpu.host_symbols.clone_from(&self.image.host.symbols);
                self.set_agent_options(TAG_LAUNCHES, 0);
                self.image.graphs = GraphWatch::arm(&mut self.process).unwrap_or_else(|_| {
                    gpu.expect_graphs();
                    GraphWatch::default()
                });
                self.image.link = GpuLink::Attached(gpu);
                Some(InferiorEvent::Connected)
            }
            InitEvent::ConnectFailed(error) => Some(InferiorEvent::HandshakeFailed(error)),
            InitEvent::Refused(error) => self.give_up_gpu(GpuUnavailable::Connect(error)),
            InitEvent::Failed(NO_DEVICE) => self.give_up_gpu(GpuUnavailable::NoDevice),
            InitEvent::Failed(code) => self.give_up_gpu(GpuUnavailable::InitFailed(code)),
        }
    }

    /// Only the first reason is an event, since later ones follow from it.
    pub(crate) fn give_up_gpu(&mut self, why: GpuUnavailable) -> Option<InferiorEvent> {
        let first = &mut self.image.gpu_unavailable;
        first.is_none().then(|| InferiorEvent::GpuUnavailable(first.insert(Rc::new(why)).clone()))
    }
}
