//! The user's own line for each statement, and the numbers by which code stores such lines.

use std::collections::HashMap;

use cudap_ptx::Statement;
use cudap_ptx::analysis::InlineStacks;

use crate::{Input, Place};

pub(crate) struct Places<'a> {
    input: &'a Input<'a>,
    stacks: HashMap<usize, InlineStacks>,
    is_library: HashMap<u32, bool>,
    numbers: HashMap<Place, u32>,
    pub all: Vec<Place>,
}

impl<'a> Places<'a> {
    pub fn new(input: &'a Input<'a>) -> Self {
        let files = input.graph.module.files().map(|(_, file)| (file.number, (input.is_library)(file.path)));
        Self { input, stacks: HashMap::new(), is_library: files.collect(), numbers: HashMap::new(), all: Vec::new() }
    }

    /// The innermost line of a statement that is the user's, and true; or else its own line.
    pub fn of(&mut self, function: usize, statement: &Statement) -> Option<(Place, bool)> {
        let module = self.input.graph.module;
        let stacks =
            self.stacks.entry(function).or_insert_with(|| InlineStacks::of(module, &module.functions()[function]));
        let mut lines = stacks.at(statement.line).iter().rev().filter(|(_, line)| *line != 0);
        let own = lines.clone().find(|(file, _)| self.is_library.get(file) == Some(&false));
        let (file, line) = own.or_else(|| lines.next())?;
        Some((Place { path: module.file_path(*file)?.into(), line: *line }, own.is_some()))
    }

    /// Numbers count from 1, in the order in which they are first asked for.
    pub fn number(&mut self, place: Place) -> u32 {
        *self.numbers.entry(place).or_insert_with_key(|place| {
            self.all.push(place.clone());
            self.all.len() as u32
        })
    }
}
