//! The calls by which nvcc's code names its modules, kernels and variables. A module's handle is its index.

use std::ffi::{CStr, c_char};
use std::sync::Mutex;

use super::{GPU, functions};

/// The host's pointer to each managed variable.
static MANAGED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

#[repr(C)]
struct Wrapper {
    magic_and_version: u64,
    /// Its second word is the size of what follows that.
    fatbin: *const u64,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaRegisterFatBinary(wrapper: &Wrapper) -> usize {
    // SAFETY: The fatbin is a constant of the program's.
    let entries: &[u8] =
        unsafe { std::slice::from_raw_parts(wrapper.fatbin.add(2).cast(), *wrapper.fatbin.add(1) as usize) };
    let has = |text: &[u8], word: &[u8]| text.windows(word.len()).any(|part| part == word);
    let ptx = entries.rsplit(|byte| *byte == 0).find(|text| has(text, b"\n.address_size 64\n"));
    GPU.lock().unwrap().add_module(ptx.unwrap_or_default())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaRegisterFunction(module: usize, host: u64, _: u64, name: *const c_char) {
    // SAFETY: The name is a string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy().into();
    GPU.lock().unwrap().symbols.insert(host, (module, name));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaRegisterVar(module: usize, host: u64, device: u64, name: *const c_char) {
    // SAFETY: The arguments are of the same kinds.
    unsafe { __cudaRegisterFunction(module, host, device, name) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaRegisterManagedVar(module: usize, pointer: u64, device: u64, name: *const c_char) {
    MANAGED.lock().unwrap().push(pointer);
    // SAFETY: The arguments are of the same kinds.
    unsafe { __cudaRegisterFunction(module, pointer, device, name) }
}

/// The host calls this before it uses a managed variable.
#[unsafe(no_mangle)]
extern "C" fn __cudaInitModule() -> bool {
    for pointer in MANAGED.lock().unwrap().drain(..) {
        let address = GPU.lock().unwrap().variable(pointer).expect("a managed variable is not in its module");
        // SAFETY: It has been registered as a pointer for the runtime to set.
        unsafe { *(pointer as *mut u64) = address };
    }
    true
}

functions!(__cudaRegisterFatBinaryEnd | __cudaUnregisterFatBinary, (), |_| Ok(()));
