//! The program's side of the stand-in, for a program that uses the driver API and supports late attach.

#![allow(non_upper_case_globals)]

use std::ffi::c_char;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Mutex, OnceLock};
use std::thread::JoinHandle;

use crate::program::{accept_debugger, count_launch, listen, play};

#[unsafe(no_mangle)]
static cudbgResumeForAttachDetach: AtomicU32 = AtomicU32::new(1);
#[unsafe(no_mangle)]
static cudbgReportedDriverInternalErrorCode: AtomicU64 = AtomicU64::new(0);

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: i32) -> *mut ();
}

static DEBUGGER: Mutex<Option<JoinHandle<UnixStream>>> = Mutex::new(None);

static WORKER: OnceLock<SyncSender<()>> = OnceLock::new();

/// Starts the thread of the driver's that has to run for each attach.
pub fn start_worker() {
    let (sender, requests) = sync_channel(0);
    std::thread::Builder::new().name("cuda-EvtHandlr".into()).spawn(move || requests.iter().count()).unwrap();
    // It has its name once it has taken a request.
    WORKER.get_or_init(|| sender).send(()).unwrap();
}

/// Each call waits for another thread, which loads a library and runs a helper process. The first then fails, as when
/// another thread holds a lock.
#[unsafe(no_mangle)]
extern "C" fn cudbgApiAttach() {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    if crate::setting("NO_ATTACH").is_some() {
        return cudbgReportedDriverInternalErrorCode.store(cuda_debugapi_sys::Status::NOT_SUPPORTED.0.into(), SeqCst);
    }
    WORKER.get().into_iter().for_each(|worker| worker.send(()).unwrap());
    let prepare = || {
        // SAFETY: the name is a C string, and the library is one of the C library's own.
        unsafe { dlopen(c"libresolv.so.2".as_ptr(), 1) };
        std::process::Command::new("true").status().unwrap()
    };
    assert!(std::thread::spawn(prepare).join().unwrap().success());
    if CALLS.fetch_add(1, SeqCst) == 0 {
        return cudbgReportedDriverInternalErrorCode
            .store(cuda_debugapi_sys::Status::ATTACH_NOT_POSSIBLE.0.into(), SeqCst);
    }
    cudbgResumeForAttachDetach.store(1, SeqCst);
    let listener = listen();
    *DEBUGGER.lock().unwrap() = Some(std::thread::spawn(|| accept_debugger(listener)));
}

#[unsafe(no_mangle)]
static cudbgDebuggerInitialized: AtomicU32 = AtomicU32::new(0);

/// The stand-in has no state to undo.
#[unsafe(no_mangle)]
extern "C" fn cudbgApiDetach() {
    cudbgResumeForAttachDetach.store(0, SeqCst);
    DEBUGGER.lock().unwrap().take();
}

#[unsafe(no_mangle)]
extern "C" fn cuLaunchKernel(
    function: u64,
    blocks: u32,
    _: u32,
    _: u32,
    threads: u32,
    _: u32,
    _: u32,
    _: u32,
    _: u64,
    parameters: *const *const u64,
) -> u32 {
    launch(function, blocks, threads, parameters)
}

/// Launches a kernel with a grid and blocks of one dimension.
pub(crate) fn launch(function: u64, blocks: u32, threads: u32, parameters: *const *const u64) -> u32 {
    let is_attached = || DEBUGGER.lock().unwrap().is_some() || crate::program::WAS_DEBUGGED.load(SeqCst);
    if crate::modules::launch(function, is_attached) {
        // SAFETY: a program that has its shadows shown launches only such kernels.
        unsafe { crate::shadows::run_checks(u64::from(blocks) * u64::from(threads).next_multiple_of(32), parameters) };
    }
    if crate::setting("IDLE").is_some() {
        return 0;
    }
    let attached = DEBUGGER.lock().unwrap().take();
    attached.map_or_else(count_launch, |debugger| play(debugger.join().unwrap(), &[]))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: &mut u32, attribute: u32) -> u32 {
    const MAJOR: u32 = 75;
    *value = if attribute == MAJOR { 9 } else { 0 };
    0
}

/// Defines exported functions. Each has its name in its code, so that the linker cannot merge two at one address.
macro_rules! exports {
    ($([$($name:ident)*] $parameters:tt $body:block)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name $parameters -> u32 {
            std::hint::black_box(stringify!($name));
            $body
        }
    )*)*};
}
pub(crate) use exports;

exports! {
    [cuDevicePrimaryCtxRetain] (made: &mut u64) { *made = 2; 0 }
    [cuDeviceGetCount] (count: &mut u32) { *count = 1; if crate::program::IS_STARTED.load(SeqCst) { 0 } else { 3 } }
    [cuMemcpyDtoH_v2] (value: &mut f32) { *value = 0.0; 0 }
}

type LogCallback = extern "C" fn(*mut (), u32, *const c_char);
static LOG: Mutex<Option<LogCallback>> = Mutex::new(None);

exports! {
    [cudbgReportDriverInternalError] () { 0 }
    [cuLogsRegisterCallback] (callback: LogCallback) { *LOG.lock().unwrap() = Some(callback); 0 }
    [cuFuncGetAttribute] (value: *mut u32, _: u32, function: u64) {
        if crate::modules::is_function(function) {
            // SAFETY: a caller with a real function passes a place for the value.
            unsafe { *value = 0 };
            return 0;
        }
        let line = c"Returning 400 (CUDA_ERROR_INVALID_HANDLE) from cuFuncGetAttribute";
        LOG.lock().unwrap().iter().for_each(|log| log(std::ptr::null_mut(), 0, line.as_ptr()));
        400
    }
}
