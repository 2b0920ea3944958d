//! Detaching from a program's GPU, so that the program keeps running and can be attached to again.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use cuda_debugapi_sys::{Status, symbol};

use super::deferred_attach::with_thread_for_call;
use super::{Breakpoints, ConnectError, LiveGpu, find_driver};
use crate::backend::host::Process;
use crate::backend::{Gpu, GpuError};
use crate::ids::HostThreadId;

/// How long the driver gets to undo what it has done for the debugger.
const TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// How long a warp gets to come to a breakpoint that is just ahead of it, and how often.
const TRAP_TIMEOUT: Duration = Duration::from_millis(20);
const TRIES: usize = 8;
/// At most so many instructions get such a breakpoint.
const MAX_BREAKPOINTS: usize = 256;

/// Tells a program's driver that it has no debugger.
pub(crate) fn clear_debugger_flags(process: &Process) {
    let driver = find_driver(&process.libraries()).cloned();
    for name in [symbol::IPC_FLAG, symbol::CAPABILITIES, symbol::INITIALIZED] {
        let _ = driver.as_ref().and_then(|driver| driver.symbol(name)).map(|at| process.memory().write(at, &[0; 4]));
    }
}

impl LiveGpu {
    /// Lets the GPU run for `time` or until it stops, and suspends it.
    fn run_for(&mut self, time: Duration, process: &mut Process) -> Result<(), ConnectError> {
        self.resume()?;
        let (began, mut has_stopped) = (Instant::now(), false);
        while !has_stopped && began.elapsed() < time {
            process.run_for(POLL_INTERVAL)?;
            has_stopped = self.take_events()?.stopped;
            self.acknowledge()?;
        }
        Ok(self.suspend()?)
    }

    /// Removes all breakpoints, and runs the warps past them. The GPU is left suspended, for [`detach`].
    pub fn clear(&mut self, process: &mut Process) -> Result<(), ConnectError> {
        self.take_events()?;
        self.acknowledge()?;
        self.suspend()?;
        self.plant(&Default::default());
        self.run_for(2 * POLL_INTERVAL, process)
    }

    /// Brings a warp of a suspended GPU to a breakpoint, and returns whether one has come.
    ///
    /// The API has no call that ends a kernel. But a warp that is [detached](detach) from there runs into a trap with
    /// no debugger, and the driver then ends all work of its context, as after any fault.
    pub(crate) fn trap_any_warp(&mut self, process: &mut Process) -> Result<bool, ConnectError> {
        for _ in 0..TRIES {
            let own = || self.modules.values().filter(|module| !module.is_driver);
            // If these warps exit, no kernel that is queued after theirs may run.
            let starts = own().flat_map(|it| it.section_starts().into_values().map(|at| ((it.device, at), it.id)));
            let places: BTreeSet<_> = self
                .snapshot
                .warps
                .values()
                .flat_map(|it| [it.active_pc(), it.active_pc().next()].map(|pc| (it.id.device, pc)))
                .collect();
            let module_at = |(device, pc)| Some(((device, pc), (self as &dyn Gpu).code_at(device, pc)?.module.id));
            let wanted: Breakpoints =
                places.into_iter().take(MAX_BREAKPOINTS).filter_map(module_at).chain(starts).collect();
            self.plant(&wanted);
            self.run_for(TRAP_TIMEOUT, process)?;
            if !self.trapped.is_empty() || self.snapshot.warps.is_empty() {
                break;
            }
        }
        if self.trapped.is_empty() {
            self.plant(&Default::default());
        }
        Ok(!self.trapped.is_empty())
    }
}

fn undo_attach(gpu: &mut LiveGpu, process: &mut Process, waiting: Option<HostThreadId>) -> Result<(), ConnectError> {
    let driver = find_driver(&process.libraries()).cloned().ok_or(ConnectError::NoGpu)?;
    let address = |name| driver.symbol(name).ok_or_else(|| ConnectError::NotADriver(driver.path.clone(), name));
    gpu.ignore_launches()?;
    let cleared = gpu.driver.clear_attach_state();
    let detach = address(symbol::DETACH)?;
    with_thread_for_call(process, waiting, |process, thread| process.call(thread, detach, [0; 6]))??;
    let must_run = process.memory().word(address(symbol::RESUME_FOR_ATTACH)?)? as u32;
    if must_run != 0 {
        gpu.driver.clean_up(must_run)?;
    }
    process.memory().write(address(symbol::INITIALIZED)?, &[0; 4])?;
    gpu.resume()?;
    let (began, mut is_complete) = (Instant::now(), must_run == 0);
    while !is_complete {
        if began.elapsed() > TIMEOUT {
            return Err(GpuError::refused(symbol::DETACH, Status::COMMUNICATION_FAILURE).into());
        }
        process.run_for(POLL_INTERVAL)?;
        is_complete = gpu.take_events()?.detached;
        gpu.acknowledge()?;
    }
    Ok(cleared?)
}

/// Detaches from the suspended GPU of a program whose threads run, by a call in the stopped thread `waiting` if there is
/// one. Whatever fails, the GPU is resumed.
pub fn detach(mut gpu: LiveGpu, process: &mut Process, waiting: Option<HostThreadId>) -> Result<(), ConnectError> {
    tracing::debug!("detaching");
    let undone = undo_attach(&mut gpu, process, waiting);
    let _ = gpu.resume();
    clear_debugger_flags(process);
    cuda_debugapi_sys::begin_session();
    tracing::debug!("detached: {undone:?}");
    undone
}
