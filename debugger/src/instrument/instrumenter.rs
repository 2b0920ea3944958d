//! Building variants, and knowing why a module has none.

use std::any::Any;
use std::rc::Rc;
use std::sync::Arc;

use super::build::Rewritten;
use super::loaded::LoadedModules;
use super::manifest::Manifest;
use super::module_image::{Content, ModuleImage};
use super::pass::{Pass, PassConfig, Unit};
use super::passes;
use super::passes::access_checks::CheckPlan;
use super::passes::data_breakpoints::DataBreakpoints;
use super::passes::memcheck::{Memcheck, MemcheckConfig};
use super::ptxas::Ptxas;
use super::skip::Skip;
use super::source::Source;
use super::variant::Variant;
use crate::backend::{Gpu, Module};
use crate::image::fatbin::Entry;
use crate::symbols::Symbols;
use crate::task::{NoProgress, Task};

/// The most PTX that is compiled with checks: about a minute of ptxas.
const MAX_CHECKED: u64 = 64 << 20;

/// All instrumentation of one debug run.
pub struct Instrumenter {
    ptxas: Ptxas,
    pub(super) passes: Vec<Box<dyn Pass>>,
    pub(super) variants: Vec<Rc<Variant>>,
    pub(crate) modules: LoadedModules,
    /// Why no module gets probes.
    pub(crate) probe_obstacle: Option<Skip>,
    /// The modules that have PTX and were loaded without the checks, each with why.
    unchecked: Vec<(Rc<ModuleImage>, Skip)>,
}

impl Default for Instrumenter {
    fn default() -> Self {
        Self::new(Ptxas::default())
    }
}

impl Instrumenter {
    /// One with no check turned on.
    pub fn new(ptxas: Ptxas) -> Self {
        let (variants, modules, probe_obstacle, unchecked) = Default::default();
        Self { ptxas, passes: passes::all(), variants, modules, probe_obstacle, unchecked }
    }

    /// The pass of type `P`, to configure it.
    pub(crate) fn pass_mut<P: Pass>(&mut self) -> &mut P {
        let mut passes = self.passes.iter_mut();
        passes.find_map(|pass| (&mut **pass as &mut dyn Any).downcast_mut()).expect("each pass is registered")
    }

    /// Chooses what is done about kernels' accesses. Data breakpoints come with any check, as they then cost nothing.
    pub fn set_memory_checks(&mut self, memcheck: MemcheckConfig, data_breakpoints: bool) {
        self.pass_mut::<Memcheck>().config = memcheck;
        self.pass_mut::<DataBreakpoints>().is_on = data_breakpoints || memcheck.any();
    }

    /// Whether any check is on, so that every module is to be rewritten.
    pub(crate) fn has_checks(&self) -> bool {
        self.passes.iter().any(|pass| pass.is_check())
    }

    /// Notes the major CUDA release of the driver.
    pub(crate) fn set_driver_release(&mut self, release: Option<u32>) {
        self.ptxas.driver = release;
    }

    /// Why nothing can be compiled, if so.
    pub(crate) fn ptxas_obstacle(&self) -> Option<Skip> {
        self.ptxas.usable().err().map(Skip::Ptxas)
    }

    /// The sites of the injected code in any cubin.
    pub fn manifest(&self, symbols: &Symbols) -> Manifest {
        let sites = self.passes.iter().flat_map(|pass| pass.sites(symbols).into_iter().map(|site| (pass.id(), site)));
        Manifest::new(sites)
    }

    fn selected(&self, with_checks: bool) -> Vec<&dyn Pass> {
        self.passes.iter().map(|pass| &**pass).filter(|pass| with_checks || !pass.is_check()).collect()
    }

    fn build(
        &mut self,
        (image, gpu): (&ModuleImage, u32),
        with_checks: bool,
        config: &PassConfig,
        task: &dyn Task,
    ) -> Result<Option<Rc<Variant>>, Skip> {
        let own = image.ptxas.clone().map(|program| self.ptxas.with_program(program));
        let ptxas = own.as_ref().unwrap_or(&self.ptxas);
        let options = image.options.as_ref().ok_or(Skip::UnknownOptions)?;
        let source = Arc::new(Source::read(&image.forms, gpu, options, ptxas, task)?);
        image.compiled.get_or_init(|| Content::Cubin(source.symbols.clone()));
        let (unit, passes) = (Unit { source: &source, config, ptxas, task }, self.selected(with_checks));
        let Some(rewritten) = Rewritten::new(&unit, &passes)? else { return Ok(None) };
        let variant = rewritten.compile(source.clone())?;
        if let Some(known) = self.variants.iter().find(|known| known.cubin == variant.cubin) {
            return Ok(Some(known.clone()));
        }
        self.variants.push(Rc::new(variant));
        Ok(self.variants.last().cloned())
    }

    /// The variant of a module that has been read, with all passes. It is not kept.
    pub(crate) fn build_from(&self, source: &Arc<Source>, config: &PassConfig) -> Result<Option<Variant>, Skip> {
        let (unit, passes) = (Unit { source, config, ptxas: &self.ptxas, task: &NoProgress }, self.selected(true));
        Rewritten::new(&unit, &passes)?.map(|rewritten| rewritten.compile(source.clone())).transpose()
    }

    /// The variant of `image` with all passes, if any check is on and can be had. `gpu` is the architecture of the
    /// program's GPUs, if they all have the same. A failure is kept, for [`Instrumenter::check_plan`].
    pub(crate) fn build_with_checks(
        &mut self,
        image: &Rc<ModuleImage>,
        gpu: Option<u32>,
        config: &PassConfig,
        task: &dyn Task,
    ) -> Option<Rc<Variant>> {
        if !self.has_checks() || image.forms.is_empty() {
            return None;
        }
        let size = |gpu| Source::any_candidates(&image.forms, gpu).map(Entry::size).max();
        let built = match gpu {
            _ if image.is_vendors => Err(Skip::VendorLibrary),
            None => Err(Skip::MixedGpus),
            Some(gpu) if size(gpu)? > MAX_CHECKED => Err(Skip::TooLarge(MAX_CHECKED)),
            Some(gpu) => self.build((image, gpu), true, config, task),
        };
        built.unwrap_or_else(|why| {
            if !matches!(why, Skip::NoPtxWithLines) {
                self.note_unchecked(image, why);
            }
            None
        })
    }

    /// The variant of `image` for its breakpoints alone. None if no pass has anything for them.
    pub(crate) fn build_without_checks(
        &mut self,
        image: &ModuleImage,
        gpu: u32,
        config: &PassConfig,
        task: &dyn Task,
    ) -> Result<Option<Rc<Variant>>, Skip> {
        self.build((image, gpu), false, config, task)
    }

    /// Starts that in the background, for a module that has a cubin for `gpu` and has yet to be loaded.
    pub(crate) fn build_ahead(&self, forms: &[Entry], gpu: u32, config: &PassConfig) {
        let Ok(source) = Source::read(forms, gpu, &[], &self.ptxas, &NoProgress) else { return };
        let (unit, passes) =
            (Unit { source: &source, config, ptxas: &self.ptxas, task: &NoProgress }, self.selected(false));
        if let Ok(Some(rewritten)) = Rewritten::new(&unit, &passes) {
            rewritten.start_compiling();
        }
    }

    fn note_unchecked(&mut self, image: &Rc<ModuleImage>, why: Skip) {
        tracing::debug!("no checks, since {why}");
        self.unchecked.push((image.clone(), why));
    }

    /// Notes that the driver could not be given the variant of `image`. No later module gets probes.
    pub(crate) fn note_not_loaded(&mut self, image: &Rc<ModuleImage>, why: Skip) {
        self.probe_obstacle = Some(why.clone());
        self.note_unchecked(image, why);
    }

    /// The access checks of the kernel whose symbol is `name`, or why it has none.
    pub(crate) fn check_plan(&self, gpu: &dyn Gpu, module: &Module, name: &str) -> Result<&CheckPlan, Skip> {
        if let Some(plan) = self.modules.variant(module.id).and_then(|variant| variant.plan::<CheckPlan>()) {
            return if plan.kernels.contains(name) { Ok(plan) } else { Err(Skip::NotSelected) };
        }
        let arch = gpu.devices().iter().find(|device| device.id == module.device).map_or(0, |device| device.arch);
        let has_kernel = |image: &ModuleImage| image.content(arch).is_some_and(|content| content.has_function(name));
        let no_ptx = || module.symbols(gpu).map_or(Skip::NoPtx, |symbols| Skip::no_ptx(symbols, name));
        Err(self.unchecked.iter().rfind(|(image, _)| has_kernel(image)).map_or_else(no_ptx, |(_, why)| why.clone()))
    }

    /// If no loaded module has access checks: why the last one to load has none.
    pub(crate) fn why_none_is_checked(&self) -> Option<Skip> {
        let has_some = self.modules.0.values().any(|loaded| loaded.variant.plan::<CheckPlan>().is_some());
        (!has_some).then(|| self.unchecked.last().map_or(Skip::NoPtx, |(_, why)| why.clone()))
    }
}
