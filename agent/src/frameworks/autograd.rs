//! Tracing the work of PyTorch's backward pass to the Python line of its forward operation.

use std::cell::Cell;

use foldhash::HashMap;

use super::thunk::{Action, Frame};
use crate::call::read;
use crate::state::agent;
use crate::{operations, python};

/// The map is emptied above this size.
const MAX_NODES: usize = 1 << 20;

/// For the address of each node: its class, and the Python stack that has made it. Some nodes are made with no call that
/// the agent sees, and may get the address of an earlier one.
#[derive(Default)]
pub struct ForwardStacks(HashMap<u64, (u64, u32)>);

thread_local! {
    /// The frame of the call that runs the thread's current node, or 0. What it has saved is the frame of the call around
    /// it, the node's Python stack, and the complement of its own address.
    static RUNNING: Cell<u64> = const { Cell::new(0) };
}

/// # Safety
/// The call's hook must be `TorchAttachNode`.
pub unsafe fn attach(frame: &Frame) {
    // SAFETY: the argument points to an edge, which starts with the address of its node or null. That starts with its class.
    let Some((node, class)) = (unsafe { read(frame.arguments[1]).and_then(|node| Some((node, read(node)?))) }) else {
        return;
    };
    let mut agent = agent();
    let stack = Some(python::capture(&mut agent)).filter(|stack| *stack != 0).unwrap_or_else(forward_stack);
    let nodes = &mut agent.forward_stacks.0;
    if nodes.len() > MAX_NODES {
        nodes.clear();
    }
    nodes.insert(node, (class, stack));
}

/// # Safety
/// The call's hook must be `TorchRunNode`.
pub unsafe fn enter(frame: &mut Frame) -> Action {
    let (node, own) = (frame.arguments[2], std::ptr::from_mut(frame).expose_provenance() as u64);
    // SAFETY: the argument is a node, which starts with its class.
    let known = agent().forward_stacks.0.get(&node).copied().filter(|(class, _)| unsafe { read(node) } == Some(*class));
    frame.saved = [RUNNING.replace(own), known.map_or(0, |(_, stack)| stack.into()), !own];
    Action::Wrap
}

/// # Safety
/// The call's hook must be `TorchPassGradient`.
pub unsafe fn pass_gradient(frame: &Frame) {
    // SAFETY: the argument points to a tensor, which is the address of its `TensorImpl`.
    unsafe { read(frame.arguments[2]).into_iter().for_each(|tensor| operations::note_gradient(tensor)) }
}

pub fn leave(frame: &mut Frame) {
    operations::leave_node();
    RUNNING.set(std::mem::take(&mut frame.saved)[0]);
}

/// The index of the Python stack that has made the node which the thread is running, or 0.
pub fn forward_stack() -> u32 {
    running_node().unwrap_or(0)
}

pub fn is_in_backward_pass() -> bool {
    running_node().is_some()
}

fn running_node() -> Option<u32> {
    let (frame, local) = (RUNNING.get(), 0u8);
    // A node that has thrown an exception was never left.
    let is_above = frame > std::ptr::from_ref(std::hint::black_box(&local)).addr() as u64;
    // SAFETY: it is in the thread's own stack, above the stack pointer.
    let saved =
        is_above.then(|| unsafe { read::<[u64; 3]>(frame + std::mem::offset_of!(Frame, saved) as u64) }).flatten();
    saved.filter(|[.., complement]| *complement == !frame).map(|[_, stack, _]| stack as u32)
}
