//! Where a breakpoint's condition is tested, and why.

use std::rc::Rc;

use super::resolve::{Binding, BoundSite};
use super::{Breakpoint, Breakpoints, Request, TrackedImage};
use crate::ids::ModuleId;
use crate::instrument::passes::conditions::ProbePlan;
use crate::instrument::{Instrumenter, Skip, Source};

/// What is said of a rule that stops the GPU at each hit.
pub(super) const SLOW: &str = "Each hit is evaluated on the host, which is slow on a large grid";

/// From the best to the worst. Each reason is a clause, to follow "since".
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum EvaluationMode {
    Gpu,
    /// The GPU tests some parts of an `&&`.
    Partly(String),
    Slow {
        is_lasting: bool,
        why: String,
    },
}

impl EvaluationMode {
    pub fn slow(why: impl std::fmt::Display, restart_cures: bool) -> Self {
        Self::Slow { is_lasting: !restart_cures, why: why.to_string() }
    }
}

impl std::fmt::Display for EvaluationMode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Gpu => f.write_str("The condition is tested on the GPU."),
            Self::Partly(why) => {
                write!(f, "The GPU tests part of the condition, and the debugger the rest, since {why}.")
            }
            Self::Slow { is_lasting, why } => {
                write!(
                    f,
                    "{SLOW}, since {why}. A restart {} fix that.",
                    if *is_lasting { "alone would not" } else { "would" }
                )
            }
        }
    }
}

impl Breakpoints {
    /// The mode at a site that is not a probe's stop.
    pub(super) fn why_no_probe(
        &self,
        breakpoint: &Breakpoint,
        (module, binding, site): (ModuleId, &Binding, &BoundSite),
        instrumenter: &Instrumenter,
    ) -> EvaluationMode {
        let function = binding.symbols.as_ref().and_then(|symbols| symbols.cubin().function_at(site.at));
        let has_function = |tracked: &&Rc<TrackedImage>| {
            let content = self.only_gpu().and_then(|gpu| tracked.image.content(gpu));
            content.zip(function).is_some_and(|(content, own)| content.has_function(&own.name))
        };
        let lasting = |why: &str| EvaluationMode::slow(why, false);
        let skipped = |why: &Skip| EvaluationMode::slow(why, false);
        let plan = instrumenter.modules.variant(module).and_then(|variant| variant.plan::<ProbePlan>());
        match self.probeable.iter().find(has_function) {
            _ if let Some(why) = &instrumenter.probe_obstacle => skipped(why),
            _ if matches!(breakpoint.request, Request::Instruction(_)) => {
                lasting("only a breakpoint on a line or a function can get a probe")
            }
            _ if self.only_gpu().is_none() => skipped(&Skip::MixedGpus),
            None => skipped(&Skip::NoPtxWithLines),
            Some(tracked) if let Some(why) = &*tracked.skip.borrow() => skipped(why),
            Some(_) if let Some(why) = instrumenter.ptxas_obstacle() => skipped(&why),
            Some(tracked) if tracked.conditional.borrow().contains(&breakpoint.id) => lasting(match plan {
                Some(plan) if plan.is_full() => "its module has as many probes as it can",
                _ => "no probe can be put at this place",
            }),
            Some(_) => EvaluationMode::slow("its module was loaded without a probe here", true),
        }
    }

    /// The mode that can be told before a breakpoint's code has loaded.
    pub(super) fn expected_mode(&self, breakpoint: &Breakpoint, instrumenter: &Instrumenter) -> Option<EvaluationMode> {
        let resolutions = breakpoint.in_program.iter().flat_map(|in_program| &in_program.resolutions);
        let mut builds = resolutions.filter(|(resolution, _)| resolution.binding().is_some()).map(|(_, builds)| builds);
        let lacks_ptx = builds.any(|builds| {
            let gpu = self.only_gpu().or(builds.iter().map(|build| build.arch).max());
            gpu.is_some_and(|gpu| Source::candidates(builds, gpu).next().is_none())
        });
        instrumenter
            .probe_obstacle
            .as_ref()
            .or(lacks_ptx.then_some(&Skip::NoPtxWithLines))
            .map(|why| EvaluationMode::slow(why, false))
    }
}
