//! The scopes of a frame, and the values in each.

use std::collections::HashSet;

use cudap_debugger::inspect::{raw_parameters, register_value};
use cudap_debugger::symbols::{Storage, Variable};
use cudap_debugger::target::{Gpu, GpuThread, ThreadView};
use cudap_debugger::threads::{Frame, State};
use cudap_debugger::value::{Radix, Value};

use super::items::{Container, Contents, Item, Shown};
use super::stack::FrameRef;
use super::threads::Who;
use super::{Adapter, Error};
use crate::protocol::arguments::ScopesArguments;
use crate::protocol::{Event, responses, types};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Locals,
    Shared,
    Gpu,
    Registers,
    Globals,
}

impl Adapter {
    pub(super) fn scopes(&mut self, arguments: ScopesArguments) -> Result<responses::Scopes, Error> {
        let frame = self.frame(arguments.frame_id)?;
        let Who::Gpu(thread) = frame.who else { return Ok(responses::Scopes { scopes: Vec::new() }) };
        // Clients fetch every thread's stack unasked, but scopes only for the frame that the user has picked.
        if self.debugger.focus().is_none_or(|focus| focus.thread != thread) {
            self.debugger.set_focus(thread);
            self.after_response.extend(self.client.refreshes.then_some(Event::Invalidated { areas: &["threads"] }));
        }
        let all = [
            (Scope::Locals, "Locals", Some("locals")),
            (Scope::Shared, "Shared", None),
            (Scope::Gpu, "GPU", None),
            (Scope::Registers, "Registers", Some("registers")),
            (Scope::Globals, "Globals", None),
        ];
        let scopes = all.map(|(scope, name, presentation_hint)| types::Scope {
            name,
            presentation_hint,
            variables_reference: self
                .view
                .containers
                .add(Container { frame: frame.clone(), contents: Contents::Scope(scope) }),
            expensive: matches!(scope, Scope::Registers | Scope::Globals),
        });
        Ok(responses::Scopes { scopes: scopes.into() })
    }
}

impl Scope {
    pub fn items(self, gpu: &dyn Gpu, at: &FrameRef) -> Vec<(String, Item)> {
        let (Who::Gpu(thread), Some(frame)) = (at.who, at.stack.get(at.index)) else { return Vec::new() };
        let globals = frame.code.iter().flat_map(|code| code.symbols.global_variables()).map(|v| (frame, v.clone()));
        match self {
            Self::Locals => match frame.variables() {
                Ok(variables) => named(
                    gpu,
                    thread,
                    variables.into_iter().filter(|v| v.storage != Storage::Shared).map(|v| (frame, v)),
                ),
                Err(why) => {
                    let raw =
                        (at.index + 1 == at.stack.len()).then(|| raw_parameters(gpu, &thread)).into_iter().flatten();
                    let raw = raw.map(|(name, value)| (name.clone(), Item::Value(Shown::named(name, value, thread))));
                    raw.chain([("(no variables)".into(), Item::Text(format!("<{why}>")))]).collect()
                }
            },
            // A block's shared memory is there for all of a thread's calls, whichever of them declared it.
            Self::Shared => {
                let mut seen = HashSet::new();
                let callers = at.stack[at.index..].iter().rev().filter(|caller| seen.insert((caller.pc, caller.depth)));
                let own = callers
                    .flat_map(|caller| caller.variables().unwrap_or_default().into_iter().map(move |v| (caller, v)));
                named(gpu, thread, globals.chain(own).filter(|(_, variable)| variable.storage == Storage::Shared))
            }
            Self::Globals => named(gpu, thread, globals.filter(|(_, variable)| variable.storage != Storage::Shared)),
            Self::Gpu => coordinates(gpu, thread, at),
            Self::Registers => registers(gpu, thread, frame),
        }
    }
}

/// Variables by name. One that a later one hides is told apart by its line, and no expression reaches it.
fn named<'a>(
    gpu: &dyn Gpu,
    thread: GpuThread,
    variables: impl Iterator<Item = (&'a Frame, Variable)>,
) -> Vec<(String, Item)> {
    let (variables, view): (Vec<_>, _) = (variables.collect(), ThreadView { gpu, lane: thread.lane });
    let mut items = Vec::new();
    for (index, (frame, variable)) in variables.iter().enumerate() {
        let same = |others: &[(&Frame, Variable)], test: &dyn Fn(&Variable) -> bool| {
            others.iter().any(|(_, other)| other.name == variable.name && test(other))
        };
        let hidden = same(&variables[index + 1..], &|later| !later.undeclared || variable.undeclared)
            || variable.undeclared && same(&variables[..index], &|earlier| !earlier.undeclared);
        let name = if hidden { format!("{} (line {})", variable.name, variable.line) } else { variable.name.clone() };
        let path = (!hidden).then(|| name.replace("(anonymous namespace)::", ""));
        items.extend(
            frame
                .value(gpu, &view, variable)
                .map(|value| (name, Item::Value(Shown { value, thread, path, radix: None }))),
        );
    }
    items
}

fn coordinates(gpu: &dyn Gpu, thread: GpuThread, at: &FrameRef) -> Vec<(String, Item)> {
    let (warp, snapshot) = (thread.lane.warp, gpu.snapshot());
    let dim = |name, dim| (name, Item::Value(Shown::named(name, Value::dim3(dim), thread)));
    let mut items = vec![dim("threadIdx", thread.thread), dim("blockIdx", thread.block)];
    if let Some(grid) = snapshot.grid_of(&thread) {
        items.extend([dim("blockDim", grid.block_dim), dim("gridDim", grid.grid_dim)]);
    }
    let state = snapshot.warps.get(&warp).map(|warp| State::of(gpu, warp, thread.lane.lane));
    items.extend(state.map(|state| ("state", Item::Text(state.name().into()))));
    let device = gpu.devices().iter().find(|device| device.id == warp.device);
    items.extend(at.stack.last().map(|kernel| ("kernel", Item::Text(kernel.name.clone()))));
    items.push(("grid", Item::Text(thread.grid.to_string())));
    items.extend(
        device.map(|device| ("device", Item::Text(format!("{} ({}, sm_{})", device.id, device.name, device.arch)))),
    );
    let numbers = [("sm", warp.sm.0), ("warp", warp.slot.0), ("lane", thread.lane.lane.0)];
    items.extend(
        numbers.map(|(name, number)| {
            (name, Item::Value(Shown::named(format!("${name}"), Value::unsigned(number), thread)))
        }),
    );
    items.into_iter().map(|(name, item)| (name.into(), item)).collect()
}

fn registers(gpu: &dyn Gpu, thread: GpuThread, frame: &Frame) -> Vec<(String, Item)> {
    let view = ThreadView { gpu, lane: thread.lane };
    let mut items = vec![("pc".into(), Item::Text(frame.pc.to_string()))];
    for register in gpu.registers_of(thread.lane) {
        let shown =
            |value| Shown { radix: Some(Radix::Hexadecimal), ..Shown::named(format!("${register}"), value, thread) };
        items.extend(
            register_value(frame, &view, register).map(|value| (register.to_string(), Item::Value(shown(value)))),
        );
    }
    items
}
