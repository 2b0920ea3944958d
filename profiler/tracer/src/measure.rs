//! Measures a launch before it happens: saves the GPU's memory, runs the kernel for its samples and for its counters,
//! and puts the memory back. The program's own launch then runs undisturbed, and is the one in the timeline.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard};

use cudap_records::{Launching, Measured, Measurement, Stage, Topic, Verdict, Work};
use cudarc::cupti::sys::{self, CUpti_ApiCallbackSite::CUPTI_API_ENTER};
use cudarc::driver::sys as driver;

use crate::counters::Counters;
use crate::cupti::{Cupti, Fault, call, text};
use crate::link::locked;
use crate::{Tracer, device, now, nvtx, sampling, this_thread};

/// The starts of the names of calls that change the GPU's memory, or what may be done to it. Restoring the memory
/// would undo one that another thread made meanwhile, so they take turns.
const GATED: [&str; 10] = [
    "cuGraphLaunch",
    "cuLaunch",
    "cuMemAlloc",
    "cuMemFree",
    "cuMemMap",
    "cuMemUnmap",
    "cuMemcpy",
    "cuMemset",
    "cuStreamBeginCapture",
    "cuStreamEndCapture",
];

#[derive(Default)]
struct State {
    /// Kernels that the collector wants no more of.
    settled: HashSet<String>,
    /// By device. None if they cannot be read.
    counters: HashMap<u32, Option<Counters>>,
    checkpoints: Option<Cupti>,
    /// Waiting for the GPU while a graph is captured would spoil the capture.
    captures: u32,
    has_listed: bool,
}

/// A time in which the tracer used the GPU.
struct Pause {
    thread: u32,
    correlation: u32,
    calls: Range<u64>,
    work: Range<u64>,
}

static GATE: Mutex<Option<State>> = Mutex::new(None);
static PAUSES: Mutex<Vec<Pause>> = Mutex::new(Vec::new());
static HAS_PAUSED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// How many watched calls this thread is in. Those that the tracer makes come to the callback too.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// It has no destructor, so that calls from exit handlers still find it.
    static TURN: RefCell<std::mem::ManuallyDrop<Option<MutexGuard<'static, Option<State>>>>> =
        const { RefCell::new(std::mem::ManuallyDrop::new(None)) };
}

pub fn watches(call: &str) -> bool {
    GATED.iter().any(|start| call.starts_with(start))
}

fn in_pause(is_in: impl Fn(&Pause) -> bool) -> bool {
    HAS_PAUSED.load(SeqCst) && locked(&PAUSES).iter().any(is_in)
}

pub fn is_own_call(thread: u32, start: u64) -> bool {
    in_pause(|pause| pause.thread == thread && pause.calls.contains(&start))
}

/// The tracer's launches have the correlation of the program's, and those for counters have no duration.
pub fn is_own_work(work: &Work) -> bool {
    in_pause(|pause| pause.correlation == work.correlation && (work.duration == 0 || pause.work.contains(&work.start)))
}

fn amend_pause(change: impl FnOnce(&mut Pause)) {
    locked(&PAUSES).last_mut().map(change);
}

/// # Safety
/// `call` is what CUPTI passes to a callback.
pub unsafe fn on_call(tracer: Tracer, call: &sys::CUpti_CallbackData) {
    // SAFETY: the caller's promise.
    let name = unsafe { text(call.functionName) };
    if call.callbackSite != CUPTI_API_ENTER {
        DEPTH.set(DEPTH.get().saturating_sub(1));
        if DEPTH.get() == 0
            && let Some(mut turn) = TURN.with_borrow_mut(|turn| turn.take())
        {
            let captures = &mut turn.get_or_insert_default().captures;
            // SAFETY: at a driver call's end this is its result.
            let is_done = unsafe { *call.functionReturnValue.cast::<u32>() } == 0;
            *captures += u32::from(is_done && name.starts_with("cuStreamBeginCapture"));
            *captures = captures.saturating_sub(name.starts_with("cuStreamEndCapture").into());
        }
    } else if DEPTH.replace(DEPTH.get() + 1) == 0 {
        let mut turn = locked(&GATE);
        // SAFETY: the caller's promise.
        unsafe { turn.get_or_insert_default().enter(tracer, &name, call) };
        TURN.with_borrow_mut(|held| **held = Some(turn));
    }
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

impl State {
    fn counters(&mut self, tracer: Tracer, context: *mut c_void) -> Option<&Counters> {
        let device = tracer.link.check(Stage::Counting, device::current())?;
        let open = || tracer.link.check(Stage::Counting, Counters::open(tracer, device, context));
        self.counters.entry(device).or_insert_with(open).as_ref()
    }

    /// # Safety
    /// `call` is of the function `name`.
    unsafe fn enter(&mut self, tracer: Tracer, name: &str, call: &sys::CUpti_CallbackData) {
        let link = tracer.link;
        if link.orders.list && !call.context.is_null() && !std::mem::replace(&mut self.has_listed, true) {
            let catalogue = self.counters(tracer, call.context.cast()).map(|counters| counters.catalogue(true));
            if let Some(catalogue) = catalogue.and_then(|it| link.check(Stage::Counting, it)) {
                link.tell(Topic::Catalogue(catalogue));
            }
        }
        let launches = ["cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel"];
        if self.captures > 0 || call.context.is_null() || !launches.contains(&name.trim_end_matches("_ptsz")) {
            return;
        }
        // SAFETY: a launch has its kernel's name there.
        let kernel = unsafe { text(call.symbolName) }.into_owned();
        if self.settled.contains(&kernel) {
            return;
        }
        let launching = Launching { kernel: kernel.clone(), ranges: nvtx::open_ranges(link) };
        let verdict = link.ask(Topic::Launching(launching)).unwrap_or(Verdict { launch: None, is_last: true });
        self.settled.extend(verdict.is_last.then(|| kernel.clone()));
        let Some(launch) = verdict.launch else { return };

        let (thread, correlation, start) = (this_thread(), call.correlationId, now());
        locked(&PAUSES).push(Pause { thread, correlation, calls: start..u64::MAX, work: start..u64::MAX });
        HAS_PAUSED.store(true, SeqCst);
        let measurement = Measurement { kernel, launch, correlation, thread, start, ..Measurement::default() };
        let mut measured = Measured { measurement, samples: Vec::new() };
        // SAFETY: the caller's promise, and the name is that of a launch.
        let again = || unsafe { launch_again(name, call) };
        link.check(Stage::Saving, self.measure(tracer, call.context.cast(), &again, &mut measured));
        let end = now();
        amend_pause(|pause| (pause.calls.end, pause.work.end) = (end, pause.work.end.min(end)));
        measured.measurement.duration = end - start;
        link.tell(Topic::Measured(measured));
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
        let mut saved = Checkpoint { size: size_of::<Checkpoint>(), context: context as usize, ..Default::default() };
        let saved = &raw mut saved;
        // SAFETY: the structure is as the library's header has it, and outlives these calls.
        unsafe {
            call!(library, cuptiCheckpointSave(saved => *mut Checkpoint))?;
            let restore = || call!(library, cuptiCheckpointRestore(saved => *mut Checkpoint));
            let mut take = || {
                measured.samples =
                    link.check(Stage::Sampling, sampling::sample(cupti, context, again)).unwrap_or_default();
                restore()?;
                measured.measurement.values =
                    link.check(Stage::Counting, counters.count(context, again)).unwrap_or_default();
                amend_pause(|pause| pause.work.end = now());
                restore()
            };
            take().and(call!(library, cuptiCheckpointFree(saved => *mut Checkpoint)))
        }
    }
}
