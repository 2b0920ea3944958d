//! The flow of control within one function.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use crate::module::{Function, Module};

/// A function's control-flow graph. Its nodes are lines, so a call or a piece of inline assembly is passed straight
/// through, whatever labels it has of its own.
pub struct ControlFlow<'a> {
    module: &'a Module,
    /// The lines that have instructions.
    pub nodes: Vec<usize>,
    /// Those of them that jump to a place which cannot be told, and so have no successors.
    pub unknown_jumps: Vec<usize>,
    /// The loops, each from the target of a backward branch to that branch.
    pub loops: Vec<RangeInclusive<usize>>,
    successors: HashMap<usize, Vec<usize>>,
}

/// How a line's first instruction starts.
struct Head<'a> {
    is_predicated: bool,
    opcode: &'a str,
    operation: &'a str,
    operand: Option<&'a str>,
}

impl<'a> Head<'a> {
    fn of(line: &'a str) -> Self {
        let mut words = line.split([' ', '\t', ';']).filter(|word| !word.is_empty()).peekable();
        let is_predicated = words.next_if(|word| word.starts_with('@')).is_some();
        let opcode = words.next().unwrap_or_default();
        Self { is_predicated, opcode, operation: opcode.split('.').next().unwrap_or_default(), operand: words.next() }
    }
}

impl<'a> ControlFlow<'a> {
    /// That of one of the functions of `module`.
    pub fn of(module: &'a Module, function: &Function) -> Self {
        let labels: HashMap<_, _> =
            function.body.clone().filter_map(|at| Some((module.line(at).strip_suffix(':')?, at))).collect();
        let nodes: Vec<_> = function.body.clone().skip(1).filter(|at| module.is_code(*at)).collect();
        let (mut unknown_jumps, mut loops, mut successors) = (Vec::new(), Vec::new(), HashMap::new());
        for &at in &nodes {
            let head = Head::of(module.line(at));
            let (target, falls_through) = match head.operation {
                _ if module.is_nested(at) => (None, true),
                "bra" if let Some(target) = head.operand.and_then(|label| labels.get(label)) => {
                    (Some(*target), head.is_predicated)
                }
                "bra" | "brx" => {
                    unknown_jumps.push(at);
                    continue;
                }
                "ret" | "exit" => (None, head.is_predicated),
                _ => (None, true),
            };
            loops.extend(target.filter(|to| *to <= at).map(|to| to..=at));
            let next = target.into_iter().chain(falls_through.then_some(at + 1));
            successors.insert(at, next.filter_map(|from| module.code_from(function, from)).collect());
        }
        Self { module, nodes, unknown_jumps, loops, successors }
    }

    /// The nodes at which a thread can be next.
    pub fn successors(&self, node: usize) -> &[usize] {
        self.successors.get(&node).map_or(&[], Vec::as_slice)
    }

    /// Whether a node is a branch, a return or the thread's end.
    pub fn is_jump(&self, node: usize) -> bool {
        matches!(Head::of(self.module.line(node)).operation, "bra" | "brx" | "ret" | "exit")
    }

    /// Whether a node may send threads different ways, or end only some of them.
    pub fn is_conditional_jump(&self, node: usize) -> bool {
        Head::of(self.module.line(node)).is_predicated && self.is_jump(node)
    }

    /// Whether a node has no effect but a value or an unconditional jump, so that ptxas may move it.
    pub fn is_movable(&self, node: usize) -> bool {
        let head = Head::of(self.module.line(node));
        match head.operation {
            _ if head.opcode.starts_with('{') || self.module.is_nested(node) => false,
            "ld" => head.opcode.split('.').any(|word| word == "param" || word == "const"),
            "bra" => !head.is_predicated,
            "brx" | "st" | "atom" | "red" | "cp" | "call" | "bar" | "barrier" | "trap" | "ret" | "exit" => false,
            _ => true,
        }
    }

    /// How many loops a node is in.
    pub fn loop_depth(&self, node: usize) -> usize {
        self.loops.iter().filter(|body| body.contains(&node)).count()
    }
}
