//! Arrays that carry their own shape, as Numba's and PyTorch's accessors do, and variables whose type changes.

use super::Value;
use crate::symbols::{DISCRIMINATOR, Kind, Thread, Type, Unavailable};

/// No array that has been made has a longer side, or more of them.
const LONGEST: u64 = 1 << 42;
const MAX_RANK: u64 = 32;

const NUMBAS: [&str; 7] = ["meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides"];

impl Value {
    /// Whether it is an array of Numba's that has been cleared.
    pub fn is_cleared(&self, thread: &dyn Thread) -> bool {
        self.shape() == NUMBAS && self.field("itemsize").is_some_and(|size| matches!(size.raw(thread), Ok((0, _))))
    }

    /// The signed numbers of a short array.
    fn numbers(&self, thread: &dyn Thread) -> Option<Result<Vec<u64>, Unavailable>> {
        let Kind::Array(_, length) = self.ty.kind else { return None };
        let widened = |(bits, width): (u128, u32)| ((bits as i128) << (128 - width) >> (128 - width)) as u64;
        let elements = (0..length.unwrap_or(0).min(MAX_RANK)).filter_map(|index| self.element(index));
        Some(elements.map(|element| element.raw(thread).map(widened)).collect())
    }

    /// For one of those arrays: its elements, with an index for each of its dimensions.
    pub(super) fn as_tensor(&self, thread: &dyn Thread) -> Option<Result<Self, Unavailable>> {
        let (names, counts_bytes) = match self.shape()[..] {
            _ if self.is_cleared(thread) => return Some(Err(Unavailable::Cleared)),
            ref all if all == NUMBAS => (["data", "shape", "strides"], true),
            ["data_", "sizes_", "strides_"] => (["data_", "sizes_", "strides_"], false),
            _ => return None,
        };
        let [data, sides, strides] = names.map(|name| self.field(name));
        let (first, sides, strides) = (data?.target(thread)?, sides?.numbers(thread)?, strides?.numbers(thread)?);
        let read = || {
            let (first, sides) = (first?, sides?);
            if sides.iter().any(|side| *side >= LONGEST) {
                return Err(Unavailable::NotAssigned);
            }
            let unit = if counts_bytes { 1 } else { first.ty.size };
            let strides = strides?.into_iter().map(|stride| stride.wrapping_mul(unit)).collect();
            let ty = sides.into_iter().rev().fold(first.ty, |inner, side| Type::array(inner, Some(side)));
            Ok(Self { strides, ..Self::new(ty, first.location) })
        };
        Some(read())
    }

    /// Whether its elements, if it has any, follow one another with no gap.
    pub fn is_contiguous(&self) -> bool {
        let inner = std::iter::successors(self.element(0), |outer| outer.element(0));
        self.strides.iter().zip(inner).all(|(stride, element)| *stride == element.ty.size)
    }

    /// For a variable that has several types in turn: what it is now. Any other stays as it is.
    pub fn settled(self, thread: &dyn Thread) -> Self {
        let present = || {
            let Kind::Record(members) = &self.ty.kind else { return None };
            let (tag, cases) = members.split_first().filter(|(tag, _)| tag.name.starts_with(DISCRIMINATOR))?;
            cases.get(self.member(tag).raw(thread).ok()?.0 as usize).map(|case| self.member(case))
        };
        present().unwrap_or(self)
    }
}
