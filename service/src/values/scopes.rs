//! The scopes of a frame, and the variables in each.

use std::collections::HashSet;

use cudap_debugger::backend::{Gpu, GpuThread, ThreadView};
use cudap_debugger::control::Inspector;
use cudap_debugger::inspect::{HostScope, raw_parameters, register_value};
use cudap_debugger::symbols::host::HostVariable;
use cudap_debugger::symbols::{Storage, Variable, distinct_names};
use cudap_debugger::threads::{GpuFrame, ThreadState};
use cudap_debugger::value::{Radix, Value};

use super::tree::{Item, ScopeKind, ThreadValue};
use crate::{Error, FrameRef, ThreadRef};

type Items = Vec<(String, Item)>;

impl ScopeKind {
    /// The scopes that `frame` has.
    pub fn all_of(inspector: Inspector, frame: &FrameRef) -> Result<Vec<Self>, Error> {
        Ok(match (frame.thread, frame.host_scope(inspector)?) {
            (ThreadRef::Gpu(_), _) => vec![Self::Locals, Self::Shared, Self::Gpu, Self::Registers, Self::Globals],
            _ if frame.is_python() => vec![Self::Locals],
            (_, Some(scope)) => {
                let call = scope.call().map(|_| Self::Call);
                call.into_iter().chain([Self::Locals, Self::Registers, Self::Globals]).collect()
            }
            (_, None) => Vec::new(),
        })
    }
}

pub(super) fn items(kind: ScopeKind, inspector: Inspector, frame: &FrameRef) -> Result<Items, Error> {
    Ok(match frame.host_scope(inspector)? {
        Some(scope) => on_host(kind, &scope),
        None => on_gpu(kind, inspector.gpu()?, frame),
    })
}

fn no_variables(why: impl std::fmt::Display) -> (String, Item) {
    ("(no variables)".into(), Item::Text(format!("<{why}>")))
}

/// A value whose name is an expression for it.
fn builtin(name: impl Into<String>, value: Value, thread: GpuThread) -> (String, Item) {
    let name = name.into();
    (name.clone(), Item::Value(ThreadValue::named(name, value, thread)))
}

fn register(name: String, value: Value, thread: ThreadRef) -> (String, Item) {
    let value =
        ThreadValue { radix: Some(Radix::Hexadecimal), ..ThreadValue::named(format!("${name}"), value, thread) };
    (name, Item::Value(value))
}

fn on_host(kind: ScopeKind, scope: &HostScope) -> Items {
    let thread = ThreadRef::Host(scope.view.thread);
    let item = |value, expression| Item::Value(ThreadValue { value, thread, expression, radix: None });
    let named = |variables: Vec<(HostVariable, Value)>| {
        let names = distinct_names(variables.iter().map(|(it, _)| (&*it.name, it.line, it.undeclared)));
        names
            .into_iter()
            .zip(variables)
            .map(|((name, expression), (_, value))| (name, item(value, expression)))
            .collect()
    };
    match kind {
        ScopeKind::Locals => scope.variables().map_or_else(|why| vec![no_variables(why)], named),
        ScopeKind::Globals => named(scope.globals()),
        ScopeKind::Call => {
            let arguments = scope.call().into_iter().flat_map(|(_, arguments)| arguments);
            arguments.map(|(name, value)| (name, item(value, None))).collect()
        }
        ScopeKind::Registers => {
            scope.registers().into_iter().map(|(name, value)| register(name, value, thread)).collect()
        }
        ScopeKind::Shared | ScopeKind::Gpu => Vec::new(),
    }
}

fn on_gpu(kind: ScopeKind, gpu: &dyn Gpu, at: &FrameRef) -> Items {
    let (Some(thread), Some(frame)) = (at.gpu_thread(), at.gpu_stack.get(at.index)) else { return Vec::new() };
    let globals = frame.code.iter().flat_map(|code| code.symbols.global_variables()).map(|it| (frame, it.clone()));
    let is_shared = |(_, variable): &(&GpuFrame, Variable)| variable.storage == Storage::Shared;
    match kind {
        ScopeKind::Locals => match frame.variables() {
            Ok(variables) => {
                let own = named(gpu, thread, variables.into_iter().map(|it| (frame, it)).filter(|it| !is_shared(it)));
                let is_triton = frame.code.as_ref().is_some_and(|code| code.symbols.has_triton_variables());
                let note = frame.why_only_arguments().map(|why| ("(no other variables)".into(), no_variables(why).1));
                program_ids(thread).filter(|_| is_triton).chain(own).chain(note).collect()
            }
            Err(why) => {
                let is_kernel = at.index + 1 == at.gpu_stack.len();
                let parameters = is_kernel.then(|| raw_parameters(gpu, &thread)).into_iter().flatten();
                let is_python = frame.code.as_ref().is_some_and(|code| code.symbols.is_python());
                let values = parameters.map(|(name, value)| builtin(name, value, thread));
                program_ids(thread).filter(|_| is_python).chain(values).chain([no_variables(why)]).collect()
            }
        },
        // A block's shared memory is there for all of a thread's calls, whichever of them declared it.
        ScopeKind::Shared => {
            let mut seen = HashSet::new();
            let callers = at.gpu_stack[at.index..].iter().rev().filter(|caller| seen.insert((caller.pc, caller.depth)));
            let own = callers
                .flat_map(|caller| caller.variables().unwrap_or_default().into_iter().map(move |it| (caller, it)));
            named(gpu, thread, globals.chain(own).filter(is_shared))
        }
        ScopeKind::Globals => named(gpu, thread, globals.filter(|it| !is_shared(it))),
        ScopeKind::Call => Vec::new(),
        ScopeKind::Gpu => coordinates(gpu, thread, at),
        ScopeKind::Registers => registers(gpu, thread, frame),
    }
}

fn program_ids(thread: GpuThread) -> impl Iterator<Item = (String, Item)> {
    let ids = (0..).zip(<[u32; 3]>::from(thread.block));
    ids.map(move |(axis, id)| builtin(format!("program_id({axis})"), Value::unsigned(id), thread))
}

fn named<'a>(gpu: &dyn Gpu, thread: GpuThread, variables: impl Iterator<Item = (&'a GpuFrame, Variable)>) -> Items {
    let (variables, view): (Vec<_>, _) = (variables.collect(), ThreadView { gpu, lane: thread.lane });
    let names = distinct_names(variables.iter().map(|(_, it)| (&*it.name, it.line, it.undeclared)));
    let items = names.into_iter().zip(&variables).filter_map(|((name, expression), (frame, variable))| {
        let value = frame.value(gpu, &view, variable)?;
        Some((name, Item::Value(ThreadValue { value, thread: thread.into(), expression, radix: None })))
    });
    items.collect()
}

fn coordinates(gpu: &dyn Gpu, thread: GpuThread, at: &FrameRef) -> Items {
    let (warp, snapshot) = (thread.lane.warp, gpu.snapshot());
    let dim = |name: &str, dim| builtin(name, Value::dim3(dim), thread);
    let text = |name: &str, text: String| (name.into(), Item::Text(text));
    let mut items = vec![dim("threadIdx", thread.thread), dim("blockIdx", thread.block)];
    if let Some(grid) = snapshot.grid_of(&thread) {
        items.extend([dim("blockDim", grid.block_dim), dim("gridDim", grid.grid_dim)]);
    }
    let state = snapshot.warps.get(&warp).map(|warp| ThreadState::of(gpu, warp, thread.lane.lane));
    items.extend(state.map(|state| text("state", state.name().into())));
    items.extend(at.gpu_stack.last().map(|kernel| text("kernel", kernel.name.clone())));
    items.push(text("grid", thread.grid.to_string()));
    let device = gpu.devices().iter().find(|device| device.id == warp.device);
    items.extend(device.map(|device| text("device", format!("{} ({}, sm_{})", device.id, device.name, device.arch))));
    for (name, number) in [("sm", warp.sm.0), ("warp", warp.slot.0), ("lane", thread.lane.lane.0)] {
        items.push((name.into(), Item::Value(ThreadValue::named(format!("${name}"), Value::unsigned(number), thread))));
    }
    items
}

fn registers(gpu: &dyn Gpu, thread: GpuThread, frame: &GpuFrame) -> Items {
    let view = ThreadView { gpu, lane: thread.lane };
    let mut items = vec![("pc".into(), Item::Text(frame.pc.to_string()))];
    for name in gpu.registers_of(thread.lane) {
        items.extend(register_value(frame, &view, name).map(|value| register(name.to_string(), value, thread.into())));
    }
    items
}
