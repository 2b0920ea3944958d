//! Tokens go into and out of a function through bytes of the thread's state.
//!
//! A caller sets the byte of each piece that the function loads from its parameters, and the function takes them all as it
//! starts. The bytes of results are zeros except between a return and its caller's next instruction.

use std::collections::HashMap;

use cudap_ptx::token::{address, type_size};
use cudap_ptx::{Signature, Statement};

use super::function::Function;
use super::tokens::data;
use crate::definitions::results;
use crate::editor::{At, Editor};
use crate::thread_state::{STATE, isolated};

/// How many pieces of one function's parameters have tokens, and how many of its result.
const SLOTS: usize = 16;

/// The offset and the size of some bytes of a parameter.
type Piece = (i64, u64);

/// The parameter that a load or a store names, with each of its pieces and the operand for that.
fn pieces<'a>(statement: &Statement<'a>) -> impl Iterator<Item = (&'a str, Piece, &'a str)> + use<'a> {
    let parts = || {
        let (name, offset) = statement.operands.iter().find_map(|it| address(it)).filter(|_| statement.has("param"))?;
        let size = statement.modifiers().rev().find_map(type_size)?;
        let own = data(statement)?.into_iter().zip(0..);
        Some(own.map(move |(operand, index)| (name, (offset + index * size as i64, size), operand)))
    };
    parts().into_iter().flatten()
}

/// The pieces of one function that have a byte, in the order of those.
#[derive(Default)]
struct Pieces<'a> {
    /// Each with the position and the name of its parameter.
    arguments: Vec<(usize, &'a str, Piece)>,
    result: Vec<(&'a str, Piece)>,
}

/// Those of each function that shares its callers' state.
pub struct Slots<'a> {
    functions: HashMap<usize, Pieces<'a>>,
    /// Where the thread's state has the bytes of arguments. Those of results follow.
    at: usize,
}

impl<'a> Slots<'a> {
    pub fn new(editor: &mut Editor<'a>) -> Self {
        let (graph, isolated) = (editor.graph, isolated(editor.graph));
        let is_passed = |index: &&usize| !graph.module.functions()[**index].is_kernel && !isolated.contains(index);
        let describe = |&index: &usize| {
            let signature = Signature::parse(graph.module, &graph.module.functions()[index].header);
            let mut own = Pieces::default();
            for (name, piece, _) in graph.bodies[index].statements.iter().flat_map(pieces) {
                match signature.parameters.iter().position(|parameter| parameter.name == name) {
                    Some(position) => add(&mut own.arguments, (position, name, piece)),
                    None if signature.result.is_some_and(|it| it.name == name) => add(&mut own.result, (name, piece)),
                    None => {}
                }
            }
            (index, own)
        };
        let functions: HashMap<_, _> = editor.functions.iter().filter(is_passed).map(describe).collect();
        let at = if functions.is_empty() { 0 } else { editor.reserve(2 * SLOTS as u32) as usize };
        Self { functions, at }
    }

    fn argument(&self, slot: usize) -> String {
        format!("[{STATE}+{}]", self.at + slot)
    }

    fn result(&self, slot: usize) -> String {
        self.argument(SLOTS + slot)
    }
}

fn add<T: PartialEq>(all: &mut Vec<T>, new: T) {
    all.extend((all.len() < SLOTS && !all.contains(&new)).then_some(new));
}

impl<'a> Function<'a, '_> {
    /// Takes the tokens of the function's arguments, before a call of its own overwrites them.
    pub fn take_arguments(&mut self) {
        let count = self.slots.functions.get(&self.index).map_or(0, |own| own.arguments.len());
        if count > 0 {
            let loads = (0..count).map(|slot| format!("ld.local.u8 %cdig{slot}, {};", self.slots.argument(slot)));
            self.editor.declare(self.index, &format!(".reg .b32 %cdig<{count}>;"));
            self.editor.at_entry(self.index, &String::from_iter(loads));
        }
    }

    /// The code for the statement with this number, which is a call or uses a parameter.
    pub fn pass(&mut self, number: usize) -> String {
        let body = &self.editor.graph.bodies[self.index];
        let statement = &body.statements[number];
        let is_for_call = |name| body.declaration(statement.scope, name).is_some();
        if statement.call().is_some() {
            self.call(number);
            return String::new();
        } else if pieces(statement).any(|(name, ..)| is_for_call(name)) {
            return String::new();
        }
        let (own, mut code) = (self.slots.functions.get(&self.index), self.clear(statement));
        for (name, piece, operand) in pieces(statement) {
            let (Some(own), Some(token)) = (own, self.tokens.stored(statement, operand)) else { continue };
            let argument = own.arguments.iter().position(|it| (it.1, it.2) == (name, piece));
            match (statement.operation(), argument, own.result.iter().position(|it| *it == (name, piece))) {
                ("ld", Some(slot), _) => code += &format!("mov.u32 {token}, %cdig{slot};"),
                ("st", _, Some(slot)) => code += &format!("st.local.u8 {}, {token};", self.slots.result(slot)),
                _ => {}
            }
        }
        code
    }

    /// Code that has the results of a statement count as sound.
    pub fn clear(&self, statement: &Statement<'a>) -> String {
        let own = results(statement).filter_map(|name| self.tokens.get(statement, name));
        own.map(|token| format!("mov.u32 {token}, 0;")).collect()
    }

    /// Nothing may come between a call and the statements for its parameters, so the code goes around all of them.
    fn call(&mut self, number: usize) {
        let (graph, function) = (self.editor.graph, self.index);
        let (before, rest) = graph.bodies[function].statements.split_at(number);
        let Some((call, (statement, after))) = rest[0].call().zip(rest.split_first()) else { return };
        let is_own = |it: &&Statement| it.scope == statement.scope && it.call().is_none();
        let is_argument = |it: &&Statement<'a>| pieces(it).any(|(name, ..)| call.arguments.contains(&name));
        let stores: Vec<_> = before.iter().rev().take_while(is_own).filter(is_argument).collect();
        let is_result = |it: &&Statement<'a>| pieces(it).any(|(name, ..)| call.result == Some(name));
        let loads: Vec<_> = after.iter().take_while(is_own).filter(is_result).collect();
        let mut back: String = loads.iter().chain([&statement]).map(|it| self.clear(it)).collect();
        if let Some(callee) = graph.index_of(call.callee).and_then(|it| self.slots.functions.get(&it)) {
            let find = |statements: &[&Statement<'a>], name: Option<&str>, piece: Piece| {
                statements.iter().find_map(|statement| {
                    let (.., operand) = pieces(statement).find(|it| (Some(it.0), it.1) == (name, piece))?;
                    self.tokens.stored(statement, operand)
                })
            };
            let give = callee.arguments.iter().enumerate().map(|(slot, (position, _, piece))| {
                let token = find(&stores, call.arguments.get(*position).copied(), *piece);
                format!("st.local.u8 {}, {};", self.slots.argument(slot), token.as_deref().unwrap_or("0"))
            });
            for (slot, (_, piece)) in callee.result.iter().enumerate() {
                let place = self.slots.result(slot);
                back.extend(find(&loads, call.result, *piece).map(|token| format!("ld.local.u8 {token}, {place};")));
                back += &format!("st.local.u8 {place}, 0;");
            }
            let (give, first) = (String::from_iter(give), stores.last().copied().unwrap_or(statement));
            (!give.is_empty()).then(|| self.editor.always_before(At { function, statement: first }, &give));
        }
        let last = At { function, statement: loads.last().copied().unwrap_or(statement) };
        (!back.is_empty()).then(|| self.editor.always_after(last, &back));
    }
}
