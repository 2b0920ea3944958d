//! The steps that the routine goes through, as they are laid out in its table.
//!
//! A step works on a run's *scratch*, which is in the thread's state and holds the values that the run has saved and the tags that
//! have been worked out for them.

use super::Format;

/// The first bytes of the scratch are zeros, which stand for no value and no tag.
pub(super) const RESERVED: u32 = 8;
/// Where the parts of an [`Operand`] are in its word.
pub(super) const TAG_SHIFT: u32 = 14;
pub(super) const FORMAT_SHIFT: u32 = 28;
/// Where a step's `detail` has its [`Addressing`], above the size.
pub(super) const ADDRESSING_SHIFT: u32 = 8;
/// Keys below this are local addresses.
pub(super) const FIRST_FIXED_KEY: u32 = 1 << 24;
pub(super) const STEP_SIZE: u32 = 32;

/// What a step does. `a`, `b` and `c` are its operands, and all but `End` and `Store` give its result a tag.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    End,
    /// The earliest tag of the operands.
    Merge,
    /// The tag of `a` if `c` is not 0, and else that of `b`.
    Select,
    /// A new tag if the result is worse than all operands, and else that of the worst. `key` is the operation's origin.
    Compute,
    /// Gives the result the value, as an `f32`, and the tag of the worst operand.
    Worst,
    /// The same for `a` in all lanes.
    Spread,
    /// The tag of `a` in the lane that a shuffle of the mode `detail` reads, with the operands `b` and `c`.
    Shuffle,
    /// The tag that is kept for the `detail` bytes at `b` plus `key`.
    Load,
    /// Keeps the tag of `a` for such bytes, or reports it if they are not the thread's own. If there is a `c`, it must not be 0.
    Store,
}

/// How a load or a store gives its key.
#[derive(Clone, Copy)]
pub(super) enum Addressing {
    Fixed,
    Local,
    Generic,
    Outside,
}

/// A number and its tag, by their offsets in the scratch.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub value: u32,
    pub tag: u32,
    pub format: Format,
}

impl Operand {
    pub const NONE: Self = Self::tag(0);

    pub const fn tag(tag: u32) -> Self {
        Self { value: 0, tag, format: Format::F32 }
    }

    /// An integer of 32 bits.
    pub fn word(value: u32) -> Self {
        Self { value, ..Self::NONE }
    }

    fn encode(self) -> u32 {
        self.value | self.tag << TAG_SHIFT | (self.format as u32) << FORMAT_SHIFT
    }
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub kind: Kind,
    pub result: Operand,
    pub operands: [Operand; 3],
    pub key: u32,
    /// The number of its line, or 0 for the one that the routine is given.
    pub place: u32,
    pub detail: u32,
}

impl Step {
    /// It takes the first three of `operands`.
    pub fn new(kind: Kind, operands: &[Operand]) -> Self {
        let operands = std::array::from_fn(|index| operands.get(index).copied().unwrap_or(Operand::NONE));
        Self { kind, result: Operand::NONE, operands, key: 0, place: 0, detail: 0 }
    }

    /// A load or a store of `size` bytes.
    pub fn at(self, addressing: Addressing, key: u32, size: u32) -> Self {
        Self { key, detail: size | (addressing as u32) << ADDRESSING_SHIFT, ..self }
    }

    pub fn encode(&self) -> [u32; STEP_SIZE as usize / 4] {
        let [a, b, c] = self.operands.map(Operand::encode);
        [self.kind as u32, self.result.encode(), a, b, c, self.key, self.place, self.detail]
    }
}
