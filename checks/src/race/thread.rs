//! The race check's part of a thread's state, by its offsets. Routines have its address in `%s`.

use crate::editor::Editor;

/// The thread's serial number, or 0 if it is not checked. Then come its clock, and the address of the shadow of its block's
/// shared memory, or 0.
pub(super) const SERIAL: u32 = 0;
pub(super) const CLOCK: u32 = 4;
pub(super) const SHARED: u32 = 8;
/// The address of the arena or 0, how many pages that has, and the first ticket of the launch's [window](super::pages).
pub(super) const ARENA: u32 = 16;
/// The first serial number of its launch and how many that has, and the same for its block.
pub(super) const LAUNCH: u32 = 32;
pub(super) const BLOCK: u32 = 40;
/// Its clock at the last barrier of its warp, the bits below, and whether it has exchanged values with other lanes since its last barrier.
pub(super) const WARP_SYNCED: u32 = 48;
pub(super) const FLAGS: u32 = 52;
pub(super) const HAS_EXCHANGED: u32 = 56;
/// The last two addresses at which it has tested a flag or the result of an atomic, the later one first.
pub(super) const OBSERVED: u32 = 64;
/// The bytes that it is about to store.
pub(super) const VALUE: u32 = 80;
pub(super) const MAX_VALUE: u64 = 16;
/// The three words of a report.
pub(super) const FOUND: u32 = 96;
/// How many asynchronous copies it has issued and how many have landed, and in a byte each how many it had issued at its last
/// eight commits. A ring of those in flight follows, each as an address in shared memory and a size.
pub(super) const ISSUED: u32 = 128;
pub(super) const LANDED: u32 = 132;
pub(super) const COMMITS: u32 = 136;
pub(super) const COPIES: u32 = 144;
pub(super) const MAX_COPIES: u32 = 32;

/// It may have seen what another thread has released.
pub(super) const HAS_ACQUIRED: u32 = 1;
/// It has written nothing but flags since a fence.
pub(super) const IS_FENCED: u32 = 2;
/// It has taken a lock, and neither written nor fenced since.
pub(super) const HAS_JUST_LOCKED: u32 = 4;
/// While it holds a lock, the kind of its accesses is here.
pub(super) const LOCK_SHIFT: u32 = 4;

/// Sets it aside, and gives its offset.
pub(super) fn reserve(editor: &mut Editor, has_copies: bool) -> u32 {
    let start = editor.reserve_for_entry(LAUNCH);
    editor.reserve_uninitialised(ISSUED - LAUNCH);
    has_copies.then(|| (editor.reserve(COPIES - ISSUED), editor.reserve_uninitialised(4 * MAX_COPIES)));
    start
}

/// Code for the state at `%cdxs` of a thread that is not checked.
pub(super) fn unchecked() -> String {
    format!("st.local.v2.u64 [%cdxs+{SERIAL}], {{0, 0}}; st.local.v2.u64 [%cdxs+{ARENA}], {{0, 0}};")
}

/// Code that clears all from [`WARP_SYNCED`] to [`OBSERVED`]. Where no thread changes that, only the routines spend the time.
pub(super) fn clear_orders(state: &str) -> String {
    format!("st.local.v2.u64 [{state}+{WARP_SYNCED}], {{0, 0}}; st.local.v2.u64 [{state}+{OBSERVED}], {{0, 0}};")
}
