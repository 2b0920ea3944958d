//! What cudap reads and writes in the agent's memory. Both are built from this one file.

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;

pub use cuda_calls::MemoryKind as Kind;

pub use crate::output::{BadOutput, Class, Output, Site};
pub use crate::record::{BadLaunch, Record, Shape, TensorRecord};

/// The name under which the [`Directory`] is exported.
pub const DIRECTORY: &str = "CUDAP_DIRECTORY";
/// The name of the array of thunks, which replace the driver's functions in the order of [`crate::FUNCTIONS`].
pub const THUNKS: &str = "CUDAP_THUNKS";
/// The name of the array of thunks that replace functions of frameworks, one for each of [`Directory::hooks`].
pub const HOOK_THUNKS: &str = "CUDAP_HOOK_THUNKS";
/// The name of the function that those continue in. It is on the stack of the function that it wraps.
pub const HOOK: &str = "cudap_hook";
/// The name of the function that is called with a [`Report`], on which cudap sets a trap.
pub const REPORT: &str = "cudap_report";

/// How many of the driver's functions the agent can know.
pub const MAX_FUNCTIONS: usize = 272;
/// How many functions of frameworks it can intercept.
pub const MAX_HOOKS: usize = 24;
/// How many contexts cudap can know of at once.
pub const CONTEXTS: usize = 64;
/// How many frames of a stack are kept.
pub const FRAMES: usize = 32;
/// How many distinct Python stacks there can be.
pub const PYTHON_STACKS: usize = 1 << 16;
/// How many of a Python stack's innermost frames are kept.
pub const PYTHON_FRAMES: usize = 256;
/// The size of each of the call sites at [`Directory::tags`].
pub const TAG_SIZE: u64 = 5;
/// How many records there can be, freed ones included.
pub const MAX_RECORDS: usize = 1 << 20;
/// How many bytes of freed memory of each [`Kind`] are quarantined.
pub const QUARANTINE_BYTES: u64 = 256 << 20;
/// The most shadow memory that one check has in a context: 12 GiB, and a little for its bookkeeping.
pub const SHADOW_BYTES: u64 = (12 << 30) + (4 << 20);
/// Nor does it take more than this fraction of the GPU's free memory.
pub const SHADOW_SHARE: u64 = 4;

/// A bit of [`Directory::options`]: add redzones, quarantine freed memory, and keep the GPU's table.
pub const CHECK_MEMORY: u64 = 1;
/// An option: report copies that go out of bounds.
pub const REPORT_BOUNDS: u64 = 2;
/// An option: report bad frees, and copies that use freed memory.
pub const REPORT_FREES: u64 = 4;
/// An option: instrumented code may recurse, and its frames are larger, so raise the limit on threads' stacks.
pub const GROW_STACK: u64 = 8;
/// An option: the driver records the native stack of each launch, so tag that with the Python stack.
pub const TAG_LAUNCHES: u64 = 16;
/// An option: record launches, and ask cudap about each kernel.
pub const FOLLOW_KERNELS: u64 = 32;
/// An option: the Debugger API may have to attach at any moment, so keep the driver's queue of launches from filling.
pub const LIMIT_BACKLOG: u64 = 64;
/// An option: the Debugger API is attached, so report when it slows the program down.
pub const OFFER_DETACH: u64 = 128;
/// An option: keep the race check's shadow memory. It needs [`CHECK_MEMORY`].
pub const CHECK_RACES: u64 = 256;
/// An option: keep the shadow memory of the check for uninitialised reads. It needs [`CHECK_MEMORY`].
pub const CHECK_INIT: u64 = 512;
/// An option: look for NaNs in the results of PyTorch's operations.
pub const CHECK_NANS: u64 = 1 << 16;
/// An option: look for infinities there too.
pub const CHECK_INFINITIES: u64 = 1 << 17;
/// The options that need shadow memory.
pub const SHADOW_OPTIONS: u64 = CHECK_RACES | CHECK_INIT;

/// A bit of [`Directory::gaps`]: CuPy's objects have a layout that the agent does not know.
pub const UNKNOWN_CUPY: u64 = 1;
/// A gap: the kernel that writes and reads canaries could not be loaded.
pub const NO_CANARIES: u64 = 2;
/// A gap: a kernel that needs canaries was captured in a graph that cannot have them.
pub const GRAPH_WITHOUT_CANARIES: u64 = 4;
/// A gap: a check has had no shadow memory, or too little, since the GPU was short of memory.
pub const NO_SHADOW_MEMORY: u64 = 8;
/// A gap: a shadow could not be brought up to date, since kernels kept running.
pub const SHADOW_BUSY: u64 = 16;
/// A gap: PyTorch's operations cannot be observed.
pub const NO_OPERATIONS: u64 = 1 << 16;
/// A gap: the tensors of some could not be read.
pub const UNREAD_TENSORS: u64 = 1 << 17;
/// A gap: some gradients were allowed to overflow.
pub const SCALED_GRADIENTS: u64 = 1 << 18;

/// The gaps for bits that kernels have set in a [shadow header](crate::shadow_header::SHORTFALLS_AT).
pub const fn shortfall(bits: u32) -> u64 {
    (bits as u64) << 32
}

/// The root of what cudap reads and writes.
#[repr(C)]
pub struct Directory {
    /// What the agent is to do. The options of the memory checker never change after the first call.
    pub options: AtomicU64,
    /// cudap raises it to be asked about each kernel again.
    pub epoch: AtomicU64,
    /// cudap's process id and file descriptor, by which the [mailbox](crate::mailbox) is opened.
    pub mailbox: [AtomicU64; 2],
    /// For the launches, and for those that were captured in graphs: the address of their
    /// [log](crate::launch_log), and how many there have been.
    pub launch_logs: [[AtomicU64; 2]; 2],
    /// How many launches there had been at the last launch of a graph, plus 1. It is 0 before the first.
    pub last_graph: AtomicU64,
    /// How many launches, copies and other entries have been queued in streams.
    pub queued: AtomicU64,
    /// Whether kernels have been launched in more than one stream.
    pub has_several_streams: AtomicU64,
    /// The id of a thread in which a call of the agent's own is expected to fail, or 0.
    pub failing_thread: AtomicU64,
    /// Goes up after each change of a record.
    pub generation: AtomicU64,
    /// The address of the [`Record`]s.
    pub records: AtomicU64,
    /// How many there are.
    pub count: AtomicU64,
    /// The address of the [`Stack`]s.
    pub stacks: AtomicU64,
    /// The program's CPython, or zeros. cudap sets it before the first call.
    pub python: PythonRuntime,
    /// The address of the Python stacks. Each is the address and the number of its [`PythonRecord`]s. Stack 0 is empty.
    pub python_stacks: AtomicU64,
    /// The address of an array of call sites. A launch with the Python stack `n` calls the driver from the `n`th.
    pub tags: AtomicU64,
    /// How many allocations have no record, since the records were full.
    pub missed: AtomicU64,
    /// The bits for what the agent could not check.
    pub gaps: AtomicU64,
    /// The address of the [`TensorRecord`]s, and how many there are.
    pub tensors: [AtomicU64; 2],
    /// The present moment, which goes up as each tensor is allocated or freed.
    pub moment: AtomicU64,
    /// Goes up after each change of a tensor's record.
    pub tensor_generation: AtomicU64,
    /// The address of the [`Shape`]s. Shape 0 is unknown.
    pub shapes: AtomicU64,
    /// The address of the [`Site`]s. Site 0 is unknown.
    pub sites: AtomicU64,
    /// The same for the [`Output`]s.
    pub outputs: AtomicU64,
    /// Whether a GPU of the program's can access the host's pageable memory.
    pub reaches_host: AtomicU64,
    /// For each context: its handle, its GPU, and where its kernels find its table, the mailbox, the capture buffer and the
    /// shadow header, or 0.
    pub contexts: [[AtomicU64; 6]; CONTEXTS],
    /// The trampoline that calls the original of each of the driver's functions, or 0. cudap sets these.
    pub originals: [AtomicU64; MAX_FUNCTIONS],
    /// For each intercepted function of a framework: its [`Hook`] and its trampoline. cudap sets these.
    pub hooks: [[AtomicU64; 2]; MAX_HOOKS],
}

/// What the agent needs to read CPython's frames.
#[repr(C)]
pub struct PythonRuntime {
    /// Its `PY_VERSION_HEX`.
    pub version: AtomicU64,
    /// The address of `_PyRuntime`.
    pub runtime: AtomicU64,
    /// The address of `PyGILState_GetThisThreadState`.
    pub this_thread: AtomicU64,
    /// The address of `Py_IsFinalizing`.
    pub is_finalizing: AtomicU64,
}

/// The stack of an allocation, a free or a launch.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Stack {
    /// The return addresses, innermost first, padded with zeros.
    pub returns: [u64; FRAMES],
    /// The index of the Python stack.
    pub python: u64,
    /// In PyTorch's backward pass: the index of the Python stack of the forward operation.
    pub forward: u64,
}

/// An item of a Python stack. One that is all zeros stands for a call of the evaluator, which runs those before it.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct PythonRecord {
    /// The address and the length of the function's name, in UTF-8.
    pub function: [u64; 2],
    /// The same for its file.
    pub file: [u64; 2],
    /// Its line, or 0.
    pub line: u64,
}

impl PythonRecord {
    /// Reads one from the agent's memory.
    pub fn read(bytes: &[u8; size_of::<Self>()]) -> Self {
        let word = |index: usize| u64::from_ne_bytes(bytes.as_chunks().0[index]);
        Self { function: [0, 1].map(word), file: [2, 3].map(word), line: word(4) }
    }
}

macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($(#[$own:meta])* $case:ident,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[repr(u32)]
        pub enum $name { $($(#[$own])* $case,)* }

        impl $name {
            /// Each case, by its number.
            pub const ALL: &[Self] = &[$(Self::$case,)*];
        }
    };
}

numbered! {
    /// The state of an allocation.
    State {
        /// The record is not in use.
        Unused,
        /// It has not been freed.
        Live,
        /// A free has been queued in a stream, and may not have run yet.
        FreePending,
        /// The program has freed it, and the agent keeps the driver from reusing it.
        Quarantined,
        /// It has been freed, and the driver may have given the addresses to something that has no record.
        Released,
        /// Its context was destroyed before it was freed.
        Leaked,
    }
}

numbered! {
    /// The first argument of the [`REPORT`] function. An address, a size and the index of the driver's function follow.
    Report {
        /// A context has got its table.
        Table,
        /// A copy would read memory that it must not.
        Read,
        /// A copy or a fill would write it.
        Write,
        /// A free is given an address that is not a live allocation.
        Free,
        /// A graph is launched that has been given a tensor which is freed. The address is that of a [`BadLaunch`].
        StaleTensor,
        /// A kernel is about to run for the first time in this epoch. From here on the address is a [`KernelRequest`]'s.
        Kernel,
        /// The variant's imports have been found, and its cubin is needed.
        Bind,
        /// The variant has been loaded, and its control blocks are still zeros.
        Loaded,
        /// They have been written.
        Written,
        /// The kernel is about to run in the place of its variant. The size is the driver's error, or `CUDA_ERROR_NOT_READY`
        /// if other kernels have kept the variant from loading.
        Refused,
        /// Launches have piled up behind one that does not end. This and the next have no address.
        Stalled,
        /// The program is making many launches and the GPU keeps up. All those of earlier epochs have ended.
        Busy,
    }
}

numbered! {
    /// How a kernel's accesses are checked.
    Protection {
        /// They are not.
        None,
        /// It runs as it is, between the writing and the reading of canaries.
        Canaries,
        /// It has access checks, which need the table.
        Table,
        /// It runs as it is, and only the results of the operation that launches it are looked at.
        Outputs,
    }
}

numbered! {
    /// What an intercepted function of a framework does.
    Hook {
        /// PyTorch's caching allocator hands out a block.
        TorchAllocate,
        /// A tensor's storage gives its block back.
        TorchDelete,
        /// Other code does.
        TorchRawDelete,
        /// The allocator is asked to release or to count its blocks.
        TorchTakeStock,
        /// It begins to allocate from a private pool, as for the capture of a graph.
        TorchBeginPool,
        /// It ends that.
        TorchEndPool,
        /// It restores an earlier state of such a pool.
        TorchRestorePool,
        /// A tensor is about to be made from its sizes.
        TorchEmpty,
        /// One is about to be made from its sizes and strides.
        TorchEmptyStrided,
        /// A forward operation attaches its node of the backward graph to a result.
        TorchAttachNode,
        /// The backward pass runs a node.
        TorchRunNode,
        /// It hands a gradient to the next node.
        TorchPassGradient,
        /// CuPy's pool hands out a block.
        CupyAllocate,
        /// An array gives its block back.
        CupyFree,
        /// XLA's allocator, which JAX uses, hands out a block.
        XlaAllocate,
        /// It gets one back.
        XlaFree,
    }
}

/// What the agent and cudap tell each other about one kernel. Each pair is an address and a length.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct KernelRequest {
    /// The kernel's symbol.
    pub name: [u64; 2],
    /// Its `CUmodule`.
    pub module: u64,
    /// The handle that its code was loaded under: that module, or a library.
    pub owner: u64,
    /// The context that owns the module.
    pub context: u64,
    /// Whether a variant can be launched in its place.
    pub is_replaceable: u64,
    /// Whether its stream lets later launches run beside it.
    pub is_concurrent: u64,
    /// Whether one of PyTorch's operations has launched it, whose results are looked at.
    pub is_in_operation: u64,
    /// From cudap: the number of the variant, or 0.
    pub variant: u64,
    /// From cudap: its [`Protection`].
    pub protection: u64,
    /// From cudap: the variables to look up, each ending in a zero. First those of the module, and then of the variant.
    pub symbols: [u64; 2],
    /// The start and the size of each of those, or zeros.
    pub ranges: [u64; 2],
    /// From cudap: the cubin to load, or 0.
    pub cubin: u64,
    /// From cudap: what to write to the GPU. Each is an address there, a size, and so many bytes, padded to words.
    pub writes: [u64; 2],
    /// From cudap: for a variant that records, the file descriptor of a [ring](crate::ring) that no context has yet.
    pub spare_ring: u64,
    /// The context's ring then: its file descriptor, and the addresses of it and of its counters on the GPU.
    pub ring: [u64; 3],
    /// The variant's `CUmodule`, once it has been loaded.
    pub loaded: u64,
}

impl KernelRequest {
    /// Reads one from the agent's memory.
    pub fn read(bytes: &[u8; size_of::<Self>()]) -> Self {
        let word = |offset: usize| u64::from_ne_bytes(bytes.as_chunks().0[offset / 8]);
        let pair = |offset: usize| [word(offset), word(offset + 8)];
        Self {
            name: pair(offset_of!(Self, name)),
            module: word(offset_of!(Self, module)),
            owner: word(offset_of!(Self, owner)),
            context: word(offset_of!(Self, context)),
            is_replaceable: word(offset_of!(Self, is_replaceable)),
            is_concurrent: word(offset_of!(Self, is_concurrent)),
            is_in_operation: word(offset_of!(Self, is_in_operation)),
            variant: word(offset_of!(Self, variant)),
            protection: word(offset_of!(Self, protection)),
            symbols: pair(offset_of!(Self, symbols)),
            ranges: pair(offset_of!(Self, ranges)),
            cubin: word(offset_of!(Self, cubin)),
            writes: pair(offset_of!(Self, writes)),
            spare_ring: word(offset_of!(Self, spare_ring)),
            ring: [0, 8, 16].map(|at| word(offset_of!(Self, ring) + at)),
            loaded: word(offset_of!(Self, loaded)),
        }
    }
}
