//! The instructions at which threads wait for each other.

use cudap_ptx::Statement;
use cudap_ptx::analysis::CallGraph;

use crate::definitions::Definitions;
use crate::editor::At;

/// Barrier 0 with no count of threads, which is what `__syncthreads` and its like are.
pub(super) struct BlockBarrier<'a> {
    pub at: At<'a>,
    /// The register with the barrier's number, where that may be another than 0.
    number: Option<&'a str>,
}

/// An instruction with a mask of lanes.
pub(super) struct WarpOperation<'a> {
    pub at: At<'a>,
    /// The operand that has the mask, and its value if that is constant.
    pub mask: &'a str,
    pub constant: Option<u32>,
}

pub(super) enum Meeting<'a> {
    Block(BlockBarrier<'a>),
    /// What may be barrier 0, with a count.
    Counted,
    Warp(WarpOperation<'a>),
}

fn is_warp_operation(statement: &Statement) -> bool {
    match statement.operation() {
        "shfl" | "vote" | "match" | "redux" | "elect" => statement.has("sync"),
        operation => operation == "bar" && statement.has("warp"),
    }
}

/// Whether a statement is a warp operation, or any barrier of a block.
pub(super) fn is_meeting(statement: &Statement) -> bool {
    is_warp_operation(statement) || matches!(statement.operation(), "bar" | "barrier") && !statement.has("cluster")
}

impl<'a> Meeting<'a> {
    /// None also for the named barriers, at which warps may meet from anywhere.
    pub fn of(at: At<'a>, definitions: &Definitions<'a>) -> Option<Self> {
        let statement = Some(at.statement).filter(|it| is_meeting(it))?;
        let constant = |operand| definitions.constant(statement, operand).map(|bits| bits as u32);
        if is_warp_operation(statement) {
            let mask = *statement.operands.last()?;
            return Some(Self::Warp(WarpOperation { at, mask, constant: constant(mask) }));
        }
        let operands = match &statement.operands[..] {
            [_result, operands @ .., _predicate] if statement.has("red") => operands,
            operands => operands,
        };
        match (operands, constant(operands.first()?)) {
            (_, Some(1..)) => None,
            ([number], known) => Some(Self::Block(BlockBarrier { at, number: known.is_none().then_some(number) })),
            _ => Some(Self::Counted),
        }
    }
}

/// `code` for the threads in which the operand `register` is `value`.
pub(super) fn only_if(register: &str, value: i32, code: &str, label: &str) -> String {
    format!(".reg .pred %cdsi; setp.ne.b32 %cdsi, {register}, {value}; @%cdsi bra {label}; {{ {code} }} {label}:")
}

impl BlockBarrier<'_> {
    /// Whether it is inline assembly. The compiler prints a tab after each opcode of its own. A fatbin has lost those, but there
    /// inline assembly is alone between two empty lines, which had comments.
    pub fn is_inline_assembly(&self, graph: &CallGraph) -> bool {
        let (module, At { function, statement }) = (graph.module, self.at);
        let has_tab = |it: &Statement| module.line(it.line).contains(&format!("{} \t", it.opcode));
        if graph.bodies[function].statements.iter().take(8).any(has_tab) {
            return !has_tab(statement);
        }
        let lines = &module.functions()[function].body;
        let before = module.lines(lines.start..statement.line).rev().take_while(|line| !line.is_empty());
        let after = module.lines(statement.line..lines.end).take_while(|line| !line.is_empty());
        let is_compilers = |line: &str| line.starts_with(".loc") || line.contains("$L__") || line == "ret;";
        !before.chain(after).any(is_compilers)
    }

    /// `code` for the times when this is barrier 0.
    pub fn when_zero(&self, code: &str, label: &str) -> String {
        self.number.map_or(code.into(), |number| only_if(number, 0, code, label))
    }
}

impl WarpOperation<'_> {
    pub fn may_name_all_lanes(&self) -> bool {
        self.constant.is_none_or(|mask| mask == u32::MAX)
    }

    /// The function of CUDA's that gives this instruction.
    pub fn name(&self) -> String {
        let statement = self.at.statement;
        let mode = statement.modifiers().find(|word| *word != "sync").unwrap_or_default();
        match (statement.operation(), mode) {
            ("bar", _) => "__syncwarp".into(),
            ("shfl", "idx") => "__shfl_sync".into(),
            ("shfl", "bfly") => "__shfl_xor_sync".into(),
            ("vote", _) => format!("__{mode}_sync"),
            ("redux", _) => format!("__reduce_{mode}_sync"),
            ("elect", _) => statement.opcode.into(),
            (operation, _) => format!("__{operation}_{mode}_sync"),
        }
    }
}
