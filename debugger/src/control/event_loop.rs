//! Waiting for the program's and the GPU's events, and serving them.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::attachment::MAILBOX_INTERVAL;
use super::inferior::{Inferior, InferiorEvent};
use super::{Caveat, Debugger, Error, Event, Phase, Target, Warning};
use crate::backend::host::{Stream, signal_name};
use crate::backend::live::WAITING_MESSAGE;
use crate::task::Task;

/// How often a step that has let the whole program run comes back to say that it is still going.
const HEARTBEAT_MS: u16 = 250;

/// How often rings are looked at while no records come.
const RING_INTERVAL: Duration = Duration::from_millis(2);

/// How long the host's events are served before requests get their turn.
const SLICE: Duration = Duration::from_millis(50);

impl Debugger {
    /// Sleeps until [`Debugger::advance`] may have something to do, or `also` is readable.
    pub fn wait(&self, also: BorrowedFd) {
        self.wait_for(Some(also))
    }

    pub(super) fn wait_for(&self, also: Option<BorrowedFd>) {
        let (Target::Inferior(inferior), false) = (&self.target, self.phase.has_ended()) else {
            let _ = also.map(|also| poll(&mut [PollFd::new(also, PollFlags::POLLIN)], PollTimeout::NONE));
            return;
        };
        let timeout = match self.phase {
            _ if inferior.process.has_events() => return,
            Phase::Running { .. } if self.hits.pending.is_evaluating() => return,
            _ if inferior.needs_polling() => 1u8.into(),
            Phase::Stepping(_) if inferior.image.link.gpu().is_some_and(|gpu| !gpu.is_running()) => return,
            Phase::Stepping(_) => HEARTBEAT_MS.into(),
            _ => PollTimeout::NONE,
        };
        let due = [
            inferior.image.fault_poller.deadline(),
            inferior.children.deadline(),
            inferior.lost_stop_deadline(),
            (self.expects_request() || self.expects_reports()).then(|| Instant::now() + MAILBOX_INTERVAL),
            self.breakpoints
                .is_recording()
                .filter(|_| self.inspect().stop().is_err())
                .map(|is_busy| Instant::now() + if is_busy { Duration::ZERO } else { RING_INTERVAL }),
            inferior.queued_stop_deadline().filter(|_| self.phase.is_running_freely()),
            inferior.image.delivery.as_ref().filter(|_| self.inspect().stop().is_err()).and_then(|it| it.next_check),
        ];
        let due = due.into_iter().flatten().min();
        let due = due.map(|at| at.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000));
        let due = due.and_then(|due| PollTimeout::try_from(due).ok());
        let timeout = due.filter(|due| timeout.is_none() || *due < timeout).unwrap_or(timeout);
        let mut files: Vec<_> =
            inferior.notifiers().chain(also).map(|file| PollFd::new(file, PollFlags::POLLIN)).collect();
        // An interrupted wait only means that `advance` is called early.
        let _ = poll(&mut files, timeout);
    }

    /// Serves whatever the program has done, and runs the next part of a step. It never blocks for long.
    pub fn advance(&mut self, task: &dyn Task) {
        if !self.phase.has_ended() {
            let printed = self.events.len();
            self.take_output();
            // This is for a driver whose notice of a fault has slipped past the traps.
            let is_notice =
                |event: &Event| matches!(event, Event::Output(Stream::Stderr, text) if text.contains(WAITING_MESSAGE));
            let served = if self.events.range(printed..).any(is_notice) { self.attach_for_fault(task) } else { Ok(()) };
            let served = served
                .and_then(|()| self.serve_host(task))
                .and_then(|()| self.serve_gpu())
                .and_then(|()| self.serve_mailbox(task))
                .and_then(|()| self.check_for_lost_stop())
                .and_then(|()| self.stop_on_host(task).map(drop))
                .and_then(|()| self.finish_polls())
                .and_then(|()| self.bound_waits())
                .and_then(|()| self.advance_step());
            let is_evaluating = self.phase.is_running_freely() && self.hits.pending.is_evaluating();
            let served = served.and_then(|()| if is_evaluating { self.evaluate_traps() } else { Ok(()) });
            self.target.alive(&self.phase).into_iter().for_each(|inferior| inferior.serve_children(&mut self.events));
            self.report_log();
            self.recover(served);
        }
    }

    pub(super) fn report_log(&mut self) {
        let lines = self.breakpoints.take_log();
        self.events.extend((!lines.is_empty()).then(|| Event::Note(lines.join("\n"))));
    }

    pub(super) fn close_log(&mut self) {
        self.breakpoints.close_log();
        self.report_log();
    }

    pub(super) fn take_output(&mut self) -> bool {
        let output = self.target.inferior().map(|inferior| inferior.process.take_output()).unwrap_or_default();
        // What the program prints after it has waited for a kernel thus follows that kernel's records.
        self.breakpoints.read_records(false);
        // What has been logged came first, since the output is taken before each host thread's log point.
        self.report_log();
        let any = !output.is_empty();
        self.events.extend(output.into_iter().map(|(stream, text)| Event::Output(stream, text)));
        any
    }

    /// Takes what the program printed last. The limit is for a child of its that goes on printing.
    pub(super) fn drain_output(&mut self) {
        (0..64).take_while(|_| self.take_output()).for_each(drop);
    }

    pub(super) fn serve_host(&mut self, task: &dyn Task) -> Result<(), Error> {
        // Many threads can keep a breakpoint busy for ever.
        let began = Instant::now();
        while !self.phase.has_ended()
            && began.elapsed() < SLICE
            && let Some(event) = self.target.inferior().map(|inferior| inferior.next_event()).transpose()?.flatten()
        {
            self.serve_inferior(event, task)?;
        }
        Ok(())
    }

    pub(super) fn serve_inferior(&mut self, event: InferiorEvent, task: &dyn Task) -> Result<(), Error> {
        match event {
            InferiorEvent::Executed(thread, executable) => {
                (self.hits, self.attach_policy) = Default::default();
                self.reset_obstacles();
                self.instrumenter.on_exec();
                executable.into_iter().for_each(|path| self.breakpoints.set_program(&path, task));
                self.target.inferior().into_iter().for_each(Inferior::find_own_nvrtc);
                self.sync_host_traps();
                self.target.inferior().map(|inferior| inferior.process.release(thread)).transpose()?;
            }
            InferiorEvent::Breakpoint(thread, at) => {
                self.take_output();
                return self.serve_host_trap(thread, at, task);
            }
            InferiorEvent::LibrariesChanged => self.follow_loader(),
            InferiorEvent::Suspended(signal) => {
                let text = format!(
                    "{} has stopped the program. Pause to look at it, and it will run when you continue.",
                    signal_name(signal)
                );
                self.events.push_back(Event::Note(text));
            }
            InferiorEvent::Watchpoint(thread, bits) => return self.serve_watchpoint(thread, bits),
            InferiorEvent::Signalled(thread, signal) => return self.serve_signal(thread, signal),
            InferiorEvent::SignalTaken(signal) => self.events.push_back(Event::Interrupted(signal)),
            InferiorEvent::Connected => {
                let gpu = self.target.live().expect("it has just connected");
                self.breakpoints.set_gpus(gpu);
                if self.is_unattended {
                    gpu.ignore_launches()?;
                }
                let caveats =
                    [(gpu.has_excluded_devices(), Caveat::DisplayGpu), (!gpu.sees_exited_warps(), Caveat::ExitedWarps)];
                caveats
                    .into_iter()
                    .filter(|it| it.0)
                    .for_each(|(_, caveat)| self.coverage.warn_once(caveat, &mut self.events));
                self.target.inferior().into_iter().for_each(|it| it.warn_of_other_debuggers(&mut self.events));
            }
            InferiorEvent::AttachDeferred(gpus) => self.breakpoints.set_architectures(gpus.unwrap_or_default()),
            // A program can make very many calls, and they change no breakpoint's status.
            InferiorEvent::Call(thread, call) => return self.serve_call(thread, call, task),
            InferiorEvent::Graph(thread) => {
                self.restore_skipped_sites()?;
                self.target.inferior().map(|inferior| inferior.process.release(thread)).transpose()?;
            }
            InferiorEvent::GpuUnavailable(why) => {
                self.breakpoints.set_obstacle(Some(why.to_string()));
                self.events.push_back(Event::Warning(Warning::GpuUnavailable(why)));
            }
            InferiorEvent::HandshakeFailed(why) => {
                self.events.push_back(Event::Warning(Warning::HandshakeFailed(why)));
                self.kill();
                return Ok(());
            }
            InferiorEvent::Exited(exit) => {
                self.target.inferior().into_iter().for_each(|inferior| inferior.exit = Some(exit));
                self.explain_exit(exit);
                self.events.extend(self.inspect().library_failure().filter(|_| exit.code() != 0).map(Event::Note));
                self.end(exit);
                return Ok(());
            }
        }
        if let Some(error) = self.target.inferior().and_then(|inferior| inferior.image.agent_problem.take()) {
            self.coverage.warn_once(Caveat::NoAgent(error), &mut self.events);
        }
        if let Some(file) = self.target.inferior().and_then(|inferior| inferior.image.hidden_runtime.take()) {
            self.note_hidden_runtime(file);
        }
        self.report_breakpoints();
        Ok(())
    }

    pub(super) fn serve_gpu(&mut self) -> Result<(), Error> {
        let Some(gpu) = self.target.live().filter(|_| !self.phase.has_ended()) else { return Ok(()) };
        let event = gpu.take_events()?;
        if event.code_changed {
            self.breakpoints.place(gpu, &mut self.instrumenter);
            self.sync_gpu_sites();
            self.sync_host_traps();
            self.report_breakpoints();
            if self.sync_instrumentation()? {
                self.interrupt_gpu()?;
            }
        }
        if event.launched {
            self.restore_skipped_sites()?;
        }
        let Some(gpu) = self.target.live() else { return Ok(()) };
        gpu.acknowledge()?;
        if event.stopped && gpu.is_running() && !self.suspend_and_inspect()? {
            self.target.inferior().map(|it| it.note_later_fault(false, &mut self.events)).transpose()?;
            self.resume_gpu()?;
        }
        Ok(())
    }
}
