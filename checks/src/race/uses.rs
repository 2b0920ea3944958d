//! What becomes of the values that a function loads. That tells a flag from data.

use std::collections::{BTreeSet, HashMap, HashSet};

use cudap_ptx::analysis::{CallGraph, UsedNames};
use cudap_ptx::token::symbols;
use cudap_ptx::{Body, Signature, Statement};

use crate::editor::At;

/// Registers and parameters. Each call has parameters of its own, and so the scope that declares a name is part of it.
type Names<'a> = HashSet<(Option<usize>, &'a str)>;

/// How deep the calls are followed that lead to a compare-and-swap.
const MAX_DEPTH: usize = 8;

struct FunctionUses<'a> {
    names: UsedNames<'a>,
    read: Names<'a>,
    tested: Names<'a>,
    expected: Names<'a>,
}

pub(super) struct Uses<'a> {
    graph: &'a CallGraph<'a>,
    functions: HashMap<usize, FunctionUses<'a>>,
}

fn names<'a>(body: &Body, statement: &Statement, text: &'a str) -> impl Iterator<Item = (Option<usize>, &'a str)> {
    symbols(text).map(move |name| (body.declaration(statement.scope, name).map(|it| it.scope), name))
}

/// What the values of `wanted` are computed from, by the statements that `passes` accepts.
fn sources<'a>(body: &Body<'a>, mut wanted: Names<'a>, passes: impl Fn(&Statement) -> bool) -> Names<'a> {
    let mut writers = HashMap::<_, Vec<_>>::new();
    for statement in body.statements.iter().filter(|it| !wanted.is_empty() && passes(it)) {
        let results = statement.operands.first().into_iter().flat_map(|it| names(body, statement, it));
        results.for_each(|name| writers.entry(name).or_default().push(statement));
    }
    let mut work = Vec::from_iter(wanted.iter().copied());
    while let Some(name) = work.pop() {
        for statement in writers.remove(&name).into_iter().flatten() {
            let inputs = statement.operands[1..].iter().flat_map(|it| names(body, statement, it));
            work.extend(inputs.filter(|name| wanted.insert(*name)));
        }
    }
    wanted
}

/// Whether a statement gives a function's result. It is taken to come from the arguments.
fn gives_result(statement: &Statement) -> bool {
    statement.has("param") || statement.call().is_some_and(|call| call.result.is_some())
}

/// The names whose values a compare-and-swap expects to find, in `function` or one that it calls.
fn expected<'a>(graph: &'a CallGraph<'a>, function: usize, depth: usize, known: &mut HashMap<usize, Names<'a>>) {
    if known.contains_key(&function) || depth > MAX_DEPTH {
        return;
    }
    let (body, mut wanted) = (&graph.bodies[function], Names::new());
    for statement in body.statements.iter().filter(|it| it.has("cas")) {
        wanted.extend(statement.operands.get(2).into_iter().flat_map(|it| names(body, statement, it)));
    }
    for call in &graph.calls[function] {
        expected(graph, call.callee, depth + 1, known);
        let Some(theirs) = known.get(&call.callee).filter(|it| !it.is_empty()) else { continue };
        let (statement, header) = (&body.statements[call.statement], &graph.module.functions()[call.callee].header);
        let passed = Signature::parse(graph.module, header).parameters.into_iter();
        let passed = passed.zip(statement.call().into_iter().flat_map(|call| call.arguments));
        let passed = passed.filter(|(parameter, _)| theirs.contains(&(None, parameter.name)));
        wanted.extend(passed.flat_map(|(_, argument)| names(body, statement, argument)));
    }
    let keeps_bits =
        |it: &Statement| matches!(it.operation(), "mov" | "cvt" | "selp" | "and" | "prmt") || gives_result(it);
    known.insert(function, sources(body, wanted, keeps_bits));
}

impl<'a> Uses<'a> {
    pub fn of(graph: &'a CallGraph<'a>, functions: &BTreeSet<usize>, is_debug: bool) -> Self {
        let mut all_expected = HashMap::new();
        functions.iter().for_each(|function| expected(graph, *function, 0, &mut all_expected));
        let of = |&function: &usize| {
            let body = &graph.bodies[function];
            let all = |texts: fn(&'a Statement<'a>) -> Vec<&'a str>| -> Names {
                body.statements
                    .iter()
                    .flat_map(|it| texts(it).into_iter().flat_map(|text| names(body, it, text)))
                    .collect()
            };
            let computes = |it: &Statement| gives_result(it) || !it.operands.iter().any(|it| it.starts_with('['));
            let uses = FunctionUses {
                names: if is_debug { UsedNames::default() } else { UsedNames::of(body) },
                read: all(|it| Vec::from_iter(it.operands.iter().skip(usize::from(it.operation() == "atom")).copied())),
                tested: sources(body, all(|it| Vec::from_iter(it.predicate)), computes),
                expected: all_expected.remove(&function).unwrap_or_default(),
            };
            (function, uses)
        };
        Self { graph, functions: functions.iter().map(of).collect() }
    }

    pub fn names(&self, function: usize) -> &UsedNames<'a> {
        &self.functions[&function].names
    }

    fn has_result_in(&self, at: At, set: impl for<'s> Fn(&'s FunctionUses<'a>) -> &'s Names<'a>) -> bool {
        let (set, body) = (set(&self.functions[&at.function]), &self.graph.bodies[at.function]);
        at.statement.operands.first().is_some_and(|it| names(body, at.statement, it).any(|name| set.contains(&name)))
    }

    /// Whether anything reads the result of an atomic.
    pub fn is_used(&self, at: At) -> bool {
        self.has_result_in(at, |it| &it.read)
    }

    /// Whether the result of a load decides a branch in its function.
    pub fn is_tested(&self, at: At) -> bool {
        self.has_result_in(at, |it| &it.tested)
    }

    /// Whether a compare-and-swap makes sure that the result of a load is still right.
    pub fn is_expected_by_swap(&self, at: At) -> bool {
        self.has_result_in(at, |it| &it.expected)
    }
}
