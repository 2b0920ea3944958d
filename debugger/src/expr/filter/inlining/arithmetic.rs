//! The instructions of an inlined function that compute a register from others.

use cudap_ptx::Statement;

use super::super::numbers::TypedReg;
use super::super::{Lowered, Op};
use super::Inliner;
use super::terms::{Class, Kind, Term, Test};
use crate::expr::operators::{self, TypedNumber};
use crate::symbols::NullThread;

/// The C operator for an operation, or for a comparison that is false with a NaN.
fn operator(name: &str) -> Option<&'static str> {
    #[rustfmt::skip]
    const ALL: [(&str, &str); 19] = [
        ("add", "+"), ("sub", "-"), ("mul", "*"), ("div", "/"), ("rem", "%"), ("and", "&"), ("or", "|"), ("xor", "^"),
        ("shl", "<<"), ("shr", ">>"), ("eq", "=="), ("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="),
        ("lo", "<"), ("ls", "<="), ("hi", ">"), ("hs", ">="),
    ];
    ALL.iter().find(|(own, _)| *own == name).map(|(_, operator)| *operator)
}

impl Inliner<'_, '_> {
    /// An address and a number of bytes.
    pub(super) fn plus(&mut self, address: Term, bytes: u64) -> Lowered<Term> {
        match address {
            _ if bytes == 0 => Ok(address),
            Term::Frame(address) => Ok(Term::Frame(address.wrapping_add(bytes))),
            Term::Inside { object, size, offset } => {
                Ok(Term::Inside { object, size, offset: offset.wrapping_add(bytes) })
            }
            _ => self.binary("+", Kind::ADDRESS, address, Term::Known(bytes)),
        }
    }

    fn binary(&mut self, operator: &str, kind: Kind, one: Term, other: Term) -> Lowered<Term> {
        let second = if matches!(operator, "<<" | ">>") { Kind::unsigned(4) } else { kind };
        let is_address = |term| matches!(term, Term::Frame(_) | Term::Inside { .. });
        match (one, other) {
            (Term::Unknown, _) | (_, Term::Unknown) => return Ok(Term::Unknown),
            (_, Term::Known(bytes)) if is_address(one) && operator == "+" => return self.plus(one, bytes),
            (
                Term::Inside { object, size, .. } | Term::Indexed { object, size, .. },
                Term::Known(_) | Term::Number(..),
            ) if operator == "+" && size > 0 => {
                let (address, bytes) = (self.bits(one)?, self.bits(other)?);
                let address = self.lowering.apply(Op::Add, address, bytes);
                return Ok(Term::Indexed { object, size, offset: self.lowering.apply(Op::Subtract, address, object) });
            }
            (_, Term::Known(0)) if is_address(one) && operator == "==" => return Ok(Term::Known(0)),
            (Term::Known(one), Term::Known(other)) => {
                let known = |kind: Kind, bits| TypedNumber::new(kind.ty(), kind.decode(bits));
                let result = operators::binary(operator, known(kind, one), known(second, other));
                if let Some((bits, _)) = result.ok().and_then(|it| it.into_value().raw(&NullThread).ok()) {
                    return Ok(Term::Known(bits as u64));
                }
            }
            _ => {}
        }
        let (one, other) = (self.typed(one, kind)?, self.typed(other, second)?);
        Ok(self.lowering.binary(operator, &one, &other)?.into())
    }

    fn not(&mut self, predicate: Term) -> Lowered<Term> {
        Ok(self.test(predicate)?.map_or_else(|holds| Term::Known((!holds).into()), |test| Term::Predicate(test.not())))
    }

    fn logic(&mut self, op: Op, one: Term, other: Term) -> Lowered<Term> {
        let mut truth = |term| {
            let test = self.test(term)?;
            Ok(test.map(|test| self.test_result(test)).unwrap_or_else(|holds| self.lowering.fixed(holds.into())))
        };
        let (one, other) = (truth(one)?, truth(other)?);
        Ok(Term::Predicate(Test::of(self.lowering.apply(op, one, other))))
    }

    fn compare(&mut self, name: &str, kind: Kind, one: Term, other: Term) -> Lowered<Term> {
        let opposite = match name {
            "ne" if kind.class == Class::Float => {
                let (below, above) = (self.binary("<", kind, one, other)?, self.binary(">", kind, one, other)?);
                return self.logic(Op::Or, below, above);
            }
            "num" => {
                let (first, second) = (self.binary("==", kind, one, one)?, self.binary("==", kind, other, other)?);
                return self.logic(Op::And, first, second);
            }
            "ne" | "neu" => "eq",
            "equ" => "ne",
            "ltu" => "ge",
            "leu" => "gt",
            "gtu" => "le",
            "geu" => "lt",
            "nan" => "num",
            _ => return operator(name).map_or(Ok(Term::Unknown), |operator| self.binary(operator, kind, one, other)),
        };
        self.compare(opposite, kind, one, other).and_then(|holds| self.not(holds))
    }

    fn convert(&mut self, term: Term, from: Kind, to: Kind) -> Lowered<Term> {
        if let (Term::Known(bits), false) = (term, from.class == Class::Float || to.class == Class::Float) {
            return Ok(Term::Known(to.decode(from.decode(bits).integer() as u64).integer() as u64));
        }
        self.typed(term, from).and_then(|number| self.lowering.convert(&number, &to.ty())).map(Term::from)
    }

    fn built_in(&mut self, name: &str, kind: Kind, sources: &[Term]) -> Lowered<Term> {
        let numbers = sources.iter().map(|term| self.typed(*term, kind)).collect::<Lowered<Vec<_>>>()?;
        let result = match (name, &numbers[..]) {
            ("neg", [only]) => self.lowering.sign("-", only.clone())?,
            ("not", [only]) => self.lowering.sign("~", only.clone())?,
            // Of two zeros, the negative one is the smaller.
            ("min" | "max", [one, other]) if kind.class == Class::Float => {
                let TypedReg { ty, reg } = self.lowering.call(name, &numbers)?;
                let are_equal = self.lowering.apply(Op::FloatEqual, one.reg, other.reg);
                let either = self.lowering.apply(if name == "min" { Op::Or } else { Op::And }, one.reg, other.reg);
                TypedReg { ty, reg: self.lowering.choose(are_equal, either, reg) }
            }
            _ => self.lowering.call(name, &numbers)?,
        };
        Ok(result.into())
    }

    /// The result of an instruction whose sources are of type `kind`. None if it is not one that a filter can compute
    /// to the bit.
    pub(super) fn compute(&mut self, at: &Statement, kind: Kind, sources: &[Term]) -> Option<Lowered<Term>> {
        let mut modifiers: Vec<_> = at.modifiers().collect();
        modifiers.pop();
        let (name, is_predicate) = (at.operation(), kind.class == Class::Predicate);
        Some(match (name, &modifiers[..], sources) {
            _ if at.operands.iter().any(|operand| operand.starts_with(['{', '!'])) => return None,
            // A variable's symbol already stands for its generic address.
            ("mov", [], [source]) | ("cvta", [.., "global"], [source]) => Ok(*source),
            ("cvta", [_], [source @ (Term::Frame(_) | Term::Inside { .. } | Term::Indexed { .. } | Term::Unknown)]) => {
                Ok(*source)
            }
            ("not", [], [source]) if is_predicate => self.not(*source),
            ("and", [], [one, other]) if is_predicate => self.logic(Op::And, *one, *other),
            ("or", [], [one, other]) if is_predicate => self.logic(Op::Or, *one, *other),
            ("xor", [], [one, other]) if is_predicate => self.logic(Op::Xor, *one, *other),
            ("setp", [comparison], [one, other]) => self.compare(comparison, kind, *one, *other),
            ("selp", [], [one, other, predicate]) => self.test(*predicate).and_then(|test| match test {
                Ok(test) => self.select(test, *one, *other),
                Err(holds) => Ok(if holds { *one } else { *other }),
            }),
            ("cvt", [rounding @ .., to], [source]) => {
                let to = Kind::named(to)?;
                let is_as_in_c = match rounding {
                    [] => (kind.class == Class::Float) == (to.class == Class::Float),
                    ["rn"] => to.class == Class::Float,
                    ["rzi"] => to.class != Class::Float,
                    _ => false,
                };
                is_as_in_c.then(|| self.convert(*source, kind, to))?
            }
            ("mul", ["wide"], [one, other]) => {
                let wide = Kind { size: 2 * kind.size, ..kind };
                let [one, other] = [one, other].map(|term| self.convert(*term, kind, wide));
                one.and_then(|one| self.binary("*", wide, one, other?))
            }
            ("mad", ["lo"], [one, other, addend]) => {
                self.binary("*", kind, *one, *other).and_then(|product| self.binary("+", kind, product, *addend))
            }
            ("neg" | "not" | "abs" | "min" | "max", [], _) | ("sqrt", ["rn"], _) => self.built_in(name, kind, sources),
            (_, [] | ["rn" | "lo"], [one, other]) => self.binary(operator(name)?, kind, *one, *other),
            _ => return None,
        })
    }
}
