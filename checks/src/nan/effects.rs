//! What each statement does with values that may be NaNs.

use std::collections::{BTreeSet, HashSet};

use cudap_ptx::analysis::CallGraph;
use cudap_ptx::token::{address, elements, type_size};
use cudap_ptx::{Call, Signature, StateSpace, Statement};

use super::{Format, math};
use crate::definitions::{Definitions, results};
use crate::editor::At;
use crate::{SYSTEM_CALLS, thread_state};

/// The arithmetic that can make a NaN from operands that are none.
const MAKE_NAN: [&str; 11] = ["add", "sub", "mul", "fma", "mad", "div", "sqrt", "rsqrt", "lg2", "sin", "cos"];
/// That which can only make an infinity, and that which can make neither.
const MAKE_INFINITY: [&str; 3] = ["rcp", "ex2", "cvt"];
const PASS_ON: [&str; 4] = ["min", "max", "copysign", "tanh"];
/// The operations on bits that can leave a number whole.
const MOVE_BITS: [&str; 10] = ["mov", "cvt", "and", "or", "xor", "lop3", "prmt", "bfi", "bfe", "shf"];
/// The modes of a shuffle, in the order of their numbers in a step.
const SHUFFLES: [&str; 4] = ["up", "down", "bfly", "idx"];

/// One number in an operand, which may hold several.
#[derive(Clone, Copy)]
pub(super) struct Element<'a> {
    pub operand: &'a str,
    pub offset: u32,
    pub format: Format,
}

impl<'a> Element<'a> {
    pub fn nth(operand: &'a str, format: Format, index: u32) -> Self {
        Self { operand, offset: index * format.size(), format }
    }
}

/// An operation on numbers.
pub(super) struct Arithmetic<'a> {
    pub name: &'a str,
    /// Whether it can make a value that is looked for, and does not only pass one on.
    pub can_make: bool,
    /// Each number of its result, with at most three that it is worked out from.
    pub parts: Vec<(Element<'a>, Vec<Element<'a>>)>,
    /// How many of those a user is shown, and what they have been multiplied by on the way.
    pub shown: usize,
    pub scale: f64,
}

impl<'a> Arithmetic<'a> {
    /// One that can make a NaN, with operands and a result of one format.
    pub fn new(name: &'a str, format: Format, result: &'a str, operands: &[&'a str]) -> Self {
        let whole = |operand: &'a str| Element::nth(operand, format, 0);
        let parts = vec![(whole(result), operands.iter().copied().map(whole).collect())];
        Self { name, can_make: true, parts, shown: operands.len(), scale: 1.0 }
    }
}

/// A function's parameter by its index, or else its result.
pub(super) type Parameter = (usize, Option<usize>);

/// Where a load or a store goes.
#[derive(Clone, Copy)]
pub(super) enum Memory<'a> {
    Parameter(Parameter),
    /// These have the register or the variable that the address starts from.
    Local(&'a str),
    Generic(&'a str),
    /// Memory that other threads can see.
    Outside,
}

#[derive(Clone, Copy)]
pub(super) struct Bytes<'a> {
    pub memory: Memory<'a>,
    pub offset: i64,
    pub size: u32,
}

/// Where a register's new value comes from.
pub(super) enum Source<'a> {
    /// It has bits of these operands. With none, it is no number that the thread has made.
    Copy(Vec<&'a str>),
    Select {
        one: &'a str,
        other: &'a str,
        predicate: &'a str,
    },
    Compute(Arithmetic<'a>),
    Shuffle {
        mode: u32,
        value: &'a str,
        lane: &'a str,
        clamp: &'a str,
    },
    Load(Bytes<'a>),
}

/// What one statement does. It stores first.
#[derive(Default)]
pub(super) struct Effect<'a> {
    pub stores: Vec<(&'a str, Bytes<'a>)>,
    pub assignments: Vec<(&'a str, Source<'a>)>,
    /// A lane's part of the two matrices that the warp multiplies. Each number of the result depends on other lanes' too.
    pub factors: Vec<Element<'a>>,
    /// Whether tags must be up to date before it runs.
    pub ends_run: bool,
    /// Whether it is the last statement of a call that may have changed the thread's tags.
    pub ends_call: bool,
    pub unchecked: Option<&'static str>,
}

/// The functions that have a state of their own, so that no tag goes into or out of them.
pub(super) struct Isolated {
    functions: BTreeSet<usize>,
    /// Whether they or their callees have any floating-point instruction.
    have_numbers: bool,
}

impl Isolated {
    pub fn of(graph: &CallGraph) -> Self {
        let functions = thread_state::isolated(graph);
        let all = graph.reachable(&Vec::from_iter(functions.iter().copied()));
        let mut modifiers = all.iter().flat_map(|it| &graph.bodies[*it].statements).flat_map(Statement::modifiers);
        Self { functions, have_numbers: modifiers.any(|word| Format::of_type(word).is_some()) }
    }
}

/// A function with the effect of each of its statements.
pub(super) struct Function<'a> {
    pub index: usize,
    pub definitions: Definitions<'a>,
    pub effects: Vec<Effect<'a>>,
}

/// The size of one element of what a statement loads or stores.
fn element_size(statement: &Statement) -> u32 {
    statement.modifiers().rev().find_map(type_size).unwrap_or(0) as u32
}

/// Each of `values` with its part of the memory that starts at `offset`.
fn spread<'a>(values: &'a str, memory: Memory<'a>, offset: i64, size: u32) -> Vec<(&'a str, Bytes<'a>)> {
    let offsets = (0..).map(|index| Bytes { memory, offset: offset.wrapping_add(index * i64::from(size)), size });
    elements(values).into_iter().zip(offsets).filter(|_| matches!(size, 1..=8)).collect()
}

fn loads<'a>(values: Vec<(&'a str, Bytes<'a>)>) -> Vec<(&'a str, Source<'a>)> {
    values.into_iter().map(|(name, bytes)| (name, Source::Load(bytes))).collect()
}

impl<'a> Function<'a> {
    pub fn read(graph: &'a CallGraph<'a>, index: usize, isolated: &Isolated, finds_infinity: bool) -> Self {
        let mut function = Self { index, definitions: Definitions::of(&graph.bodies[index]), effects: Vec::new() };
        let statements = &graph.bodies[index].statements;
        let signature = Signature::parse(graph.module, &graph.module.functions()[index].header);
        function.effects = statements.iter().map(|it| function.effect(it, &signature, finds_infinity)).collect();
        for (position, call) in statements.iter().enumerate().filter_map(|(at, it)| Some((at, it.call()?))) {
            function.read_call(position, &call, graph.index_of(call.callee), isolated);
        }
        math::read_inlined(&mut function);
        // Any other result is no number that the thread has made. Those of a `wgmma` are written later, and keep their tags.
        for (statement, effect) in
            statements.iter().zip(&mut function.effects).filter(|(it, _)| it.operation() != "wgmma")
        {
            let known: HashSet<_> = effect.assignments.iter().map(|(name, _)| *name).collect();
            let others = results(statement).filter(|name| !known.contains(name));
            effect.assignments.extend(others.map(|name| (name, Source::Copy(Vec::new()))));
        }
        function
    }

    pub fn statements(&self) -> &'a [Statement<'a>] {
        &self.definitions.body.statements
    }

    pub fn at(&self, position: usize) -> At<'a> {
        At { function: self.index, statement: &self.statements()[position] }
    }

    pub fn unchecked(&self) -> impl Iterator<Item = (At<'a>, &'static str)> {
        self.effects.iter().enumerate().filter_map(|(position, effect)| Some((self.at(position), effect.unchecked?)))
    }

    /// The size of a register, or 0 for any other operand.
    pub fn size(&self, user: &Statement, operand: &str) -> u32 {
        self.definitions.body.declaration(user.scope, operand).map_or(0, |it| it.size as u32)
    }

    fn effect(&self, statement: &'a Statement<'a>, signature: &Signature, finds_infinity: bool) -> Effect<'a> {
        let (operation, operands) = (statement.operation(), &statement.operands[..]);
        let types = Vec::from_iter(statement.modifiers().filter_map(Format::of_type));
        let assign = |source| Effect { assignments: vec![(operands[0], source)], ..Effect::default() };
        let unchecked = |what| Effect { unchecked: Some(what), ..Effect::default() };
        let outside = |values, size| Effect { stores: spread(values, Memory::Outside, 0, size), ..Effect::default() };
        let is_tiny = |word: &str| word.trim_start_matches('u').starts_with('e') && word.contains('m');
        let is_arithmetic = [&MAKE_NAN[..], &MAKE_INFINITY, &PASS_ON].iter().any(|list| list.contains(&operation));
        let is_by_bytes = |amount| self.definitions.constant(statement, amount).is_none_or(|bits| bits % 8 == 0);
        match (operation, operands) {
            ("bra" | "brx" | "ret" | "exit" | "trap", _) => Effect { ends_run: true, ..Effect::default() },
            ("tcgen05", [_, .., values]) if statement.has("st") => outside(values, 4),
            ("wgmma" | "tcgen05", _) => {
                let is_product = statement.has("mma_async") || statement.has("mma");
                Effect {
                    ends_run: true,
                    unchecked: is_product.then_some("an asynchronous matrix product"),
                    ..Effect::default()
                }
            }
            ("cvt" | "mma", _) if statement.modifiers().any(is_tiny) => unchecked("numbers of 8 bits or fewer"),
            ("movmatrix", _) => unchecked("a transposed matrix"),
            ("redux", _) if !types.is_empty() => unchecked("a reduction over a warp"),
            ("ld", [to, from, ..]) if let Some((memory, offset)) = self.memory(statement, from, signature) => {
                Effect { assignments: loads(spread(to, memory, offset, element_size(statement))), ..Effect::default() }
            }
            ("st", [to, from, ..]) if let Some((memory, offset)) = self.memory(statement, to, signature) => {
                Effect { stores: spread(from, memory, offset, element_size(statement)), ..Effect::default() }
            }
            ("atom", [_, _, _, value, ..]) if statement.has("cas") => outside(value, element_size(statement)),
            ("atom", [_, _, value, ..]) | ("red" | "sust", [_, value, ..]) => outside(value, element_size(statement)),
            ("multimem", [to, value]) if to.starts_with('[') => outside(value, element_size(statement)),
            ("stmatrix" | "wmma", [to, values, ..]) if to.starts_with('[') => {
                outside(values, element_size(statement).max(4))
            }
            ("mma" | "wmma", [_, _, _, _, ..]) if !statement.has("load") => self.matrix_product(statement, &types),
            ("shfl", [to, value, lane, clamp, ..]) => {
                let mode = SHUFFLES.iter().position(|mode| statement.has(mode)).unwrap_or(0) as u32;
                let to = to.split('|').next().unwrap_or(to).trim();
                Effect { assignments: vec![(to, Source::Shuffle { mode, value, lane, clamp })], ..Effect::default() }
            }
            ("selp", [_, one, other, predicate]) => assign(Source::Select { one, other, predicate }),
            ("neg" | "abs", [_, from]) if !types.is_empty() => assign(Source::Copy(vec![from])),
            (_, [_, _, ..]) if is_arithmetic && !types.is_empty() => {
                arithmetic(statement, finds_infinity).map(Source::Compute).map(assign).unwrap_or_default()
            }
            ("shl" | "shr", [_, from, amount]) if is_by_bytes(amount) => assign(Source::Copy(vec![from])),
            (_, [to, from @ ..]) if MOVE_BITS.contains(&operation) => {
                let from = Vec::from_iter(from.iter().flat_map(|operand| elements(operand)));
                let assignments = elements(to).into_iter().map(|to| (to, Source::Copy(from.clone()))).collect();
                Effect { assignments, ..Effect::default() }
            }
            _ => Effect::default(),
        }
    }

    /// Where the address of a load or a store points. None for constants, and for the parameters of a call that this function makes.
    fn memory(&self, statement: &Statement, operand: &'a str, signature: &Signature) -> Option<(Memory<'a>, i64)> {
        let (base, offset) = address(operand)?;
        let memory = match statement.modifiers().find_map(StateSpace::named) {
            Some(StateSpace::Param) if signature.result.is_some_and(|it| it.name == base) => {
                Memory::Parameter((self.index, None))
            }
            Some(StateSpace::Param) => {
                Memory::Parameter((self.index, Some(signature.parameters.iter().position(|it| it.name == base)?)))
            }
            Some(StateSpace::Local) => Memory::Local(base),
            None if self.size(statement, base) == 8 => Memory::Generic(base),
            _ => Memory::Outside,
        };
        Some((memory, offset))
    }

    /// `types` are those of the result and the sum, with those of the factors between them unless they are `f16`.
    fn matrix_product(&self, statement: &'a Statement<'a>, types: &[(Format, u32)]) -> Effect<'a> {
        let (result, factor, sum) = match *types {
            [(result, _), (sum, _)] => (result, Format::F16, sum),
            [(result, _), (factor, _), _, (sum, _)] => (result, factor, sum),
            _ => return Effect::default(),
        };
        let numbers = |index: usize, format: Format| {
            let of = move |name| {
                (0..self.size(statement, name).max(4).div_ceil(format.size()))
                    .map(move |nth| Element::nth(name, format, nth))
            };
            elements(statement.operands[index]).into_iter().flat_map(of)
        };
        let parts = Vec::from_iter(numbers(0, result).zip(numbers(3, sum)).map(|(result, sum)| (result, vec![sum])));
        let assignments = parts.chunk_by(|(one, _), (other, _)| one.operand == other.operand).map(|parts| {
            let product = Arithmetic { name: "mma", can_make: true, parts: parts.into(), shown: 0, scale: 1.0 };
            (parts[0].0.operand, Source::Compute(product))
        });
        let factors = numbers(1, factor).chain(numbers(2, factor)).collect();
        Effect { assignments: assignments.collect(), factors, ..Effect::default() }
    }

    /// Reads the call at `position`, with the statements around it that write its arguments and read its result. Nothing may
    /// branch between those, so all arguments count as stored by the first. `callee` is its function, if the module has that.
    fn read_call(&mut self, position: usize, call: &Call<'a>, callee: Option<usize>, isolated: &Isolated) {
        let statements = self.statements();
        let is_part =
            |at: &usize| statements[*at].scope == statements[position].scope && statements[*at].call().is_none();
        let named = |at: usize, operand: usize| {
            let statement = Some(&statements[at]).filter(|it| it.has("param") && it.operands.len() == 2)?;
            let (name, offset) = address(statement.operands[operand])?;
            Some((at, name, statement.operands[1 - operand], offset, element_size(statement)))
        };
        let arguments = (0..position).rev().take_while(is_part).filter_map(|at| named(at, 0));
        let arguments = arguments.filter_map(|(at, name, value, offset, size)| {
            Some((call.arguments.iter().position(|it| *it == name)?, at, value, offset, size))
        });
        let mut arguments = Vec::from_iter(arguments);
        arguments.sort();
        let results = (position + 1..statements.len()).take_while(is_part).filter_map(|at| named(at, 1));
        let results = Vec::from_iter(results.filter(|(_, name, ..)| call.result == Some(name)));

        if let Some(name) = math::name(call.callee) {
            if let [(at, _, result, _, size)] = results[..] {
                let operands = Vec::from_iter(arguments.iter().map(|(_, _, value, ..)| *value).take(3));
                let format = if size == 8 { Format::F64 } else { Format::F32 };
                self.effects[at].assignments =
                    vec![(result, Source::Compute(Arithmetic::new(name, format, result, &operands)))];
            }
            return;
        }
        let Some(callee) = callee.filter(|it| !isolated.functions.contains(it)) else {
            let is_own = callee.is_some() || self.definitions.register(&statements[position], call.callee).is_some();
            let may_lose = if is_own { isolated.have_numbers } else { !SYSTEM_CALLS.contains(&call.callee) };
            self.effects[position].unchecked =
                may_lose.then_some("what a call through a pointer or into another module passes");
            return;
        };
        let first = &mut self.effects[arguments.iter().map(|(_, at, ..)| *at).min().unwrap_or(position)];
        first.ends_run = true;
        for (index, _, values, offset, size) in arguments {
            first.stores.extend(spread(values, Memory::Parameter((callee, Some(index))), offset, size));
        }
        self.effects[results.last().map_or(position, |(at, ..)| *at)].ends_call = true;
        for (at, _, values, offset, size) in results {
            self.effects[at].assignments = loads(spread(values, Memory::Parameter((callee, None)), offset, size));
        }
    }
}

/// What an instruction of floating-point arithmetic or a conversion does. None if its result is an integer.
fn arithmetic<'a>(statement: &Statement<'a>, finds_infinity: bool) -> Option<Arithmetic<'a>> {
    let (name, (result, operands)) = (statement.operation(), statement.operands.split_first()?);
    let mut types =
        statement.modifiers().filter(|word| type_size(word).is_some() || *word == "tf32").map(Format::of_type);
    let (format, count) = types.next()??;
    // The second type is that of the operands, but for the last one of a sum of mixed precision.
    let from = types.next().unwrap_or(Some((format, count)));
    let operands = &operands[..operands.len().min(if name == "cvt" { count as usize } else { 3 })];
    let part = |nth: u32| {
        let sources = match from {
            None => Vec::new(),
            // The first operand goes to the upper half.
            Some((from, 1)) if count == 2 => vec![Element::nth(operands.get(1 - nth as usize)?, from, 0)],
            Some((from, _)) => {
                let format_of = |index| if name != "cvt" && index + 1 == operands.len() { format } else { from };
                operands.iter().enumerate().map(|(index, it)| Element::nth(it, format_of(index), nth)).collect()
            }
        };
        Some((Element::nth(result, format, nth), sources))
    };
    let parts = (0..count).map(part).collect::<Option<Vec<_>>>()?;
    let can_make = MAKE_NAN.contains(&name) || finds_infinity && MAKE_INFINITY.contains(&name);
    Some(Arithmetic { name, can_make, shown: parts[0].1.len(), parts, scale: 1.0 })
}
