//! The checks of [`cudap_checks`]: races, uninitialised reads, barriers and NaNs.
//!
//! They report through the routine of the access checks, and the memory checker judges its traps.

use std::sync::Arc;

use cudap_checks::{Check, Input, control};
use cudap_ptx::analysis::CallGraph;

use super::access_checks::Request;
use crate::backend::GpuError;
use crate::backend::live::LiveGpu;
use crate::instrument::control_block::{ControlBlock, DeviceMemory};
use crate::instrument::loaded::{FirstState, LoadedModules, Placement, is_resident};
use crate::instrument::output::Output;
use crate::instrument::pass::{Pass, Unit};
use crate::instrument::type_map::TypeMap;
use crate::symbols::libraries::is_library_source;
use crate::symbols::normalize;

/// The pass.
#[derive(Default)]
pub(crate) struct KernelChecks(pub Vec<Check>);

/// The control block of a load that has not been told where its context's table and shadow memory are.
struct Unlinked(ControlBlock);

/// Tells it, once. A context has both from its start.
fn link(state: &mut TypeMap, (table, shadow): (u64, Option<u64>), memory: &dyn DeviceMemory) -> Result<(), GpuError> {
    let Some(Unlinked(block)) = state.take() else { return Ok(()) };
    block.write(memory, control::TABLE_AT, &table.to_le_bytes())?;
    block.write(memory, control::SHADOW_AT, &shadow.unwrap_or(0).to_le_bytes())
}

impl Pass for KernelChecks {
    fn is_check(&self) -> bool {
        !self.0.is_empty()
    }

    fn rewrite(&self, unit: &Unit, out: &mut Output) {
        if self.0.is_empty() {
            return;
        }
        let kernels = &unit.selected_kernels(out);
        if kernels.is_empty() {
            return;
        }
        out.declare_control_block(control::VARIABLE, control::SIZE);
        let (graph, routine_loc) = (&CallGraph::of(out.ptx), &out.routine_loc());
        let is_library = &|path: &str| is_library_source(&normalize(path.as_ref()));
        let cut_out = out.extract.map(|extract| extract.sections());
        let input = Input {
            graph,
            sections: cut_out.as_ref().unwrap_or(out.ptx),
            kernels,
            checks: &self.0,
            is_library,
            routine_loc,
        };
        let plan = Arc::new(cudap_checks::instrument(&input, &mut out.rewriter));
        (out.spare_registers, out.has_needless_yields) = (plan.spare_registers, true);
        Request::make(out, |request| request.reports = Some(plan));
    }

    fn on_load(&self, placement: &Placement, state: &mut TypeMap) {
        placement.control_block(control::VARIABLE).into_iter().for_each(|block| state.insert(Unlinked(block)));
    }

    fn write_first_state(
        &self,
        first: &FirstState,
        state: &mut TypeMap,
        memory: &dyn DeviceMemory,
    ) -> Result<(), GpuError> {
        first.context.table.map_or(Ok(()), |table| link(state, (table, first.context.shadow), memory))
    }

    fn sync(&mut self, gpu: &LiveGpu, modules: &mut LoadedModules) -> Result<bool, GpuError> {
        let mut is_dirty = false;
        for loaded in
            modules.0.values_mut().filter(|it| it.state.get::<Unlinked>().is_some() && is_resident(&it.module))
        {
            match gpu.table_for(loaded.module.id) {
                Some(_) if gpu.is_running() => is_dirty = true,
                Some(table) => link(&mut loaded.state, (table, gpu.shadow_for(loaded.module.id)), gpu)?,
                None => {}
            }
        }
        Ok(is_dirty)
    }
}
