//! Instrumentation: code that is injected into a module's PTX as it loads, and controlled while it runs.
//!
//! The [`Instrumenter`] has each pass add its edits to one list, compiles the result with ptxas, and keeps it as a
//! [`Variant`], which the driver loads in the place of the original. A pass controls its code through a control block,
//! which is a variable of the module. Where that code stops a warp, the module's [`Manifest`] says whose site it is,
//! and that pass gives the verdict. [`passes`] says how to add one.

mod build;
mod control_block;
mod detached;
mod extract;
mod instrumenter;
mod keep_alive;
mod loaded;
mod manifest;
mod module_image;
mod output;
mod pass;
pub mod passes;
mod ptxas;
mod recover;
mod rounding;
mod runtime;
mod shared_memory;
mod skip;
mod source;
mod triton;
mod type_map;
mod variant;
mod wait;
mod yields;

pub use extract::Unshareable;
pub(crate) use instrumenter::Built;
pub use instrumenter::Instrumenter;
pub(crate) use loaded::FirstState;
pub use manifest::{Manifest, Site, SiteKind};
pub use module_image::ModuleImage;
pub use ptxas::{Ptxas, PtxasError};
pub use recover::RecoverError;
pub use skip::Skip;
pub use source::Source;
pub(crate) use triton::Wanted;
pub use triton::{NotLowered, Triton, copy_fusions};
pub use variant::Variant;

pub(crate) use module_image::Content;
pub(crate) use pass::{Limitation, PassConfig, ProbeRequests, Reporter, StopVerdict, Suspension, TrapVerdict};
