//! What a breakpoint asks beyond its place: a condition, a hit count, a message to log.

use std::sync::Arc;

use super::resolve::{Binding, BoundSite};
use crate::backend::GpuError;
use crate::expr::filter::HitTest;
use crate::expr::{self, LookupError, Query, builtin_type};
use crate::inspect::{template_type, why_not_at};
use crate::symbols::{Symbols, Type};

/// Why a rule cannot be applied. The first `String` of a variant is the text that is at fault.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    /// The hit count cannot be read, or no hit passes it.
    #[error("`{0:.40}` is not a hit count that can be met. Write `5`, `>=5` or `%10`; the first hit is 1.")]
    HitCount(String),
    /// An expression of the log message has no end.
    #[error("A `{{` in the log message is never closed. For the brace itself, write `{{{{`.")]
    UnclosedBrace,
    /// The log message has values both of one thread and of a launch.
    #[error(
        "A log message is either for each thread or for each launch. Put `@launch` before all its expressions, or none."
    )]
    MixedMessage,
    /// A host thread has hit a log point that is for launches.
    #[error("`@launch` is for the threads of a kernel, and this is host code.")]
    NoLaunch,
    /// An expression cannot be parsed, for this reason.
    #[error("In `{0:.60}`: {1}")]
    Syntax(String, String),
    /// An expression would change the program.
    #[error("In `{0:.60}`: A breakpoint cannot assign. To compare, write `==`.")]
    Assignment(String),
    /// An expression is over several threads.
    #[error(
        "In `{0:.60}`: A breakpoint looks at each thread by itself, so leave out `@warp`, `@block` or `@grid`. A log message can have `{{@launch x}}`."
    )]
    AcrossThreads(String),
    /// A name means nothing in the kernel that the breakpoint is in.
    #[error(transparent)]
    UnknownName(LookupError),
    /// An expression has no value in a thread.
    #[error(transparent)]
    Evaluation(#[from] expr::Error),
    /// A GPU thread has no frames.
    #[error("The stack cannot be read: {0}.")]
    GpuStack(GpuError),
    /// A host thread has none.
    #[error("The thread's stack cannot be read.")]
    HostStack,
}

/// A breakpoint's extras, as the user typed them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rule {
    pub(super) condition: Option<String>,
    pub(super) hits: Option<String>,
    pub(super) log: Option<String>,
}

/// A part of a log message.
pub(super) enum Piece<'a> {
    Text(&'a str),
    Expression(&'a str),
    /// What follows `@launch`.
    Summary(&'a str),
}

impl HitTest {
    pub(super) fn parse(text: &str) -> Result<Self, RuleError> {
        let bare = text.replace(|c: char| c.is_whitespace() || c == ',' || c == '_', "");
        let bare = bare.strip_suffix("==0").filter(|rest| rest.starts_with('%')).unwrap_or(&bare);
        let (operator, number) = bare.split_at(bare.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
        let test = |number: u64| {
            let (first, last, period) = match operator {
                "" | "=" | "==" => (number, number, 1),
                ">=" => (number, u64::MAX, 1),
                ">" => (number.checked_add(1)?, u64::MAX, 1),
                "<=" => (1, number, 1),
                "<" => (1, number.checked_sub(1)?, 1),
                "%" => (1, u64::MAX, number),
                _ => return None,
            };
            (last > 0 && period > 0).then_some(Self { first, last, period })
        };
        number.parse().ok().and_then(test).ok_or_else(|| RuleError::HitCount(text.into()))
    }
}

impl<'a> Piece<'a> {
    /// Its expression, unless it is text.
    pub fn expression(&self) -> Option<&'a str> {
        if let Self::Expression(text) | Self::Summary(text) = self { Some(text) } else { None }
    }

    /// A message with `values` in the places of its expressions.
    pub fn fill(pieces: &[Self], values: &mut dyn Iterator<Item = String>) -> String {
        let text = |piece: &Self| if let Self::Text(text) = piece { Some(text.to_string()) } else { values.next() };
        pieces.iter().filter_map(text).collect()
    }
}

/// Whether a message is printed once for each launch.
pub(super) fn is_for_launch(pieces: &[Piece]) -> bool {
    pieces.iter().any(|piece| matches!(piece, Piece::Summary(_)))
}

/// Splits a log message at its `{expressions}`. A doubled brace stands for itself.
pub(super) fn pieces(mut rest: &str) -> Result<Vec<Piece<'_>>, RuleError> {
    let mut pieces = Vec::new();
    while let Some(at) = rest.find(['{', '}']) {
        let (brace, after) = rest[at..].split_at(1);
        if brace == "}" || after.starts_with('{') {
            pieces.push(Piece::Text(&rest[..=at]));
            rest = after.strip_prefix(brace).unwrap_or(after);
        } else {
            let (expression, after) = after.split_once('}').ok_or(RuleError::UnclosedBrace)?;
            let summary = expression.trim_start().strip_prefix("@launch");
            let summary = summary.filter(|rest| !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_'));
            pieces.extend([Piece::Text(&rest[..at]), summary.map_or(Piece::Expression(expression), Piece::Summary)]);
            rest = after;
        }
    }
    pieces.push(Piece::Text(rest));
    let is_mixed = is_for_launch(&pieces) && pieces.iter().any(|piece| matches!(piece, Piece::Expression(_)));
    if is_mixed { Err(RuleError::MixedMessage) } else { Ok(pieces) }
}

/// Parses a condition, or an expression of a log message. It is for one thread, and changes nothing.
fn parse(text: &str, types: &dyn Fn(&str) -> Option<Arc<Type>>) -> Result<Query, RuleError> {
    checked(text, Query::parse(text, types))
}

/// The same in a frame.
pub(super) fn parse_in(text: &str, scope: &impl expr::Scope) -> Result<Query, RuleError> {
    checked(text, Query::parse_in(text, scope))
}

fn checked(text: &str, parsed: Result<Query, expr::Error>) -> Result<Query, RuleError> {
    let first_line = |error: expr::Error| error.pointing_into(text).lines().next().unwrap_or_default().into();
    match parsed.map_err(|error| RuleError::Syntax(text.into(), first_line(error)))? {
        query if query.is_assignment() => Err(RuleError::Assignment(text.into())),
        query if query.extent.is_some() => Err(RuleError::AcrossThreads(text.into())),
        query => Ok(query),
    }
}

fn is_known_at(name: &str, symbols: &Symbols, sites: &[BoundSite]) -> bool {
    sites.iter().any(|site| why_not_at(symbols, site.at, site.depth, name).is_none())
}

/// The same at `sites`, with no thread there.
pub(super) fn parse_at(text: &str, symbols: &Symbols, sites: &[BoundSite]) -> Result<Query, RuleError> {
    parse(text, &|name| {
        let parameter = || sites.iter().find_map(|site| template_type(symbols, site.at, site.depth, name));
        builtin_type(name)
            .or_else(parameter)
            .or_else(|| symbols.type_named(name))
            .filter(|_| !is_known_at(name, symbols, sites))
    })
}

impl Rule {
    /// A text that is blank counts as none.
    pub fn new(condition: Option<String>, hits: Option<String>, log: Option<String>) -> Self {
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        Self { condition: given(condition), hits: given(hits), log: given(log) }
    }

    /// Whether the breakpoint simply stops every time.
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// The names that its expressions use.
    pub(super) fn names(&self) -> Vec<String> {
        let logged = self.log.as_deref().and_then(|log| pieces(log).ok()).unwrap_or_default();
        let texts = self.condition.as_deref().into_iter().chain(logged.iter().filter_map(Piece::expression));
        let names = |query: Query| Vec::from_iter(query.names().into_iter().map(|(name, _)| name.to_string()));
        texts.filter_map(|text| parse(text, &builtin_type).ok()).flat_map(names).collect()
    }

    /// Whether it has a hit count or a log message.
    pub(super) fn counts_or_logs(&self) -> bool {
        self.hits.is_some() || self.log.is_some()
    }

    /// Whether its message is printed once for each launch.
    pub(super) fn is_for_launch(&self) -> bool {
        self.log.as_deref().is_some_and(|log| pieces(log).is_ok_and(|pieces| is_for_launch(&pieces)))
    }

    /// What the user should know of it at `binding`, or what is wrong with it, as far as that can be told yet.
    pub(super) fn review(&self, binding: Option<&Binding>, counts_launches: bool) -> Result<Vec<String>, RuleError> {
        self.hits.as_deref().map(HitTest::parse).transpose()?;
        let logged = self.log.as_deref().map(pieces).transpose()?.unwrap_or_default();
        let logged = logged.iter().filter_map(Piece::expression);
        let mut notes = Vec::new();
        for text in self.condition.as_deref().into_iter().chain(logged) {
            let Some((symbols, sites)) = binding.and_then(|binding| Some((binding.symbols.as_ref()?, &binding.sites)))
            else {
                // It is not known yet which names are types.
                parse(text, &builtin_type)
                    .or_else(|why| parse(text, &|name| Some(Type::opaque(name))).map_err(|_| why))?;
                continue;
            };
            let query = parse_at(text, symbols, sites)?;
            let Some(((name, _), site)) =
                query.names().into_iter().find(|(name, _)| !is_known_at(name, symbols, sites)).zip(sites.first())
            else {
                continue;
            };
            let Some(why) = why_not_at(symbols, site.at, site.depth, name) else { continue };
            if symbols.cubin().function_at(site.at).is_some_and(|function| function.is_kernel) {
                return Err(RuleError::UnknownName(why));
            }
            let note = format!("{why} It will be looked for in the callers.");
            notes.extend((!notes.contains(&note)).then_some(note));
        }
        notes.extend(self.hits.as_ref().map(|_| match (counts_launches, &self.condition) {
            (true, None) => "The hit count counts launches.".into(),
            (true, Some(_)) => "The hit count counts the launches in which the condition holds.".into(),
            (false, None) => "The hit count counts each thread's own hits.".into(),
            (false, Some(_)) => "The hit count counts each thread's own hits at which the condition holds.".into(),
        }));
        Ok(notes)
    }
}
