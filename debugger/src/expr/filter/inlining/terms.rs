//! What is known of the value of a PTX register, and the steps that give it a type.

use std::sync::Arc;

use cudap_ptx::{Statement, token};

use super::super::numbers::{TypedReg, encoded};
use super::super::{Lowered, Op, Reg};
use super::{Inliner, refuse};
use crate::expr::builtin::{DOUBLE, FLOAT, integer};
use crate::symbols::{Scalar, Type, TypeKind};
use crate::value::{Number, scalar_of};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Unsigned,
    Signed,
    Float,
    Predicate,
}

/// A type of PTX.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Kind {
    pub class: Class,
    /// In bytes.
    pub size: u64,
}

/// That a step has yielded true, or that it has not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Test {
    reg: Reg,
    wanted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Term {
    /// These bits, in every thread.
    Known(u64),
    /// The result of a step, in the form that filters give a number of this type.
    Number(Reg, Kind),
    Predicate(Test),
    /// An address in the frames of the inlined calls, which exist only here.
    Frame(u64),
    /// An address at this offset from the start of a variable that is known to be readable.
    Inside {
        object: Reg,
        size: u64,
        offset: u64,
    },
    /// The same with an offset that a step yields.
    Indexed {
        object: Reg,
        size: u64,
        offset: Reg,
    },
    /// Nothing is known. That is an error only once it matters.
    Unknown,
}

impl Kind {
    pub const ADDRESS: Self = Self::unsigned(8);

    pub const fn unsigned(size: u64) -> Self {
        Self { class: Class::Unsigned, size }
    }

    /// The type that a modifier such as `s32` names.
    pub fn named(word: &str) -> Option<Self> {
        let (class, size) = match word.split_at_checked(1)? {
            ("p", "red") => (Class::Predicate, 1),
            ("b" | "u", "8" | "16" | "32" | "64") => (Class::Unsigned, token::type_size(word)?),
            ("s", "8" | "16" | "32" | "64") => (Class::Signed, token::type_size(word)?),
            ("f", "32" | "64") => (Class::Float, token::type_size(word)?),
            _ => return None,
        };
        Some(Self { class, size })
    }

    pub fn of_sources(statement: &Statement) -> Option<Self> {
        Self::named(statement.modifiers().next_back()?)
    }

    /// That of a number, a pointer or a reference.
    pub fn of(ty: &Type) -> Option<Self> {
        let class = match scalar_of(ty) {
            Some(Scalar::Integer { signed: true, .. }) => Class::Signed,
            Some(Scalar::Integer { .. } | Scalar::Bool) => Class::Unsigned,
            Some(Scalar::Float) => Class::Float,
            None if matches!(ty.kind, TypeKind::Reference(_)) => Class::Unsigned,
            _ => return None,
        };
        matches!(ty.size, 1 | 2 | 4 | 8).then_some(Self { class, size: ty.size })
    }

    pub fn ty(self) -> Arc<Type> {
        match (self.class, self.size) {
            (Class::Float, 4) => FLOAT.clone(),
            (Class::Float, _) => DOUBLE.clone(),
            (class, size) => integer(size, class == Class::Signed),
        }
    }

    /// The number that these bits are.
    pub fn decode(self, bits: u64) -> Number {
        let ty = self.ty();
        Number::decode(scalar_of(&ty).expect("it is a number's type"), (bits.into(), ty.width()))
    }
}

impl Test {
    pub fn of(reg: Reg) -> Self {
        Self { reg, wanted: true }
    }

    pub fn not(self) -> Self {
        Self { wanted: !self.wanted, ..self }
    }
}

impl Term {
    pub fn literal(text: &str, kind: Kind) -> Self {
        let bits = match (text.split_at_checked(2), kind.size) {
            (Some(("0f" | "0F", digits)), 4) | (Some(("0d" | "0D", digits)), 8) => u64::from_str_radix(digits, 16).ok(),
            _ => token::integer(text).filter(|_| kind.class != Class::Float).map(i64::cast_unsigned),
        };
        bits.map_or(Self::Unknown, Self::Known)
    }
}

impl From<TypedReg> for Term {
    fn from(TypedReg { ty, reg }: TypedReg) -> Self {
        match Kind::of(&ty) {
            _ if scalar_of(&ty) == Some(Scalar::Bool) => Self::Predicate(Test::of(reg)),
            kind => kind.map_or(Self::Unknown, |kind| Self::Number(reg, kind)),
        }
    }
}

impl Inliner<'_, '_> {
    pub(super) fn test_result(&mut self, Test { reg, wanted }: Test) -> Reg {
        if wanted { reg } else { self.lowering.not(reg) }
    }

    /// The test that a predicate stands for, or else what it is in every thread.
    pub(super) fn test(&mut self, term: Term) -> Lowered<Result<Test, bool>> {
        Ok(match term {
            Term::Known(bits) => Err(bits & 1 == 1),
            Term::Predicate(test) => Ok(test),
            _ => {
                let bits = self.bits(term)?;
                Ok(Test::of(self.lowering.apply_fixed(Op::And, bits, 1)))
            }
        })
    }

    /// A step whose low bits are those of the register.
    pub(super) fn bits(&mut self, term: Term) -> Lowered<Reg> {
        Ok(match term {
            Term::Known(bits) => self.lowering.fixed(bits),
            Term::Number(reg, Kind { class: Class::Float, size }) => {
                // The steps that have computed a NaN need not give the bits that the function would.
                let is_number = self.lowering.apply(Op::FloatEqual, reg, reg);
                self.lowering.defer_unless(is_number);
                if size == 4 { self.lowering.apply(Op::ToSingleBits, reg, reg) } else { reg }
            }
            Term::Number(reg, _) | Term::Inside { object: reg, offset: 0, .. } => reg,
            Term::Predicate(test) => self.test_result(test),
            Term::Inside { object, offset, .. } => self.lowering.apply_fixed(Op::Add, object, offset),
            Term::Indexed { object, offset, .. } => self.lowering.apply(Op::Add, object, offset),
            Term::Frame(_) => return refuse("computes with the address of one of its own variables"),
            Term::Unknown => return refuse("uses a value that cannot be followed"),
        })
    }

    /// The register, read as a number of this type.
    pub(super) fn typed(&mut self, term: Term, kind: Kind) -> Lowered<TypedReg> {
        let ty = kind.ty();
        let reg = match term {
            Term::Number(reg, own) if own == kind => reg,
            Term::Known(bits) => self.lowering.fixed(encoded(kind.decode(bits))),
            _ => self.bits(term).and_then(|bits| self.lowering.decode(bits, &ty, ty.width()))?,
        };
        Ok(TypedReg { ty, reg })
    }

    /// `one` in the threads that pass `test`, and `other` in the rest.
    pub(super) fn select(&mut self, test: Test, one: Term, other: Term) -> Lowered<Term> {
        let kinds = [one, other].map(|term| if let Term::Number(_, kind) = term { Some(kind) } else { None });
        let kind = match (one, other, kinds) {
            _ if one == other => return Ok(one),
            (Term::Frame(_) | Term::Unknown, ..) | (_, Term::Frame(_) | Term::Unknown, _) => return Ok(Term::Unknown),
            (.., [Some(one), Some(other)]) if one == other => one,
            (.., [Some(kind), _] | [_, Some(kind)]) if kind.class == Class::Float => kind,
            _ => Kind::ADDRESS,
        };
        let (one, other) = (self.typed(one, kind)?.reg, self.typed(other, kind)?.reg);
        let (then, otherwise) = if test.wanted { (one, other) } else { (other, one) };
        Ok(Term::Number(self.lowering.choose(test.reg, then, otherwise), kind))
    }
}
