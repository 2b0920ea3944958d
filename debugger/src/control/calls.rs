//! Acting on the program's calls to the driver, and on the agent's reports.

use cudap_agent::shared::Report;

use super::{Checks, Debugger, Error, Event};
use crate::backend::live::DriverCall;
use crate::ids::HostThreadId;
use crate::task::Task;

impl Debugger {
    /// Serves a call, and lets its thread go on.
    pub(super) fn serve_call(&mut self, thread: HostThreadId, call: DriverCall, task: &dyn Task) -> Result<(), Error> {
        let Some(inferior) = self.target.inferior() else { return Ok(()) };
        let registry = &mut inferior.image.registry;
        match call {
            DriverCall::Load(load) => {
                match inferior.instrument_load(thread, &load, &mut self.breakpoints, &mut self.instrumenter, task) {
                    Ok(variant) => variant.into_iter().for_each(|variant| self.note_rounding(&variant)),
                    Err(warning) => self.events.push_back(Event::Warning(warning)),
                }
            }
            DriverCall::Loaded(handle) => registry.end_load(thread, handle),
            DriverCall::Kernel(query) => self.serve_kernel(thread, &query, task)?,
            DriverCall::HiddenRuntime(file) => self.note_hidden_runtime(file),
            DriverCall::Freed => self.forget_memory()?,
            DriverCall::FreesLater => {
                registry.frees_later = true;
                self.forget_memory()?;
            }
            DriverCall::Waited => {
                inferior.image.waits.ended += 1;
                return self.poll_for_fault(thread, false);
            }
            DriverCall::Exiting => {
                if self.memory.checks.has(Checks::LEAK) {
                    inferior.watch_exit_frees()?;
                }
                return self.poll_for_fault(thread, true);
            }
            DriverCall::Failed(failure) => self.serve_failure(thread, &failure, task)?,
            DriverCall::Reported(report) if report.what == Report::Table => {
                if self.sync_instrumentation()? {
                    self.interrupt_gpu()?;
                }
            }
            DriverCall::Reported(report) if report.what == Report::Stalled => self.attach_for(Some(thread), task)?,
            DriverCall::Reported(report) if report.what == Report::Busy => self.consider_detaching(thread)?,
            DriverCall::Reported(report) => {
                if let Some(finding) = inferior.bad_call(thread, report)
                    && !self.stop_in_call(thread, &finding, task)?
                {
                    self.events.push_back(Event::Found(finding.into()));
                }
            }
            DriverCall::Ending => {
                if self.memory.checks.any() {
                    self.events.extend(inferior.mailed_findings().into_iter().map(|it| Event::Found(it.into())));
                    self.coverage.note_pools(inferior, &mut self.events);
                }
                let leaks = if self.memory.checks.has(Checks::LEAK) { inferior.leaks() } else { Vec::new() };
                self.events.extend(leaks.into_iter().map(|leak| Event::Found(leak.into())));
            }
            DriverCall::Faulted => {
                // This is the thread that serves a debugger.
                inferior.process.release(thread)?;
                return self.attach_for_fault(task);
            }
        }
        let inferior = self.target.alive(&self.phase);
        Ok(inferior.map_or(Ok(()), |inferior| inferior.process.release(thread))?)
    }
}
