//! What can be typed next.

use std::collections::HashSet;

use super::command::VERBS;
use crate::expr::{self, FUNCTIONS, Query};
use crate::inspect::{COORDINATES, HostScope, Scope, Table};
use crate::symbols::Kind;

/// The most that are offered.
const MAX_COMPLETIONS: usize = 500;

/// What sort of word a completion is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum CompletionKind {
    Variable,
    Member,
    Function,
    Keyword,
}

/// One way to finish the word under the cursor.
#[derive(Debug, Clone)]
pub struct Completion {
    /// The whole word.
    pub text: String,
    /// What it is.
    pub kind: CompletionKind,
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '$' | ':')
}

/// The end of `text` that a member can be asked of, such as `a[i + 1].b`.
fn last_operand(text: &str) -> &str {
    let mut depth = 0;
    let before = text.char_indices().rev().find(|&(at, c)| {
        depth += i32::from(matches!(c, ')' | ']')) - i32::from(matches!(c, '(' | '['));
        let in_arrow = c == '>' && text[..at].ends_with('-') || c == '-' && text[at..].starts_with("->");
        depth < 0 || depth == 0 && !(is_word(c) || in_arrow || matches!(c, '.' | '(' | '['))
    });
    before.map_or(text, |(at, c)| &text[at + c.len_utf8()..])
}

fn members<S: expr::Scope>(scope: &S, operand: &str) -> Option<Vec<String>> {
    let value = Query::parse(operand, &|name| scope.type_named(name)).ok()?.evaluate(scope).ok()?.value;
    let ty = value.as_pointer().unwrap_or(value).ty;
    Some(match &ty.kind {
        Kind::Pointer(target) | Kind::Reference(target) => target.ty().member_names(),
        Kind::Array(element, _) => element.member_names(),
        _ => ty.member_names(),
    })
}

/// The ways to go on from `typed`, and the end of it that each one replaces.
pub fn complete<'t>(scope: Option<&Scope>, typed: &'t str) -> (&'t str, Vec<Completion>) {
    let names = |scope: &Scope, with_registers: bool| {
        let registers = with_registers.then(|| scope.gpu().registers_of(scope.thread().lane)).into_iter().flatten();
        scope.names().into_iter().chain(registers.map(|register| format!("${register}"))).collect()
    };
    complete_in(scope, names, typed)
}

/// The same in a frame of the host.
pub fn complete_on_host<'t>(scope: &HostScope, typed: &'t str) -> (&'t str, Vec<Completion>) {
    let names = |scope: &HostScope, with_registers| {
        scope.names().into_iter().filter(|it| with_registers || !it.starts_with('$')).collect()
    };
    complete_in(Some(scope), names, typed)
}

fn complete_in<'t, S: expr::Scope>(
    scope: Option<&S>,
    names: impl Fn(&S, bool) -> Vec<String>,
    typed: &'t str,
) -> (&'t str, Vec<Completion>) {
    let (before, begun) = typed.split_at(typed.trim_end_matches(is_word).len());
    let keywords =
        |words: &[&str]| words.iter().map(|word| (word.to_string(), CompletionKind::Keyword)).collect::<Vec<_>>();
    let of_kind = |names: Vec<String>, kind| names.into_iter().map(move |name| (name, kind));
    let record = before.strip_suffix('.').or(before.strip_suffix("->")).map(last_operand);
    let offered = match before.split_whitespace().collect::<Vec<_>>()[..] {
        ["cuda"] => keywords(&[COORDINATES, VERBS].concat()),
        ["cuda", "step"] => keywords(&["warp", "block"]),
        ["cuda", "continue"] => keywords(&["launch"]),
        ["info"] => keywords(&["cuda", "breakpoints"]),
        ["info", "cuda"] => keywords(&Table::ALL.map(|(name, _)| name)),
        ["info", "cuda", ..] => keywords(COORDINATES),
        ["cuda", word, ..] if word != "find" => keywords(COORDINATES),
        _ if before.strip_suffix('@').is_some_and(|rest| !rest.ends_with(|c| is_word(c) || c == ']' || c == ')')) => {
            keywords(&["warp", "block", "grid", "at"])
        }
        _ if let Some(record) = record => {
            of_kind(scope.and_then(|scope| members(scope, record)).unwrap_or_default(), CompletionKind::Member)
                .collect()
        }
        ref words => {
            let names = scope.map(|scope| names(scope, begun.starts_with('$'))).unwrap_or_default();
            let functions = of_kind(FUNCTIONS.iter().map(|name| name.to_string()).collect(), CompletionKind::Function);
            let commands = keywords(if words.is_empty() { &["cuda", "info", "help", "sizeof"] } else { &["sizeof"] });
            of_kind(names, CompletionKind::Variable).chain(functions).chain(commands).collect()
        }
    };
    let (mut seen, start) = (HashSet::new(), begun.to_lowercase());
    let begins_so = |name: &str| {
        [name, name.rsplit("::").next().unwrap_or(name)].iter().any(|name| name.to_lowercase().starts_with(&start))
    };
    let fitting = offered.into_iter().filter(|(text, _)| begins_so(text) && seen.insert(text.clone()));
    (begun, fitting.take(MAX_COMPLETIONS).map(|(text, kind)| Completion { text, kind }).collect())
}
