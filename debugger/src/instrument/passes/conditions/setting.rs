//! A filter as the bytes of a probe's part of the control block.

use std::sync::Arc;

use super::layout::{
    CODE_SIZE, COMPILED, IN_USE_AT, INPUTS_AT, INTERPRETED, LITERALS_AT, MAX_INPUTS, MAX_LITERALS, SLOTS, USED_INPUTS,
};
use crate::expr::filter::{BuiltinDim3, Filter, FilterStep, Op, Reg};

/// What the interpreter can do.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Code {
    End,
    Constant,
    Input,
    Coordinate(Option<(BuiltinDim3, u8)>),
    Apply(Op),
}

/// All of that, by number.
pub(super) fn codes() -> Vec<Code> {
    use Op::*;
    let triples = [BuiltinDim3::ThreadIdx, BuiltinDim3::BlockIdx, BuiltinDim3::BlockDim, BuiltinDim3::GridDim];
    let axes = triples.into_iter().flat_map(|triple| (0..3).map(move |axis| Code::Coordinate(Some((triple, axis)))));
    let plain = [
        Add,
        Subtract,
        Multiply,
        And,
        Or,
        Xor,
        ShiftLeft,
        Equal,
        FloatAdd,
        FloatSubtract,
        FloatMultiply,
        FloatDivide,
        FloatRoot,
        FloatEqual,
        FloatLess,
        Truncate,
        ToSingleBits,
        FromSingleBits,
        FromHalfBits,
        Defer,
    ];
    let by_sign = [false, true].into_iter().flat_map(|signed| {
        let [double, single] = [false, true].map(|single| FromInteger { signed, single });
        [
            Divide { signed },
            Remainder { signed },
            ShiftRight { signed },
            Extend { signed },
            Less { signed },
            double,
            single,
        ]
    });
    let ops = plain.into_iter().chain(by_sign).chain([1, 2, 4, 8].map(|size| Load { size, trusted: false }));
    [Code::End, Code::Constant, Code::Input, Code::Coordinate(None)]
        .into_iter()
        .chain(axes)
        .chain(ops.map(Code::Apply))
        .collect()
}

/// The bytes that make one probe apply a filter. The default lets every warp through.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting(pub(super) Vec<u8>);

impl Default for Setting {
    fn default() -> Self {
        Self(vec![0; LITERALS_AT as usize])
    }
}

impl Setting {
    /// That for a breakpoint at which every warp is to stop.
    pub(crate) fn unfiltered() -> Self {
        let mut setting = Self::default();
        setting.0[IN_USE_AT as usize] = 1;
        setting
    }

    /// Whether the probe may keep a warp from its stop.
    pub(super) fn filters(&self) -> bool {
        !self.0.starts_with(&[0; 4])
    }

    /// Whether the probe runs code that was compiled for the filter.
    pub fn is_compiled(&self) -> bool {
        self.0.starts_with(&COMPILED.to_le_bytes())
    }

    pub(super) fn compiled(filter: &Filter) -> Option<Self> {
        let words = [COMPILED.into(), 0].into_iter().chain(filter.literals.iter().copied());
        (filter.literals.len() <= MAX_LITERALS).then(|| Self(words.flat_map(u64::to_le_bytes).collect()))
    }

    pub(super) fn interpreted(filter: &Filter, inputs: &[Arc<str>]) -> Option<Self> {
        let mut last_use: Vec<_> = (0..filter.steps.len()).collect();
        for (index, step) in filter.steps.iter().enumerate() {
            if let FilterStep::Apply(_, one, other) = step {
                (last_use[one.0], last_use[other.0]) = (index, index);
            }
        }
        let (codes, mut body) = (codes(), Vec::new());
        let mut emit = |code: Code, offsets: [u8; 3], number: u64| {
            body.push(codes.iter().position(|known| *known == code).expect("every code is listed") as u8);
            body.extend(offsets.into_iter().chain([0; 4]).chain(number.to_le_bytes()));
        };
        let (mut places, mut used) = ([8 * USED_INPUTS as u8; MAX_INPUTS], 0);
        let (mut busy_until, mut slots) = ([0; SLOTS], Vec::<u8>::new());
        for (index, step) in filter.steps.iter().enumerate() {
            let (code, operands, number) = match *step {
                FilterStep::Fixed(bits) => (Code::Constant, None, bits),
                FilterStep::Literal(index) => (Code::Constant, None, filter.literals[index]),
                FilterStep::Coordinate(axis) => (Code::Coordinate(axis), None, 0),
                FilterStep::Input(ref code) => {
                    let place = Some(8 * used as u8).filter(|_| used < USED_INPUTS)?;
                    (places[inputs.iter().position(|input| input == code)?], used) = (place, used + 1);
                    (Code::Input, None, place.into())
                }
                // The code may be changed under a warp that is in the middle of it, so no address can be trusted.
                FilterStep::Apply(Op::Load { size, .. }, one, other) => {
                    (Code::Apply(Op::Load { size, trusted: false }), Some([one, other]), 0)
                }
                FilterStep::Apply(op, one, other) => (Code::Apply(op), Some([one, other]), 0),
                FilterStep::HitNumber | FilterStep::Record(_) => return None,
            };
            let slot = busy_until.iter().position(|until| *until <= index)?;
            busy_until[slot] = last_use[index];
            let [one, other] = operands.map_or([0; 2], |both| both.map(|Reg(step)| slots[step]));
            slots.push(8 * slot as u8);
            emit(code, [8 * slot as u8, one, other], number);
        }
        emit(Code::End, [0, *slots.last()?, 0], 0);
        let mut head = INTERPRETED.to_le_bytes().to_vec();
        head.resize(INPUTS_AT as usize, 0);
        (body.len() <= CODE_SIZE).then(|| Self([head, places.into(), body].concat()))
    }
}
