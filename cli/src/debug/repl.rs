//! The loop over commands, from the first to the end of cudap.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use cudap_debugger::backend::host::{Exit, is_stopped};
use cudap_debugger::control;
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::task::NoProgress;
use cudap_debugger::text::{counted, printable};
use cudap_service::batch::{Visit, VisitError};
use cudap_service::console::{Answer, PromptError, PromptTarget, guarded};
use cudap_service::{Session, Waker};
use cudap_supervisor::Supervisor;
use nix::libc::SIGINT;
use nix::sys::signal::{Signal, kill};

use super::input::{Input, Prompt, Reader};
use super::output::{Format, Output};
use super::progress::Progress;
use super::script::{Line, Script, ScriptError};
use super::settings::{Settings, Target};
use super::signals::Signals;
use super::terminal::Terminal;

/// How long the engine thread gets to end after a signal. Then this process exits, and the kernel kills the program.
const GRACE: Duration = Duration::from_secs(4);
/// The same with an attached process, from which it has to take its breakpoints first.
const DETACH_GRACE: Duration = Duration::from_secs(90);

/// Why a command has failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Prompt(#[from] PromptError),
    #[error(transparent)]
    Visit(#[from] VisitError),
    #[error("The process has ended.")]
    ProcessEnded,
    #[error("This is a core dump, which has no process.")]
    NoProcess,
    #[error("cudap has not started this process, and cannot start it again.")]
    NotLaunched,
    #[error(transparent)]
    Script(#[from] ScriptError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(super) struct Repl {
    /// It stays empty during a visit.
    pub(super) session: Session,
    /// The connection to the cudap that the process runs under, if there is one.
    pub(super) visit: Option<Visit>,
    pub(super) settings: Settings,
    pub(super) output: Output,
    pub(super) terminal: Arc<Terminal>,
    pub(super) signals: Arc<Signals>,
    pub(super) waker: Waker,
    pub(super) script: Script,
    /// The status of `quit`, once that has been asked for.
    pub(super) quit: Option<Option<u8>>,
    /// Whether the loaded program has other arguments than the settings.
    pub(super) has_new_arguments: bool,
    /// There is none in a batch.
    reader: Option<Reader>,
    /// An attached process that a signal had stopped, and that is to be left so.
    suspended: Option<HostThreadId>,
    /// Dropping it tells the watchdog that the engine thread has done its part.
    watchdog: Sender<()>,
}

fn target<'a>(session: &'a mut Session, visit: &'a mut Option<Visit>) -> &'a mut dyn PromptTarget {
    visit.as_mut().map_or(session, |visit| visit)
}

impl Repl {
    pub(super) fn new(
        mut session: Session,
        settings: Settings,
        terminal: Arc<Terminal>,
        stdout: File,
        format: Format,
    ) -> io::Result<Self> {
        session.use_terminal_syntax();
        let (signals, waker) = (Arc::new(Signals::default()), Waker::new()?);
        let process = if let Target::Process(pid) = settings.target { Some(pid) } else { None };
        let ((watchdog, has_left), own) = (mpsc::channel(), terminal.clone());
        signals.listen(waker.clone(), move || {
            let grace = if process.is_some() { DETACH_GRACE } else { GRACE };
            if has_left.recv_timeout(grace) == Err(RecvTimeoutError::Timeout) {
                own.restore();
                cudap_supervisor::exit_by_signal(nix::libc::SIGKILL);
            }
        })?;
        let output = Output::new(stdout, format, signals.clone(), Progress::new(signals.clone(), terminal.clone()));
        let suspended = process.filter(|pid| is_stopped(*pid));
        let (script, quit, has_new_arguments, reader) = Default::default();
        Ok(Self {
            session,
            visit: None,
            settings,
            output,
            terminal,
            signals,
            waker,
            script,
            quit,
            has_new_arguments,
            reader,
            suspended,
            watchdog,
        })
    }

    /// What takes the commands, and the progress line for its work.
    pub(super) fn target(&mut self) -> (&mut dyn PromptTarget, &Progress) {
        (target(&mut self.session, &mut self.visit), &self.output.progress)
    }

    /// Why the other cudap has ended the visit, if it has.
    fn dismissal(&self) -> Option<&VisitError> {
        self.visit.as_ref()?.dismissal()
    }

    /// Runs the commands of `script`, and then, unless it is a batch, those of standard input. `usual` is the exit
    /// if nothing calls for another.
    pub(super) fn serve(&mut self, script: Script, is_batch: bool, usual: Exit) -> io::Result<Exit> {
        self.script = script;
        if !is_batch {
            self.reader = Some(Reader::start(self.waker.clone(), self.terminal.clone(), self.signals.clone())?);
        }
        let (mut has_failed, mut repetition) = (false, None);
        while self.quit.is_none() && self.signals.ending().is_none() && self.dismissal().is_none() {
            if self.signals.take_interrupt() && self.script.abandon() > 0 && is_batch {
                return Ok(Exit::Signal(SIGINT));
            }
            let Some(line) = self.script.next() else {
                match self.read(Prompt::Command)? {
                    Input::Text(text) if text.trim().is_empty() => self.script.add(repetition.as_deref().unwrap_or("")),
                    Input::Text(text) => {
                        let is_interactive = self.is_interactive();
                        let (target, progress) = self.target();
                        repetition = is_interactive.then(|| target.repeated(&text, progress)).flatten();
                        self.script.add(&text)
                    }
                    Input::Interrupt => {}
                    _ => break,
                }
                continue;
            };
            if self.execute(&line) {
                continue;
            }
            has_failed = true;
            match self.script.abandon() {
                _ if is_batch => break,
                0 => {}
                left => self.output.warning(&format!("Not run: {} after it.", counted(left, "command"))),
            }
        }
        let status = self.quit.flatten().or((has_failed && !self.is_interactive()).then_some(1));
        Ok(status.map_or(usual, |status| Exit::Code(status.into())))
    }

    /// Whether a user types the commands.
    pub(super) fn is_interactive(&self) -> bool {
        self.reader.is_some() && io::stdin().is_terminal()
    }

    /// Waits for a line, Ctrl-C or the end of the input. What the program does meanwhile is reported after it.
    pub(super) fn read(&mut self, prompt: Prompt) -> io::Result<Input> {
        let Some(reader) = &self.reader else { return Ok(Input::End) };
        reader.ask(prompt);
        let mut news = Vec::new();
        let input = loop {
            let is_over = self.signals.ending().is_some() || self.dismissal().is_some();
            let target = target(&mut self.session, &mut self.visit);
            match reader.take() {
                _ if is_over => break Input::End,
                Some(Input::Complete(typed, answer)) => {
                    let (start, found) = target.completions(&typed, &NoProgress);
                    let _ = answer.send((start, found.iter().map(|text| printable(text)).collect()));
                }
                Some(Input::Failed(error)) => return Err(io::Error::other(format!("Cannot read a command: {error}."))),
                Some(input) => break input,
                None if self.signals.take_resize() => reader.refresh(),
                None => news.extend(target.poll_news(&self.waker, &NoProgress)),
            }
        };
        self.signals.take_interrupt();
        news.into_iter().for_each(|news| self.report(news));
        Ok(input)
    }

    /// Runs a command to its end, and says whether it has succeeded.
    fn execute(&mut self, line: &Line) -> bool {
        self.output.begin_command();
        let outcome = guarded(|| self.run_command(line));
        self.report_queued();
        self.output.end_command(line, outcome.as_ref().err().map(ToString::to_string).as_deref());
        outcome.is_ok()
    }

    fn run_command(&mut self, line: &Line) -> Result<(), Failure> {
        self.prepare_for(line)?;
        // The program may be running by the time that the command has answered.
        self.lend_terminal();
        let (target, progress) = self.target();
        let answer = target.command(&line.text, progress);
        if !matches!(answer, Ok(Answer::Resumed(_))) {
            self.reclaim_terminal();
        }
        match answer.map_err(|error| self.explain(error))? {
            Answer::Shown(text, listing) => {
                self.output.text(&text);
                listing.iter().for_each(|listing| self.output.listing(listing));
            }
            Answer::Resumed(text) => {
                self.output.text(&text);
                self.wait_for_stop();
            }
            Answer::Lifecycle(action) => self.perform(action, line)?,
        }
        Ok(())
    }

    /// `error` in the terms of this front end.
    pub(super) fn explain(&self, error: impl Into<PromptError>) -> Failure {
        match (error.into(), &self.settings.target) {
            (PromptError::NotRunning, Target::Process(_)) => Failure::ProcessEnded,
            (error, _) => error.into(),
        }
    }

    /// Kills a launched program or detaches, restores the terminal, and says how cudap is to exit.
    pub(super) fn leave(mut self, exit: io::Result<Exit>) -> io::Result<Exit> {
        // A shell is back at once after a kill, and a detach from a GPU takes a while.
        self.terminal.restore();
        let exit = self.dismissal().cloned().map_or(exit, |why| Err(io::Error::other(why)));
        self.visit.take().into_iter().for_each(Visit::close);
        self.session.detach_or_kill();
        while let Some(event) = self.session.next_event() {
            if let control::Event::Warning(warning) = event {
                self.output.warning(&warning.to_string());
            }
        }
        let _ = self
            .suspended
            .filter(|_| self.session.inspect().is_attached())
            .map(|pid| kill(pid.into(), Signal::SIGSTOP));
        drop(self.watchdog);
        let exit = match (self.output.failure.take(), self.signals.ending()) {
            (Some(error), _) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(io::Error::other(format!("Cannot write to standard output: {error}.")))
            }
            (_, Some(signal)) => Ok(Exit::Signal(signal)),
            _ => exit,
        };
        if self.session.is_needed() {
            drop(self.output);
            let status = exit.as_ref().map_or(2, |exit| exit.code() as u8);
            let _ = Supervisor::get().map(|supervisor| supervisor.release(status));
            // The editor's next read is of the empty file that is standard input now.
            self.reader.iter().for_each(Reader::refresh);
            self.session.close();
        }
        exit
    }
}
