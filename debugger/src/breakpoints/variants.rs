//! Deciding which modules are worth compiling again for their breakpoints.

use std::rc::Rc;

use super::resolve;
use super::{Breakpoint, Breakpoints, Request, TrackedImage};
use crate::image::fatbin::{Entry, EntryKind};
use crate::instrument::{Instrumenter, PassConfig, Skip, Source, Variant};
use crate::task::Task;

/// With no condition to show for it, only a module with up to this much PTX is compiled again: about two seconds.
const MAX_WITHOUT_CONDITION: u64 = 2 << 20;
/// How many modules are compiled while CUDA starts.
const MAX_AHEAD: usize = 4;
/// How many modules are remembered, to tell why a breakpoint has no probe.
const MAX_REMEMBERED: usize = 256;

/// A module that has a conditional breakpoint could not be given probes.
#[derive(Debug, thiserror::Error)]
#[error("The module with {request} loads unchanged, and the debugger tests its conditions, since {why}.")]
pub struct NotInstrumented {
    request: Box<Request>,
    /// The reason.
    pub why: Skip,
}

impl Breakpoints {
    /// Whether code that loads now may be instrumented.
    pub(crate) fn may_want_ptx(&self, instrumenter: &Instrumenter) -> bool {
        instrumenter.has_checks() || instrumenter.probe_obstacle.is_none() && !self.all.is_empty()
    }

    /// The code to load in the place of `module`, if it should have checks, or a breakpoint a probe. After an error the
    /// module loads as it is.
    pub fn variant_for(
        &mut self,
        module: &Rc<TrackedImage>,
        instrumenter: &mut Instrumenter,
        task: &dyn Task,
    ) -> Result<Option<Rc<Variant>>, NotInstrumented> {
        let (image, gpu) = (&module.image, self.only_gpu());
        let ptx_size = |gpu| Source::candidates(&image.forms, gpu).map(Entry::size).max();
        let probeable = gpu.filter(|_| instrumenter.probe_obstacle.is_none()).and_then(|it| Some((it, ptx_size(it)?)));
        if probeable.is_some() {
            self.probeable.push_front(module.clone());
            self.probeable.truncate(MAX_REMEMBERED);
        }
        let binds = |Breakpoint { request, .. }: &&Breakpoint| {
            let content = || probeable.and_then(|(gpu, _)| image.content(gpu));
            matches!(request, Request::Line { .. } | Request::Function(_))
                && content().is_some_and(|it| resolve::in_content(request, it, &self.sources).binding().is_some())
        };
        let bound: Vec<_> = self.all.iter().filter(binds).collect();
        let conditional: Vec<_> = bound.iter().filter(|breakpoint| breakpoint.rule.condition.is_some()).collect();
        module.conditional.replace(conditional.iter().map(|breakpoint| breakpoint.id).collect());

        let config = PassConfig {
            kernels: &|name| self.kernels.has(name),
            probes: &|source| self.probe_requests(source, &bound),
            only: None,
        };
        if let Some(variant) = instrumenter.build_with_checks(image, gpu, &config, task) {
            return Ok(Some(variant));
        }
        let is_worth = |size| !conditional.is_empty() || !bound.is_empty() && size <= MAX_WITHOUT_CONDITION;
        let Some((gpu, _)) = probeable.filter(|(_, size)| is_worth(*size)) else { return Ok(None) };
        instrumenter.build_without_checks(image, gpu, &config, task).or_else(|why| {
            tracing::debug!("no probes, since {why}");
            module.skip.replace(Some(why.clone()));
            conditional.first().map_or(Ok(None), |it| Err(NotInstrumented { request: it.request.clone().into(), why }))
        })
    }

    /// The variant of one kernel of `source`, or with none of the whole module, for all breakpoints and checks.
    pub fn variant_of(
        &self,
        source: &std::sync::Arc<Source>,
        only: Option<&str>,
        instrumenter: &Instrumenter,
    ) -> Result<Option<Variant>, Skip> {
        let all: Vec<_> = self.all.iter().collect();
        let config = PassConfig { kernels: &|_| true, probes: &|source| self.probe_requests(source, &all), only };
        instrumenter.build_from(source, &config)
    }

    /// Starts to compile the probes of the program's own modules, which then takes place while CUDA starts. The GPU is
    /// not known yet, so this is for those that were built for just one.
    pub(crate) fn build_ahead(&self, instrumenter: &Instrumenter) {
        if instrumenter.probe_obstacle.is_some() || self.obstacle.is_some() || instrumenter.has_checks() {
            return;
        }
        let mut units: Vec<(&[Entry], Vec<&Breakpoint>)> = Vec::new();
        for breakpoint in &self.all {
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
            if let (Some(gpu), None) = (cubins.next(), cubins.next())
                && Source::candidates(forms, gpu).any(|ptx| ptx.size() <= MAX_WITHOUT_CONDITION)
            {
                let config = PassConfig {
                    kernels: &|name| self.kernels.has(name),
                    probes: &|source| self.probe_requests(source, bound),
                    only: None,
                };
                instrumenter.build_ahead(forms, gpu, &config);
            }
        }
    }
}
