//! Evaluates a syntax tree in one thread.

mod assign;
mod builtins;
mod calls;
mod entries;
mod members;
mod pointers;
mod text;
mod tiles;

pub(crate) use members::static_member;

use super::builtin::{self, integer};
use super::operators::{self, TypedNumber};
use super::syntax::{Node, NodeKind, Query};
use super::{Error, ErrorKind, Scope, Span};
use crate::ids::{Dim3, Space};
use crate::symbols::{Scalar, Type, TypeKind, Unavailable};
use crate::task::{NoProgress, Task};
use crate::value::{Contents, Number, Value, scalar_of};

/// A value, and the scope that it is read in. Under `@at` that differs from the expression's own scope.
#[derive(Clone)]
pub struct Operand<S> {
    /// The value.
    pub value: Value,
    /// The scope to read it in.
    pub scope: S,
}

/// One evaluation of a syntax tree.
struct Evaluator<'a, S> {
    scope: &'a S,
    /// False in an unevaluated operand, where only the type matters: nothing is read, and every number is 1.
    reads: bool,
    /// The pass over the elements of tiles that it is part of.
    elements: Option<&'a tiles::Elements<S>>,
    /// Follows the reading of a whole array.
    task: &'a dyn Task,
}

impl<'a, S> Evaluator<'a, S> {
    fn new(scope: &'a S) -> Self {
        Self { scope, reads: true, elements: None, task: &NoProgress }
    }
}

type EvalResult<T> = Result<T, Error>;

fn unreadable(span: &Span, why: Unavailable) -> Error {
    Error::new(span, ErrorKind::Unavailable(why))
}

fn is_address(ty: &Type) -> bool {
    matches!(ty.kind, TypeKind::Pointer(_) | TypeKind::Array(..))
}

/// Whether `ty` is a struct that wraps one narrow float, or several packed ones.
fn is_narrow(ty: &Type) -> bool {
    match &ty.kind {
        TypeKind::Array(element, _) => is_narrow(element) && !ty.name.ends_with(']'),
        kind => matches!(kind, TypeKind::Scalar(Scalar::Narrow(_))),
    }
}

/// The conjuncts of a condition that can be tested without reading from the GPU.
pub struct Prefilter<'a>(Vec<&'a Node>);

impl Prefilter<'_> {
    /// Whether the condition can be true in this thread.
    pub(crate) fn may_hold<S: Scope>(&self, scope: &S) -> bool {
        self.0.iter().all(|node| Evaluator::new(scope).is_true(node) != Ok(false))
    }
}

impl Query {
    /// The operands of the outermost `&&` that use only names for which `is_free` is true.
    pub(crate) fn prefilter(&self, is_free: &dyn Fn(&str) -> bool) -> Prefilter<'_> {
        let (mut work, mut prefilter) = (vec![&self.node], Vec::new());
        while let Some(node) = work.pop() {
            match &node.kind {
                NodeKind::Binary("&&", both) => work.extend(&**both),
                _ => prefilter.extend(node.names().iter().all(|(name, _)| is_free(name)).then_some(node)),
            }
        }
        Prefilter(prefilter)
    }

    /// Evaluates the expression in one thread. For an assignment, this returns the left side unchanged.
    pub fn evaluate<S: Scope>(&self, scope: &S) -> EvalResult<Operand<S>> {
        Evaluator::new(scope).whole(&self.node)
    }

    /// Evaluates the expression as a condition in one thread.
    pub fn holds<S: Scope>(&self, scope: &S) -> EvalResult<bool> {
        Evaluator::new(scope).is_true(&self.node)
    }
}

impl<S: Scope> Evaluator<'_, S> {
    fn in_scope(&self, value: Value) -> Operand<S> {
        Operand { value, scope: self.scope.clone() }
    }

    fn unevaluated(&self) -> Self {
        Self { reads: false, elements: None, ..*self }
    }

    /// Reads a number, an enumerator or a pointer. An array decays to its address.
    fn read(&self, operand: &Operand<S>, span: &Span) -> EvalResult<TypedNumber> {
        if operand.value.tile_shape().is_some() {
            return self.read(&self.present(operand.clone(), span)?, span);
        }
        let value =
            &pointers::decayed(operand.value.as_pointer(&operand.scope).as_ref().unwrap_or(&operand.value), span)?;
        let scalar = scalar_of(&value.ty).ok_or_else(|| {
            let is_record = matches!(value.ty.kind, TypeKind::Record(_));
            Error::new(span, ErrorKind::NotNumber { ty: value.ty.name.clone(), is_record })
        })?;
        let number = match self.reads {
            true => Number::decode(scalar, value.raw(&operand.scope).map_err(|why| unreadable(span, why))?),
            false => Number::Signed(1).converted(&value.ty),
        };
        // Integer promotion: a bit field that fits an `int` becomes one.
        Ok(match value.bits {
            Some((_, width)) if width < 32 => TypedNumber::new(integer(4, true), number),
            _ => TypedNumber { ty: value.ty.clone(), number },
        })
    }

    fn number(&self, node: &Node) -> EvalResult<TypedNumber> {
        self.read(&self.operand(node)?, &node.span)
    }

    fn is_true(&self, node: &Node) -> EvalResult<bool> {
        Ok(self.number(node)?.is_true())
    }

    fn integer_value(&self, node: &Node) -> EvalResult<i128> {
        self.read_integer(&self.operand(node)?, &node.span)
    }

    /// An array's length is part of its type, so it is read even in an unevaluated operand.
    fn length(&self, node: &Node) -> EvalResult<i128> {
        Self { reads: true, ..*self }.integer_value(node)
    }

    fn read_integer(&self, operand: &Operand<S>, span: &Span) -> EvalResult<i128> {
        match self.read(operand, span)? {
            typed if typed.is_float() || typed.is_pointer() => {
                Err(Error::new(span, ErrorKind::NotInteger(typed.ty.name.clone())))
            }
            typed => Ok(typed.number.integer()),
        }
    }

    fn coordinates(&self, nodes: &[Node]) -> EvalResult<Dim3> {
        let mut parts = [0; 3];
        for (part, node) in parts.iter_mut().zip(nodes) {
            let out_of_range = |_| Error::new(&node.span, ErrorKind::CoordinateOutOfRange);
            *part = self.integer_value(node)?.try_into().map_err(out_of_range)?;
        }
        Ok(parts.into())
    }

    /// Evaluates a node. A reference is replaced by the object that it refers to.
    fn operand(&self, node: &Node) -> EvalResult<Operand<S>> {
        let operand = match self.elements {
            Some(elements) => elements.remember(node, || self.evaluate(node))?,
            None => self.evaluate(node)?,
        };
        match operand.value.ty.kind {
            TypeKind::Reference(_) if operand.value.location.missing().is_none() || !self.reads => {
                self.follow(operand, &node.span)
            }
            _ => Ok(operand),
        }
    }

    fn evaluate(&self, node: &Node) -> EvalResult<Operand<S>> {
        let span = &node.span;
        let computed = |result: Result<TypedNumber, ErrorKind>| {
            result.map(|typed| self.in_scope(typed.into_value())).map_err(|why| Error::new(span, why))
        };
        match &node.kind {
            NodeKind::Literal(value) => Ok(self.in_scope(value.clone())),
            NodeKind::Name(name) => {
                let found = self.scope.lookup(name).or_else(|why| builtin::constant(name).ok_or(why));
                let found = found.or_else(|why| match why {
                    super::LookupError::UnknownName { .. } => self.scope.function_named(name).unwrap_or(Err(why)),
                    _ => Err(why),
                });
                found.map(|value| self.in_scope(value)).map_err(|why| Error::new(span, why))
            }
            NodeKind::Unary("*", pointer) => self.element(self.present(self.operand(pointer)?, span)?, 0, span),
            // The address just past the end of an array is valid.
            NodeKind::Unary("&", object)
                if let NodeKind::Index(both) = &object.kind
                    && matches!(self.unevaluated().operand(&both[0])?.value.ty.kind, TypeKind::Array(..)) =>
            {
                self.binary("+", (self.operand(&both[0])?, &both[0].span), (self.operand(&both[1])?, &both[1].span))
            }
            NodeKind::Unary("&", object) => pointers::address_of(self.operand(object)?, span),
            NodeKind::Unary(operator, operand) => computed(operators::unary(operator, self.number(operand)?)),
            NodeKind::Binary(operator @ ("&&" | "||"), both) => {
                let first = self.is_true(&both[0])?;
                computed(Ok(TypedNumber::truth(if first == (*operator == "||") {
                    first
                } else {
                    self.is_true(&both[1])?
                })))
            }
            NodeKind::Binary(",", both) => self.operand(&both[0]).and_then(|_| self.operand(&both[1])),
            NodeKind::Binary(operator @ ("==" | "!="), both)
                if let Some((text, other)) =
                    (0..2).find_map(|side| Some((text::literal(&both[side])?, &both[1 - side]))) =>
            {
                self.compare_text(other, &text, *operator == "==")
            }
            NodeKind::Binary(operator, both) => self.binary(
                operator,
                (self.operand(&both[0])?, &both[0].span),
                (self.operand(&both[1])?, &both[1].span),
            ),
            NodeKind::Conditional(parts) => self.conditional(parts),
            NodeKind::Index(both) => match self.whole(&both[0])? {
                outer if Self::is_users_class(&outer) => {
                    self.call_method((outer, &both[0]), "operator[]", &both[1..], span)
                }
                outer => self.subscript(outer, &both[0].span, &both[1], span),
            },
            NodeKind::Member(record, name) => self.member(record, name, span),
            NodeKind::Method(record, is_arrow, name, arguments) => {
                self.method((record, *is_arrow), name, arguments, span)
            }
            NodeKind::Apply(callee, arguments) => {
                self.call_value(self.operand(callee)?, callee.has_at(), arguments, span)
            }
            NodeKind::Call(name, arguments) => self.call(name, arguments, span),
            NodeKind::Cast(ty, operand) => self.cast(ty, self.operand(operand)?, &operand.span),
            NodeKind::SizeOf(operand) => {
                let size = self.unevaluated().operand(operand)?.value.ty.size;
                computed(Ok(TypedNumber::new(integer(8, false), Number::Unsigned(size.into()))))
            }
            NodeKind::Repeat(both) => pointers::repeat(self.operand(&both[0])?, self.length(&both[1])?, span),
            NodeKind::Elements(both) => {
                pointers::repeat(self.element(self.operand(&both[0])?, 0, span)?, self.length(&both[1])?, span)
            }
            NodeKind::At(_, _, inner) if !self.reads => self.operand(inner),
            NodeKind::At(block, thread, inner) => {
                let other = self.scope.in_thread(self.coordinates(block)?, self.coordinates(thread)?);
                let scope = other.map_err(|why| Error::new(&(span.start..inner.span.start), why))?;
                Evaluator { scope: &scope, reads: true, ..*self }.operand(inner)
            }
        }
    }

    /// `outer[index]`.
    fn subscript(&self, outer: Operand<S>, outer_span: &Span, index: &Node, span: &Span) -> EvalResult<Operand<S>> {
        if let Some(key) = text::literal(index) {
            return self.entry(outer, &entries::Key::Text(key), span);
        }
        let inner = self.operand(index)?;
        if matches!(outer.value.contents(&outer.scope), Some(Contents::Collection(_))) {
            let key = self.key(&outer, &inner, &index.span)?;
            return self.entry(outer, &key, span);
        }
        // `2[p]` is `p[2]`.
        match is_address(&inner.value.ty) && !is_address(&outer.value.ty) {
            true => self.element(inner, self.read_integer(&outer, outer_span)?, span),
            false => self.element(outer, self.read_integer(&inner, &index.span)?, span),
        }
    }

    fn binary(&self, operator: &str, left: (Operand<S>, &Span), right: (Operand<S>, &Span)) -> EvalResult<Operand<S>> {
        let (one, other) = (self.read(&left.0, left.1)?, self.read(&right.0, right.1)?);
        let span = left.1.start.min(right.1.start)..right.1.end.max(left.1.end);
        if one.is_pointer() || other.is_pointer() {
            // In an unevaluated operand, pointers have no particular address space.
            let other = if !self.reads && one.is_pointer() && other.is_pointer() { one.clone() } else { other };
            return pointers::binary(operator, (one, left.0.scope), (other, right.0.scope))
                .map_err(|why| Error::new(&span, why));
        }
        // In an unevaluated operand, avoid errors that depend on the value, such as a division by zero.
        let other = if self.reads { other } else { TypedNumber::new(other.ty, Number::Signed(1)) };
        let result = operators::binary(operator, one, other).map_err(|why| Error::new(&span, why))?;
        Ok(self.in_scope(result.into_value()))
    }

    fn conditional(&self, [condition, then, otherwise]: &[Node; 3]) -> EvalResult<Operand<S>> {
        let (taken, left) = if self.is_true(condition)? { (then, otherwise) } else { (otherwise, then) };
        let (operand, other) = (self.operand(taken)?, self.unevaluated().operand(left)?);
        let (ty, other_ty) = (&operand.value.ty, &other.value.ty);
        match (&ty.kind, &other_ty.kind) {
            _ if operators::same(ty, other_ty) && operand.value.bits.or(other.value.bits).is_none() => Ok(operand),
            (TypeKind::Scalar(_) | TypeKind::Enum(..), TypeKind::Scalar(_) | TypeKind::Enum(..)) => {
                let (one, two) =
                    (self.unevaluated().read(&operand, &taken.span)?, self.unevaluated().read(&other, &left.span)?);
                let ty = if operators::same(ty, other_ty) { ty.clone() } else { operators::common(&one.ty, &two.ty) };
                self.cast(&ty, operand, &taken.span)
            }
            (TypeKind::Array(..), TypeKind::Array(..)) if ty.size == other_ty.size => Ok(operand),
            (TypeKind::Array(..), _) => {
                Ok(Operand { value: pointers::decayed(&operand.value, &taken.span)?, ..operand })
            }
            // A null pointer written as 0.
            (TypeKind::Scalar(_), TypeKind::Pointer(_) | TypeKind::Array(..)) => {
                let target =
                    self.unevaluated().element(other, 0, &left.span).map_or(Type::opaque("void"), |to| to.value.ty);
                self.cast(&Type::pointer(target, Space::Generic), operand, &taken.span)
            }
            _ => Ok(operand),
        }
    }
}
