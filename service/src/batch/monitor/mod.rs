//! Monitoring a program to its end, for triage or for the memory checker.

mod answer;
mod attended;
mod conclusion;
mod hang_check;
mod snapshot;
mod stall;
mod visitor;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use cudap_debugger::backend::host::{self, Command, StartMode, Streams, signal_name};
use cudap_debugger::control::{self, Checks, Child, Event, MemorySettings, Reason, Stop, Techniques, Warning};
use cudap_debugger::diagnose::Finding;
use cudap_debugger::ids::HostThreadId;
use cudap_debugger::symbols::KernelFilter;
use cudap_debugger::task::NoProgress;
use cudap_debugger::text::file_name;
use cudap_supervisor::Supervisor;
use nix::libc::{SIGINT, SIGTERM};
use nix::sys::signal::{Signal, kill};

use super::inputs::{HangCheck, Input, InputQueue};
use super::query::{self, Question};
use super::results::{Occurrence, Results};
use super::workers::{Stage, Workers};
use super::{Reporter, VisitError};
use crate::report::ObservationRecord;
use crate::session::DUMP_LIMIT;
use crate::{Config, Debuggee, Session};
pub(super) use snapshot::{host_snapshot, process_record};
use stall::StallWatch;
use visitor::Visitor;

/// How long a program may run on after its failure before [`Reporter::still_running`] is called.
const STILL_RUNNING: Duration = Duration::from_secs(1);

/// Where to save a core dump.
pub struct SaveDump {
    /// The file.
    pub path: PathBuf,
    /// Whether global memory goes in.
    pub with_memory: bool,
}

/// What to run, and how.
#[derive(Default)]
pub(super) struct Job<'a> {
    /// The program and its arguments.
    pub(super) program: &'a [OsString],
    /// The process to attach to instead.
    pub(super) process: Option<(HostThreadId, StartMode)>,
    pub(super) timeout: Option<Duration>,
    /// How long work may make no progress.
    pub(super) stall: Option<Duration>,
    /// Whether a process that is attached to is left at once, even if it seems to wait for other ranks.
    pub(super) looks_once: bool,
    /// It is taken at the first fault or hang.
    pub(super) save: Option<SaveDump>,
    pub(super) late_attach: bool,
    pub(super) checks: Checks,
    pub(super) kernels: KernelFilter,
}

struct Monitor<'a> {
    job: Job<'a>,
    is_suppressed: &'a mut dyn FnMut(&Finding) -> bool,
    reporter: &'a mut dyn Reporter,
    inputs: &'a InputQueue,
    session: Session,
    results: Results,
    workers: Workers,
    warnings: Vec<Warning>,
    began: Instant,
    /// The hang check that is under way.
    hang_check: Option<HangCheck>,
    /// When the last one ended.
    checked_at: Option<Instant>,
    stall: Option<StallWatch>,
    /// What the host was doing before the GPU was checked.
    early: Option<ObservationRecord>,
    /// Who has a prompt on the program.
    visitor: Option<Visitor>,
    state: ProgramState,
}

#[derive(Default)]
struct ProgramState {
    has_faulted: bool,
    /// Whether the signal that will end it has been seen.
    has_crashed: bool,
    /// Whether cudap has killed it or detached on purpose.
    is_abandoned: bool,
    /// Whether it runs with no debugger.
    is_detached: bool,
    /// Whether it is left stopped for a user.
    is_held: bool,
    /// Whether it has been said that its kernels take longer than the time of `--stall`.
    was_slow: bool,
    /// Whether there is nothing more to wait for.
    is_over: bool,
}

/// Gives the results, and the session, which a program that has been left running may still need.
pub(super) fn run<'a>(
    job: Job<'a>,
    is_suppressed: &'a mut dyn FnMut(&Finding) -> bool,
    reporter: &'a mut dyn Reporter,
    inputs: &'a InputQueue,
) -> io::Result<(Results, Session)> {
    let suspended = job.process.filter(|(pid, mode)| *mode == StartMode::Attached && host::is_stopped(*pid));
    let mut monitor = Monitor {
        job,
        is_suppressed,
        reporter,
        inputs,
        session: Session::default(),
        results: Results::default(),
        workers: Workers::default(),
        warnings: Vec::new(),
        began: Instant::now(),
        hang_check: None,
        checked_at: None,
        stall: None,
        early: None,
        visitor: None,
        state: ProgramState::default(),
    };
    let config = monitor.config()?;
    // It comes first, so that whoever sees the program traced can ask. The run can do without.
    let _ = query::listen(inputs.sender.clone());
    let loaded = monitor.session.load(config, &NoProgress);
    if !monitor.reporter.is_attended() {
        monitor.session.set_detach_on_exit();
    }
    inputs.listen()?;
    monitor.identify();
    // A rank that is killed outright then leaves a report that says that it has not finished.
    monitor.publish(Stage::Running);
    if let Err(error) = loaded.and_then(|_| monitor.session.start()) {
        monitor.results.add_problem(error.to_string());
        return Ok((monitor.results, monitor.session));
    }
    if let Some(timeout) = monitor.job.timeout.or(monitor.is_attached().then_some(Duration::ZERO)) {
        inputs.sender.send_after(timeout, Input::Timer(HangCheck::Timeout))?;
    }
    monitor.stall = monitor.job.stall.filter(|_| !monitor.is_attached()).map(StallWatch::new);
    if monitor.stall.is_some() {
        monitor.schedule_tick()?;
    }
    monitor.run_to_end()?;
    monitor.visitor = None;
    monitor.reporter.is_attended().then(query::give_way_to_prompt);
    if !monitor.state.is_held {
        monitor.conclude();
    }
    if suspended.is_some_and(|(pid, _)| kill(pid.into(), Signal::SIGSTOP).is_ok()) {
        let remark = "A signal had stopped the process. It ran while it was looked at, and is stopped again.";
        monitor.results.remarks.push(remark.into());
    }
    Ok((monitor.results, monitor.session))
}

impl Monitor<'_> {
    fn config(&mut self) -> io::Result<Config> {
        let debuggee = match self.job.process {
            Some((pid, mode)) => Debuggee::Process(pid, mode),
            None => {
                let words = self.job.program.split_first();
                let (program, args) = words.map(|(program, args)| (program.into(), args.into())).unwrap_or_default();
                let (output, restore_signals) = (self.reporter.program_stdout()?, cudap_supervisor::restore_signals);
                Supervisor::get().map(Supervisor::discard_pending_signals);
                let streams = Streams::Inherited { output, restore_signals };
                Debuggee::Program(Command { program, args, ..Command::default() }, streams)
            }
        };
        let debugger = control::Config {
            kernels: std::mem::take(&mut self.job.kernels),
            techniques: Techniques { device_conditions: false, late_attach: self.job.late_attach },
            memory: MemorySettings { checks: self.job.checks, ..MemorySettings::default() },
            follows_children: true,
            is_unattended: true,
            ..control::Config::default()
        };
        self.for_user(Config { debugger, ..Config::new(debuggee) })
    }

    fn run_to_end(&mut self) -> io::Result<()> {
        while !self.state.is_over {
            if let Some(event) = self.session.poll(self.inputs.waker(), self.inputs) {
                self.on_event(event)?;
                self.drain_events()?;
            }
            for input in self.inputs.take() {
                if !self.state.is_over {
                    self.on_input(input)?;
                }
            }
        }
        Ok(())
    }

    fn drain_events(&mut self) -> io::Result<()> {
        while let Some(event) = self.session.next_event() {
            self.on_event(event)?;
        }
        Ok(())
    }

    fn on_event(&mut self, event: Event) -> io::Result<()> {
        self.tell_visitor(&event);
        match event {
            Event::Found(finding) => {
                self.add(*finding);
                self.publish(Stage::Running);
            }
            Event::Stopped(stop) if self.is_for_user(&stop) => self.hold(*stop),
            Event::Stopped(stop) => self.on_stop(*stop)?,
            Event::Interrupted(number) => {
                self.check_for_hang(HangCheck::Signal(number))?;
                self.session.deliver_signals();
            }
            Event::Warning(warning @ (Warning::OtherDebugger | Warning::SharedGpu)) => {
                self.results.remarks.push(warning.to_string())
            }
            Event::Warning(warning) => self.warnings.push(warning),
            Event::Exited(_) => self.state.is_over = true,
            Event::Detached => {
                let is_problem = |it: &&Warning| matches!(it, Warning::UncleanDetach(_)) || !self.state.is_abandoned;
                self.warnings.iter().filter(is_problem).for_each(|it| self.results.add_problem(it.to_string()));
                // A launched program that cudap has lost control of is still its child, whose status is waited for.
                self.state.is_detached = true;
                self.state.is_over |= self.state.is_abandoned || self.job.process.is_some();
            }
            Event::Child(child) => self.start_worker(child, false),
            Event::Output(..) | Event::Note(_) | Event::Breakpoint(_) => {}
        }
        Ok(())
    }

    fn start_worker(&mut self, child: Child, is_for_visitor: bool) {
        if let Err(error) = self.workers.start(child.clone(), is_for_visitor, self.inputs.sender.clone()) {
            self.session.decline_child(child.pid);
            self.results.add_problem(format!("No cudap could be started for {child}: {error}."));
        }
    }

    fn on_stop(&mut self, stop: Stop) -> io::Result<()> {
        if let (Reason::Pause, Some(check)) = (&stop.reason, self.hang_check) {
            return self.on_hang_check_stop(check, stop);
        }
        if visitor::is_failure(&stop) {
            self.record_failure(stop)?;
        }
        // It fails only if the program has ended or been detached from meanwhile, which the next event says.
        let _ = self.visitor.is_none().then(|| self.session.resume());
        Ok(())
    }

    fn record_failure(&mut self, stop: Stop) -> io::Result<()> {
        let (is_fault, is_crash) = (matches!(stop.reason, Reason::Fault(_)), matches!(stop.reason, Reason::Signal(_)));
        // A program may well abort over the error of a fault.
        let is_consequence = is_crash && self.state.has_faulted;
        self.state.has_crashed |= is_crash;
        self.state.has_faulted |= is_fault;
        stop.findings.into_iter().filter(|_| !is_consequence).for_each(|finding| self.add(finding));
        self.publish(Stage::Running);
        if is_fault {
            self.save_dump(DUMP_LIMIT);
            self.inputs.sender.send_after(STILL_RUNNING, Input::StillRunning)?;
            if self.is_attached() {
                self.detach();
            }
        }
        Ok(())
    }

    fn on_input(&mut self, input: Input) -> io::Result<()> {
        if let Input::Signal(signal) = &input {
            self.dismiss_visitor(VisitError::Signal(signal_name(signal.number)))?;
        }
        match input {
            Input::Signal(_) if self.is_attached() => self.check_for_hang(HangCheck::Timeout)?,
            Input::Signal(signal) => {
                if [SIGINT, SIGTERM].contains(&signal.number) {
                    self.check_for_hang(HangCheck::Signal(signal.number))?;
                }
                if let Some(pid) = self.pid().filter(|_| !self.state.is_over) {
                    signal.forward(pid.into());
                }
            }
            Input::Timer(check) => self.check_for_hang(check)?,
            Input::ParentRequest(check) => {
                self.check_for_hang(check)?;
                // If that has ended the run, the final update is the answer.
                if !self.state.is_over {
                    self.publish(Stage::Checked);
                }
            }
            Input::Query(pid, Question::Look(depth), stream) => self.answer(pid, depth, stream)?,
            Input::Query(pid, Question::Prompt, stream) => self.admit_visitor(pid, stream),
            Input::Visitor => self.serve_visitor()?,
            // A user may keep the program stopped for any time.
            Input::Tick if self.visitor.is_some() => self.schedule_tick()?,
            Input::Stalled(..) if self.visitor.is_some() => {}
            Input::Tick => self.on_tick()?,
            Input::Stalled(own, others) => self.on_stalled(*own, others)?,
            Input::StillRunning => self.reporter.still_running(&self.results),
            Input::Detach => {
                self.dismiss_visitor(VisitError::Left)?;
                self.detach();
                self.drain_events()?;
            }
            Input::WorkerUpdate => {
                let had_failed = self.results.first_failure().is_some();
                self.publish(Stage::Running);
                if !had_failed && self.results.first_failure().is_some() {
                    self.inputs.sender.send_after(STILL_RUNNING, Input::StillRunning)?;
                }
            }
        }
        Ok(())
    }

    fn pid(&self) -> Option<HostThreadId> {
        self.session.inspect().pid()
    }

    fn is_attached(&self) -> bool {
        self.session.inspect().is_attached()
    }

    fn add(&mut self, finding: Finding) {
        let occurrence = Occurrence { process: self.pid(), found_at: Some(SystemTime::now()), ..Occurrence::default() };
        match (self.is_suppressed)(&finding) {
            true => {
                self.session.dismiss(&finding);
                self.results.suppressed += 1;
            }
            // An access that the checker has reported may go on to fault.
            false if self.state.has_faulted && self.job.checks.any() => {
                self.results.add_unless_access_is_known(finding, occurrence)
            }
            false => self.results.add(finding, occurrence),
        }
        if !self.results.groups.is_empty() {
            self.results.note_failure();
        }
    }

    fn publish(&mut self, stage: Stage) {
        self.results.children = self.workers.updates();
        self.results.has_reached_cuda = self.session.inspect().has_reached_cuda();
        // The final update reports a file that cannot be written.
        let _ = self.reporter.update(&self.results, stage);
        if self.stall.as_mut().is_some_and(|watch| watch.is_news(&self.results)) {
            self.reporter.still_running(&self.results);
        }
    }

    /// Saves the first fault or hang, if that was asked for.
    fn save_dump(&mut self, limit: Duration) {
        let Some(SaveDump { path, with_memory }) = self.job.save.take() else { return };
        if self.session.inspect().code().is_none() {
            return self.results.add_problem("No dump was saved, since the GPU was not being debugged.".into());
        }
        match self.session.save_dump(&path, with_memory, limit) {
            Ok(_) => {
                self.results.remarks.push(format!("The dump is in {}.", path.display()));
                self.results.process.iter_mut().for_each(|it| it.saved_dump = Some(file_name(&path).into()));
                self.publish(Stage::Running);
            }
            Err(error) => self.results.add_problem(error.to_string()),
        }
    }

    /// Lets the program run on alone, and ends the run.
    fn detach(&mut self) {
        self.state.is_abandoned = true;
        self.state.is_over |= self.state.is_detached;
        self.session.detach_or_kill();
    }

    fn kill(&mut self) {
        self.state.is_abandoned = true;
        if let Some(pid) = self.pid().filter(|_| self.state.is_detached) {
            self.state.is_over = kill(pid.into(), Signal::SIGKILL).is_ok();
        }
        self.session.kill();
    }
}
