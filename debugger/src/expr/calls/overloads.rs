//! C++'s overload resolution, among the functions that were compiled.

use std::sync::Arc;

use super::{CallError, Functions};
use crate::expr::operators::{promoted, same};
use crate::symbols::{Scalar, Signature, Slot, Type, TypeKind, names};
use crate::value::{Value, scalar_of};

pub(crate) const CALL_OPERATOR: &str = "operator()";

/// How well an argument fits a parameter, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Identical,
    /// It differs in its qualifiers or its spelling.
    Exact,
    Promotion,
    /// A standard conversion. Of those to a base class, the one with the fewest steps is best.
    Conversion(usize),
    /// To or from a narrow float, which is a class with conversion functions.
    UserDefined,
}

/// A function that a call may mean.
#[derive(Clone)]
pub struct Candidate {
    pub function: Signature,
    /// For a method: where in the object its class is.
    pub object_offset: u64,
    /// Whether a derived class has a method of the same name.
    pub is_hidden: bool,
}

impl From<Signature> for Candidate {
    fn from(function: Signature) -> Self {
        Self { function, object_offset: 0, is_hidden: false }
    }
}

/// The offset of the class `base` in `ty`, and how many steps of derivation lead there.
pub(crate) fn find_base(functions: &dyn Functions, ty: &Type, base: &Type) -> Option<(u64, usize)> {
    let (TypeKind::Record(members), TypeKind::Record(_)) = (&ty.kind, &base.kind) else { return None };
    if functions.is_same_class(ty, base) {
        return Some((0, 0));
    }
    members.iter().filter(|member| member.is_base).find_map(|member| {
        find_base(functions, &member.ty, base).map(|(offset, steps)| (member.offset.wrapping_add(offset), steps + 1))
    })
}

/// Whether two types are the same but for their qualifiers.
pub(crate) fn is_same_type(functions: &dyn Functions, one: &Type, other: &Type) -> bool {
    match (&one.kind, &other.kind) {
        (TypeKind::Record(_), TypeKind::Record(_)) => functions.is_same_class(one, other),
        (TypeKind::Pointer(one), TypeKind::Pointer(other)) => is_same_type(functions, one.ty(), other.ty()),
        (TypeKind::Array(one, length), TypeKind::Array(other, own)) => {
            length == own && is_same_type(functions, one, other)
        }
        (TypeKind::Opaque, TypeKind::Opaque) => {
            one.name.trim_start_matches("const ") == other.name.trim_start_matches("const ")
        }
        _ => same(one, other),
    }
}

/// What a pointer points at, or would once an array or a function has decayed to one.
pub fn pointee(ty: &Type) -> Option<&Type> {
    match &ty.kind {
        TypeKind::Pointer(target) => Some(target.ty()),
        TypeKind::Array(element, _) => Some(element),
        _ => ty.is_function().then_some(ty),
    }
}

/// How an object of type `from` binds to a reference or a pointer to `to`.
fn binding(functions: &dyn Functions, (from, is_const): (&Type, bool), to: &Type) -> Option<Rank> {
    match is_same_type(functions, from, to) {
        _ if is_const && !to.is_const() => None,
        true if is_const == to.is_const() => Some(Rank::Identical),
        true => Some(Rank::Exact),
        false => find_base(functions, from, to).map(|(_, steps)| Rank::Conversion(steps)),
    }
}

fn rank(functions: &dyn Functions, argument: &Value, to: &Type) -> Option<Rank> {
    let from = &*argument.ty;
    let known =
        argument.location.0.first().and_then(|it| if let Slot::Known(bytes) = &it.slot { Some(bytes) } else { None });
    let is_narrow = |ty: &Type| matches!(ty.kind, TypeKind::Scalar(Scalar::Narrow(_)));
    let standard = Rank::Conversion(0);
    match (&to.kind, pointee(from)) {
        (TypeKind::Reference(target), _) => {
            let (target, is_temporary) = (target.ty(), known.is_some());
            let takes_temporaries = target.is_const() || to.name.ends_with("&&");
            let is_allowed = if is_temporary { takes_temporaries } else { !to.name.ends_with("&&") };
            let direct = binding(functions, (from, argument.is_const()), target).filter(|_| is_allowed);
            let converts = takes_temporaries && !is_same_type(functions, from, target);
            direct.or_else(|| rank(functions, argument, target).filter(|_| converts))
        }
        // `0` or `nullptr`.
        (TypeKind::Pointer(_), _)
            if known.is_some_and(|bytes| bytes.iter().all(|byte| *byte == 0))
                && (matches!(from.kind, TypeKind::Scalar(Scalar::Integer { .. })) || from.name == "void *") =>
        {
            Some(standard)
        }
        (TypeKind::Pointer(target), Some(element)) => {
            let (target, is_const) =
                (target.ty(), element.is_const() || from.target().is_none() && argument.is_const());
            let takes_any = target.name == "const void" || target.name == "void" && !is_const;
            binding(functions, (element, is_const), target).or(takes_any.then_some(Rank::Conversion(usize::MAX - 1)))
        }
        (TypeKind::Scalar(Scalar::Bool), Some(_)) => Some(Rank::Conversion(usize::MAX)),
        (TypeKind::Record(_), _) => match find_base(functions, from, to)? {
            (_, 0) => Some(Rank::Identical),
            (_, steps) => Some(Rank::Conversion(steps)),
        },
        (TypeKind::Array(..), _) => is_same_type(functions, from, to).then_some(Rank::Identical),
        (TypeKind::Enum(..), _) => same(from, to).then_some(Rank::Identical),
        (TypeKind::Scalar(_), None) if scalar_of(from).is_some() => Some(match same(from, to) {
            // `long` and `long long` are told apart only by their names, which a computed value does not keep.
            true if known.is_some() || from.name.contains("long long") == to.name.contains("long long") => {
                Rank::Identical
            }
            true => Rank::Exact,
            false if is_narrow(from) || is_narrow(to) => Rank::UserDefined,
            false if same(&promoted(from), to) => Rank::Promotion,
            // A small enumeration has a fixed underlying type.
            false if matches!(from.kind, TypeKind::Enum(..)) && to.size == from.size && to.size < 4 => Rank::Promotion,
            false if [from, to].iter().all(|ty| scalar_of(ty) == Some(Scalar::Float)) && to.size == 8 => {
                Rank::Promotion
            }
            false => standard,
        }),
        _ => None,
    }
}

/// The rank of the object and of each argument, if `function` can take them as its first.
fn ranks(
    functions: &dyn Functions,
    function: &Signature,
    is_object_const: bool,
    arguments: &[&Value],
) -> Option<Vec<Rank>> {
    let object =
        if function.class.is_none() || function.is_const() == is_object_const { Rank::Identical } else { Rank::Exact };
    let each = arguments.iter().zip(&function.parameters).map(|(argument, to)| {
        // An argument of another type might select another instance of a template, one that was never compiled.
        rank(functions, argument, to).filter(|rank| *rank <= Rank::Exact || !function.is_template())
    });
    (arguments.len() <= function.parameters.len()).then(|| [Some(object)].into_iter().chain(each).collect())?
}

/// How near the scope of `function` is to the code in `from`, for a call by the name `typed`. 0 if it does not enclose it.
pub(crate) fn nearness(function: &Signature, typed: &str, from: &str) -> usize {
    let name = function.template_name().trim_start_matches("(anonymous namespace)::");
    name.strip_suffix(typed).filter(|scope| from.starts_with(scope)).map_or(0, |scope| scope.len() + 1)
}

/// Gives the functions that take the place of the methods of the class at an offset in an object.
type Overriders<'a, E> = dyn FnMut(&Arc<Type>, u64) -> Result<Vec<Signature>, E> + 'a;

/// The methods called `name` of the class at `offset` in an object, and those of its bases.
pub(crate) fn methods<E>(
    functions: &dyn Functions,
    (class, offset): (&Arc<Type>, u64),
    name: &str,
    overriders_in: &mut Overriders<E>,
) -> Result<Vec<Candidate>, E> {
    let (mut own, overriders) = (functions.methods_of(class, name), overriders_in(class, offset)?);
    own.retain(|it| overriders.iter().all(|overrider| overrider.parameter_list() != it.parameter_list()));
    own.extend(overriders);
    let hides_inherited = !own.is_empty();
    let mut found: Vec<_> =
        own.into_iter().map(|function| Candidate { object_offset: offset, ..function.into() }).collect();
    for base in class.members().iter().filter(|member| member.is_base) {
        let inherited = methods(functions, (&base.ty, offset.wrapping_add(base.offset)), name, overriders_in);
        match hides_inherited {
            false => found.extend(inherited?),
            true => found.extend(inherited.into_iter().flatten().map(|it| Candidate { is_hidden: true, ..it })),
        }
    }
    Ok(found)
}

/// The functions that are no methods and that `typed` may mean.
pub(crate) fn free_functions(functions: &dyn Functions, typed: &str) -> Vec<Candidate> {
    let all = functions.functions_named(typed.rsplit("::").next().unwrap_or(typed));
    let meant =
        all.iter().filter(|function| function.class.is_none() && names::ends_with(function.template_name(), typed));
    meant.cloned().map(Candidate::from).collect()
}

/// One call, as it is written in the function `from`.
pub struct CallSite<'a> {
    pub name: &'a str,
    pub from: &'a str,
    pub is_object_const: bool,
    pub arguments: &'a [&'a Value],
}

/// The candidate that fits no argument worse than any other does, and one better.
pub(crate) fn best<'c>(
    functions: &dyn Functions,
    site: &CallSite,
    all: &'c [Candidate],
) -> Result<&'c Candidate, CallError> {
    let describe = |it: &Candidate| format!("{}{}", it.function.name, it.function.parameter_list());
    let ranked =
        all.iter().filter_map(|it| Some((it, ranks(functions, &it.function, site.is_object_const, site.arguments)?)));
    let (mut viable, unsure): (Vec<_>, Vec<_>) =
        ranked.partition(|(it, _)| !it.is_hidden && it.function.parameters.len() == site.arguments.len());
    let nearness = |it: &Candidate| nearness(&it.function, site.name, site.from);
    let nearest = viable.iter().map(|(it, _)| nearness(it)).max().ok_or_else(|| CallError::NoOverload {
        name: site.name.into(),
        arguments: site.arguments.iter().map(|it| &*it.ty.name).collect::<Vec<_>>().join(", "),
        overloads: all.iter().map(|it| format!("`{}`", describe(it))).collect::<Vec<_>>().join(", "),
    })?;
    viable.retain(|(it, _)| nearness(it) == nearest);
    viable.sort_by_key(|(it, ranks)| (ranks.clone(), it.function.is_template()));
    let ((first, own), others) = viable.split_first().expect("the nearest is kept");
    let is_beaten = |(other, ranks): &&(&Candidate, Vec<Rank>)| match own == ranks {
        true => other.function.is_template() && !first.function.is_template(),
        false => own.iter().zip(ranks).all(|(own, other)| own <= other),
    };
    // The debug information does not say which parameters have defaults, nor what a `using` has made visible.
    let better = unsure
        .iter()
        .find(|(it, ranks)| nearness(it) >= nearest && ranks.iter().zip(own).skip(1).any(|(other, own)| other < own));
    let scope = |it: &Candidate| names::split_scope(it.function.template_name()).0.to_string();
    let is_rival = |other: &Candidate| nearest == 0 && first.function.class.is_none() && scope(other) != scope(first);
    (others.iter().find(|other| !is_beaten(other) || is_rival(other.0)))
        .or(better)
        .map_or(Ok(first), |(other, _)| Err(CallError::Ambiguous(describe(first), describe(other))))
}
