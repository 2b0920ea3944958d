//! Where the breakpoints are in the modules that are on the GPU.

use std::rc::Rc;

use super::resolve::{self, Resolution};
use super::{Breakpoints, Hit, Request, probes};
use crate::backend::{Gpu, GpuError, live};
use crate::ids::{CodeAddr, DeviceId, ModuleId};
use crate::instrument::Instrumenter;
use crate::symbols::DebugLevel;

impl Breakpoints {
    /// Resolves each breakpoint in each module that is new to it, and works out where all of them are now.
    pub(crate) fn place(&mut self, gpu: &dyn Gpu, instrumenter: &mut Instrumenter) {
        self.placed.clear();
        // A module that loads may get the id of one that has just gone.
        let known = std::mem::replace(&mut self.modules, gpu.modules().clone());
        let is_same =
            |id: &ModuleId| known.get(id).zip(gpu.modules().get(id)).is_some_and(|(old, new)| Rc::ptr_eq(old, new));
        if self.has_only_other_kernels() {
            let images =
                gpu.modules().values().filter(|module| !module.is_driver).filter_map(|module| module.symbols(gpu).ok());
            let mut functions = images.flat_map(|symbols| symbols.cubin().functions());
            self.has_met_kernel = functions.any(|function| function.is_kernel && self.kernels.has(&function.name));
        }
        instrumenter.track_modules(gpu, is_same);
        for breakpoint in self.all.iter_mut().filter(|breakpoint| !breakpoint.is_on_data()) {
            breakpoint.visits.get_mut().forget_sites();
            breakpoint.resolutions.retain(|module, _| is_same(module));
            breakpoint.probes.retain(|module, _| is_same(module));
            for module in gpu.modules().values().filter(|module| !module.is_driver) {
                let plan = probes::probed(instrumenter.modules.variant(module.id));
                // An address means something only once its function has loaded, so it is resolved anew each time.
                if let Request::Instruction(pc) = breakpoint.request {
                    let resolution = resolve::instruction(module.find(gpu, pc));
                    breakpoint
                        .probes
                        .extend(plan.map(|(_, plan)| (module.id, probes::at_instruction(plan, &resolution))));
                    breakpoint.resolutions.insert(module.id, resolution);
                    breakpoint.last_binding = None;
                }
                breakpoint.resolutions.entry(module.id).or_insert_with(|| match module.symbols(gpu) {
                    Ok(symbols) if let Some(plan) = plan => {
                        let (resolution, probes) =
                            probes::resolve_in_variant(plan, symbols, &breakpoint.request, &self.sources);
                        breakpoint.probes.insert(module.id, probes);
                        resolution
                    }
                    Ok(symbols) => {
                        self.loaded_without_lines |= symbols.debug_level() == DebugLevel::None;
                        resolve::in_cubin(&breakpoint.request, symbols, &self.sources)
                    }
                    Err(why) => {
                        breakpoint.refusal =
                            Some(format!("A module that may have this code could not be read: {why}."));
                        Resolution::Absent
                    }
                });
            }
            let (mut placed, mut last) = (false, None);
            for (id, binding) in breakpoint.bindings() {
                let module = &gpu.modules()[&id];
                last = last.or(Some(binding));
                for (at, site) in
                    binding.sites_in(&self.kernels).filter_map(|site| Some((module.address(site.at)?, site)))
                {
                    let hit = self.placed.entry((module.device, at)).or_insert(Hit {
                        module: id,
                        ids: Vec::new(),
                        depths: Vec::new(),
                    });
                    if !hit.ids.contains(&breakpoint.id) {
                        hit.ids.push(breakpoint.id);
                        hit.depths.push(site.depth);
                    }
                    placed = true;
                }
            }
            if let Some(binding) = last.cloned() {
                breakpoint.last_binding = Some(binding);
            }
            if placed {
                (breakpoint.was_placed, breakpoint.refusal) = (true, None);
            }
        }
        self.update_probes(gpu, instrumenter);
        self.place_data(instrumenter);
    }

    /// For a Debugger API that has been detached. Each breakpoint keeps its status.
    pub(crate) fn forget_modules(&mut self) {
        (self.modules, self.placed) = Default::default();
        self.all.iter_mut().for_each(|it| (it.resolutions, it.probes) = Default::default());
    }

    /// The instructions to stop at.
    pub(crate) fn sites(&self) -> live::Breakpoints {
        self.placed.iter().map(|(site, hit)| (*site, hit.module)).collect()
    }

    /// The breakpoints at one instruction.
    pub(crate) fn at(&self, device: DeviceId, pc: CodeAddr) -> Option<&Hit> {
        self.placed.get(&(device, pc))
    }

    /// Notes that the driver would not set a breakpoint at an instruction.
    pub(crate) fn refused(&mut self, site: (DeviceId, CodeAddr), error: &GpuError) {
        let ids = self.placed.get(&site).map_or(&[][..], |hit| &hit.ids);
        for breakpoint in self.all.iter_mut().filter(|breakpoint| ids.contains(&breakpoint.id)) {
            breakpoint.refusal = Some(format!("It could not be set: {error}. Try another line."));
        }
    }
}
