//! How addresses flow through the registers of one function.
//!
//! A register is derived from an object if each of its assignments only adds to an address of that one object. The order
//! of the assignments plays no part. Any doubt loses the object, so a pointer that has been through memory has none.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::call_graph::{CallGraph, DirectCall};
use super::parameter_flow::ParameterWord;
use crate::body::{Body, Statement};
use crate::signature::Signature;
use crate::token::{address, integer, words};

/// What an address points into.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Base {
    /// The object with this index.
    Object(usize),
    /// Whatever the caller's argument for this parameter points into.
    Passed(usize),
    /// Whatever the kernel's [pointer](super::Provenance::pointers) with this index points into.
    Pointer(usize),
}

/// What a value is derived from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Derivation {
    /// No assignment has been seen yet.
    Unseen,
    /// A number, or a pointer to nothing known.
    Plain,
    /// An address in this, with its offset if that is constant.
    Of(Base, Option<i64>),
    /// Made of addresses in some other way. As the distance between two objects, it can lead from one to the other.
    Mixed,
}

use Derivation::{Mixed, Of, Plain, Unseen};

impl Derivation {
    /// That of a value which may be either.
    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Unseen, one) | (one, Unseen) => one,
            _ if self == other => self,
            (Of(one, _), Of(other, _)) if one == other => Of(one, None),
            _ => Mixed,
        }
    }

    /// That of a sum.
    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Unseen, _) | (_, Unseen) => Unseen,
            (Plain, Plain) => Plain,
            (Of(base, _), Plain) | (Plain, Of(base, _)) => Of(base, None),
            _ => Mixed,
        }
    }

    /// What is left of it after an operation that does more than add.
    fn mixed(self) -> Self {
        if let Of(..) = self { Mixed } else { self }
    }
}

#[derive(Clone, Copy)]
enum Operand {
    Register(usize),
    Fixed(Derivation),
}

/// How an assignment derives its value.
enum Rule {
    /// A copy, plus a constant.
    Move(Operand, i64),
    Either(Operand, Operand),
    /// The first, plus something that is made of the rest.
    Sum(Operand, Vec<Operand>),
    Add(Operand, Operand),
    Parameter(usize),
    /// What the call with this number gives.
    Result(usize),
}

/// The objects that a function can name, by their symbols.
pub(super) type Symbols = HashMap<String, usize>;

/// The derivation of each register of one function.
pub(super) struct ValueFlow<'a> {
    body: &'a Body<'a>,
    pub signature: Signature<'a>,
    /// The function's own objects, and the module's.
    symbols: (Symbols, Rc<Symbols>),
    registers: HashMap<(usize, &'a str), usize>,
    rules: Vec<(usize, Rule)>,
    calls: &'a [DirectCall],
    /// The arguments of each of those calls.
    arguments: Vec<Vec<Operand>>,
    /// The parameters for which callers can say what they point into.
    pub bounded: BTreeSet<usize>,
    /// The words of a kernel's parameters that are followed.
    pub pointers: Vec<ParameterWord<'a>>,
    values: Vec<Derivation>,
}

impl<'a> ValueFlow<'a> {
    /// `stack` has the object that starts at each offset of the function's frame.
    pub fn new(
        graph: &'a CallGraph,
        function: usize,
        symbols: (Symbols, Rc<Symbols>),
        stack: &HashMap<i64, usize>,
        pointers: Vec<ParameterWord<'a>>,
    ) -> Self {
        let (body, calls) = (&graph.bodies[function], &graph.calls[function]);
        let signature = Signature::parse(graph.module, &graph.module.functions()[function].header);
        let (registers, rules, arguments, bounded, values) = Default::default();
        let mut flow = Self { body, signature, symbols, registers, rules, calls, arguments, bounded, pointers, values };
        for (index, statement) in body.statements.iter().enumerate() {
            flow.read(index, statement, stack);
        }
        flow
    }

    fn symbol(&self, name: &str) -> Derivation {
        let object = self.symbols.0.get(name).or_else(|| self.symbols.1.get(name));
        object.map_or(Plain, |object| Of(Base::Object(*object), Some(0)))
    }

    fn result_name(&self) -> Option<&'a str> {
        self.signature.result.filter(|result| result.may_be_pointer).map(|result| result.name)
    }

    fn key(&self, scope: usize, name: &'a str) -> Option<(usize, &'a str)> {
        let declaring = self.body.declaration(scope, name).map(|declaration| declaration.scope);
        Some((declaring.or((self.result_name() == Some(name)).then_some(0))?, name))
    }

    fn operand(&mut self, scope: usize, text: &'a str) -> Operand {
        let next = self.registers.len();
        match self.key(scope, text) {
            Some(key) => Operand::Register(*self.registers.entry(key).or_insert(next)),
            None if words(text).all(|word| word == text || self.symbol(word) == Plain) => {
                Operand::Fixed(self.symbol(text))
            }
            None => Operand::Fixed(Mixed),
        }
    }

    fn assign(&mut self, scope: usize, name: &'a str, rule: Rule) {
        if let Operand::Register(register) = self.operand(scope, name) {
            self.rules.push((register, rule));
        }
    }

    /// Adds the rules for the statement with this index.
    fn read(&mut self, index: usize, statement: &'a Statement, stack: &HashMap<i64, usize>) {
        let (scope, plain) = (statement.scope, Operand::Fixed(Plain));
        if let Some(call) = statement.call() {
            let arguments = call.arguments.into_iter().map(|name| self.operand(scope, name)).collect();
            let number = self.arguments.len();
            let is_direct = self.calls.get(number).is_some_and(|next| next.statement == index);
            self.arguments.extend(is_direct.then_some(arguments));
            if let Some(name) = call.result {
                self.assign(scope, name, if is_direct { Rule::Result(number) } else { Rule::Move(plain, 0) });
            }
            return;
        }
        let Some((first, texts)) = statement.operands.split_first() else { return };
        let operation = statement.operation();
        let is_whole_parameter = statement.has("param") && statement.opcode.ends_with("64") && !statement.has("v2");
        if let Some((name, offset)) = address(first) {
            if let ("st", true, [value]) = (operation, statement.has("param"), texts) {
                let value = if is_whole_parameter && offset == 0 { self.operand(scope, value) } else { plain };
                self.assign(scope, name, Rule::Move(value, 0));
            }
            return;
        }
        let loaded = texts.first().filter(|_| is_whole_parameter).and_then(|source| address(source));
        let pointer = self.pointers.iter().position(|word| Some(*word) == loaded);
        let mut operand = |text| self.operand(scope, text);
        let is_integer = statement.modifiers().all(|word| !word.starts_with('f') && !word.ends_with(['6', '8']));
        let rule = match (operation, texts) {
            ("ld", _) if let Some(number) = pointer => Rule::Move(Operand::Fixed(Of(Base::Pointer(number), None)), 0),
            ("ld", [source]) if is_whole_parameter && let Some((name, 0)) = address(source) => {
                let own = self.signature.parameters.iter().position(|own| own.name == name && own.may_be_pointer);
                own.map_or_else(|| Rule::Move(self.operand(scope, name), 0), Rule::Parameter)
            }
            _ if texts.iter().any(|text| text.starts_with('[')) => Rule::Move(plain, 0),
            ("mov" | "cvta" | "cvt", [only]) if is_integer && !only.starts_with('{') && !first.starts_with('{') => {
                Rule::Move(operand(only), 0)
            }
            ("add", ["%SP" | "%SPL", offset]) if let Some(object) = integer(offset).and_then(|at| stack.get(&at)) => {
                Rule::Move(Operand::Fixed(Of(Base::Object(*object), Some(0))), 0)
            }
            ("add", [one, other]) if let Some(offset) = integer(other) => Rule::Move(operand(one), offset),
            ("sub", [one, other]) if let Some(offset) = integer(other) => {
                Rule::Move(operand(one), offset.wrapping_neg())
            }
            ("add", [one, other]) => Rule::Add(operand(one), operand(other)),
            ("mad", [one, other, last]) => Rule::Sum(operand(last), vec![operand(one), operand(other)]),
            // These round an address to its alignment, or add to one that is aligned.
            ("and", [one, mask]) if integer(mask).is_some_and(|mask| (-4096..0).contains(&mask)) => {
                Rule::Sum(operand(one), vec![])
            }
            ("or", [one, bits]) if integer(bits).is_some_and(|bits| (0..4096).contains(&bits)) => {
                Rule::Sum(operand(one), vec![])
            }
            ("selp", [one, other, _]) => Rule::Either(operand(one), operand(other)),
            ("setp" | "isspacep", _) => Rule::Move(plain, 0),
            _ => Rule::Sum(plain, texts.iter().flat_map(|text| words(text)).map(operand).collect()),
        };
        match words(first).collect::<Vec<_>>()[..] {
            [only] => self.assign(scope, only, rule),
            ref several => {
                let parts = if let Rule::Sum(_, parts) = rule { parts } else { Vec::new() };
                several.iter().for_each(|name| self.assign(scope, name, Rule::Sum(plain, parts.clone())));
            }
        }
    }

    fn value(&self, operand: Operand) -> Derivation {
        match operand {
            Operand::Register(register) => self.values[register],
            Operand::Fixed(derivation) => derivation,
        }
    }

    /// That of a register or a variable, as a statement in `scope` sees it.
    pub fn derivation(&self, scope: usize, name: &'a str) -> Derivation {
        match self.key(scope, name) {
            Some(key) => self.registers.get(&key).map_or(Plain, |register| self.values[*register]),
            None => self.symbol(name),
        }
    }

    /// That of an argument of the direct call with this number.
    pub fn argument(&self, call: usize, index: usize) -> Derivation {
        self.arguments[call].get(index).map_or(Plain, |operand| self.value(*operand))
    }

    /// Applies the rules until nothing changes. `results` has what each function returns.
    pub fn solve(&mut self, results: &[Derivation]) {
        self.values = vec![Unseen; self.registers.len()];
        let mut is_changing = true;
        while std::mem::take(&mut is_changing) {
            for (register, rule) in &self.rules {
                let new = match *rule {
                    Rule::Move(from, more) => match self.value(from) {
                        Of(base, offset) => Of(base, offset.map(|offset| offset.wrapping_add(more))),
                        other => other,
                    },
                    Rule::Either(one, other) => self.value(one).or(self.value(other)),
                    Rule::Add(one, other) => self.value(one).plus(self.value(other)),
                    Rule::Sum(first, ref rest) => {
                        let rest = rest.iter().fold(Plain, |all, part| all.or(self.value(*part).mixed()));
                        self.value(first).plus(rest)
                    }
                    Rule::Parameter(index) if self.bounded.contains(&index) => Of(Base::Passed(index), None),
                    Rule::Parameter(_) => Plain,
                    Rule::Result(call) => match results[self.calls[call].callee] {
                        Of(Base::Passed(index), _) => self.argument(call, index).plus(Plain),
                        other => other,
                    },
                };
                let old = self.values[*register];
                self.values[*register] = old.or(new);
                is_changing |= self.values[*register] != old;
            }
        }
    }

    /// What it returns, as far as a caller can name that.
    pub fn result(&self) -> Derivation {
        let register = self.result_name().and_then(|name| self.registers.get(&(0, name)));
        match register.map_or(Plain, |register| self.values[*register]) {
            Of(Base::Object(object), _) if self.symbols.1.values().all(|global| *global != object) => Plain,
            Unseen => Plain,
            other => other,
        }
    }
}
