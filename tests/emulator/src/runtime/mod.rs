//! The functions of the CUDA runtime.
//!
//! Each is safe to call as NVIDIA's manual allows. Addresses that are not written through are taken as integers, and a
//! function leaves out the arguments at its end that it has no use for, as the calling convention allows.

#![allow(non_snake_case)]

mod device;
mod launches;
mod memory;
mod registration;

use std::cell::Cell;
use std::ffi::c_char;
use std::sync::{LazyLock, Mutex};

use crate::error::{self, Error, Result};
use crate::gpu::Gpu;

static GPU: LazyLock<Mutex<Gpu>> = LazyLock::new(|| Mutex::new(Gpu::new()));

thread_local! {
    static LAST_ERROR: Cell<i32> = const { Cell::new(0) };
}

/// Does the work of one call, and gives its `cudaError_t`.
fn call(work: impl FnOnce(&mut Gpu) -> Result) -> i32 {
    let mut gpu = GPU.lock().unwrap();
    let Err(error) = gpu.failure.map_or_else(|| work(&mut gpu), Err) else { return 0 };
    LAST_ERROR.set(error as i32);
    error as i32
}

/// Where a function puts a result.
type Out<'a, T> = Option<&'a mut T>;

fn put<T>(out: Out<T>, value: T) -> Result {
    out.map(|out| *out = value).ok_or(Error::InvalidValue)
}

#[unsafe(no_mangle)]
extern "C" fn cudaPeekAtLastError() -> i32 {
    call(|_| Ok(()));
    LAST_ERROR.get()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetLastError() -> i32 {
    call(|_| Ok(()));
    LAST_ERROR.take()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(code: i32) -> *const c_char {
    error::name(code).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(code: i32) -> *const c_char {
    cudaGetErrorName(code)
}

/// Defines functions that have the same parameters and the same work.
macro_rules! functions {
    ($($name:ident)|+, $parameters:tt, $work:expr) => {
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $name $parameters -> i32 {
                $crate::runtime::call($work)
            }
        )+
    };
}
use functions;

// All work has been done when its call returns, so there is nothing to wait for or to put in order.
functions!(
    cudaDeviceSynchronize
        | cudaDeviceReset
        | cudaStreamSynchronize
        | cudaStreamQuery
        | cudaStreamWaitEvent
        | cudaStreamDestroy
        | cudaEventRecord
        | cudaEventRecordWithFlags
        | cudaEventSynchronize
        | cudaEventQuery
        | cudaEventDestroy,
    (),
    |_| Ok(())
);
functions!(
    cudaStreamCreate | cudaStreamCreateWithFlags | cudaStreamCreateWithPriority | cudaEventCreate | cudaEventCreateWithFlags,
    (handle: Out<u64>),
    |_| put(handle, 0x100)
);
functions!(cudaEventElapsedTime, (milliseconds: Out<f32>), |_| put(milliseconds, 1.0));
functions!(cudaStreamIsCapturing, (_stream: u64, status: Out<i32>), |_| put(status, 0));
