//! Which registers of a function may hold a value from unwritten memory, and how each instruction passes that on.
//!
//! A token is one byte, and 0 for a sound value. Its low bits are the class of the load, by which that is looked up among the
//! [notes](super::origins). In any doubt a value is sound.

use std::collections::{HashMap, HashSet};

use cudap_ptx::token::{elements, integer, vector_length};
use cudap_ptx::{Body, Statement};

use crate::definitions::{Register, register, results};

/// The bit of a token whose value has only been copied since its load.
pub const COPIED: u32 = 0x80;
/// Loads take the classes from 1 to this in turn. So no token looks like the shadow of an unwritten byte.
pub const CLASSES: u32 = 126;

/// Operations whose result is worthless if any operand is.
const ARITHMETIC: [&str; 37] = [
    "add", "sub", "mul", "mad", "fma", "div", "rem", "abs", "neg", "min", "max", "rcp", "sqrt", "rsqrt", "sin", "cos",
    "lg2", "ex2", "tanh", "testp", "popc", "clz", "bfind", "brev", "xor", "not", "cnot", "copysign", "sad", "mul24",
    "mad24", "dp4a", "dp2a", "addc", "subc", "shl", "shr",
];

/// How the results of an instruction get their token.
pub enum Rule<'a> {
    /// They are sound.
    Sound,
    /// From memory, or from a call.
    Loaded,
    /// They are some bytes of this operand.
    Copy(&'a str),
    /// They are computed from these.
    Compute(&'a [&'a str]),
    /// They are put together from these, any of which may be padding. So they are unwritten only if all are.
    Blend(Vec<&'a str>),
    /// The first or the second, as the third says.
    Select([&'a str; 3]),
    /// They are made of two predicates, either of which decides alone by having this value.
    Logic(bool, [&'a str; 2]),
    /// They are this operand of another lane.
    Shuffle(&'a str),
}

/// The registers of a load or a store, if each of its elements has one.
pub fn data<'a>(statement: &Statement<'a>) -> Option<Vec<&'a str>> {
    let own = elements(statement.operands.get(usize::from(statement.operation() == "st"))?);
    (statement.modifiers().find_map(vector_length).unwrap_or(1) == own.len() as u64).then_some(own)
}

impl<'a> Rule<'a> {
    pub fn of(statement: &'a Statement<'a>) -> Self {
        let sources = statement.operands.get(1..).unwrap_or_default();
        let is_float = || statement.modifiers().any(|it| it.starts_with(['f', 'e']) || it.contains("f16"));
        match (statement.operation(), sources) {
            ("ld" | "ldu", _) if !statement.has("const") && data(statement).is_some() => Self::Loaded,
            ("mov", [only]) if only.starts_with('{') => Self::Blend(elements(only)),
            ("cvt", [_]) if is_float() => Self::Compute(sources),
            ("mov" | "cvt" | "cvta", [only]) | ("bfe", [only, ..]) => Self::Copy(only),
            ("shl" | "shr", [only, bits]) if integer(bits).is_some_and(|bits| bits % 8 == 0) => Self::Copy(only),
            (name @ ("and" | "or"), &[one, other]) if statement.has("pred") => Self::Logic(name == "or", [one, other]),
            ("and", [only, mask]) if integer(mask).is_some() => Self::Copy(only),
            ("and" | "or" | "prmt" | "bfi" | "shf" | "cvt", [one, other, ..]) => Self::Blend(vec![one, other]),
            ("selp", &[one, other, which]) => Self::Select([one, other, which]),
            ("shfl", [value, ..]) if statement.has("sync") => Self::Shuffle(value),
            ("setp" | "set", [_, _]) => Self::Compute(sources),
            (name, _) if ARITHMETIC.contains(&name) => Self::Compute(sources),
            _ => Self::Sound,
        }
    }
}

/// The tokens of one function.
pub struct Tokens<'a> {
    body: &'a Body<'a>,
    numbers: HashMap<Register<'a>, usize>,
    /// The registers that may have had some bits cleared, as for a bit field. What they are stored in counts as written.
    masked: HashSet<Register<'a>>,
}

impl<'a> Tokens<'a> {
    /// How the registers' names start.
    pub const FAMILY: &'static str = "%cdit";

    /// `may_load` says whether a load may give a token.
    pub fn of(body: &'a Body<'a>, may_load: impl Fn(&Statement<'a>) -> bool) -> Self {
        let mut tokens = Self { body, numbers: HashMap::new(), masked: HashSet::new() };
        let mut left = Vec::from_iter(body.statements.iter().map(|it| (it, Rule::of(it))));
        loop {
            let count = left.len();
            left.retain(|(statement, rule)| {
                let has = |name: &&'a str| tokens.get(statement, name).is_some();
                let gives = match rule {
                    Rule::Sound => false,
                    Rule::Loaded => may_load(statement),
                    Rule::Copy(only) | Rule::Shuffle(only) => has(only),
                    Rule::Compute(sources) => sources.iter().any(has),
                    Rule::Select(sources) => sources.iter().any(has),
                    Rule::Logic(_, sources) => sources.iter().any(has),
                    Rule::Blend(sources) => sources.iter().all(has),
                };
                gives.then(|| tokens.add(statement)).is_none()
            });
            if left.len() == count {
                return tokens;
            }
        }
    }

    fn key(&self, statement: &Statement, name: &'a str) -> Option<Register<'a>> {
        register(self.body, statement, name.trim_start_matches('!'))
    }

    fn add(&mut self, statement: &Statement<'a>) {
        for name in results(statement) {
            let (Some(key), next) = (self.key(statement, name), self.numbers.len()) else { continue };
            self.numbers.entry(key).or_insert(next);
            self.masked.extend((statement.operation() == "and").then_some(key));
        }
    }

    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    /// The register with the token of an operand of `statement`. None if that is always sound.
    pub fn get(&self, statement: &Statement, name: &'a str) -> Option<String> {
        self.numbers.get(&self.key(statement, name)?).map(|number| format!("{}{number}", Self::FAMILY))
    }

    /// The same for an operand that is stored.
    pub fn stored(&self, statement: &Statement, name: &'a str) -> Option<String> {
        self.get(statement, name).filter(|_| self.key(statement, name).is_some_and(|key| !self.masked.contains(&key)))
    }
}
