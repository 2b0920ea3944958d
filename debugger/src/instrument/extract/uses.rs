//! What one function needs of its module.

use cudap_ptx::token::{declared_name, symbols};
use cudap_ptx::{Body, Function, Module, StateSpace, Statement};

use super::index::ModuleIndex;
use super::unshareable::Unshareable;

/// Code whose constants have been moved to global memory. Nothing writes them while a kernel runs, which the loads say,
/// so that ptxas may move them as freely as before.
pub(crate) fn in_global_memory(code: &str) -> String {
    code.replace("ld.const", "ld.global.nc").replace("prefetch.const", "prefetch").replace(".const", ".global")
}

/// Whether an instruction that names constant memory, or a variable in it, does the same for global memory.
fn works_in_global_memory(statement: &Statement) -> bool {
    match statement.operation() {
        "ld" | "prefetch" => true,
        "mov" | "cvta" => statement.opcode.ends_with("64"),
        _ => false,
    }
}

/// The items of the module that `function` names, or why it cannot run in another.
pub(super) fn of(index: &ModuleIndex, ptx: &Module, function: &Function) -> Result<Vec<usize>, Unshareable> {
    let is_in_module = |line: &&str| [".global ", ".const "].iter().any(|start| line.starts_with(start));
    if let Some(declaration) = ptx.lines(function.body.clone()).find(is_in_module) {
        return Err(Unshareable::Variable(declared_name(declaration).unwrap_or_default().into()));
    }
    if ptx.heading(function).any(|line| line.contains(".const")) {
        return Err(Unshareable::ConstantAddress);
    }
    let (body, mut used) = (Body::parse(ptx, function), Vec::new());
    for statement in &body.statements {
        let callee = statement.call().map(|call| call.callee);
        if callee.is_some_and(|callee| body.declaration(statement.scope, callee).is_some()) {
            return Err(Unshareable::IndirectCall);
        }
        let mut names_constants = statement.opcode.contains(".const");
        for symbol in statement.operands.iter().flat_map(|operand| symbols(operand)) {
            let items = index.items_named(symbol);
            if items.is_empty() || body.declaration(statement.scope, symbol).is_some() {
                continue;
            }
            match index.variable_named(symbol) {
                Some(variable) => names_constants |= variable.space == StateSpace::Const,
                None if callee == Some(symbol) => {}
                None => return Err(Unshareable::FunctionAddress),
            }
            used.extend(items);
        }
        if names_constants && (index.has_bank_offsets || !works_in_global_memory(statement)) {
            return Err(Unshareable::ConstantAddress);
        }
    }
    used.sort_unstable();
    used.dedup();
    Ok(used)
}
