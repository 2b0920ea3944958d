//! What becomes of the values that a function loads. That tells a flag from data.

use std::collections::{BTreeSet, HashMap, HashSet};

use cudap_ptx::analysis::{CallGraph, UsedNames};
use cudap_ptx::token::symbols;
use cudap_ptx::{Body, Signature, Statement};

use crate::editor::At;

/// Registers and parameters. Each call has parameters of its own, and so the scope that declares a name is part of it.
type Names<'a> = HashSet<(Option<usize>, &'a str)>;

/// How deep calls are followed.
const MAX_DEPTH: usize = 8;

struct FunctionUses<'a> {
    names: UsedNames<'a>,
    read: Names<'a>,
    tested: Names<'a>,
    returned: Names<'a>,
    /// What is stored where the function's caller may test it.
    stored: Names<'a>,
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

fn computes(statement: &Statement) -> bool {
    gives_result(statement) || !statement.operands.iter().any(|it| it.starts_with('['))
}

fn compared<'a>(statement: &Statement<'a>) -> Vec<&'a str> {
    statement.operands.iter().copied().filter(|_| matches!(statement.operation(), "setp" | "set")).collect()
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
            let header = &graph.module.functions()[function].header;
            let result = Signature::parse(graph.module, header).result.map(|result| (None, result.name));
            let stored = |it: &'a Statement<'a>| {
                let is_plain = it.operation() == "st" && !it.has("param") && !it.has("volatile");
                Vec::from_iter(it.operands.get(1).copied().filter(|_| is_plain))
            };
            let uses = FunctionUses {
                names: if is_debug { UsedNames::default() } else { UsedNames::of(body) },
                read: all(|it| Vec::from_iter(it.operands.iter().skip(usize::from(it.operation() == "atom")).copied())),
                tested: sources(body, all(compared), computes),
                returned: sources(body, result.into_iter().collect(), computes),
                stored: sources(body, all(stored), computes),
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

    fn is_tested_within(&self, at: At, depth: usize) -> bool {
        let calls = self.functions.keys().flat_map(|&caller| {
            let own = self.graph.calls[caller].iter().filter(move |call| call.callee == at.function);
            own.map(move |call| At {
                function: caller,
                statement: &self.graph.bodies[caller].statements[call.statement],
            })
        });
        let by_caller = || calls.clone().any(|call| self.is_tested_within(call, depth - 1));
        self.has_result_in(at, |it| &it.tested) || depth > 0 && self.has_result_in(at, |it| &it.returned) && by_caller()
    }

    /// Whether the result of a load or an atomic is compared with anything, here or by a caller.
    pub fn is_tested(&self, at: At) -> bool {
        self.is_tested_within(at, MAX_DEPTH)
    }

    /// Whether it may be, since a device function stores it.
    pub fn may_be_tested(&self, at: At) -> bool {
        self.is_tested(at)
            || !self.graph.module.functions()[at.function].is_kernel && self.has_result_in(at, |it| &it.stored)
    }

    /// Whether a load from `base` is of an element of an array rather than of a flag: each thread has an address of its own,
    /// and does not wait there in a loop that writes nothing.
    pub fn is_element(&self, at: At<'a>, base: &'a str) -> bool {
        let body = &self.graph.bodies[at.function];
        let inputs = sources(body, names(body, at.statement, base).collect(), computes);
        let own = at.index(body);
        let loops = (own..body.statements.len()).filter_map(|end| {
            body.jump_target(&body.statements[end])
                .filter(|start| *start <= own)
                .map(|start| &body.statements[start..end])
        });
        // A `-G` build stores temporaries in its frame, by generic addresses.
        let is_own = |it: &Statement| {
            it.has("param") || it.has("local") || it.operands.first().is_some_and(|to| to.starts_with("[%SP"))
        };
        let writes = |it: &Statement| matches!(it.operation(), "st" | "atom" | "red") && !is_own(it);
        ["%tid", "%laneid"].iter().any(|name| inputs.contains(&(None, name)))
            && loops.clone().all(|it| it.iter().any(writes))
    }

    /// Whether a compare-and-swap makes sure that the result of a load is still right.
    pub fn is_expected_by_swap(&self, at: At) -> bool {
        self.has_result_in(at, |it| &it.expected)
    }
}
