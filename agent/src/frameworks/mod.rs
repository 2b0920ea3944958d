//! What the agent does around the functions of PyTorch, CuPy and JAX that cudap redirects to it.
//!
//! A handler that is `unsafe` follows pointers in the call's arguments, and is sound only for the [`Hook`] that it names.
//! cudap finds each function by its mangled name, which fixes its parameters.

mod autograd;
mod cupy;
mod thunk;
mod torch;

pub use autograd::{ForwardStacks, forward_stack, is_in_backward_pass};
use thunk::{Action, Frame};
pub use torch::release_for_driver;

use crate::shared::Hook;

/// # Safety
/// `frame` must be that of a call of the function that `hook` is for.
unsafe fn before(hook: Hook, frame: &mut Frame) -> Action {
    // SAFETY: each handler is given a call of its own hook.
    unsafe {
        match hook {
            Hook::TorchAllocate => return pad(frame, 3),
            Hook::XlaAllocate => return pad(frame, 2),
            Hook::CupyAllocate => return cupy::before_allocate(frame),
            Hook::TorchDelete => return torch::delete(frame.arguments[0]),
            Hook::TorchRawDelete => return torch::delete(frame.arguments[1]),
            Hook::TorchRunNode => return autograd::enter(frame),
            Hook::XlaFree => _ = crate::tensors::remove(frame.arguments[1], false),
            Hook::TorchTakeStock => torch::release_quarantine(),
            Hook::TorchRestorePool => torch::restore_pool(),
            Hook::TorchBeginPool => torch::change_pools(1),
            Hook::TorchEndPool => torch::change_pools(-1),
            Hook::TorchEmpty => torch::note_shape(frame, frame.arguments[3], frame.arguments[5]),
            Hook::TorchEmptyStrided => torch::note_shape(frame, frame.arguments[5], frame.stack_argument(1)),
            Hook::TorchAttachNode => autograd::attach(frame),
            Hook::TorchPassGradient => autograd::pass_gradient(frame),
            Hook::CupyFree => cupy::free(frame),
        }
    }
    Action::Jump
}

/// # Safety
/// The same as for [`before`], which must have given [`Action::Wrap`].
unsafe fn after(hook: Hook, frame: &mut Frame) {
    // SAFETY: each handler is given a call of its own hook.
    unsafe {
        match hook {
            Hook::TorchAllocate => torch::allocated(frame),
            Hook::CupyAllocate => cupy::allocated(frame),
            Hook::XlaAllocate => crate::tensors::add(frame.result, frame.saved[0], None, None),
            _ => autograd::leave(frame),
        }
    }
}

/// Adds a redzone to the size in the argument at `position`, and saves the size that was asked for.
fn pad(frame: &mut Frame, position: usize) -> Action {
    frame.saved[0] = frame.arguments[position];
    frame.arguments[position] = crate::tensors::padded(frame.saved[0]);
    Action::Wrap
}
