//! The sets that a function can belong to.

/// A property by which some part of cudap selects functions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tag {
    /// The agent calls it. That needs no tag for a function that the agent intercepts.
    CalledByAgent,
    /// The agent calls it, but only for a check that has shadow memory.
    CalledForShadow,

    /// When it returns, memory that kernels could read may be unmapped.
    RevokesMemory,
    /// After it, a stream or a graph may unmap memory with no further call.
    DefersFree,
    /// It waits for kernels, so the debugger looks for a hidden fault when it returns.
    Synchronizes,
    /// It submits or queries work, and is made to return the error of a fault that the debugger has hidden. So is each
    /// function that [synchronizes](Self::Synchronizes).
    FailsAfterFault,
    /// It does not wait for the GPU, and so may still be called while a faulted GPU stays suspended.
    WorksWhileSuspended,
    /// It releases a context or a library, and is made to succeed at once while a faulted GPU stays suspended.
    TearsDown,
    /// It returns an earlier call's error, which is not a failure of its own.
    ReturnsEarlierError,
    /// One of the runtime's frees. Late in a program's exit, the runtime does not pass these on to the driver.
    RuntimeFree,
    /// It launches a graph, whose kernels the Debugger API does not announce.
    LaunchesGraph,
    /// A step into it ends in the next kernel that starts.
    StepsIntoAnyKernel,
    /// A step into it ends in the kernel whose host stub is its first argument.
    StepsIntoStub,

    /// It changes GPU memory or its mappings, so the profiler holds it back while a launch is measured.
    ChangesMemory,
    /// It starts to capture a graph.
    BeginsCapture,
    /// It ends the capture of a graph.
    EndsCapture,
    /// After it, another process or another GPU may write to this GPU's memory.
    SharesMemory,
    /// It may change which memory both the host and the GPU can write to.
    ChangesHostAccess,
    /// It can make a stream wait for the host.
    WaitsForHost,
    /// It only reads or sets a little state. Such calls are frequent and short, and the timeline leaves them out.
    Trivial,
}
