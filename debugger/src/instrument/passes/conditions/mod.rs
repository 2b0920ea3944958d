//! Probes, which test breakpoints' conditions on the GPU.
//!
//! A probe stands where a breakpoint would, and has one instruction, its stop, that gets the breakpoint instead. It
//! lets a warp come to that only if a [filter](crate::expr::filter) passes one of its lanes. The filter is set in the
//! control block, while the program runs. If it has the form that was compiled into the probe, only its constants are
//! written; any other goes to a small interpreter. A probe that has not been set lets every warp through.
//!
//! A probe that has been compiled for a log message or a hit count can also [record] its hits, and then needs no stop.

mod block;
mod capture;
mod decode;
mod emit;
pub(super) mod layout;
mod operations;
mod placement;
mod plan;
mod programs;
mod record;
mod routines;
mod scope;
mod setting;

pub(crate) use block::ProbeBlock;
pub use decode::retry_register;
pub use plan::ProbePlan;
pub(crate) use record::RingAddresses;
pub use scope::ProbeScope;
pub use setting::Setting;

use crate::backend::GpuError;
use crate::backend::live::LiveGpu;
use crate::ids::SiteId;
use crate::instrument::control_block::DeviceMemory;
use crate::instrument::loaded::{FirstState, LoadedModule, LoadedModules, Placement, is_resident};
use crate::instrument::manifest::{Site, SiteKind};
use crate::instrument::output::Output;
use crate::instrument::pass::{Pass, StopVerdict, Suspension, Trap, Unit};
use crate::instrument::skip::Skip;
use crate::instrument::type_map::TypeMap;
use crate::instrument::variant::Variant;
use crate::symbols::Symbols;

/// What a probe's register is set to, for its warp to go through it again.
const RETRY: u32 = 1;
/// So many warps are tested by the debugger sooner than the GPU could be asked again.
const FEW: usize = 128;

/// The pass.
pub struct Conditions;

impl Pass for Conditions {
    fn rewrite(&self, unit: &Unit, out: &mut Output) {
        let mut requests = (unit.config.probes)(unit.source);
        requests.retain(|(at, _), _| unit.config.only.is_none_or(|kernel| unit.source.can_reach(kernel, *at)));
        let plan = ProbePlan::new(unit.source, &requests, unit.config.only.is_some());
        if !plan.probes.is_empty() {
            emit::probes(unit.source, &plan, out);
            out.changed.extend(plan.by_request.keys().map(|(at, _)| *at));
            out.needs.frees = true;
            out.keep_plan(plan);
        }
    }

    fn verify(&self, variant: &Variant, compiled: &Symbols) -> Result<(), Skip> {
        let mut probes = (0..variant.plan::<ProbePlan>().map_or(0, |plan| plan.probes.len() as u32)).map(SiteId);
        match probes.all(|probe| compiled.site_stops(probe).next().is_some()) {
            true => Ok(()),
            false => Err(Skip::LostSite("dropped a probe")),
        }
    }

    fn sites(&self, symbols: &Symbols) -> Vec<Site> {
        symbols.all_site_stops().map(|(at, SiteId(number))| Site { at, kind: SiteKind::Stop, number }).collect()
    }

    fn on_load(&self, placement: &Placement, state: &mut TypeMap) {
        placement.control_block(layout::CONTROL).into_iter().for_each(|block| state.insert(ProbeBlock::new(block)));
    }

    fn write_first_state(
        &self,
        first: &FirstState,
        state: &mut TypeMap,
        memory: &dyn DeviceMemory,
    ) -> Result<(), GpuError> {
        let Some(block) = state.get_mut::<ProbeBlock>() else { return Ok(()) };
        block.wanted.clone_from(&first.settings);
        block.flush(memory)
    }

    fn set_mailbox(&self, state: &mut TypeMap, mailbox: Option<u64>) {
        state.get_mut::<ProbeBlock>().into_iter().for_each(|block| block.mailbox = mailbox);
    }

    fn forget_written(&self, loaded: &mut LoadedModule) {
        let count = loaded.variant.plan::<ProbePlan>().map_or(0, |plan| plan.probes.len());
        loaded.state.get_mut::<ProbeBlock>().into_iter().for_each(|block| block.forget_written(count));
    }

    fn sync(&mut self, gpu: &LiveGpu, modules: &mut LoadedModules) -> Result<bool, GpuError> {
        let mut dirty = modules.states_mut::<ProbeBlock>().filter(|(module, it)| it.is_dirty() && is_resident(module));
        match gpu.is_running() {
            true => Ok(dirty.next().is_some()),
            false => dirty.try_for_each(|(_, block)| block.flush(gpu)).map(|()| false),
        }
    }

    fn on_suspend(&mut self, suspension: &Suspension, modules: &mut LoadedModules) -> Result<(), GpuError> {
        for (module, block) in modules.states_mut::<ProbeBlock>() {
            if is_resident(module) {
                block.on_suspend(suspension.gpu, module.device, suspension.frees_later)?;
            }
            if suspension.disarms {
                block.wanted.clear();
            }
        }
        Ok(())
    }

    /// Holds new warps while the driver takes others past the breakpoint, since it would miss their hits.
    fn before_resume(&mut self, gpu: &LiveGpu, site: Site, module: &mut LoadedModule) -> Result<(), GpuError> {
        // Only a warp that leaves a probe lets them go on.
        let is_probe =
            module.variant.plan::<ProbePlan>().is_some_and(|plan| (site.number as usize) < plan.probes.len());
        module.state.get_mut::<ProbeBlock>().filter(|_| is_probe).map_or(Ok(()), |block| block.close_gate(gpu))
    }

    fn may_retry(&self, warps: usize, modules: &LoadedModules) -> bool {
        modules.states::<ProbeBlock>().any(|(_, block)| block.has_new_ranges() || block.has_revised() && warps > FEW)
    }

    fn on_stop(&self, gpu: &LiveGpu, trap: &Trap, module: &LoadedModule) -> StopVerdict {
        let block = module.state.get::<ProbeBlock>().filter(|block| block.is_revised(SiteId(trap.site.number)));
        // A Triton program has been tested before its first warp comes to the probe.
        match block
            .filter(|_| module.symbols.points().is_none())
            .and_then(|_| retry_register(&module.symbols, trap.site.at))
        {
            Some(register) if gpu.poke_register(trap.warp.leader_id(), register, RETRY).is_ok() => StopVerdict::Retry,
            _ => StopVerdict::Hit,
        }
    }

    fn caches_memory(&self, modules: &LoadedModules) -> bool {
        modules.states::<ProbeBlock>().any(|(_, block)| block.knows_memory())
    }

    fn on_free(&mut self, gpu: &LiveGpu, modules: &mut LoadedModules) -> Result<(), GpuError> {
        modules.states_mut::<ProbeBlock>().try_for_each(|(_, block)| block.forget_readable(gpu))
    }
}
