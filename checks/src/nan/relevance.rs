//! Which values need a tag: those that can come from an instruction that makes a NaN, and can go to a store.
//!
//! The order of statements plays no part, and all local memory counts as one value.

use std::collections::{BTreeMap, HashMap, HashSet};

use cudap_ptx::Statement;
use cudap_ptx::token::address;

use super::effects::{Function, Memory, Parameter, Source};
use crate::definitions::Register;

/// What can hold a value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Holder<'a> {
    Register(usize, Register<'a>),
    Parameter(Parameter),
    Local,
    /// Where every NaN that is made comes from, and where every one that is stored goes.
    Start,
    End,
}

impl<'a> Holder<'a> {
    /// None for an operand that is no register of a number's size.
    pub fn register(function: &Function<'a>, user: &Statement, operand: &'a str) -> Option<Self> {
        let declaration = function.definitions.body.declaration(user.scope, operand)?;
        matches!(declaration.size, 2 | 4 | 8).then_some(Self::Register(function.index, (declaration.scope, operand)))
    }

    /// None for memory that is not the thread's own.
    pub fn memory(memory: Memory) -> Option<Self> {
        match memory {
            Memory::Parameter(parameter) => Some(Self::Parameter(parameter)),
            Memory::Local(_) | Memory::Generic(_) => Some(Self::Local),
            Memory::Outside => None,
        }
    }
}

/// A way that a value can go.
type Edge<'a> = (Holder<'a>, Holder<'a>);

fn edges<'a>(function: &Function<'a>) -> Vec<Edge<'a>> {
    let (mut edges, mut pointers) = (Vec::new(), HashSet::new());
    for (statement, effect) in function.statements().iter().zip(&function.effects) {
        let register = |operand: &'a str| Holder::register(function, statement, operand);
        pointers.extend(statement.operands.iter().filter_map(|operand| register(address(operand)?.0)));
        for (value, bytes) in &effect.stores {
            let end = matches!(bytes.memory, Memory::Generic(_) | Memory::Outside).then_some(Holder::End);
            edges.extend([Holder::memory(bytes.memory), end].into_iter().filter_map(|to| register(value).zip(to)));
        }
        for (result, source) in &effect.assignments {
            let from = match source {
                Source::Copy(operands) => operands.iter().copied().map(register).collect(),
                Source::Select { one, other, .. } => vec![register(one), register(other)],
                Source::Shuffle { value, .. } => vec![register(value)],
                Source::Load(bytes) => vec![Holder::memory(bytes.memory)],
                Source::Compute(arithmetic) => {
                    let operands = arithmetic.parts.iter().flat_map(|(_, operands)| operands).chain(&effect.factors);
                    operands
                        .map(|it| register(it.operand))
                        .chain([arithmetic.can_make.then_some(Holder::Start)])
                        .collect()
                }
            };
            edges.extend(from.into_iter().filter_map(|from| from.zip(register(result))));
        }
    }
    edges.retain(|(_, to)| !pointers.contains(to));
    edges
}

fn reached<'a>(first: Holder<'a>, edges: impl Iterator<Item = Edge<'a>>) -> HashSet<Holder<'a>> {
    let mut next: HashMap<_, Vec<_>> = HashMap::new();
    edges.for_each(|(from, to)| next.entry(from).or_default().push(to));
    let (mut seen, mut work) = (HashSet::new(), vec![first]);
    while let Some(holder) = work.pop() {
        if seen.insert(holder) {
            work.extend(next.remove(&holder).into_iter().flatten());
        }
    }
    seen
}

/// The holders that need a tag.
pub(super) struct Relevance<'a>(HashSet<Holder<'a>>);

impl<'a> Relevance<'a> {
    pub fn of(functions: &BTreeMap<usize, Function<'a>>) -> Self {
        let edges = Vec::from_iter(functions.values().flat_map(edges));
        let made = reached(Holder::Start, edges.iter().copied());
        Self(&made & &reached(Holder::End, edges.iter().map(|&(from, to)| (to, from))))
    }

    pub fn includes(&self, holder: &Holder<'a>) -> bool {
        self.0.contains(holder)
    }
}
