//! Measures a launch before it happens: saves the GPU's memory, runs the kernel for its samples and for its counters,
//! and puts the memory back. The program's own launch then runs undisturbed, and is the one in the timeline.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Mutex;

use cudap_records::{Measured, Measurement, Stage, Topic, Work};
use cudarc::cupti::sys;
use cudarc::driver::sys as driver;

use crate::counters::Counters;
use crate::cupti::{Cupti, Fault, call};
use crate::link::locked;
use crate::{Tracer, device, now, sampling, this_thread};

struct Tools {
    /// By device. None if they cannot be read.
    counters: BTreeMap<u32, Option<Counters>>,
    checkpoints: Option<Cupti>,
}

/// A time in which the tracer used the GPU.
struct Pause {
    thread: u32,
    correlation: u32,
    calls: Range<u64>,
    work: Range<u64>,
}

static TOOLS: Mutex<Tools> = Mutex::new(Tools { counters: BTreeMap::new(), checkpoints: None });
/// In their order. They never overlap.
static PAUSES: Mutex<Vec<Pause>> = Mutex::new(Vec::new());

pub fn is_own_call(thread: u32, start: u64) -> bool {
    let pauses = locked(&PAUSES);
    let latest = pauses[..pauses.partition_point(|pause| pause.calls.start <= start)].last();
    latest.is_some_and(|pause| pause.thread == thread && pause.calls.contains(&start))
}

/// The tracer's launches have the correlation of the program's, and those for counters have no duration.
pub fn is_own_work(work: &Work) -> bool {
    let is_in = |pause: &Pause| work.duration == 0 || pause.work.contains(&work.start);
    locked(&PAUSES).iter().any(|pause| pause.correlation == work.correlation && is_in(pause))
}

fn amend_pause(change: impl FnOnce(&mut Pause)) {
    locked(&PAUSES).last_mut().map(change);
}

/// Makes the launch that `call` is about to make, and waits for it.
///
/// # Safety
/// `call` is of the function `name`, which is one of those matched here.
unsafe fn launch_again(name: &str, call: &sys::CUpti_CallbackData) -> Result<(), Fault> {
    // SAFETY: the arguments are the program's own. A `_ptsz` call differs only in what stream 0 means.
    let result = unsafe {
        if name.starts_with("cuLaunchKernelEx") {
            let it = &*call.functionParams.cast::<sys::cuLaunchKernelEx_params_st>();
            driver::cuLaunchKernelEx(it.config.cast(), it.f.cast(), it.kernelParams, it.extra)
        } else {
            // The parameters of a cooperative launch are those of a plain one, without the last.
            let it = &*call.functionParams.cast::<sys::cuLaunchCooperativeKernel_params_st>();
            let (grid, block) = ([it.gridDimX, it.gridDimY, it.gridDimZ], [it.blockDimX, it.blockDimY, it.blockDimZ]);
            let (kernel, shared, stream, values) = (it.f.cast(), it.sharedMemBytes, it.hStream.cast(), it.kernelParams);
            let ([gx, gy, gz], [bx, by, bz]) = (grid, block);
            if name.starts_with("cuLaunchKernel") {
                let extra = (*call.functionParams.cast::<sys::cuLaunchKernel_params_st>()).extra;
                driver::cuLaunchKernel(kernel, gx, gy, gz, bx, by, bz, shared, stream, values, extra)
            } else {
                driver::cuLaunchCooperativeKernel(kernel, gx, gy, gz, bx, by, bz, shared, stream, values)
            }
        }
    };
    result.result()?;
    device::drain()
}

/// The megabytes of the GPU and of the host that a checkpoint leaves free. Samples and counters need some after it.
const SPARE: [usize; 2] = [2048; 2];

/// A `CUpti_Checkpoint`, which cudarc does not have.
#[repr(C)]
#[derive(Default)]
struct Checkpoint {
    size: usize,
    context: usize,
    spare_megabytes: [usize; 2],
    flags: [u8; 2],
    private: usize,
}

pub fn send_catalogue(tracer: Tracer, context: *mut c_void) {
    let catalogue = locked(&TOOLS).counters(tracer, context).map(|counters| counters.catalogue(true));
    if let Some(catalogue) = catalogue.and_then(|it| tracer.link.check(Stage::Counting, it)) {
        tracer.link.tell(Topic::Catalogue(catalogue));
    }
}

/// Measures what `call` is about to launch. No other thread may use the GPU meanwhile.
///
/// # Safety
/// `call` is of the function `name`, which is one that [`launch_again`] knows.
pub unsafe fn launch(tracer: Tracer, name: &str, call: &sys::CUpti_CallbackData, kernel: &str, launch: u64) {
    let (thread, correlation, start) = (this_thread(), call.correlationId, now());
    locked(&PAUSES).push(Pause { thread, correlation, calls: start..u64::MAX, work: start..u64::MAX });
    let measurement = Measurement { kernel: kernel.into(), launch, correlation, thread, start, ..Default::default() };
    let mut measured = Measured { measurement, samples: Vec::new() };
    // SAFETY: the caller's promise.
    let again = || unsafe { launch_again(name, call) };
    tracer.link.check(Stage::Saving, locked(&TOOLS).measure(tracer, call.context.cast(), &again, &mut measured));
    let end = now();
    amend_pause(|pause| (pause.calls.end, pause.work.end) = (end, pause.work.end.min(end)));
    measured.measurement.duration = end - start;
    tracer.link.tell(Topic::Measured(measured));
}

impl Tools {
    fn counters(&mut self, tracer: Tracer, context: *mut c_void) -> Option<&Counters> {
        let device = tracer.link.check(Stage::Counting, device::current())?;
        let open = || tracer.link.check(Stage::Counting, Counters::open(tracer, device, context));
        self.counters.entry(device).or_insert_with(open).as_ref()
    }

    fn measure(
        &mut self,
        tracer: Tracer,
        context: *mut c_void,
        again: &dyn Fn() -> Result<(), Fault>,
        measured: &mut Measured,
    ) -> Result<(), Fault> {
        let Tracer { cupti, link } = tracer;
        if self.counters(tracer, context).is_none() {
            return Ok(());
        }
        if self.checkpoints.is_none() {
            self.checkpoints = Some(cupti.sibling("libcheckpoint.so")?);
        }
        let (Some(library), Some(Some(counters))) = (&self.checkpoints, self.counters.get(&device::current()?)) else {
            return Ok(());
        };
        device::drain()?;
        let mut saved = Checkpoint {
            size: size_of::<Checkpoint>(),
            context: context as usize,
            spare_megabytes: SPARE,
            ..Default::default()
        };
        let saved = &raw mut saved;
        // SAFETY: the structure is as the library's header has it, and outlives these calls.
        unsafe {
            call!(library, cuptiCheckpointSave(saved => *mut Checkpoint))?;
            let restore = || call!(library, cuptiCheckpointRestore(saved => *mut Checkpoint));
            let mut take = || {
                for (index, period) in sampling::PERIODS.into_iter().enumerate() {
                    let samples = sampling::sample(cupti, context, period, again);
                    restore()?;
                    let has_overflowed = samples.as_ref().is_err_and(|fault| fault.code == sampling::OVERFLOW);
                    if !has_overflowed || index + 1 == sampling::PERIODS.len() {
                        measured.samples = link.check(Stage::Sampling, samples).unwrap_or_default();
                        break;
                    }
                }
                measured.measurement.values =
                    link.check(Stage::Counting, counters.count(context, again)).unwrap_or_default();
                amend_pause(|pause| pause.work.end = now());
                restore()
            };
            take().and(call!(library, cuptiCheckpointFree(saved => *mut Checkpoint)))
        }
    }
}
