//! One node of the backward pass.
//!
//! Many formulas for a gradient make NaNs and then mask them. So an operation inside a node only notes that it has made one, and
//! that is reported if it shows in a gradient which the node hands on.

use super::kernel::{Batch, Mode};
use super::library::{Library, Record};
use super::queue::Queue;
use super::values::Tensor;
use super::{outputs, settings, site};

pub struct Node {
    pub record: Record,
    name: &'static str,
    /// Its slot, once one of its operations has been looked at.
    slot: Option<u32>,
}

impl Node {
    /// None for the node that adds a gradient to a parameter's, which hands nothing on.
    pub fn new(record: Record, name: &'static str) -> Option<Self> {
        (!name.ends_with("AccumulateGrad")).then_some(Self { record, name, slot: None })
    }

    /// Prepares the launches for one of its operations.
    pub fn suspect(&mut self, queue: &Queue, batch: &mut Batch) {
        (batch.mode, batch.has_cause) = (Mode::Suspect, self.slot.is_some().into());
        batch.node = *self.slot.get_or_insert_with(|| queue.slot());
    }

    /// For a gradient that it hands on, once it has ended.
    pub fn confirm(&self, library: &Library, gradient: Tensor) {
        let Some(node) = self.slot else { return };
        let mut batch = Batch { mode: Mode::Confirm, node, slot: node, site: site(self.name), ..Batch::default() };
        let mut gradients = vec![gradient.named("gradient", None)];
        settings::apply(&mut batch, &mut gradients);
        if let Some(queue) = Queue::of(library, gradients.iter()) {
            // SAFETY: the queue is for these.
            unsafe { queue.scan(&mut batch, &outputs(&gradients), &[]) };
        }
    }
}
