//! The capture buffer: device memory in which a warp leaves its variables while it stands in a probe.
//!
//! cudap reads one variable of many warps from it in one call. A context has at most one, from its first variant with
//! probes on. The buffer starts with a tag for each slot. The columns follow, each with one word for every lane of
//! every slot.

use std::ffi::CStr;

use crate::contexts;
use crate::directory::expecting_failure;
use crate::driver::module::Module;
use crate::driver::{self, Context, Stream, with_relaxed_capture};
use crate::state::agent;

/// The variable by which a variant asks for the buffer. Its first word gets the address, and otherwise stays 0.
pub const VARIABLE: &CStr = c"__cudap_captures";

/// How many warps it has room for. It is a power of two, and more than a GPU holds.
pub const SLOTS: u64 = 16_384;
/// How many 32-bit words it has for each thread.
pub const COLUMNS: u64 = 32;
/// The size of a slot's tag. A tag of zeros is that of a free slot.
pub const TAG_SIZE: u64 = 32;
/// The size of a slot's part of one column.
pub const ROW_SIZE: u64 = 128;
/// The size of the whole buffer.
pub const SIZE: u64 = column_at(COLUMNS);

/// Where a column starts.
pub const fn column_at(column: u64) -> u64 {
    SLOTS * (TAG_SIZE + column * ROW_SIZE)
}

fn allocate(stream: Stream) -> Option<u64> {
    let (buffer, tags) = (expecting_failure(|| driver::allocate(SIZE)).ok()?, vec![0u8; column_at(0) as usize]);
    // SAFETY: the buffer starts with room for the tags, and they stay until the wait.
    unsafe { stream.upload(buffer, &tags) };
    stream.synchronize();
    Some(buffer)
}

/// Gives a variant that has not run yet the buffer of the calling thread's context, if it asks for that.
pub(crate) fn provide(module: Module, context: Context) {
    let Ok([variable, _]) = expecting_failure(|| module.variable(VARIABLE)) else { return };
    let Some(stream) = agent().contexts.stream(context) else { return };
    with_relaxed_capture(|| {
        let Some(buffer) = contexts::capture_buffer(context, || allocate(stream)) else { return };
        let address = [buffer];
        // SAFETY: the variable has room for an address, which stays until the wait.
        unsafe { stream.upload(variable, &address) };
        stream.synchronize();
    });
}
