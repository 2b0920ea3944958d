//! Detecting when a program starts CUDA, and connecting its copy of the driver to cudap's.
//!
//! The dynamic loader is watched until the driver is mapped, and then the driver's `cuInit`. With the calling thread
//! stopped there, the same library is opened in this process, and both copies are told who the debugger is.
//!
//! The program's copy then listens on a socket, and ours calls it: once when the API is initialised, and after that
//! only twice a second. So the API is initialised when the socket is there, which saves half a second.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use cuda_debugapi_sys::{Api, Capability, LoadError, Status, Version, symbol};

use super::LiveGpu;
use super::driver::Driver;
use crate::backend::GpuError;
use crate::backend::host::{HostError, Library, Process};
use crate::ids::{HostAddr, HostThreadId};

/// How long the program's socket is waited for. With a driver that connects in another way, this is the delay.
pub(super) const SOCKET_TIMEOUT: Duration = Duration::from_millis(500);
/// The name of the driver's library.
const DRIVER: &str = "libcuda.so";

/// The driver among `libraries`. Under WSL a small library of the same name only passes calls on to it.
pub(crate) fn find_driver(libraries: &[Library]) -> Option<&Library> {
    libraries.iter().find(|library| library.is_named(DRIVER) && library.symbol(symbol::IPC_FLAG).is_some())
}

/// Why the GPU cannot be debugged. Each message ends with what to do.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The driver's library is missing.
    #[error(
        "The NVIDIA driver is not installed, or cannot be loaded ({0}). Install it; in a container, pass the GPU in, as `docker run --gpus all` does."
    )]
    NoDriver(String),
    /// The driver is there without its debugger.
    #[error(
        "The driver's debugger library is missing ({0}). Install the package of your driver's version that has libcudadebugger.so.1, such as libcudadebugger1 or nvidia-driver-cuda-libs."
    )]
    NoDebuggerLibrary(String),
    /// The library is the toolkit's stub, or something else of that name.
    #[error("{} is not a real NVIDIA driver: it lacks {}. If it is the toolkit's stub, take its folder out of LD_LIBRARY_PATH.", .0.display(), .1)]
    NotADriver(PathBuf, &'static str),
    /// The driver is too old.
    #[error("The driver's Debugger API is version {0}. Install a driver for CUDA 12.4 or later.")]
    TooOld(Version),
    /// There is no GPU.
    #[error("The driver finds no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES.")]
    NoGpu,
    /// The GPU drives a display, whose watchdog would end a stopped kernel.
    #[error(
        "The GPU is in use by a display that does not allow debugging. Pick another with CUDA_VISIBLE_DEVICES, or stop the display server."
    )]
    Watchdog,
    /// The driver has accepted the request to attach, and then waits for one of its own locks.
    #[error(
        "The driver does not let a debugger attach. That happens while a kernel does not end and the program waits for room in the full launch queue behind it. Start the program under cudap, as in `cudap triage -- PROGRAM`, which keeps that queue from filling."
    )]
    Busy,
    /// NVIDIA's library has crashed in this process, and cannot start again.
    #[error("{}.", GpuError::Crashed)]
    Crashed,
    /// Anything else that the driver refused.
    #[error(
        "The Debugger API did not start: {0}. Make sure that no other debugger or profiler is on this program, and run `cudap doctor`."
    )]
    Refused(GpuError),
    /// The program could not be written to.
    #[error("{0}")]
    Host(#[from] HostError),
}

impl From<LoadError> for ConnectError {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::NoDriver(cause) => Self::NoDriver(cause),
            LoadError::NoBackEnd(cause) => Self::NoDebuggerLibrary(cause),
            LoadError::NoSymbol { path, symbol } => Self::NotADriver(path, symbol),
            LoadError::TooOld(version) => Self::TooOld(version),
            LoadError::Refused(status) => GpuError::refused("cudbgGetAPI", status).into(),
        }
    }
}

impl From<GpuError> for ConnectError {
    fn from(error: GpuError) -> Self {
        match error {
            GpuError::Driver { status: Status::NO_DEVICE_AVAILABLE, .. } => Self::NoGpu,
            GpuError::Driver { status: Status::ALL_DEVICES_WATCHDOGGED, .. } => Self::Watchdog,
            GpuError::Crashed => Self::Crashed,
            other => Self::Refused(other),
        }
    }
}

/// The outcome of a program's `cuInit`.
pub enum InitEvent {
    /// The program is starting CUDA, and this is its GPU.
    Connected(Box<LiveGpu>),
    /// The program is starting CUDA, and runs on without a debugger.
    Refused(ConnectError),
    /// The program is starting CUDA, and waits for a debugger that has failed to connect.
    ConnectFailed(ConnectError),
    /// `cuInit` returned this error.
    Failed(u32),
}

/// How far a program has come toward using the GPU.
#[derive(Default)]
pub enum DriverWatch {
    /// Nothing is watched.
    #[default]
    Idle,
    /// The driver is not mapped yet. The loader calls this address whenever it has changed what is.
    Loader(HostAddr),
    /// A library of the driver's name is mapped that is not the driver. It may load that, at the latest in its
    /// `cuInit`.
    Shim {
        /// The loader's hook.
        loader: HostAddr,
        /// The library.
        library: Library,
        /// Its `cuInit`, or where that returns to once it has been called.
        trap: HostAddr,
    },
    /// The driver is mapped and has not been started.
    Mapped {
        /// The loader's hook, kept in case the program unloads the driver and loads it again.
        loader: HostAddr,
        /// The driver's `cuInit`.
        init: HostAddr,
        /// The driver.
        driver: Library,
    },
    /// A thread is inside `cuInit`.
    Starting {
        /// The thread.
        thread: HostThreadId,
        /// The address that it returns to.
        caller: HostAddr,
        /// The API while it is not initialised, and when the program was told to expect it.
        expected: Option<(Api, Instant)>,
    },
    /// The program has started CUDA, or tried to.
    Started,
}

impl DriverWatch {
    /// Starts to watch a program that has just been executed.
    pub fn arm(process: &mut Process) -> Result<Self, HostError> {
        let Some(hook) = process.loader().and_then(|loader| loader.symbol("_dl_debug_state")) else {
            return Ok(Self::Idle);
        };
        process.set_trap(hook).map(|()| Self::Loader(hook))
    }

    /// Starts to watch a program that has been running, and may have the driver mapped.
    pub(crate) fn for_running_process(process: &mut Process) -> Result<Self, HostError> {
        let mut watch = Self::arm(process)?;
        if let Self::Loader(loader) = watch {
            watch.libraries_changed(process, loader)?;
        }
        Ok(watch)
    }

    /// Notes that the program had started CUDA before it was traced.
    pub fn skip(&mut self, process: &mut Process) -> Result<(), HostError> {
        let Self::Mapped { loader, init, .. } = std::mem::replace(self, Self::Started) else { return Ok(()) };
        process.clear_trap(loader).and_then(|()| process.clear_trap(init))
    }

    /// Looks at a thread that has stopped on the trap at `at`.
    pub fn trapped(
        &mut self,
        process: &mut Process,
        thread: HostThreadId,
        at: HostAddr,
    ) -> Result<Option<InitEvent>, HostError> {
        match *self {
            Self::Loader(loader) | Self::Shim { loader, .. } | Self::Mapped { loader, .. } if at == loader => {
                self.libraries_changed(process, loader)?
            }
            Self::Shim { loader, ref library, ref mut trap } if at == *trap => {
                process.clear_trap(at)?;
                if library.symbol("cuInit") == Some(at) {
                    *trap = process.return_address(thread)?;
                    return process.set_trap(*trap).map(|()| None);
                }
                let error = ConnectError::NotADriver(library.path.clone(), symbol::IPC_FLAG);
                *self = Self::Started;
                return process.clear_trap(loader).map(|()| Some(InitEvent::Refused(error)));
            }
            Self::Mapped { init, ref driver, .. } if at == init => {
                let api = try_api(driver).and_then(|api| set_debugger_flags(process, driver, api).map(|()| api));
                self.enter_init(process, thread, api.as_ref().ok().map(|api| (*api, Instant::now())))?;
                return Ok(api.err().map(InitEvent::Refused));
            }
            Self::Starting { thread: starter, caller, expected } if (thread, at) == (starter, caller) => {
                tracing::debug!("cuInit has returned");
                *self = Self::Started;
                process.clear_trap(caller)?;
                return Ok(match process.result(thread)? as u32 {
                    0 => expected.map(|(api, _)| connect(api, process)),
                    code => Some(InitEvent::Failed(code)),
                });
            }
            _ => {}
        }
        Ok(None)
    }

    /// The driver, if the trap at `at` is the one on its `cuInit`.
    pub(crate) fn driver_starting_at(&self, at: HostAddr) -> Option<&Library> {
        if let Self::Mapped { init, driver, .. } = self { Some(driver).filter(|_| *init == at) } else { None }
    }

    /// Removes the trap on `cuInit`, where `thread` has stopped, and sets one on its return address.
    pub(super) fn enter_init(
        &mut self,
        process: &mut Process,
        thread: HostThreadId,
        expected: Option<(Api, Instant)>,
    ) -> Result<(), HostError> {
        let Self::Mapped { loader, init, .. } = *self else { return Ok(()) };
        let caller = process.return_address(thread)?;
        process.clear_trap(loader)?;
        process.clear_trap(init)?;
        process.set_trap(caller)?;
        *self = Self::Starting { thread, caller, expected };
        Ok(())
    }

    /// Whether [`DriverWatch::poll`] has to be called again soon.
    pub(crate) fn needs_polling(&self) -> bool {
        matches!(self, Self::Starting { expected: Some(_), .. })
    }

    /// Connects, if the program has become ready for that.
    pub fn poll(&mut self, process: &Process) -> Option<InitEvent> {
        let Self::Starting { expected, .. } = self else { return None };
        let (api, _) = expected.take_if(|(_, since)| since.elapsed() > SOCKET_TIMEOUT || program_listens())?;
        Some(connect(api, process))
    }

    fn libraries_changed(&mut self, process: &mut Process, loader: HostAddr) -> Result<(), HostError> {
        let all = process.loaded();
        let named: Vec<_> = all.iter().filter(|library| library.is_named(DRIVER)).cloned().collect();
        match self {
            Self::Mapped { driver, .. } if named.contains(driver) => return Ok(()),
            Self::Shim { library, .. } if named == [library.clone()] => return Ok(()),
            Self::Mapped { driver: old, init: trap, .. } | Self::Shim { library: old, trap, .. } => {
                if named.contains(old) { process.clear_trap(*trap)? } else { process.forget_trap(*trap) }
            }
            _ => {}
        }
        *self = Self::Loader(loader);
        let driver = find_driver(&named);
        if let Some((init, library)) = driver.or(named.first()).and_then(|it| Some((it.symbol("cuInit")?, it.clone())))
        {
            process.set_trap(init)?;
            *self = match driver {
                Some(_) => Self::Mapped { loader, init, driver: library },
                None => Self::Shim { loader, library, trap: init },
            };
        }
        Ok(())
    }

    /// Whether the program has the driver mapped, or had.
    pub(crate) fn saw_driver(&self) -> bool {
        !matches!(self, Self::Idle | Self::Loader(_))
    }
}

/// The behaviour to ask for. A driver ignores the bits that it does not know.
fn capabilities(version: Version) -> u32 {
    let since = [
        (Version::OLDEST_RELEASE, Capability::LAZY_FUNCTION_LOADING),
        (Version::OLDEST_RELEASE, Capability::REPORT_EXCEPTIONS_IN_EXITED_WARPS),
        (Version::OLDEST_RELEASE, Capability::NO_CONTEXT_PUSH_POP_EVENTS),
        (super::driver::ANNOUNCES_STOPS, Capability::SUSPEND_EVENTS),
        ((12, 9), Capability::COLLECT_CPU_CALL_STACK_FOR_KERNEL_LAUNCHES),
        ((13, 0), Capability::FLUSH_PRINTF_ON_SUSPEND),
    ];
    since.iter().filter(|(release, _)| *release <= version.release).fold(0, |bits, (_, capability)| bits | capability.0)
}

/// A socket through which a program connects to its debugger. It is named `KIND_process_DEBUGGER_SESSION`.
struct HandshakeSocket {
    kind: String,
    debugger: u32,
    session: u32,
    accepts_calls: bool,
}

fn handshake_sockets() -> Vec<HandshakeSocket> {
    let place = |line: &str| {
        let (kind, numbers) = line.rsplit_once(' ')?.1.rsplit_once("_process_")?;
        let ((debugger, session), flags) = (numbers.split_once('_')?, line.split(' ').nth(3)?);
        let (debugger, session) = (debugger.parse().ok()?, session.parse().ok()?);
        Some(HandshakeSocket { kind: kind.into(), debugger, session, accepts_calls: flags == "00010000" })
    };
    String::from_utf8_lossy(&std::fs::read("/proc/net/unix").unwrap_or_default()).lines().filter_map(place).collect()
}

pub(super) fn program_listens() -> bool {
    let own = (std::process::id(), cuda_debugapi_sys::session());
    handshake_sockets().iter().any(|place| (place.debugger, place.session) == own && place.accepts_calls)
}

/// Whether another process debugs a GPU of this machine. One in another container cannot be seen.
pub(crate) fn has_other_debugger() -> bool {
    let (ours, others): (Vec<_>, Vec<_>) =
        handshake_sockets().into_iter().partition(|place| place.debugger == std::process::id());
    // A program that has been detached from keeps listening.
    let is_there = |other: &&HandshakeSocket| !other.accepts_calls;
    others.iter().filter(is_there).any(|other| ours.iter().any(|own| own.kind == other.kind))
}

fn connect(api: Api, process: &Process) -> InitEvent {
    tracing::debug!("connecting");
    let gpu = Driver::connect(api).and_then(|driver| LiveGpu::new(driver, process.memory().clone()));
    gpu.map_or_else(|error| InitEvent::ConnectFailed(error.into()), |gpu| InitEvent::Connected(gpu.into()))
}

/// Opens the program's driver here, and makes sure by a trial that the API works.
pub(super) fn try_api(library: &Library) -> Result<Api, ConnectError> {
    super::port::close_to_others();
    let api = super::crash::guarded(|| Api::load(&library.path))??;
    tracing::info!("Debugger API {} from {}", api.version(), library.path.display());
    drop(Driver::initialize(api)?);
    tracing::debug!("the API works");
    Ok(api)
}

/// Tells the program to expect a debugger.
pub(super) fn set_debugger_flags(process: &Process, library: &Library, api: Api) -> Result<(), ConnectError> {
    let version = api.version();
    // The flag goes last: until it is set the program runs as if nobody were here.
    let rest = [(symbol::CAPABILITIES, capabilities(version)), (symbol::IPC_FLAG, 1)];
    for (name, value) in version.identity().into_iter().chain(rest) {
        let address = library.symbol(name).ok_or_else(|| ConnectError::NotADriver(library.path.clone(), name))?;
        process.memory().write(address, &value.to_le_bytes())?;
    }
    Ok(())
}

impl LiveGpu {
    /// Starts and ends the Debugger API with no program, to see whether it works here.
    pub fn probe(driver: &std::path::Path) -> Result<Version, ConnectError> {
        Ok(Driver::initialize(Api::load(driver)?)?.version())
    }
}
