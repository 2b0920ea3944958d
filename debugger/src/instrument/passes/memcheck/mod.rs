//! The memory checker's part in kernels: accesses that are out of bounds, or to freed memory.
//!
//! The access checks trap before any access that they cannot tell to be right. This pass then allows its memory, or
//! reports it and silences its site. It does the same with what the [other checks](super::checks) report there.

mod config;
mod judge;

use std::collections::{HashMap, HashSet};

use cudap_checks::Violation;

pub use config::MemcheckConfig;

use super::access_checks::{self, AccessRecord, CheckBlock, Request};
use crate::backend::live::LiveGpu;
use crate::backend::{Code, Gpu, GpuError};
use crate::diagnose::{self, AccessVerdict, Explanation, Finding, FindingKind, MemoryViolation};
use crate::ids::{GridId, LaneMask, ModuleId};
use crate::instrument::loaded::LoadedModules;
use crate::instrument::manifest::{Site, SiteKind};
use crate::instrument::output::Output;
use crate::instrument::pass::{Limitation, Pass, Reporter, Trap, TrapVerdict, Unit};
use crate::symbols::Symbols;

/// A site in a function with many callers is silenced launch by launch, until so many have shown nothing new.
const MAX_REPEATS: usize = 16;

/// The pass.
#[derive(Default)]
pub struct Memcheck {
    pub(crate) config: MemcheckConfig,
    /// For each site of each module: the launches in which it has shown nothing new.
    repeats: HashMap<(ModuleId, u32), HashSet<GridId>>,
    /// The sites that have been silenced in the present stop, each with its launch.
    silenced: HashSet<(ModuleId, u32, GridId)>,
}

/// What a lane has trapped for.
enum Wrong {
    Access(MemoryViolation),
    /// Another check has reported it.
    Reported(Violation),
}

impl Wrong {
    /// A site of another check's has only one kind.
    fn kind(&self) -> Option<FindingKind> {
        if let Self::Access(violation) = self { Some(violation.kind()) } else { None }
    }
}

impl Memcheck {
    /// Judges each lane of one warp, so that it can go on. Gives the finding of the first wrong access, if that is new.
    fn judge_warp(
        &mut self,
        gpu: &LiveGpu,
        Trap { warp, code, .. }: &Trap,
        modules: &mut LoadedModules,
        reporter: &mut dyn Reporter,
    ) -> Result<Option<Finding>, GpuError> {
        let (module, kernel) = (code.module.id, (gpu as &dyn Gpu).kernel(warp.id.device, warp.grid));
        let kernel = kernel.as_ref().and_then(Code::function).map_or("", |kernel| &kernel.name);
        let is_selected = reporter.is_selected(kernel);
        let Some(block) = modules.state_mut::<CheckBlock>(module) else { return Ok(None) };
        let mut wrong = Vec::new();
        for thread in warp.active.iter().map(|lane| gpu.snapshot().thread(warp, lane)) {
            let access = AccessRecord::read(gpu, thread.lane, code, &block.plan)?;
            if self.silenced.contains(&(module, access.site, warp.grid)) {
                break;
            }
            if let Some(violation) = access.violation.clone() {
                wrong.push((thread, Wrong::Reported(violation), access));
                continue;
            }
            if block.allows(&access) {
                continue;
            }
            let verdict = judge::judge(gpu, &thread, &access);
            tracing::debug!("{thread} asks about {:#x}: {verdict:x?}", access.address);
            match verdict {
                AccessVerdict::Known(range) => block.allow(range),
                AccessVerdict::Unknown(range) => {
                    if is_selected {
                        reporter.note(Limitation::UnknownMemory(kernel));
                    }
                    block.allow(range);
                }
                AccessVerdict::Wrong(target) => {
                    let bytes = access.address..access.address.wrapping_add(access.size.into());
                    let violation = MemoryViolation { direction: access.direction, bytes, target };
                    wrong.push((thread, Wrong::Access(violation), access));
                }
            }
        }
        let Some((thread, violation, access)) = wrong.first() else { return Ok(None) };
        let alike = wrong.iter().filter(|(_, other, own)| (own.site, other.kind()) == (access.site, violation.kind()));
        let lanes: LaneMask = alike.map(|(thread, ..)| thread.lane.lane).collect();
        let (is_reported, finding) = match violation {
            Wrong::Access(violation) if is_selected && self.config.covers(violation) => {
                (true, Some(violation.in_kernel(gpu, *thread, lanes)))
            }
            Wrong::Reported(violation) if is_selected => match diagnose::explain(gpu, *thread, lanes, violation) {
                Explanation::Finding(finding) => (true, Some(*finding)),
                Explanation::Warning(sentence) => {
                    reporter.note(Limitation::Warning(sentence));
                    (false, None)
                }
                Explanation::Nothing => (false, None),
            },
            _ => (false, None),
        };
        let finding = finding.filter(|it| reporter.is_new(it));
        let repeats = self.repeats.entry((module, access.site)).or_default();
        repeats.extend((is_selected && finding.is_none()).then_some(warp.grid));
        // The replays of a graph all count as one launch.
        block.silence(gpu, access, is_reported && access.is_one_place || repeats.len() >= MAX_REPEATS)?;
        if is_reported && !access.is_one_place {
            reporter.note(Limitation::SharedSite);
        }
        self.silenced.insert((module, access.site, warp.grid));
        Ok(finding)
    }
}

impl Pass for Memcheck {
    fn is_check(&self) -> bool {
        self.config.any()
    }

    fn rewrite(&self, _: &Unit, out: &mut Output) {
        if self.config.any() {
            Request::make(out, |request| request.bounds = self.config.bounds());
        }
    }

    fn sites(&self, symbols: &Symbols) -> Vec<Site> {
        let traps = symbols.injected_routine_code().filter(|at| symbols.is_injected_trap(*at));
        traps.map(|at| Site { at, kind: SiteKind::Trap, number: 0 }).collect()
    }

    fn on_exec(&mut self) {
        self.repeats.clear();
    }

    fn on_traps(
        &mut self,
        gpu: &LiveGpu,
        traps: &[&Trap],
        modules: &mut LoadedModules,
        reporter: &mut dyn Reporter,
    ) -> Result<TrapVerdict, GpuError> {
        self.silenced.clear();
        let first = traps.iter().find_map(|trap| self.judge_warp(gpu, trap, modules, reporter).transpose());
        let finding = first.transpose()?;
        access_checks::flush(gpu, modules)?;
        Ok(finding.map_or(TrapVerdict::Resume, |finding| TrapVerdict::Found(finding.into())))
    }
}
