//! The minimum, the maximum and the sum of an array, and its NaNs and infinities.

use std::ops::Add;
use std::sync::Arc;

use super::{ArrayError, Number, NumericArray, Value};
use crate::symbols::{Narrow, Scalar, ThreadContext, Type};
use crate::task::Task;
use crate::text::{counted, grouped};

/// How many elements are decoded at once. They are summed in this many independent lanes, so that the loops vectorise.
const BLOCK: usize = 2048;
const LANES: usize = 8;

const SIGNED: Scalar = Scalar::Integer { signed: true, character: false };

/// What is computed from all elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reduction {
    Min,
    Max,
    Sum,
    IsNan,
    IsInf,
    IsFinite,
}

impl Reduction {
    /// Whether it asks for the class of a number, which one element has too.
    pub fn is_test(self) -> bool {
        matches!(self, Self::IsNan | Self::IsInf | Self::IsFinite)
    }
}

/// The type that elements are widened to.
trait Wide: Copy + PartialOrd + Default + Add<Output = Self> {
    fn number(self) -> Number;
}

impl Wide for f64 {
    fn number(self) -> Number {
        Number::Float(self)
    }
}

impl Wide for i64 {
    fn number(self) -> Number {
        Number::Signed(self.into())
    }
}

impl Wide for i128 {
    fn number(self) -> Number {
        Number::Signed(self)
    }
}

/// What has been found in the elements so far.
struct Totals {
    reduction: Reduction,
    seen: u64,
    sum: Number,
    /// The extreme number, and its first position.
    best: Option<(Number, u64)>,
    /// How many are NaN, or are what the reduction looks for, and the position of the first.
    special: (u64, Option<u64>),
}

fn fold<T: Wide>(block: &[T], start: T, step: impl Fn(T, T) -> T) -> T {
    let ((groups, rest), mut lanes) = (block.as_chunks::<LANES>(), [start; LANES]);
    for group in groups {
        lanes = std::array::from_fn(|lane| step(lanes[lane], group[lane]));
    }
    lanes.iter().chain(rest).fold(start, |all, one| step(all, *one))
}

impl Totals {
    fn count<T: Wide>(&mut self, block: &[T], is_special: impl Fn(f64) -> bool) {
        let is_special = |number: &T| matches!(number.number(), Number::Float(number) if is_special(number));
        let count = block.iter().map(|number| u64::from(is_special(number))).sum::<u64>();
        let first = || (count > 0).then(|| block.iter().position(is_special))?.map(|index| self.seen + index as u64);
        self.special = (self.special.0 + count, self.special.1.or_else(first));
    }

    fn keep_best<T: Wide>(&mut self, block: &[T], is_better: impl Fn(T, T) -> bool, order: std::cmp::Ordering) {
        let Some(start) = block.iter().find(|number| number.partial_cmp(number).is_some()) else { return };
        let best = fold(block, *start, |best, other| if is_better(other, best) { other } else { best });
        if self.best.is_none_or(|(known, _)| best.number().compare(known) == Some(order)) {
            let index = block.iter().position(|number| *number == best).expect("it is one of them");
            self.best = Some((best.number(), self.seen + index as u64));
        }
    }

    fn add<T: Wide>(&mut self, block: &[T]) {
        match self.reduction {
            Reduction::Min => self.keep_best(block, |one, other| one < other, std::cmp::Ordering::Less),
            Reduction::Max => self.keep_best(block, |one, other| one > other, std::cmp::Ordering::Greater),
            Reduction::Sum => {
                self.sum = match fold(block, T::default(), T::add).number() {
                    Number::Float(more) => Number::Float(self.sum.float() + more),
                    more => Number::Signed(self.sum.integer() + more.integer()),
                }
            }
            Reduction::IsNan | Reduction::IsInf | Reduction::IsFinite => {}
        }
        match self.reduction {
            Reduction::IsInf => self.count(block, f64::is_infinite),
            Reduction::IsFinite => self.count(block, |number| !number.is_finite()),
            _ => self.count(block, f64::is_nan),
        }
        self.seen += block.len() as u64;
    }

    fn add_bytes<T: Wide, const SIZE: usize>(&mut self, bytes: &[u8], decode: impl Fn([u8; SIZE]) -> T) {
        let mut block = [T::default(); BLOCK];
        for part in bytes.as_chunks::<SIZE>().0.chunks(BLOCK) {
            block.iter_mut().zip(part).for_each(|(number, bytes)| *number = decode(*bytes));
            self.add(&block[..part.len()]);
        }
    }
}

impl NumericArray {
    fn totals(&self, reduction: Reduction, thread: &dyn ThreadContext, task: &dyn Task) -> Result<Totals, ArrayError> {
        let mut totals = Totals { reduction, seen: 0, sum: Number::Signed(0), best: None, special: (0, None) };
        let (scalar, size) = (self.scalar, self.element.size);
        let decode = |bits: u128| Number::decode(scalar, (bits, self.element.width()));
        let is_signed = matches!(scalar, Scalar::Integer { signed: true, .. });
        let table = (size == 1 && matches!(scalar, Scalar::Narrow(_)))
            .then(|| std::array::from_fn::<_, 256, _>(|bits| decode(bits as u128).float()));
        self.read(thread, &mut |bytes| {
            task.progress("Reading an array", totals.seen, self.count())?;
            match (scalar, size) {
                _ if let Some(table) = &table => totals.add_bytes(bytes, |[bits]| table[usize::from(bits)]),
                (Scalar::Float, 4) => totals.add_bytes(bytes, |it| f64::from(f32::from_le_bytes(it))),
                (Scalar::Float, _) => totals.add_bytes(bytes, f64::from_le_bytes),
                (Scalar::Extended, _) => totals.add_bytes(bytes, |it| decode(u128::from_le_bytes(it)).float()),
                (Scalar::Narrow(Narrow::Half), _) => {
                    totals.add_bytes(bytes, |it| half::f16::from_le_bytes(it).to_f64_const())
                }
                (Scalar::Narrow(_), _) => {
                    totals.add_bytes(bytes, |it| f64::from(f32::from_bits(u32::from(u16::from_le_bytes(it)) << 16)))
                }
                (_, 1) if is_signed => totals.add_bytes(bytes, |it| i64::from(i8::from_le_bytes(it))),
                (_, 1) => totals.add_bytes(bytes, |it| i64::from(u8::from_le_bytes(it))),
                (_, 2) if is_signed => totals.add_bytes(bytes, |it| i64::from(i16::from_le_bytes(it))),
                (_, 2) => totals.add_bytes(bytes, |it| i64::from(u16::from_le_bytes(it))),
                (_, 4) if is_signed => totals.add_bytes(bytes, |it| i64::from(i32::from_le_bytes(it))),
                (_, 4) => totals.add_bytes(bytes, |it| i64::from(u32::from_le_bytes(it))),
                (_, 8) if is_signed => totals.add_bytes(bytes, |it| i128::from(i64::from_le_bytes(it))),
                (_, 8) => totals.add_bytes(bytes, |it| i128::from(u64::from_le_bytes(it))),
                _ => return Err(ArrayError::NotNumbers(self.element.name.clone())),
            }
            Ok(())
        })?;
        Ok(totals)
    }

    pub(crate) fn result_type(&self, reduction: Reduction) -> Arc<Type> {
        match (reduction, self.scalar) {
            (Reduction::Min | Reduction::Max, _) => self.element.clone(),
            (Reduction::Sum, Scalar::Bool | Scalar::Integer { .. }) => Type::scalar("long", 8, SIGNED),
            (Reduction::Sum, _) => Type::scalar("double", 8, Scalar::Float),
            _ => Type::scalar("bool", 1, Scalar::Bool),
        }
    }

    /// The result, with a remark that says where it was found. An integer sum is exact, and any other is a `double`.
    pub(crate) fn reduce(
        &self,
        reduction: Reduction,
        thread: &dyn ThreadContext,
        task: &dyn Task,
    ) -> Result<Value, ArrayError> {
        let Totals { sum, best, special: (count, first), .. } = self.totals(reduction, thread, task)?;
        let first = first.map(|position| self.at(position));
        let nans = first.as_ref().map(|(_, at)| format!("{}, the first at {at}", counted(count, "NaN")));
        let (value, remark) = match (reduction, best, first) {
            (Reduction::Min | Reduction::Max, Some((_, position)), _) => {
                let (value, at) = self.at(position);
                (value, Some(nans.map_or(format!("at {at}"), |nans| format!("at {at}, without {nans}"))))
            }
            (Reduction::Min | Reduction::Max, None, first) => {
                (first.ok_or(ArrayError::Empty)?.0, Some("in all elements".into()))
            }
            (Reduction::Sum, ..) => {
                let is_wide = matches!(sum, Number::Signed(sum) if i64::try_from(sum).is_err());
                let ty = if is_wide { Type::scalar("__int128", 16, SIGNED) } else { self.result_type(reduction) };
                (Value::number(ty, sum), nans.map(|nans| format!("from {nans}")))
            }
            (_, _, first) => {
                let holds = first.is_some() != (reduction == Reduction::IsFinite);
                let remark = first
                    .map(|(_, at)| format!("for {} of {}, the first at {at}", grouped(count), grouped(self.count())));
                (Value::known(self.result_type(reduction), holds.into()), remark)
            }
        };
        Ok(Value { remark: remark.map(Into::into), ..value })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbols::{Location, NullThread};
    use crate::task::Cancelled;

    struct CancelsOnceBegun;

    impl Task for CancelsOnceBegun {
        fn progress(&self, _: &str, done: u64, _: u64) -> Result<(), Cancelled> {
            if done == 0 { Ok(()) } else { Err(Cancelled) }
        }
    }

    #[test]
    fn a_long_reduction_can_be_cancelled() {
        let array = Value::new(Type::array(Type::scalar("long", 8, SIGNED), Some(1 << 34)), Location::memory(8));
        let sum = NumericArray::of(&array, &NullThread).unwrap().reduce(Reduction::Sum, &NullThread, &CancelsOnceBegun);
        assert_eq!(sum.err(), Some(Cancelled.into()));
    }
}
