//! The agent's own calls of the driver, with typed handles. They go through trampolines, and so are not intercepted.

use crate::call::{Arguments, Call, NOT_READY, SUCCESS, Status};
use crate::shared::Kind;

/// # Safety
/// `given` must be valid arguments for the function with this index.
unsafe fn call(index: usize, given: &[u64]) -> Status {
    let mut arguments = Arguments::default();
    arguments[..given.len()].copy_from_slice(given);
    // SAFETY: the caller's promise.
    unsafe { Call::new(index, arguments) }.forward()
}

fn pointer_to<T>(value: &mut T) -> u64 {
    std::ptr::from_mut(value).expose_provenance() as u64
}

/// Calls the function with this symbol. It needs an `unsafe` block, as [`call`] does.
macro_rules! call {
    ($symbol:literal $(, $argument:expr)*) => { $crate::driver::call(const { $crate::functions::index_of($symbol) }, &[$($argument),*]) };
}

pub mod graph;
pub mod module;

/// The result that `run` stores through the pointer that it is given, which is to eight zeroed bytes.
fn fetch(run: impl FnOnce(u64) -> Status) -> Result<u64, Status> {
    let mut result = 0u64;
    succeed(run(pointer_to(&mut result))).map(|()| result)
}

fn succeed(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}

/// A `CUcontext` that the driver has issued, or null. The driver rejects one that has been destroyed since.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Context(u64);

impl Context {
    /// # Safety
    /// The driver must have issued `handle` as a context.
    pub unsafe fn from_raw(handle: u64) -> Self {
        Self(handle)
    }

    pub fn raw(self) -> u64 {
        self.0
    }

    /// The calling thread's, which is null if it has none.
    pub fn current() -> Result<Self, Status> {
        // SAFETY: it writes one handle.
        fetch(|result| unsafe { call!("cuCtxGetCurrent", result) }).map(Self)
    }

    /// # Safety
    /// `green` must be a `CUgreenCtx`.
    pub unsafe fn of_green(green: u64) -> Result<Self, Status> {
        // SAFETY: it writes one handle, and the other is the caller's promise.
        fetch(|result| unsafe { call!("cuCtxFromGreenCtx", result, green) }).map(Self)
    }

    /// A number that no other context has, even one that reuses the handle.
    pub fn id(self) -> Result<u64, Status> {
        // SAFETY: it takes a context and writes eight bytes.
        fetch(|result| unsafe { call!("cuCtxGetId", self.0, result) })
    }

    /// Does `work` with this as the calling thread's context.
    pub fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: it takes a context.
        let is_pushed = Self::current() != Ok(self) && unsafe { call!("cuCtxPushCurrent_v2", self.0) } == SUCCESS;
        let result = work();
        if is_pushed {
            // SAFETY: it writes one handle.
            let _ = fetch(|popped| unsafe { call!("cuCtxPopCurrent_v2", popped) });
        }
        result
    }
}

/// A `CUdevice`, which is an ordinal that the driver checks.
#[derive(Clone, Copy, Default)]
pub struct Device(pub u64);

impl Device {
    /// That of the calling thread's context.
    pub fn current() -> Result<Self, Status> {
        // SAFETY: it writes one integer.
        fetch(|result| unsafe { call!("cuCtxGetDevice", result) }).map(Self)
    }

    /// The attribute that tells whether kernels can access the host's pageable memory.
    pub fn pageable_memory_access(self) -> Result<u64, Status> {
        const ATTRIBUTE: u64 = 88;
        // SAFETY: it takes two integers and writes one.
        fetch(|result| unsafe { call!("cuDeviceGetAttribute", result, ATTRIBUTE, self.0) })
    }

    /// A number that every process has for it, whatever GPUs it sees.
    pub fn id(self) -> Result<u64, Status> {
        let mut uuid = [0u64; 2];
        // SAFETY: it takes an integer and writes 16 bytes.
        let status = unsafe { call!("cuDeviceGetUuid_v2", pointer_to(&mut uuid), self.0) };
        if status == SUCCESS { Ok(uuid[0] ^ uuid[1]) } else { Err(status) }
    }

    pub fn has_primary_context(self) -> bool {
        let mut flags = 0u32;
        // SAFETY: it takes one integer and writes two.
        fetch(|active| unsafe { call!("cuDevicePrimaryCtxGetState", self.0, pointer_to(&mut flags), active) }) == Ok(1)
    }

    /// Its primary context, if that is active. Only a retain returns the handle.
    pub fn primary_context(self) -> Option<Context> {
        // SAFETY: it takes one integer and writes one handle.
        let retain = || fetch(|result| unsafe { call!("cuDevicePrimaryCtxRetain", result, self.0) }).ok();
        let handle = self.has_primary_context().then(retain)??;
        // SAFETY: it takes one integer, and undoes the retain above.
        unsafe { call!("cuDevicePrimaryCtxRelease_v2", self.0) };
        Some(Context(handle))
    }
}

/// A `CUstream`. It is never 0, whose meaning depends on the function that it is passed to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stream(u64);

const LEGACY: u64 = 1;
const PER_THREAD: u64 = 2;

impl Stream {
    /// The stream that `handle` means in `call`.
    ///
    /// # Safety
    /// `handle` must be the stream that the program has given to `call`.
    pub unsafe fn of(call: &Call, handle: u64) -> Self {
        Self(match (handle, call.function().per_thread) {
            (0, None) => LEGACY,
            (0, Some(_)) => PER_THREAD,
            _ => handle,
        })
    }

    /// The stream that a `cudaStream_t` of PyTorch's means.
    pub fn of_torch(handle: u64) -> Self {
        Self(if handle == 0 { LEGACY } else { handle })
    }

    pub fn is_legacy(self) -> bool {
        self.0 == LEGACY
    }

    /// Whether it is another stream in each thread.
    pub fn is_per_thread(self) -> bool {
        self.0 == PER_THREAD
    }

    /// Creates one that does not synchronise with the default stream.
    pub fn create() -> Result<Self, Status> {
        const NON_BLOCKING: u64 = 1;
        // SAFETY: it takes flags and writes one handle.
        fetch(|result| unsafe { call!("cuStreamCreate", result, NON_BLOCKING) }).map(Self)
    }

    /// The context that it belongs to. For a default stream that is the calling thread's.
    pub fn context(self) -> Result<Context, Status> {
        // That takes no lock.
        if let Some(Ok(current @ Context(1..))) = self.is_legacy().then(Context::current) {
            return Ok(current);
        }
        // SAFETY: it takes a stream and writes one handle.
        fetch(|result| unsafe { call!("cuStreamGetCtx", self.0, result) }).map(Context)
    }

    /// Whether the work that it is given goes into a graph. The legacy default stream's never does.
    pub fn is_capturing(self) -> bool {
        // SAFETY: it takes a stream and writes one integer.
        !self.is_legacy() && fetch(|result| unsafe { call!("cuStreamIsCapturing", self.0, result) }) != Ok(0)
    }

    pub fn synchronize(self) {
        // SAFETY: it takes a stream.
        unsafe { call!("cuStreamSynchronize", self.0) };
    }

    /// Starts to copy `words` to the GPU.
    ///
    /// # Safety
    /// `target` must be device memory of the agent's with room for them, and they must stay until the copy has ended.
    pub unsafe fn upload<T>(self, target: u64, words: &[T]) {
        let (source, size) = (words.as_ptr().expose_provenance() as u64, size_of_val(words) as u64);
        // SAFETY: the caller's promise.
        unsafe { call!("cuMemcpyHtoDAsync_v2", target, source, size, self.0) };
    }

    /// Starts to set bytes on the GPU.
    ///
    /// # Safety
    /// They must be device memory of the agent's.
    pub unsafe fn fill(self, target: u64, size: u64, byte: u8) {
        // SAFETY: the caller's promise.
        unsafe { call!("cuMemsetD8Async", target, byte.into(), size, self.0) };
    }

    /// Starts to copy bytes on the GPU.
    ///
    /// # Safety
    /// Both must be device memory of the agent's.
    pub unsafe fn copy(self, target: u64, source: u64, size: u64) {
        // SAFETY: the caller's promise.
        unsafe { call!("cuMemcpyDtoDAsync_v2", target, source, size, self.0) };
    }

    /// A word of the GPU's, or 0 if that cannot be read. It waits for the stream.
    pub fn download(self, source: u64) -> u32 {
        let mut word = 0u32;
        // SAFETY: it writes four bytes, which stay until the wait. The driver checks the other address.
        unsafe { call!("cuMemcpyDtoHAsync_v2", pointer_to(&mut word), source, 4, self.0) };
        self.synchronize();
        word
    }
}

/// A `CUevent` of the agent's. Dropping it makes no call, since its context may have been destroyed.
pub struct Event(u64);

impl Event {
    /// One that completes after the work that `stream` has now.
    pub fn after(stream: Stream) -> Option<Self> {
        // SAFETY: it takes an event and a stream.
        Self::recorded(|event| unsafe { call!("cuEventRecord", event, stream.0) })
    }

    /// One that completes after all work that `context` has now. No graph may be in capture, as this would end it.
    pub fn after_all(context: Context) -> Option<Self> {
        // SAFETY: it takes a context and an event.
        context.enter(|| Self::recorded(|event| unsafe { call!("cuCtxRecordEvent", context.0, event) }))
    }

    fn recorded(record: impl FnOnce(u64) -> Status) -> Option<Self> {
        const NO_TIMING: u64 = 2;
        // SAFETY: it takes flags and writes one handle.
        let event = Self(fetch(|result| unsafe { call!("cuEventCreate", result, NO_TIMING) }).ok()?);
        if record(event.0) == SUCCESS {
            return Some(event);
        }
        event.destroy();
        None
    }

    pub fn is_complete(&self) -> bool {
        // SAFETY: it takes an event.
        unsafe { call!("cuEventQuery", self.0) != NOT_READY }
    }

    pub fn destroy(self) {
        // SAFETY: it takes an event, which is not used again.
        unsafe { call!("cuEventDestroy_v2", self.0) };
    }
}

const STACK_SIZE: u64 = 0;

/// The size of a thread's stack in the current context, or 0 if that is unknown.
pub fn stack_limit() -> u64 {
    // SAFETY: it takes one integer and writes a size.
    fetch(|result| unsafe { call!("cuCtxGetLimit", result, STACK_SIZE) }).unwrap_or(0)
}

pub fn set_stack_limit(size: u64) {
    // SAFETY: it takes two integers.
    unsafe { call!("cuCtxSetLimit", STACK_SIZE, size) };
}

/// Waits for all work of the current context.
pub fn synchronize() -> Status {
    // SAFETY: it takes no arguments.
    unsafe { call!("cuCtxSynchronize") }
}

/// How much memory the current context's GPU has free, or 0 if that is unknown.
pub fn free_memory() -> u64 {
    let mut total = 0u64;
    // SAFETY: it writes two sizes.
    fetch(|free| unsafe { call!("cuMemGetInfo_v2", free, pointer_to(&mut total)) }).unwrap_or(0)
}

/// Allocates device memory that gets no record.
pub fn allocate(size: u64) -> Result<u64, Status> {
    // SAFETY: it takes a size and writes one address.
    fetch(|result| unsafe { call!("cuMemAlloc_v2", result, size) })
}

/// Lets the kernels of the calling thread's context use host memory, and gives its address for them.
///
/// # Safety
/// The memory must stay mapped.
pub unsafe fn register(address: u64, size: u64) -> Result<u64, Status> {
    const DEVICE_MAP: u64 = 2;
    // SAFETY: the caller's promise. The second call writes one address.
    unsafe {
        succeed(call!("cuMemHostRegister_v2", address, size, DEVICE_MAP))?;
        fetch(|result| call!("cuMemHostGetDevicePointer_v2", result, address, 0))
    }
}

/// # Safety
/// `address` must be an allocation of this kind that nothing may use any more.
pub unsafe fn free(kind: Kind, address: u64) -> Status {
    // SAFETY: the caller's promise.
    unsafe { if kind == Kind::Pinned { call!("cuMemFreeHost", address) } else { call!("cuMemFree_v2", address) } }
}

/// The `CUarray_format` of an array, and its number of channels.
///
/// # Safety
/// `array` must be a `CUarray`.
pub unsafe fn array_format(array: u64) -> Option<(u32, u64)> {
    let mut descriptor = [0u64; 5];
    // SAFETY: that is the size of a `CUDA_ARRAY3D_DESCRIPTOR`, and the handle is the caller's promise.
    let status = unsafe { call!("cuArray3DGetDescriptor_v2", pointer_to(&mut descriptor), array) };
    (status == SUCCESS).then_some((descriptor[3] as u32, descriptor[3] >> 32))
}

/// Does `work` in the relaxed capture mode, so that it cannot invalidate a graph which the program is capturing.
pub fn with_relaxed_capture<T>(work: impl FnOnce() -> T) -> T {
    const RELAXED: u64 = 2;
    let mut mode = RELAXED;
    // SAFETY: it reads and writes one integer.
    let mut exchange = || unsafe { call!("cuThreadExchangeStreamCaptureMode", pointer_to(&mut mode)) };
    exchange();
    let result = work();
    exchange();
    result
}
