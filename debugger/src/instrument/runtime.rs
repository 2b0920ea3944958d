//! Handing what happens on the GPU to the passes.

use std::any::TypeId;
use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::instrumenter::Instrumenter;
use super::loaded::{LoadedModule, Placement};
use super::manifest::{Site, SiteKind};
use super::pass::{Reporter, StopVerdict, Suspension, Trap, TrapVerdict};
use super::type_map::TypeMap;
use crate::backend::live::LiveGpu;
use crate::backend::{Code, Gpu, GpuError, Module, Warp};
use crate::ids::{CodeAddr, DeviceId, ModuleId};

/// How many warps at trap instructions are judged in one stop. The rest trap again if they still have to.
const MAX_TRAPS: usize = 64;

impl Instrumenter {
    /// `module` as a load of one of the variants, if it is one. A variant is known by the names of its control blocks.
    fn recognise(&mut self, gpu: &dyn Gpu, module: &Rc<Module>) -> Option<LoadedModule> {
        let symbols = module.symbols(gpu).ok()?;
        let starts: BTreeSet<_> = self.variants.iter().flat_map(|variant| &variant.control_blocks).collect();
        let (name, _) = starts.into_iter().find_map(|start| symbols.cubin().variable(start))?;
        let variant = self.variants.iter().find(|variant| name.ends_with(&variant.hash))?.clone();
        symbols.set_original(variant.original());
        let placement = Placement { variant: &variant, variables: symbols.cubin().variables() };
        let key = placement.key();
        let kept = key.as_ref().and_then(|key| self.detached.states.remove(key));
        let mut state = kept.unwrap_or_else(|| self.new_state(&placement));
        self.passes.iter().for_each(|pass| pass.set_mailbox(&mut state, None));
        Some(LoadedModule {
            module: module.clone(),
            symbols: symbols.clone(),
            variant,
            state,
            key,
            manifest: OnceCell::new(),
        })
    }

    pub(super) fn new_state(&self, placement: &Placement) -> TypeMap {
        let mut state = TypeMap::default();
        self.passes.iter().for_each(|pass| pass.on_load(placement, &mut state));
        state
    }

    /// Takes in the modules that have been loaded and unloaded. `is_known` picks those that were there the last time.
    pub(crate) fn track_modules(&mut self, gpu: &dyn Gpu, is_known: impl Fn(&ModuleId) -> bool) {
        self.modules.0.retain(|id, _| is_known(id));
        for module in gpu.modules().values().filter(|module| !module.is_driver && !is_known(&module.id)) {
            let loaded = (!self.variants.is_empty()).then(|| self.recognise(gpu, module)).flatten();
            self.modules.0.extend(loaded.map(|loaded| (module.id, loaded)));
        }
        self.detached = Default::default();
    }

    /// Forgets the modules of a process that has executed another program.
    pub(crate) fn on_exec(&mut self) {
        (self.modules, self.detached) = Default::default();
        self.passes.iter_mut().for_each(|pass| pass.on_exec());
    }

    /// The site of this kind at an instruction on the GPU, with its pass.
    fn site_at(
        &self,
        gpu: &dyn Gpu,
        (device, pc): (DeviceId, CodeAddr),
        kind: SiteKind,
    ) -> Option<(TypeId, Site, Code)> {
        let code = gpu.code_at(device, pc)?;
        let loaded = self.modules.0.get(&code.module.id)?;
        let (pass, site) = loaded.manifest.get_or_init(|| self.manifest(&loaded.symbols)).site_at(code.at)?;
        (site.kind == kind).then_some((pass, site, code))
    }

    /// Brings all control blocks up to date if the GPU stands still. Says whether it has to be suspended for that.
    pub(crate) fn sync(&mut self, gpu: &LiveGpu) -> Result<bool, GpuError> {
        self.passes.iter_mut().try_fold(false, |is_dirty, pass| Ok(is_dirty | pass.sync(gpu, &mut self.modules)?))
    }

    /// For a GPU that has just been suspended. The passes are told in reverse order.
    pub(crate) fn on_suspend(&mut self, suspension: &Suspension) -> Result<(), GpuError> {
        self.passes.iter_mut().rev().try_for_each(|pass| pass.on_suspend(suspension, &mut self.modules))
    }

    /// For a suspended GPU that is about to be resumed.
    pub(crate) fn before_resume(&mut self, gpu: &LiveGpu) -> Result<(), GpuError> {
        let trapped = gpu.devices().iter().flat_map(|it| gpu.trapped_pcs(it.id).into_iter().map(|pc| (it.id, pc)));
        for at in trapped.filter(|at| gpu.planted().contains_key(at)) {
            let Some((id, site, code)) = self.site_at(gpu, at, SiteKind::Stop) else { continue };
            let pass = self.passes.iter_mut().find(|pass| pass.id() == id);
            if let Some((pass, module)) = pass.zip(self.modules.0.get_mut(&code.module.id)) {
                pass.before_resume(gpu, site, module)?;
            }
        }
        Ok(())
    }

    /// Has the passes judge the warps that stand just past their trap instructions, among those that `has_run` picks.
    pub(crate) fn on_traps(
        &mut self,
        gpu: &LiveGpu,
        has_run: &dyn Fn(&Warp) -> bool,
        reporter: &mut dyn Reporter,
    ) -> Result<TrapVerdict, GpuError> {
        if !self.modules.0.values().any(|loaded| loaded.variant.needs.traps) {
            return Ok(TrapVerdict::Resume);
        }
        let mut sites = HashMap::new();
        let broken = gpu.snapshot().warps.values().filter(|it| it.broken && it.exception.is_none() && has_run(it));
        let traps = broken.filter_map(|warp| {
            let at = (warp.id.device, warp.active_pc().previous());
            let (pass, site, code) =
                sites.entry(at).or_insert_with(|| self.site_at(gpu, at, SiteKind::Trap)).clone()?;
            Some((pass, Trap { warp, site, code }))
        });
        let mut traps: Vec<_> = traps.collect();
        traps.sort_by_key(|(_, trap)| trap.warp.order());
        traps.truncate(MAX_TRAPS);
        for pass in &mut self.passes {
            let own: Vec<_> = traps.iter().filter(|(id, _)| *id == pass.id()).map(|(_, trap)| trap).collect();
            if let found @ TrapVerdict::Found(_) = pass.on_traps(gpu, &own, &mut self.modules, reporter)? {
                return Ok(found);
            }
        }
        Ok(TrapVerdict::Resume)
    }

    /// Whether it is worth asking [`Instrumenter::on_stop`] about each of so many warps.
    pub(crate) fn may_retry(&self, warps: usize) -> bool {
        self.passes.iter().any(|pass| pass.may_retry(warps, &self.modules))
    }

    /// The verdict on a warp that stands at a breakpoint.
    pub(crate) fn on_stop(&self, gpu: &LiveGpu, warp: &Warp) -> StopVerdict {
        let verdict = || {
            let (id, site, code) = self.site_at(gpu, (warp.id.device, warp.active_pc()), SiteKind::Stop)?;
            let pass = self.passes.iter().find(|pass| pass.id() == id)?;
            let module = self.modules.0.get(&code.module.id)?;
            Some(pass.on_stop(gpu, &Trap { warp, site, code }, module))
        };
        verdict().unwrap_or(StopVerdict::Hit)
    }

    /// Whether [`Instrumenter::on_free`] has anything to do.
    pub(crate) fn caches_memory(&self) -> bool {
        self.detached.caches_memory || self.passes.iter().any(|pass| pass.caches_memory(&self.modules))
    }

    /// For a suspended GPU whose program has freed memory.
    pub(crate) fn on_free(&mut self, gpu: &LiveGpu) -> Result<(), GpuError> {
        self.passes.iter_mut().try_for_each(|pass| pass.on_free(gpu, &mut self.modules))
    }
}
