//! Applies one description to one object, which gives its data, its shape and its strides.

use super::file::Description;
use super::pattern::Capture;
use super::scope::ViewScope;
use crate::expr::builtin::integer;
use crate::expr::{self, ErrorKind, Query};
use crate::symbols::names::{identifier, literal_value, split_template};
use crate::symbols::{Scalar, Slot, ThreadContext, Type, TypeKind, Unavailable};
use crate::value::{Number, Value, scalar_of};

/// A view that claims a longer dimension or more of them than these has not been initialised.
pub(in crate::expr) const MAX_EXTENT: i128 = 1 << 42;
const MAX_RANK: usize = 32;
/// The longest class name that is searched.
const MAX_NAME: usize = 1 << 14;

/// Why a description gives no array.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// The object is a view, but its sizes cannot be read.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("{}", .0.reason())]
    Expression(expr::Error),
    #[error("its data is no pointer or array")]
    NoData,
    #[error("`{0:.100}` is no integer, and no array of integers")]
    NotIntegers(String),
    #[error("it has too few integer members for the sizes that are known only at run time")]
    TooFewSizes,
}

impl From<expr::Error> for Failure {
    fn from(error: expr::Error) -> Self {
        if let ErrorKind::Unavailable(why) = error.kind { why.into() } else { Self::Expression(error) }
    }
}

/// The integers in a value, at any depth, but for those of the subobject `skipped`.
fn integer_members(value: &Value, skipped: Option<&Type>, found: &mut Vec<Value>) {
    match &value.ty.kind {
        _ if found.len() >= 2 * MAX_RANK || skipped.is_some_and(|ty| std::ptr::eq(ty, &*value.ty)) => {}
        TypeKind::Scalar(Scalar::Integer { .. }) | TypeKind::Enum(..) => found.push(value.clone()),
        TypeKind::Array(_, Some(length)) => {
            let elements = (0..*length).take(MAX_RANK).filter_map(|index| value.element(index));
            elements.for_each(|element| integer_members(&element, skipped, found))
        }
        TypeKind::Record(members) => members.iter().for_each(|it| integer_members(&value.member(it), skipped, found)),
        _ => {}
    }
}

/// The numbers that the value of an expression stands for.
pub(super) fn listed(value: Value, thread: &dyn ThreadContext) -> Result<Vec<Value>, Failure> {
    let (value, mut all) = (value.as_array(thread).transpose()?.unwrap_or(value), Vec::new());
    match value.ty.kind {
        TypeKind::Array(..) | TypeKind::Record(_) => integer_members(&value, None, &mut all),
        _ => all.push(value),
    }
    Ok(all)
}

pub(super) fn read(value: &Value, thread: &dyn ThreadContext) -> Result<i128, Failure> {
    let scalar = scalar_of(&value.ty).filter(|it| matches!(it, Scalar::Bool | Scalar::Integer { .. }));
    Ok(Number::decode(scalar.ok_or_else(|| Failure::NotIntegers(value.ty.name.clone()))?, value.raw(thread)?).integer())
}

/// The sizes in a template argument. Those that are known only at run time are `None`.
fn sizes(argument: &str, dynamic: i128, found: &mut Vec<Option<i128>>) {
    match (literal_value(argument), split_template(argument)) {
        _ if found.len() > MAX_RANK => {}
        (Some(number), _) => found.push(Some(number).filter(|number| *number != dynamic)),
        (_, Some((name, arguments))) if identifier(name) == "integral_constant" => {
            found.push(arguments.last().and_then(|last| literal_value(last)))
        }
        (_, Some((_, arguments))) => arguments.into_iter().for_each(|inner| sizes(inner, dynamic, found)),
        (None, None) => found.push(None),
    }
}

/// A name that a pattern has captured.
pub(super) struct Bound<'a> {
    pub name: &'a str,
    /// Each is a constant, or a member of the object.
    pub numbers: Vec<Value>,
    pub is_list: bool,
}

/// A capture as a `long`, or an array of those.
pub(super) fn numbers_value(bound: &Bound, thread: &dyn ThreadContext) -> Result<Value, Failure> {
    let numbers = bound.numbers.iter().map(|it| Ok((read(it, thread)? as i64).to_le_bytes()));
    let numbers = numbers.collect::<Result<Vec<_>, Failure>>()?;
    let ty = if bound.is_list { Type::array(integer(8, true), Some(numbers.len() as u64)) } else { integer(8, true) };
    Ok(Value::new(ty, Slot::Known(numbers.as_flattened().into())))
}

/// The stride of each dimension. Those that are not listed follow from their neighbours, and the fastest is `unit`.
pub(super) fn strides<N: Clone>(
    shape: &[N],
    (given, pitch): (&[N], Option<N>),
    is_column_major: bool,
    unit: N,
    product: impl Fn(N, N) -> N,
) -> Vec<N> {
    let mut order: Vec<_> = (0..shape.len()).collect();
    if !is_column_major {
        order.reverse();
    }
    let (mut strides, mut packed) = (shape.to_vec(), unit);
    for (speed, index) in order.into_iter().enumerate() {
        strides[index] = given.get(index).or(pitch.as_ref().filter(|_| speed == 1)).cloned().unwrap_or(packed);
        packed = product(strides[index].clone(), shape[index].clone());
    }
    strides
}

/// The names of the classes of a type's subobjects, outermost first.
fn class_names<'a>(ty: &'a Type, found: &mut Vec<&'a str>) {
    const MAX_CLASSES: usize = 256;
    found.extend(ty.class.iter().map(|class| class.name()).filter(|name| name.len() <= MAX_NAME));
    for member in ty.members() {
        if found.len() < MAX_CLASSES {
            class_names(&member.ty, found);
        }
    }
}

impl ViewScope<'_> {
    fn numbers(&self, queries: &[Query]) -> Result<Vec<i128>, Failure> {
        let mut all = Vec::new();
        for query in queries {
            all.extend(listed(query.evaluate(self)?.value, self)?);
        }
        all.iter().map(|value| read(value, self)).collect()
    }

    pub(super) fn number(&self, query: &Option<Query>) -> Result<Option<i128>, Failure> {
        Ok(self.numbers(query.as_slice())?.pop())
    }
}

impl Description {
    /// The captures of its patterns, if they all match.
    pub(super) fn captures<'a>(&'a self, object: &'a Value) -> Option<Vec<Capture<'a>>> {
        let (ty, mut captures, mut names) = (&*object.ty, Vec::new(), Vec::new());
        (self.members.is_empty() || self.members == object.shape()).then_some(())?;
        if let Some(pattern) = &self.ty {
            captures = pattern.matches(Some(ty.class.as_ref()?.name()).filter(|name| name.len() <= MAX_NAME)?, true)?;
        }
        if !self.contains.is_empty() {
            class_names(ty, &mut names);
        }
        for pattern in &self.contains {
            captures.extend(names.iter().find_map(|name| pattern.search(name, 0))?);
        }
        Some(captures)
    }

    /// The values of the captures. A size that the type leaves open is the object's next integer member, and `$rest` has
    /// those that are left.
    pub(super) fn bind<'a>(
        &self,
        captures: &[Capture<'a>],
        scope: &ViewScope,
        data: Option<&Value>,
    ) -> Result<Vec<Bound<'a>>, Failure> {
        let holder = self.sizes.as_ref().map(|query| query.evaluate(scope)).transpose()?;
        let mut members = Vec::new();
        integer_members(holder.as_ref().map_or(scope.object, |it| &it.value), data.map(|it| &*it.ty), &mut members);
        let (mut members, mut bound) = (members.into_iter(), Vec::new());
        for Capture { name, arguments, is_pack } in captures {
            let mut found = Vec::new();
            arguments.iter().for_each(|argument| sizes(argument, self.dynamic, &mut found));
            let constant = |size| Value::number(integer(8, true), Number::Signed(size));
            let numbers = found.into_iter().map(|size| size.map(constant).or_else(|| members.next()));
            let numbers: Vec<_> = numbers.collect::<Option<_>>().ok_or(Failure::TooFewSizes)?;
            bound.push(Bound { name, is_list: *is_pack || numbers.len() != 1, numbers });
        }
        if self.strides.iter().chain(&self.shape).any(|query| query.names().iter().any(|(name, _)| *name == "$rest")) {
            bound.push(Bound { name: "$rest", numbers: members.collect(), is_list: true });
        }
        Ok(bound)
    }

    /// The object's data, unless the description says where that is.
    pub(super) fn implied_data(&self, object: &Value) -> Option<Value> {
        let is_data = |ty: &Type| matches!(ty.kind, TypeKind::Pointer(_) | TypeKind::Array(..));
        self.data.is_none().then(|| object.first_pointer().or_else(|| object.part(&is_data))).flatten()
    }

    pub(super) fn elements(
        &self,
        object: &Value,
        captures: &[Capture],
        thread: &dyn ThreadContext,
    ) -> Result<Value, Failure> {
        let (implied, scope) = (self.implied_data(object), ViewScope { object, captures: [].into(), thread });
        let bound = self.bind(captures, &scope, implied.as_ref())?;
        let captures = bound.iter().map(|it| Ok((it.name, numbers_value(it, thread)?)));
        let scope = ViewScope { captures: captures.collect::<Result<_, Failure>>()?, ..scope };
        let data = self.data.as_ref().map(|query| query.evaluate(&scope)).transpose()?.map(|it| it.value).or(implied);
        let data = data.map(|data| data.as_array(thread).unwrap_or_else(|| Ok(data.first_pointer().unwrap_or(data))));
        let data = data.transpose()?.ok_or(Failure::NoData)?;
        let first = data.target(thread).or_else(|| data.element(0).map(Ok)).ok_or(Failure::NoData)??;
        let shape = scope.numbers(&self.shape)?;
        if shape.len() > MAX_RANK || shape.iter().any(|extent| !(0..MAX_EXTENT).contains(extent)) {
            return Err(Unavailable::Unreadable("its sizes are impossible, so it may not be initialised".into()).into());
        }
        let (unit, scale) = if self.strides_in_bytes { (first.ty.size, 1) } else { (1, first.ty.size) };
        let (given, pitch) = (scope.numbers(&self.strides)?, scope.number(&self.pitch)?);
        let is_column_major = scope.number(&self.column_major)?.unwrap_or(0) != 0;
        let strides = strides(&shape, (&given, pitch), is_column_major, unit.into(), i128::wrapping_mul);
        let strides = strides.into_iter().map(|it| (it as u64).wrapping_mul(scale));
        let dimensions: Vec<_> = shape.iter().map(|extent| *extent as u64).zip(strides).collect();
        Ok(first.strided(&dimensions))
    }
}
