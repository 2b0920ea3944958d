//! Opening scopes, records and arrays.

use std::ops::Range;

use cudap_debugger::target::{GpuThread, ThreadView};
use cudap_debugger::value::{Parts, Radix, Value, display};
use dap::types::VariablesArgumentsFilter as Filter;

use super::handles::Handles;
use super::scopes::Scope;
use super::stack::FrameRef;
use super::{Adapter, Error};
use crate::protocol::arguments::VariablesArguments;
use crate::protocol::{responses, types};

/// The most elements in one answer. A client that asks for more gets ranges to open.
const PAGE: u64 = 1000;

/// What a `variablesReference` stands for.
#[derive(Clone)]
pub enum Container {
    Scope(GpuThread, FrameRef, Scope),
    Members(GpuThread, Vec<(String, Value)>),
    Elements(GpuThread, Value, Range<u64>),
}

/// One line of a container.
pub enum Item {
    /// A value, with its radix if that is not the client's to choose.
    Value(Value, Option<Radix>),
    Text(String),
    Range(Value, Range<u64>),
}

impl Adapter {
    pub(super) fn variables(&mut self, arguments: VariablesArguments) -> Result<responses::Variables, Error> {
        self.debugger.stop()?;
        let id = arguments.variables_reference;
        let container = self.view.containers.get(id).cloned().ok_or(Error::Stale("variable", id, "scopes"))?;
        let gpu = self.debugger.gpu()?;
        let start = arguments.start.unwrap_or(0).max(0) as u64;
        let count = arguments.count.filter(|count| *count > 0).map_or(u64::MAX, |count| count as u64);
        let page = |items: Vec<_>| items.into_iter().skip(start as usize).take(count as usize).collect();
        let (thread, items) = match (container, arguments.filter) {
            (Container::Elements(..), Some(Filter::Named))
            | (Container::Scope(..) | Container::Members(..), Some(Filter::Indexed)) => {
                return Ok(responses::Variables { variables: Vec::new() });
            }
            (Container::Scope(thread, frame, scope), _) => (thread, page(scope.items(gpu, thread, &frame))),
            (Container::Members(thread, members), _) => {
                (thread, page(members.into_iter().map(|(name, value)| (name, Item::Value(value, None))).collect()))
            }
            (Container::Elements(thread, array, range), _) => {
                let first = range.start.saturating_add(start).min(range.end);
                (thread, elements(&array, first..first.saturating_add(count).min(range.end)))
            }
        };
        let radix = if arguments.format.is_some_and(|format| format.hex == Some(true)) {
            Radix::Hexadecimal
        } else {
            Radix::Decimal
        };
        let view = ThreadView { gpu, lane: thread.lane };
        let variables = items
            .into_iter()
            .map(|(name, item)| variable(name, item, (thread, &view), radix, &mut self.view.containers));
        Ok(responses::Variables { variables: variables.collect() })
    }
}

fn elements(array: &Value, range: Range<u64>) -> Vec<(String, Item)> {
    let length = range.end - range.start;
    if length <= PAGE {
        return range
            .filter_map(|index| Some((format!("[{index}]"), Item::Value(array.element(index)?, None))))
            .collect();
    }
    let step = PAGE.pow((length - 1).ilog(PAGE));
    let parts = range.clone().step_by(step as usize).map(|first| first..first.saturating_add(step).min(range.end));
    parts.map(|part| (format!("[{}..{}]", part.start, part.end - 1), Item::Range(array.clone(), part))).collect()
}

fn variable(
    name: String,
    item: Item,
    (thread, view): (GpuThread, &ThreadView),
    radix: Radix,
    containers: &mut Handles<Container>,
) -> types::Variable {
    let (value, ty, container) = match item {
        Item::Text(text) => (text, None, None),
        Item::Range(array, range) => (String::new(), None, Some(Container::Elements(thread, array, range))),
        Item::Value(value, fixed) => {
            let container = match value.parts(view) {
                Parts::None => None,
                Parts::Named(members) => Some(Container::Members(thread, members)),
                Parts::Indexed(array, length) => Some(Container::Elements(thread, array, 0..length)),
            };
            (display(&value, view, fixed.unwrap_or(radix)), Some(value.ty.name.clone()), container)
        }
    };
    let indexed_variables = match &container {
        Some(Container::Elements(_, _, range)) => {
            Some(range.end - range.start).filter(|length| *length <= i32::MAX as u64)
        }
        _ => None,
    };
    types::Variable {
        name,
        value,
        ty,
        indexed_variables,
        variables_reference: container.map_or(0, |container| containers.add(container)),
    }
}
