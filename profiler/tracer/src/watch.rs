//! The calls of the driver that `--metrics` watches: which launch to measure, and whether that is safe.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use cudap_records::{Hazard, Launching, Stage, Topic, Verdict};
use cudarc::cupti::sys::{self, CUpti_ApiCallbackSite::CUPTI_API_ENTER};

use crate::cupti::{Fault, text};
use crate::link::{Link, locked};
use crate::{Tracer, device, gate, measure, nvtx, this_thread};

/// The starts of the names of calls that change the GPU's memory, or what may be done to it.
const CHANGING: [&str; 11] = [
    "cuGraphLaunch",
    "cuLaunch",
    "cuMemAlloc",
    "cuMemBatchDecompress",
    "cuMemFree",
    "cuMemMap",
    "cuMemUnmap",
    "cuMemcpy",
    "cuMemset",
    "cuStreamBatchMemOp",
    "cuStreamWriteValue",
];
const CAPTURING: [&str; 2] = ["cuStreamBeginCapture", "cuStreamEndCapture"];
const PINNING: [&str; 3] = ["cuMemAllocHost", "cuMemHostAlloc", "cuMemHostRegister"];
/// Those after which another process or another GPU may write to it.
const SHARING: [&str; 10] = [
    "cuCtxEnablePeerAccess",
    "cuGraphicsMapResources",
    "cuImportExternalMemory",
    "cuIpcGetMemHandle",
    "cuIpcOpenMemHandle",
    "cuMemExportToShareableHandle",
    "cuMemImportFromShareableHandle",
    "cuMemPoolExportPointer",
    "cuMemPoolImportPointer",
    "cuMulticastBind",
];
/// These share it only if they name another GPU.
const GRANTING: [&str; 2] = ["cuMemSetAccess", "cuMemPoolSetAccess"];
const MEASURABLE: [&str; 3] = ["cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel"];

/// How often a kernel has been launched, and the launch that the collector wants to hear of next.
struct Count {
    launches: u64,
    next: Option<u64>,
}

static COUNTS: Mutex<BTreeMap<String, Count>> = Mutex::new(BTreeMap::new());
/// The threads that have pinned memory and launched nothing. They are there to fill it.
static LOADERS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
static IS_SHARED: AtomicBool = AtomicBool::new(false);
/// Waiting for the GPU while a graph is captured would spoil the capture.
static CAPTURES: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// How many watched calls this thread is in. Those that the tracer makes come to the callback too.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static HAS_LAUNCHED: Cell<bool> = const { Cell::new(false) };
}

fn is_among(starts: &[&str], call: &str) -> bool {
    starts.iter().any(|start| call.starts_with(start))
}

pub fn watches(call: &str) -> bool {
    [&CHANGING[..], &CAPTURING, &PINNING, &SHARING, &GRANTING].iter().any(|starts| is_among(starts, call))
}

/// # Safety
/// `call` is of the function `name`.
unsafe fn grants_to_peer(name: &str, call: &sys::CUpti_CallbackData) -> bool {
    const GPU: u32 = 1;
    // SAFETY: the caller's promise.
    let (grants, count) = unsafe {
        match GRANTING.iter().position(|it| *it == name) {
            Some(0) => {
                call.functionParams.cast::<sys::cuMemSetAccess_params_st>().as_ref().map(|it| (it.desc, it.count))
            }
            Some(_) => {
                call.functionParams.cast::<sys::cuMemPoolSetAccess_params_st>().as_ref().map(|it| (it.map, it.count))
            }
            None => None,
        }
    }
    .unwrap_or((std::ptr::null(), 0));
    // SAFETY: the call has that many. Each is the kind of a place, its number and its rights.
    let grant = |index| unsafe { *grants.cast::<[u32; 3]>().add(index) };
    let is_peer =
        |[kind, id, rights]: [u32; 3]| kind == GPU && rights != 0 && device::current().is_ok_and(|own| own != id);
    !grants.is_null() && (0..count).map(grant).any(is_peer)
}

fn hazard(link: &Link) -> Hazard {
    // SAFETY: signal 0 only asks whether the thread is there.
    let lives = |thread: &u32| unsafe { libc::syscall(libc::SYS_tgkill, link.process, *thread, 0) == 0 };
    match () {
        () if IS_SHARED.load(SeqCst) => Hazard::Peer,
        () if locked(&LOADERS).iter().any(lives) => Hazard::Loader,
        () => Hazard::None,
    }
}

/// Counts a launch, and gives its number if it is to be measured.
fn choose(link: &Link, kernel: &str) -> Option<u64> {
    let mut counts = locked(&COUNTS);
    if !counts.contains_key(kernel) {
        counts.insert(kernel.into(), Count { launches: 0, next: Some(1) });
    }
    let count = counts.get_mut(kernel)?;
    count.launches += 1;
    let launch = count.next.filter(|next| *next == count.launches)?;
    let launching = Launching { kernel: kernel.into(), launch, hazard: hazard(link).into() };
    let verdict: Verdict = link.ask(Topic::Launching(launching)).unwrap_or_default();
    count.next = verdict.next;
    verdict.measures.then_some(launch)
}

/// # Safety
/// `call` is of the function `name`.
unsafe fn before(tracer: Tracer, name: &str, call: &sys::CUpti_CallbackData) {
    let link = tracer.link;
    if name.contains("Launch") && !HAS_LAUNCHED.replace(true) {
        locked(&LOADERS).remove(&this_thread());
    } else if is_among(&PINNING, name) && !HAS_LAUNCHED.get() {
        locked(&LOADERS).insert(this_thread());
    } else if is_among(&SHARING, name)
        // SAFETY: the caller's promise.
        || unsafe { grants_to_peer(name, call) }
    {
        IS_SHARED.store(true, SeqCst);
    }
    if link.orders.list && !call.context.is_null() {
        measure::send_catalogue(tracer, call.context.cast());
    }
    let is_free = || CAPTURES.load(SeqCst) == 0;
    if call.context.is_null()
        || !MEASURABLE.contains(&name.trim_end_matches("_ptsz"))
        || !is_free()
        || !nvtx::is_in_range(link)
    {
        return;
    }
    // SAFETY: a launch has its kernel's name there.
    let kernel = unsafe { text(call.symbolName) };
    let Some(launch) = choose(link, &kernel) else { return };
    // SAFETY: the caller's promise, and the name is that of a launch.
    if gate::alone(|| is_free().then(|| unsafe { measure::launch(tracer, name, call, &kernel, launch) }))
        .flatten()
        .is_none()
    {
        link.report(Stage::Waiting, Fault::new(""));
    }
}

/// # Safety
/// `call` is what CUPTI passes to a callback.
pub unsafe fn on_call(tracer: Tracer, call: &sys::CUpti_CallbackData) {
    // SAFETY: the caller's promise.
    let name = unsafe { text(call.functionName) };
    if call.callbackSite == CUPTI_API_ENTER {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            // SAFETY: the caller's promise.
            unsafe { before(tracer, &name, call) };
            gate::enter();
        }
    } else if DEPTH.replace(DEPTH.get().saturating_sub(1)) == 1 {
        // SAFETY: at a driver call's end this is its result.
        let is_done = unsafe { *call.functionReturnValue.cast::<u32>() } == 0;
        if is_done && name.starts_with(CAPTURING[0]) {
            CAPTURES.fetch_add(1, SeqCst);
        } else if name.starts_with(CAPTURING[1]) {
            _ = CAPTURES.fetch_update(SeqCst, SeqCst, |captures| captures.checked_sub(1));
        }
        gate::leave();
    }
}
