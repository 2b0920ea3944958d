//! Where a breakpoint's condition is tested, and why.

use super::{Breakpoint, Breakpoints, Rule};
use crate::instrument::passes::conditions::ProbePlan;
use crate::instrument::{Built, Instrumenter, Skip, Source};

/// What is said of a rule that stops the GPU at each hit.
pub(super) const SLOW: &str = "Each hit is evaluated on the host, which is slow on a large grid";

/// From the best to the worst. Each reason is a clause, to follow "since".
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum EvaluationMode {
    /// The GPU applies the whole rule, with its hit count and its log message.
    Recorded,
    Gpu,
    /// The GPU tests the condition, and the debugger counts and logs.
    Stopping(String),
    /// The GPU tests some parts of an `&&`.
    Partly(String),
    /// The code that runs now only tests the condition.
    RecordedNextLaunch,
    /// The code that runs now has no probe for it, and the next launch will.
    NextLaunch,
    Slow {
        is_lasting: bool,
        why: String,
    },
}

impl EvaluationMode {
    pub fn slow(why: impl std::fmt::Display, restart_cures: bool) -> Self {
        Self::Slow { is_lasting: !restart_cures, why: why.to_string() }
    }

    /// What the user is told of a breakpoint with this rule.
    pub fn describe(&self, rule: &Rule) -> String {
        let tested = if rule.condition.is_some() { "The condition is tested on the GPU. " } else { "" };
        let done = match (&rule.hits, &rule.log) {
            (Some(_), Some(_)) => "counted and logged",
            (Some(_), None) => "counted",
            (None, _) => "logged",
        };
        match self {
            Self::Recorded => format!("{tested}Hits are {done} on the GPU."),
            Self::Gpu => tested.trim_end().into(),
            Self::Stopping(why) => format!("{tested}Each hit where it holds is {done} by the debugger, since {why}."),
            Self::Partly(why) => {
                format!("The GPU tests part of the condition, and the debugger the rest, since {why}.")
            }
            Self::RecordedNextLaunch => format!("{tested}From the kernel's next launch on, hits are {done} there too."),
            Self::NextLaunch if rule.condition.is_none() => {
                format!("{SLOW}. From the kernel's next launch on, hits are {done} on the GPU.")
            }
            Self::NextLaunch => {
                format!("{SLOW}. From the kernel's next launch on, the condition is tested on the GPU.")
            }
            Self::Slow { is_lasting, why } => {
                format!(
                    "{SLOW}, since {why}. A restart {} fix that.",
                    if *is_lasting { "alone would not" } else { "would" }
                )
            }
        }
    }
}

impl Breakpoints {
    /// The mode of a breakpoint that has a place with no probe in a kernel, for which `built` runs.
    pub(super) fn why_bare(
        &self,
        breakpoint: &Breakpoint,
        built: &Built,
        instrumenter: &Instrumenter,
    ) -> EvaluationMode {
        let lasting = |why: &str| EvaluationMode::slow(why, false);
        match built.variant.as_ref().and_then(|variant| variant.plan::<ProbePlan>()) {
            _ if !breakpoint.can_have_probe() => lasting("only a breakpoint on a line or a function can get a probe"),
            _ if let Some(why) = instrumenter.probe_obstacle.as_ref().or(built.unprobed.as_ref()) => {
                EvaluationMode::slow(why, matches!(why, Skip::NeedsWholeModule(_) | Skip::GpuBusy))
            }
            Some(plan) if plan.is_full() => lasting("its kernel has as many probes as it can"),
            _ => lasting("no probe can be put at this place"),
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
