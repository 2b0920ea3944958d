//! Numbers that the API defines. They are open sets, so that a code from a newer driver survives.

use std::fmt;

macro_rules! codes {
    ($($(#[$doc:meta])* $set:ident $prefix:literal { $($name:ident = $value:literal,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
            #[repr(transparent)]
            pub struct $set(pub u32);

            impl $set {
                $(#[doc = concat!("`", $prefix, stringify!($name), "`.")] pub const $name: Self = Self($value);)*
            }

            impl fmt::Display for $set {
                fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                    match self.0 {
                        $($value => f.write_str(concat!($prefix, stringify!($name))),)*
                        other => write!(f, "{}{other:#x}", $prefix),
                    }
                }
            }
        )*

        /// Every bound constant, by its C name.
        pub const CONSTANTS: &[(&str, u32)] = &[$($((concat!($prefix, stringify!($name)), $value),)*)*];
    };
}

codes! {
    /// What a call answers. Zero is [`Status::SUCCESS`].
    Status "CUDBG_ERROR_" {
        UNKNOWN = 1,
        BUFFER_TOO_SMALL = 2,
        UNKNOWN_FUNCTION = 3,
        INVALID_ARGS = 4,
        UNINITIALIZED = 5,
        INVALID_COORDINATES = 6,
        INVALID_MEMORY_SEGMENT = 7,
        INVALID_MEMORY_ACCESS = 8,
        MEMORY_MAPPING_FAILED = 9,
        INTERNAL = 10,
        INVALID_DEVICE = 11,
        INVALID_SM = 12,
        INVALID_WARP = 13,
        INVALID_LANE = 14,
        SUSPENDED_DEVICE = 15,
        RUNNING_DEVICE = 16,
        INVALID_ADDRESS = 18,
        INCOMPATIBLE_API = 19,
        INITIALIZATION_FAILURE = 20,
        INVALID_GRID = 21,
        NO_EVENT_AVAILABLE = 22,
        SOME_DEVICES_WATCHDOGGED = 23,
        ALL_DEVICES_WATCHDOGGED = 24,
        INVALID_ATTRIBUTE = 25,
        ZERO_CALL_DEPTH = 26,
        INVALID_CALL_LEVEL = 27,
        COMMUNICATION_FAILURE = 28,
        INVALID_CONTEXT = 29,
        ADDRESS_NOT_IN_DEVICE_MEM = 30,
        MEMORY_UNMAPPING_FAILED = 31,
        INCOMPATIBLE_DISPLAY_DRIVER = 32,
        INVALID_MODULE = 33,
        LANE_NOT_IN_SYSCALL = 34,
        INVALID_ENVVAR_ARGS = 36,
        OS_RESOURCES = 37,
        FORK_FAILED = 38,
        NO_DEVICE_AVAILABLE = 39,
        ATTACH_NOT_POSSIBLE = 40,
        WARP_RESUME_NOT_POSSIBLE = 41,
        INVALID_WARP_MASK = 42,
        AMBIGUOUS_MEMORY_ADDRESS = 43,
        RECURSIVE_API_CALL = 44,
        MISSING_DATA = 45,
        NOT_SUPPORTED = 46,
        BREAKPOINT_STATE_CONFLICT = 47,
    }
    /// Which member of an [`Event`](crate::Event) is filled in.
    EventKind "CUDBG_EVENT_" {
        INVALID = 0,
        ELF_IMAGE_LOADED = 1,
        KERNEL_READY = 2,
        INTERNAL_ERROR = 4,
        CTX_CREATE = 7,
        CTX_DESTROY = 8,
        ELF_IMAGE_UNLOADED = 12,
        FUNCTIONS_LOADED = 13,
        ATTACH_COMPLETE = 10,
        DETACH_COMPLETE = 11,
        ALL_DEVICES_SUSPENDED = 14,
    }
    /// The two event queues. An event of the synchronous one holds the program until it is acknowledged.
    Queue "CUDBG_EVENT_QUEUE_TYPE_" {
        SYNC = 0,
        ASYNC = 1,
    }
    /// Bits that a debugger sets to opt in to newer behaviour.
    Capability "CUDBG_DEBUGGER_CAPABILITY_" {
        LAZY_FUNCTION_LOADING = 1,
        SUSPEND_EVENTS = 2,
        REPORT_EXCEPTIONS_IN_EXITED_WARPS = 4,
        NO_CONTEXT_PUSH_POP_EVENTS = 8,
        COLLECT_CPU_CALL_STACK_FOR_KERNEL_LAUNCHES = 32,
        FLUSH_PRINTF_ON_SUSPEND = 64,
    }
    /// Whether each launch raises an event.
    LaunchNotify "CUDBG_KNL_LAUNCH_NOTIFY_" {
        EVENT = 0,
        DEFER = 1,
    }
    /// Which copy of a module's ELF file to fetch.
    ImageKind "CUDBG_ELF_IMAGE_TYPE_" {
        NONRELOCATED = 0,
        RELOCATED = 1,
    }
    /// Bits that describe a loaded image.
    ImageProperty "CUDBG_ELF_IMAGE_PROPERTIES_" {
        SYSTEM = 1,
    }
    /// Which neighbour of a code address to ask for.
    Adjust "CUDBG_ADJ_" {
        PREVIOUS_ADDRESS = 0,
        CURRENT_ADDRESS = 1,
        NEXT_ADDRESS = 2,
    }
    /// Bits that change a single step.
    StepFlag "CUDBG_SINGLE_STEP_FLAGS_" {
        NO_STEP_OVER_WARP_BARRIERS = 1,
    }
    /// A hardware exception.
    Exception "CUDBG_EXCEPTION_" {
        NONE = 0,
        WARP_ILLEGAL_INSTRUCTION = 4,
        WARP_OUT_OF_RANGE_ADDRESS = 5,
        WARP_MISALIGNED_ADDRESS = 6,
        WARP_INVALID_ADDRESS_SPACE = 7,
        WARP_INVALID_PC = 8,
        WARP_HARDWARE_STACK_OVERFLOW = 9,
        DEVICE_ILLEGAL_ADDRESS = 10,
        WARP_ASSERT = 12,
        WARP_ILLEGAL_ADDRESS = 14,
        CLUSTER_OUT_OF_RANGE_ADDRESS = 17,
        CLUSTER_BLOCK_NOT_PRESENT = 18,
        WARP_STACK_CANARY = 19,
        WARP_TMEM_ACCESS_CHECK = 20,
        WARP_TMEM_LEAK = 21,
        WARP_CALL_REQUIRES_NEWER_DRIVER = 22,
        WARP_MISALIGNED_PC = 23,
        WARP_PC_OVERFLOW = 24,
        WARP_MISALIGNED_REG = 25,
        WARP_ILLEGAL_INSTR_ENCODING = 26,
        WARP_ILLEGAL_INSTR_PARAM = 27,
        WARP_OUT_OF_RANGE_REGISTER = 28,
        WARP_INVALID_CONST_ADDR_LDC = 29,
        WARP_MMU_FAULT = 30,
        WARP_ARRIVE = 31,
        CLUSTER_POISON = 32,
        WARP_API_STACK_ERROR = 33,
        WARP_BLOCK_NOT_PRESENT = 34,
        WARP_USER_STACK_OVERFLOW = 35,
    }
    /// Whether `getDeviceInfo` describes everything, or only what changed since the last call.
    Response "CUDBG_RESPONSE_TYPE_" {
        FULL = 0,
        UPDATE = 1,
    }
    /// Bit numbers of the optional data after a [`DeviceInfo`](crate::DeviceInfo).
    DeviceAttribute "CUDBG_DEVICE_ATTRIBUTE_" {
        SM_UPDATE_MASK = 0,
        SM_ACTIVE_MASK = 1,
        SM_EXCEPTION_MASK = 2,
    }
    /// Bit numbers of the optional data after an [`SmInfo`](crate::SmInfo).
    SmAttribute "CUDBG_SM_ATTRIBUTE_" {
        WARP_UPDATE_MASK = 0,
    }
    /// Bit numbers of the optional data after a [`WarpInfo`](crate::WarpInfo).
    WarpAttribute "CUDBG_WARP_ATTRIBUTE_" {
        LANE_UPDATE_MASK = 0,
        LANE_ATTRIBUTES = 1,
        EXCEPTION = 2,
        ERRORPC = 3,
        IN_SYSCALL_LANES = 7,
    }
}

impl Status {
    /// `CUDBG_SUCCESS`.
    pub const SUCCESS: Self = Self(0);
}
