//! The layout of a view as it follows from its type alone, for a probe to compute in each thread.

use std::rc::Rc;
use std::sync::Arc;

use super::file::Description;
use super::layout::{Bound, listed, numbers_value, read, strides};
use super::scope::ViewScope;
use crate::expr::syntax::NodeKind;
use crate::expr::{ErrorKind, Query};
use crate::ids::Address;
use crate::symbols::{Slot, Type, TypeKind, UnknownThread};
use crate::value::Value;

/// How to get a number or a pointer from a view.
#[derive(Clone)]
pub(in crate::expr) enum Formula<'a> {
    Known(i128),
    /// A part of the view, as if that lay at address 0.
    Member(Value),
    /// An expression over its members and [`Formulas::captures`].
    Query(&'a Query),
    Product(Rc<[Self; 2]>),
}

pub(in crate::expr) struct Formulas<'a> {
    /// A pointer or an array.
    pub data: Formula<'a>,
    pub shape: Vec<Formula<'a>>,
    /// In elements, unless `strides_in_bytes`.
    pub strides: Vec<Formula<'a>>,
    pub strides_in_bytes: bool,
    /// Those that are one number.
    pub captures: Vec<(&'a str, Formula<'a>)>,
}

const ANY_THREAD: UnknownThread = UnknownThread { stack_pointer: None };

/// An object of type `ty` at address 0.
pub(super) fn at_zero(ty: &Arc<Type>) -> Value {
    Value::new(ty.clone(), Slot::Memory(Address::generic(0)))
}

fn of_value<'a>(value: &Value) -> Formula<'a> {
    read(value, &ANY_THREAD).map_or_else(|_| Formula::Member(value.clone()), Formula::Known)
}

/// The numbers that one expression stands for.
fn numbers<'a>(query: &'a Query, scope: &ViewScope, bound: &[Bound]) -> Option<Vec<Formula<'a>>> {
    let is_named = |it: &&Bound| matches!(&query.node.kind, NodeKind::Name(name) if name == it.name);
    let found = match (bound.iter().find(is_named), query.evaluate(scope)) {
        (Some(capture), _) => capture.numbers.clone(),
        (None, Ok(operand)) => listed(operand.value, scope).ok()?,
        (None, Err(why)) => return matches!(why.kind, ErrorKind::Unavailable(_)).then(|| vec![Formula::Query(query)]),
    };
    Some(found.iter().map(of_value).collect())
}

impl Description {
    /// None if the layout depends on the thread in a way that a formula cannot express.
    pub(super) fn formulas<'a>(&'a self, object: &'a Value) -> Option<Formulas<'a>> {
        let (implied, scope) =
            (self.implied_data(object), ViewScope { object, captures: [].into(), thread: &ANY_THREAD });
        let bound = self.bind(&self.captures(object)?, &scope, implied.as_ref()).ok()?;
        let as_value = |it: &Bound<'a>| match &it.numbers[..] {
            [only] if !it.is_list && only.location.address().is_some() => Some((it.name, only.clone())),
            _ => Some((it.name, numbers_value(it, &ANY_THREAD).ok()?)),
        };
        let scope = ViewScope { captures: bound.iter().filter_map(as_value).collect(), ..scope };
        let all =
            |queries: &'a [Query]| queries.iter().map(|it| numbers(it, &scope, &bound)).collect::<Option<Vec<_>>>();
        let data = match self.data.as_ref().map(|query| (query, query.evaluate(&scope))) {
            Some((query, Err(_))) => Formula::Query(query),
            found => {
                let data = found.and_then(|(_, operand)| operand.ok()).map(|it| it.value).or(implied)?;
                let data = data.as_array(&scope).unwrap_or_else(|| Ok(data.first_pointer().unwrap_or(data))).ok()?;
                Formula::Member(data)
            }
        };
        let is_column_major = scope.number(&self.column_major).ok()?.unwrap_or(0) != 0;
        let unit = match &data {
            _ if !self.strides_in_bytes => 1,
            Formula::Member(Value { ty, .. }) if let TypeKind::Array(element, _) = &ty.kind => element.size,
            Formula::Member(pointer) => pointer.ty.target()?.size,
            _ => return None,
        };
        let (shape, given, pitch) =
            (all(&self.shape)?.concat(), all(&self.strides)?.concat(), all(self.pitch.as_slice())?);
        let (unit, product) = (Formula::Known(unit.into()), |one, other| Formula::Product([one, other].into()));
        let strides = strides(&shape, (&given, pitch.concat().pop()), is_column_major, unit, product);
        let scalars = bound.iter().filter(|it| !it.is_list).map(|it| (it.name, of_value(&it.numbers[0])));
        Some(Formulas { data, shape, strides, strides_in_bytes: self.strides_in_bytes, captures: scalars.collect() })
    }
}
