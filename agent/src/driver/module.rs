//! Modules and their functions.

use std::ffi::{CStr, CString};
use std::ops::Range;

use super::{Stream, fetch, pointer_to, succeed};
use crate::call::Status;

/// The attributes that a program can set: the limit and the share of shared memory, and those of clusters.
const SETTABLE: [u64; 7] = [8, 9, 11, 12, 13, 14, 15];

/// A `CUmodule` that is loaded.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Module(u64);

/// A `CUfunction` of such a module.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Function(u64);

fn address_of(name: &CStr) -> u64 {
    name.as_ptr().expose_provenance() as u64
}

impl Module {
    /// Loads it in the calling thread's context. The driver first waits for all kernels there.
    ///
    /// # Safety
    /// `cubin` must be the address of a cubin, or of PTX that ends in a zero, which stays there.
    pub unsafe fn load(cubin: u64) -> Result<Self, Status> {
        // SAFETY: it writes one handle, and the rest is the caller's promise.
        fetch(|result| unsafe { call!("cuModuleLoadData", result, cubin) }).map(Self)
    }

    pub fn raw(self) -> u64 {
        self.0
    }

    /// # Safety
    /// None of its functions may be used again.
    pub unsafe fn unload(self) {
        // SAFETY: the caller's promise.
        unsafe { call!("cuModuleUnload", self.0) };
    }

    pub fn function(self, name: &CStr) -> Result<Function, Status> {
        // SAFETY: it takes a module and a C string, and writes one handle.
        fetch(|result| unsafe { call!("cuModuleGetFunction", result, self.0, address_of(name)) }).map(Function)
    }

    /// The start and the size of a variable.
    pub fn variable(self, name: &CStr) -> Result<[u64; 2], Status> {
        let mut size = 0u64;
        // SAFETY: it takes a module and a C string, and writes an address and a size.
        fetch(|start| unsafe { call!("cuModuleGetGlobal_v2", start, pointer_to(&mut size), self.0, address_of(name)) })
            .map(|start| [start, size])
    }
}

impl Function {
    /// # Safety
    /// The program must have given `handle` to the driver as a function or a kernel. The driver tells the two apart.
    pub unsafe fn from_raw(handle: u64) -> Self {
        Self(handle)
    }

    /// The function that a `CUkernel` has in the calling thread's context.
    ///
    /// # Safety
    /// The same as for [`Function::from_raw`].
    pub unsafe fn of_kernel(handle: u64) -> Result<Self, Status> {
        // SAFETY: it writes one handle, and the other is the caller's promise.
        fetch(|result| unsafe { call!("cuKernelGetFunction", result, handle) }).map(Self)
    }

    pub fn raw(self) -> u64 {
        self.0
    }

    pub fn module(self) -> Result<Module, Status> {
        // SAFETY: it takes a function and writes one handle.
        fetch(|result| unsafe { call!("cuFuncGetModule", result, self.0) }).map(Module)
    }

    pub fn name(self) -> Result<CString, Status> {
        // SAFETY: it takes a function, and writes the address of a C string.
        unsafe {
            let name = fetch(|result| call!("cuFuncGetName", result, self.0))?;
            Ok(CStr::from_ptr(std::ptr::with_exposed_provenance(name as usize)).into())
        }
    }

    /// The bytes of each parameter. Only a call that fails tells how many there are.
    pub fn parameters(self) -> Vec<Range<usize>> {
        let parameter = |index| {
            let mut size = 0usize;
            // SAFETY: it takes a function and an index, and writes two sizes.
            let start =
                fetch(|start| unsafe { call!("cuFuncGetParamInfo", self.0, index, start, pointer_to(&mut size)) });
            start.ok().map(|start| start as usize..start as usize + size)
        };
        (0..).map_while(parameter).collect()
    }

    fn attribute(self, attribute: u64) -> Result<u64, Status> {
        // SAFETY: it takes an integer and a function, and writes one integer.
        fetch(|result| unsafe { call!("cuFuncGetAttribute", result, attribute, self.0) })
    }

    /// Launches it with one parameter, on a grid and blocks of one dimension.
    ///
    /// # Safety
    /// It must take a `T`, and use only memory that is the agent's to use.
    pub unsafe fn launch<T>(self, [blocks, threads]: [u64; 2], stream: Stream, parameter: &mut T) -> Status {
        let mut parameters = [pointer_to(parameter)];
        // SAFETY: the caller's promise. The driver copies the parameter.
        unsafe {
            call!("cuLaunchKernel", self.0, blocks, 1, 1, threads, 1, 1, 0, stream.0, pointer_to(&mut parameters), 0)
        }
    }

    /// How many bytes of stack each of its threads needs.
    pub fn stack_size(self) -> u64 {
        const LOCAL_SIZE: u64 = 3;
        self.attribute(LOCAL_SIZE).unwrap_or(0)
    }

    /// Gives it the attributes that the program has set on `original`.
    pub fn copy_attributes(self, original: Self) -> Result<(), Status> {
        SETTABLE.into_iter().try_for_each(|attribute| match original.attribute(attribute) {
            Ok(value) if self.attribute(attribute) != Ok(value) => {
                // SAFETY: it takes a function and two integers.
                succeed(unsafe { call!("cuFuncSetAttribute", self.0, attribute, value) })
            }
            _ => Ok(()),
        })
    }
}
