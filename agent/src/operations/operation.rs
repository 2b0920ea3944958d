//! One of PyTorch's operations, from its start to its end.

use foldhash::HashSet;

use super::kernel::{Batch, Mode};
use super::library::{Library, Record};
use super::node::Node;
use super::queue::Queue;
use super::scans::LATE_INPUTS;
use super::schema::Schema;
use super::values::{Operand, Tensor};
use super::{outputs, settings, site};
use crate::directory::note_gap;
use crate::shared::{Class, NO_OPERATIONS, UNREAD_TENSORS};

pub struct Operation {
    pub record: Record,
    schema: &'static Schema<'static>,
    /// The worst of the inputs that are not on a GPU. It is a NaN also if nothing is to be reported for another reason.
    given: Class,
    /// The inputs that can be read once it has ended.
    inputs: Vec<Tensor>,
    /// The arguments that it changes in place, if it has no results.
    changed: Vec<Tensor>,
    /// The slot that has the class of its other inputs.
    kept: Option<u32>,
    /// Whether it has launched a kernel that has no checks of its own.
    pub has_launched: bool,
}

impl Operation {
    /// None for one that is to be judged by the operations which it is made of.
    ///
    /// # Safety
    /// This must be the call at the start of `record`, whose schema is `schema`.
    pub unsafe fn start(library: &Library, record: Record, schema: &'static Schema) -> Option<Self> {
        let (given, inputs, changed, kept, has_launched) = Default::default();
        let (mut own, mut written) =
            (Self { record, schema, given, inputs, changed, kept, has_launched }, HashSet::default());
        if schema.makes < settings::sought() {
            return Some(Self { given: Class::Nan, ..own });
        }
        // SAFETY: the caller's promise.
        let Some(values) = (unsafe { library.inputs(&record, schema.arguments.len()) }) else {
            note_gap(NO_OPERATIONS);
            return None;
        };
        for (argument, value) in schema.arguments.iter().zip(values) {
            // SAFETY: the schema says what it is.
            for (position, operand) in unsafe { library.operands(value, argument.is_list) } {
                match operand {
                    Operand::Opaque => return None,
                    Operand::Number(_) | Operand::Elsewhere if !argument.is_read => {}
                    Operand::Number(class) => own.given = own.given.max(class),
                    Operand::Elsewhere => own.given = Class::Nan,
                    Operand::Unreadable => {
                        note_gap(UNREAD_TENSORS);
                        own.given = Class::Nan;
                    }
                    Operand::Tensor(tensor) => {
                        written.extend(argument.is_written.then_some(tensor.storage));
                        own.inputs.extend(argument.is_read.then_some(tensor));
                        let is_changed = argument.is_written && argument.is_read && schema.results.is_empty();
                        own.changed.extend(is_changed.then(|| tensor.named(argument.name, position)));
                    }
                }
            }
        }
        let is_long = own.inputs.len() > LATE_INPUTS;
        let early = Vec::from_iter(own.inputs.extract_if(.., |input| is_long || written.contains(&input.storage)));
        if own.given < Class::Nan && !early.is_empty() {
            own.read_early(library, &early);
        }
        Some(own)
    }

    /// Reads inputs before it runs, since it overwrites them or has too many.
    fn read_early(&mut self, library: &Library, inputs: &[Tensor]) {
        let Some(queue) = Queue::of(library, inputs.iter()) else { return self.given = Class::Nan };
        let mut batch = Batch { mode: Mode::Keep, slot: *self.kept.insert(queue.slot()), ..Batch::default() };
        // SAFETY: the queue is for these.
        unsafe { queue.scan(&mut batch, &Vec::from_iter(inputs.iter().map(|input| input.view)), &[]) };
    }

    /// The tensors that it has written.
    fn results(&mut self, library: &Library) -> Vec<Tensor> {
        let (results, mut all) = (&self.schema.results, std::mem::take(&mut self.changed));
        let values = library.outputs(&self.record, results.len()).unwrap_or_default();
        for ((index, result), value) in (0..).zip(results).zip(values).filter(|((_, it), _)| it.is_written) {
            let index = (results.len() > 1 && result.name.is_empty()).then_some(index);
            let name = if result.name.is_empty() { "result" } else { result.name };
            // SAFETY: the record keeps it alive, and the schema says what it is.
            for (position, operand) in unsafe { library.operands(value, result.is_list) } {
                match operand {
                    Operand::Tensor(tensor) => all.push(tensor.named(name, position.or(index))),
                    Operand::Unreadable | Operand::Opaque => note_gap(UNREAD_TENSORS),
                    Operand::Number(_) | Operand::Elsewhere => {}
                }
            }
        }
        all
    }

    /// Has its results looked at. `node` is the one that it is a part of.
    pub fn end(mut self, library: &Library, node: Option<&mut Node>) {
        if !self.has_launched || self.given == Class::Nan {
            return;
        }
        let (mut results, mut batch) = (self.results(library), Batch::default());
        settings::apply(&mut batch, &mut results);
        let queue = (!results.is_empty()).then(|| Queue::of(library, results.iter().chain(&self.inputs)));
        let Some(queue) = queue.flatten() else { return };
        (batch.given, batch.site) = (self.given, site(self.schema.name));
        (batch.slot, batch.has_kept) = (self.kept.unwrap_or_else(|| queue.slot()), self.kept.is_some().into());
        node.into_iter().for_each(|node| node.suspect(&queue, &mut batch));
        // SAFETY: the queue is for these.
        unsafe { queue.scan(&mut batch, &outputs(&results), &Vec::from_iter(self.inputs.iter().map(|it| it.view))) };
    }
}
