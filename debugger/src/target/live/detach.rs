//! Taking the debugger off a program's GPU, so that the program runs on and can be attached to again.

use std::time::{Duration, Instant};

use cuda_debugapi_sys::{Status, symbol};

use super::standby::borrow_thread;
use super::{ConnectError, DRIVER, LiveGpu};
use crate::target::GpuError;
use crate::target::host::Process;

/// How long the driver gets to undo what it has done for the debugger.
const PATIENCE: Duration = Duration::from_secs(10);
const MOMENT: Duration = Duration::from_millis(1);

/// Has a program's driver expect no debugger.
pub fn dismiss(process: &Process) {
    let driver = process.library_named(DRIVER);
    for name in [symbol::IPC_FLAG, symbol::CAPABILITIES, symbol::INITIALIZED] {
        let _ = driver.as_ref().and_then(|driver| driver.symbol(name)).map(|at| process.memory().write(at, &[0; 4]));
    }
}

fn undo(gpu: &mut LiveGpu, process: &mut Process) -> Result<(), ConnectError> {
    let driver = process.library_named(DRIVER).ok_or(ConnectError::NoGpu)?;
    let address = |name| driver.symbol(name).ok_or_else(|| ConnectError::NotADriver(driver.path.clone(), name));
    gpu.take_events()?;
    gpu.acknowledge()?;
    gpu.suspend()?;
    gpu.plant(&Default::default());
    gpu.ignore_launches()?;
    // A warp that is detached from while it stands at a breakpoint fails its launch, even with that taken out.
    gpu.resume()?;
    for _ in 0..2 {
        process.keep_going(MOMENT)?;
        gpu.take_events()?;
        gpu.acknowledge()?;
    }
    gpu.suspend()?;
    let cleared = gpu.driver.clear_attach_state();
    let thread = borrow_thread(process)?;
    let called = process.call(thread, address(symbol::DETACH)?, [0; 6]);
    process.release(thread)?;
    called?;
    let must_run = process.memory().word(address(symbol::RESUME_FOR_ATTACH)?)? as u32;
    if must_run != 0 {
        gpu.driver.clean_up(must_run)?;
    }
    process.memory().write(address(symbol::INITIALIZED)?, &[0; 4])?;
    gpu.resume()?;
    let (began, mut is_complete) = (Instant::now(), must_run == 0);
    while !is_complete {
        if began.elapsed() > PATIENCE {
            return Err(GpuError::Driver { call: symbol::DETACH, status: Status::COMMUNICATION_FAILURE }.into());
        }
        process.keep_going(MOMENT)?;
        is_complete = gpu.take_events()?.detached;
        gpu.acknowledge()?;
    }
    Ok(cleared?)
}

/// Detaches from a program whose threads run. Whatever fails, the GPU is let run.
pub fn detach(mut gpu: LiveGpu, process: &mut Process) -> Result<(), ConnectError> {
    tracing::debug!("detaching");
    let undone = undo(&mut gpu, process);
    let _ = gpu.resume();
    dismiss(process);
    tracing::debug!("detached: {undone:?}");
    undone
}
