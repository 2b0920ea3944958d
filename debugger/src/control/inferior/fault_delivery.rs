//! Delivering the error of a GPU fault to the program.
//!
//! With a debugger attached, the driver leaves a fault to it: the kernel runs on, and the program gets no error. So the
//! program's calls are made to return the error, and the kernel is ended in one of two ways.
//!
//! - The debugger detaches while a warp is at a breakpoint, and the driver aborts the context's work as after any fault.
//! - A driver that [holds faults](super::ProcessImage::holds_faults) would only wait for another debugger. There the
//!   kernel may run to its end. If it does not, the GPU stays suspended, and the calls that wait for it are made to return.

use std::time::{Duration, Instant};

use super::Inferior;
use crate::backend::Gpu;
use crate::backend::host::HostError;
use crate::backend::live::{GraphWatch, detach};
use crate::control::{Error, Event, Events};
use crate::ids::{HostAddr, HostThreadId};

/// How long kernels get to run to their end.
const KERNEL_TIMEOUT: Duration = Duration::from_millis(500);
/// How long the driver gets to abort them. It takes 0.4 s for a small program.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(3);
/// How many more faults a kernel is resumed from. Each takes about 20 ms.
const MAX_LATER_FAULTS: u32 = 16;
/// With a frozen GPU: the time between two checks for blocked calls, and the same once a thread is in a call.
const CHECK_INTERVALS: [Duration; 2] = [Duration::from_millis(500), Duration::from_millis(30)];

pub struct FaultDelivery {
    code: u32,
    /// Whether the driver has aborted the kernel, and so returns an error to the program by itself.
    pub is_native: bool,
    /// Whether the GPU is never to be resumed.
    pub is_frozen: bool,
    /// When to check whether the program still waits for the GPU.
    pub next_check: Option<Instant>,
    later_faults: u32,
    /// The driver calls that were in progress at the last check.
    waiting: Vec<(HostThreadId, HostAddr, Option<u64>)>,
}

impl Inferior {
    /// For a paused program whose GPU is suspended at a fault: has it get the error `code` when it is resumed.
    pub(crate) fn deliver_fault(&mut self, code: u32) -> Result<(), HostError> {
        self.fail_calls(code)?;
        let image = &mut self.image;
        let timeout = if image.holds_faults { KERNEL_TIMEOUT } else { DRIVER_TIMEOUT };
        let delivery = image.delivery.insert(FaultDelivery {
            code,
            is_native: false,
            is_frozen: false,
            next_check: Some(Instant::now() + timeout),
            later_faults: 0,
            waiting: Vec::new(),
        });
        let Some(mut gpu) = (!image.holds_faults).then(|| image.link.take_gpu()).flatten() else { return Ok(()) };
        self.process.resume()?;
        let aborted = self.process.with_children_detached(|process| {
            let is_trapped = gpu.trap_any_warp(process);
            detach(gpu, process, None).and(is_trapped)
        });
        // The program gets its error all the same.
        delivery.is_native =
            aborted.inspect_err(|error| tracing::debug!("the kernel is not ended: {error}")).unwrap_or(false);
        Ok(())
    }

    /// Has its CUDA calls return `code` from now on, as they would after a fault.
    fn fail_calls(&mut self, code: u32) -> Result<(), HostError> {
        let (image, process) = (&mut self.image, &mut self.process);
        // The traps on graph launches are needed for this.
        image.graphs = GraphWatch::default();
        image.link.cancel_deferred();
        image.agent.iter_mut().try_for_each(|agent| agent.turn_off())?;
        image.calls.iter_mut().try_for_each(|calls| calls.fail_calls(process, code))?;
        image.fault_poller.waited.drain(..).try_for_each(|thread| process.set_result(thread, code.into()))
    }

    /// Notes that a kernel which is running to its end has faulted again, or with `is_held` that the driver has suspended it.
    pub(crate) fn note_later_fault(&mut self, is_held: bool, events: &mut Events) -> Result<(), Error> {
        let Some(delivery) = &mut self.image.delivery else { return Ok(()) };
        delivery.later_faults += 1;
        if is_held || delivery.later_faults > MAX_LATER_FAULTS { self.freeze_gpu(events) } else { Ok(()) }
    }

    fn freeze_gpu(&mut self, events: &mut Events) -> Result<(), Error> {
        let image = &mut self.image;
        let Some(delivery) = image.delivery.as_mut().filter(|delivery| !delivery.is_frozen) else { return Ok(()) };
        (delivery.is_frozen, delivery.is_native, delivery.next_check) = (true, false, Some(Instant::now()));
        image.link.gpu_mut().map(|gpu| gpu.suspend()).transpose()?;
        image.calls.iter_mut().try_for_each(|calls| calls.fail_all_calls(&mut self.process, delivery.code))?;
        let text =
            "The kernel does not end by itself after its fault. It runs no further, and the program gets its error.";
        events.push_back(Event::Note(text.into()));
        Ok(())
    }

    /// For a running program: makes sure that no call waits long for a faulted kernel. Says whether the GPU has been
    /// suspended for that, and is to be resumed.
    pub(crate) fn bound_waits(&mut self, events: &mut Events) -> Result<bool, Error> {
        let (image, process) = (&mut self.image, &mut self.process);
        let (Some(delivery), Some(calls)) = (&mut image.delivery, &image.calls) else { return Ok(false) };
        if delivery.next_check.take_if(|at| *at <= Instant::now()).is_none() {
            return Ok(false);
        }
        if !delivery.is_frozen {
            image.link.gpu_mut().map(|gpu| gpu.suspend()).transpose()?;
            // Its kernels have had their time, and the program may live on for long.
            image.link.gpu_mut().into_iter().for_each(|gpu| gpu.locks = Default::default());
            let is_busy = image.link.gpu().map(|gpu| !gpu.snapshot().warps.is_empty());
            let is_stuck = is_busy.unwrap_or(image.holds_faults || calls.has_failing_calls());
            return if is_stuck { self.freeze_gpu(events).map(|()| false) } else { Ok(true) };
        }
        // A job that has been stopped, as by Ctrl-Z, is to stay so.
        if process.is_suspended() {
            delivery.next_check = Some(Instant::now() + CHECK_INTERVALS[0]);
            return Ok(false);
        }
        process.pause()?;
        let (layout, before) = (calls.symbols.layout(process.memory()), std::mem::take(&mut delivery.waiting));
        for (thread, caller) in calls.callers(process, &layout) {
            let call = (thread, caller.pc, caller.base);
            if before.contains(&call) {
                process.force_return(&layout, thread, &caller, delivery.code.into());
            }
            delivery.waiting.push(call);
        }
        delivery.next_check = Some(Instant::now() + CHECK_INTERVALS[usize::from(!delivery.waiting.is_empty())]);
        Ok(process.resume().map(|()| false)?)
    }
}
