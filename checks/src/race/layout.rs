//! What the check's code depends on in a module, and where a word's stamps are.

use cudap_ptx::StateSpace;
use cudap_ptx::analysis::AccessKind;

use super::clock::Clock;
use super::roles::{Checked, Role};
use crate::editor::At;

/// The stamps of so many words lie together: first their writes, then their first readers, and then their second ones.
const GRANULE_WORDS: u32 = 32;
/// How many scaled bytes that is, and how many bytes their stamps take.
pub(super) const GRANULE: u32 = 4 * GRANULE_WORDS;
pub(super) const GRANULE_SIZE: u32 = 3 * READER;
/// How far a word's readers are from its write.
pub(super) const READER: u32 = 8 * GRANULE_WORDS;
pub(super) const SECOND_READER: u32 = 2 * READER;

/// How a module uses global or shared memory.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    /// How many of the program's bytes count as a word. Addresses and sizes are *scaled* to make that 4.
    pub word_size: u32,
    /// Whether no write is of only a part of a word.
    pub has_whole_writes: bool,
    pub has_reads: bool,
    pub is_used: bool,
}

impl Memory {
    /// A word is as large as the smallest write. It keeps only its last write, and so can miss a race on a part of it where
    /// most writes have 4 bytes or more and a few have less.
    fn of(roles: &[(At, Role)], space: StateSpace) -> Self {
        let own = roles.iter().filter_map(|(_, role)| match role {
            Role::Access(it) if [space, StateSpace::Generic].contains(&it.access.space) => Some(it),
            _ => None,
        });
        let writes = own.clone().filter(|it| it.access.kind != AccessKind::Read).map(|it| it.size);
        let smallest = writes.clone().min().unwrap_or(4);
        let commonest =
            [1, 2, 4].into_iter().max_by_key(|size| writes.clone().filter(|it| *size == *it.min(&4)).count());
        let word_size = if smallest >= 4 { 1 << smallest.min(16).ilog2() } else { commonest.unwrap_or(4) };
        Self {
            word_size: word_size as u32,
            has_whole_writes: smallest >= word_size,
            has_reads: own.clone().any(|it| it.access.kind == AccessKind::Read || it.operand.is_some()),
            is_used: own.count() > 0,
        }
    }

    /// Code that scales the address or the size in a register of so many bits.
    pub fn scale(self, register: &str, bits: u32) -> String {
        match self.word_size.ilog2() {
            2 => String::new(),
            shift @ ..2 => format!("shl.b{bits} {register}, {register}, {};", 2 - shift),
            shift => format!("shr.u{bits} {register}, {register}, {};", shift - 2),
        }
    }
}

/// One module's.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub clock: Clock,
    pub global: Memory,
    pub shared: Memory,
    /// Whether asynchronous copies are followed to their waits.
    pub has_copies: bool,
    pub has_releases: bool,
    /// Whether any thread can acquire what another has released.
    pub has_handovers: bool,
    pub has_exchanges: bool,
    /// Whether anything but the block's barriers may order accesses.
    pub has_orders: bool,
    /// Whether a thread may act on what another has written, and so may wait for it.
    pub has_acquires: bool,
}

impl Layout {
    pub fn of(roles: &[(At, Role)]) -> Self {
        let has = |is_wanted: fn(&Role) -> bool| roles.iter().any(|(_, role)| is_wanted(role));
        let has_releases = has(|role| matches!(role, Role::Release(_)));
        let has_acquires = has(|role| matches!(role, Role::Acquire | Role::Access(Checked { observes: true, .. })));
        let has_exchanges = has(|role| matches!(role, Role::Exchange));
        let clock = Clock::new(
            has(|role| matches!(role, Role::BlockBarrier(_))),
            has_releases || has(|role| matches!(role, Role::WarpBarrier(_) | Role::WarpAccess)),
        );
        Self {
            clock,
            global: Memory::of(roles, StateSpace::Global),
            shared: Memory::of(roles, StateSpace::Shared),
            has_copies: has(|role| matches!(role, Role::Access(Checked { is_async: true, .. }))),
            has_releases,
            has_handovers: has_releases && has_acquires,
            has_exchanges,
            has_orders: clock.low != 0 || has_exchanges || has_acquires,
            has_acquires,
        }
    }
}

/// Code that puts in `cell` the address of the write's stamp for the scaled `offset`, in the shadow at `base`. It uses `scratch`.
pub(super) fn cell(cell: &str, base: &str, offset: &str, scratch: &str) -> String {
    format!(
        "shr.u32 {scratch}, {offset}, {}; mad.wide.u32 {cell}, {scratch}, {GRANULE_SIZE}, {base};
and.b32 {scratch}, {offset}, {}; shl.b32 {scratch}, {scratch}, 1; mad.wide.u32 {cell}, {scratch}, 1, {cell};",
        GRANULE.ilog2(),
        GRANULE - 4
    )
}
