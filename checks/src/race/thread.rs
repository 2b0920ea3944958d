//! The race check's part of a thread's state, by its offsets. Routines have its address in `%s`.

/// The thread's serial number, or 0 if it is not checked. Then come its clock, and the first serial number of its launch and
/// how many that has.
pub(super) const SERIAL: u32 = 0;
pub(super) const CLOCK: u32 = 4;
pub(super) const LAUNCH: u32 = 8;
/// The first serial number of its block and how many that has, its clock at the last barrier of its warp, and the bits below.
pub(super) const BLOCK: u32 = 16;
pub(super) const WARP_SYNCED: u32 = 24;
pub(super) const FLAGS: u32 = 28;
/// The address of the arena, and how many pages that has.
pub(super) const ARENA: u32 = 32;
pub(super) const PAGES: u32 = 40;
/// Where among the made-up addresses its block's shared memory is.
pub(super) const SHARED_START: u32 = 44;
/// The bytes that it is about to store.
pub(super) const VALUE: u32 = 48;
pub(super) const MAX_VALUE: u64 = 16;
/// The three words of a report.
pub(super) const FOUND: u32 = 64;
/// A bit for each set of [its kernel's reads](super::inputs) that is skipped.
pub(super) const INPUTS: u32 = 88;
/// Whether it has exchanged values with other lanes since its last barrier.
pub(super) const HAS_EXCHANGED: u32 = 92;
/// The last two addresses at which it has tested a flag or the result of an atomic, the later one first.
pub(super) const OBSERVED: u32 = 96;
/// How many asynchronous copies it has issued and how many have landed, and in a byte each how many it had issued at its last
/// eight commits. A ring of those in flight follows, each as an address in shared memory and a size.
pub(super) const ISSUED: u32 = 112;
pub(super) const LANDED: u32 = 116;
pub(super) const COMMITS: u32 = 120;
pub(super) const COPIES: u32 = 128;
pub(super) const MAX_COPIES: u32 = 32;

/// It may have seen what another thread has released.
pub(super) const HAS_ACQUIRED: u32 = 1;
/// It has written nothing but flags since a fence.
pub(super) const IS_FENCED: u32 = 2;
/// It has taken a lock, and neither written nor fenced since.
pub(super) const HAS_JUST_LOCKED: u32 = 4;
/// While it holds a lock, the kind of its accesses is here.
pub(super) const LOCK_SHIFT: u32 = 4;

pub(super) fn size(has_copies: bool) -> u32 {
    if has_copies { COPIES + 4 * MAX_COPIES } else { ISSUED }
}
