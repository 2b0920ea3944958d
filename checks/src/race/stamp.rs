//! What shadow memory keeps of an access, and which pairs of accesses may be concurrent.
//!
//! A stamp has 64 bits. Its upper half is the thread's serial number, and a bit for each byte of the word that it touched.
//! Its lower half is the thread's clock, the number of its line, a tag and the [`Kind`]. A write's tag is a hash of its
//! value, and that of a word's second reader is how far it is from the first.

pub(super) const SERIAL_SHIFT: u32 = 4;
pub(super) const CLOCK_SHIFT: u32 = 18;
pub(super) const CLOCK_BITS: u32 = 32 - CLOCK_SHIFT;
pub(super) const PLACE_SHIFT: u32 = 8;
pub(super) const MAX_PLACE: u32 = (1 << (CLOCK_SHIFT - PLACE_SHIFT)) - 1;
pub(super) const TAG_SHIFT: u32 = 3;
pub(super) const TAG_BITS: u32 = PLACE_SHIFT - TAG_SHIFT;
pub(super) const KIND_MASK: u32 = (1 << TAG_SHIFT) - 1;
/// What hashes multiply by: 2 to the 32 over the golden ratio.
pub(super) const HASH: u32 = 0x9e37_79b1;
/// The clock of an asynchronous write that has not been waited for. Nothing is ordered after it.
pub(super) const IN_FLIGHT: u32 = (1 << CLOCK_BITS) - 1;

/// How far apart two threads are. It is 0 for an access that is ordered by a barrier, or is of another launch.
pub(super) const IN_WARP: u32 = 1;
pub(super) const IN_BLOCK: u32 = 2;
pub(super) const IN_GRID: u32 = 3;

/// How an access takes part in synchronisation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Plain,
    /// Data that bypasses the first cache.
    Volatile,
    /// A volatile read that is tested, a volatile write just after a fence, or the read that starts a compare-and-swap loop.
    Flag,
    BlockAtomic,
    DeviceAtomic,
    /// Data under a lock, by the widest fence since the lock was taken.
    LockedWithoutFence,
    LockedForBlock,
    LockedForDevice,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::Plain,
        Self::Volatile,
        Self::Flag,
        Self::BlockAtomic,
        Self::DeviceAtomic,
        Self::LockedWithoutFence,
        Self::LockedForBlock,
        Self::LockedForDevice,
    ];

    pub fn of(bits: u64) -> Self {
        Self::ALL[(bits as u32 & KIND_MASK) as usize]
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::BlockAtomic | Self::DeviceAtomic)
    }

    fn is_strong(self, crosses_blocks: bool) -> bool {
        matches!(self, Self::Flag | Self::DeviceAtomic) || self == Self::BlockAtomic && !crosses_blocks
    }

    /// Whether a write of this kind needs no order with another access.
    fn allows(self, other: Self, other_writes: bool, crosses_blocks: bool) -> bool {
        match (self.is_strong(crosses_blocks), other.is_strong(crosses_blocks)) {
            (true, true) => true,
            _ if other_writes => false,
            (true, false) => other == Self::Volatile,
            (false, true) => self == Self::Volatile || self >= Self::LockedWithoutFence && other == Self::Flag,
            (false, false) => false,
        }
    }
}

/// [`Kind::allows`] as a bit for each pair, at 8 times the write's kind plus the other's.
pub(super) fn allowed_pairs(other_writes: bool, crosses_blocks: bool) -> u64 {
    let pairs = Kind::ALL.into_iter().flat_map(|write| Kind::ALL.map(|other| (write, other)));
    pairs
        .zip(0..)
        .map(|((write, other), bit)| u64::from(write.allows(other, other_writes, crosses_blocks)) << bit)
        .sum()
}
