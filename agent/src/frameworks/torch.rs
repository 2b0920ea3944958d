//! PyTorch's caching allocator, and the shapes of the tensors that it is asked for.

use std::cell::Cell;
use std::sync::OnceLock;

use super::thunk::{Action, Frame};
use crate::call::read;
use crate::directory::is_enabled;
use crate::driver::Stream;
use crate::shared::{QUARANTINE_BYTES, REPORT_FREES, Record, Shape};
use crate::state::agent;
use crate::tensors;

/// The quarantine takes this fraction of what is live, and at least so many bytes.
const QUARANTINE: (u64, u64) = (32, 2 << 20);

/// The trampoline of the function that gives a block back.
static DELETE: OnceLock<u64> = OnceLock::new();

thread_local! {
    /// The tensor that the thread is making, and the allocator that it will ask.
    static MAKING: Cell<Option<(u64, Shape)>> = const { Cell::new(None) };
}

/// # Safety
/// The call's second and third arguments must be the address and the number of a tensor's sizes.
pub unsafe fn note_shape(frame: &Frame, allocator: u64, element: u64) {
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

/// Keeps a freed block from the allocator for a while, so that no new tensor hides a use after the free. A private pool
/// gets its blocks back at once, since PyTorch checks which of them are live.
pub fn delete(frame: &Frame) -> Action {
    let Some(record) = tensors::remove(frame.arguments[0]).filter(|_| is_enabled(REPORT_FREES)) else {
        return Action::Jump;
    };
    let budget = {
        let (share, least) = QUARANTINE;
        let tensors = &mut agent().tensors;
        let budget = (tensors.live_bytes / share).clamp(least, QUARANTINE_BYTES);
        if record.has(Record::PRIVATE) || tensors.open_pools > 0 || record.extent > budget {
            return Action::Jump;
        }
        tensors.quarantine.0.push_back(record.start..record.start + record.extent);
        tensors.quarantine.1 += record.extent;
        budget
    };
    DELETE.get_or_init(|| frame.original);
    trim(budget);
    Action::Return
}

fn trim(budget: u64) {
    let next = || {
        let (blocks, bytes) = &mut agent().tensors.quarantine;
        blocks.pop_front_if(|_| *bytes > budget).inspect(|block| *bytes -= block.end - block.start)
    };
    let Some(delete) = DELETE.get() else { return };
    while let Some(block) = next() {
        // SAFETY: it takes the address of a block, which the program has freed and the allocator has not got back. It is
        // a destructor's work, and so does not throw.
        unsafe { std::mem::transmute::<u64, extern "C" fn(u64)>(*delete)(block.start) }
    }
}

/// Gives PyTorch back all of its blocks.
pub fn release_quarantine() {
    trim(0);
}

/// For a private pool that is opened or closed.
pub fn change_pools(change: i64) {
    release_quarantine();
    let tensors = &mut agent().tensors;
    tensors.open_pools = tensors.open_pools.saturating_add_signed(change);
    tensors.pool_changes += 1;
}
