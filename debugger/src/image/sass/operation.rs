//! The bit fields of one instruction: its opcode, predicates and register operands.
//!
//! The low nine bits are the opcode. In an arithmetic opcode, bit 7 selects the uniform registers.

use super::bits;
use crate::ids::Register;

/// A predicate operand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Predicate {
    /// `None` for `PT`, which is always true.
    pub register: Option<Register>,
    /// Whether it is negated.
    pub inverted: bool,
}

/// How an instruction waits for other lanes of its warp.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WarpSync {
    /// It waits for the lanes that took another branch (`BSYNC`).
    Rejoin,
    /// It waits for the lanes of this mask.
    Lanes(u32),
    /// It waits for the lanes of the mask in this register.
    LanesIn(Register),
}

/// An encoded instruction, from which its effects on registers and memory are decoded.
#[derive(Debug, Clone, Copy)]
pub struct Operation {
    word: u128,
    pub(super) arch: u32,
}

impl Operation {
    pub(in crate::image) fn new(word: u128, arch: u32) -> Self {
        Self { word, arch }
    }

    pub(super) fn field(self, first: u32, count: u32) -> u32 {
        bits(self.word, first, count) as u32
    }

    pub(super) fn signed(self, first: u32, count: u32) -> i32 {
        (self.field(first, count) << (32 - count)) as i32 >> (32 - count)
    }

    pub(super) fn flag(self, bit: u32) -> bool {
        self.field(bit, 1) == 1
    }

    /// Whether it is an `FADD`.
    pub(crate) fn is_float_sum(self) -> bool {
        self.field(0, 9) == 0x021
    }

    /// If it is an `FFMA`: the register that it adds, or 255 if it adds none.
    pub(crate) fn fused_addend(self) -> Option<u32> {
        let is_register = matches!(self.field(9, 3), 1 | 4 | 5 | 6);
        (self.field(0, 9) == 0x023).then(|| if is_register { self.field(64, 8) } else { 255 })
    }

    pub(super) fn is_uniform(self) -> bool {
        matches!(self.field(0, 9), 0x080..=0x0ff) || self.field(0, 12) == 0x7ac
    }

    /// The opcode, with each uniform opcode mapped to its non-uniform equivalent.
    pub(super) fn opcode(self) -> u32 {
        match self.field(0, 9) {
            own @ (0x086 | 0x0b9 | 0x0ca) => own,
            uniform @ 0x080..=0x0ff => uniform - 0x080,
            own => own,
        }
    }

    /// The register whose number starts at bit `first`. `None` for the zero register.
    pub(super) fn register(self, first: u32, uniform: bool) -> Option<Register> {
        let width = if uniform && self.arch < 100 { 6 } else { 8 };
        let number = Some(self.field(first, width)).filter(|number| *number != (1 << width) - 1)?;
        Some(if uniform { Register::Uniform(number) } else { Register::General(number) })
    }

    pub(super) fn predicate(self, first: u32, uniform: bool) -> Predicate {
        let bank = if uniform { Register::UniformPredicate } else { Register::Predicate };
        Predicate {
            register: Some(self.field(first, 3)).filter(|number| *number != 7).map(bank),
            inverted: self.flag(first + 3),
        }
    }

    /// Its guard predicate.
    pub fn guard(self) -> Predicate {
        self.predicate(12, self.is_uniform() && !matches!(self.opcode(), 0x086 | 0x0ca))
    }

    /// For a branch: its second predicate. `None` if the branch depends on the rest of the warp.
    pub(crate) fn branch_condition(self) -> Option<Predicate> {
        (self.field(0, 12) == 0x947 && self.field(32, 2) == 0).then(|| self.predicate(87, false))
    }

    /// How it waits for other lanes, if it does.
    pub(crate) fn rendezvous(self) -> Option<WarpSync> {
        match self.field(0, 12) {
            0x941 => Some(WarpSync::Rejoin),
            0x948 if self.arch >= 90 => Some(WarpSync::Lanes(u32::MAX)),
            0x948 => Some(WarpSync::Lanes(self.field(32, 32))),
            0x348 => self.register(24, false).map(WarpSync::LanesIn),
            _ => None,
        }
    }
}
