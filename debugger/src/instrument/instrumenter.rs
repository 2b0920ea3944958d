//! Building variants, and knowing why a module has none.

use std::any::Any;
use std::rc::Rc;
use std::sync::Arc;

use cudap_checks::Check;

use super::build::Rewritten;
use super::detached::Detached;
use super::loaded::LoadedModules;
use super::manifest::Manifest;
use super::module_image::{Content, ModuleImage};
use super::pass::{Pass, PassConfig, Unit};
use super::passes;
use super::passes::access_checks::CheckPlan;
use super::passes::checks::KernelChecks;
use super::passes::data_breakpoints::DataBreakpoints;
use super::passes::memcheck::{Memcheck, MemcheckConfig};
use super::ptxas::Ptxas;
use super::skip::Skip;
use super::source::Source;
use super::triton::{NotLowered, Wanted};
use super::variant::Variant;
use crate::backend::Code;
use crate::image::fatbin::Entry;
use crate::symbols::{NotCached, Symbols};
use crate::task::{NoProgress, Task};

/// The most PTX that a module may have.
const MAX_SIZE: u64 = 64 << 20;

/// What has come of instrumenting a module or a kernel.
#[derive(Clone, Default)]
pub(crate) struct Built {
    pub variant: Option<Rc<Variant>>,
    /// Why it has none of the checks that are on.
    pub unchecked: Option<Skip>,
    /// Why it has none of the probes that were asked for.
    pub unprobed: Option<Skip>,
}

impl Built {
    /// For code that runs as it is.
    pub fn skipped(why: Skip) -> Self {
        Self { variant: None, unchecked: Some(why.clone()), unprobed: Some(why) }
    }
}

/// All instrumentation of one debug run.
pub struct Instrumenter {
    ptxas: Ptxas,
    pub(super) passes: Vec<Box<dyn Pass>>,
    pub(super) variants: Vec<Rc<Variant>>,
    pub(crate) modules: LoadedModules,
    /// Why no module gets probes.
    pub(crate) probe_obstacle: Option<Skip>,
    /// Whether a kernel is instrumented at its launch, where it can be, and not with its whole module as that loads.
    pub replaces_kernels: bool,
    /// Whether a kernel that has been loaded can still be replaced.
    pub(crate) has_agent: bool,
    /// The symbols of the kernels that have run without the checks, each with why.
    unchecked: Vec<(String, Skip)>,
    pub(super) detached: Detached,
}

impl Default for Instrumenter {
    fn default() -> Self {
        Self::new(Ptxas::default())
    }
}

impl Instrumenter {
    /// One with no check turned on.
    pub fn new(ptxas: Ptxas) -> Self {
        let (variants, modules, probe_obstacle, replaces_kernels, has_agent, unchecked, detached) = Default::default();
        Self {
            ptxas,
            passes: passes::all(),
            variants,
            modules,
            probe_obstacle,
            replaces_kernels,
            has_agent,
            unchecked,
            detached,
        }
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

    /// Chooses the checks of kernels beyond those of bounds.
    pub fn set_kernel_checks(&mut self, checks: Vec<Check>) {
        self.pass_mut::<KernelChecks>().0 = checks;
    }

    /// Whether any check is on, so that every module is to be rewritten.
    pub(crate) fn has_checks(&self) -> bool {
        self.passes.iter().any(|pass| pass.is_check())
    }

    /// Notes the major CUDA release of the driver.
    pub(crate) fn set_driver_release(&mut self, release: Option<u32>) {
        self.ptxas.driver = release;
    }

    /// The sites of the injected code in any cubin.
    pub fn manifest(&self, symbols: &Symbols) -> Manifest {
        let sites = self.passes.iter().flat_map(|pass| pass.sites(symbols).into_iter().map(|site| (pass.id(), site)));
        Manifest::new(sites)
    }

    fn selected(&self, with_checks: bool) -> Vec<&dyn Pass> {
        self.passes.iter().map(|pass| &**pass).filter(|pass| with_checks || !pass.is_check()).collect()
    }

    /// What `image` can be compiled from, for a GPU of this architecture. It is read once.
    pub(crate) fn source(&self, image: &ModuleImage, gpu: u32, task: &dyn Task) -> Result<Arc<Source>, Skip> {
        if let Some(known) = image.source.get() {
            return known.clone();
        }
        let (own, options) = (self.own_ptxas(image), image.options.as_ref().ok_or(Skip::UnknownOptions)?);
        let read = match Source::any_candidates(&image.forms, gpu).map(Entry::size).max() {
            None => Err(Skip::NoPtxWithLines),
            Some(size) if size > MAX_SIZE => Err(Skip::TooLarge(MAX_SIZE)),
            Some(_) => {
                Source::read(&image.forms, gpu, options, own.as_ref().unwrap_or(&self.ptxas), task).map(Arc::new)
            }
        };
        read.iter().for_each(|source| _ = image.compiled.set(Content::Cubin(source.symbols.clone())));
        if read.as_ref().is_err_and(Skip::is_cancelled) { read } else { image.source.get_or_init(|| read).clone() }
    }

    /// The Triton kernel of `image`, whose symbols are `original`, lowered again for some breakpoints.
    pub(crate) fn lower(
        &self,
        image: &ModuleImage,
        original: &Symbols,
        wanted: &[Wanted],
        task: &dyn Task,
    ) -> Result<ModuleImage, NotLowered> {
        let (triton, own) = (image.triton.as_ref().ok_or(NotCached::Absent)?, self.own_ptxas(image));
        image.lowered((triton, original), wanted, own.as_ref().unwrap_or(&self.ptxas), task)
    }

    fn own_ptxas(&self, image: &ModuleImage) -> Option<Ptxas> {
        (!image.has_toolkits_ptxas()).then(|| self.ptxas.with_copies(image.ptxas.clone()))
    }

    fn compile(
        &mut self,
        (image, gpu): (&ModuleImage, Option<u32>),
        with_checks: bool,
        config: &PassConfig,
        task: &dyn Task,
    ) -> Result<Option<Rc<Variant>>, Skip> {
        let (source, own) = (self.source(image, gpu.ok_or(Skip::MixedGpus)?, task)?, self.own_ptxas(image));
        let (ptxas, passes) = (own.as_ref().unwrap_or(&self.ptxas), self.selected(with_checks));
        let unit = Unit { source: &source, config, ptxas, task };
        let Some(rewritten) = Rewritten::new(&unit, &passes)? else { return Ok(None) };
        let variant = rewritten.compile(source.clone())?;
        if let Some(known) = self.variants.iter().find(|known| known.cubin == variant.cubin) {
            return Ok(Some(known.clone()));
        }
        self.variants.push(Rc::new(variant));
        Ok(self.variants.last().cloned())
    }

    /// The variant of `image`, or of the one kernel that `config` names. If it cannot have the checks and `has_probes`,
    /// it is tried without. `gpu` is the architecture of the program's GPUs, if they all have the same.
    pub(crate) fn build(
        &mut self,
        (image, gpu): (&ModuleImage, Option<u32>),
        config: &PassConfig,
        has_probes: bool,
        task: &dyn Task,
    ) -> Built {
        let checked = match () {
            () if !self.has_checks() => Ok(None),
            () if image.is_vendors => Err(Skip::VendorLibrary),
            () if config.only.is_some_and(|kernel| !(config.kernels)(kernel)) => Err(Skip::NotSelected),
            () => self.compile((image, gpu), true, config, task),
        };
        // Checks need no lines.
        let no_ptx = || match gpu.and_then(|gpu| image.content(gpu)).zip(config.only) {
            _ if let Some(package) = &image.package => Skip::NoPtxInPackage(package.clone()),
            Some((Content::Cubin(symbols), kernel)) => Skip::no_ptx(symbols, kernel),
            _ => Skip::NoPtx,
        };
        let unchecked =
            checked.clone().err().map(|why| if matches!(why, Skip::NoPtxWithLines) { no_ptx() } else { why });
        let built = match checked {
            Ok(None) | Err(_) if has_probes => self.compile((image, gpu), false, config, task),
            checked => Ok(checked.ok().flatten()),
        };
        Built { unchecked, unprobed: built.clone().err(), variant: built.ok().flatten() }
    }

    /// The variant of a module that has been read, with all passes. It is not kept.
    pub(crate) fn build_from(&self, source: &Arc<Source>, config: &PassConfig) -> Result<Option<Variant>, Skip> {
        let (unit, passes) = (Unit { source, config, ptxas: &self.ptxas, task: &NoProgress }, self.selected(true));
        Rewritten::new(&unit, &passes)?.map(|rewritten| rewritten.compile(source.clone())).transpose()
    }

    /// Starts in the background what a later [`Instrumenter::build`] will need.
    pub(crate) fn build_ahead(&self, source: &Source, config: &PassConfig) {
        let (unit, passes) = (Unit { source, config, ptxas: &self.ptxas, task: &NoProgress }, self.selected(true));
        if let Ok(Some(rewritten)) = Rewritten::new(&unit, &passes) {
            rewritten.start_compiling();
        }
    }

    /// The number by which the agent knows a variant. It is never 0.
    pub(crate) fn number_of(&self, variant: &Rc<Variant>) -> u64 {
        self.variants.iter().position(|known| Rc::ptr_eq(known, variant)).map_or(0, |index| index as u64 + 1)
    }

    /// Why the running kernel whose symbol is `name` has no access checks, if it has none.
    pub(crate) fn why_unchecked(&self, kernel: &Code, name: &str) -> Option<Skip> {
        let plan = self.modules.variant(kernel.module.id).and_then(|variant| variant.plan::<CheckPlan>());
        let why = || self.unchecked.iter().rfind(|(own, _)| own == name).map_or(Skip::NoPtx, |(_, why)| why.clone());
        plan.is_none_or(|plan| !plan.kernels.contains(name)).then(why)
    }

    /// Notes why a kernel is about to run without the checks.
    pub(crate) fn note_unchecked(&mut self, name: &str, why: Skip) {
        self.unchecked.retain(|(own, _)| own != name);
        self.unchecked.push((name.into(), why));
    }

    /// If no variant has access checks: why the last kernel to run has none.
    pub(crate) fn why_none_is_checked(&self) -> Option<&Skip> {
        self.unchecked
            .last()
            .map(|(_, why)| why)
            .filter(|_| self.variants.iter().all(|it| it.plan::<CheckPlan>().is_none()))
    }
}
