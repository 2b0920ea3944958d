//! What a function does, and where its arguments are. Each `usize` here is the index of an argument.

/// How memory was allocated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum MemoryKind {
    /// `cudaMalloc` and `cudaMallocPitch`.
    Device,
    /// `cudaMallocManaged`.
    Managed,
    /// `cudaMallocHost`.
    Pinned,
    /// `cudaHostRegister`.
    Registered,
    /// `cudaMallocAsync`.
    Pooled,
    /// `cuMemMap`.
    Mapped,
    /// A tensor of PyTorch's, or an array of CuPy's or JAX's. It lies within memory of another kind.
    Tensor,
}

impl MemoryKind {
    /// Each kind, at the index of its discriminant.
    pub const ALL: &[Self] =
        &[Self::Device, Self::Managed, Self::Pinned, Self::Registered, Self::Pooled, Self::Mapped, Self::Tensor];
}

/// Where a copy or a fill has its addresses and sizes.
#[derive(Debug, Clone, Copy)]
pub enum Operands {
    /// One range of bytes. A side that is a CUDA array has no address.
    Linear {
        /// The address that is read.
        source: Option<usize>,
        /// The address that is written.
        target: Option<usize>,
        /// The number of bytes.
        size: usize,
    },
    /// Arrays of targets, sources and sizes, and their length.
    LinearBatch {
        /// Where the index of a copy that fails is returned.
        failed: Option<usize>,
    },
    /// A `CUDA_MEMCPY2D`.
    Memcpy2D,
    /// A `CUDA_MEMCPY3D`, or a `CUDA_MEMCPY3D_PEER`, which has the same layout.
    Memcpy3D(usize),
    /// A `CUDA_MEMCPY3D_BATCH_OP`.
    BatchOp,
    /// A count, and an array of `CUDA_MEMCPY3D_BATCH_OP`.
    BatchOps {
        /// Where the index of a copy that fails is returned.
        failed: Option<usize>,
    },
    /// An address, a value and a count of elements that have this size.
    Memset(u64),
    /// An address, a pitch, a value, a width in elements that have this size, and a height.
    Memset2D(u64),
    /// A `CUDA_MEMSET_NODE_PARAMS`.
    MemsetNode(usize),
    /// A `CUgraphNodeParams`, which may describe a copy or a fill.
    GraphNode(usize),
}

/// The arguments of a function that launches.
#[derive(Debug, Clone, Copy)]
pub enum Launcher {
    /// `(kernel, the grid's three sizes, the block's, shared bytes, stream, parameters)`.
    Arguments {
        /// Whether a last argument can have the parameters as one buffer instead.
        has_extra: bool,
    },
    /// `(&CUlaunchConfig, kernel, parameters, extra)`.
    Config,
    /// `(executable graph, stream)`.
    Graph,
    /// `(kernel)`, on which the parameters have been set, and its stream if it takes one.
    Preset(Option<usize>),
    /// `(an array of CUDA_LAUNCH_PARAMS, its length)`.
    MultiDevice,
}

/// What a function does to a graph's kernels.
#[derive(Debug, Clone, Copy)]
pub enum GraphCall {
    /// `(&node)`, and a `CUgraphNodeParams` in this argument.
    AddNode(usize),
    /// `(node)`.
    DestroyNode,
    /// `(graph)`.
    Destroy,
    /// `(&executable, graph)`.
    Instantiate,
    /// `(executable, graph)`.
    Update,
    /// `(executable, node, &CUDA_KERNEL_NODE_PARAMS)`.
    SetKernelNode {
        /// Whether that structure is the second version, which also has a `CUkernel` and a context.
        has_kernel: bool,
    },
    /// `(executable, node, graph)`.
    SetChildNode,
    /// `(executable, node, &CUgraphNodeParams)`.
    SetNode,
    /// `(executable)`.
    DestroyExecutable,
    /// It starts a capture.
    BeginCapture,
    /// It ends one.
    EndCapture,
}

/// What the second argument of a loading function points to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ImageSource {
    /// A fatbin, a cubin or PTX.
    Memory,
    /// A fatbin.
    Fatbin,
    /// The path of a file.
    File,
}

/// The arguments of a function that loads GPU code. The first one returns the handle.
#[derive(Debug, Clone, Copy)]
pub struct Loader {
    /// Where the code is.
    pub source: ImageSource,
    /// The number of JIT options, their keys and their values.
    pub options: Option<[usize; 3]>,
}

/// What a function does, for those that cudap reads the arguments of.
#[derive(Debug, Clone, Copy)]
pub enum Role {
    /// `(&address, size)`.
    Allocate(MemoryKind),
    /// `(&address, &pitch, width, height)`.
    AllocatePitched,
    /// `(&address, size)`, and a stream in this argument.
    AllocateAsync(usize),
    /// It takes device memory that no pointer refers to, such as a CUDA array's.
    AllocateOpaque,
    /// `(address, size)`: it makes addresses of the program's choice accessible.
    Register(MemoryKind),
    /// `(address)` of device, managed or pooled memory.
    Free,
    /// `(address)` of pinned memory.
    FreeHost,
    /// `(address, stream)`.
    FreeAsync,
    /// `(address)`.
    Unregister,
    /// `(address, size)`.
    Unmap,
    /// `(context)`.
    DestroyContext,
    /// `(device)`: it resets or releases the primary context.
    ReleasePrimaryContext,
    /// `(&green context, resources, device)`.
    CreateGreenContext,
    /// `(green context)`.
    DestroyGreenContext,
    /// `(stream, address, size)` of managed memory.
    AttachMemory,
    /// `(&base, &size, address)`.
    GetAddressRange,
    /// `(&value, attribute, address)`.
    GetPointerAttribute,
    /// `(count, attributes, values, address)`.
    GetPointerAttributes,
    /// A copy or a fill, and its stream if it takes one.
    Copy(Operands, Option<usize>),
    /// It queues writes to memory that are no copy or fill.
    WriteUnseen,
    /// It may let another process or device write to the allocation at the address in this argument.
    Export(usize),
    /// It launches a kernel or a graph.
    Launch(Launcher),
    /// It makes, changes or destroys a graph.
    Graph(GraphCall),
    /// It loads a module or a library.
    Load(Loader),
    /// `(module or library)`.
    Unload,
    /// `(&module, library)`.
    GetModule,
    /// `(&kernel, library)`.
    GetKernel,
    /// `(an array of kernels, its length, library)`.
    EnumerateKernels,
    /// `(&function, kernel)`.
    GetFunction,
    /// It sets an attribute of a kernel.
    ConfigureKernel,
    /// It queues other work than a kernel or a copy, in the stream in this argument.
    Enqueue(usize),
    /// It tells the program that queued work has ended.
    Await,
}
