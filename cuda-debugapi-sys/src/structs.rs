//! The API's structs. All of them are packed, and members keep their C names.

#![allow(non_snake_case)]

use crate::EventKind;
use crate::abi::Layout;

/// The callback that announces new events. It runs on one of the driver's threads.
pub type Notify = unsafe extern "C" fn(data: *mut std::ffi::c_void);

/// A struct of integers without padding, so that it is nothing but its bytes.
///
/// # Safety
/// Every bit pattern must be a valid value, and there must be no padding.
pub unsafe trait Plain: Copy {
    /// Reads one from the start of `bytes`, if they are enough.
    fn read(bytes: &[u8]) -> Option<Self> {
        // SAFETY: the length was checked, the read is unaligned, and any bit pattern is valid.
        bytes.get(..size_of::<Self>()).map(|bytes| unsafe { bytes.as_ptr().cast::<Self>().read_unaligned() })
    }

    /// Its bytes, as the driver lays them out.
    fn bytes(&self) -> &[u8] {
        // SAFETY: there is no padding, so every byte is initialised.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}

macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident = $c:literal { $($field:ident: $ty:ty,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Debug, Clone, Copy, Default)]
            #[repr(C, packed)]
            #[allow(missing_docs)]
            pub struct $name { $(pub $field: $ty,)* }

            // SAFETY: packed, and made of integers only.
            unsafe impl Plain for $name {}
        )*

        /// Every bound struct but [`Event`], whose size depends on the version.
        pub const LAYOUTS: &[Layout] = &[$(Layout {
            name: $c,
            size: size_of::<$name>(),
            fields: &[$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$ty>())),*],
        }),*];
    };
}

structs! {
    /// A module's code has been loaded.
    ImageLoaded = "decltype(CUDBGEvent().cases.elfImageLoaded)" {
        dev: u32, context: u64, module: u64, size: u64, handle: u64, properties: u32,
    }
    /// A module's code is about to go.
    ImageUnloaded = "decltype(CUDBGEvent().cases.elfImageUnloaded)" {
        dev: u32, context: u64, module: u64, size: u64, handle: u64,
    }
    /// More of a module's functions have an address. `count` is a running total.
    FunctionsLoaded = "decltype(CUDBGEvent().cases.functionsLoaded)" {
        dev: u32, count: u32, context: u64, module: u64,
    }
    /// A kernel is about to be launched.
    KernelReady = "decltype(CUDBGEvent().cases.kernelReady)" {
        dev: u32, tid: u32, gridId: u64, context: u64, module: u64, function: u64, functionEntry: u64,
        gridDim: [u32; 3], blockDim: [u32; 3], r#type: u32, parentGridId: u64, origin: u32,
    }
    /// A context was created or destroyed.
    ContextChanged = "decltype(CUDBGEvent().cases.contextCreate)" {
        dev: u32, tid: u32, context: u64,
    }
    /// The driver's debugger has failed.
    InternalError = "decltype(CUDBGEvent().cases.internalError)" {
        errorType: u32,
    }
    /// One kernel launch.
    GridInfo = "CUDBGGridInfo120" {
        dev: u32, gridId64: u64, tid: u32, context: u64, module: u64, function: u64, functionEntry: u64,
        gridDim: [u32; 3], blockDim: [u32; 3], r#type: u32, parentGridId: u64, origin: u32, clusterDim: [u32; 3],
    }
    /// Where a lazily loaded section of code lies.
    LoadedFunction = "CUDBGLoadedFunctionInfo" {
        sectionIndex: u64, address: u64,
    }
    /// A range of managed memory.
    MemoryRegion = "CUDBGMemoryInfo" {
        startAddress: u64, size: u64,
    }
    /// What a warp has been given.
    WarpResources = "CUDBGWarpResources" {
        sharedMemSize: u32, numRegisters: u32,
    }
    /// The sizes of the records and attributes in the answer of `getDeviceInfo`.
    DeviceInfoSizes = "CUDBGDeviceInfoSizes" {
        requiredBufferSize: u32,
        deviceInfoSize: u32, deviceInfoAttributeSizes: [u32; 32],
        smInfoSize: u32, smInfoAttributeSizes: [u32; 32],
        warpInfoSize: u32, warpInfoAttributeSizes: [u32; 32],
        laneInfoSize: u32, laneInfoAttributeSizes: [u32; 32],
    }
    /// The first record of that answer.
    DeviceInfo = "CUDBGDeviceInfo" {
        responseType: u32, deviceAttributeFlags: u32,
    }
    /// Its record for an SM.
    SmInfo = "CUDBGSMInfo" {
        warpValidMask: u64, warpBrokenMask: u64, smAttributeFlags: u32,
    }
    /// Its record for a warp.
    WarpInfo = "CUDBGWarpInfo" {
        gridId: u64, blockIdx: [u32; 3], baseThreadIdx: [u32; 3],
        validLanes: u32, activeLanes: u32, warpAttributeFlags: u32,
    }
    /// Its record for a lane.
    LaneInfo = "CUDBGLaneInfo" {
        virtualPC: u64,
    }
}

/// `CUDBGEvent`: a kind, then the struct of that kind. It has room for the largest case of every known version.
#[derive(Debug, Clone, Copy)]
#[repr(C, packed)]
pub struct Event {
    /// Which struct `cases` holds.
    pub kind: EventKind,
    /// Read it with [`Plain::read`].
    pub cases: [u8; 88],
}

impl Default for Event {
    fn default() -> Self {
        Self { kind: EventKind::INVALID, cases: [0; 88] }
    }
}
