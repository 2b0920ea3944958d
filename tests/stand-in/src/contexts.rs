//! A primary context that is never destroyed, and green contexts that can be. A stream's handle is that of its context.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Mutex;

use crate::late_attach::exports;

const PRIMARY: u64 = 2;
const LEGACY: u64 = 1;
const NOT_READY: u32 = 600;

/// The stream in which each event has last been recorded. Their handles count from 1.
static EVENTS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// Whether each green context still exists. Their handles follow the primary context's.
static GREENS: Mutex<Vec<bool>> = Mutex::new(Vec::new());

thread_local! {
    /// It is never dropped, since the driver can be called from a handler of `exit`.
    static STACK: RefCell<ManuallyDrop<Vec<u64>>> = RefCell::new(ManuallyDrop::new(vec![PRIMARY]));
}

/// Using a destroyed handle is undefined behaviour in the real driver.
pub fn assert_live(handle: u64) {
    assert!(handle <= PRIMARY || GREENS.lock().unwrap()[green(handle)], "a destroyed context was used");
}

fn green(handle: u64) -> usize {
    (handle - PRIMARY - 1) as usize
}

fn record(event: u64, stream: u64) -> u32 {
    EVENTS.lock().unwrap().get_mut((event as usize).wrapping_sub(1)).into_iter().for_each(|own| *own = stream);
    0
}

exports! {
    [cuCtxGetCurrent cuStreamCreate] (made: &mut u64) { *made = STACK.with_borrow(|stack| stack[stack.len() - 1]); 0 }
    [cuStreamGetCtx] (_: u64, made: &mut u64) { *made = STACK.with_borrow(|stack| stack[stack.len() - 1]); 0 }
    [cuStreamIsCapturing] (_: u64, status: &mut u32) { *status = 0; 0 }
    [cuCtxRecordEvent] (_: u64, event: u64) { record(event, LEGACY) }
    [cuEventRecord] (event: u64, stream: u64) { record(event, stream) }
    [cuEventQuery] (event: u64) {
        let is_busy = crate::setting("BUSY").is_some_and(|state| state == "busy");
        if is_busy && EVENTS.lock().unwrap()[event as usize - 1] == LEGACY { NOT_READY } else { 0 }
    }
    [cuEventDestroy_v2] () { 0 }
    [cuEventCreate] (made: &mut u64) {
        let mut events = EVENTS.lock().unwrap();
        events.push(0);
        *made = events.len() as u64;
        0
    }
    [cuCtxSetCurrent] (handle: u64) { STACK.with_borrow_mut(|stack| **stack = vec![handle]); 0 }
    [cuCtxPushCurrent_v2] (handle: u64) { assert_live(handle); STACK.with_borrow_mut(|stack| stack.push(handle)); 0 }
    [cuCtxPopCurrent_v2] (popped: &mut u64) { *popped = STACK.with_borrow_mut(|stack| stack.pop()).unwrap(); 0 }
    [cuCtxGetId] (handle: u64, id: &mut u64) { *id = handle; 0 }
    [cuDevicePrimaryCtxGetState] (_: u32, _: &mut u32, is_active: &mut u32) { *is_active = 1; 0 }
    [cuDevicePrimaryCtxRelease_v2 cuDeviceGetDevResource cuDevSmResourceSplitByCount cuDevResourceGenerateDesc] () { 0 }
    [cuGreenCtxCreate] (made: &mut u64) {
        let mut greens = GREENS.lock().unwrap();
        greens.push(true);
        *made = PRIMARY + greens.len() as u64;
        0
    }
    [cuCtxFromGreenCtx] (made: &mut u64, handle: u64) { *made = handle; 0 }
    [cuGreenCtxDestroy] (handle: u64) { GREENS.lock().unwrap()[green(handle)] = false; 0 }
}
