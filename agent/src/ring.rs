//! The ring: memory that cudap shares with the kernels of one context, to which their probes append records.
//!
//! It is counted in units, whose numbers only grow; unit `n` is at `n % UNITS`. A warp claims some units by adding to a
//! counter in device memory, waits until cudap has read what was there before, and fills them. Last it sets the stamp of
//! the first unit to that unit's number plus 1.

use std::sync::atomic::Ordering::Relaxed;

use crate::call::{OUT_OF_MEMORY, Status};
use crate::directory::CUDAP_DIRECTORY;
use crate::driver::{self, Stream};
use crate::mailbox::map_file;

/// How many units it has.
pub const UNITS: u64 = 1 << 17;
/// A unit is a record's header, or one 64-bit value of each lane.
pub const UNIT_SIZE: u64 = 256;
/// The number of the first unit that cudap has not read.
pub const TAIL_AT: u64 = 0;
/// A word for each unit.
pub const STAMPS_AT: u64 = 4096;
/// The units.
pub const UNITS_AT: u64 = STAMPS_AT + 8 * UNITS;
/// Its size.
pub const SIZE: u64 = UNITS_AT + UNITS * UNIT_SIZE;

/// In the counters: how many units have been claimed.
pub const HEAD_AT: u64 = 0;
/// In the counters: the tail as a warp has last seen it, since a look at the ring crosses the bus.
pub const KNOWN_TAIL_AT: u64 = 128;
/// The size of the counters.
pub const COUNTERS_SIZE: u64 = 256;

/// Gives the calling thread's context the ring in cudap's `file`. Returns that, with the addresses of the ring and of its
/// counters on the GPU.
pub(crate) fn map(file: u64, stream: Stream) -> Result<[u64; 3], Status> {
    let counters = driver::allocate(COUNTERS_SIZE)?;
    let zeros = [0u8; COUNTERS_SIZE as usize];
    // SAFETY: the allocation has that size, and the bytes stay until the wait is over.
    unsafe { stream.upload(counters, &zeros) };
    stream.synchronize();
    let process = CUDAP_DIRECTORY.mailbox[0].load(Relaxed);
    Ok([file, map_file([process, file], SIZE).ok_or(OUT_OF_MEMORY)?, counters])
}
