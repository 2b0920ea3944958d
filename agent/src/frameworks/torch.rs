//! PyTorch's caching allocator, and the shapes of the tensors that it is asked for.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::thunk::{Action, Frame};
use crate::call::read;
use crate::directory::CUDAP_DIRECTORY;
use crate::driver::{Context, Stream};
use crate::shared::{Hook, Shape};
use crate::state::{agent, current_context};
use crate::tensors::{self, Tensors};

thread_local! {
    /// The tensor that the thread is making, and the allocator that it will ask.
    static MAKING: Cell<Option<(u64, Shape)>> = const { Cell::new(None) };
}

/// # Safety
/// The call's second and third arguments must be the address and the number of a tensor's sizes.
pub unsafe fn note_shape(frame: &Frame, allocator: u64, element: u64) {
    crate::operations::observe();
    let ([_, sizes, rank, ..], mut shape) = (frame.arguments, Shape::default());
    (shape.element, shape.rank) = (element & 0xff, rank);
    for (size, index) in shape.sizes.iter_mut().zip(0..rank) {
        // SAFETY: the caller's promise.
        *size = unsafe { read(sizes + 8 * index) }.unwrap_or(0);
    }
    // A tensor with no elements is never allocated.
    let is_known = shape.sizes.get(..rank as usize).is_some_and(|sizes| !sizes.contains(&0));
    MAKING.set(is_known.then_some((allocator, shape)));
}

/// # Safety
/// The call's hook must be `TorchAllocate`.
pub unsafe fn allocated(frame: &Frame) {
    let ([allocator, result, _, _, stream, _], size) = (frame.arguments, frame.saved[0]);
    let shape = MAKING.take().filter(|(asked, _)| *asked == allocator).map(|(_, shape)| shape);
    // SAFETY: the allocator has just written the block's address there.
    tensors::add(unsafe { read(result) }.unwrap_or(0), size, Some(Stream::of_torch(stream)), shape.as_ref());
}

/// For a call that gives back the block at `start`.
pub fn delete(start: u64) -> Action {
    if !tensors::remove(start, true) {
        return Action::Jump;
    }
    trim(Tensors::quarantine_budget, None);
    Action::Return
}

fn trim(budget: impl Fn(&Tensors) -> u64, context: Option<Context>) {
    let next = || {
        let tensors = &mut agent().tensors;
        tensors.quarantine.evict(budget(tensors), context)
    };
    let is_delete = |[hook, _]: &&[AtomicU64; 2]| hook.load(Relaxed) == Hook::TorchDelete as u64;
    let Some([_, delete]) = CUDAP_DIRECTORY.hooks.iter().find(is_delete) else { return };
    while let Some(start) = next() {
        // SAFETY: it takes the address of a block, which the program has freed and the allocator has not got back. It is
        // a destructor's work, and so does not throw.
        unsafe { std::mem::transmute::<u64, extern "C" fn(u64)>(delete.load(Relaxed))(start) }
    }
}

/// Gives PyTorch back all of its blocks.
pub fn release_quarantine() {
    trim(|_| 0, None);
}

/// The same from within a call of the driver that has run out of memory. The thread holds the allocator's lock for its own
/// GPU, and must not wait for another's.
pub fn release_for_driver() {
    trim(|_| 0, Some(current_context().owner));
}

/// For a private pool that is opened or closed.
pub fn change_pools(change: i64) {
    release_quarantine();
    let tensors = &mut agent().tensors;
    (tensors.open_pools, tensors.has_pools) = (tensors.open_pools.saturating_add_signed(change), true);
}

/// For a private pool whose blocks are freed and allocated by restoring an earlier state.
pub fn restore_pool() {
    release_quarantine();
    agent().tensors.graph_events += 1;
}
