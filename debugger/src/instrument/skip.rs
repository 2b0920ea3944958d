//! Why a module or a kernel runs without instrumentation.

use std::sync::Arc;

use super::extract::Unshareable;
use super::ptxas::PtxasError;
use super::recover::RecoverError;
use crate::backend::host::HostError;
use crate::image::{BindError, ImageError};
use crate::symbols::{DebugLevel, Producer, Symbols};

/// One reason. Its text is a clause, to follow "since".
#[derive(Debug, Clone, thiserror::Error)]
pub enum Skip {
    /// The module is loaded, and only the agent can replace a kernel then.
    #[error("its module has been loaded, and cudap has no agent in the program")]
    NoAgent,
    /// It is launched in a way that has no room for a variant.
    #[error("its kernel is launched by an obsolete call, or by a graph's node that cannot be changed")]
    Irreplaceable,
    /// The code that has an instruction breakpoint has to go on running.
    #[error("its kernel has an instruction breakpoint, and so keeps its code")]
    Pinned,
    /// Loading a variant waits for all kernels.
    #[error("other kernels keep running, and no code can be loaded meanwhile. Set CUDA_MODULE_LOADING=EAGER")]
    GpuBusy,
    /// The memory for a probe's records could not be made.
    #[error("there is no buffer for its log ({0})")]
    NoRing(std::io::ErrorKind),
    /// The driver has returned this error for the variant.
    #[error("the driver has refused its instrumented code with error {0}")]
    Refused(u32),
    /// The user has turned probes off.
    #[error("`deviceConditions` is false")]
    ConditionsOff,
    /// With this environment variable, the driver would refuse a cubin.
    #[error("{0} is set")]
    ForcedJit(&'static str),
    /// The driver's call could not be given the variant.
    #[error("{0}")]
    NotReplaced(Arc<HostError>),
    /// A variant is for one architecture.
    #[error("the program's GPUs are of different architectures")]
    MixedGpus,
    /// The kernel is not among those that the user has named.
    #[error("the `kernels` setting leaves it out")]
    NotSelected,
    /// The code is not the user's to check.
    #[error("it is part of one of NVIDIA's libraries")]
    VendorLibrary,
    /// No PTX matches the code that the GPU would run, and that code was built with no copy of its own.
    #[error("its module has no PTX for this GPU. Build with -G or -lineinfo, or with -arch for this GPU and no -rdc")]
    NoPtx,
    /// The same for code that nvcc has not built. The text says what has, and how to get lines from that.
    #[error("it has no PTX: it is {0}")]
    NoPtxFrom(&'static str),
    /// The same for code that the user has only installed, as this Python package.
    #[error("the installed package {0} has no PTX for it")]
    NoPtxInPackage(String),
    /// The same for a probe, which needs source lines too.
    #[error("its module has no source lines for this GPU. Build with -G or -lineinfo")]
    NoPtxWithLines,
    /// The cubin's copy of its PTX cannot be used.
    #[error(transparent)]
    NotRecovered(#[from] RecoverError),
    /// The PTX is larger than this many bytes.
    #[error("its module has over {} MiB of PTX", .0 >> 20)]
    TooLarge(u64),
    /// The driver's compiler is asked for something that ptxas cannot do.
    #[error("the program loads its module with options that ptxas does not have")]
    UnknownOptions,
    /// The fatbin or its cubin is damaged.
    #[error("its module cannot be read ({0})")]
    Damaged(Arc<ImageError>),
    /// There is no cubin.
    #[error(transparent)]
    Ptxas(#[from] PtxasError),
    /// The new cubin cannot be read.
    #[error("ptxas wrote {0}")]
    BadCubin(Arc<ImageError>),
    /// The new cubin lacks a site of a pass, or has it in a form that cannot be decoded. The text says what ptxas did.
    #[error("ptxas {0}")]
    LostSite(&'static str),
    /// The kernel cannot be run from a module of its own.
    #[error(transparent)]
    NeedsWholeModule(#[from] Unshareable),
    /// A variant of one kernel cannot be given the variables of the loaded module.
    #[error(transparent)]
    NotBound(#[from] BindError),
    /// A launch that the original allows would fail.
    #[error("a probe would need more registers than a launch may have")]
    TooManyRegisters,
    /// ptxas has fused other products with sums than in the original.
    #[error("a probe there would change how the optimised code rounds")]
    Rounding,
}

impl Skip {
    /// Why the kernel whose symbol is `name` has no PTX, with a cure that fits what compiled it.
    pub(super) fn no_ptx(symbols: &Symbols, name: &str) -> Self {
        match symbols.cubin().kernel_named(name).map(|kernel| kernel.range.start) {
            Some(_) if symbols.debug_level() > DebugLevel::None => Self::NoPtx,
            Some(at) if !matches!(symbols.producer(at), Producer::Nvcc | Producer::Unknown) => {
                Self::NoPtxFrom(symbols.why_no_lines(at))
            }
            _ => Self::NoPtx,
        }
    }

    /// Whether the user has called the work off, so that it may succeed another time.
    pub(crate) fn is_cancelled(&self) -> bool {
        matches!(self, Self::Ptxas(PtxasError::Cancelled))
    }
}

impl From<HostError> for Skip {
    fn from(error: HostError) -> Self {
        Self::NotReplaced(error.into())
    }
}
