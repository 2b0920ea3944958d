//! A race, as a thread reports it: the word's address, the other access's stamp, and the details below.

use cudap_ptx::analysis::{AccessKind, Object};

use super::stamp::{Kind, MAX_PLACE, PLACE_SHIFT};
use crate::{Place, Plan};

/// The details' lower half is the cause, the kind of this access, whether the other wrote, and how many serial numbers a block
/// has. Their upper half is the other thread's serial number within the launch.
pub(super) const OWN_KIND_SHIFT: u32 = 4;
pub(super) const OTHER_WRITES: u32 = 1 << 7;
pub(super) const THREADS_SHIFT: u32 = 8;

/// Why two accesses are not ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// Nothing is between them.
    Unordered = 1,
    /// This thread has read a flag or taken a lock, but the other made no fence after its access.
    NotReleased,
    /// The other made a fence after its access, but this one has waited for nothing.
    NotAcquired,
    /// The other's fence was only for its own block.
    NarrowFence,
    /// Both hold a lock, and one made no fence of the right scope after taking it.
    NoFenceAfterLock,
    /// The other is an asynchronous copy that its thread has not waited for.
    CopyInFlight,
    /// Both are volatile and of one warp, which is taken to run in step.
    WarpSynchronous,
    /// Both are atomic, and one only for its own block.
    NarrowAtomic,
}

/// The earlier of two accesses.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OtherAccess {
    /// What it did.
    pub kind: AccessKind,
    /// Its line. A kernel's first 1,023 lines with accesses are known.
    pub place: Option<Place>,
    /// The number of its block in the grid, with x counting fastest.
    pub block: u32,
    /// The number of its thread in that.
    pub thread: u32,
}

/// An access that races with an earlier one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Race {
    /// The generic address of the first byte of the word in which they overlap.
    pub address: u64,
    /// What this access does.
    pub kind: AccessKind,
    /// How many bytes it has.
    pub size: u64,
    /// The variable that its address is derived from, if the PTX shows one.
    pub variable: Option<Object>,
    /// The other.
    pub other: OtherAccess,
    /// What is missing.
    pub cause: Cause,
}

impl Race {
    pub(super) fn decode([address, stamp, details]: [u64; 3], kind: AccessKind, size: u64, plan: &Plan) -> Self {
        use Cause::*;
        let (own, theirs) = (Kind::of(details >> OWN_KIND_SHIFT), Kind::of(stamp));
        let (serial, threads) = ((details >> 32) as u32, (details as u32 >> THREADS_SHIFT).max(1));
        let causes = [NotReleased, NotAcquired, NarrowFence, NoFenceAfterLock, CopyInFlight, WarpSynchronous];
        let cause = causes.into_iter().find(|it| *it as u64 == details % (1 << OWN_KIND_SHIFT)).unwrap_or(Unordered);
        let other = OtherAccess {
            kind: match details as u32 & OTHER_WRITES {
                0 => AccessKind::Read,
                _ if theirs.is_atomic() => AccessKind::Atomic,
                _ => AccessKind::Write,
            },
            place: plan.place(stamp >> PLACE_SHIFT & u64::from(MAX_PLACE)),
            block: serial / threads,
            thread: serial % threads,
        };
        let cause = if own.is_atomic() && theirs.is_atomic() { NarrowAtomic } else { cause };
        Self { address, kind, size, variable: None, other, cause }
    }
}
