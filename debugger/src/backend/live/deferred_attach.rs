//! Letting a program use the GPU without a debugger, and attaching when there is a reason to.
//!
//! A launch costs 15 times as much while the Debugger API is attached. Until then, the driver is told to suspend a
//! kernel that faults, so that its state is there to attach to.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use cuda_debugapi_sys::{Api, Status, Version, symbol};

use super::driver::Driver;
use super::handshake::{SOCKET_TIMEOUT, program_listens, set_debugger_flags, try_api};
use super::{ConnectError, DriverWatch, LiveGpu};
use crate::backend::GpuError;
use crate::backend::host::{Activity, DRIVER_THREAD_PREFIX, HostError, Library, Process};
use crate::ids::{HostAddr, HostThreadId};

/// The driver reads this as it starts. It is set only for that long: a child that inherited it would wait for ever.
pub(super) const WAIT_ON_EXCEPTION: &str = "CUDA_DEVICE_WAITS_ON_EXCEPTION";
/// With any of these set, the driver would not wait.
const CONFLICTS: [&str; 4] = [
    WAIT_ON_EXCEPTION,
    "CUDA_ENABLE_COREDUMP_ON_EXCEPTION",
    "CUDA_ENABLE_USER_TRIGGERED_COREDUMP",
    "CUDA_INJECTION64_PATH",
];
/// Where MPS has its pipes by default. Its clients cannot be attached to.
const MPS_PIPES: &str = "/tmp/nvidia-mps";
/// The device that only WSL has, and the first release that can be attached to there.
const WSL_GPU: &str = "/dev/dxg";
const ATTACHES_UNDER_WSL: (u32, u32) = (12, 9);
/// The driver's thread that does the work of attaching, and so must not be the one that asks for it.
const WORKER: &str = "cuda-EvtHandlr";
/// How long the driver gets to become ready, and again for each thing that it announces.
const TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// A program that has started CUDA, with no debugger attached yet.
pub(crate) struct DeferredAttach {
    api: Api,
    driver: Library,
    /// The name of the variable, while that is set.
    variable: Option<HostAddr>,
}

/// Gives `work` a thread in which to call the driver: the stopped thread `waiting`, or else at best one of the driver's own
/// that sleeps.
pub(crate) fn with_thread_for_call<T>(
    process: &mut Process,
    waiting: Option<HostThreadId>,
    work: impl FnOnce(&mut Process, HostThreadId) -> T,
) -> Result<T, HostError> {
    let rank = |name: &str, activity: Activity| (name == WORKER, activity, !name.starts_with(DRIVER_THREAD_PREFIX));
    process.with_thread_for_call(waiting, rank, work)
}

impl DeferredAttach {
    /// The architectures of the GPUs of a paused program, if it has started CUDA.
    pub(crate) fn has_started(process: &mut Process) -> Result<Option<Vec<u32>>, HostError> {
        with_thread_for_call(process, None, architectures)
    }

    /// For a program that had started CUDA before cudap attached, or that it has detached from.
    pub(crate) fn for_running_process(driver: &Library) -> Result<Self, ConnectError> {
        driver.symbol(symbol::ATTACH).ok_or_else(|| ConnectError::NotADriver(driver.path.clone(), symbol::ATTACH))?;
        Ok(Self { api: try_api(driver)?, driver: driver.clone(), variable: None })
    }

    /// For a `thread` at the start of `cuInit`. None if the debugger has to attach at once, or cannot attach.
    pub fn begin(
        watch: &mut DriverWatch,
        process: &mut Process,
        thread: HostThreadId,
        driver: &Library,
    ) -> Option<Self> {
        driver.symbol(symbol::ATTACH)?;
        for name in CONFLICTS {
            process.getenv(thread, name).ok()?.is_none().then_some(())?;
        }
        let api = try_api(driver).ok()?;
        let pipes = process.getenv(thread, "CUDA_MPS_PIPE_DIRECTORY").ok()?.unwrap_or(MPS_PIPES.into());
        let has_mps = Path::new(OsStr::from_bytes(&pipes)).join("control").exists();
        if has_mps || Path::new(WSL_GPU).exists() && api.version().release < ATTACHES_UNDER_WSL {
            return None;
        }
        let name = process.allocate_bytes(thread, format!("{WAIT_ON_EXCEPTION}\01").as_bytes()).ok()?;
        let value = name.0 + WAIT_ON_EXCEPTION.len() as u64 + 1;
        process.call_libc(thread, "setenv", [name.0, value, 1, 0, 0, 0]).ok()?;
        watch.enter_init(process, thread, None).ok()?;
        Some(Self { api, driver: driver.clone(), variable: Some(name) })
    }

    /// For that thread, when `cuInit` has returned: unsets the variable. Returns whether it was still set.
    pub(crate) fn finish_init(&mut self, process: &mut Process, thread: HostThreadId) -> Result<bool, HostError> {
        let unset = |name: HostAddr| process.call_libc(thread, "unsetenv", [name.0, 0, 0, 0, 0, 0]);
        Ok(self.variable.take().map(unset).transpose()?.is_some())
    }

    /// The version of the driver's API.
    pub fn version(&self) -> Version {
        self.api.version()
    }

    /// Whether `cuInit` has returned, before which nothing can attach.
    pub(crate) fn is_ready(&self) -> bool {
        self.variable.is_none()
    }

    /// Attaches, by a call in the stopped thread `waiting` if there is one. The GPU is left as if it ran, though
    /// the driver may have suspended it.
    pub fn attach(&self, process: &mut Process, waiting: Option<HostThreadId>) -> Result<LiveGpu, ConnectError> {
        tracing::debug!("attaching");
        set_debugger_flags(process, &self.driver, self.api)?;
        with_thread_for_call(process, waiting, |process, thread| self.request_attach(process, thread))??;
        tracing::debug!("the driver expects us");

        let began = Instant::now();
        while !program_listens() && began.elapsed() < SOCKET_TIMEOUT {
            process.run_for(POLL_INTERVAL)?;
        }
        let mut gpu = LiveGpu::new(Driver::connect(self.api)?, process.memory().clone())?;
        tracing::debug!("connected");
        let mut is_complete = process.memory().word(self.address(symbol::RESUME_FOR_ATTACH)?)? as u32 == 0;
        while !is_complete {
            if gpu.silent_since.elapsed() > TIMEOUT {
                return Err(ConnectError::Busy);
            }
            process.run_for(POLL_INTERVAL)?;
            is_complete = gpu.take_events()?.attached;
            gpu.acknowledge()?;
        }
        tracing::debug!("attached");
        Ok(gpu)
    }

    fn address(&self, name: &'static str) -> Result<HostAddr, ConnectError> {
        self.driver.symbol(name).ok_or_else(|| ConnectError::NotADriver(self.driver.path.clone(), name))
    }

    /// The driver refuses while another thread holds one of its locks.
    fn request_attach(&self, process: &mut Process, thread: HostThreadId) -> Result<(), ConnectError> {
        let (attach, error, began) =
            (self.address(symbol::ATTACH)?, self.address(symbol::INTERNAL_ERROR)?, Instant::now());
        loop {
            process.memory().write(error, &[0; 8])?;
            process.call(thread, attach, [0; 6])?;
            match Status(process.memory().word(error)? as u32) {
                Status::SUCCESS => return Ok(()),
                Status::ATTACH_NOT_POSSIBLE if began.elapsed() < TIMEOUT => process.run_for(10 * POLL_INTERVAL)?,
                status => return Err(GpuError::refused(symbol::ATTACH, status).into()),
            }
        }
    }
}

/// The architecture of each of the program's GPUs, by calls in `thread`. It needs no debugger.
pub(crate) fn architectures(process: &mut Process, thread: HostThreadId) -> Option<Vec<u32>> {
    const MAJOR: u64 = 75;
    const MINOR: u64 = 76;
    let (driver, answer) = (super::find_driver(&process.libraries())?.clone(), process.allocate(thread, 8).ok()?);
    let (count, attribute) = (driver.symbol("cuDeviceGetCount")?, driver.symbol("cuDeviceGetAttribute")?);
    let mut ask = |function, what, device: u32| {
        let status = process.call(thread, function, [answer.0, what, device.into(), 0, 0, 0]).ok()?;
        process.memory().word(answer).ok().filter(|_| status as u32 == 0).map(|word| word as u32)
    };
    (0..ask(count, 0, 0)?)
        .map(|device| Some(ask(attribute, MAJOR, device)? * 10 + ask(attribute, MINOR, device)?))
        .collect()
}
