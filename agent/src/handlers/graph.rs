//! The calls that make, change and destroy graphs.

use cuda_calls::{GraphCall, Operands};

use super::copy;
use crate::call::{Call, SUCCESS, Status, read};
use crate::driver::graph::{CHILD_GRAPH, CONDITIONAL, Graph, KERNEL, KernelNodeParameters, Node};
use crate::graphs::{self, KernelNode};
use crate::state::agent;

/// Where a `CUgraphNodeParams` has what belongs to its type, and a conditional node's number of graphs and their array.
const CASE_AT: u64 = 16;
const BODY_COUNT_AT: u64 = 28;
const BODIES_AT: u64 = 32;
/// The flag of an executable that kernels can launch.
const DEVICE_LAUNCH: u64 = 4;

/// Notes the kernel that a call has given a node of an executable, if it has succeeded.
///
/// # Safety
/// The call's first arguments must be those two, and `at` its `CUDA_KERNEL_NODE_PARAMS`.
unsafe fn note_kernel(call: &Call, status: Status, at: u64, has_kernel: bool) -> Status {
    const FIRST_VERSION: usize = std::mem::offset_of!(KernelNodeParameters, kernel);
    let ([executable, node, ..], mut given) = (*call.arguments(), KernelNodeParameters::default());
    if status == SUCCESS {
        let size = if has_kernel { size_of_val(&given) } else { FIRST_VERSION };
        // SAFETY: the driver has just accepted all of them.
        unsafe {
            std::ptr::copy_nonoverlapping(at as *const u8, std::ptr::from_mut(&mut given).cast(), size);
            given.context = if given.function == 0 { given.context } else { 0 };
            KernelNode::new(vec![Node::from_raw(node)], given)
                .into_iter()
                .for_each(|new| graphs::note_node(executable, new));
        }
    }
    status
}

/// # Safety
/// The call's role must be `Graph(what)`.
pub unsafe fn handle(call: &Call, what: GraphCall) -> Status {
    let [first, second, third, ..] = *call.arguments();
    agent().tensors.graph_events += u64::from(matches!(what, GraphCall::BeginCapture | GraphCall::EndCapture));
    // SAFETY: the role says what each argument is. A result is read only after a success.
    unsafe {
        match what {
            GraphCall::AddNode(position) => {
                let (status, at) = (copy::check(call, Operands::GraphNode(position), None), call.arguments()[position]);
                if status == SUCCESS && read(at) == Some(CONDITIONAL) {
                    let (count, array) =
                        (read::<u32>(at + BODY_COUNT_AT).unwrap_or(0), read(at + BODIES_AT).unwrap_or(0));
                    let bodies = (array..).step_by(8).take(count as usize).map_while(|at| read(at));
                    let bodies = bodies.map(|body| Graph::from_raw(body)).collect();
                    agent().graphs.bodies.extend(read(first).map(|node| (Node::from_raw(node), bodies)));
                }
                status
            }
            GraphCall::Instantiate | GraphCall::Update if second == 0 => call.forward(),
            GraphCall::Instantiate => {
                let flags = match call.function().name {
                    "cuGraphInstantiateWithFlags" => third,
                    "cuGraphInstantiateWithParams" => read(third).unwrap_or(0),
                    _ => 0,
                };
                agent().backlog.has_unseen_launches |= flags & DEVICE_LAUNCH != 0;
                graphs::instantiate(Graph::from_raw(second), || call.forward(), || read(first))
            }
            GraphCall::Update => graphs::update(first, None, Graph::from_raw(second), || call.forward()),
            GraphCall::SetKernelNode { has_kernel } => note_kernel(call, call.forward(), third, has_kernel),
            GraphCall::SetChildNode => {
                graphs::update(first, Some(Node::from_raw(second)), Graph::from_raw(third), || call.forward())
            }
            GraphCall::SetNode => match read(third) {
                Some(KERNEL) => note_kernel(call, call.forward(), third + CASE_AT, true),
                Some(CHILD_GRAPH) => {
                    let graph = Graph::from_raw(read(third + CASE_AT).unwrap_or(0));
                    graphs::update(first, Some(Node::from_raw(second)), graph, || call.forward())
                }
                _ => copy::check(call, Operands::GraphNode(2), None),
            },
            GraphCall::DestroyNode => {
                agent().graphs.forget_node(Node::from_raw(first));
                call.forward()
            }
            GraphCall::Destroy if agent().graphs.release(Graph::from_raw(first)) => SUCCESS,
            GraphCall::Destroy => call.forward(),
            GraphCall::DestroyExecutable => {
                let source = agent().graphs.remove(first);
                let status = call.forward();
                source.into_iter().for_each(|source| source.destroy());
                status
            }
            GraphCall::BeginCapture => {
                agent().backlog.captures += 1;
                let status = call.forward();
                agent().backlog.captures -= u64::from(status != SUCCESS);
                status
            }
            GraphCall::EndCapture => {
                let stream = crate::driver::Stream::of(call, first);
                let (was_capturing, status) = (stream.is_capturing(), call.forward());
                if was_capturing && !stream.is_capturing() {
                    let backlog = &mut agent().backlog;
                    backlog.captures = backlog.captures.saturating_sub(1);
                }
                status
            }
        }
    }
}
