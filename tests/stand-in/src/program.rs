//! The program's side of the stand-in: just enough of a driver for the CUDA runtime to reach `cuInit`.

#![allow(non_upper_case_globals)]

use std::ffi::{CStr, c_char};
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

pub static IS_STARTED: AtomicBool = AtomicBool::new(false);
/// Whether a debugger was there when CUDA started.
pub static WAS_DEBUGGED: AtomicBool = AtomicBool::new(false);

static CONNECTED: Mutex<Option<UnixStream>> = Mutex::new(None);
static LAUNCHES_TO_PLAY: AtomicU32 = AtomicU32::new(0);

const NO_DEVICE: u32 = 100;
const LAUNCH_FAILED: u32 = 719;
const NOT_SUPPORTED: u32 = 801;

#[unsafe(no_mangle)]
pub static cudbgApiClientPid: AtomicU32 = AtomicU32::new(0);
#[unsafe(no_mangle)]
pub static cudbgApiClientRevision: AtomicU32 = AtomicU32::new(0);
#[unsafe(no_mangle)]
pub static cudbgSessionId: AtomicU32 = AtomicU32::new(u32::MAX);
#[unsafe(no_mangle)]
pub static cudbgDebuggerCapabilities: AtomicU32 = AtomicU32::new(0);
#[unsafe(no_mangle)]
pub static cudbgIpcFlag: AtomicU32 = AtomicU32::new(0);

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn cuInit(_: u32) -> u32 {
    IS_STARTED.store(true, SeqCst);
    crate::setting("WORKER").into_iter().for_each(|_| crate::late_attach::start_worker());
    WAS_DEBUGGED.store(cudbgIpcFlag.load(SeqCst) == 1, SeqCst);
    match cudbgIpcFlag.load(SeqCst) {
        _ if crate::setting("LOADED").is_some() => 0,
        1 if let Some(launch) = crate::setting("AT_LAUNCH") => {
            LAUNCHES_TO_PLAY.store(launch.parse().unwrap(), SeqCst);
            *CONNECTED.lock().unwrap() = Some(accept_debugger(listen()));
            0
        }
        1 => play(accept_debugger(listen()), &[]),
        _ => NO_DEVICE,
    }
}

pub fn listen() -> UnixListener {
    UnixListener::bind_addr(&crate::socket_address(cudbgApiClientPid.load(SeqCst))).unwrap()
}

pub fn accept_debugger(listener: UnixListener) -> UnixStream {
    let mut debugger = listener.accept().unwrap().0;
    for variable in [&cudbgApiClientRevision, &cudbgSessionId, &cudbgDebuggerCapabilities] {
        debugger.write_all(&variable.load(SeqCst).to_le_bytes()).unwrap();
    }
    debugger
}

/// Counts a launch, and plays the recording if `STAND_IN_AT_LAUNCH` names it. Like the real driver, it records the stack.
pub fn count_launch() -> u32 {
    unsafe extern "C" {
        fn backtrace(frames: *mut u64, size: i32) -> i32;
    }
    if LAUNCHES_TO_PLAY.fetch_sub(1, SeqCst) != 1 {
        return 0;
    }
    let mut stack = [0; 128];
    // SAFETY: the array has that size.
    let count = unsafe { backtrace(stack.as_mut_ptr(), stack.len() as i32) };
    play(CONNECTED.lock().unwrap().take().unwrap(), &stack[..count as usize])
}

/// Sends the debugger's side the launch's `stack`, which starts the recording, and then prints and exits as the recorded program did. If the
/// debugger disconnects without sending that ending, the launch fails.
pub fn play(mut debugger: UnixStream, stack: &[u64]) -> u32 {
    let returns = stack.iter().flat_map(|address| address.to_le_bytes());
    debugger.write_all(&[stack.len() as u8].into_iter().chain(returns).collect::<Vec<_>>()).unwrap();
    let mut ending = Vec::new();
    debugger.read_to_end(&mut ending).unwrap();
    let Ok((printed, status)) = serde_json::from_slice::<(String, i32)>(&ending) else { return LAUNCH_FAILED };
    print!("{printed}");
    std::process::exit(status)
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: &mut i32) -> u32 {
    *version = 13000;
    0
}

extern "C" fn unsupported() -> u32 {
    NOT_SUPPORTED
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetProcAddress_v2(
    name: *const c_char,
    function: &mut *const (),
    _: i32,
    _: u64,
    _: *mut u32,
) -> u32 {
    // SAFETY: the runtime passes a C string.
    *function = match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"cuInit" => cuInit as *const (),
        b"cuDriverGetVersion" => cuDriverGetVersion as *const (),
        b"cuGetProcAddress" => cuGetProcAddress_v2 as *const (),
        _ => unsupported as *const (),
    };
    0
}
