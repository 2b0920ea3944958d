//! The calls that allocate, and the redzone that follows each allocation.

use std::sync::atomic::Ordering::Relaxed;

use cuda_calls::Role;

use crate::call::{Call, OUT_OF_MEMORY, SUCCESS, Status, read, write};
use crate::directory::{CUDAP_DIRECTORY, is_enabled};
use crate::driver::Stream;
use crate::shared::{CHECK_MEMORY, Kind, Record};
use crate::state::{agent, current_context};
use crate::{frameworks, reclaim, stacks};

/// A redzone is as large as its allocation, within these bounds.
const REDZONE: (u64, u64) = (1 << 10, 1 << 20);
const HOST_PAGE: u64 = 4096;

fn redzone(size: u64) -> u64 {
    if size > 0 && is_enabled(CHECK_MEMORY) { size.clamp(REDZONE.0, REDZONE.1) } else { 0 }
}

fn record(kind: Kind, start: u64, size: u64, extent: u64) {
    if start != 0 && size != 0 {
        let (context, (mut agent, stack)) = (current_context().owner, stacks::capture(0));
        agent.allocations.add(Record::live(kind, start, size, extent, stack.index), context);
    }
}

/// Makes the call with the argument at `position` larger by `padding`, and returns the value that succeeded. If memory
/// runs out, it first empties the quarantine and then drops the padding.
///
/// # Safety
/// That argument must be the amount to allocate.
unsafe fn allocate_padded(call: &Call, kind: Kind, position: usize, padding: u64) -> Result<u64, Status> {
    let requested = call.arguments()[position];
    // SAFETY: any amount may be asked for.
    let attempt = |amount| match unsafe { call.with(position, amount) }.forward() {
        SUCCESS => Ok(amount),
        status => Err(status),
    };
    if padding == 0 {
        return attempt(requested);
    }
    current_context();
    reclaim::trim(kind);
    let padded = requested.saturating_add(padding);
    match attempt(padded) {
        Err(OUT_OF_MEMORY) => {
            reclaim::release_all();
            attempt(padded).or_else(|_| attempt(requested)).inspect_err(|_| frameworks::release_for_driver())
        }
        other => other,
    }
}

/// # Safety
/// The call's role must be `Allocate` or `AllocateAsync`.
pub unsafe fn linear(call: &Call, kind: Kind) -> Status {
    let [result, size, ..] = *call.arguments();
    // SAFETY: the second argument is the size, and after a success the driver has written an address through the first.
    let allocated =
        unsafe { allocate_padded(call, kind, 1, redzone(size)).map(|extent| (read(result).unwrap_or(0), extent)) };
    allocated.map(|(start, extent)| record(kind, start, size, extent)).err().unwrap_or(SUCCESS)
}

/// # Safety
/// The call's role must be `AllocatePitched`.
pub unsafe fn pitched(call: &Call) -> Status {
    let [result, pitch, width, height, ..] = *call.arguments();
    let padding = redzone(width.saturating_mul(height)).div_ceil(width.max(1));
    // SAFETY: the fourth argument is the number of rows.
    let allocated = unsafe { allocate_padded(call, Kind::Device, 3, padding) };
    let record_rows = |rows: u64| {
        // SAFETY: the call has succeeded, so the driver has written eight bytes through each.
        let [start, pitch] = [result, pitch].map(|argument| unsafe { read::<u64>(argument) }.unwrap_or(0));
        record(Kind::Device, start, pitch * height, pitch * rows);
    };
    allocated.map(record_rows).err().unwrap_or(SUCCESS)
}

/// What a graph allocates comes and goes with each of its launches, with no call, and so gets no record.
///
/// # Safety
/// The call's role must be `AllocateAsync`.
pub unsafe fn stream_ordered(call: &Call, stream: Stream) -> Status {
    // SAFETY: the caller's promise.
    if stream.is_capturing() { call.forward() } else { unsafe { linear(call, Kind::Pooled) } }
}

pub fn register(call: &Call, kind: Kind) -> Status {
    let ([start, size, ..], status) = (*call.arguments(), call.forward());
    if status == SUCCESS {
        current_context();
        // The rest of the last page is mapped too. It is out of bounds unless kernels can access all host memory.
        let has_redzone = kind == Kind::Registered && CUDAP_DIRECTORY.reaches_host.load(Relaxed) == 0;
        record(kind, start, size, if has_redzone { (start + size).next_multiple_of(HOST_PAGE) - start } else { size });
    }
    status
}

/// Empties the quarantine and tries again, if the call runs out of memory.
pub fn opaque(call: &Call) -> Status {
    match call.forward() {
        OUT_OF_MEMORY => {
            reclaim::release_all();
            let status = call.forward();
            (status == OUT_OF_MEMORY).then(frameworks::release_for_driver);
            status
        }
        other => other,
    }
}

/// The driver accepts only 0 or the whole size, which to it includes the redzone.
///
/// # Safety
/// The call's role must be `AttachMemory`.
pub unsafe fn attach(call: &Call) -> Status {
    let [_, start, size, ..] = *call.arguments();
    let owner = agent().allocations.owner(start).map(|block| block.record);
    let is_whole = owner.is_some_and(|it| (it.kind, it.start, it.size) == (Kind::Managed, start, size));
    // SAFETY: a size of 0 means the whole allocation.
    unsafe { call.with(2, if is_whole { 0 } else { size }) }.forward()
}

/// Answers a query for the size of an allocation as if there were no redzone.
///
/// # Safety
/// The call's role must be `GetAddressRange`, `GetPointerAttribute` or `GetPointerAttributes`.
pub unsafe fn hide_redzone(call: &Call) -> Status {
    const RANGE_SIZE: u32 = 12;
    let ([first, second, third, fourth, ..], status) = (*call.arguments(), call.forward());
    let (address, answer) = match call.function().role {
        _ if status != SUCCESS => return status,
        Some(Role::GetAddressRange) => (third, Some(second)),
        Some(Role::GetPointerAttribute) => (third, Some(first).filter(|_| second as u32 == RANGE_SIZE)),
        // SAFETY: the driver has just read `first` attributes at `second`, and as many pointers at `third`.
        _ => unsafe {
            let index = (0..u64::from(first as u32)).find(|index| read(second + 4 * index) == Some(RANGE_SIZE));
            (fourth, index.and_then(|index| read(third + 8 * index)))
        },
    };
    if let Some(answer) = answer
        && let Some(block) = agent().allocations.owner(address)
    {
        // SAFETY: it is null, or the driver has just written a size there.
        unsafe {
            if read(answer) == Some(block.record.extent) {
                write(answer, block.record.size);
            }
        }
    }
    status
}
