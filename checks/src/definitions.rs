//! Which statements give a function's registers their values.

use std::collections::HashMap;

use cudap_ptx::token::{integer, symbols};
use cudap_ptx::{Body, Statement};

/// A register or a call's parameter: the scope that declares it, and its name.
pub(crate) type Register<'a> = (usize, &'a str);

/// The operations whose first operand is read.
const WITHOUT_RESULT: [&str; 5] = ["bra", "brx", "nanosleep", "pmevent", "stackrestore"];

/// The names that a statement assigns to.
pub(crate) fn results<'a>(statement: &Statement<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    let has_result = match statement.operation() {
        "bar" | "barrier" => statement.has("red"),
        "call" => statement.call().is_some_and(|call| call.result.is_some()),
        operation => !WITHOUT_RESULT.contains(&operation),
    };
    statement
        .operands
        .first()
        .copied()
        .filter(|first| has_result && !first.starts_with('['))
        .into_iter()
        .flat_map(symbols)
}

/// The register that an operand of `user` is, if it is one.
pub(crate) fn register<'a>(body: &Body, user: &Statement, operand: &'a str) -> Option<Register<'a>> {
    Some((body.declaration(user.scope, operand)?.scope, operand))
}

/// The assignments of one function.
pub(crate) struct Definitions<'a> {
    pub body: &'a Body<'a>,
    all: HashMap<Register<'a>, Vec<&'a Statement<'a>>>,
}

impl<'a> Definitions<'a> {
    pub fn of(body: &'a Body<'a>) -> Self {
        let mut definitions = Self { body, all: HashMap::new() };
        for statement in &body.statements {
            for name in results(statement) {
                if let Some(register) = definitions.register(statement, name) {
                    definitions.all.entry(register).or_default().push(statement);
                }
            }
        }
        definitions
    }

    /// See [`register`].
    pub fn register(&self, user: &Statement, operand: &'a str) -> Option<Register<'a>> {
        register(self.body, user, operand)
    }

    /// All statements that assign to an operand of `user`.
    pub fn all(&self, user: &Statement, operand: &'a str) -> &[&'a Statement<'a>] {
        self.register(user, operand).and_then(|register| self.all.get(&register)).map_or(&[], Vec::as_slice)
    }

    /// The statement that assigns to it, if only one does, and that has no predicate.
    pub fn only(&self, user: &Statement, operand: &'a str) -> Option<&'a Statement<'a>> {
        match self.all(user, operand) {
            [only] if only.predicate.is_none() => Some(only),
            _ => None,
        }
    }

    /// The bits of an operand that is a number, or a register that only ever has one.
    pub fn constant(&self, user: &Statement, operand: &'a str) -> Option<u64> {
        // The limit is for moves that go round in a circle.
        let mut copies = std::iter::successors(Some((user, operand)), |(user, operand)| {
            let copy = self.only(user, operand).filter(|it| it.operation() == "mov" && it.operands[0] == *operand)?;
            Some((copy, *copy.operands.get(1)?))
        })
        .take(8);
        copies.find_map(|(_, operand)| match operand.split_at_checked(2) {
            Some(("0f" | "0F" | "0d" | "0D", digits)) => u64::from_str_radix(digits, 16).ok(),
            _ => integer(operand).map(|number| number as u64),
        })
    }
}
