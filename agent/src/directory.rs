//! The agent's side of its interface with cudap: the shared directory, and reports.

use std::cell::Cell;
use std::ffi::c_long;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::shared::{self, Directory, KernelRequest, PythonRuntime, Report};

#[unsafe(no_mangle)]
pub static CUDAP_DIRECTORY: Directory = Directory {
    options: AtomicU64::new(0),
    epoch: AtomicU64::new(1),
    mailbox: [const { AtomicU64::new(0) }; 2],
    launch_logs: [const { [const { AtomicU64::new(0) }; 2] }; 2],
    last_graph: AtomicU64::new(0),
    queued: AtomicU64::new(0),
    has_several_streams: AtomicU64::new(0),
    failing_thread: AtomicU64::new(0),
    generation: AtomicU64::new(0),
    records: AtomicU64::new(0),
    count: AtomicU64::new(0),
    stacks: AtomicU64::new(0),
    python: PythonRuntime {
        version: AtomicU64::new(0),
        runtime: AtomicU64::new(0),
        this_thread: AtomicU64::new(0),
        is_finalizing: AtomicU64::new(0),
    },
    python_stacks: AtomicU64::new(0),
    tags: AtomicU64::new(0),
    missed: AtomicU64::new(0),
    gaps: AtomicU64::new(0),
    tensors: [const { AtomicU64::new(0) }; 2],
    moment: AtomicU64::new(0),
    tensor_generation: AtomicU64::new(0),
    shapes: AtomicU64::new(0),
    sites: AtomicU64::new(0),
    outputs: AtomicU64::new(0),
    reaches_host: AtomicU64::new(0),
    contexts: [const { [const { AtomicU64::new(0) }; 6] }; shared::CONTEXTS],
    originals: [const { AtomicU64::new(0) }; shared::MAX_FUNCTIONS],
    hooks: [const { [const { AtomicU64::new(0) }; 2] }; shared::MAX_HOOKS],
};

thread_local! {
    /// The index of the intercepted function that the thread is in.
    pub static CURRENT_FUNCTION: Cell<Option<usize>> = const { Cell::new(None) };
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn cudap_report(what: u64, address: u64, size: u64, function: u64) {
    std::hint::black_box([what, address, size, function]);
}

/// Reports to cudap, which may keep the thread stopped.
pub fn report(what: Report, address: u64, size: u64) {
    let function = CURRENT_FUNCTION.get().unwrap_or(0) as u64;
    std::hint::black_box(cudap_report as extern "C" fn(_, _, _, _))(what as u64, address, size, function);
}

/// Reports on a kernel. cudap may write its answer into `request`.
pub fn ask(what: Report, request: &mut KernelRequest, detail: u64) {
    report(what, std::ptr::from_mut(request).expose_provenance() as u64, detail);
}

/// Does `work`, in which a call of the driver may fail through no fault of the program's.
pub fn expecting_failure<T>(work: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        fn syscall(number: c_long, ...) -> c_long;
    }
    const GETTID: c_long = 186;
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    // SAFETY: that system call takes no arguments. The C library has a function for it only from version 2.30 on.
    CUDAP_DIRECTORY.failing_thread.store(unsafe { syscall(GETTID) } as u64, Relaxed);
    let result = work();
    CUDAP_DIRECTORY.failing_thread.store(0, Relaxed);
    result
}

/// Sets a bit of [`Directory::gaps`].
pub fn note_gap(gap: u64) {
    CUDAP_DIRECTORY.gaps.fetch_or(gap, Relaxed);
}

/// The number of the present epoch. cudap's answers hold until it changes.
pub fn epoch() -> u64 {
    CUDAP_DIRECTORY.epoch.load(Relaxed)
}

/// Whether cudap has set this bit of the options.
pub fn is_enabled(option: u64) -> bool {
    CUDAP_DIRECTORY.options.load(Relaxed) & option != 0
}
