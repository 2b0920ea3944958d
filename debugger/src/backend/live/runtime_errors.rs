//! Finding the function in which a copy of CUDA's runtime records the error of a call.
//!
//! Some errors never reach the driver, and the runtime tells those only to an attached debugger. But each call that fails
//! stores its error for `cudaGetLastError`, through one small function. That has no symbol. So it is found as the only
//! such function that `cudaRuntimeGetVersion` can reach in two calls.

use crate::arch::{self, Destination, Flow, Instruction};
use crate::backend::host::{Library, Process};
use crate::ids::HostAddr;

const START: &str = "cudaRuntimeGetVersion";
/// How much of a function is searched for calls.
const SEARCHED: usize = 128;

fn instructions(process: &Process, start: HostAddr, length: usize) -> Vec<Instruction> {
    let mut code = vec![0; length];
    process.read_code(start, &mut code).map_or_else(|_| Vec::new(), |()| arch::decode(&code, start.0).collect())
}

fn callees(process: &Process, function: HostAddr) -> impl Iterator<Item = HostAddr> {
    instructions(process, function, SEARCHED).into_iter().filter_map(|instruction| match instruction.flow() {
        Flow::Call(Destination::Fixed(target)) => Some(HostAddr(target)),
        _ => None,
    })
}

/// Whether a function does no more than store its second argument in the object that is its first.
fn is_setter(process: &Process, function: HostAddr) -> bool {
    let code = instructions(process, function, 24);
    let end = code.iter().position(|instruction| !matches!(instruction.flow(), Flow::Next));
    end.is_some_and(|end| {
        matches!(code[end].flow(), Flow::Return) && code[..end].iter().any(Instruction::stores_argument)
    })
}

/// That function, if `library` has the runtime and its symbols. Its second argument is the error.
pub(super) fn find_recorder(process: &Process, library: &Library) -> Option<HostAddr> {
    let reached = callees(process, library.symbol(START)?).flat_map(|callee| callees(process, callee));
    let found: std::collections::BTreeSet<_> = reached.filter(|function| is_setter(process, *function)).collect();
    found.first().copied().filter(|_| found.len() == 1)
}

/// Whether `library`, which has called `cuInit`, is the runtime or has it linked in.
pub(super) fn has_runtime(library: &Library) -> bool {
    library.is_named("libcudart.so") || library.section(".nvFatBinSegment").is_some()
}
