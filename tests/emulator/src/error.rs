//! The errors of the runtime.

use std::ffi::CStr;

/// Each has the number of its `cudaError_t`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Error {
    InvalidValue = 1,
    MemoryAllocation = 2,
    InvalidConfiguration = 9,
    InvalidSymbol = 13,
    InvalidDeviceFunction = 98,
    InvalidDevice = 101,
    IllegalAddress = 700,
    Assert = 710,
    LaunchFailure = 719,
    CooperativeLaunchTooLarge = 720,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

const NAMES: [(Error, &CStr); 10] = [
    (Error::InvalidValue, c"cudaErrorInvalidValue"),
    (Error::MemoryAllocation, c"cudaErrorMemoryAllocation"),
    (Error::InvalidConfiguration, c"cudaErrorInvalidConfiguration"),
    (Error::InvalidSymbol, c"cudaErrorInvalidSymbol"),
    (Error::InvalidDeviceFunction, c"cudaErrorInvalidDeviceFunction"),
    (Error::InvalidDevice, c"cudaErrorInvalidDevice"),
    (Error::IllegalAddress, c"cudaErrorIllegalAddress"),
    (Error::Assert, c"cudaErrorAssert"),
    (Error::LaunchFailure, c"cudaErrorLaunchFailure"),
    (Error::CooperativeLaunchTooLarge, c"cudaErrorCooperativeLaunchTooLarge"),
];

/// The name of a `cudaError_t`.
pub fn name(code: i32) -> &'static CStr {
    let other = if code == 0 { c"cudaSuccess" } else { c"cudaErrorUnknown" };
    NAMES.into_iter().find(|(error, _)| *error as i32 == code).map_or(other, |(_, name)| name)
}
