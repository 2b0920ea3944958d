//! Which rules the GPU applies by itself, with no stop, and the code for them.

use std::sync::Arc;

use super::resolve::{self, BoundSite};
use super::rule::{self, Piece, RuleError};
use super::{Breakpoint, Breakpoints, Request, later_sites};
use crate::backend::live::MAX_VALUES;
use crate::expr::filter::{Action, Filter, HitTest, LowerError, ParsedRule};
use crate::instrument::Source;
use crate::instrument::passes::conditions::{ProbePlan, ProbeScope};
use crate::symbols::Type;
use crate::value::Radix;

/// Why the debugger has to count and log a breakpoint's hits. The text is a clause, to follow "since".
#[derive(Debug, thiserror::Error)]
pub(super) enum NotRecorded {
    #[error("another breakpoint is at the same place")]
    Shared,
    #[error("its module was instrumented as a whole when it loaded")]
    WholeModule,
    #[error("the compiler has split its line")]
    SplitLine,
    #[error("its hit count is one of launches")]
    CountsLaunches,
    #[error("the GPU counts only at a line that is in the kernel itself, and there just once")]
    NoCounter,
    #[error("its message has more than {MAX_VALUES} values")]
    TooManyValues,
    #[error("only the debugger can gather a tile")]
    Tile,
    #[error("it is too large for a probe")]
    TooLarge,
    #[error(transparent)]
    Invalid(#[from] RuleError),
    #[error(transparent)]
    Unsupported(#[from] LowerError),
}

/// What the records with one tag have: the type of each value, and how it is shown.
pub(super) struct RecordFormat {
    pub tag: u32,
    pub values: Vec<(Arc<Type>, Radix)>,
}

impl Breakpoints {
    /// The tag for a breakpoint's records with these values. Another rule, or other types, get another one.
    fn tag(&self, breakpoint: &Breakpoint, values: Vec<(Arc<Type>, Radix)>) -> u32 {
        let formats = &mut breakpoint.counts.borrow_mut().formats;
        let key = |(ty, _): &(Arc<Type>, Radix)| (ty.resolved_name(), ty.size);
        let known = formats.iter().find(|format| format.values.iter().map(key).eq(values.iter().map(key)));
        known.map(|format| format.tag).unwrap_or_else(|| {
            let tag = self.last_tag.get() + 1;
            self.last_tag.set(tag);
            formats.push(RecordFormat { tag, values });
            tag
        })
    }

    /// Makes sure that each hit of a probe at `site` is one of the breakpoint, and that the probe can count them.
    fn check_site(&self, source: &Source, breakpoint: &Breakpoint, site: BoundSite) -> Result<(), NotRecorded> {
        let (symbols, is_on_line) = (&source.symbols, matches!(breakpoint.request, Request::Line { .. }));
        let resolution = resolve::in_cubin(&breakpoint.request, symbols, &self.sources);
        let all = resolution.binding().map_or(&[][..], |binding| &binding.sites);
        let near = || all.iter().filter(|other| other.at.section() == site.at.section());
        let leads_to_another = |start: &BoundSite| {
            !later_sites(symbols, (start.at, start.depth), is_on_line, &|at| near().any(|it| it.at == at)).is_empty()
        };
        let may_be_split = !source.is_optimised() && (is_on_line || site.depth > 0) && near().count() > 1;
        if ProbePlan::is_split(source, site.at, site.depth) || may_be_split && near().any(leads_to_another) {
            return Err(NotRecorded::SplitLine);
        }
        let kernel = symbols.cubin().function_at(site.at).filter(|_| ProbePlan::can_count(source, site.at));
        let is_alone = |entry| all.iter().filter(|other| symbols.reaches(entry, [other.at])).count() == 1;
        match kernel {
            _ if breakpoint.rule.hits.is_none() => Ok(()),
            Some(_) if !is_on_line && site.depth == 0 => Err(NotRecorded::CountsLaunches),
            Some(kernel) if is_alone(kernel.range.start) => Ok(()),
            _ => Err(NotRecorded::NoCounter),
        }
    }

    /// The code that applies the whole rule of the breakpoint at a probe. None if no breakpoint there counts or logs.
    pub(super) fn recorder(
        &self,
        source: &Source,
        users: &[(&Breakpoint, BoundSite)],
        can_record: bool,
    ) -> Option<Result<Filter, NotRecorded>> {
        let &(breakpoint, site) = users.iter().find(|(breakpoint, _)| breakpoint.rule.counts_or_logs())?;
        Some(match () {
            () if users.iter().any(|(other, _)| other.id != breakpoint.id) => Err(NotRecorded::Shared),
            () if !can_record => Err(NotRecorded::WholeModule),
            () => self.check_site(source, breakpoint, site).and_then(|()| self.lower(source, breakpoint, site)),
        })
    }

    fn lower(&self, source: &Source, breakpoint: &Breakpoint, site: BoundSite) -> Result<Filter, NotRecorded> {
        let (rule, parse) = (&breakpoint.rule, |text: &str| rule::parse_at(text, &source.symbols, &[site]));
        let pieces = rule.log.as_deref().map(rule::pieces).transpose()?;
        let parsed = ParsedRule {
            condition: rule.condition.as_deref().map(parse).transpose()?,
            hits: rule.hits.as_deref().map(HitTest::parse).transpose()?,
            action: match &pieces {
                None => Action::Stop,
                Some(pieces) if rule::is_for_launch(pieces) => Action::Summarise,
                Some(_) => Action::Log,
            },
            values: pieces.iter().flatten().filter_map(Piece::expression).map(parse).collect::<Result<_, _>>()?,
        };
        if parsed.values.len() > MAX_VALUES {
            return Err(NotRecorded::TooManyValues);
        }
        let radices = parsed.values.iter().map(|query| query.radix.unwrap_or_default());
        let scope = ProbeScope { source, at: site.at, depth: site.depth };
        let filter =
            Filter::for_rule(&parsed, &scope, |types| self.tag(breakpoint, types.into_iter().zip(radices).collect()))?;
        match () {
            () if ProbeScope::reads_tile(&filter.steps) => Err(NotRecorded::Tile),
            () if ProbePlan::can_compile(&filter) => Ok(filter),
            () => Err(NotRecorded::TooLarge),
        }
    }
}
