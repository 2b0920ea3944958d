//! Run control: running, stopping, stepping and the focus. This is the engine's interface to front ends.
//!
//! A [`Debugger`] belongs to one thread. That thread alternates between its own user's requests and
//! [`Debugger::advance`], and sleeps in [`Debugger::wait`] when neither has anything to do.

mod attach;
mod attachment;
mod calls;
mod checks;
mod children;
mod config;
mod coverage;
mod detach;
mod error;
mod event;
mod event_loop;
mod exit;
mod failed_calls;
mod faults;
mod gpu_sites;
mod hangs;
mod hits;
mod host_stops;
mod inferior;
mod inspector;
mod instrumentation;
mod kernels;
mod observer;
mod run;
mod state;
mod step;
mod stepping;
mod stop;
mod waits;
mod warning;
mod watched;

use std::path::Path;

pub use checks::{Checks, MemorySettings, UnknownCheck};
pub use children::Child;
pub use config::{Catches, Config, OnApiError, Techniques};
pub use coverage::CheckCoverage;
pub use error::Error;
pub use event::Event;
pub use inspector::Inspector;
pub use observer::Observer;
pub use step::{StepKind, StepUnit};
pub use stop::{Focus, Reason, Stop};
pub use warning::{Caveat, GpuUnavailable, LostFault, Warning};
pub use watched::{SavedBytes, WatchedAccess};

use crate::backend::GpuThread;
use crate::backend::core::CoreDump;
use crate::backend::host::{Command, Process, StartMode, Streams};
use crate::breakpoints::{self, Breakpoints, Rule, Status};
use crate::ids::HostThreadId;
use crate::instrument::{Instrumenter, Skip};
use crate::symbols::SourceMap;
use crate::task::Task;
use attachment::AttachPolicy;
use event::Events;
use hits::HitTracker;
use inferior::Inferior;
use state::{Phase, Target};

/// One debug run, of a program or of a dump.
#[derive(Default)]
pub struct Debugger {
    target: Target,
    phase: Phase,
    breakpoints: Breakpoints,
    instrumenter: Instrumenter,
    focus: Option<Focus>,
    step_unit: StepUnit,
    techniques: Techniques,
    /// Whether there is no user who might step, or run past a launch.
    is_unattended: bool,
    /// Whether cudap has detached from the program.
    is_detached: bool,
    follows_children: bool,
    shows_libraries: bool,
    catches: Catches,
    on_api_error: OnApiError,
    memory: MemorySettings,
    coverage: CheckCoverage,
    hits: HitTracker,
    attach_policy: AttachPolicy,
    events: Events,
}

impl Debugger {
    /// The state of the run, for reading.
    pub fn inspect(&self) -> Inspector<'_> {
        let Self { target, phase, breakpoints, instrumenter, coverage, .. } = self;
        let shows_libraries = self.shows_libraries;
        let (focus, step_unit, threads_tested) = (self.focus, self.step_unit, self.hits.pending.tested);
        Inspector {
            target,
            phase,
            breakpoints,
            instrumenter,
            coverage,
            focus,
            step_unit,
            threads_tested,
            shows_libraries,
        }
    }

    /// Moves the focus to another GPU thread.
    pub fn set_focus(&mut self, thread: GpuThread) {
        self.focus = self.focus.filter(|focus| focus.thread == thread).or(Some(thread.into()));
    }

    /// Saves the present stop as a core dump, and gives its size.
    pub fn save_dump(&mut self, path: &Path, with_memory: bool, limit: std::time::Duration) -> Result<u64, Error> {
        self.current_fault()?;
        Ok(self.target.live().ok_or(Error::NoFocus)?.save(path, with_memory, limit)?)
    }

    /// Whether a program or a dump has been given.
    pub fn has_target(&self) -> bool {
        !matches!(self.target, Target::None)
    }

    fn configure(&mut self, config: Config) -> Result<(), Error> {
        if self.has_target() {
            return Err(Error::AlreadyStarted);
        }
        self.breakpoints.set_kernels(config.kernels, config.break_on_launch);
        self.replace_sources(config.sources);
        (self.techniques, self.memory) = (config.techniques, config.memory);
        (self.follows_children, self.is_unattended) = (config.follows_children, config.is_unattended);
        self.shows_libraries = config.shows_libraries;
        Ok(())
    }

    /// Looks for source files and views with `sources` from now on, and gives those that it had.
    pub fn replace_sources(&mut self, sources: SourceMap) -> SourceMap {
        let unused = crate::expr::Views::install(sources.workspace_folders().iter().map(|it| &**it));
        self.events.extend(unused.into_iter().map(Warning::Views).map(Event::Warning));
        self.breakpoints.replace_sources(sources)
    }

    /// Changes [`Techniques::device_conditions`] while there is no breakpoint. It can be turned on only under late attach,
    /// which has had the program's modules recorded from the start.
    pub fn set_device_conditions(&mut self, is_wanted: bool) {
        let is_on = is_wanted && self.target.inferior().is_some_and(|inferior| inferior.techniques.late_attach);
        self.techniques.device_conditions = is_on;
        if let obstacle @ (None | Some(Skip::ConditionsOff)) = &mut self.instrumenter.probe_obstacle {
            *obstacle = (!is_on).then_some(Skip::ConditionsOff);
        }
    }

    /// Gives the files of the breakpoints other paths, before a program is launched.
    pub fn move_breakpoints(&mut self, moved: &dyn Fn(&Path) -> std::path::PathBuf) {
        self.breakpoints.move_files(moved);
    }

    /// Ends the program with no event, so that another can be launched. The breakpoints stay.
    pub fn start_over(&mut self) {
        if self.detaches_on_exit() {
            self.detach_or_kill();
        }
        self.close_log();
        (self.target, self.phase) = (Target::None, Phase::Loaded);
        (self.focus, self.hits, self.attach_policy, self.coverage, self.is_detached) = Default::default();
        self.breakpoints.start_over();
        self.instrumenter = Instrumenter::default();
    }

    /// Lets a descendant that [`Event::Child`] has reported run on with no debugger.
    pub fn decline_child(&mut self, pid: HostThreadId) {
        self.target
            .inferior()
            .into_iter()
            .for_each(|inferior| _ = inferior.children.release(|child, _| child.pid == pid));
    }

    /// Stops a descendant that has not started CUDA, as if [`Event::Child`] had reported it.
    pub fn hand_over_child(&mut self, pid: HostThreadId) -> Option<Child> {
        self.target.inferior()?.children.hand_over(pid)
    }

    fn set_inferior(&mut self, mut inferior: Inferior) {
        if self.follows_children && inferior.is_debugged() && inferior.process.start_mode() != StartMode::Attached {
            inferior.process.follow_children();
        }
        self.target = Target::Inferior(inferior.into());
        self.instrumenter.set_memory_checks(self.memory.checks.in_kernels(), self.memory.data_breakpoints);
        self.instrumenter.set_kernel_checks(self.memory.checks.others());
        self.breakpoints.can_watch = self.memory.data_breakpoints || self.memory.checks.in_kernels().any();
        (self.breakpoints.process, self.breakpoints.has_checks) =
            (self.inspect().pid(), self.instrumenter.has_checks());
        self.reset_obstacles();
    }

    /// Leaves only the reasons against breakpoints and probes that hold for any program that the process executes.
    fn reset_obstacles(&mut self) {
        let is_debugged = self.target.inferior().is_some_and(|inferior| inferior.is_debugged());
        self.breakpoints
            .set_obstacle((!is_debugged).then(|| "The program is running without debugging (`noDebug`).".into()));
        self.instrumenter.probe_obstacle = (!self.techniques.device_conditions).then_some(Skip::ConditionsOff);
    }

    /// Starts a program, and stops it before its first instruction.
    pub fn launch(
        &mut self,
        command: &Command,
        streams: Streams,
        config: Config,
        task: &dyn Task,
    ) -> Result<(), Error> {
        let debug = !config.no_debug;
        self.configure(config)?;
        let process = Process::launch_with_streams(command, streams)?;
        self.set_inferior(Inferior::new(process, debug, self.techniques, self.on_api_error, self.memory));
        self.serve_host(task)?;
        self.report_breakpoints();
        Ok(())
    }

    /// Opens a core dump.
    pub fn open(&mut self, dump: &Path, config: Config, task: &dyn Task) -> Result<(), Error> {
        self.configure(config)?;
        let dump = CoreDump::open(dump, task)?;
        self.events.extend(dump.damage().map(Warning::DamagedDump).map(Event::Warning));
        self.target = Target::Dump(dump.into());
        self.breakpoints.set_obstacle(Some("A core dump does not run, so no breakpoint can hit.".into()));
        self.report_breakpoints();
        Ok(())
    }

    /// The next event for the front end.
    pub fn next_event(&mut self) -> Option<Event> {
        let mut event = self.events.pop_front()?;
        if let Event::Found(finding) = &mut event {
            self.inspect().note_edit(finding);
            self.inspect().add_model_lines(std::slice::from_mut(finding), None);
        }
        Some(event)
    }

    /// Makes `requests` the breakpoints of `group`, whether the program runs or not, and gives their status.
    pub fn set_breakpoints(
        &mut self,
        group: &breakpoints::Group,
        requests: Vec<(breakpoints::Request, Rule)>,
        task: &dyn Task,
    ) -> Vec<Status> {
        let before = self.breakpoints.rules().map(|(id, rule)| (id, rule.clone())).collect();
        self.close_log();
        let ids = self.breakpoints.replace(group, requests, task);
        let was_suspended = self.target.live().is_some_and(|gpu| !gpu.is_running());
        let placed = self.update_gpu_sites().map(|()| self.sync_host_traps());
        let shown = self.focus.filter(|_| self.inspect().stop().is_ok());
        if let Some(gpu) = self.target.live().filter(|_| was_suspended) {
            self.hits.requeue_changed(gpu, &self.breakpoints, &before, shown);
        }
        let placed = placed.and_then(|()| self.replan_launches(task));
        self.recover(placed);
        let own: std::collections::HashSet<_> = ids.iter().collect();
        let others =
            self.breakpoints.take_changes(&self.instrumenter).into_iter().filter(|status| !own.contains(&status.id));
        self.events.extend(others.map(Event::Breakpoint));
        ids.iter().filter_map(|id| self.breakpoints.status(*id).cloned()).collect()
    }

    fn report_breakpoints(&mut self) {
        self.events.extend(self.breakpoints.take_changes(&self.instrumenter).into_iter().map(Event::Breakpoint));
    }
}
