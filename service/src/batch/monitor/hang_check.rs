//! Pausing a program to see whether it hangs: when its time is up, and before a signal that may end it.

use std::io;
use std::time::{Duration, Instant};

use cudap_debugger::backend::host::{has_signal, signal_name};
use cudap_debugger::control::{Stop, Warning};
use cudap_debugger::text::{file_name, is_library_named};
use cudap_debugger::threads::CpuFrame;
use nix::libc::SIGINT;

use super::Monitor;
use super::snapshot::{host_snapshot, python_stack};
use crate::batch::VisitError;
use crate::batch::dumps::thread_positions;
use crate::batch::inputs::{HangCheck, Input};
use crate::batch::workers::Stage;
use crate::report::{ObservationRecord, position};

/// One signal can be reported by both the supervisor and ptrace. Within this time it gets one check.
const SAME_SIGNAL: Duration = Duration::from_secs(1);
/// How long a hung program gets to act on Ctrl-C. Python cannot while it waits for the GPU.
const INTERRUPT_GRACE: Duration = Duration::from_secs(3);

/// A sentence on where a main thread with these frames is, with a space before it.
pub(super) fn host_position(stack: &[CpuFrame]) -> String {
    if let Some(place) = python_stack(stack).and_then(|stack| position(&stack)) {
        return format!(" Its first thread is in {place}.");
    }
    let Some(frame) = stack.iter().find(|frame| frame.is_users()).or(stack.first()) else { return String::new() };
    let line = frame.source.as_ref().map(|it| format!(" at {}:{}", file_name(&it.file.path), it.line));
    format!(" Its first thread is in {}{}.", frame.name(), line.unwrap_or_default())
}

/// The problem of a running process whose GPU is not debugged.
pub(super) fn unchecked(why: Option<&Warning>, position: &str) -> String {
    let why = why.map_or("The process has not started CUDA.".into(), ToString::to_string);
    format!("Nothing was checked. {why}{position}")
}

impl Monitor<'_> {
    /// Checks the children and then the program, and acts on the result.
    pub(super) fn check_for_hang(&mut self, check: HangCheck) -> io::Result<()> {
        self.dismiss_visitor(match check {
            HangCheck::Signal(number) => VisitError::Signal(signal_name(number)),
            HangCheck::AfterInterrupt => VisitError::Signal(signal_name(SIGINT)),
            HangCheck::Timeout | HangCheck::Stall => VisitError::Timeout,
        })?;
        let is_signal = matches!(check, HangCheck::Signal(_));
        if self.hang_check.is_some() || is_signal && self.checked_at.is_some_and(|at| at.elapsed() < SAME_SIGNAL) {
            return Ok(());
        }
        if is_signal || check == HangCheck::Timeout {
            self.note_host();
            self.workers.check_for_hangs(check);
            self.results.children = self.workers.updates();
        }
        self.results.was_interrupted |= is_signal;
        self.hang_check = Some(check);
        let was_attached = self.session.inspect().code().is_some();
        // After a fault there is no kernel left to check.
        let checked =
            if !self.state.has_faulted && self.session.pause().is_ok() { self.drain_events() } else { Ok(()) };
        match check {
            _ if self.state.is_held => {}
            HangCheck::Timeout if self.needs_second_look() => {
                // It fails only if the program has been killed, which the next event says.
                let _ = self.session.resume();
                self.session.end_look();
                self.schedule_tick()?;
            }
            HangCheck::Timeout if self.is_attached() => self.detach(),
            HangCheck::Timeout => self.kill(),
            HangCheck::Stall if !was_attached && !self.state.has_faulted => self.session.end_look(),
            _ => {}
        }
        let checked = checked.and_then(|()| self.drain_events());
        self.hang_check = None;
        if check != HangCheck::Stall {
            self.checked_at = Some(Instant::now());
        }
        checked
    }

    /// Notes where a launched program is that is about to be ended. SIGKILL may follow before its GPU has been checked, and
    /// the end of another rank may end its wait.
    fn note_host(&mut self) {
        let is_wanted = !self.state.has_faulted && !self.is_attached();
        let Some(seen) = is_wanted.then(|| self.session.observe()).flatten() else { return };
        self.keep(Some(host_snapshot(&seen.stack)).filter(|_| !seen.is_stopped));
        self.early = self.record(&seen).map(|mut seen| {
            // Only the GPU tells whether a send or a receive is still under way.
            seen.wait.take_if(|wait| wait.sequence.is_none());
            seen
        });
        self.early.clone().into_iter().for_each(|seen| self.note(seen));
        self.publish(Stage::Running);
    }

    /// The better of the observation of [`Monitor::note_host`], which is taken out of the results, and the one after it.
    fn supersede_early(&mut self, later: Option<ObservationRecord>) -> Option<ObservationRecord> {
        let Some(early) = self.early.take() else { return later };
        self.results.observations.retain(|it| (it.process, it.time_ms) != (early.process, early.time_ms));
        later.filter(|it| it.kernel.is_some() || it.wait.is_some() || early.overdue().is_none()).or(Some(early))
    }

    /// Whether the first look at a running process has found a wait whose length only time can tell.
    fn needs_second_look(&self) -> bool {
        let wait = self.results.withheld.as_ref().and_then(|seen| seen.wait.as_ref());
        let is_first = self.checked_at.is_none() && !self.job.looks_once && !self.state.has_faulted;
        is_first && self.results.groups.is_empty() && wait.is_some_and(|wait| wait.group.is_none() && !wait.overdue)
    }

    /// Takes the stop of a check. The program runs on, unless its time is up.
    pub(super) fn on_hang_check_stop(&mut self, check: HangCheck, stop: Stop) -> io::Result<()> {
        if check == HangCheck::Stall {
            self.on_stall_stop(stop);
            // It fails only if the program has been killed, which the next event says.
            let _ = self.session.resume();
            return Ok(());
        }
        let seen = (check != HangCheck::AfterInterrupt).then(|| self.observe_at(&stop)).flatten();
        let seen = self.supersede_early(seen);
        let is_waiting = seen.as_ref().is_some_and(|it| it.overdue().is_some());
        if check != HangCheck::AfterInterrupt {
            self.keep(self.snapshot());
        }
        match seen {
            seen if self.is_attached() => self.results.withheld = seen,
            seen => seen.into_iter().for_each(|seen| self.note(seen)),
        }
        // Ctrl-C cannot interrupt a wait for NCCL's kernel either.
        let is_hung = !stop.findings.is_empty() || !self.is_attached() && (is_waiting || self.still_waits(check));
        if !is_hung {
            self.describe_progress(check, &stop);
        }
        stop.findings.into_iter().for_each(|finding| self.add(finding));
        self.publish(Stage::Running);
        if is_hung || check == HangCheck::Timeout {
            self.save_dump(check.dump_limit());
        }
        match check {
            HangCheck::Timeout => return Ok(()),
            HangCheck::AfterInterrupt if is_hung && self.waits_in_driver() => {
                let text = "The program could not act on SIGINT while it waited for that kernel, and was ended.";
                self.results.remarks.push(text.into());
                self.kill();
            }
            HangCheck::Signal(SIGINT) if is_hung && self.pid().is_some_and(|it| !has_signal(it, "SigIgn", SIGINT)) => {
                self.inputs.sender.send_after(INTERRUPT_GRACE, Input::Timer(HangCheck::AfterInterrupt))?
            }
            _ => {}
        }
        // It fails only if the program has been killed, which the next event says.
        let _ = self.session.resume();
        Ok(())
    }

    /// Whether the check after Ctrl-C finds the program in a wait for other ranks that is overdue.
    fn still_waits(&mut self, check: HangCheck) -> bool {
        let seen = self.session.progress().filter(|_| check == HangCheck::AfterInterrupt);
        seen.and_then(|seen| self.record(&seen)).is_some_and(|it| it.overdue().is_some())
    }

    /// Says what a program is doing that does not hang.
    fn describe_progress(&mut self, check: HangCheck, stop: &Stop) {
        let inspector = self.session.inspect();
        let (time, places, host) =
            (self.began.elapsed().as_secs_f64(), thread_positions(inspector), host_position(&self.main_stack()));
        match check {
            HangCheck::AfterInterrupt | HangCheck::Stall => {}
            HangCheck::Signal(number) => {
                let name = signal_name(number);
                self.results.remarks.push(format!("{name} came after {time:.1} s, with {places}.{host}"))
            }
            HangCheck::Timeout if inspector.is_attached() => self.results.verdict = Some(self.present_state()),
            HangCheck::Timeout if self.results.children.iter().any(|(_, it)| it.report.exit_code.is_none()) => {}
            HangCheck::Timeout => {
                let state = match stop.focus {
                    Some(_) => "Its kernels were not stuck, only slow",
                    None => "It was busy or waiting on the host",
                };
                self.results.add_problem(format!(
                    "The program was ended after {time:.1} s. {state}: {places}. Give it more time with `--timeout`."
                ))
            }
        }
    }

    /// What a paused program is doing that does not hang and is to run on, or else why its GPU could not be checked.
    pub(super) fn present_state(&self) -> Result<String, String> {
        let (inspector, host) = (self.session.inspect(), host_position(&self.main_stack()));
        // Under late attach, a program that has put nothing on the GPU is not attached to.
        let is_idle = !inspector.is_attached() && inspector.why_gpu_not_debugged().is_none();
        if inspector.code().is_some() || is_idle {
            return Ok(format!("No fault or hang: {}.{host} It runs on.", thread_positions(inspector)));
        }
        Err(unchecked(self.warnings.first(), &host))
    }

    pub(super) fn main_stack(&self) -> Vec<CpuFrame> {
        self.pid().and_then(|pid| self.session.inspect().host_stack(pid).ok()).unwrap_or_default()
    }

    fn waits_in_driver(&self) -> bool {
        let is_driver = |frame: &CpuFrame| {
            frame.call.module.as_ref().is_some_and(|it| is_library_named(&it.file.path, "libcuda.so"))
        };
        self.main_stack().iter().any(is_driver)
    }
}
