//! Lowers arithmetic, with the same types and rounding as `operators`.

use std::sync::Arc;

use super::{Lowered, Lowering, Op, Reg, unsupported};
use crate::expr::builtin::{BOOL, FLOAT, integer};
use crate::expr::functions::{self, working_type};
use crate::expr::operators::{self, common, is_half, promoted};
use crate::expr::syntax::{Node, NodeKind};
use crate::symbols::{Narrow, Scalar, Type, TypeKind};
use crate::value::{Number, scalar_of};

const SIGN: u64 = 1 << 63;

/// A scalar value in a register, with its C++ type.
#[derive(Clone)]
pub(super) struct TypedReg {
    pub ty: Arc<Type>,
    pub reg: Reg,
}

/// A number as the result of a step.
pub(super) fn encoded(number: Number) -> u64 {
    match number {
        Number::Float(number) => number.to_bits(),
        whole => whole.integer() as u64,
    }
}

fn is_float(ty: &Type) -> bool {
    matches!(scalar_of(ty), Some(Scalar::Float | Scalar::Narrow(_)))
}

fn is_signed(ty: &Type) -> bool {
    matches!(scalar_of(ty), Some(Scalar::Integer { signed: true, .. }))
}

impl TypedReg {
    pub fn is_integer(&self) -> bool {
        !is_float(&self.ty) && self.target().is_none()
    }

    fn target(&self) -> Option<&Arc<Type>> {
        if let TypeKind::Pointer(target) = &self.ty.kind { Some(target.ty()) } else { None }
    }

    fn truth(reg: Reg) -> Self {
        Self { ty: BOOL.clone(), reg }
    }
}

impl Lowering<'_> {
    fn unary(&mut self, op: Op, operand: Reg) -> Reg {
        self.apply(op, operand, operand)
    }

    /// Decodes the low `width` bits of `raw` as a value of type `ty`.
    pub(super) fn decode(&mut self, raw: Reg, ty: &Type, width: u32) -> Lowered<Reg> {
        Ok(match scalar_of(ty) {
            _ if width == 64 => raw,
            Some(Scalar::Float) => self.unary(Op::FromSingleBits, raw),
            Some(Scalar::Narrow(Narrow::Half)) => self.unary(Op::FromHalfBits, raw),
            Some(Scalar::Narrow(Narrow::BFloat16)) => {
                let single = self.apply_fixed(Op::ShiftLeft, raw, 16);
                self.unary(Op::FromSingleBits, single)
            }
            Some(Scalar::Narrow(_)) => return unsupported(&format!("the type `{}`", ty.name)),
            scalar => {
                let reg = self.apply_fixed(Op::Extend { signed: is_signed(ty) }, raw, width.into());
                if scalar == Some(Scalar::Bool) { self.truth(&TypedReg { ty: integer(8, false), reg }) } else { reg }
            }
        })
    }

    pub(super) fn truth(&mut self, number: &TypedReg) -> Reg {
        if scalar_of(&number.ty) == Some(Scalar::Bool) {
            return number.reg;
        }
        let is_zero = self.apply_fixed(if is_float(&number.ty) { Op::FloatEqual } else { Op::Equal }, number.reg, 0);
        self.not(is_zero)
    }

    /// Truncates or rounds a 64-bit result to its type.
    fn fit(&mut self, ty: Arc<Type>, reg: Reg) -> Lowered<TypedReg> {
        let raw = if is_float(&ty) && ty.size == 4 { self.unary(Op::ToSingleBits, reg) } else { reg };
        Ok(TypedReg { reg: self.decode(raw, &ty, ty.width())?, ty })
    }

    pub(super) fn convert(&mut self, number: &TypedReg, ty: &Arc<Type>) -> Lowered<TypedReg> {
        let (from, to) = (scalar_of(&number.ty), scalar_of(ty));
        let reg = match to {
            _ if (from, number.ty.size) == (to, ty.size) => number.reg,
            None | Some(Scalar::Narrow(_) | Scalar::Extended) => {
                return unsupported(&format!("a conversion to `{}`", ty.name));
            }
            _ if ty.size > 8 => return unsupported("integers of 128 bits"),
            Some(Scalar::Bool) => self.truth(number),
            Some(Scalar::Float) if is_float(&number.ty) => return self.fit(ty.clone(), number.reg),
            Some(Scalar::Float) => {
                let raw =
                    self.unary(Op::FromInteger { signed: is_signed(&number.ty), single: ty.size == 4 }, number.reg);
                self.decode(raw, ty, ty.width())?
            }
            Some(Scalar::Integer { signed, .. }) if is_float(&number.ty) => {
                let limit = 2f64.powi((ty.width() as i32 - i32::from(signed)).min(63));
                let lowest = self.fixed(if signed { -limit } else { -1.0 }.to_bits());
                let above = self.apply(Op::FloatLess, lowest, number.reg);
                let below = self.apply_fixed(Op::FloatLess, number.reg, limit.to_bits());
                let fits = self.apply(Op::And, above, below);
                self.defer_unless(fits);
                self.unary(Op::Truncate, number.reg)
            }
            Some(Scalar::Integer { .. }) => return self.fit(ty.clone(), number.reg),
        };
        Ok(TypedReg { ty: ty.clone(), reg })
    }

    /// Lowers a node that yields an rvalue.
    pub(super) fn compute(&mut self, node: &Node) -> Lowered<TypedReg> {
        match &node.kind {
            NodeKind::Unary("!", operand) => self.condition(operand).map(|holds| TypedReg::truth(self.not(holds))),
            NodeKind::Unary(operator, operand) => {
                let operand = self.number(operand)?;
                self.sign(operator, operand)
            }
            NodeKind::Binary(operator @ ("&&" | "||"), both) => {
                let first = self.condition(&both[0])?;
                let (goes_on, op) = if *operator == "&&" { (first, Op::And) } else { (self.not(first), Op::Or) };
                let second = self.under_condition(goes_on, |lowering| lowering.condition(&both[1]))?;
                Ok(TypedReg::truth(self.apply(op, first, second)))
            }
            NodeKind::Binary(",", _) => unsupported("the comma operator"),
            NodeKind::Binary(operator, both) => {
                let (left, right) = (self.number(&both[0])?, self.number(&both[1])?);
                match left.target().or(right.target()) {
                    Some(_) => self.with_pointer(operator, &left, &right),
                    None => self.binary(operator, &left, &right),
                }
            }
            NodeKind::Conditional(parts) => {
                let holds = self.condition(&parts[0])?;
                let fails = self.not(holds);
                let then = self.under_condition(holds, |lowering| lowering.branch(&parts[1]))?;
                let otherwise = self.under_condition(fails, |lowering| lowering.branch(&parts[2]))?;
                let ty = match (then.target(), otherwise.target()) {
                    (None, None) if !operators::same(&then.ty, &otherwise.ty) => common(&then.ty, &otherwise.ty),
                    (one, other) if one.map(|ty| &ty.name) == other.map(|ty| &ty.name) => then.ty.clone(),
                    _ => return unsupported("a choice between pointers of different types"),
                };
                let (then, otherwise) = (self.convert(&then, &ty)?, self.convert(&otherwise, &ty)?);
                Ok(TypedReg { ty, reg: self.choose(holds, then.reg, otherwise.reg) })
            }
            NodeKind::Cast(ty, operand) => {
                let number = self.number(operand)?;
                let has_base =
                    |class: &Type, base: &Type| class.member(&base.name).is_some_and(|member| member.is_base);
                match (&ty.kind, number.target()) {
                    (TypeKind::Pointer(to), Some(from)) if has_base(from, to.ty()) || has_base(to.ty(), from) => {
                        unsupported("a cast between a class and its base")
                    }
                    (TypeKind::Pointer(to), _) if to.space != crate::ids::Space::Generic || is_float(&number.ty) => {
                        unsupported("this cast to a pointer")
                    }
                    _ => self.convert(&number, ty),
                }
            }
            // The extreme of a tile is one of its elements, unless all are NaN. Each is tried in its place.
            NodeKind::Call(name, arguments)
                if let ("min" | "max", [tile]) = (functions::bare(name), &arguments[..])
                    && self.has_all_tiles(tile) =>
            {
                let element = self.number(tile)?;
                let is_number = self.compare("==", &element.ty, element.reg, element.reg).expect("it is a comparison");
                self.defer_unless(is_number.reg);
                Ok(element)
            }
            NodeKind::Call(name, arguments) => {
                let arguments = arguments.iter().map(|node| self.number(node)).collect::<Lowered<Vec<_>>>()?;
                self.call(functions::bare(name), &arguments)
            }
            NodeKind::At(..) => unsupported("other threads' values"),
            _ => unsupported("whole arrays"),
        }
    }

    pub(super) fn sign(&mut self, operator: &str, operand: TypedReg) -> Lowered<TypedReg> {
        let ty = if operator == "-" && is_half(&operand.ty) { operand.ty.clone() } else { promoted(&operand.ty) };
        let reg = match (operator, is_float(&ty)) {
            _ if operand.target().is_some() => return unsupported(&format!("`{operator}` on a pointer")),
            ("+", _) => operand.reg,
            ("-", true) => return Ok(TypedReg { ty, reg: self.apply_fixed(Op::Xor, operand.reg, SIGN) }),
            ("-", false) => self.apply_fixed(Op::Multiply, operand.reg, u64::MAX),
            ("~", false) => self.apply_fixed(Op::Xor, operand.reg, u64::MAX),
            _ => return unsupported(&format!("`{operator}` on a fraction")),
        };
        self.fit(ty, reg)
    }

    /// Compares two numbers of type `ty`. `None` if `operator` is not a comparison.
    fn compare(&mut self, operator: &str, ty: &Type, left: Reg, right: Reg) -> Option<TypedReg> {
        let (equal, less) = if is_float(ty) {
            (Op::FloatEqual, Op::FloatLess)
        } else {
            (Op::Equal, Op::Less { signed: is_signed(ty) })
        };
        let (low, high) = if operator.starts_with('>') { (right, left) } else { (left, right) };
        Some(TypedReg::truth(match operator {
            "==" => self.apply(equal, left, right),
            "!=" => {
                let same = self.apply(equal, left, right);
                self.not(same)
            }
            "<" | ">" => self.apply(less, low, high),
            "<=" | ">=" => {
                let (below, same) = (self.apply(less, low, high), self.apply(equal, low, high));
                self.apply(Op::Or, below, same)
            }
            _ => return None,
        }))
    }

    pub(super) fn binary(&mut self, operator: &str, left: &TypedReg, right: &TypedReg) -> Lowered<TypedReg> {
        let is_shift = matches!(operator, "<<" | ">>") && right.is_integer();
        let ty = if is_shift { promoted(&left.ty) } else { common(&left.ty, &right.ty) };
        let (one, signed) = (self.convert(left, &ty)?.reg, is_signed(&ty));
        let other = if is_shift { right.reg } else { self.convert(right, &ty)?.reg };
        if let Some(truth) = self.compare(operator, &ty, one, other) {
            return Ok(truth);
        }
        let op = match (operator, is_float(&ty)) {
            _ if is_half(&left.ty) && operators::same(&left.ty, &right.ty) => {
                return unsupported("arithmetic in 16 bits");
            }
            ("+", true) => Op::FloatAdd,
            ("-", true) => Op::FloatSubtract,
            ("*", true) => Op::FloatMultiply,
            ("/", true) => Op::FloatDivide,
            (_, true) => return unsupported(&format!("`{operator}` on a fraction")),
            ("+", _) => Op::Add,
            ("-", _) => Op::Subtract,
            ("*", _) => Op::Multiply,
            ("/", _) => Op::Divide { signed },
            ("%", _) => Op::Remainder { signed },
            ("<<", _) => Op::ShiftLeft,
            (">>", _) => Op::ShiftRight { signed },
            ("&", _) => Op::And,
            ("|", _) => Op::Or,
            _ => Op::Xor,
        };
        let is_defined = match op {
            Op::Divide { .. } | Op::Remainder { .. } => Some(self.truth(&TypedReg { ty: ty.clone(), reg: other })),
            _ => is_shift.then(|| self.apply_fixed(Op::Less { signed: false }, other, ty.width().into())),
        };
        is_defined.into_iter().for_each(|truth| self.defer_unless(truth));
        let reg = self.apply(op, one, other);
        self.fit(ty, reg)
    }

    fn with_pointer(&mut self, operator: &str, left: &TypedReg, right: &TypedReg) -> Lowered<TypedReg> {
        let is_whole = !is_float(&left.ty) && !is_float(&right.ty);
        if let Some(truth) = self.compare(operator, &integer(8, false), left.reg, right.reg).filter(|_| is_whole) {
            return Ok(truth);
        }
        let (op, pointer, count, target) = match (operator, left.target(), right.target()) {
            ("+", Some(target), None) if is_whole => (Op::Add, left, right, target),
            ("+", None, Some(target)) if is_whole => (Op::Add, right, left, target),
            ("-", Some(target), None) if is_whole => (Op::Subtract, left, right, target),
            ("-", Some(target), Some(_)) => {
                let bytes = self.apply(Op::Subtract, left.reg, right.reg);
                let reg = self.apply_fixed(Op::Divide { signed: true }, bytes, target.size.max(1));
                return Ok(TypedReg { ty: integer(8, true), reg });
            }
            _ => return unsupported(&format!("`{operator}` on these pointers")),
        };
        let bytes = self.apply_fixed(Op::Multiply, count.reg, target.size.max(1));
        Ok(TypedReg { ty: pointer.ty.clone(), reg: self.apply(op, pointer.reg, bytes) })
    }

    pub(super) fn call(&mut self, name: &str, arguments: &[TypedReg]) -> Lowered<TypedReg> {
        if arguments.iter().any(|argument| argument.target().is_some()) {
            return unsupported("whole arrays");
        }
        let working = |number: &TypedReg| self.convert(number, &working_type(name, &number.ty));
        let working = arguments.iter().map(working).collect::<Lowered<Vec<_>>>()?;
        match (name, &working[..]) {
            ("min" | "max" | "fmin" | "fmax" | "fminf" | "fmaxf", [a, b]) => {
                let ty = common(&a.ty, &b.ty);
                let (a, b) = (self.convert(a, &ty)?.reg, self.convert(b, &ty)?.reg);
                let [better, is_nan] = [(if name.contains("min") { "<" } else { ">" }, b), ("!=", a)]
                    .map(|(operator, one)| self.compare(operator, &ty, one, a).expect("it is a comparison").reg);
                let takes_second = self.apply(Op::Or, better, is_nan);
                Ok(TypedReg { ty, reg: self.choose(takes_second, b, a) })
            }
            ("isnan" | "isinf" | "isfinite", [x]) if is_float(&x.ty) => {
                let (size, infinity) = (self.apply_fixed(Op::And, x.reg, !SIGN), self.fixed(f64::INFINITY.to_bits()));
                let operator = match name {
                    "isnan" => ">",
                    "isinf" => "==",
                    _ => "<",
                };
                Ok(self.compare(operator, &integer(8, false), size, infinity).expect("it is a comparison"))
            }
            ("sqrt" | "sqrtf", [x]) => {
                let root = self.unary(Op::FloatRoot, x.reg);
                self.fit(x.ty.clone(), root)
            }
            ("abs" | "fabs" | "fabsf", [x]) if is_float(&x.ty) => {
                Ok(TypedReg { ty: x.ty.clone(), reg: self.apply_fixed(Op::And, x.reg, !SIGN) })
            }
            ("abs", [x]) => {
                let is_negative = self.apply_fixed(Op::Less { signed: is_signed(&x.ty) }, x.reg, 0);
                let negated = self.sign("-", x.clone())?;
                Ok(TypedReg { reg: self.choose(is_negative, negated.reg, x.reg), ..negated })
            }
            ("__float_as_int" | "__float_as_uint", [x]) => {
                let x = self.convert(x, &FLOAT)?.reg;
                // A conversion on the GPU need not keep the bits of a NaN.
                let is_number = self.apply(Op::FloatEqual, x, x);
                self.defer_unless(is_number);
                let bits = self.unary(Op::ToSingleBits, x);
                self.fit(integer(4, name == "__float_as_int"), bits)
            }
            ("__int_as_float" | "__uint_as_float", [x]) if x.is_integer() => {
                Ok(TypedReg { ty: FLOAT.clone(), reg: self.unary(Op::FromSingleBits, x.reg) })
            }
            _ => unsupported(&format!("this call of `{name}`")),
        }
    }
}
