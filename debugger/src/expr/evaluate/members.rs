//! The members of objects, and the methods of library types whose result can be read from the object.

use std::sync::Arc;

use super::{EvalResult, Evaluator, Operand, is_narrow, pointers, unreadable};
use crate::expr::builtin::integer;
use crate::expr::operators::TypedNumber;
use crate::expr::syntax::Node;
use crate::expr::{Error, ErrorKind, Scope, Span, groups};
use crate::symbols::{Class, Member, Slot, Type, TypeKind, Unavailable};
use crate::text::did_you_mean;
use crate::value::{Contents, Number, Value};

/// The integer member of a narrow float's struct, under the name that CUDA, PyTorch or CUTLASS gives it.
fn storage(ty: &Type, name: &str) -> Option<Member> {
    let member = || Member::new(name, integer(ty.size, false), 0);
    (is_narrow(ty) && matches!(name, "__x" | "x" | "storage")).then(member)
}

fn size_value(size: u64) -> Value {
    Value::number(integer(8, false), Number::Unsigned(size.into()))
}

/// The lengths of an array's dimensions. Those of a view end at its elements, even if those are arrays.
fn shape(array: &Value) -> Vec<u64> {
    let length = |it: Value| if let TypeKind::Array(_, length) = it.ty.kind { length } else { None };
    let dimensions = std::iter::successors(Some(array.clone()), |outer| outer.element(0));
    dimensions.take(array.rank()).map_while(length).collect()
}

/// The static member `name` of the class of `object`, or of one of its bases.
pub(crate) fn static_member<S: Scope>(scope: &S, object: &Value, name: &str) -> Option<Value> {
    let bases = object.with_all_bases(scope);
    let mut classes = bases.iter().filter_map(|base| base.ty.class.as_ref());
    let (class, ty) = classes.find_map(|class| Some((class, class.static_type(name)?)))?;
    let constant = class.constant(name).map(|(ty, bytes)| Value::new(ty, Slot::Known(bytes.into())));
    let defined = constant.or_else(|| scope.lookup(&format!("{}::{name}", class.name())).ok());
    Some(defined.unwrap_or_else(|| Value::new(ty, Slot::Missing(Unavailable::OptimisedOut))))
}

/// The class of `object`, and those of its bases.
fn classes(object: &Value) -> impl Iterator<Item = Arc<Class>> {
    object.with_bases().into_iter().filter_map(|base| base.ty.class.clone())
}

fn declares(object: &Value, method: &str) -> bool {
    classes(object).any(|class| class.declares(method))
}

/// Whether a class of the user's has this method, which then hides that of a library's container.
fn is_overridden(object: &Value, method: &str) -> bool {
    classes(object).any(|class| !class.is_librarys() && class.declares(method))
}

impl<S: Scope> Evaluator<'_, S> {
    /// The record that an operand is, or points at.
    fn record(&self, operand: Operand<S>, span: &Span) -> EvalResult<Operand<S>> {
        match operand.value.ty.kind {
            TypeKind::Pointer(_) | TypeKind::Reference(_) => self.follow(operand, span),
            TypeKind::Array(..) if !is_narrow(&operand.value.ty) => self.element(operand, 0, span),
            _ => Ok(operand),
        }
    }

    /// Whether the operand is a smart pointer, an iterator or an optional, whose members are those of its contents.
    fn is_wrapper(Operand { value, scope }: &Operand<S>) -> bool {
        use Contents::{Expired, Iterator, Optional, Pointer};
        matches!(value.contents(scope), Some(Pointer(_) | Expired(_) | Iterator(_) | Optional(_)))
    }

    /// Whether the operand is an object that only its own `operator[]` can index, where that can be called.
    pub(super) fn is_users_class(Operand { value, scope }: &Operand<S>) -> bool {
        let is_own =
            || value.contents(scope).is_none() || is_overridden(value, "operator[]") && value.as_view(scope).is_none();
        matches!(value.ty.kind, TypeKind::Record(_)) && scope.caller().is_some() && is_own()
    }

    pub(super) fn member(&self, record: &Node, name: &str, span: &Span) -> EvalResult<Operand<S>> {
        let mut operand = self.record(self.operand(record)?, &record.span)?;
        if operand.value.ty.member(name).is_none()
            && (Self::is_wrapper(&operand) || declares(&operand.value, "operator->"))
        {
            operand = self.arrow(operand, record)?;
        }
        let Operand { value, scope } = operand;
        let of_variant = || match value.contents(&scope)? {
            Contents::Variant(live) => live.ok()?.1.field(name),
            _ => None,
        };
        // nvcc describes a static member as a global variable only.
        let global =
            || scope.caller().and_then(|_| scope.lookup(&format!("{}::{name}", value.ty.class.as_ref()?.name())).ok());
        let member = (value.data_member(name, &scope))
            .or_else(|| storage(&value.ty, name).map(|member| value.member(&member)))
            .or_else(|| static_member(&scope, &value, name).or_else(global))
            .or_else(of_variant);
        let member = member.ok_or_else(|| {
            let hint = did_you_mean(name, &value.ty.member_names());
            let kind = ErrorKind::NoMember { ty: value.ty.name.clone(), name: name.into(), hint };
            Error::new(&(span.end.saturating_sub(name.len())..span.end), kind)
        })?;
        Ok(Operand { value: member, scope })
    }

    /// What `operand->` applies to, if the operand is an object: what it holds, or what its own `operator->` gives.
    fn arrow(&self, operand: Operand<S>, node: &Node) -> EvalResult<Operand<S>> {
        match operand.value.ty.kind {
            TypeKind::Record(_) if Self::is_wrapper(&operand) => self.follow(operand, &node.span),
            TypeKind::Record(_) => match self.call_method((operand.clone(), node), "operator->", &[], &node.span) {
                // As in gdb, `->` then works as `.` does.
                Err(why) if why.kind.is_no_such_function() && !declares(&operand.value, "operator->") => Ok(operand),
                pointer => self.record(pointer?, &node.span),
            },
            _ => self.record(operand, &node.span),
        }
    }

    /// `record.name(arguments)`, or the same with `->`. A method of a library's type is emulated, and any other is called.
    pub(super) fn method(
        &self,
        (record, is_arrow): (&Node, bool),
        name: &str,
        arguments: &[Node],
        span: &Span,
    ) -> EvalResult<Operand<S>> {
        let operand = match self.operand(record)? {
            operand if is_arrow => self.arrow(operand, record)?,
            array if matches!(array.value.ty.kind, TypeKind::Array(..)) => array,
            operand => self.record(operand, &record.span)?,
        };
        match self.method_of(&operand, record, name, arguments, span) {
            // A wrapper that has no such method passes the call on.
            Err(why) if why.kind.is_no_such_function() && Self::is_wrapper(&operand) => {
                let inner = self.follow(operand, &record.span).map_err(|_| why.clone())?;
                self.method_of(&inner, record, name, arguments, span).map_err(|_| why)
            }
            result => result,
        }
    }

    fn method_of(
        &self,
        operand: &Operand<S>,
        node: &Node,
        name: &str,
        arguments: &[Node],
        span: &Span,
    ) -> EvalResult<Operand<S>> {
        let call = || self.call_method((self.record(operand.clone(), &node.span)?, node), name, arguments, span);
        let Operand { value, scope } = operand;
        let is_view = value.as_view(scope).is_some();
        if !is_view && is_overridden(value, name) {
            return call();
        }
        // The own method of a user's view knows better than its description does.
        let own = (is_view && value.ty.class.as_ref().is_some_and(|class| !class.is_librarys())).then(call);
        match own {
            Some(Ok(result)) => Ok(result),
            _ => self.emulated(operand, name, arguments, span)?.map_or_else(|| own.unwrap_or_else(call), Ok),
        }
    }

    fn emulated(
        &self,
        operand: &Operand<S>,
        name: &str,
        arguments: &[Node],
        span: &Span,
    ) -> EvalResult<Option<Operand<S>>> {
        let Operand { value, scope } = operand;
        let contents = matches!(value.ty.kind, TypeKind::Array(..)).then(|| Contents::Array(value.clone()));
        let Some(contents) = contents.or_else(|| value.contents(scope)) else { return Ok(None) };
        let failed = |why: &_| unreadable(span, Clone::clone(why));
        let array = match &contents {
            Contents::Array(array) => Some(array),
            Contents::Sequence(array) => Some(array.as_ref().map_err(failed)?),
            _ => None,
        };
        let collection =
            if let Contents::Collection(it) = &contents { Some(it.as_ref().map_err(failed)?) } else { None };
        let shape = array.map(shape).filter(|shape| !shape.is_empty()).or(collection.map(|it| vec![it.count]));
        let count = shape.as_ref().map(|shape| shape.iter().fold(1, |count, length| length.saturating_mul(count)));
        let value = match (name, arguments, &contents) {
            ("real", [], Contents::Complex(part, _)) | ("imag", [], Contents::Complex(_, part)) => part.clone(),
            ("data", [], _) if let Some(view) = array.filter(|it| it.is_strided()) => {
                let first = std::iter::successors(Some(view.clone()), |outer| outer.element(0)).take(view.rank() + 1);
                let first = Operand { value: first.last().unwrap_or(view.clone()), scope: scope.clone() };
                pointers::address_of(first, span)?.value
            }
            ("data" | "c_str", [], _) if let Some(array) = array => pointers::decayed(array, span)?,
            ("size" | "length", [], _) if let Some(count) = count => size_value(count),
            ("empty", [], _) if let Some(count) = count => TypedNumber::truth(count == 0).into_value(),
            ("extent", [which], _) if let Some(shape) = &shape => {
                let index = usize::try_from(self.length(which)?).ok();
                size_value(
                    *index
                        .and_then(|it| shape.get(it))
                        .ok_or_else(|| Error::new(span, ErrorKind::IndexCount(shape.len())))?,
                )
            }
            ("front" | "back", [], _) if let Some(shape) = &shape => {
                let index = if name == "front" { 0 } else { i128::from(shape[0]) - 1 };
                if shape[0] == 0 && self.reads {
                    return Err(Error::new(span, crate::value::ArrayError::Empty));
                }
                return self.element(operand.clone(), index, span).map(Some);
            }
            ("at", [index], _) if shape.as_ref().is_some_and(|shape| shape.len() == 1) => {
                return self.subscript(operand.clone(), span, index, span).map(Some);
            }
            ("stride", [which], _) if let Some(view) = array.filter(|it| it.is_strided()) => {
                let stride = usize::try_from(self.length(which)?).ok().and_then(|index| view.stride(index));
                size_value(stride.ok_or_else(|| Error::new(span, ErrorKind::IndexCount(view.rank())))?)
            }
            (_, [], Contents::Group(_)) if let Some(query) = groups::method(&value.ty, name) => {
                let found = Evaluator { scope, elements: None, ..*self }.operand(&query.node);
                found.map_err(|why| Error::new(span, why.kind))?.value
            }
            ("index", [], _) if let Some(variant) = collection.filter(|_| value.ty.identifier() == "variant") => {
                let held = variant.entries(scope, 0..1).map_err(|why| unreadable(span, why))?.pop();
                held.and_then(|entry| entry.key).unwrap_or_else(|| size_value(u64::MAX))
            }
            ("get", [], Contents::Pointer(pointer) | Contents::Expired(pointer)) => pointer.clone(),
            ("has_value", [], Contents::Optional(held)) => {
                TypedNumber::truth(held.as_ref().map_err(failed)?.is_some()).into_value()
            }
            ("value", [], Contents::Optional(_)) => return self.follow(operand.clone(), span).map(Some),
            _ => return Ok(None),
        };
        Ok(Some(Operand { value, scope: scope.clone() }))
    }

    /// `view(i, j)`, if the view's description says that this is its element.
    pub(super) fn view_element(
        &self,
        view: &Operand<S>,
        indices: &[Node],
        span: &Span,
    ) -> Option<EvalResult<Operand<S>>> {
        let array = view.value.as_view(&view.scope).filter(|it| it.is_indexed_by_call)?.elements;
        let array =
            array.map(|value| Operand { value, scope: view.scope.clone() }).map_err(|why| unreadable(span, why));
        Some(array.and_then(|array| {
            match array.value.rank() {
                // A view of no dimensions is its one element.
                _ if indices.is_empty() && !array.value.is_strided() => Ok(array),
                rank if rank != indices.len() => Err(Error::new(span, ErrorKind::IndexCount(rank))),
                _ => indices
                    .iter()
                    .try_fold(array, |array, index| self.element(array, self.integer_value(index)?, &index.span)),
            }
        }))
    }
}
