//! Raw bindings to NVIDIA's CUDA Debugger API.
//!
//! Nothing is linked: [`Api::load`] opens the driver at run time, so building needs no CUDA. The driver hands out
//! one table of calls that only ever grows at its end. Each binding knows the version that added its slot, and
//! answers [`Status::INCOMPATIBLE_API`] instead of reading past the table of an older driver.

pub mod abi;
mod calls;
mod codes;
mod loader;
mod structs;

pub use calls::CALLS;
pub use codes::*;
pub use loader::{Api, LoadError, Version, begin_session, session};
pub use structs::*;

/// Names that the driver exports for a debugger.
pub mod symbol {
    /// `u32`: the debugger's process id. Written on both sides.
    pub const CLIENT_PID: &str = "cudbgApiClientPid";
    /// `u32`: the agreed [`Version::revision`](crate::Version). Written on both sides.
    pub const CLIENT_REVISION: &str = "cudbgApiClientRevision";
    /// `u32`: tells one debugger's runs apart. Written on both sides.
    pub const SESSION_ID: &str = "cudbgSessionId";
    /// `u32`: the [`Capability`](crate::Capability) bits asked for. Written in the program.
    pub const CAPABILITIES: &str = "cudbgDebuggerCapabilities";
    /// `u32`: 1 makes the program connect to its debugger. Written in the program, last.
    pub const IPC_FLAG: &str = "cudbgIpcFlag";
    /// `void (void)`: called in a program that has already started CUDA, it makes that connect.
    pub const ATTACH: &str = "cudbgApiAttach";
    /// `void (void)`: the reverse.
    pub const DETACH: &str = "cudbgApiDetach";
    /// `u32`: whether the program's side has met a debugger. Cleared on detaching, so that it can meet another.
    pub const INITIALIZED: &str = "cudbgDebuggerInitialized";
    /// `u32`: after either call, whether the program has GPU state to announce or to undo.
    pub const RESUME_FOR_ATTACH: &str = "cudbgResumeForAttachDetach";
    /// `u64`: after an attach, why it failed. The low half is a [`Status`](crate::Status).
    pub const INTERNAL_ERROR: &str = "cudbgReportedDriverInternalErrorCode";
    /// `void (void)`: called when a call of the driver or the runtime fails while a debugger is attached.
    pub const API_ERROR: &str = "cudbgReportDriverApiError";
    /// `u32`: which failures that is not called for.
    pub const API_ERROR_FLAGS: &str = "cudbgReportDriverApiErrorFlags";
    /// The one such flag: not for a query that is not ready.
    pub const SUPPRESS_NOT_READY: u32 = 1;
    /// `char *`: the function that has failed.
    pub const API_ERROR_FUNCTION: &str = "cudbgReportedDriverApiErrorFuncNameAddr";
    /// `char *`: the name of its error.
    pub const API_ERROR_NAME: &str = "cudbgReportedDriverApiErrorNameAddr";
    /// `char *`: what that means.
    pub const API_ERROR_MEANING: &str = "cudbgReportedDriverApiErrorStringAddr";
}
