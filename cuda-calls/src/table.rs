//! The table. `debugger/tests/driver_calls.rs` checks it against NVIDIA's headers and libraries.

use crate::function::Parameter::{self, *};
use crate::function::{Function, family, function};
use crate::role::GraphCall::*;
use crate::role::ImageSource::{self, *};
use crate::role::Launcher::{self, Arguments, Config, MultiDevice, Preset};
use crate::role::Loader;
use crate::role::MemoryKind::*;
use crate::role::Operands::{self, *};
use crate::role::Role::{self, *};
use crate::tag::Tag::*;

/// Every function that cudap treats specially. A function also has the tags of each family that it belongs to.
#[rustfmt::skip]
pub static TABLE: &[Function] = &[
    // Initialisation and devices.
    function("cuInit").tags(&[WorksWhileSuspended]).takes(&[Unsigned("flags")]),
    function("cuDeviceGetAttribute").tags(&[CalledByAgent]),
    function("cuDeviceGetUuid_v2").tags(&[CalledByAgent]),
    function("cudaSetDevice").takes(&[Int("device")]),
    function("cudaDeviceReset").takes(&[]),
    function("cudaGetLastError").tags(&[ReturnsEarlierError, Trivial]).takes(&[]),
    function("cudaPeekAtLastError").tags(&[ReturnsEarlierError, Trivial]).takes(&[]),

    // Allocations.
    function("cuMemAlloc").v2().role(Allocate(Device)).tags(&[FailsAfterFault]).takes(ALLOCATION),
    function("cuMemAllocManaged").role(Allocate(Managed)).tags(&[FailsAfterFault, ChangesHostAccess])
        .takes(&[Pointer("dptr"), Size("bytesize"), Unsigned("flags")]),
    function("cuMemAllocHost").v2().role(Allocate(Pinned)).tags(&[ChangesHostAccess]),
    function("cuMemHostAlloc").role(Allocate(Pinned)).tags(&[ChangesHostAccess]),
    function("cuMemAllocPitch").v2().role(AllocatePitched),
    function("cuMemAllocAsync").ptsz().role(AllocateAsync(2)).tags(&[FailsAfterFault]).takes(ALLOCATION),
    function("cuMemAllocFromPoolAsync").ptsz().role(AllocateAsync(3)),
    function("cuMemHostRegister").v2().role(Register(Registered)).tags(&[ChangesHostAccess]),
    function("cuMemHostGetDevicePointer").v2().tags(&[CalledByAgent]),
    function("cuMemGetInfo").v2().tags(&[CalledForShadow]),
    function("cuMemMap").role(Register(Mapped)),
    function("cudaMalloc").takes(&[Pointer("devPtr"), Size("size")]),
    function("cudaMallocAsync").ptsz().takes(&[Pointer("devPtr"), Size("size")]),
    function("cudaMallocHost").takes(&[Pointer("ptr"), Size("size")]),
    function("cudaMallocManaged").takes(&[Pointer("devPtr"), Size("size"), Unsigned("flags")]),
    function("cudaMallocPitch").takes(&[Pointer("devPtr"), Pointer("pitch"), Size("width"), Size("height")]),
    function("cudaHostAlloc").takes(&[Pointer("pHost"), Size("size"), Unsigned("flags")]),
    function("cudaHostRegister").takes(&[Pointer("ptr"), Size("size"), Unsigned("flags")]),

    // Frees, and other ways to lose access to memory.
    function("cuMemFree").v2().role(Free).tags(&[RevokesMemory, FailsAfterFault]).takes(&[Pointer("dptr")]),
    function("cuMemFreeHost").role(FreeHost).tags(&[RevokesMemory]),
    function("cuMemFreeAsync").ptsz().role(FreeAsync).tags(&[DefersFree, FailsAfterFault]).takes(&[Pointer("dptr")]),
    function("cuMemHostUnregister").role(Unregister).tags(&[RevokesMemory, ChangesHostAccess]),
    function("cuMemUnmap").role(Unmap).tags(&[RevokesMemory]),
    function("cuMemSetAccess").tags(&[RevokesMemory, ChangesHostAccess]),
    function("cuMulticastUnbind").tags(&[RevokesMemory]),
    function("cuIpcCloseMemHandle").tags(&[RevokesMemory]),
    function("cuDestroyExternalMemory").tags(&[RevokesMemory]),
    function("cuGraphicsUnmapResources").ptsz().tags(&[RevokesMemory]),
    function("cuGraphicsUnregisterResource").tags(&[RevokesMemory]),
    function("cuEGLStreamConsumerReleaseFrame").tags(&[RevokesMemory]),
    function("cudaFree").tags(&[RuntimeFree]).takes(&[Pointer("devPtr")]),
    function("cudaFreeHost").tags(&[RuntimeFree]).takes(&[Pointer("ptr")]),
    function("cudaFreeAsync").ptsz().tags(&[RuntimeFree]).takes(&[Pointer("devPtr")]),
    function("cudaHostUnregister").tags(&[RuntimeFree]).takes(&[Pointer("ptr")]),

    // Contexts.
    function("cuCtxDestroy").v1_v2().role(DestroyContext).tags(&[RevokesMemory, TearsDown]),
    function("cuCtxDetach").tags(&[RevokesMemory]),
    function("cuGreenCtxCreate").role(CreateGreenContext),
    function("cuGreenCtxDestroy").role(DestroyGreenContext).tags(&[RevokesMemory]),
    function("cuDevicePrimaryCtxReset").v1_v2().role(ReleasePrimaryContext).tags(&[RevokesMemory, TearsDown]),
    function("cuDevicePrimaryCtxRelease").v1_v2().role(ReleasePrimaryContext).tags(&[RevokesMemory, TearsDown]),
    function("cuDevicePrimaryCtxRetain").tags(&[CalledByAgent]),
    function("cuDevicePrimaryCtxGetState").tags(&[CalledByAgent, WorksWhileSuspended, Trivial]),
    function("cuCtxFromGreenCtx").tags(&[CalledByAgent]),
    function("cuCtxGetCurrent").tags(&[CalledByAgent, WorksWhileSuspended]),
    function("cuCtxSetCurrent").tags(&[WorksWhileSuspended]),
    function("cuCtxPushCurrent").v2().tags(&[CalledByAgent, Trivial]),
    function("cuCtxPopCurrent").v2().tags(&[CalledByAgent, Trivial]),
    function("cuCtxGetDevice").tags(&[CalledByAgent, WorksWhileSuspended]),
    function("cuCtxGetId").tags(&[CalledByAgent]),
    function("cuCtxGetLimit").tags(&[CalledByAgent]),
    function("cuCtxSetLimit").tags(&[CalledByAgent, RevokesMemory]),
    function("cuCtxDisablePeerAccess").tags(&[RevokesMemory]),

    // Physical memory and CUDA arrays.
    function("cuMemCreate").role(AllocateOpaque),
    function("cuArrayCreate").v2().role(AllocateOpaque),
    function("cuArray3DCreate").v2().role(AllocateOpaque),
    function("cuMipmappedArrayCreate").role(AllocateOpaque),
    function("cuArray3DGetDescriptor").v2().tags(&[CalledByAgent]),
    function("cuArrayDestroy").tags(&[RevokesMemory]),
    function("cuMipmappedArrayDestroy").tags(&[RevokesMemory]),

    // Functions that take or return the size of an allocation.
    function("cuStreamAttachMemAsync").ptsz().role(AttachMemory),
    function("cuMemGetAddressRange").v2().role(GetAddressRange),
    function("cuPointerGetAttribute").role(GetPointerAttribute),
    function("cuPointerGetAttributes").role(GetPointerAttributes),

    // Launches.
    function("cuLaunchKernel").ptsz().role(Launch(Arguments { has_extra: true }))
        .tags(&[FailsAfterFault, StepsIntoAnyKernel]).takes(DRIVER_LAUNCH),
    function("cuLaunchCooperativeKernel").ptsz().role(Launch(Arguments { has_extra: false }))
        .tags(&[FailsAfterFault, StepsIntoAnyKernel]),
    function("cuLaunchKernelEx").ptsz().role(Launch(Config)).tags(&[FailsAfterFault, StepsIntoAnyKernel]),
    function("cuGraphLaunch").ptsz().role(Launch(Launcher::Graph))
        .tags(&[FailsAfterFault, StepsIntoAnyKernel, LaunchesGraph]),
    function("cuLaunch").role(Launch(Preset(None))),
    function("cuLaunchGrid").role(Launch(Preset(None))),
    function("cuLaunchGridAsync").role(Launch(Preset(Some(3)))),
    function("cuLaunchCooperativeKernelMultiDevice").role(Launch(MultiDevice)),
    function("cudaLaunchKernel").ptsz().takes(RUNTIME_LAUNCH),
    function("cudaLaunchCooperativeKernel").ptsz().takes(RUNTIME_LAUNCH),
    function("cudaGraphLaunch").ptsz().tags(&[StepsIntoAnyKernel]).takes(&[Pointer("graphExec"), Pointer("stream")]),

    // Copies.
    function("cuMemcpy").ptds().role(Copy(LINEAR, None)).tags(&[Synchronizes]).takes(DRIVER_COPY),
    function("cuMemcpyHtoD").v2().ptds().role(Copy(LINEAR, None)).tags(&[FailsAfterFault]).takes(DRIVER_COPY),
    function("cuMemcpyDtoH").v2().ptds().role(Copy(LINEAR, None)).tags(&[Synchronizes]).takes(DRIVER_COPY),
    function("cuMemcpyDtoD").v2().ptds().role(Copy(LINEAR, None)).tags(&[FailsAfterFault]).takes(DRIVER_COPY),
    function("cuMemcpyPeer").ptds().role(Copy(PEER, None)),
    function("cuMemcpyAsync").ptsz().role(Copy(LINEAR, Some(3))).tags(&[FailsAfterFault]).takes(DRIVER_COPY),
    function("cuMemcpyHtoDAsync").v2().ptsz().role(Copy(LINEAR, Some(3))).tags(&[FailsAfterFault]).takes(DRIVER_COPY),
    function("cuMemcpyDtoHAsync").v2().ptsz().role(Copy(LINEAR, Some(3))).tags(&[FailsAfterFault]).takes(DRIVER_COPY),
    function("cuMemcpyDtoDAsync").v2().ptsz().role(Copy(LINEAR, Some(3))).tags(&[FailsAfterFault]).takes(DRIVER_COPY),
    function("cuMemcpyWithAttributesAsync").ptsz().role(Copy(LINEAR, Some(4))),
    function("cuMemcpyPeerAsync").ptsz().role(Copy(PEER, Some(5))),
    function("cuMemcpyDtoA").v2().ptds().role(Copy(TO_ARRAY, None)),
    function("cuMemcpyHtoA").v2().ptds().role(Copy(TO_ARRAY, None)),
    function("cuMemcpyHtoAAsync").v2().ptsz().role(Copy(TO_ARRAY, Some(4))),
    function("cuMemcpyAtoD").v2().ptds().role(Copy(FROM_ARRAY, None)),
    function("cuMemcpyAtoH").v2().ptds().role(Copy(FROM_ARRAY, None)),
    function("cuMemcpyAtoHAsync").v2().ptsz().role(Copy(FROM_ARRAY, Some(4))),
    function("cuMemcpyBatchAsync").ptsz().role(Copy(LinearBatch { failed: Some(7) }, Some(8))),
    function("cuMemcpyBatchAsync").v2().ptsz().role(Copy(LinearBatch { failed: None }, Some(7))),
    function("cuMemcpy2D").v2().ptds().role(Copy(Memcpy2D, None)).tags(&[FailsAfterFault]),
    function("cuMemcpy2DUnaligned").v2().ptds().role(Copy(Memcpy2D, None)).tags(&[FailsAfterFault]),
    function("cuMemcpy2DAsync").v2().ptsz().role(Copy(Memcpy2D, Some(1))).tags(&[FailsAfterFault]),
    function("cuMemcpy3D").v2().ptds().role(Copy(Memcpy3D(0), None)).tags(&[FailsAfterFault]),
    function("cuMemcpy3DAsync").v2().ptsz().role(Copy(Memcpy3D(0), Some(1))).tags(&[FailsAfterFault]),
    function("cuMemcpy3DPeer").ptds().role(Copy(Memcpy3D(0), None)),
    function("cuMemcpy3DPeerAsync").ptsz().role(Copy(Memcpy3D(0), Some(1))),
    function("cuMemcpy3DWithAttributesAsync").ptsz().role(Copy(BatchOp, Some(2))),
    function("cuMemcpy3DBatchAsync").ptsz().role(Copy(BatchOps { failed: Some(2) }, Some(4))),
    function("cuMemcpy3DBatchAsync").v2().ptsz().role(Copy(BatchOps { failed: None }, Some(3))),
    function("cudaMemcpy").ptds().takes(RUNTIME_COPY),
    function("cudaMemcpyAsync").ptsz().takes(RUNTIME_COPY),
    function("cudaMemcpy2D").ptds().takes(RUNTIME_COPY_2D),
    function("cudaMemcpy2DAsync").ptsz().takes(RUNTIME_COPY_2D),
    function("cudaMemcpyPeer").takes(RUNTIME_COPY_PEER),
    function("cudaMemcpyPeerAsync").takes(RUNTIME_COPY_PEER),
    function("cudaMemcpyToSymbol").ptds().takes(TO_SYMBOL),
    function("cudaMemcpyToSymbolAsync").ptsz().takes(TO_SYMBOL),
    function("cudaMemcpyFromSymbol").ptds().takes(FROM_SYMBOL),
    function("cudaMemcpyFromSymbolAsync").ptsz().takes(FROM_SYMBOL),

    // Fills.
    function("cuMemsetD8").v2().ptds().role(Copy(Memset(1), None)).tags(&[FailsAfterFault]),
    function("cuMemsetD16").v2().ptds().role(Copy(Memset(2), None)),
    function("cuMemsetD32").v2().ptds().role(Copy(Memset(4), None)).takes(DRIVER_FILL),
    function("cuMemsetD8Async").ptsz().role(Copy(Memset(1), Some(3))).tags(&[FailsAfterFault]),
    function("cuMemsetD16Async").ptsz().role(Copy(Memset(2), Some(3))),
    function("cuMemsetD32Async").ptsz().role(Copy(Memset(4), Some(3))).takes(DRIVER_FILL),
    function("cuMemsetD2D8").v2().ptds().role(Copy(Memset2D(1), None)),
    function("cuMemsetD2D16").v2().ptds().role(Copy(Memset2D(2), None)),
    function("cuMemsetD2D32").v2().ptds().role(Copy(Memset2D(4), None)),
    function("cuMemsetD2D8Async").ptsz().role(Copy(Memset2D(1), Some(5))),
    function("cuMemsetD2D16Async").ptsz().role(Copy(Memset2D(2), Some(5))),
    function("cuMemsetD2D32Async").ptsz().role(Copy(Memset2D(4), Some(5))),
    function("cudaMemset").ptds().takes(&[Pointer("devPtr"), Int("value"), Size("count")]),
    function("cudaMemsetAsync").ptsz().takes(&[Pointer("devPtr"), Int("value"), Size("count")]),

    // Other ways in which memory gets written. GPUDirect sets an attribute of each buffer that it is given.
    function("cuStreamWriteValue32").v1_v2().ptsz().role(WriteUnseen),
    function("cuStreamWriteValue64").v1_v2().ptsz().role(WriteUnseen),
    function("cuStreamBatchMemOp").v1_v2().ptsz().role(WriteUnseen),
    function("cuMemBatchDecompressAsync").ptsz().role(WriteUnseen),
    function("cuIpcGetMemHandle").role(Export(1)),
    function("cuMemPoolExportPointer").role(Export(1)),
    function("cuMemGetHandleForAddressRange").role(Export(1)),
    function("cuPointerSetAttribute").role(Export(2)),

    // Graph nodes.
    function("cuGraphAddMemcpyNode").role(Copy(Memcpy3D(4), None)),
    function("cuGraphMemcpyNodeSetParams").role(Copy(Memcpy3D(1), None)),
    function("cuGraphExecMemcpyNodeSetParams").role(Copy(Memcpy3D(2), None)),
    function("cuGraphAddMemsetNode").role(Copy(MemsetNode(4), None)),
    function("cuGraphMemsetNodeSetParams").role(Copy(MemsetNode(1), None)),
    function("cuGraphExecMemsetNodeSetParams").role(Copy(MemsetNode(2), None)),
    function("cuGraphAddMemAllocNode").tags(&[DefersFree]),
    function("cuGraphAddNode").role(Graph(AddNode(4))).tags(&[DefersFree]),
    function("cuGraphAddNode").v2().role(Graph(AddNode(5))).tags(&[DefersFree]),
    function("cuGraphNodeSetParams").role(Copy(GraphNode(1), None)),
    function("cuGraphExecNodeSetParams").role(Graph(SetNode)),
    function("cuGraphExecKernelNodeSetParams").role(Graph(SetKernelNode { has_kernel: false })),
    function("cuGraphExecKernelNodeSetParams").v2().role(Graph(SetKernelNode { has_kernel: true })),
    function("cuGraphExecChildGraphNodeSetParams").role(Graph(SetChildNode)),
    function("cuGraphDestroyNode").role(Graph(DestroyNode)),
    function("cuGraphGetNodes").tags(&[CalledByAgent]),
    function("cuGraphNodeGetType").tags(&[CalledByAgent]),
    function("cuGraphChildGraphNodeGetGraph").tags(&[CalledByAgent]),
    function("cuGraphKernelNodeGetParams").v2().tags(&[CalledByAgent]),
    function("cuGraphKernelNodeSetParams").v2().tags(&[CalledByAgent]),
    function("cuGraphKernelNodeGetAttribute").tags(&[CalledByAgent]),

    // Graphs.
    function("cuStreamBeginCapture").v1_v2().ptsz().role(Graph(BeginCapture)),
    function("cuStreamBeginCaptureToGraph").ptsz().role(Graph(BeginCapture)),
    function("cuStreamBeginCaptureToCig").ptsz().role(Graph(BeginCapture)),
    function("cuStreamEndCapture").ptsz().role(Graph(EndCapture)),
    function("cuStreamEndCaptureToCig").ptsz().role(Graph(EndCapture)),
    function("cuGraphInstantiate").v1_v2().role(Graph(Instantiate)),
    function("cuGraphInstantiateWithFlags").role(Graph(Instantiate)),
    function("cuGraphInstantiateWithParams").ptsz().role(Graph(Instantiate)),
    function("cuGraphExecUpdate").v1_v2().role(Graph(Update)),
    function("cuGraphExecDestroy").role(Graph(DestroyExecutable)),
    function("cuGraphDestroy").role(Graph(Destroy)),

    // Modules and libraries.
    function("cuLibraryLoadData").role(load(Memory, Some([4, 2, 3]))),
    function("cuLibraryLoadFromFile").role(load(File, Some([4, 2, 3]))),
    function("cuModuleLoad").role(load(File, None)).takes(&[Pointer("module"), Text("fname")]),
    function("cuModuleLoadData").role(load(Memory, None)).tags(&[CalledByAgent]),
    function("cuModuleLoadDataEx").role(load(Memory, Some([2, 3, 4]))),
    function("cuModuleLoadFatBinary").role(load(Fatbin, None)),
    function("cuLibraryGetModule").role(GetModule),
    function("cuLibraryGetKernel").role(GetKernel).takes(&[Pointer("pKernel"), Pointer("library"), Text("name")]),
    function("cuModuleGetFunction").tags(&[CalledByAgent])
        .takes(&[Pointer("hfunc"), Pointer("hmod"), Text("name")]),
    function("cuLibraryEnumerateKernels").role(EnumerateKernels),
    function("cuModuleGetGlobal").v2().tags(&[CalledByAgent]),
    function("cuModuleUnload").role(Unload).tags(&[RevokesMemory]),
    function("cuLibraryUnload").role(Unload).tags(&[RevokesMemory, TearsDown]),

    // Kernels.
    function("cuKernelGetFunction").role(GetFunction),
    function("cuKernelSetAttribute").role(ConfigureKernel),
    function("cuFuncSetAttribute").role(ConfigureKernel),
    function("cuFuncGetAttribute").tags(&[CalledByAgent]),
    function("cuFuncGetModule").tags(&[CalledByAgent]),
    function("cuFuncGetName").tags(&[CalledByAgent]),
    function("cuFuncGetParamInfo").tags(&[CalledByAgent]),

    // Streams, events and synchronisation.
    function("cuCtxSynchronize").v1_v2().role(Await).tags(&[CalledByAgent, Synchronizes]).takes(&[]),
    function("cuCtxRecordEvent").tags(&[CalledByAgent]),
    function("cuStreamCreate").tags(&[CalledByAgent]),
    function("cuStreamGetCtx").ptsz().tags(&[CalledByAgent]),
    function("cuStreamSynchronize").ptsz().role(Await).tags(&[CalledByAgent, Synchronizes]).takes(&[Pointer("stream")]),
    function("cuStreamQuery").ptsz().role(Await).tags(&[FailsAfterFault]),
    function("cuLaunchHostFunc").ptsz().role(Enqueue(0)),
    function("cuStreamWaitEvent").ptsz().role(Enqueue(0)).tags(&[FailsAfterFault]),
    function("cuStreamIsCapturing").ptsz().tags(&[CalledByAgent, Trivial]),
    function("cuThreadExchangeStreamCaptureMode").tags(&[CalledByAgent]),
    function("cuEventCreate").tags(&[CalledByAgent]),
    function("cuEventDestroy").v2().tags(&[CalledByAgent]),
    function("cuEventRecord").ptsz().role(Enqueue(1)).tags(&[CalledByAgent, FailsAfterFault]),
    function("cuEventRecordWithFlags").ptsz().role(Enqueue(1)),
    function("cuEventQuery").tags(&[CalledByAgent, FailsAfterFault]),
    function("cuEventSynchronize").tags(&[Synchronizes]),
    function("cuEventElapsedTime").v1_v2().tags(&[FailsAfterFault]),
    function("cudaDeviceSynchronize").takes(&[]),
    function("cudaStreamSynchronize").ptsz().takes(&[Pointer("stream")]),
    function("cudaStreamQuery").ptsz().takes(&[Pointer("stream")]),
    function("cudaStreamDestroy").takes(&[Pointer("stream")]),
    function("cudaStreamWaitEvent").ptsz().takes(&[Pointer("stream"), Pointer("event"), Unsigned("flags")]),
    function("cudaEventRecord").ptsz().takes(&[Pointer("event"), Pointer("stream")]),
    function("cudaEventSynchronize").takes(&[Pointer("event")]),
    function("cudaEventQuery").takes(&[Pointer("event")]),
    function("cudaEventDestroy").takes(&[Pointer("event")]),

    // Families.
    family("cuGet").tags(&[WorksWhileSuspended]),
    family("cuDriverGet").tags(&[WorksWhileSuspended]),
    family("cuDeviceGet").tags(&[WorksWhileSuspended, Trivial]),
    family("cudaLaunchKernel").tags(&[StepsIntoStub]),
    family("cudaLaunchCooperativeKernel").tags(&[StepsIntoStub]),
    family("cuGraphLaunch").tags(&[ChangesMemory]),
    family("cuLaunch").tags(&[ChangesMemory]),
    family("cuMemAlloc").tags(&[ChangesMemory]),
    family("cuMemBatchDecompress").tags(&[ChangesMemory]),
    family("cuMemFree").tags(&[ChangesMemory, ChangesHostAccess]),
    family("cuMemMap").tags(&[ChangesMemory]),
    family("cuMemUnmap").tags(&[ChangesMemory]),
    family("cuMemcpy").tags(&[ChangesMemory]),
    family("cuMemset").tags(&[ChangesMemory]),
    family("cuStreamBatchMemOp").tags(&[ChangesMemory]),
    family("cuStreamWriteValue").tags(&[ChangesMemory]),
    family("cuStreamBeginCapture").tags(&[BeginsCapture]),
    family("cuStreamEndCapture").tags(&[EndsCapture]),
    family("cuCtxEnablePeerAccess").tags(&[SharesMemory]),
    family("cuGraphicsMapResources").tags(&[SharesMemory]),
    family("cuImportExternalMemory").tags(&[SharesMemory]),
    family("cuIpcGetMemHandle").tags(&[SharesMemory]),
    family("cuIpcOpenMemHandle").tags(&[SharesMemory]),
    family("cuMemExportToShareableHandle").tags(&[SharesMemory]),
    family("cuMemImportFromShareableHandle").tags(&[SharesMemory]),
    family("cuMemPoolExportPointer").tags(&[SharesMemory]),
    family("cuMemPoolImportPointer").tags(&[SharesMemory]),
    family("cuMulticastBind").tags(&[SharesMemory]),
    family("cuMemGetDefaultMemPool").tags(&[ChangesHostAccess]),
    family("cuMemGetMemPool").tags(&[ChangesHostAccess]),
    family("cuMemPoolCreate").tags(&[ChangesHostAccess]),
    family("cuMemPoolSetAccess").tags(&[ChangesHostAccess]),
    family("cuGraphAddHostNode").tags(&[WaitsForHost]),
    family("cuLaunchHostFunc").tags(&[WaitsForHost]),
    family("cuStreamAddCallback").tags(&[WaitsForHost]),
    family("cuStreamWaitValue").tags(&[WaitsForHost]),
    family("cuWaitExternalSemaphores").tags(&[WaitsForHost]),
    family("cuCtxGet").tags(&[Trivial]),
    family("cuFuncGet").tags(&[Trivial]),
    family("cuGetProcAddress").tags(&[Trivial]),
    family("cuKernelGet").tags(&[Trivial]),
    family("cuPointerGet").tags(&[Trivial]),
    family("cuStreamGet").tags(&[Trivial]),
    family("cudaGetDevice").tags(&[Trivial]),
    family("cudaStreamGet").tags(&[Trivial]),
    family("cudaStreamIsCapturing").tags(&[Trivial]),
];

const LINEAR: Operands = Linear { source: Some(1), target: Some(0), size: 2 };
const PEER: Operands = Linear { source: Some(2), target: Some(0), size: 4 };
const TO_ARRAY: Operands = Linear { source: Some(2), target: None, size: 3 };
const FROM_ARRAY: Operands = Linear { source: None, target: Some(0), size: 3 };

const fn load(source: ImageSource, options: Option<[usize; 3]>) -> Role {
    Load(Loader { source, options })
}

const ALLOCATION: &[Parameter] = &[Pointer("dptr"), Size("bytesize")];
const DRIVER_COPY: &[Parameter] = &[Pointer("dst"), Pointer("src"), Size("ByteCount")];
const DRIVER_FILL: &[Parameter] = &[Pointer("dst"), Unsigned("value"), Size("N")];
const DRIVER_LAUNCH: &[Parameter] = &[
    Pointer("f"),
    Unsigned("gridDimX"),
    Unsigned("gridDimY"),
    Unsigned("gridDimZ"),
    Unsigned("blockDimX"),
    Unsigned("blockDimY"),
    Unsigned("blockDimZ"),
    Unsigned("sharedMemBytes"),
    Pointer("stream"),
    Pointer("kernelParams"),
    Pointer("extra"),
];
const RUNTIME_COPY: &[Parameter] = &[Pointer("dst"), Pointer("src"), Size("count"), CopyKind("kind")];
const RUNTIME_COPY_2D: &[Parameter] =
    &[Pointer("dst"), Size("dpitch"), Pointer("src"), Size("spitch"), Size("width"), Size("height"), CopyKind("kind")];
const RUNTIME_COPY_PEER: &[Parameter] =
    &[Pointer("dst"), Int("dstDevice"), Pointer("src"), Int("srcDevice"), Size("count")];
const TO_SYMBOL: &[Parameter] = &[Pointer("symbol"), Pointer("src"), Size("count"), Size("offset"), CopyKind("kind")];
const FROM_SYMBOL: &[Parameter] = &[Pointer("dst"), Pointer("symbol"), Size("count"), Size("offset"), CopyKind("kind")];
const RUNTIME_LAUNCH: &[Parameter] =
    &[Pointer("func"), Dim3("gridDim"), Dim3("blockDim"), Pointer("args"), Size("sharedMem"), Pointer("stream")];
