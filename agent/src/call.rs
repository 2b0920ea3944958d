//! A call of one of the driver's functions, and access to what its arguments point to.

use std::sync::atomic::Ordering::Relaxed;

use crate::directory::CUDAP_DIRECTORY;
use crate::functions::{FUNCTIONS, Function};

/// A `CUresult`.
pub type Status = u32;
pub const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 1;
pub const OUT_OF_MEMORY: Status = 2;
pub const NOT_READY: Status = 600;
pub const NOT_SUPPORTED: Status = 801;

/// None of the functions has more arguments, and all are integers. A function that has fewer ignores the rest.
pub type Arguments = [u64; 11];
pub type Signature = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> Status;

/// A function, with arguments that are valid for it.
pub struct Call {
    index: usize,
    arguments: Arguments,
}

impl Call {
    /// # Safety
    /// For as long as the call exists, it must be sound to pass `arguments` to the function with this index.
    pub unsafe fn new(index: usize, arguments: Arguments) -> Self {
        Self { index, arguments }
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn function(&self) -> &'static Function {
        &FUNCTIONS[self.index]
    }

    pub fn arguments(&self) -> &Arguments {
        &self.arguments
    }

    /// Runs the driver's original function.
    pub fn forward(&self) -> Status {
        let [a, b, c, d, e, f, g, h, i, j, k] = self.arguments;
        // SAFETY: cudap has stored the address of the function's trampoline, or has left 0. The arguments are valid.
        unsafe {
            let original: Option<Signature> = std::mem::transmute(CUDAP_DIRECTORY.originals[self.index].load(Relaxed));
            original.map_or(NOT_SUPPORTED, |original| original(a, b, c, d, e, f, g, h, i, j, k))
        }
    }

    /// The same call with one argument changed.
    ///
    /// # Safety
    /// The arguments must still be valid.
    pub unsafe fn with(&self, position: usize, value: u64) -> Self {
        let mut arguments = self.arguments;
        arguments[position] = value;
        Self { index: self.index, arguments }
    }
}

/// The value at `address`. None for a null pointer.
///
/// # Safety
/// `address` must be null or point to a readable `T`, which need not be aligned.
pub unsafe fn read<T: Copy>(address: u64) -> Option<T> {
    // SAFETY: the caller's promise.
    (address != 0).then(|| unsafe { (address as *const T).read_unaligned() })
}

/// Stores a result in place of the driver, unless the pointer is null.
///
/// # Safety
/// `address` must be null or point to eight writable bytes.
pub unsafe fn write(address: u64, value: u64) {
    if address != 0 {
        // SAFETY: the caller's promise.
        unsafe { (address as *mut u64).write_unaligned(value) }
    }
}
