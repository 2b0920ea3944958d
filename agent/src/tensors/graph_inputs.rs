//! The tensors that a graph has captured pointers to. The program has to keep them for as long as it launches the graph.

use super::Tensors;
use crate::directory::{is_enabled, report};
use crate::kernels::{Signature, Word};
use crate::shared::{BadLaunch, Protection, REPORT_FREES, Report};
use crate::state::agent;

/// A tensor that a kernel node is given.
pub struct GraphInput {
    index: u32,
    kernel: &'static Signature,
}

/// Those among the `values` of a node's parameters. Only PyTorch's tensors count: XLA launches a graph again if its new
/// buffers have the addresses of the old ones.
pub fn graph_inputs<'a>(kernel: &'static Signature, values: impl Iterator<Item = &'a [u8]>) -> Vec<GraphInput> {
    let (tensors, is_pytorchs) = (&mut agent().tensors, kernel.is_pytorchs());
    let input = |word: Word| {
        let (record, live) =
            tensors.owner_mut(word.value).filter(|(_, live)| live.pool.is_none() && live.stream.is_some())?;
        (word.points_to(&record) || word.value == record.start && !is_pytorchs).then_some(())?;
        live.is_graph_input = true;
        Some(GraphInput { index: live.index, kernel })
    };
    kernel.words(values).filter(|_| is_enabled(REPORT_FREES)).filter_map(input).collect()
}

impl Tensors {
    /// Takes out those of a node's `inputs` that have been freed. An access check finds the very access, unless another
    /// tensor has got the memory.
    pub fn take_stale(&self, inputs: &mut Vec<GraphInput>, protection: Protection) -> Vec<BadLaunch> {
        let record = |input: &GraphInput| self.records[input.index as usize].record;
        let is_stale = |input: &mut GraphInput| {
            !record(input).is_usable() && (protection != Protection::Table || self.owner(record(input).start).is_some())
        };
        let describe = |input| BadLaunch {
            buffer: record(&input),
            kernel: input.kernel.symbol(),
            stack: 0,
            is_fresh: 0,
            offset: 0,
        };
        inputs.extract_if(.., is_stale).map(describe).collect()
    }
}

/// Tells cudap of one.
pub fn report_stale(launch: BadLaunch) {
    report(Report::StaleTensor, std::ptr::from_ref(&launch).expose_provenance() as u64, 0);
}
