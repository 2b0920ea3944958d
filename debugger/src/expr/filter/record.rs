//! Lowers a whole rule, so that the GPU counts and records hits with no stop.
//!
//! This code is exact. Where a condition's filter would pass a thread in doubt, this leaves the warp's hit to the debugger.

use std::sync::Arc;

use super::{Filter, FilterStep, Lowered, Lowering, NameResolver, Op, Reg, unsupported};
use crate::expr::syntax::Query;
use crate::symbols::{Type, TypeKind};

/// The numbers of the hits that count: each multiple of `period` from `first` to `last`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HitTest {
    pub(crate) first: u64,
    pub(crate) last: u64,
    pub(crate) period: u64,
}

impl HitTest {
    pub(crate) fn passes(self, hit: u64) -> bool {
        (self.first..=self.last).contains(&hit) && hit.is_multiple_of(self.period)
    }
}

/// What becomes of a hit that counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// The thread stops.
    Stop,
    /// Its values are printed.
    Log,
    /// Its values go into a summary, when its launch has ended.
    Summarise,
}

/// The last step of such code. It yields whether the thread is to stop.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Recording {
    pub(crate) action: Action,
    /// What the debugger knows the rule by. It is never 0.
    pub(crate) tag: Reg,
    /// Whether the condition holds.
    pub(crate) holds: Reg,
    /// Whether it has a hit count, and so a [`FilterStep::HitNumber`].
    pub(crate) counts: bool,
    /// Whether the hit count is met too.
    pub(crate) is_due: Reg,
    pub(crate) values: Vec<Reg>,
}

/// A rule whose expressions have been parsed.
pub(crate) struct ParsedRule {
    pub condition: Option<Query>,
    pub hits: Option<HitTest>,
    pub action: Action,
    pub values: Vec<Query>,
}

impl Lowering<'_> {
    fn setting(&mut self, bits: u64) -> Reg {
        self.filter.literals.push(bits);
        self.filter.push(FilterStep::Literal(self.filter.literals.len() - 1))
    }

    fn meets(&mut self, test: HitTest) -> Reg {
        let hit = self.filter.push(FilterStep::HitNumber);
        let [first, last, period] = [test.first, test.last, test.period].map(|bits| self.setting(bits));
        let below = self.apply(Op::Less { signed: false }, hit, first);
        let above = self.apply(Op::Less { signed: false }, last, hit);
        let rest = self.apply(Op::Remainder { signed: false }, hit, period);
        let misses = [above, rest].into_iter().fold(below, |any, next| self.apply(Op::Or, any, next));
        self.apply_fixed(Op::Equal, misses, 0)
    }

    fn value(&mut self, query: &Query, action: Action) -> Lowered<(Reg, Arc<Type>)> {
        let object = self.object(&query.node)?;
        match object.ty.kind {
            _ if object.is_bit_field() => unsupported("printing a bit field"),
            TypeKind::Array(..) => unsupported("whole arrays"),
            // A line tells what it points at.
            TypeKind::Pointer(_) if action == Action::Log => unsupported("printing a pointer"),
            _ => self.read(&object).map(|number| (number.reg, number.ty)),
        }
    }
}

impl Filter {
    /// The code for all of `rule`. `tag` is given the types of the values, and answers what their records are to carry.
    pub(crate) fn for_rule(
        rule: &ParsedRule,
        surroundings: &dyn NameResolver,
        tag: impl FnOnce(Vec<Arc<Type>>) -> u32,
    ) -> Lowered<Self> {
        let mut filter = Self::default();
        let left_out = rule.condition.as_ref().map(|condition| filter.admit(condition, surroundings)).transpose()?;
        left_out.flatten().map_or(Ok(()), Err)?;
        let holds = filter.steps.len().checked_sub(1).map_or_else(|| filter.push(FilterStep::Fixed(1)), Reg);
        let mut lowering =
            Lowering { filter: &mut filter, surroundings, active: holds, approximated: None, bound: Vec::new() };
        if let Some(test) = rule.hits {
            let meets = lowering.meets(test);
            lowering.active = lowering.apply(Op::And, holds, meets);
        }
        let values = rule.values.iter().map(|query| lowering.value(query, rule.action));
        let (values, types) = values.collect::<Lowered<(Vec<_>, Vec<_>)>>()?;
        let (tag, is_due) = (lowering.setting(tag(types).into()), lowering.active);
        let recording = Recording { action: rule.action, tag, holds, counts: rule.hits.is_some(), is_due, values };
        filter.steps.push(FilterStep::Record(recording.into()));
        Ok(filter)
    }
}
