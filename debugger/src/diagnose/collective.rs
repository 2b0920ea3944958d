//! Recognising a process that waits for other ranks: by PyTorch's record, by its host stack, or by its kernel.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::CallSite;
use crate::ids::HostAddr;
use crate::symbols::names;
use crate::threads::CpuFrame;

/// How the names of functions start in which a thread waits for other ranks.
const COMMUNICATION: [&str; 5] = ["c10d::", "MPI_", "PMPI_", "nccl", "pnccl"];
/// The file of the Python functions that name such an operation better.
const TORCH_DISTRIBUTED: &str = "/torch/distributed/distributed_c10d.py";

/// A collective, a send or a receive that a process waits in.
#[derive(Debug, Clone)]
pub struct Wait {
    /// Its name.
    pub operation: String,
    /// PyTorch's backend and process group, as in `nccl:0`. Without those, it has begun at some time before `since`.
    pub group: Option<String>,
    /// Its number among the collectives of that group.
    pub sequence: Option<u64>,
    /// The ranks that take part, if they are known.
    pub members: Vec<u32>,
    /// When it began.
    pub since: SystemTime,
    /// The longest time that the process is known to have taken from one operation to the next.
    pub longest_gap: Duration,
    /// The stack that began it, if that is known.
    pub call: Vec<CallSite>,
}

impl Wait {
    /// One that is seen for the first time.
    pub(crate) fn seen(operation: String, call: Vec<CallSite>) -> Self {
        let (group, sequence, members, longest_gap) = Default::default();
        Self { operation, group, sequence, members, since: SystemTime::now(), longest_gap, call }
    }
}

/// Where a process is, and what it waits for.
#[derive(Clone, Default)]
pub struct Observation {
    /// Its rank, if it has joined a job of PyTorch's.
    pub rank: Option<u32>,
    /// The number of the last collective that it has begun in each of PyTorch's groups.
    pub reached: BTreeMap<String, u64>,
    /// A number that changes when it gives the GPU work, and when a wait of its ends. It is 0 if that is not known.
    pub activity: u64,
    /// Whether it may be held up by its GPU, so that an attach is worth its cost and its risk.
    pub may_be_on_gpu: bool,
    /// Whether a signal has stopped it.
    pub is_stopped: bool,
    /// The frames of its main thread, if that was stopped.
    pub stack: Vec<CpuFrame>,
    /// A kernel that runs, if the GPU was suspended. One of NCCL's comes before others.
    pub kernel: Option<String>,
    /// What it waits in.
    pub wait: Option<Wait>,
}

/// The operation that a kernel carries out, if it is one of NCCL's: `ncclAllReduce`.
pub fn kernel_operation(kernel: &str) -> Option<String> {
    let (prefix, rest) = kernel.strip_prefix("nccl")?.split_once('_')?;
    prefix.ends_with("Kernel").then(|| match rest.split('_').next() {
        None | Some("Generic") => kernel.into(),
        Some(operation) => format!("nccl{operation}"),
    })
}

/// The wait that a thread with these frames is in, and the address to which that call returns.
pub(crate) fn host_wait(stack: &[CpuFrame]) -> Option<(Wait, HostAddr)> {
    let native = stack.iter().take_while(|frame| frame.python_function.is_none()).count();
    let name = |frame: &CpuFrame| frame.function.as_deref().map(names::qualified).unwrap_or_default();
    let communicates = |frame: &CpuFrame| {
        frame.depth == 0 && !frame.is_users() && COMMUNICATION.iter().any(|start| name(frame).starts_with(start))
    };
    let entry = stack[..native].iter().rposition(communicates)?;
    let is_torchs = |frame: &&CpuFrame| {
        frame.source.as_ref().is_some_and(|it| it.file.path.to_string_lossy().ends_with(TORCH_DISTRIBUTED))
    };
    let called = stack[native..].iter().take_while(|frame| !frame.is_users()).filter(is_torchs).last();
    // MPI and NCCL have a second name for each function, for profilers.
    let own = || name(&stack[entry]).trim_start_matches(['P', 'p']).into();
    let call = |frame: &CpuFrame| CallSite {
        function: frame.name(),
        source: frame.source.as_ref().map(|source| (source.file.path.clone(), source.line)),
        library: frame.library(),
    };
    Some((
        Wait::seen(called.map_or_else(own, CpuFrame::name), stack[entry..].iter().map(call).collect()),
        stack.get(entry + 1)?.call.pc,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nccls_kernels_have_an_operation() {
        for (kernel, operation) in [
            ("ncclDevKernel_AllReduce_Sum_f32_RING_LL", Some("ncclAllReduce")),
            ("ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t", Some("ncclSendRecv")),
            ("ncclSymkDevKernel_AllGather_LL", Some("ncclAllGather")),
            ("ncclDevKernel_Generic", Some("ncclDevKernel_Generic")),
            ("nccl_like_copy", None),
        ] {
            assert_eq!(kernel_operation(kernel).as_deref(), operation);
        }
    }
}
