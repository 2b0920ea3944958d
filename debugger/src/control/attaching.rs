//! Taking up a program that is running already, and leaving it running.

use super::program::Program;
use super::{Debugger, Error, Event, Phase, Target};
use crate::breakpoints::SourceMap;
use crate::ids::HostThreadId;
use crate::target::host::{Origin, Process};
use crate::target::live::detach;
use crate::task::Task;

/// How the warning starts when the driver did not let go.
pub const UNCLEAN_WARNING: &str = "The GPU was not left cleanly, and the program may hang.";

impl Debugger {
    /// Traces a running program, and holds it until [`Debugger::start`].
    pub fn attach_to(
        &mut self,
        pid: HostThreadId,
        origin: Origin,
        sources: SourceMap,
        task: &dyn Task,
    ) -> Result<(), Error> {
        self.prepare(sources)?;
        let mut program =
            Program::new(Process::attach(pid, origin)?, true, self.techniques, self.on_api_error, self.memory);
        let is_started = program.take_up()?;
        if origin == Origin::Attached {
            // Nothing of cudap's may stay in a program that will outlive it.
            program.keep_clean();
            self.breakpoints.probing.obstacle =
                Some("cudap has attached to the program, and loads no code into it".into());
            let is_wanted = self.memory.coverage().is_some() || self.memory.checks.any();
            let text =
                "`memcheck` and `dataBreakpoints` need a program that cudap has launched, and have no effect here.";
            self.events.extend(is_wanted.then(|| Event::Warning(text.into())));
            self.memory = program.memory;
        }
        if !is_started && origin == Origin::Attached {
            let text = format!(
                "Process {pid} has not started CUDA. Its host code can be debugged now, and its kernels if it does."
            );
            self.events.push_back(Event::Note(text));
        }
        program.find_own_nvrtc();
        let executable = program.process.executable();
        self.adopt(program);
        executable.into_iter().for_each(|path| self.breakpoints.set_program(&path, task));
        self.trap_host()?;
        self.report_breakpoints();
        Ok(())
    }

    /// Whether the program was running before cudap came, and is to go on after it.
    pub fn is_guest(&self) -> bool {
        matches!(&self.target, Target::Program(program) if program.process.origin() == Origin::Attached)
    }

    /// Leaves a program that was attached to running as before, and ends any other.
    pub fn leave(&mut self) {
        if !self.is_guest() {
            return self.kill();
        }
        if let Ok(Some(fault)) = self.standing_fault() {
            let text = format!(
                "The program is left at a fault ({}) that the driver may not tell it of. Its results cannot be trusted.",
                fault.cause.kind()
            );
            self.events.push_back(Event::Warning(text));
        }
        let Some(program) = self.target.program().filter(|_| !matches!(self.phase, Phase::Ended)) else { return };
        program.process.free();
        if let Some(Err(error)) =
            program.gpu.take().map(|gpu| program.process.without_following(|process| detach(*gpu, process)))
            && !program.process.is_dying()
        {
            self.events.push_back(Event::Warning(format!("{UNCLEAN_WARNING} {error}")));
        }
        program.process.detach();
        let last = program.process.exit().map_or(Event::Detached, |exit| Event::Exited(exit.code()));
        self.close_log();
        self.change_phase(Phase::Ended);
        self.events.push_back(last);
    }
}
