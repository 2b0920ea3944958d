//! What probes and the debugger agree on about the [capture buffer](cudap_agent::captures).
//!
//! A variant describes its captures itself. Its variable has the buffer's address, and then for each probe what each
//! column holds.

pub(crate) use cudap_agent::captures::{COLUMNS, ROW_SIZE, SLOTS, TAG_SIZE, column_at};

use crate::ids::SiteId;

/// The name of that variable.
pub(crate) const VARIABLE: &str = match cudap_agent::captures::VARIABLE.to_str() {
    Ok(name) => name,
    Err(_) => panic!("it is ASCII"),
};

/// The first field of a tag: how many lanes hold the slot or are trying for it.
pub(crate) const COUNT_AT: u64 = 0;
/// The lanes that hold it, once they have filled it and written the other fields. Otherwise 0.
pub(crate) const LANES_AT: u64 = 4;
pub(crate) const PROBE_AT: u64 = 8;
/// Not 0 if the debugger has written to those lanes since they claimed it.
pub(crate) const STALE_AT: u64 = 12;
pub(crate) const GRID_AT: u64 = 16;
/// The number of the warp in its launch.
pub(crate) const WARP_AT: u64 = 24;

/// How far apart the slots of two launches that follow each other are, so that small ones seldom compete for any.
pub(crate) const GRID_STRIDE: u64 = 10_112;

/// The one slot that a warp may claim. It does not depend on where the warp runs, which may change at any time.
pub(crate) fn slot_of(grid: u64, warp: u64) -> u64 {
    grid.wrapping_mul(GRID_STRIDE).wrapping_add(warp) % SLOTS
}

/// Where in the variable a probe's columns are described.
pub(crate) fn columns_at(probe: SiteId) -> u64 {
    8 + 8 * COLUMNS * u64::from(probe.0)
}

/// What one column holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Column {
    /// The first `size` bytes of one 32-bit piece of the PTX register whose name is `%` and `name`.
    Register { name: String, piece: u8, size: u8 },
    /// The local address of an array in the function's frame. The stack pointer is at a fixed distance from that.
    Frame,
    /// The word at this offset in that array.
    Stack(u32),
}

impl Column {
    /// The most letters that DWARF has for a register's name, after the `%`.
    pub const MAX_NAME: usize = 7;

    /// The word that describes it. That is never 0.
    pub fn encode(&self) -> u64 {
        match self {
            Self::Frame => 1,
            Self::Stack(offset) => u64::from(*offset) << 8 | 2,
            Self::Register { name, piece, size } => {
                name.bytes().fold(0, |word, byte| word << 8 | u64::from(byte)) << 8 | u64::from(size << 4 | piece)
            }
        }
    }

    /// The column that a word describes, if it describes one.
    pub fn decode(word: u64) -> Option<Self> {
        let (kind, rest) = (word as u8, word >> 8);
        Some(match (kind >> 4, kind & 15) {
            (0, 1) => Self::Frame,
            (0, 2) => Self::Stack(rest.try_into().ok()?),
            (size @ (2 | 4), piece @ (0 | 1)) => {
                let name = rest.to_be_bytes().into_iter().skip_while(|byte| *byte == 0).collect();
                Self::Register { name: String::from_utf8(name).ok()?, piece, size }
            }
            _ => return None,
        })
    }
}
