//! Answering the agent about each kernel that is about to run, and taking it through the load of a variant.

use std::rc::Rc;

use cudap_agent::shared::Protection;

use super::inferior::PendingVariant;
use super::{Caveat, Checks, Debugger, Error, Event, Warning};
use crate::backend::live::{KernelQuery, KernelStage};
use crate::breakpoints::{DebuggerNeed, Launch, LaunchPlan};
use crate::ids::HostThreadId;
use crate::instrument::passes::access_checks::CheckPlan;
use crate::instrument::passes::conditions::{ProbePlan, RingAddresses};
use crate::instrument::{FirstState, Skip, Variant};
use crate::task::Task;

/// `CUDA_ERROR_NOT_READY`.
const NOT_READY: u32 = 600;

impl Debugger {
    pub(super) fn note_rounding(&mut self, variant: &Variant) {
        let caveat = variant.may_round_differently.then(|| self.coverage.add_caveat(Caveat::Rounding)).flatten();
        self.events.extend(caveat.map(|caveat| Event::Note(caveat.to_string())));
    }

    /// Serves one question of the agent's.
    pub(super) fn serve_kernel(
        &mut self,
        thread: HostThreadId,
        query: &KernelQuery,
        task: &dyn Task,
    ) -> Result<(), Error> {
        tracing::debug!("{:?} for {:.100} in {} of {:x?}", query.stage, query.name, query.module, query.owner);
        let obstacle = match query.stage {
            KernelStage::Choose => (!query.is_replaceable).then_some(Skip::Irreplaceable),
            KernelStage::Refused(NOT_READY) => Some(Skip::GpuBusy),
            KernelStage::Refused(status) => Some(Skip::Refused(status)),
            KernelStage::Bind => match self.bind_variant(thread, query) {
                Ok(()) => return Ok(()),
                Err(why) => Some(why),
            },
            KernelStage::Loaded => return self.start_variant(thread, query, task),
            // The debugger may have attached since the agent was told what to write.
            KernelStage::Written if self.target.live().is_some() => {
                self.instrumenter.forget_written();
                return self.update_gpu_sites();
            }
            KernelStage::Written => return Ok(()),
        };
        self.plan_kernel(thread, query, obstacle, task)
    }

    /// Decides how a kernel runs, tells the agent and the user, and attaches if that needs the debugger.
    fn plan_kernel(
        &mut self,
        thread: HostThreadId,
        query: &KernelQuery,
        obstacle: Option<Skip>,
        task: &dyn Task,
    ) -> Result<(), Error> {
        let is_wanted = self.instrumenter.has_checks() || self.breakpoints.ids().next().is_some();
        // Only the Debugger API has the code whose load cudap has not seen.
        if is_wanted && self.target.inferior().is_some_and(|it| !it.image.registry.has_code(query.owner)) {
            self.attach_for(Some(thread), task)?;
        }
        let Some(inferior) = self.target.inferior() else { return Ok(()) };
        let image = inferior.image.registry.add_kernel(query, inferior.image.link.gpu().filter(|_| is_wanted));
        inferior.configure(&mut self.instrumenter);
        let launch = Launch { image: image.as_deref(), module: query.module, name: &query.name };
        let LaunchPlan { built, settings, need, warning, no_values } =
            self.breakpoints.plan_launch(launch, obstacle, &mut self.instrumenter, task);
        if let Some(variant) = built.variant.as_ref().filter(|variant| variant.kernel.is_some()) {
            let told = inferior.prepare_for(thread, variant).and_then(|()| {
                query.ask_for(&mut inferior.process, variant.imports())?;
                Ok(query.choose(&inferior.process, self.instrumenter.number_of(variant))?)
            });
            if let Err(why) = told {
                return self.plan_kernel(thread, query, Some(why), task);
            }
            let pending = PendingVariant { variant: Rc::clone(variant), settings, imports: Vec::new() };
            inferior.image.registry.pending.insert(thread, pending);
        }
        let is_checked = self.memory.checks.has_kernels() && self.breakpoints.is_for_kernel(&query.name);
        let protection = match built.variant.as_ref().and_then(|variant| variant.plan::<CheckPlan>()) {
            Some(_) => Protection::Table,
            None if is_checked && self.memory.checks.has(Checks::GLOBAL) => Protection::Canaries,
            None if is_checked && self.memory.checks.has(Checks::NUMBERS) => Protection::Outputs,
            None => Protection::None,
        };
        query.protect(&inferior.process, protection)?;
        if is_checked {
            self.coverage.note_pools(inferior, &mut self.events);
            self.coverage.note_kernel(query, &built, protection, &mut self.events);
        }
        built.unchecked.into_iter().for_each(|why| self.instrumenter.note_unchecked(&query.name, why));
        built.variant.iter().for_each(|variant| self.note_rounding(variant));
        self.events.extend(warning.map(Warning::NotInstrumented).map(Event::Warning));
        self.events.extend(no_values.map(Warning::NoTritonValues).map(Event::Warning));
        self.report_breakpoints();
        self.attach_policy.is_needed |= need == DebuggerNeed::Always;
        let is_stale = self.attach_policy.has_stale_ranges && built.variant.is_some();
        // After an attach, no launch starts until the kernels that ran then have ended. This one may wait for that other.
        let is_last_chance = query.is_concurrent && self.breakpoints.may_hit_beside(image.as_deref(), &query.name);
        if need == DebuggerNeed::OnRequest && !is_stale && !is_last_chance {
            Ok(())
        } else {
            self.attach_for(Some(thread), task)
        }
    }

    /// Gives the agent the cubin of a variant, with the addresses of the variables that it shares.
    fn bind_variant(&mut self, thread: HostThreadId, query: &KernelQuery) -> Result<(), Skip> {
        let Some(inferior) = self.target.inferior() else { return Ok(()) };
        let Some(pending) = inferior.image.registry.pending.get_mut(&thread) else { return Ok(()) };
        pending.imports.clone_from(&query.ranges);
        let cubin = pending.variant.bind(&query.ranges.iter().map(|range| range.start).collect::<Vec<_>>())?;
        query.ask_for(&mut inferior.process, &pending.variant.own_variables())?;
        if pending.variant.plan::<ProbePlan>().is_some_and(ProbePlan::records) {
            let ring = self.breakpoints.spare_ring(query.context).map_err(|error| Skip::NoRing(error.kind()))?;
            query.offer_ring(&inferior.process, ring)?;
        }
        Ok(query.give_cubin(&mut inferior.process, &cubin)?)
    }

    /// For a variant that has been loaded: has the agent write its control blocks, or attaches to do that.
    fn start_variant(&mut self, thread: HostThreadId, query: &KernelQuery, task: &dyn Task) -> Result<(), Error> {
        let Some(inferior) = self.target.inferior() else { return Ok(()) };
        let (image, process) = (&mut inferior.image, &mut inferior.process);
        let Some(PendingVariant { variant, settings, imports }) = image.registry.pending.remove(&thread) else {
            return Ok(());
        };
        let shared = variant.imports().iter().cloned().zip(imports);
        let all = variant.own_variables().into_iter().zip(query.ranges.iter().cloned()).chain(shared);
        let all: Vec<_> = all.filter(|(_, range)| range.start != 0).collect();
        let context = image.agent.as_ref().and_then(|agent| agent.records.context(query.context)).unwrap_or_default();
        let (module, [file, ring, counters]) = query.loaded;
        self.breakpoints.use_ring(file);
        let ring = context.mailbox.and_then(|mailbox| RingAddresses { ring, counters, mailbox, module }.write(&all));
        let is_detached = image.link.is_deferred() && image.agent.as_ref().is_some_and(|agent| agent.has_mailbox());
        let first = FirstState { settings, context };
        let writes = is_detached.then(|| self.instrumenter.start_detached(&variant, all, &first)).flatten();
        let needs_debugger = writes.is_none();
        query.give_writes(process, &Vec::from_iter(writes.into_iter().flatten().chain(ring)))?;
        if needs_debugger { self.attach_for(Some(thread), task) } else { Ok(()) }
    }
}
