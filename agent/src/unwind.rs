//! The calling thread's return addresses, by the system's unwinder.

use std::ffi::{c_int, c_void};

use crate::shared::FRAMES;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, state: *mut c_void) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> u64;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

/// Where a return address lies, and what it is.
pub struct Frame(pub usize, pub u64);

/// The frames whose return addresses lie above `floor`. The caller must hold no lock, since this takes the loader's.
pub fn unwind(floor: usize) -> Vec<Frame> {
    const GO_ON: c_int = 0;
    const END: c_int = 5;
    extern "C" fn visit(context: *mut c_void, frames: *mut c_void) -> c_int {
        // SAFETY: it is the vector below, which nothing else uses meanwhile.
        let frames = unsafe { &mut *frames.cast::<Vec<Frame>>() };
        // SAFETY: the unwinder has passed the context. A call pushes its return address just below the frame's address.
        frames.push(unsafe { Frame(_Unwind_GetCFA(context).wrapping_sub(8), _Unwind_GetIP(context)) });
        if frames.len() < 2 * FRAMES { GO_ON } else { END }
    }
    let mut frames = Vec::<Frame>::new();
    // SAFETY: the callback has the signature that the unwinder expects.
    unsafe { _Unwind_Backtrace(visit, (&raw mut frames).cast()) };
    frames.into_iter().skip_while(|frame| frame.0 < floor).take_while(|frame| frame.1 != 0).take(FRAMES).collect()
}
