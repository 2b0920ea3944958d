//! Which object each address is derived from.
//!
//! Shared arrays, a thread's variables and a module's lie side by side, so an address alone does not tell an overrun
//! from a right access to the neighbour. A register has an origin if each of its assignments only adds to an address of
//! that one object. A function that is passed such an address is also passed the bounds. Any doubt loses the origin,
//! so a pointer that has been through memory has none.

use std::collections::{BTreeSet, HashMap};

use super::statements::{Body, Signature, Statement, address, number, words};

/// How often the functions are gone through for what they pass to each other.
const ROUNDS: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Base {
    Object(usize),
    /// What the caller says of this parameter.
    Passed(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// No assignment has been seen yet.
    Unseen,
    /// A number, or a pointer to nothing known.
    Plain,
    /// An address in this, with its offset if that is constant.
    Of(Base, Option<i64>),
    /// Made of addresses in some other way. As the distance between two objects, it can lead from one to the other.
    Mixed,
}

use Origin::{Mixed, Of, Plain, Unseen};

impl Origin {
    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Unseen, one) | (one, Unseen) => one,
            _ if self == other => self,
            (Of(one, _), Of(other, _)) if one == other => Of(one, None),
            _ => Mixed,
        }
    }

    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Unseen, _) | (_, Unseen) => Unseen,
            (Plain, Plain) => Plain,
            (Of(base, _), Plain) | (Plain, Of(base, _)) => Of(base, None),
            _ => Mixed,
        }
    }

    fn spoilt(self) -> Self {
        if let Of(..) = self { Mixed } else { self }
    }
}

#[derive(Clone, Copy)]
enum Operand {
    Register(usize),
    Fixed(Origin),
}

enum Rule {
    Move(Operand, i64),
    Either(Operand, Operand),
    /// The first, plus something that is made of the rest.
    Sum(Operand, Vec<Operand>),
    Add(Operand, Operand),
    Parameter(usize),
    /// What the call with this number gives.
    Result(usize),
}

/// A direct call of a function of the module.
pub struct Call {
    pub statement: usize,
    pub callee: usize,
    arguments: Vec<Operand>,
}

/// One function.
pub struct Flow<'a> {
    pub body: &'a Body,
    pub signature: Signature,
    /// Whether it can be given more parameters.
    pub is_extensible: bool,
    /// The objects that it can name, by their symbols: its own, and then the module's.
    symbols: [&'a HashMap<String, usize>; 2],
    registers: HashMap<(usize, &'a str), usize>,
    rules: Vec<(usize, Rule)>,
    pub calls: Vec<Call>,
    /// The parameters that come with bounds.
    pub bounded: BTreeSet<usize>,
    origins: Vec<Origin>,
}

impl<'a> Flow<'a> {
    /// `stack` has the object that starts at each offset of its frame, and `functions` the number of each function.
    pub fn new(
        body: &'a Body,
        signature: Signature,
        symbols: [&'a HashMap<String, usize>; 2],
        stack: &HashMap<i64, usize>,
        functions: &HashMap<&str, usize>,
    ) -> Self {
        let (is_extensible, registers, rules, calls, bounded, origins) = Default::default();
        let mut flow = Self { body, signature, is_extensible, symbols, registers, rules, calls, bounded, origins };
        for (index, statement) in body.statements.iter().enumerate() {
            flow.read(index, statement, stack, functions);
        }
        flow
    }

    fn symbol(&self, name: &str) -> Origin {
        self.symbols.iter().find_map(|known| known.get(name)).map_or(Plain, |object| Of(Base::Object(*object), Some(0)))
    }

    fn key(&self, scope: usize, name: &'a str) -> Option<(usize, &'a str)> {
        let is_result = self.signature.result.as_deref() == Some(name);
        Some((self.body.declaration(scope, name).map(|(scope, _)| scope).or(is_result.then_some(0))?, name))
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

    fn read(
        &mut self,
        index: usize,
        statement: &'a Statement,
        stack: &HashMap<i64, usize>,
        functions: &HashMap<&str, usize>,
    ) {
        let (scope, plain) = (statement.scope, Operand::Fixed(Plain));
        if let Some((result, callee, arguments)) = statement.call() {
            let arguments = arguments.into_iter().map(|name| self.operand(scope, name)).collect();
            let (callee, number) = (functions.get(callee), self.calls.len());
            self.calls.extend(callee.map(|callee| Call { statement: index, callee: *callee, arguments }));
            let rule = if callee.is_some() { Rule::Result(number) } else { Rule::Move(plain, 0) };
            return result.into_iter().zip([rule]).for_each(|(name, rule)| self.assign(scope, name, rule));
        }
        let Some((first, rest)) = statement.operands.split_first() else { return };
        let (texts, operation): (Vec<&str>, _) = (rest.iter().map(String::as_str).collect(), statement.operation());
        let is_whole_parameter = statement.has("param") && statement.opcode.ends_with("64") && !statement.has("v2");
        if let Some((name, offset)) = address(first) {
            if let ("st", true, [value]) = (operation, statement.has("param"), &texts[..]) {
                let value = if is_whole_parameter && offset == 0 { self.operand(scope, value) } else { plain };
                self.assign(scope, name, Rule::Move(value, 0));
            }
            return;
        }
        let mut operand = |text| self.operand(scope, text);
        let is_integer = statement.modifiers().all(|word| !word.starts_with('f') && !word.ends_with(['6', '8']));
        let rule = match (operation, &texts[..]) {
            ("ld", [source]) if is_whole_parameter && let Some((name, 0)) = address(source) => {
                let own = self.signature.parameters.iter().position(|(own, is_wide)| own == name && *is_wide);
                own.map_or_else(|| Rule::Move(self.operand(scope, name), 0), Rule::Parameter)
            }
            _ if texts.iter().any(|text| text.starts_with('[')) => Rule::Move(plain, 0),
            ("mov" | "cvta" | "cvt", [only]) if is_integer && !only.starts_with('{') && !first.starts_with('{') => {
                Rule::Move(operand(only), 0)
            }
            ("add", ["%SP" | "%SPL", offset]) if let Some(object) = number(offset).and_then(|at| stack.get(&at)) => {
                Rule::Move(Operand::Fixed(Of(Base::Object(*object), Some(0))), 0)
            }
            ("add", [one, other]) if let Some(offset) = number(other) => Rule::Move(operand(one), offset),
            ("sub", [one, other]) if let Some(offset) = number(other) => {
                Rule::Move(operand(one), offset.wrapping_neg())
            }
            ("add", [one, other]) => Rule::Add(operand(one), operand(other)),
            ("mad", [one, other, last]) => Rule::Sum(operand(last), vec![operand(one), operand(other)]),
            // These round an address to its alignment, or add to one that is aligned.
            ("and", [one, mask]) if number(mask).is_some_and(|mask| (-4096..0).contains(&mask)) => {
                Rule::Sum(operand(one), vec![])
            }
            ("or", [one, bits]) if number(bits).is_some_and(|bits| (0..4096).contains(&bits)) => {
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

    fn value(&self, operand: Operand) -> Origin {
        match operand {
            Operand::Register(register) => self.origins[register],
            Operand::Fixed(origin) => origin,
        }
    }

    /// That of a register or a variable, as a statement in `scope` sees it.
    pub fn origin(&self, scope: usize, name: &'a str) -> Origin {
        match self.key(scope, name) {
            Some(key) => self.registers.get(&key).map_or(Plain, |register| self.origins[*register]),
            None => self.symbol(name),
        }
    }

    pub fn argument(&self, call: &Call, index: usize) -> Origin {
        call.arguments.get(index).map_or(Plain, |operand| self.value(*operand))
    }

    /// `results` has what each function returns.
    fn solve(&mut self, results: &[Origin]) {
        self.origins = vec![Unseen; self.registers.len()];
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
                        let rest = rest.iter().fold(Plain, |all, part| all.or(self.value(*part).spoilt()));
                        self.value(first).plus(rest)
                    }
                    Rule::Parameter(index) if self.bounded.contains(&index) => Of(Base::Passed(index), None),
                    Rule::Parameter(_) => Plain,
                    Rule::Result(call) => match results[self.calls[call].callee] {
                        Of(Base::Passed(index), _) => self.argument(&self.calls[call], index).plus(Plain),
                        other => other,
                    },
                };
                let old = self.origins[*register];
                self.origins[*register] = old.or(new);
                is_changing |= self.origins[*register] != old;
            }
        }
    }

    /// What it returns, as far as a caller can name that.
    fn result(&self) -> Origin {
        let register = self.signature.result.as_deref().and_then(|name| self.registers.get(&(0, name)));
        match register.map_or(Plain, |register| self.origins[*register]) {
            Of(Base::Object(object), _) if self.symbols[1].values().all(|global| *global != object) => Plain,
            Unseen => Plain,
            other => other,
        }
    }
}

/// Works out the origins in all functions, and which parameters come with bounds.
pub fn solve(flows: &mut [Flow]) {
    let (mut results, mut due) = (vec![Plain; flows.len()], vec![true; flows.len()]);
    for round in 1..=ROUNDS {
        flows.iter_mut().zip(&mut due).filter(|(_, is_due)| **is_due).for_each(|(flow, _)| flow.solve(&results));
        let new: Vec<_> = flows.iter().map(Flow::result).collect();
        due = flows.iter().map(|flow| flow.calls.iter().any(|call| new[call.callee] != results[call.callee])).collect();
        let mut passed = Vec::new();
        for (flow, call) in flows.iter().flat_map(|flow| flow.calls.iter().map(move |call| (flow, call))) {
            let parameters = flows[call.callee].signature.parameters.iter().enumerate();
            let known =
                parameters.filter(|(index, (_, is_wide))| *is_wide && matches!(flow.argument(call, *index), Of(..)));
            passed.extend(known.map(|(index, _)| (call.callee, index)).filter(|_| flows[call.callee].is_extensible));
        }
        for (callee, index) in passed.into_iter().filter(|_| round < ROUNDS) {
            due[callee] |= flows[callee].bounded.insert(index);
        }
        if !due.contains(&true) {
            return;
        }
        results = new;
    }
}
