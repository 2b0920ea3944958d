//! A partial SASS decoder for sm_75 and later: enough to plan a step and to explain a fault.
//!
//! nvdisasm takes half a second to run and may not be installed, so instructions are decoded here. A test compares the
//! result with nvdisasm for each family of architectures.

mod access;
mod arithmetic;
mod inputs;
mod operation;
mod register_set;
mod results;

use std::sync::Arc;

pub use access::{Access, Direction};
pub use inputs::MachineState;
pub use operation::{Operation, Predicate, WarpSync};
pub use register_set::RegisterSet;

use crate::ids::ImageAddr;

/// The target of a call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Callee {
    /// A function of this image.
    Code(ImageAddr),
    /// A routine of the driver, such as `vprintf`.
    Driver(Arc<str>),
    /// An indirect call.
    Unknown,
}

/// An instruction's effect on control flow.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Flow {
    /// It falls through to the next instruction.
    Next,
    /// A jump.
    Branch(ImageAddr),
    /// A jump to one of these targets. The list is empty if the compiler did not record them.
    IndirectBranch(Vec<ImageAddr>),
    /// A call.
    Call(Callee),
    /// A return.
    Return,
    /// The end of the thread.
    Exit,
    /// `__trap()` or `__brkpt()`.
    Trap,
    /// A block barrier.
    Barrier,
    /// A cluster barrier. A warp that waits here has its PC at this instruction, not past it.
    ClusterBarrier,
    /// `YIELD`, which lets other threads run. The compiler puts one in each loop that waits for other threads.
    Yield,
}

/// One decoded instruction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Instruction {
    /// Its effect if it executes.
    pub flow: Flow,
    /// Whether it is predicated, and so may fall through instead.
    pub conditional: bool,
}

impl Instruction {
    /// Whether threads may diverge here, or only some of them leave the function.
    pub fn is_fork(&self) -> bool {
        match self.flow {
            Flow::IndirectBranch(_) => true,
            Flow::Branch(_) | Flow::Return | Flow::Exit => self.conditional,
            _ => false,
        }
    }

    /// Its successors within the function, given that it is at `at`. Calls are assumed to return.
    pub fn successors(&self, at: ImageAddr) -> Vec<ImageAddr> {
        let mut next = match &self.flow {
            Flow::Branch(to) => vec![*to],
            Flow::IndirectBranch(targets) => targets.clone(),
            Flow::Return | Flow::Exit => Vec::new(),
            _ => return vec![at.next()],
        };
        next.extend(self.conditional.then(|| at.next()));
        next
    }
}

const ALWAYS: u128 = 7;
const NEVER: u128 = 15;
const STORE_LOCAL: u128 = 0x387;

fn bits(word: u128, first: u32, count: u32) -> u128 {
    word >> first & ((1 << count) - 1)
}

pub(super) fn decode(word: u128, at: ImageAddr, arch: u32) -> Instruction {
    let target = || {
        // A signed count of 4-byte units from the next instruction. sm_90 put eight more bits below it.
        let high = (bits(word, 34, 48) as i64) << 16 >> 16;
        let units = if arch >= 90 { high << 8 | bits(word, 16, 8) as i64 } else { high };
        at.next().plus((units as u64).wrapping_mul(4))
    };
    let opcode = bits(word, 0, 12);
    let flow = match opcode {
        0x947 | 0x547 => Flow::Branch(target()),
        0x949 | 0x94a | 0x94c | 0x958 | 0x959 => Flow::IndirectBranch(Vec::new()),
        0x944 => Flow::Call(Callee::Code(target())),
        0x943 | 0x343 | 0x344 => Flow::Call(Callee::Unknown),
        0x950 => Flow::Return,
        0x94d => Flow::Exit,
        0x95c => Flow::Trap,
        // Mode 1 only arrives, and does not wait.
        0xb1d | 0x91d | 0x51d | 0x31d if bits(word, 77, 2) != 1 => Flow::Barrier,
        0xdc7 if arch >= 90 => Flow::ClusterBarrier,
        0x946 | 0x95d | 0x35d => Flow::Yield,
        _ => Flow::Next,
    };
    // Besides the guard predicate of every instruction, these have a second predicate. A branch also has modes that
    // depend on whether the warp has diverged.
    let conditional = bits(word, 12, 4) != ALWAYS
        || match flow {
            Flow::Branch(_) => opcode == 0x547 || bits(word, 87, 4) != ALWAYS || bits(word, 32, 2) != 0,
            Flow::IndirectBranch(_) | Flow::Call(_) | Flow::Return | Flow::Exit => bits(word, 87, 4) != ALWAYS,
            _ => false,
        };
    Instruction { flow, conditional }
}

/// `MOV`, `PLOP3` and `BSSY`, with which the compiler carries variables from one basic block into the next.
pub(super) fn is_copy(word: u128) -> bool {
    matches!(bits(word, 0, 12), 0x202 | 0x802 | 0x81c | 0x945)
}

/// Whether it is `YIELD` itself, and not a sleep.
pub(super) fn is_yield(word: u128) -> bool {
    bits(word, 0, 12) == 0x946
}

/// A `NOP` that is scheduled as `word` is.
pub(super) fn as_nop(word: u128) -> u128 {
    const SCHEDULING_BITS: u128 = u128::MAX << 105;
    word & SCHEDULING_BITS | 0x7918
}

/// `BSYNC`, `BREAK` and `NOP`, which compute nothing.
pub(super) fn is_no_op(word: u128) -> bool {
    matches!(bits(word, 0, 12), 0x941 | 0x942 | 0x918)
}

/// `WARPSYNC`.
pub(super) fn is_warp_sync(word: u128) -> bool {
    matches!(bits(word, 0, 12), 0x948 | 0x348)
}

/// `UCGABAR_ARV` and `UCGABAR_WAIT`, the two halves of a cluster barrier.
pub(super) fn is_cluster_barrier(word: u128) -> bool {
    matches!(bits(word, 0, 12), 0x9c7 | 0xdc7)
}

/// `MEMBAR`, `ERRBAR` and `CGAERRBAR`, and the never-executed loads with which ptxas pads them.
pub(super) fn is_fence(word: u128) -> bool {
    matches!(bits(word, 0, 12), 0x992 | 0x9ab | 0x5ab) || bits(word, 12, 4) == NEVER
}

/// Whether it is plain register arithmetic, which a warp keeps executing after it has arrived at a barrier.
pub(super) fn is_arithmetic(word: u128) -> bool {
    bits(word, 0, 9) < 0x100
}

/// `PMTRIG`, which only counts an event for a profiler.
pub(super) fn is_event(word: u128) -> bool {
    bits(word, 0, 12) == 0x801
}

/// For `PMTRIG`: the event number, which is encoded as one bit of a mask.
pub(super) fn event_number(word: u128) -> u32 {
    bits(word, 32, 16).trailing_zeros()
}

/// For a store: the general register that holds the stored value.
pub(super) fn stored_register(word: u128) -> u32 {
    bits(word, 32, 8) as u32
}

/// For an `ISETP.GT` of a general register against zero: that register.
pub(super) fn tested_register(word: u128) -> Option<u32> {
    (bits(word, 0, 12) == 0x20c && bits(word, 76, 3) == 4 && bits(word, 32, 8) == 255).then(|| bits(word, 24, 8) as u32)
}

pub(super) fn stores_local(word: u128) -> bool {
    bits(word, 0, 12) == STORE_LOCAL
}
