//! Starting and ending the program, waiting for it, and reporting what it does.

use std::io;
use std::os::unix::fs::MetadataExt;

use cudap_debugger::backend::host::{Command, Exit, signal_name};
use cudap_debugger::control;
use cudap_service::batch::Visit;
use cudap_service::console::{Lifecycle, News, PromptError};
use nix::sys::signal::{Signal, killpg};
use serde_json::json;

use super::input::{Input, Prompt};
use super::repl::{Failure, Repl};
use super::script::Line;
use super::settings::Target;

impl Repl {
    /// Loads the target. A program waits for `run`, and a dump or a process shows where it is.
    pub(super) fn open(&mut self) -> io::Result<()> {
        let opened = self.begin_visit().unwrap_or_else(|| {
            self.load()?;
            if self.is_launched() { Ok(()) } else { self.start() }
        });
        self.output.progress.clear();
        self.report_queued();
        opened.map_err(io::Error::other)
    }

    /// Reaches a process through the cudap that it runs under. None for any other target.
    fn begin_visit(&mut self) -> Option<Result<(), Failure>> {
        let Target::Process(pid) = self.settings.target else { return None };
        let opened = Visit::open(pid, || self.settings.for_visit(), &self.waker, &self.output.progress)?;
        Some(opened.map_err(Into::into).map(|visit| {
            self.visit = Some(visit);
            for option in self.settings.lost_in_visit() {
                self.output.warning(&format!("`{option}` has no effect on a process that runs under another cudap."));
            }
        }))
    }

    /// Takes the terminal from a program that is stopped already, and shows where it is.
    pub(super) fn take_over(&mut self) {
        self.reclaim_terminal();
        self.session.describe_frame().iter().for_each(|frame| self.output.listing(frame));
        self.report_queued();
    }

    fn is_launched(&self) -> bool {
        matches!(self.settings.target, Target::Program(_))
    }

    fn load(&mut self) -> Result<(), Failure> {
        let config = self.settings.config(|| self.output.program_streams())?;
        self.session.load(config, &self.output.progress).map(drop).map_err(|error| self.explain(error))
    }

    fn start(&mut self) -> Result<(), Failure> {
        self.session.start().map_err(|error| self.explain(error))?;
        self.wait_for_stop();
        Ok(())
    }

    /// An attached process has a terminal of its own.
    pub(super) fn lend_terminal(&self) {
        self.is_launched().then(|| self.terminal.lend());
    }

    pub(super) fn reclaim_terminal(&self) {
        self.is_launched().then(|| self.terminal.reclaim());
    }

    pub(super) fn perform(&mut self, action: Lifecycle, line: &Line) -> Result<(), Failure> {
        match action {
            Lifecycle::Run(arguments) => self.run(arguments)?,
            Lifecycle::SetArguments(arguments) => self.set_arguments(arguments)?,
            Lifecycle::Kill => self.kill()?,
            Lifecycle::Detach => {
                let pid = self.require_process()?;
                self.session.set_detach_on_exit();
                self.output.text(&format!("Process {pid} runs on."));
                self.quit = Some(None);
            }
            Lifecycle::Quit(status) => self.quit = Some(status),
            Lifecycle::Source(path) => self.script.insert(&path, line)?,
        }
        Ok(())
    }

    fn command(&mut self) -> Result<&mut Command, Failure> {
        match &mut self.settings.target {
            Target::Program(command) => Ok(command),
            Target::Process(_) => Err(Failure::NotLaunched),
            Target::Dump(_) => Err(PromptError::from(cudap_service::Error::from(control::Error::Dump)).into()),
        }
    }

    fn set_arguments(&mut self, arguments: Vec<String>) -> Result<(), Failure> {
        self.command()?.args = arguments.into_iter().map(Into::into).collect();
        self.has_new_arguments = true;
        Ok(())
    }

    fn run(&mut self, arguments: Vec<String>) -> Result<(), Failure> {
        if arguments.is_empty() { self.command().map(drop) } else { self.set_arguments(arguments) }?;
        // A linker replaces its output, so a program that has been rebuilt since it was loaded has no link left.
        let file = self.session.inspect().pid().and_then(|pid| std::fs::metadata(format!("/proc/{pid}/exe")).ok());
        if self.has_new_arguments || !self.session.awaits_start() || file.is_none_or(|file| file.nlink() == 0) {
            self.reload()?;
        }
        self.start()
    }

    /// Loads a program that has ended again, so that the places which `line` names can be looked up in it.
    pub(super) fn prepare_for(&mut self, line: &Line) -> Result<(), Failure> {
        let has_ended = matches!(self.session.inspect().stop(), Err(control::Error::Ended));
        if has_ended && self.is_launched() && self.session.names_code(&line.text) { self.reload() } else { Ok(()) }
    }

    fn reload(&mut self) -> Result<(), Failure> {
        let config = self.settings.config(|| self.output.program_streams())?;
        self.session.prepare_restart(&config.debuggee).map_err(|error| self.explain(error))?;
        self.session.delete_expired_watchpoints().iter().for_each(|note| self.output.text(note));
        self.session.load(config, &self.output.progress).map_err(|error| self.explain(error))?;
        self.has_new_arguments = false;
        self.terminal.forget_program();
        self.report_queued();
        Ok(())
    }

    /// The id of a process that is stopped.
    fn require_process(&mut self) -> Result<i32, Failure> {
        let (target, progress) = self.target();
        target.stopped_process(progress).map_err(|error| self.explain(error))?.ok_or(Failure::NoProcess)
    }

    fn kill(&mut self) -> Result<(), Failure> {
        let pid = self.require_process()?;
        if self.is_interactive() && !self.is_launched() {
            let answer =
                self.read(Prompt::Question(format!("cudap has not started process {pid}. Kill it? (y or n) ")))?;
            if !matches!(answer, Input::Text(text) if matches!(&*text.trim().to_lowercase(), "y" | "yes")) {
                return Err(PromptError::Cancelled.into());
            }
        }
        let (target, progress) = self.target();
        target.end_program(progress);
        Ok(())
    }

    /// Serves a running program, which has the terminal, until it stops or ends, or cudap is to end.
    pub(super) fn wait_for_stop(&mut self) {
        let mut is_interrupted = false;
        let last = loop {
            if self.signals.ending().is_some() {
                break None;
            }
            if self.signals.take_interrupt() {
                is_interrupted = true;
                self.target().0.interrupt();
            }
            if let Some(pid) = self.session.inspect().pid().filter(|_| self.is_launched() && self.signals.take_resize())
            {
                let _ = killpg(pid.into(), Signal::SIGWINCH);
            }
            let waker = self.waker.clone();
            let (target, progress) = self.target();
            match target.poll_news(&waker, progress) {
                Some(news @ (News::Stopped(_) | News::Exited(..) | News::Detached)) => break Some(news),
                Some(news) => self.report(news),
                None => match target.activity() {
                    Some(activity) => progress.show(|| format!("{activity} (Ctrl-C pauses)")),
                    None => progress.clear(),
                },
            }
        };
        self.reclaim_terminal();
        is_interrupted.then(|| self.output.after_interrupt());
        last.into_iter().for_each(|news| self.report(news));
    }

    pub(super) fn report_queued(&mut self) {
        while let (target, progress) = self.target()
            && let Some(news) = target.queued_news(progress)
        {
            self.report(news);
        }
    }

    pub(super) fn report(&mut self, news: News) {
        match news {
            News::Stopped(report) => self.output.stop(&report),
            News::Text(text) => self.output.text(&text),
            News::Warning(text) => self.output.warning(&text),
            News::Exited(code, exit) => {
                self.visit = None;
                self.output.field("exitCode", || json!(code));
                match exit {
                    Some(Exit::Code(code)) => self.output.text(&format!("The program exited with status {code}.")),
                    // A warning has said so.
                    Some(Exit::Signal(number)) => self.output.field("signal", || json!(signal_name(number))),
                    None => self.output.text("The program was killed."),
                }
            }
            News::Detached => {}
        }
    }
}
