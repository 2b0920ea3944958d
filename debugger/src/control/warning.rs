//! Problems that do not fail a request, and that the user has to know of.

use std::rc::Rc;

use cudap_agent::shared::MAX_RECORDS;

use super::{Child, Error};
use crate::backend::GpuError;
use crate::backend::host::{HostError, signal_name};
use crate::backend::live::ConnectError;
use crate::breakpoints::{NoTritonValues, NotInstrumented, Request};
use crate::diagnose::Pool;
use crate::text::grouped;

/// A problem with the run itself, as opposed to a [`Finding`](crate::diagnose::Finding) in the program.
#[derive(Debug, thiserror::Error)]
pub enum Warning {
    /// A part of the dump is missing or unreadable.
    #[error("{0}")]
    DamagedDump(String),
    /// A file of view descriptions is wrong.
    #[error(transparent)]
    Views(crate::expr::ViewsError),
    /// Checks were asked for in a program that cudap has attached to.
    #[error("`memcheck` and `dataBreakpoints` need a program that cudap has launched, and have no effect here.")]
    ChecksNeedLaunch,
    /// A module loads without its instrumentation.
    #[error(transparent)]
    NotInstrumented(NotInstrumented),
    /// A Triton kernel runs without the code that stores its variables.
    #[error(transparent)]
    NoTritonValues(NoTritonValues),
    /// Only host code can be debugged.
    #[error("GPU code cannot be debugged in this run. {0}")]
    GpuUnavailable(Rc<GpuUnavailable>),
    /// The program's driver expected a debugger, which could not connect.
    #[error("The program waited for its debugger, and was ended. {0}")]
    HandshakeFailed(ConnectError),
    /// The driver does not keep the debuggers of one GPU apart.
    #[error(
        "Another CUDA debugger is running on this machine. If it uses the same GPU, the driver can miss breakpoints, hang a step and even change a kernel's results. Give each debugger a GPU of its own, with CUDA_VISIBLE_DEVICES."
    )]
    OtherDebugger,
    /// A kernel has been running since before the attach.
    #[error(
        "A kernel was running when the debugger attached, and the driver starts no later kernel until that has ended. If it waits for one of those, start again with `lateAttach` set to false."
    )]
    LaunchesHeld,
    /// It has waited for another cudap to detach.
    #[error("Another program under cudap uses the same GPU. They have taken turns at being attached to it.")]
    SharedGpu,
    /// Less is checked than the user may expect.
    #[error(transparent)]
    Caveat(Caveat),
    /// A fault came while the program was stopped, and its threads cannot be shown.
    #[error(transparent)]
    LostFault(LostFault),
    /// The driver failed during a step.
    #[error("The step was cut short: {0}.")]
    StepFailed(GpuError),
    /// A descendant has waited for its debugger in vain.
    #[error("No debugger has come for {0}, which runs on without one.")]
    ChildNotAttached(Child),
    /// The driver failed during a detach.
    #[error("Detaching from the GPU failed, and the program may hang. {0}")]
    UncleanDetach(Error),
    /// The driver or ptrace failed, and cudap has detached.
    #[error("cudap lost control of the program, and leaves it running. {0}")]
    DetachedAfterError(Error),
    /// The driver or ptrace failed, and cudap has killed the program.
    #[error("cudap lost control of the program, and has ended it. {0}")]
    KilledAfterError(Error),
    /// The program has died of this signal.
    #[error("The program was ended by {}.", signal_name(*.0))]
    KilledBySignal(i32),
    /// The program has ended, and the kernel filter matched nothing.
    #[error(
        "No kernel that was loaded is among those of the `kernels` setting, so nothing could stop. Check its spelling."
    )]
    NoKernelMatched,
    /// The program has ended, and this breakpoint was never bound, for the reason in the sentence.
    #[error("The breakpoint at {0} never hit. {1}")]
    NeverBound(Request, String),
}

/// Why a program's GPU cannot be debugged. Each message ends with the cure.
#[derive(Debug, thiserror::Error)]
pub enum GpuUnavailable {
    /// The Debugger API could not connect.
    #[error(transparent)]
    Connect(ConnectError),
    /// The same in a late attach, which the user can turn off.
    #[error("Late attach failed: set `lateAttach` to false. {0}")]
    LateAttach(ConnectError),
    /// `cuInit` found no device.
    #[error("CUDA found no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES.")]
    NoDevice,
    /// `cuInit` returned this other error.
    #[error("CUDA did not start: cuInit returned error {0}. Run `cudap doctor`.")]
    InitFailed(u32),
}

/// A fault that left no thread to look at.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum LostFault {
    /// The attach came too late.
    #[error(
        "A kernel faulted, and its threads had exited before cudap attached. Set `lateAttach` to false to see where."
    )]
    ThreadsExited,
    /// The attach failed.
    #[error("A kernel faulted, and cudap could not attach. Set `lateAttach` to false to see where.")]
    NotAttached,
}

/// A limit on what a run can find. Each is reported once, and kept in the run's [`CheckCoverage`](super::CheckCoverage).
#[derive(Debug, thiserror::Error)]
pub enum Caveat {
    /// One of the GPUs has a watchdog.
    #[error("A GPU that drives a display cannot be debugged. Kernels on the others can.")]
    DisplayGpu,
    /// The driver is too old to keep the fault of an exited warp.
    #[error("This driver may not report a fault whose warp has exited, as can happen in optimised code.")]
    ExitedWarps,
    /// The agent could not be loaded.
    #[error("Allocations cannot be tracked in this run, nor kernels be instrumented at their launch, since {0}.")]
    NoAgent(HostError),
    /// The runtime in this file has no symbols.
    #[error("Errors that never reach the driver cannot be seen in {}, since it is stripped. Keep its symbols, or turn late attach off.", .0.display())]
    HiddenRuntime(std::path::PathBuf),
    /// This many calls have failed, which is the limit.
    #[error("{0} CUDA calls have failed. So as not to slow the program, no more are reported.")]
    TooManyFailedCalls(u32),
    /// The program takes its buffers from a pool.
    #[error("{} hides the bounds and the frees of the buffers that it hands out. To turn it off, {}.", .0.name, .0.cure)]
    Pool(&'static Pool),
    /// The agent's own kernel could not be loaded.
    #[error(
        "Some launches of kernels with no access checks had no canaries, since cudap could not load its kernel for those."
    )]
    NoCanaries,
    /// Only PyTorch's graphs get canaries.
    #[error("Kernels with no access checks have no canaries in a graph, unless PyTorch has captured it.")]
    GraphWithoutCanaries,
    /// The agent does not know this PyTorch.
    #[error(
        "PyTorch's own kernels were not all checked for NaNs, since cudap cannot observe the operations of this release."
    )]
    NoOperations,
    /// The agent's kernel could not be given some tensors.
    #[error(
        "Some of PyTorch's operations were not checked for NaNs, since their tensors were sparse, nested, of 8-bit numbers, or could not be read."
    )]
    UnreadTensors,
    /// The program lets gradients overflow.
    #[error(
        "A GradScaler lets gradients overflow, so infinities, NaNs made from them and float16 tensors were not checked in gradients."
    )]
    ScaledGradients,
    /// A check has had less shadow memory than it needed.
    #[error("Less was checked for races or uninitialised reads, since the GPU had too little memory to spare.")]
    NoShadowMemory,
    /// Kernels have kept a shadow from being brought up to date.
    #[error("Less was checked for races or uninitialised reads, since kernels ran on when cudap had to wait for them.")]
    ShadowBusy,
    /// The race check's arena was full.
    #[error("Some memory was not checked for races, since a launch touched more than the shadow memory could hold.")]
    OutOfPages,
    /// The race check had no room for a launch.
    #[error("Some launches were not checked for races, since the shadow memory had no room for their threads.")]
    LaunchLeftOut,
    /// The race check's clock has run out.
    #[error("Some threads passed more barriers than the race check can count, and were not checked after that.")]
    ClockFull,
    /// Two blocks have had the same shadow.
    #[error("Some blocks' shared memory was not checked for uninitialised reads, since others took its shadow.")]
    GranuleLost,
    /// The agent's table is full.
    #[error("Allocations past the first {} that are live at once are not checked.", grouped(MAX_RECORDS as u64))]
    TooManyAllocations,
    /// ptxas has fused other multiplies and adds in the instrumented code.
    #[error(
        "Some optimised code may round differently with the probes in it, since other products are fused with sums."
    )]
    Rounding,
    /// An access check that has been turned off after a finding is shared by several call sites.
    #[error("A finding in a device function can hide those of its other callers. Fix it, and check again.")]
    SharedSite,
    /// A check lets something pass that is unsafe.
    #[error("{0}")]
    Unsafe(String),
}
