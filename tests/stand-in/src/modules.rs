//! Modules, libraries and their kernels, in the program. No code runs, but a launch is logged.

use std::ffi::{CStr, CString, c_char};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use cudap_agent::mailbox::{OWNER_AT, OWNER_MASK, REQUEST_AT, SIZE};

use crate::late_attach::exports;

const INVALID_VALUE: u32 = 1;
const INVALID_HANDLE: u32 = 400;
/// The first handle. Those of contexts are below.
const FIRST: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Object {
    /// A module or a library.
    Code {
        is_variant: bool,
    },
    Kernel {
        library: u64,
        name: &'static CStr,
    },
    Function {
        module: u64,
        name: &'static CStr,
    },
}

static OBJECTS: Mutex<Vec<Object>> = Mutex::new(Vec::new());
/// The last memory that was registered.
static MAILBOX: AtomicU64 = AtomicU64::new(0);

/// A kernel or a function has the same handle at each lookup.
fn add(made: &mut u64, object: Object) -> u32 {
    let mut objects = OBJECTS.lock().unwrap();
    let known = objects.iter().position(|known| *known == object && !matches!(object, Object::Code { .. }));
    *made = FIRST + known.unwrap_or(objects.len()) as u64;
    objects.extend(known.is_none().then_some(object));
    0
}

fn get(handle: u64) -> Option<Object> {
    OBJECTS.lock().unwrap().get(handle.checked_sub(FIRST)? as usize).copied()
}

/// The module and the name of a function.
fn function(handle: u64) -> Option<(u64, &'static CStr)> {
    if let Object::Function { module, name } = get(handle)? { Some((module, name)) } else { None }
}

pub fn is_function(handle: u64) -> bool {
    function(handle).is_some()
}

fn text(text: *const c_char) -> &'static CStr {
    // SAFETY: the program passes a C string.
    Box::leak(CString::from(unsafe { CStr::from_ptr(text) }).into())
}

/// Saves the module to `STAND_IN_LOADED`: the bytes at `code` up to the end of their mapping, or the file that `code`
/// names.
fn load(made: &mut u64, code: *const c_char, is_path: bool) -> u32 {
    let bytes = if is_path {
        std::fs::read(text(code).to_str().unwrap()).unwrap()
    } else {
        let is_cubin = text(code).to_bytes().starts_with(b"\x7fELF");
        let mut bytes = vec![0; if is_cubin { 1 << 20 } else { 16 << 10 }];
        let read = std::fs::File::open("/proc/self/mem").unwrap().read_at(&mut bytes, code as u64).unwrap();
        bytes[..read].into()
    };
    let is_variant = String::from_utf8_lossy(&bytes).contains("__cudap");
    std::fs::write(crate::setting("LOADED").unwrap(), bytes).unwrap();
    add(made, Object::Code { is_variant })
}

/// The address of the mailbox, or 0.
pub fn mailbox() -> u64 {
    MAILBOX.load(SeqCst)
}

/// Does what a warp does that is to stop with no debugger there.
fn wait_at_mailbox(is_attached: impl Fn() -> bool) {
    // SAFETY: the agent has registered that page, and keeps it mapped.
    let word = |offset: u64| unsafe { AtomicU32::from_ptr((MAILBOX.load(SeqCst) + offset) as *mut u32) };
    while !is_attached() && word(OWNER_AT).load(SeqCst) & OWNER_MASK != 0 {
        word(REQUEST_AT).store(1, SeqCst);
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

/// Says whether it is a variant.
pub fn launch(handle: u64, is_attached: impl Fn() -> bool) -> bool {
    static VARIANTS: AtomicU32 = AtomicU32::new(0);
    let Some(Object::Function { module: code, name } | Object::Kernel { library: code, name }) = get(handle) else {
        return false;
    };
    let is_variant = matches!(get(code), Some(Object::Code { is_variant: true }));
    let is_due = |number: u32| crate::setting("IDLE").is_none() || crate::setting("ASKS") == Some(number.to_string());
    if is_variant && is_due(VARIANTS.fetch_add(1, SeqCst) + 1) && MAILBOX.load(SeqCst) != 0 {
        wait_at_mailbox(&is_attached);
    }
    is_variant.then(crate::records::append);
    if let Some(path) = crate::setting("LAUNCHED") {
        let (code, state) =
            (if is_variant { "variant" } else { "original" }, if is_attached() { "attached" } else { "alone" });
        let mut file = std::fs::File::options().create(true).append(true).open(path).unwrap();
        file.write_all(format!("{} {code} {state}\n", name.to_str().unwrap()).as_bytes()).unwrap();
    }
    is_variant
}

exports! {
    [cuModuleLoad cuLibraryLoadFromFile] (made: &mut u64, path: *const c_char) { load(made, path, true) }
    [cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary cuLibraryLoadData] (made: &mut u64, code: *const c_char) { load(made, code, false) }
    [cuLibraryGetModule] (made: &mut u64, library: u64) { get(library).map_or(INVALID_HANDLE, |code| add(made, code)) }
    [cuLibraryGetKernel] (made: &mut u64, library: u64, name: *const c_char) { add(made, Object::Kernel { library, name: text(name) }) }
    [cuModuleGetFunction] (made: &mut u64, module: u64, name: *const c_char) { add(made, Object::Function { module, name: text(name) }) }
    [cuKernelGetFunction] (made: &mut u64, kernel: u64) {
        let Some(Object::Kernel { library, name }) = get(kernel) else { return INVALID_HANDLE };
        add(made, Object::Function { module: library, name })
    }
    [cuFuncGetModule] (made: &mut u64, handle: u64) { function(handle).map(|(module, _)| *made = module).map_or(INVALID_HANDLE, |()| 0) }
    [cuFuncGetName] (made: &mut *const c_char, handle: u64) { function(handle).map(|(_, name)| *made = name.as_ptr()).map_or(INVALID_HANDLE, |()| 0) }
    [cuFuncGetParamInfo] (_: u64, index: u64, start: &mut u64, size: &mut u64) {
        (*start, *size) = (0, 8);
        if index == 0 && crate::shadows::is_on() { 0 } else { INVALID_VALUE }
    }
    [cuModuleGetGlobal_v2] (start: &mut u64, size: &mut u64) { *size = 1 << 20; crate::memory::allocate(start, *size) }
    [cuMemHostRegister_v2] (address: u64, size: u64) { (size == SIZE).then(|| MAILBOX.store(address, SeqCst)); 0 }
    [cuMemHostGetDevicePointer_v2] (made: &mut u64, address: u64) { *made = address; 0 }
}
