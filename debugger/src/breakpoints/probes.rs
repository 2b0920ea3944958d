//! Which probes breakpoints get, and what each probe is to let through.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use super::evaluation_mode::EvaluationMode;
use super::recorded::NotRecorded;
use super::resolve::{self, Binding, BoundSite, Resolution};
use super::rule::{self, RuleError};
use super::{Breakpoint, Breakpoints, Request};
use crate::backend::Gpu;
use crate::expr::filter::{Filter, LowerError};
use crate::ids::{BreakpointId, ImageAddr, ModuleId, SiteId};
use crate::instrument::passes::conditions::{ProbeBlock, ProbePlan, ProbeScope, Setting};
use crate::instrument::{Instrumenter, ProbeRequests, Skip, Source, Variant};
use crate::symbols::{SourceMap, Symbols};

/// Why the breakpoints at one place have no filter. The text is a clause, to follow "since".
#[derive(Debug, thiserror::Error)]
enum NoFilter {
    #[error("another breakpoint there has no condition")]
    Unconditional,
    #[error("another breakpoint there has to be mended")]
    InvalidRule,
    #[error(transparent)]
    Syntax(#[from] RuleError),
    #[error(transparent)]
    Unsupported(#[from] LowerError),
}

/// The probes that a breakpoint has in one module, each with the instruction of the original that it stands for.
pub(super) type Probes = BTreeMap<SiteId, BoundSite>;

/// The original and the probes of a module's variant, if it has any.
pub(super) fn probed(variant: Option<&Rc<Variant>>) -> Option<(&Source, &ProbePlan)> {
    variant.and_then(|variant| Some((&*variant.source, variant.plan()?)))
}

/// Optimised code has no one line at which an inlined function starts.
fn can_be_probed(source: &Source, request: &Request, site: &BoundSite) -> bool {
    !(source.is_optimised() && site.depth > 0 && matches!(request, Request::Function(_)))
}

/// Resolves a request in a module that has probes. Each function's sites move to its probes if all of them have one.
pub(super) fn resolve_in_variant(
    (source, plan): (&Source, &ProbePlan),
    symbols: &Arc<Symbols>,
    request: &Request,
    sources: &SourceMap,
) -> (Resolution, Probes) {
    let (mut resolution, mut probes) = (resolve::in_cubin(request, symbols, sources), Probes::new());
    let original = &source.symbols;
    let (Resolution::Bound(binding), Resolution::Bound(before)) =
        (&mut resolution, resolve::in_cubin(request, original, sources))
    else {
        return (resolution, probes);
    };
    // Optimised code has a copy of a callee in each kernel, and that is known by the first function of its section.
    let owner = |symbols: &Symbols, at: ImageAddr| {
        [at, ImageAddr::new(at.section(), 0)]
            .map(|at| symbols.cubin().function_at(at).map(|function| function.name.clone()))
    };
    let mut by_function: BTreeMap<_, Vec<_>> = BTreeMap::new();
    before.sites.iter().for_each(|site| by_function.entry(owner(original, site.at)).or_default().push(*site));
    for (function, sites) in by_function {
        let probes_of = |site: &BoundSite| {
            let own = plan.probes_for(site.at, site.depth).filter(|_| can_be_probed(source, request, site))?;
            Some(own.iter().map(|probe| (*probe, *site)).collect::<Vec<_>>())
        };
        let Some(own) = sites.iter().map(probes_of).collect::<Option<Vec<_>>>() else { continue };
        binding.sites.retain(|site| owner(symbols, site.at) != function);
        probes.extend(own.into_iter().flatten());
    }
    let stops = probes.iter().flat_map(|(probe, site)| symbols.site_stops(*probe).map(|at| BoundSite { at, ..*site }));
    binding.sites.extend(stops);
    (resolution, probes)
}

/// The probe whose stop an instruction breakpoint is on, if it is on one.
pub(super) fn at_instruction(plan: &ProbePlan, resolution: &Resolution) -> Probes {
    let find = |binding: &Binding| {
        let (symbols, site) = (binding.symbols.as_ref()?, binding.sites.first()?);
        let probe = symbols.injected_site_at(site.at).filter(|_| symbols.is_site_stop(site.at))?;
        Some((probe, BoundSite { at: plan.instruction_of(probe)?, ..*site }))
    };
    resolution.binding().and_then(find).into_iter().collect()
}

/// The filter for all the breakpoints at one place, and for each of them why a part of it is left to the debugger.
fn filter(source: &Source, users: &[(&Breakpoint, BoundSite)]) -> Result<(Filter, Vec<Option<LowerError>>), NoFilter> {
    let (mut filter, mut left_out) = (Filter::default(), Vec::new());
    for (breakpoint, BoundSite { at, depth }) in users {
        let binding = Binding::in_cubin(&source.symbols, None, vec![BoundSite { at: *at, depth: *depth }]);
        let condition = breakpoint.rule.condition.as_ref().ok_or(NoFilter::Unconditional)?;
        breakpoint.rule.review(Some(&binding), false).map_err(|_| NoFilter::InvalidRule)?;
        let query = rule::parse_at(condition, &source.symbols, &binding.sites)?;
        left_out.push(filter.admit(&query, &ProbeScope { source, at: *at, depth: *depth })?);
        if breakpoint.rule.hits.is_some() && breakpoint.counts_launches() {
            filter.admit_first_thread();
        }
    }
    Ok((filter, left_out))
}

/// The worst way in which each breakpoint's condition is tested.
type Modes = BTreeMap<BreakpointId, EvaluationMode>;

/// What a probe is to do for the breakpoints at it, unless that is to let every warp through. `recorder` is the code for
/// their whole rule.
fn setting_for(
    (source, plan): (&Source, &ProbePlan),
    probe: SiteId,
    users: &[(&Breakpoint, BoundSite)],
    recorder: Option<Result<Filter, NotRecorded>>,
    modes: &mut Modes,
) -> Option<Setting> {
    let recording = recorder.as_ref().and_then(|recorder| plan.setting(probe, recorder.as_ref().ok()?));
    let found = filter(source, users).map(|(filter, left_out)| (plan.setting(probe, &filter), filter, left_out));
    for (index, (breakpoint, _)) in users.iter().enumerate() {
        let mode = match (&found, recorder.as_ref().filter(|_| breakpoint.rule.counts_or_logs())) {
            _ if recording.is_some() => EvaluationMode::Recorded,
            (Ok((Some(_), ..)), Some(Ok(_))) => EvaluationMode::RecordedNextLaunch,
            (_, Some(Ok(_))) => EvaluationMode::NextLaunch,
            (Ok((Some(_), _, left_out)), _) if let Some(why) = &left_out[index] => {
                EvaluationMode::Partly(why.to_string())
            }
            (Ok((Some(_), ..)), Some(Err(why))) => EvaluationMode::Stopping(why.to_string()),
            (Ok((Some(_), ..)), None) => EvaluationMode::Gpu,
            (Ok((None, filter, _)), _) if ProbePlan::can_compile(filter) => EvaluationMode::NextLaunch,
            (Ok((None, ..)), _) => EvaluationMode::slow("the condition is too large for a probe", false),
            (Err(_), Some(Err(why))) if breakpoint.rule.condition.is_none() => EvaluationMode::slow(why, false),
            (Err(why), _) => EvaluationMode::slow(why, false),
        };
        modes.entry(breakpoint.id).and_modify(|worst| *worst = mode.clone().max(worst.clone())).or_insert(mode);
    }
    recording.or(found.ok().and_then(|(setting, ..)| setting))
}

/// What the probes in one kernel do for the breakpoints that may hit there.
pub(super) struct Cover<'a> {
    pub settings: BTreeMap<SiteId, Setting>,
    pub modes: Modes,
    /// Whether some probe lets every warp through.
    pub has_open_probe: bool,
    /// The breakpoints that have a place with no probe.
    pub bare: Vec<&'a Breakpoint>,
}

impl<'a> Cover<'a> {
    /// That of a kernel with no probes.
    pub fn none(hitting: &[&'a Breakpoint]) -> Self {
        Self { settings: BTreeMap::new(), modes: Modes::new(), has_open_probe: false, bare: hitting.into() }
    }

    /// Whether another variant would do no better.
    pub fn is_complete(&self) -> bool {
        self.bare.is_empty()
            && self
                .modes
                .values()
                .all(|mode| !matches!(mode, EvaluationMode::NextLaunch | EvaluationMode::RecordedNextLaunch))
    }
}

impl Breakpoints {
    /// The probes that the breakpoints which bind in a module should get. Only those in a variant of one kernel `can_record`.
    pub(super) fn probe_requests(&self, source: &Source, bound: &[&Breakpoint], can_record: bool) -> ProbeRequests {
        let mut users: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for breakpoint in bound {
            let resolution = resolve::in_cubin(&breakpoint.request, &source.symbols, &self.sources);
            for site in resolution.binding().into_iter().flat_map(|binding| binding.sites_in(&self.kernels)) {
                if can_be_probed(source, &breakpoint.request, site) {
                    let depth = if source.is_optimised() { site.depth } else { 0 };
                    users.entry((site.at, depth)).or_default().push((*breakpoint, *site));
                }
            }
        }
        let code = |users: &[_]| {
            let recorder = self.recorder(source, users, can_record).and_then(Result::ok);
            recorder.or_else(|| filter(source, users).ok().map(|(filter, _)| filter))
        };
        users.into_iter().map(|(at, users)| (at, code(&users))).collect()
    }

    /// What the probes of `variant` do for the breakpoints that may hit in its kernel `name`.
    pub(super) fn cover<'a>(&self, variant: &Rc<Variant>, name: &str, hitting: &[&'a Breakpoint]) -> Cover<'a> {
        let Some((source, plan)) = probed(Some(variant)) else { return Cover::none(hitting) };
        let (mut cover, mut users) = (Cover::none(&[]), BTreeMap::<_, Vec<_>>::new());
        let (symbols, entry) = (&source.symbols, source.symbols.cubin().kernel_named(name).map(|it| it.range.start));
        // The kernels that it launches have their probes in the same variant.
        let entry = entry.filter(|_| variant.kernel.is_some() || !symbols.cubin().launches_kernels());
        for breakpoint in hitting {
            let resolution = resolve::in_cubin(&breakpoint.request, symbols, &self.sources);
            let sites = resolution.binding().into_iter().flat_map(|binding| binding.sites_in(&self.kernels));
            let mut is_bare = !breakpoint.can_have_probe();
            for site in sites.filter(|site| entry.is_none_or(|entry| symbols.reaches(entry, [site.at]))) {
                let own =
                    plan.probes_for(site.at, site.depth).filter(|_| can_be_probed(source, &breakpoint.request, site));
                is_bare |= own.is_none();
                own.into_iter().flatten().for_each(|probe| users.entry(*probe).or_default().push((*breakpoint, *site)));
            }
            cover.bare.extend(is_bare.then_some(breakpoint));
        }
        for (probe, users) in users {
            let recorder = self.recorder(source, &users, plan.can_record);
            let setting = setting_for((source, plan), probe, &users, recorder, &mut cover.modes);
            cover.has_open_probe |= setting.is_none();
            cover.settings.insert(probe, setting.unwrap_or_else(Setting::unfiltered));
        }
        cover
    }

    /// Works out what each loaded probe should let through, and so where each condition is tested now.
    pub(super) fn update_probes(&mut self, gpu: &dyn Gpu, instrumenter: &mut Instrumenter) {
        let (mut modes, mut users) = (Modes::new(), BTreeMap::<_, Vec<_>>::new());
        for breakpoint in &self.all {
            for (module, _) in breakpoint.bindings() {
                let probes = breakpoint.probes.get(&module).into_iter().flatten();
                probes.for_each(|(probe, site)| users.entry((module, *probe)).or_default().push((breakpoint, *site)));
            }
        }
        let with_no_probe = match instrumenter.has_agent {
            true => EvaluationMode::NextLaunch,
            false => EvaluationMode::slow(instrumenter.probe_obstacle.as_ref().unwrap_or(&Skip::NoAgent), false),
        };
        let (modules, mut ignored) = (&mut instrumenter.modules, Modes::new());
        modules.states_mut::<ProbeBlock>().for_each(|(_, block)| block.wanted.clear());
        let is_running = |module| gpu.snapshot().grids.values().any(|grid| grid.module == module);
        for ((module, probe), users) in users {
            let Some(variant) = probed(modules.variant(module)) else { continue };
            let recorder = self.recorder(variant.0, &users, variant.1.can_record);
            let setting = setting_for(
                variant,
                probe,
                &users,
                recorder,
                if is_running(module) { &mut modes } else { &mut ignored },
            );
            if let Some(block) = modules.state_mut::<ProbeBlock>(module) {
                block.wanted.insert(probe, setting.unwrap_or_else(Setting::unfiltered));
            }
        }
        for breakpoint in self.all.iter_mut().filter(|breakpoint| breakpoint.kernel_modes.is_empty()) {
            let is_bare = |(module, binding): (ModuleId, &Binding)| {
                let is_stop = |site: &BoundSite| binding.symbols.as_ref().is_some_and(|it| it.is_site_stop(site.at));
                is_running(module) && !binding.sites_in(&self.kernels).all(is_stop)
            };
            let bare = breakpoint.bindings().any(is_bare).then(|| with_no_probe.clone());
            breakpoint.mode = modes.remove(&breakpoint.id).max(bare).or(breakpoint.mode.take());
        }
    }
}
