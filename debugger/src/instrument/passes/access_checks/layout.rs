//! The control block of a module's access checks, and the record that they hand to their routine.

/// How its name starts.
pub(crate) const VARIABLE: &str = "__cudap_guards_";

/// How far the agent's table is from the variable, and the mask for a slot's offset. If both are 0, these two words
/// are the slot of every address, and so each access goes to the routine.
pub(crate) const QUICK_TABLE_AT: u64 = 0;
/// The same, for the routine. They are 0 only while there is no table.
pub(crate) const TABLE_AT: u64 = 16;
/// Whether any data breakpoint is set.
pub(crate) const WATCHING_AT: u64 = 32;
/// Whether a debugger is there or will come. With none, a trap would end the kernel, so until this is set nothing stops.
pub(crate) const ON_AT: u64 = 36;
/// How many ranges there are.
pub(crate) const COUNT_AT: u64 = 40;
/// Where the routine stores the address of its record, before its trap and after. The second store tells the register.
pub(crate) const SINK_AT: u64 = 44;
/// A word that stays 0. With it added, ptxas has to keep that address and cannot work it out again.
pub(crate) const ZERO_AT: u64 = 48;
/// The address of the mailbox, while a warp has to [wait](crate::instrument::wait) before it traps.
pub(crate) const MAILBOX_AT: u64 = 56;
/// Each data breakpoint has four words here.
pub(crate) const WATCHES_AT: u64 = 64;
pub const WATCH_SIZE: u64 = 32;
/// How many data breakpoints there can be. Each has two of the 16 numbers of `pmevent`.
pub(crate) const WATCHES: usize = 8;
/// Sorted ranges that may be used though the table lacks them: the module's variables, and what the debugger has allowed.
pub(crate) const RANGES_AT: u64 = WATCHES_AT + WATCHES as u64 * WATCH_SIZE;
/// How many can be of the second sort.
pub(crate) const MAX_ALLOWED: usize = 256;

/// The lowest bits of an access's `how`. The number of its site follows.
pub(crate) const READS: u32 = 1;
pub const WRITES: u32 = 2;
pub const SHARED: u32 = 4;
pub use cudap_checks::{REPORT_BIT, SITE_SHIFT};

/// An extent is a size, and from this bit on the number of the object plus 1. It is 0 if no object is known.
pub(crate) const OBJECT_SHIFT: u32 = 40;
/// What an extent has in the place of that number if it is the rest of the allocation that a kernel's parameter points into.
pub(crate) const ALLOCATION: u64 = u64::MAX >> OBJECT_SHIFT;
/// A record is the address, the object's start and extent, the size and `how`, and the launch.
pub(crate) const RECORD_SIZE: usize = 40;

/// Each site has a word after the ranges: 0, or the launch in which it is not to stop plus 1, or this for all.
pub const ALWAYS: u64 = u64::MAX;

/// Where the sites' words start, in a block that has room for so many ranges.
pub(crate) fn sites_at(ranges: usize) -> u64 {
    RANGES_AT + 16 * ranges as u64
}
