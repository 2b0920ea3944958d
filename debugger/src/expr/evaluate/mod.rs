//! From a tree to a value, in one thread.

mod assign;
mod pointers;

use super::builtin::{self, integer};
use super::operators::{self, Typed};
use super::syntax::{Form, Node, Query};
use super::{Error, FUNCTIONS, Scope, Span};
use crate::ids::Dim3;
use crate::symbols::{Kind, Unavailable};
use crate::text::nearest;
use crate::value::{Number, Value, scalar_of};

/// A value, and the thread that sees it. They differ from the expression's own under `@at`.
#[derive(Clone)]
pub struct Operand<S> {
    /// The value.
    pub value: Value,
    /// The thread.
    pub scope: S,
}

/// One pass over a tree.
struct Evaluator<'a, S> {
    scope: &'a S,
    /// False for a part of which only the type counts: nothing is read, and every number is 1.
    reads: bool,
}

type Outcome<T> = Result<T, Error>;

fn unreadable(span: &Span, why: Unavailable) -> Error {
    Error::new(span, format!("This value is not available: {why}."))
}

impl Query {
    /// Its value in one thread. For an assignment, that is the left side as it is before.
    pub fn evaluate<S: Scope>(&self, scope: &S) -> Outcome<Operand<S>> {
        Evaluator { scope, reads: true }.operand(&self.node)
    }

    /// Whether it is true in one thread.
    pub fn holds<S: Scope>(&self, scope: &S) -> Outcome<bool> {
        Evaluator { scope, reads: true }.is_true(&self.node)
    }
}

impl<S: Scope> Evaluator<'_, S> {
    fn own(&self, value: Value) -> Operand<S> {
        Operand { value, scope: self.scope.clone() }
    }

    fn dry(&self) -> Self {
        Self { scope: self.scope, reads: false }
    }

    /// Reads a number, an enumerator or a pointer. An array gives its address.
    fn read(&self, operand: &Operand<S>, span: &Span) -> Outcome<Typed> {
        let value = &pointers::decayed(&operand.value, span)?;
        let scalar = scalar_of(&value.ty).ok_or_else(|| {
            let cure = if matches!(value.ty.kind, Kind::Record(_)) { " Pick one of its members." } else { "" };
            Error::new(span, format!("`{}` is not a number.{cure}", value.ty.name))
        })?;
        let number = match self.reads {
            true => Number::decode(scalar, value.raw(&operand.scope).map_err(|why| unreadable(span, why))?),
            false => Number::Signed(1).converted(&value.ty),
        };
        // A bit field that an `int` can hold becomes one.
        Ok(match value.bits {
            Some((_, width)) if width < 32 => Typed::new(integer(4, true), number),
            _ => Typed { ty: value.ty.clone(), number },
        })
    }

    fn number(&self, node: &Node) -> Outcome<Typed> {
        self.read(&self.operand(node)?, &node.span)
    }

    fn is_true(&self, node: &Node) -> Outcome<bool> {
        Ok(self.number(node)?.number.is_true())
    }

    fn whole_number(&self, node: &Node) -> Outcome<i128> {
        match self.number(node)? {
            typed if typed.is_float() || matches!(typed.ty.kind, Kind::Pointer(_)) => {
                Err(Error::new(&node.span, format!("An integer is needed here, and this is a `{}`.", typed.ty.name)))
            }
            typed => Ok(typed.number.integer()),
        }
    }

    fn coordinates(&self, nodes: &[Node]) -> Outcome<Dim3> {
        let mut parts = [0; 3];
        for (part, node) in parts.iter_mut().zip(nodes) {
            let out_of_range = |_| Error::new(&node.span, "No block or thread has this coordinate.");
            *part = self.whole_number(node)?.try_into().map_err(out_of_range)?;
        }
        Ok(parts.into())
    }

    /// The value of a node. A reference is the object that it refers to.
    fn operand(&self, node: &Node) -> Outcome<Operand<S>> {
        let operand = self.evaluate(node)?;
        match operand.value.ty.kind {
            Kind::Reference(_) if operand.value.location.missing().is_none() || !self.reads => {
                self.follow(operand, &node.span)
            }
            _ => Ok(operand),
        }
    }

    fn evaluate(&self, node: &Node) -> Outcome<Operand<S>> {
        let span = &node.span;
        let computed = |result: Result<Typed, String>| {
            result.map(|typed| self.own(typed.into_value())).map_err(|why| Error::new(span, why))
        };
        match &node.form {
            Form::Literal(value) => Ok(self.own(value.clone())),
            Form::Name(name) => {
                let found = self.scope.lookup(name).or_else(|why| builtin::constant(name).ok_or(why));
                found.map(|value| self.own(value)).map_err(|why| Error::new(span, why))
            }
            Form::Unary("*", pointer) => self.element(self.operand(pointer)?, 0, span),
            Form::Unary("&", object) => pointers::address_of(self.operand(object)?, span),
            Form::Unary(operator, operand) => computed(operators::unary(operator, self.number(operand)?)),
            Form::Binary(operator @ ("&&" | "||"), both) => {
                let first = self.is_true(&both[0])?;
                computed(Ok(Typed::truth(if first == (*operator == "||") { first } else { self.is_true(&both[1])? })))
            }
            Form::Binary(operator, both) => self.binary(
                operator,
                (self.operand(&both[0])?, &both[0].span),
                (self.operand(&both[1])?, &both[1].span),
            ),
            Form::Conditional(parts) => self.conditional(parts),
            Form::Index(both) => self.element(self.operand(&both[0])?, self.whole_number(&both[1])?, span),
            Form::Member(record, name) => self.member(record, name, span),
            Form::Method(record, name) => self.method(record, name, span),
            Form::Call(name, arguments) => {
                let name = name.trim_start_matches("cuda::").trim_start_matches("std::");
                if !FUNCTIONS.contains(&name) {
                    let known = "isnan, isinf, isfinite, abs, min, max and sqrt";
                    return Err(Error::new(
                        span,
                        format!("cudap cannot call the program's functions. It has {known}."),
                    ));
                }
                computed(operators::call(
                    name,
                    &arguments.iter().map(|node| self.number(node)).collect::<Outcome<Vec<_>>>()?,
                ))
            }
            Form::Cast(ty, operand) => self.cast(ty, self.operand(operand)?, &operand.span),
            Form::SizeOf(operand) => {
                let size = self.dry().operand(operand)?.value.ty.size;
                computed(Ok(Typed::new(integer(8, false), Number::Unsigned(size.into()))))
            }
            Form::Repeat(both) => pointers::repeat(self.operand(&both[0])?, self.whole_number(&both[1])?, span),
            Form::Elements(both) => {
                pointers::repeat(self.element(self.operand(&both[0])?, 0, span)?, self.whole_number(&both[1])?, span)
            }
            Form::At(_, _, inner) if !self.reads => self.operand(inner),
            Form::At(block, thread, inner) => {
                let other = self.scope.in_thread(self.coordinates(block)?, self.coordinates(thread)?);
                let scope = other.map_err(|why| Error::new(&(span.start..inner.span.start), why))?;
                Evaluator { scope: &scope, reads: true }.operand(inner)
            }
        }
    }

    fn binary(&self, operator: &str, left: (Operand<S>, &Span), right: (Operand<S>, &Span)) -> Outcome<Operand<S>> {
        let (one, other) = (self.read(&left.0, left.1)?, self.read(&right.0, right.1)?);
        let span = left.1.start.min(right.1.start)..right.1.end.max(left.1.end);
        if [&one, &other].iter().any(|typed| matches!(typed.ty.kind, Kind::Pointer(_))) {
            return pointers::binary(operator, (one, left.0.scope), (other, right.0.scope))
                .map_err(|why| Error::new(&span, why));
        }
        // Where only the type counts, no operand may be one that the operator refuses.
        let other = if self.reads { other } else { Typed::new(other.ty, Number::Signed(1)) };
        let result = operators::binary(operator, one, other).map_err(|why| Error::new(&span, why))?;
        Ok(self.own(result.into_value()))
    }

    fn conditional(&self, [condition, then, otherwise]: &[Node; 3]) -> Outcome<Operand<S>> {
        let (taken, left) = if self.is_true(condition)? { (then, otherwise) } else { (otherwise, then) };
        let (operand, other) = (self.operand(taken)?, self.dry().operand(left)?.value.ty);
        let ty = &operand.value.ty;
        match (&ty.kind, &other.kind) {
            (Kind::Scalar(one), Kind::Scalar(two)) if (one, ty.size) == (two, other.size) => Ok(operand),
            (Kind::Enum(..), Kind::Enum(..)) => Ok(operand),
            (Kind::Scalar(_) | Kind::Enum(..), Kind::Scalar(_) | Kind::Enum(..)) => {
                self.cast(&operators::common(ty, &other), operand, &taken.span)
            }
            _ => Ok(operand),
        }
    }

    /// The record that a node is, or points at.
    fn record(&self, node: &Node) -> Outcome<Operand<S>> {
        let operand = self.operand(node)?;
        match operand.value.ty.kind {
            Kind::Pointer(_) | Kind::Reference(_) => self.follow(operand, &node.span),
            Kind::Array(..) => self.element(operand, 0, &node.span),
            _ => Ok(operand),
        }
    }

    fn member(&self, record: &Node, name: &str, span: &Span) -> Outcome<Operand<S>> {
        let Operand { value, scope } = self.record(record)?;
        let member = value.ty.member(name).ok_or_else(|| {
            let names = value.ty.member_names();
            let hint = nearest(name, names.iter().map(String::as_str)).map(|near| format!(" Did you mean `{near}`?"));
            let message = format!("`{}` has no member `{name}`.{}", value.ty.name, hint.unwrap_or_default());
            Error::new(&(span.end.saturating_sub(name.len())..span.end), message)
        })?;
        Ok(Operand { value: value.member(&member), scope })
    }

    /// The few methods of library types whose answer can be read off.
    fn method(&self, record: &Node, name: &str, span: &Span) -> Outcome<Operand<S>> {
        let Operand { value, scope } = self.record(record)?;
        let array = value.as_array(&scope).transpose().map_err(|why| unreadable(span, why))?;
        let value = match (name, array, value.as_complex()) {
            ("real", _, Some((part, _))) | ("imag", _, Some((_, part))) => part,
            ("data", Some(array), _) => pointers::decayed(&array, span)?,
            ("size", Some(array), _) if let Kind::Array(_, Some(length)) = array.ty.kind => {
                Value::number(integer(8, false), Number::Unsigned(length.into()))
            }
            _ => return Err(Error::new(span, "cudap cannot call the program's functions. Read the members instead.")),
        };
        Ok(Operand { value, scope })
    }
}
