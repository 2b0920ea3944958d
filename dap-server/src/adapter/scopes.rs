//! The scopes of a frame, and the values in each.

use std::collections::HashSet;

use cudap_debugger::control::Frame;
use cudap_debugger::symbols::{Scalar, Storage, Type, Variable};
use cudap_debugger::target::{Bank, Gpu, GpuThread, ThreadView};
use cudap_debugger::value::{Radix, Value};

use super::stack::{FrameRef, Who};
use super::variables::{Container, Item};
use super::{Adapter, Error};
use crate::protocol::arguments::ScopesArguments;
use crate::protocol::{responses, types};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Locals,
    Shared,
    Gpu,
    Registers,
}

impl Adapter {
    pub(super) fn scopes(&mut self, arguments: ScopesArguments) -> Result<responses::Scopes, Error> {
        let frame = self.frame(arguments.frame_id)?;
        let Who::Gpu(thread) = frame.who else { return Ok(responses::Scopes { scopes: Vec::new() }) };
        // Clients fetch every thread's stack unasked, but scopes only for the frame that the user has picked.
        self.debugger.set_focus(thread);
        let all = [
            (Scope::Locals, "Locals", Some("locals")),
            (Scope::Shared, "Shared", None),
            (Scope::Gpu, "GPU", None),
            (Scope::Registers, "Registers", Some("registers")),
        ];
        let scopes = all.map(|(scope, name, presentation_hint)| types::Scope {
            name,
            presentation_hint,
            variables_reference: self.view.containers.add(Container::Scope(thread, frame.clone(), scope)),
            expensive: scope == Scope::Registers,
        });
        Ok(responses::Scopes { scopes: scopes.into() })
    }
}

impl Scope {
    pub fn items(self, gpu: &dyn Gpu, thread: GpuThread, at: &FrameRef) -> Vec<(String, Item)> {
        let frame = &at.stack[at.index];
        match self {
            Self::Locals => match frame.variables() {
                Ok(variables) => {
                    named(gpu, variables.into_iter().filter(|v| v.storage != Storage::Shared).map(|v| (frame, v)))
                }
                Err(why) => vec![("(no variables)".into(), Item::Text(format!("<{why}>")))],
            },
            // A block's shared memory is there for all of a thread's calls, whichever of them declared it.
            Self::Shared => {
                let mut seen = HashSet::new();
                let callers = at.stack[at.index..].iter().rev().filter(|caller| seen.insert((caller.pc, caller.depth)));
                let own = callers
                    .flat_map(|caller| caller.variables().unwrap_or_default().into_iter().map(move |v| (caller, v)));
                let global = frame.code.iter().flat_map(|code| code.symbols.global_variables()).map(|v| (frame, v));
                named(gpu, global.chain(own).filter(|(_, variable)| variable.storage == Storage::Shared))
            }
            Self::Gpu => coordinates(gpu, thread, at),
            Self::Registers => registers(gpu, frame),
        }
    }
}

/// Variables by name. One that a later one hides is told apart by its line.
fn named<'a>(gpu: &dyn Gpu, variables: impl Iterator<Item = (&'a Frame, Variable)>) -> Vec<(String, Item)> {
    let variables: Vec<_> = variables.collect();
    let mut items = Vec::new();
    for (index, (frame, variable)) in variables.iter().enumerate() {
        let same = |others: &[(&Frame, Variable)], test: &dyn Fn(&Variable) -> bool| {
            others.iter().any(|(_, other)| other.name == variable.name && test(other))
        };
        let hidden = same(&variables[index + 1..], &|later| !later.undeclared || variable.undeclared)
            || variable.undeclared && same(&variables[..index], &|earlier| !earlier.undeclared);
        let name = if hidden { format!("{} (line {})", variable.name, variable.line) } else { variable.name.clone() };
        items.extend(frame.value(gpu, variable).map(|value| (name, Item::Value(value, None))));
    }
    items
}

fn coordinates(gpu: &dyn Gpu, thread: GpuThread, at: &FrameRef) -> Vec<(String, Item)> {
    let (warp, snapshot) = (thread.lane.warp, gpu.snapshot());
    let value = |value| Item::Value(value, None);
    let mut items =
        vec![("threadIdx", value(Value::dim3(thread.thread))), ("blockIdx", value(Value::dim3(thread.block)))];
    if let Some(grid) = snapshot.grids.get(&(warp.device, thread.grid)) {
        items
            .extend([("blockDim", value(Value::dim3(grid.block_dim))), ("gridDim", value(Value::dim3(grid.grid_dim)))]);
    }
    let device = gpu.devices().iter().find(|device| device.id == warp.device);
    items.extend(at.stack.last().map(|kernel| ("kernel", Item::Text(kernel.name.clone()))));
    items.push(("grid", Item::Text(thread.grid.to_string())));
    items.extend(
        device.map(|device| ("device", Item::Text(format!("{} ({}, sm_{})", device.id, device.name, device.arch)))),
    );
    let numbers = [("sm", warp.sm.0), ("warp", warp.slot.0), ("lane", thread.lane.lane.0)];
    items.extend(numbers.map(|(name, number)| (name, value(Value::unsigned(number)))));
    items.into_iter().map(|(name, item)| (name.into(), item)).collect()
}

/// The registers as this frame has them: in a caller, those that its callees have kept.
fn registers(gpu: &dyn Gpu, frame: &Frame) -> Vec<(String, Item)> {
    let view = ThreadView { gpu, lane: frame.thread };
    let (word, flag) = (Value::unsigned(0).ty, Type::scalar("bool", 1, Scalar::Bool));
    let mut items = vec![("pc".into(), Item::Text(frame.pc.to_string()))];
    for bank in Bank::ALL {
        let ty = if matches!(bank, Bank::General | Bank::Uniform) { &word } else { &flag };
        let count = gpu.registers(frame.thread, bank).map_or(0, |values| values.len() as u32);
        for register in (0..count).map(|number| bank.register(number)) {
            let slot = frame.call.as_ref().map(|call| call.slot(register, &view));
            items.extend(slot.map(|slot| {
                (register.to_string(), Item::Value(Value::new(ty.clone(), slot), Some(Radix::Hexadecimal)))
            }));
        }
    }
    items
}
