//! Which of a kernel's parameters an address may be derived from.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::body::{Body, Statement};
use crate::signature::Signature;
use crate::token::{address, elements, symbols, type_size};

/// A word of 64 bits among a kernel's parameters, by the parameter's symbol and an offset. It may be a struct's member.
pub type ParameterWord<'a> = (&'a str, i64);

/// The words that a kernel loads which are known to be pointers: those that are declared so, those that it converts to global
/// addresses, and the parameters whose indices are in `typed`.
pub fn pointer_words<'a>(signature: &Signature, body: &Body<'a>, typed: &[usize]) -> Vec<ParameterWord<'a>> {
    let conversions = body.statements.iter().filter(|it| it.opcode == "cvta.to.global.u64");
    let converted: HashSet<_> = conversions.filter_map(|it| it.operands.get(1)).collect();
    let loads =
        body.statements.iter().filter(|it| it.operation() == "ld" && it.has("param") && it.opcode.ends_with("64"));
    let words = loads.filter_map(|load| {
        let [result, source] = &load.operands[..] else { return None };
        let (name, offset) = address(source)?;
        let index = signature.parameters.iter().position(|parameter| parameter.name == name)?;
        let is_declared = signature.parameters[index].declaration.contains(".ptr") || typed.contains(&index);
        (is_declared || converted.contains(result)).then_some((name, offset))
    });
    Vec::from_iter(words.collect::<BTreeSet<_>>())
}

/// The bit for a value that may be any pointer, such as one that was loaded.
const UNKNOWN: u64 = 1 << 63;

/// For each register of a kernel, the parameters that it may be a sum of. What is multiplied or shifted is an index.
pub struct ParameterFlow<'a> {
    /// The words that the kernel loads. Bit N of a set is for the Nth.
    pub words: Vec<ParameterWord<'a>>,
    sets: HashMap<&'a str, u64>,
}

impl<'a> ParameterFlow<'a> {
    /// That of the kernel with this signature and body.
    pub fn of(signature: &Signature, body: &Body<'a>) -> Self {
        let mut flow = Self { words: Vec::new(), sets: HashMap::new() };
        let assignments =
            body.statements.iter().filter(|it| it.operands.first().is_some_and(|it| !it.starts_with('[')));
        let is_wide = |it: &&Statement| it.has("wide") || it.modifiers().any(|word| type_size(word) == Some(8));
        let assignments = Vec::from_iter(assignments.filter(is_wide));
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for statement in &assignments {
                let results = elements(statement.operands[0]);
                for (index, result) in results.into_iter().enumerate() {
                    let added = flow.result(signature, statement, index as i64);
                    let set = flow.sets.entry(result).or_default();
                    has_changed |= added & !*set != 0;
                    *set |= added;
                }
            }
        }
        flow
    }

    /// The set of a statement's result with this index.
    fn result(&mut self, signature: &Signature, statement: &Statement<'a>, index: i64) -> u64 {
        let operands = &statement.operands[1..];
        let union = |operands: &[&str]| {
            operands.iter().flat_map(|it| symbols(it)).fold(0, |all, name| all | self.sets.get(name).unwrap_or(&0))
        };
        match statement.operation() {
            "mov" if operands.iter().any(|it| it.starts_with('{')) => UNKNOWN,
            "mov" | "cvt" | "cvta" | "add" | "sub" | "selp" | "and" | "or" | "xor" | "min" | "max" => union(operands),
            "mad" => union(operands.get(2..).unwrap_or_default()),
            "mul" | "shl" | "shr" | "div" | "rem" | "neg" | "not" | "abs" | "bfe" | "bfi" | "setp" => 0,
            "ld" if let Some((name, offset)) = operands.first().and_then(|it| address(it))
                && signature.parameters.iter().any(|parameter| parameter.name == name) =>
            {
                let word = (name, offset.wrapping_add(8 * index));
                let number = self.words.iter().position(|it| *it == word).unwrap_or(self.words.len());
                self.words.extend((number == self.words.len() && number < 63).then_some(word));
                1 << number
            }
            _ => UNKNOWN,
        }
    }

    /// The words that the address in `register` may come from, as a set. It is empty for a variable's address, and there is
    /// none if it may come from elsewhere.
    pub fn sources(&self, register: &str) -> Option<u64> {
        Some(self.sets.get(register).copied().unwrap_or(0)).filter(|set| set & UNKNOWN == 0)
    }
}
