//! The probes' control block.
//!
//! It starts with the addresses that probes have asked about, the ranges that they may read, and the gate. Each probe's
//! own part follows: its mode, whether warps are to wait, a word that stays 0, the constants of its compiled code,
//! where each input goes, and the interpreter's code. A warp may be in the middle of using any of these when they
//! change, so each place only ever holds one kind of thing.

use crate::ids::SiteId;

/// How its name starts.
pub const CONTROL: &str = "__cudap_control_";

/// How many addresses can be asked about at once. Each is followed by the number of its launch.
pub const ASKED: u64 = 64;
pub const ASKED_SIZE: u64 = 16;
/// Where the ranges start. Each is a start, an end, and the launch that it is for or 0. An empty one ends the list.
pub(crate) const RANGES_AT: u64 = ASKED * ASKED_SIZE;
pub const RANGES: usize = 63;
pub const RANGE_SIZE: u64 = 32;
/// A warp that finds this word other than 0 waits before a stop until it changes. One that has come past a stop clears it.
pub(crate) const GATE_AT: u64 = RANGES_AT + (RANGES as u64 + 1) * RANGE_SIZE;
/// The address of the mailbox, while a warp has to [wait](crate::instrument::wait) before a stop.
pub(crate) const MAILBOX_AT: u64 = GATE_AT + 8;
/// The id of a launch whose warps are not to stop, plus 1.
pub(crate) const SKIPPED_AT: u64 = GATE_AT + 16;
const PROBES_AT: u64 = GATE_AT + 32;

/// The modes. In mode 0, every warp is let through.
pub(crate) const COMPILED: u32 = 1;
pub const INTERPRETED: u32 = 2;
pub const HOLD_AT: u64 = 4;
pub const ZERO_AT: u64 = 8;
/// Not 0 if a probe in mode 0 has a breakpoint. One that has none loses no time on captures.
pub const IN_USE_AT: u64 = 12;
pub const LITERALS_AT: u64 = 16;
pub const MAX_LITERALS: usize = 128;
pub const INPUTS_AT: u64 = LITERALS_AT + 8 * MAX_LITERALS as u64;
pub const MAX_INPUTS: usize = 48;
pub const CODE_AT: u64 = INPUTS_AT + MAX_INPUTS as u64;
pub const CODE_SIZE: usize = 4096;
/// An instruction is its code, three offsets among the results, and in its second half a number.
pub(crate) const INSTRUCTION_SIZE: usize = 16;
/// How many inputs one interpreted filter can have. Those that it does not need go to one more place.
pub(crate) const USED_INPUTS: usize = 11;
/// How many results the interpreter can hold at once.
pub const SLOTS: usize = 16;

/// Where a probe's own part starts.
pub(crate) fn probe_at(probe: SiteId) -> u64 {
    PROBES_AT + u64::from(probe.0) * (CODE_AT + CODE_SIZE as u64)
}
