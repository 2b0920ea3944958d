//! Deciding what is instrumented for the breakpoints and the checks: a kernel at its launch, or a module as it loads.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::evaluation_mode::EvaluationMode;
use super::{Breakpoint, Breakpoints, NoTritonValues, Request, TrackedImage, probes, resolve};
use crate::expr::filter::FilterStep;
use crate::ids::{BreakpointId, ImageAddr, ModuleId, SiteId};
use crate::image::fatbin::{Entry, EntryKind};
use crate::instrument::passes::conditions::Setting;
use crate::instrument::{Built, Instrumenter, ModuleImage, PassConfig, Skip, Source, Variant};
use crate::task::{NoProgress, Task};

/// With no condition to show for it, only a module with up to this much PTX is compiled whole: about two seconds.
const MAX_WITHOUT_CONDITION: u64 = 2 << 20;
/// How many of the program's modules, and of each one's kernels, are compiled while CUDA starts.
const MAX_AHEAD: usize = 4;
/// How long a launch is held up to start on other kernels. Its own takes ptxas about as long.
const SIBLINGS_TIME: Duration = Duration::from_millis(60);

/// The places of a kernel's probes, and the code that is compiled into each. Constants make no difference to a variant.
pub(super) type ProbeShapes = Vec<((ImageAddr, usize), Option<Vec<FilterStep>>)>;

/// Code that has a conditional breakpoint could not be given probes.
#[derive(Debug, thiserror::Error)]
#[error("The code with {request} runs unchanged, and the debugger tests its conditions, since {why}.")]
pub struct NotInstrumented {
    request: Box<Request>,
    /// The reason.
    pub why: Skip,
}

impl NotInstrumented {
    fn of(built: &Built, breakpoints: &[&Breakpoint]) -> Option<Self> {
        let first = breakpoints.iter().find(|it| it.rule.condition.is_some() && it.can_have_probe())?;
        Some(Self { request: first.request.clone().into(), why: built.unprobed.clone()? })
    }
}

/// When a kernel needs the Debugger API.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DebuggerNeed {
    /// When one of its warps asks.
    OnRequest,
    /// The same, but the first warp that comes to some probe will ask.
    Soon,
    /// Whenever it runs.
    Always,
}

/// A kernel that is about to be launched.
#[derive(Clone, Copy)]
pub(crate) struct Launch<'a> {
    pub image: Option<&'a TrackedImage>,
    pub module: ModuleId,
    /// Its symbol.
    pub name: &'a str,
}

/// How a kernel is to run.
pub(crate) struct LaunchPlan {
    /// Its own variant, or that of its module which has been loaded.
    pub built: Built,
    pub settings: BTreeMap<SiteId, Setting>,
    pub need: DebuggerNeed,
    pub warning: Option<NotInstrumented>,
    pub no_values: Option<NoTritonValues>,
}

impl Breakpoints {
    /// Those of [`Breakpoints::hitting`] that are to get probes.
    pub(super) fn probed<'a>(
        &'a self,
        module: &TrackedImage,
        name: Option<&str>,
        instrumenter: &Instrumenter,
    ) -> Vec<&'a Breakpoint> {
        let mut all = if instrumenter.probe_obstacle.is_none() { self.hitting(Some(module), name) } else { Vec::new() };
        all.retain(|breakpoint| breakpoint.can_have_probe());
        all
    }

    fn build(
        &self,
        module: &TrackedImage,
        only: Option<&str>,
        probed: &[&Breakpoint],
        instrumenter: &mut Instrumenter,
        task: &dyn Task,
    ) -> Built {
        let config = PassConfig {
            kernels: &|name| self.kernels.has(name),
            probes: &|source| self.probe_requests(source, probed, only.is_some()),
            only,
        };
        instrumenter.build((&module.image, self.only_gpu()), &config, !probed.is_empty(), task)
    }

    /// The kernels of a module that are to be instrumented.
    fn wanted_kernels<'a>(
        &self,
        module: &TrackedImage,
        source: &'a Source,
        instrumenter: &Instrumenter,
    ) -> Vec<&'a str> {
        let is_checked = |name| instrumenter.has_checks() && self.kernels.has(name);
        source
            .kernels()
            .filter(|name| is_checked(name) || !self.probed(module, Some(name), instrumenter).is_empty())
            .collect()
    }

    /// The code to load in the place of `module`, if a kernel of it cannot be instrumented at its launch. After an error
    /// the module loads as it is.
    pub fn variant_for(
        &mut self,
        module: &TrackedImage,
        instrumenter: &mut Instrumenter,
        task: &dyn Task,
    ) -> Result<Option<Rc<Variant>>, NotInstrumented> {
        let size = self.only_gpu().and_then(|gpu| Source::candidates(&module.image.forms, gpu).map(Entry::size).max());
        let probed = size.map(|_| self.probed(module, None, instrumenter)).unwrap_or_default();
        let is_worth = probed.iter().any(|it| it.rule.condition.is_some() || size <= Some(MAX_WITHOUT_CONDITION));
        let needs_whole = |source: Arc<Source>| {
            self.wanted_kernels(module, &source, instrumenter).into_iter().any(|it| source.needs_whole_module(Some(it)))
        };
        let source = || instrumenter.source(&module.image, self.only_gpu()?, task).ok();
        let is_wanted = is_worth || instrumenter.has_checks() && !module.image.is_vendors;
        if !is_wanted || instrumenter.replaces_kernels && !source().is_some_and(needs_whole) {
            return Ok(None);
        }
        let built = self.build(module, None, &probed, instrumenter, task);
        let warning = NotInstrumented::of(&built, &probed);
        module.whole.replace(Some(built.clone()));
        warning.map_or(Ok(built.variant), Err)
    }

    /// Notes that the driver could not be given the variant of `module`. No later code gets probes.
    pub(crate) fn note_not_loaded(module: &TrackedImage, why: Skip, instrumenter: &mut Instrumenter) {
        instrumenter.probe_obstacle = Some(why.clone());
        module.whole.replace(Some(Built::skipped(why)));
    }

    /// What has to go on running, since an instruction breakpoint is in it: a variant, or with none the kernel itself.
    fn pinned(&self, launch: Launch, instrumenter: &Instrumenter) -> Option<Option<Rc<Variant>>> {
        let by_address = self.all.iter().filter(|it| matches!(it.request, Request::Instruction(_)));
        by_address.flat_map(Breakpoint::bindings).find_map(|(module, _)| match instrumenter.modules.variant(module) {
            Some(variant) if variant.kernel.as_deref() == Some(launch.name) => Some(Some(variant.clone())),
            loaded => (module == launch.module).then(|| loaded.cloned()),
        })
    }

    /// Starts to compile the kernel `name`, and then for a moment other kernels of its module, which may well run next.
    fn start_siblings(&self, module: &TrackedImage, name: &str, instrumenter: &Instrumenter, task: &dyn Task) {
        let is_worth = instrumenter.has_checks() && !module.image.is_vendors && self.kernels.has(name);
        let source = self.only_gpu().filter(|_| is_worth).map(|gpu| instrumenter.source(&module.image, gpu, task));
        let Some(Ok(source)) = source.filter(|_| module.image.has_toolkits_ptxas()) else { return };
        let (began, mut started) = (Instant::now(), module.started.borrow_mut());
        let others = self.wanted_kernels(module, &source, instrumenter);
        let all = [name].into_iter().chain(others).take_while(|_| began.elapsed() < SIBLINGS_TIME);
        let spare = std::thread::available_parallelism().map_or(1, usize::from);
        for kernel in all.filter(|kernel| started.insert(kernel.to_string())).take(spare) {
            let probed = self.probed(module, Some(kernel), instrumenter);
            let probes = |source: &Source| self.probe_requests(source, &probed, true);
            let config = PassConfig { kernels: &|name| self.kernels.has(name), probes: &probes, only: Some(kernel) };
            instrumenter.build_ahead(&source, &config);
        }
    }

    /// The variant that has a kernel's checks and probes, and whether it has only just been tried.
    pub(super) fn build_kernel(
        &self,
        module: &TrackedImage,
        name: &str,
        instrumenter: &mut Instrumenter,
        task: &dyn Task,
    ) -> (Built, bool) {
        let (probed, whole) = (self.probed(module, Some(name), instrumenter), module.whole.borrow().clone());
        let has_all =
            |built: &&Built| built.variant.as_ref().is_some_and(|it| self.cover(it, name, &probed).is_complete());
        if let Some(whole) = whole.as_ref().filter(|it| probed.is_empty() || has_all(it)) {
            return (whole.clone(), false);
        }
        let source =
            self.only_gpu().filter(|_| !probed.is_empty()).map(|gpu| instrumenter.source(&module.image, gpu, task));
        let requests =
            source.and_then(Result::ok).map(|source| self.probe_requests(&source, &probed, true)).unwrap_or_default();
        let shapes: ProbeShapes = requests.into_iter().map(|(at, filter)| (at, filter.map(|it| it.steps))).collect();
        let is_same = |(known, built): &&(ProbeShapes, Built)| {
            *known == shapes && (built.variant.is_some() || built.unprobed.is_some() != probed.is_empty())
        };
        let known = module.kernels.borrow().get(name).filter(is_same).map(|(_, built)| built.clone());
        let built = known.clone().unwrap_or_else(|| {
            self.start_siblings(module, name, instrumenter, task);
            self.build(module, Some(name), &probed, instrumenter, task)
        });
        module.kernels.borrow_mut().insert(name.into(), (shapes, built.clone()));
        let unprobed = built.unprobed.clone();
        (whole.filter(|_| built.variant.is_none()).map_or(built, |whole| Built { unprobed, ..whole }), known.is_none())
    }

    /// Decides how a kernel is to run. With an `obstacle` it runs as it was loaded.
    pub(crate) fn plan_launch(
        &mut self,
        launch: Launch,
        obstacle: Option<Skip>,
        instrumenter: &mut Instrumenter,
        task: &dyn Task,
    ) -> LaunchPlan {
        self.has_met_kernel |= self.kernels.has(launch.name);
        let as_loaded = |why: Skip| match launch.image.and_then(|image| image.whole.borrow().clone()) {
            Some(whole) => Built { unprobed: Some(why), ..whole },
            None => Built::skipped(why),
        };
        let mut no_values = None;
        let (built, is_new) = match (launch.image, obstacle, self.pinned(launch, instrumenter)) {
            (_, Some(why), _) => (as_loaded(why), false),
            (_, _, Some(variant)) => (Built { variant, ..Built::skipped(Skip::Pinned) }, false),
            (None, ..) => (Built { unchecked: Some(Skip::NoPtx), ..Built::skipped(Skip::NoPtxWithLines) }, false),
            (Some(image), ..) => self.build_lowered(image, launch.name, instrumenter, task).unwrap_or_else(|why| {
                no_values = why;
                self.build_kernel(image, launch.name, instrumenter, task)
            }),
        };
        let hitting = self.hitting(launch.image, Some(launch.name));
        let cover = built.variant.as_ref().map(|variant| self.cover(variant, launch.name, &hitting));
        let cover = cover.unwrap_or_else(|| probes::Cover::none(&hitting));
        let is_whole = built.variant.as_ref().is_some_and(|variant| variant.kernel.is_none());
        let need = match () {
            () if !cover.bare.is_empty() || is_whole || self.has_gpu_data() => DebuggerNeed::Always,
            () if cover.has_open_probe => DebuggerNeed::Soon,
            () => DebuggerNeed::OnRequest,
        };
        let why_bare = |it: &&Breakpoint| (it.id, self.why_bare(it, &built, instrumenter));
        let mut modes: BTreeMap<BreakpointId, EvaluationMode> = cover.modes;
        modes.extend(cover.bare.iter().map(why_bare));
        // A program that cannot have probes says so in each breakpoint's message.
        let is_news = is_new && !matches!(built.unprobed, Some(Skip::NoPtxWithLines));
        let (warning, settings) = (NotInstrumented::of(&built, &hitting).filter(|_| is_news), cover.settings);
        // With no debugger attached, nothing else tells a breakpoint that it has code.
        let symbols = built.variant.as_ref().map(|variant| &variant.source.symbols).filter(|_| self.modules.is_empty());
        let binding = |it: &&Breakpoint| {
            Some((it.id, resolve::in_cubin(&it.request, symbols?, &self.sources).binding()?.clone()))
        };
        let mut bindings: BTreeMap<_, _> = hitting.iter().filter_map(binding).collect();
        for breakpoint in &mut self.all {
            let mode = modes.remove(&breakpoint.id);
            breakpoint.mode = breakpoint.mode.take().filter(|_| mode.is_none());
            breakpoint.was_placed |= mode.is_some() && need != DebuggerNeed::Always;
            breakpoint.last_binding = bindings.remove(&breakpoint.id).or(breakpoint.last_binding.take());
            breakpoint.kernel_modes.extend(mode.map(|mode| (launch.name.into(), mode)));
        }
        LaunchPlan { built, settings, need, warning, no_values }
    }

    /// Whether any breakpoint is on data that a kernel may use.
    pub(crate) fn has_gpu_data(&self) -> bool {
        self.can_watch && self.all.iter().any(Breakpoint::is_on_data)
    }

    /// The variant of one kernel of `source`, or with none of the whole module, for all breakpoints and checks.
    pub fn variant_of(
        &self,
        source: &Arc<Source>,
        only: Option<&str>,
        instrumenter: &Instrumenter,
    ) -> Result<Option<Variant>, Skip> {
        let all: Vec<_> = self.all.iter().collect();
        let config = PassConfig {
            kernels: &|_| true,
            probes: &|source| self.probe_requests(source, &all, only.is_some()),
            only,
        };
        instrumenter.build_from(source, &config)
    }

    /// Starts to compile the program's own kernels that have breakpoints, which then takes place while CUDA starts. The
    /// GPU is not known yet, so this is for modules that were built for just one.
    pub(crate) fn build_ahead(&self, instrumenter: &Instrumenter) {
        if instrumenter.probe_obstacle.is_some() || self.obstacle.is_some() {
            return;
        }
        let mut units: Vec<(&[Entry], Vec<&Breakpoint>)> = Vec::new();
        for breakpoint in self.all.iter().filter(|breakpoint| breakpoint.can_have_probe()) {
            let resolutions = breakpoint.in_program.iter().flat_map(|in_program| &in_program.resolutions);
            for (_, forms) in resolutions.filter(|(resolution, _)| resolution.binding().is_some()) {
                match units.iter_mut().find(|(known, _)| known[0].is(&forms[0])) {
                    Some((_, bound)) => bound.push(breakpoint),
                    None => units.push((forms, vec![breakpoint])),
                }
            }
        }
        for (forms, bound) in units.iter().take(MAX_AHEAD) {
            let mut cubins = forms.iter().filter(|form| form.kind == EntryKind::Cubin).map(|form| form.arch);
            let (Some(gpu), None) = (cubins.next(), cubins.next()) else { continue };
            // It is read again when it loads.
            if Source::candidates(forms, gpu).all(|ptx| ptx.size() > MAX_WITHOUT_CONDITION) {
                continue;
            }
            let Ok(source) = instrumenter.source(&ModuleImage::of_forms(forms.to_vec()), gpu, &NoProgress) else {
                continue;
            };
            let requests = self.probe_requests(&source, bound, true);
            let entry = |name| source.symbols.cubin().kernel_named(name).map(|kernel| kernel.range.start);
            let is_probed = |at| source.symbols.reaches(at, requests.keys().map(|(at, _)| *at));
            let kernels: Vec<_> =
                source.kernels().filter(|it| self.kernels.has(it) && entry(it).is_some_and(is_probed)).collect();
            let is_whole = kernels.iter().any(|name| source.needs_whole_module(Some(name)));
            let requests = if is_whole { self.probe_requests(&source, bound, false) } else { requests };
            for only in if is_whole { vec![None] } else { kernels.into_iter().take(MAX_AHEAD).map(Some).collect() } {
                let config =
                    PassConfig { kernels: &|name| self.kernels.has(name), probes: &|_| requests.clone(), only };
                instrumenter.build_ahead(&source, &config);
            }
        }
    }
}
