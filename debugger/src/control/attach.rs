//! Attaching to a program that is running already.

use super::inferior::Inferior;
use super::{Config, Debugger, Error, Event, Warning};
use crate::backend::host::{Process, StartMode};
use crate::ids::HostThreadId;
use crate::task::Task;

impl Debugger {
    /// Traces a running program, which stays paused until [`Debugger::start`].
    pub fn attach_to(
        &mut self,
        pid: HostThreadId,
        origin: StartMode,
        config: Config,
        task: &dyn Task,
    ) -> Result<(), Error> {
        self.configure(config)?;
        let mut inferior =
            Inferior::new(Process::attach(pid, origin)?, true, self.techniques, self.on_api_error, self.memory);
        if origin == StartMode::Attached {
            inferior.keep_clean();
            let is_wanted = self.memory.instruments_kernels() || self.memory.checks.any();
            self.events.extend(is_wanted.then_some(Event::Warning(Warning::ChecksNeedLaunch)));
            self.memory = inferior.memory;
        }
        let is_started = inferior.watch_running()?;
        if !is_started && origin == StartMode::Attached {
            let text = format!(
                "Process {pid} has not started CUDA. Its host code can be debugged now, and its kernels if it does."
            );
            self.events.push_back(Event::Note(text));
        }
        inferior.find_own_nvrtc();
        let executable = inferior.process.executable();
        self.set_inferior(inferior);
        executable.into_iter().for_each(|path| self.breakpoints.set_program(&path, task));
        self.sync_host_traps();
        self.report_breakpoints();
        Ok(())
    }
}
