//! Telling a loop that waits for other threads from one that works.

use std::ops::RangeInclusive;

use super::Symbols;
use crate::ids::{Address, ImageAddr, Register};
use crate::image::{Callee, Direction, Flow, Inputs, Operation, Registers};

/// A loop with more instructions than this is taken to work.
const LONGEST: usize = 256;
/// How many calls deep an atomic is looked for. With `-G`, each wrapper is a call.
const DEEPEST: u32 = 4;
/// Where a function leaves its result.
const RESULT: [Register; 2] = [Register::General(4), Register::General(5)];

/// Notes whether any of `marked` is read.
struct Reads {
    marked: Registers,
    any: bool,
}

impl Inputs for Reads {
    fn register(&mut self, register: Register) -> Option<u32> {
        self.any |= self.marked.has(register);
        Some(0)
    }

    fn constant(&mut self, _: u32, _: u32) -> Option<u32> {
        Some(0)
    }

    fn special(&mut self, _: u32) -> Option<u32> {
        Some(0)
    }

    fn memory(&mut self, _: Address, _: u32) -> Option<u32> {
        Some(0)
    }
}

fn reads_any(operation: Operation, marked: Registers) -> bool {
    let (mut reads, writes) = (Reads { marked, any: false }, operation.writes());
    let all =
        (0..255).map(Register::General).chain((0..7).map(Register::Predicate)).chain((0..63).map(Register::Uniform));
    let first = all.into_iter().find(|register| writes.has(*register));
    let is_known = first.and_then(|register| operation.value(register, &mut reads)).is_some();
    reads.any || !is_known && operation.usual_operands().any(|register| marked.has(register))
}

impl Symbols {
    fn function_polls(&self, entry: ImageAddr, depth: u32) -> bool {
        let Some(function) = self.cubin.function_at(entry).filter(|_| depth < DEEPEST) else { return false };
        self.cubin.instructions(function.range.clone()).take(LONGEST).any(|(at, instruction)| match instruction.flow {
            Flow::Call(Callee::Code(callee)) => self.function_polls(callee, depth + 1),
            _ => self.cubin.operation(at).is_some_and(Operation::polls),
        })
    }

    /// Whether a loop stores nothing, and ends only when memory that other threads may change says so.
    pub fn only_waits(&self, body: &RangeInclusive<ImageAddr>) -> bool {
        let instructions: Vec<_> =
            self.cubin.instructions(*body.start()..body.end().next()).take(LONGEST + 1).collect();
        let (mut polled, mut exits) = (Registers::default(), Vec::new());
        // The second turn sees what the end of the first has left.
        for (at, instruction) in instructions.iter().chain(&instructions) {
            let Some(operation) = self.cubin.operation(*at) else { return false };
            if operation
                .access()
                .is_some_and(|access| access.direction == Direction::Write && !self.cubin.stores_local(*at))
            {
                return false;
            }
            let (writes, is_polled) = match instruction.flow {
                Flow::Call(Callee::Code(callee)) => (RESULT.into_iter().collect(), self.function_polls(callee, 0)),
                _ => (operation.writes(), operation.polls() || reads_any(operation, polled)),
            };
            let is_guarded = operation.guard().register.is_some();
            polled = if is_polled {
                polled.with(writes)
            } else if is_guarded {
                polled
            } else {
                polled.without(writes)
            };
            let leaves =
                instruction.flow == Flow::Exit || instruction.successors(*at).iter().any(|to| !body.contains(to));
            if leaves && instruction.conditional {
                exits.retain(|(other, _)| other != at);
                let mut tested = operation
                    .guard()
                    .register
                    .into_iter()
                    .chain(operation.usual_operands().filter(|r| r.is_predicate()));
                exits.push((*at, tested.any(|register| polled.has(register))));
            }
        }
        instructions.len() <= LONGEST
            && exits.iter().all(|(_, is_polled)| *is_polled)
            && self.has_no_other_end(body, exits.len())
    }

    /// With no conditional exit, a loop must be one that never ends.
    fn has_no_other_end(&self, body: &RangeInclusive<ImageAddr>, exits: usize) -> bool {
        let stays = |(at, instruction): (ImageAddr, crate::image::Instruction)| {
            let next = instruction.successors(at);
            !next.is_empty() && next.iter().all(|to| body.contains(to))
        };
        exits > 0 || self.cubin.instructions(*body.start()..body.end().next()).all(stays)
    }
}
