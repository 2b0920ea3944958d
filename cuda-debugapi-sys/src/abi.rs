//! What the bindings believe about the C side, as data, so that a test can hold it against NVIDIA's headers.

use std::ffi::c_void;

/// One bound entry of the call table.
#[derive(Debug)]
pub struct Call {
    /// The member's name in the newest header. Older headers may have it without the version suffix.
    pub name: &'static str,
    /// Its index in the table.
    pub slot: usize,
    /// The CUDA release that added it.
    pub since: (u32, u32),
    /// For each parameter: its size, and the size of what it points at (0 for values and untyped buffers).
    pub parameters: &'static [(usize, usize)],
}

/// One bound struct.
#[derive(Debug)]
pub struct Layout {
    /// The C type.
    pub name: &'static str,
    /// Its size in bytes.
    pub size: usize,
    /// Each member's C name, offset and size.
    pub fields: &'static [(&'static str, usize, usize)],
}

/// A type that crosses the boundary as a parameter.
pub trait Parameter {
    /// The size of what it points at.
    const POINTEE: usize = 0;
}

impl Parameter for u32 {}
impl Parameter for u64 {}
impl Parameter for crate::Notify {}
impl Parameter for Buffer {}
impl<T> Parameter for *mut T {
    const POINTEE: usize = size_of::<T>();
}

/// A `void *` whose length travels in another parameter.
#[derive(Debug, Clone, Copy)]
#[repr(transparent)]
pub struct Buffer(pub *mut c_void);

impl From<&mut [u8]> for Buffer {
    fn from(bytes: &mut [u8]) -> Self {
        Self(bytes.as_mut_ptr().cast())
    }
}
