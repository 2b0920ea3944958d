//! Access checks: code before each access to memory, which the memory checker and data breakpoints share.
//!
//! A check lets an access through that is inside the object or the allocation which its address comes from, or else inside a
//! range of the agent's table. It leaves all others to one routine, which may stop for the debugger. This pass adds nothing
//! unless another has asked for it.

mod block;
mod check;
mod emit;
mod fusion;
pub(super) mod layout;
mod plan;
mod pointers;
mod record;
mod request;
mod routine;

use std::ops::Range;

use cudap_agent::shared::State;

pub(super) use block::CheckBlock;
pub use plan::{CheckPlan, UncheckedInstruction, source_name};
pub(super) use record::AccessRecord;
pub(super) use request::{Bounds, Request};

use crate::backend::live::LiveGpu;
use crate::backend::{Gpu, GpuError, Heap};
use crate::instrument::control_block::DeviceMemory;
use crate::instrument::loaded::{FirstState, LoadedModule, LoadedModules, Placement, is_resident};
use crate::instrument::output::Output;
use crate::instrument::pass::{Pass, Suspension, Unit};
use crate::instrument::skip::Skip;
use crate::instrument::type_map::TypeMap;
use crate::instrument::variant::Variant;
use crate::symbols::{INJECTED_ROUTINE, Symbols};

/// The pass.
#[derive(Default)]
pub(super) struct AccessChecks {
    /// The generation of the agent's records against which the allowed ranges were last held.
    generation: u64,
}

/// Writes each control block that has changed. The GPU must stand still.
pub(super) fn flush(gpu: &LiveGpu, modules: &mut LoadedModules) -> Result<(), GpuError> {
    let mut resident = modules.states_mut::<CheckBlock>().filter(|(module, _)| is_resident(module));
    resident.try_for_each(|(_, block)| block.flush(gpu))
}

impl AccessChecks {
    /// Has the checks ask again about memory that they were allowed, if an allocation has come or gone there.
    fn revoke_stale_ranges(&mut self, heap: Option<&Heap>, modules: &mut LoadedModules) {
        let mut blocks = modules.states_mut::<CheckBlock>().filter(|(_, block)| !block.allowed.is_empty()).peekable();
        let Some(records) = blocks.peek().and(heap).map(|heap| heap.records()) else { return };
        if std::mem::replace(&mut self.generation, records.generation) != records.generation {
            let is_clear = |range: &Range<u64>| {
                let before = records.around(range.end - 1).0.iter().rev();
                before.take_while(|it| it.start + it.extent > range.start).all(|record| record.state == State::Released)
            };
            blocks.for_each(|(_, block)| block.allowed.retain(is_clear));
        }
    }
}

impl Pass for AccessChecks {
    fn rewrite(&self, unit: &Unit, out: &mut Output) {
        if let Some(request) = out.requests.take() {
            emit::checks(unit, &request, out);
        }
    }

    fn verify(&self, _: &Variant, compiled: &Symbols) -> Result<(), Skip> {
        let cubin = compiled.cubin();
        let mut copies = cubin.functions().iter().filter(|function| &*function.name == INJECTED_ROUTINE);
        match copies.all(|copy| cubin.instructions(copy.range.clone()).any(|(at, _)| compiled.is_injected_trap(at))) {
            true => Ok(()),
            false => Err(Skip::LostSite("has rearranged the trap of an access check")),
        }
    }

    fn on_load(&self, placement: &Placement, state: &mut TypeMap) {
        let Some(plan) = placement.variant.shared_plan() else { return };
        let Some(block) = placement.control_block(layout::VARIABLE) else { return };
        let own = placement.variables.iter().filter(|(name, _)| !name.starts_with("__cudap"));
        state.insert(CheckBlock::new(block, plan, own.map(|(_, range)| range.clone())));
    }

    fn write_first_state(
        &self,
        first: &FirstState,
        state: &mut TypeMap,
        memory: &dyn DeviceMemory,
    ) -> Result<(), GpuError> {
        let Some(block) = state.get_mut::<CheckBlock>() else { return Ok(()) };
        block.table = first.context.table;
        block.flush(memory)
    }

    fn set_mailbox(&self, state: &mut TypeMap, mailbox: Option<u64>) {
        state.get_mut::<CheckBlock>().into_iter().for_each(|block| block.mailbox = mailbox);
    }

    fn forget_written(&self, loaded: &mut LoadedModule) {
        loaded.state.get_mut().into_iter().for_each(CheckBlock::forget_written);
    }

    fn on_exec(&mut self) {
        self.generation = 0;
    }

    fn sync(&mut self, gpu: &LiveGpu, modules: &mut LoadedModules) -> Result<bool, GpuError> {
        let mut is_dirty = false;
        for (module, block) in modules.states_mut::<CheckBlock>() {
            block.table = block.table.or_else(|| gpu.table_for(module.id));
            match gpu.is_running() {
                _ if !is_resident(module) => {}
                true => is_dirty |= block.is_dirty(),
                false => block.flush(gpu)?,
            }
        }
        Ok(is_dirty)
    }

    fn on_suspend(&mut self, suspension: &Suspension, modules: &mut LoadedModules) -> Result<(), GpuError> {
        modules.states_mut::<CheckBlock>().for_each(|(_, block)| block.is_off |= suspension.disarms);
        self.revoke_stale_ranges(suspension.gpu.heap(), modules);
        flush(suspension.gpu, modules)
    }
}
