//! The user's own line for each statement, and the numbers by which code stores such lines.

use std::collections::HashMap;

use cudap_ptx::Statement;
use cudap_ptx::analysis::InlineStacks;

use crate::inlined_calls::InlinedCalls;
use crate::{Input, Place};

pub(crate) struct Places<'a> {
    input: &'a Input<'a>,
    stacks: HashMap<usize, InlineStacks>,
    inlined: InlinedCalls,
    is_library: HashMap<u32, bool>,
    numbers: HashMap<Place, u32>,
    pub all: Vec<Place>,
}

impl<'a> Places<'a> {
    pub fn new(input: &'a Input<'a>, is_debug: bool) -> Self {
        let files = input.graph.module.files().map(|(_, file)| (file.number, (input.is_library)(file.path)));
        let inlined =
            is_debug.then(|| InlinedCalls::read(input.graph.module, input.sections)).flatten().unwrap_or_default();
        Self {
            input,
            stacks: HashMap::new(),
            inlined,
            is_library: files.collect(),
            numbers: HashMap::new(),
            all: Vec::new(),
        }
    }

    /// The innermost line of a statement that is the user's, and true; or else its own line.
    ///
    /// In a function of the user's, a statement that has no such line takes the last one before it. The optimiser leaves some with none.
    pub fn of(&mut self, function: usize, statement: &Statement) -> Option<(Place, bool)> {
        let module = self.input.graph.module;
        let stacks =
            self.stacks.entry(function).or_insert_with(|| InlineStacks::of(module, &module.functions()[function]));
        let is_own = |(file, _): &&(u32, u32)| self.is_library.get(file) == Some(&false);
        let mut all = stacks.up_to(statement.line);
        let is_users_function = all.clone().next().is_some_and(|first| first.iter().any(|it| is_own(&it)));
        let stack = all.next_back()?.iter().rev().chain(self.inlined.at(module, statement.line));
        let earlier = all.rev().take_while(|_| is_users_function).flat_map(|stack| stack.iter().rev());
        let mut lines = stack.chain(earlier).filter(|(_, line)| *line != 0);
        let own = lines.clone().find(is_own);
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
