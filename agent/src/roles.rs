//! Which of the driver's functions the agent knows, and what each one does.

use crate::shared::Kind;

/// Why the agent needs a function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It only calls it.
    Calling,
    /// It stands in for it, to keep its records.
    Tracking,
    /// It stands in for it only for the memory checker.
    Guarding,
}

/// Where a copy or a fill has its addresses and sizes.
#[derive(Clone, Copy)]
pub(crate) enum Shape {
    /// The argument that has the source. The destination is the first, and the size is the last before the stream.
    Line { source: usize, size: usize },
    /// A `CUDA_MEMCPY2D`.
    Plane,
    /// A `CUDA_MEMCPY3D`.
    Volume,
    /// A fill, with elements of this size.
    Fill(u64),
    /// The same in rows.
    FillRows(u64),
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Tool,
    Allocate(Kind),
    AllocatePitched,
    /// The argument that has the stream.
    AllocateInStream(usize),
    /// The program names the addresses.
    Adopt(Kind),
    Free {
        on_host: bool,
    },
    FreeInStream,
    Unregister,
    Unmap,
    DestroyContext,
    /// A reset or a release of a device's primary context.
    EndPrimary,
    /// It takes memory that gets no record.
    Consume,
    /// It wants the size of a managed allocation.
    Attach,
    AddressRange,
    Attribute,
    Attributes,
    Copy(Shape),
    /// The argument that has the stream, or none if a `CUlaunchConfig` has it.
    Launch(Option<usize>),
}

/// One of the driver's exported functions.
pub struct Function {
    /// Its name.
    pub name: String,
    pub(crate) role: Role,
    /// Whether stream 0 means the calling thread's own.
    pub(crate) is_per_thread: bool,
}

impl Function {
    /// Why the agent needs it.
    pub fn purpose(&self) -> Purpose {
        match self.role {
            Role::Tool => Purpose::Calling,
            Role::Consume
            | Role::Attach
            | Role::AddressRange
            | Role::Attribute
            | Role::Attributes
            | Role::Copy(_)
            | Role::Launch(_) => Purpose::Guarding,
            _ => Purpose::Tracking,
        }
    }
}

const TOOLS: [&str; 19] = [
    "cuCtxGetCurrent",
    "cuCtxGetDevice",
    "cuCtxGetId",
    "cuCtxGetLimit",
    "cuCtxPopCurrent_v2",
    "cuCtxPushCurrent_v2",
    "cuCtxSetLimit",
    "cuCtxSynchronize",
    "cuDeviceGetAttribute",
    "cuDevicePrimaryCtxGetState",
    "cuDevicePrimaryCtxRetain",
    "cuEventCreate",
    "cuEventDestroy_v2",
    "cuEventQuery",
    "cuEventRecord",
    "cuStreamCreate",
    "cuStreamIsCapturing",
    "cuStreamSynchronize",
    "cuThreadExchangeStreamCaptureMode",
];

const LINE: Role = Role::Copy(Shape::Line { source: 1, size: 2 });
const PEER: Role = Role::Copy(Shape::Line { source: 2, size: 4 });

/// Each with the ending of its twin for programs that have a default stream for each thread.
const DIVERTED: [(&str, &str, Role); 58] = [
    ("cuMemAlloc_v2", "", Role::Allocate(Kind::Device)),
    ("cuMemAllocManaged", "", Role::Allocate(Kind::Managed)),
    ("cuMemAllocHost_v2", "", Role::Allocate(Kind::Pinned)),
    ("cuMemHostAlloc", "", Role::Allocate(Kind::Pinned)),
    ("cuMemAllocPitch_v2", "", Role::AllocatePitched),
    ("cuMemAllocAsync", "_ptsz", Role::AllocateInStream(2)),
    ("cuMemAllocFromPoolAsync", "_ptsz", Role::AllocateInStream(3)),
    ("cuMemHostRegister_v2", "", Role::Adopt(Kind::Registered)),
    ("cuMemMap", "", Role::Adopt(Kind::Mapped)),
    ("cuMemFree_v2", "", Role::Free { on_host: false }),
    ("cuMemFreeHost", "", Role::Free { on_host: true }),
    ("cuMemFreeAsync", "_ptsz", Role::FreeInStream),
    ("cuMemHostUnregister", "", Role::Unregister),
    ("cuMemUnmap", "", Role::Unmap),
    ("cuCtxDestroy_v2", "", Role::DestroyContext),
    ("cuDevicePrimaryCtxReset", "", Role::EndPrimary),
    ("cuDevicePrimaryCtxReset_v2", "", Role::EndPrimary),
    ("cuDevicePrimaryCtxRelease", "", Role::EndPrimary),
    ("cuDevicePrimaryCtxRelease_v2", "", Role::EndPrimary),
    ("cuMemCreate", "", Role::Consume),
    ("cuArrayCreate_v2", "", Role::Consume),
    ("cuArray3DCreate_v2", "", Role::Consume),
    ("cuMipmappedArrayCreate", "", Role::Consume),
    ("cuStreamAttachMemAsync", "_ptsz", Role::Attach),
    ("cuMemGetAddressRange_v2", "", Role::AddressRange),
    ("cuPointerGetAttribute", "", Role::Attribute),
    ("cuPointerGetAttributes", "", Role::Attributes),
    ("cuLaunchKernel", "_ptsz", Role::Launch(Some(8))),
    ("cuLaunchCooperativeKernel", "_ptsz", Role::Launch(Some(8))),
    ("cuLaunchKernelEx", "_ptsz", Role::Launch(None)),
    ("cuGraphLaunch", "_ptsz", Role::Launch(Some(1))),
    ("cuMemcpy", "_ptds", LINE),
    ("cuMemcpyHtoD_v2", "_ptds", LINE),
    ("cuMemcpyDtoH_v2", "_ptds", LINE),
    ("cuMemcpyDtoD_v2", "_ptds", LINE),
    ("cuMemcpyPeer", "_ptds", PEER),
    ("cuMemcpyAsync", "_ptsz", LINE),
    ("cuMemcpyHtoDAsync_v2", "_ptsz", LINE),
    ("cuMemcpyDtoHAsync_v2", "_ptsz", LINE),
    ("cuMemcpyDtoDAsync_v2", "_ptsz", LINE),
    ("cuMemcpyPeerAsync", "_ptsz", PEER),
    ("cuMemcpy2D_v2", "_ptds", Role::Copy(Shape::Plane)),
    ("cuMemcpy2DUnaligned_v2", "_ptds", Role::Copy(Shape::Plane)),
    ("cuMemcpy2DAsync_v2", "_ptsz", Role::Copy(Shape::Plane)),
    ("cuMemcpy3D_v2", "_ptds", Role::Copy(Shape::Volume)),
    ("cuMemcpy3DAsync_v2", "_ptsz", Role::Copy(Shape::Volume)),
    ("cuMemsetD8_v2", "_ptds", Role::Copy(Shape::Fill(1))),
    ("cuMemsetD16_v2", "_ptds", Role::Copy(Shape::Fill(2))),
    ("cuMemsetD32_v2", "_ptds", Role::Copy(Shape::Fill(4))),
    ("cuMemsetD8Async", "_ptsz", Role::Copy(Shape::Fill(1))),
    ("cuMemsetD16Async", "_ptsz", Role::Copy(Shape::Fill(2))),
    ("cuMemsetD32Async", "_ptsz", Role::Copy(Shape::Fill(4))),
    ("cuMemsetD2D8_v2", "_ptds", Role::Copy(Shape::FillRows(1))),
    ("cuMemsetD2D16_v2", "_ptds", Role::Copy(Shape::FillRows(2))),
    ("cuMemsetD2D32_v2", "_ptds", Role::Copy(Shape::FillRows(4))),
    ("cuMemsetD2D8Async", "_ptsz", Role::Copy(Shape::FillRows(1))),
    ("cuMemsetD2D16Async", "_ptsz", Role::Copy(Shape::FillRows(2))),
    ("cuMemsetD2D32Async", "_ptsz", Role::Copy(Shape::FillRows(4))),
];

const _: () = assert!(TOOLS.len() + 2 * DIVERTED.len() <= crate::shared::FUNCTIONS);

/// All of them. Their order numbers the thunks and the originals.
pub fn functions() -> Vec<Function> {
    let all = TOOLS.into_iter().map(|name| (name, "", Role::Tool)).chain(DIVERTED);
    let with_twin = |(name, ending, role): (&str, &str, Role)| {
        let twin = Function { name: format!("{name}{ending}"), role, is_per_thread: true };
        [Function { name: name.into(), role, is_per_thread: false }]
            .into_iter()
            .chain((!ending.is_empty()).then_some(twin))
    };
    all.flat_map(with_twin).collect()
}
