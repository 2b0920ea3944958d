//! Deciding whether a host thread's trap or signal stops the whole program.

use nix::libc::{SIGINT, SIGTERM};

use super::step::Outcome;
use super::{Catches, Debugger, Error, Event, Reason, Stop};
use crate::backend::host::Signalled;
use crate::breakpoints::{Group, HostHit, Request, Rule};
use crate::ids::{BreakpointId, HostAddr, HostThreadId};
use crate::symbols::names::NamePattern;
use crate::task::Task;

impl Debugger {
    /// Chooses what stops a host thread, from now on.
    pub fn set_catches(&mut self, catches: Catches) {
        self.catches = catches;
        self.sync_host_traps();
    }

    /// Brings the host's breakpoints and watchpoints up to date.
    pub(super) fn sync_host_traps(&mut self) {
        if let Some(inferior) = self.target.alive(&self.phase).filter(|inferior| inferior.is_debugged()) {
            inferior.update_host_traps(&mut self.breakpoints, self.catches, self.is_unattended);
        }
    }

    /// The same after the loader has mapped or unmapped a library.
    pub(super) fn follow_loader(&mut self) {
        if self.target.inferior().is_none_or(|inferior| inferior.update_libraries()) {
            self.sync_host_traps();
        }
    }

    fn queue_stop(&mut self, thread: HostThreadId, stop: Option<Stop>) -> Result<(), Error> {
        Ok(self.target.inferior().map_or(Ok(()), |inferior| inferior.queue_stop(thread, stop))?)
    }

    /// Serves a thread that has hit a breakpoint of the user's or of a step, or has run one instruction.
    pub(super) fn serve_host_trap(&mut self, thread: HostThreadId, at: HostAddr, task: &dyn Task) -> Result<(), Error> {
        if self.target.inferior().is_some_and(|inferior| inferior.image.host.loader.get() == Some(&Some(at))) {
            self.follow_loader();
            self.target.inferior().into_iter().for_each(|inferior| inferior.hook_frameworks(Some(thread)));
            self.report_breakpoints();
        }
        let ended = self.target.inferior().map(|inferior| inferior.watches_ended_at(thread, at));
        self.end_watches(ended.unwrap_or_default());
        let Some(inferior) = self.target.inferior() else { return Ok(()) };
        if inferior.image.host.nvrtc == Some(at) {
            inferior.keep_nvrtc_text(thread);
        }
        let stop = inferior.evaluate_hits(&self.breakpoints, thread, self.breakpoints.at_host(at), "Breakpoint");
        let mut stop = stop.or_else(|| Some(inferior.exception_stop(thread, *inferior.image.host.unwinding.get(&at)?)));
        if let Some(mut step) = inferior.image.host.step.take_if(|step| step.thread == thread) {
            match step.arrive(&inferior.view(thread), &inferior.layout(), at) {
                outcome @ (Outcome::Going | Outcome::MayEndOnGpu) => {
                    inferior.process.set_stepping(thread, step.is_single_step && stop.is_none());
                    inferior.image.host.step = Some(step);
                    if matches!(outcome, Outcome::MayEndOnGpu) {
                        self.set_breakpoints(&Group::Step, vec![(Request::Callbacks, Rule::default())], task);
                    }
                }
                Outcome::Ended(focus) => stop = stop.or(Some(Stop::on_host(Reason::Step, focus, "Step"))),
                Outcome::Launches(kernel) => {
                    inferior.image.host.launcher = Some(thread);
                    let request = kernel.map_or(Request::Launch, |name| Request::Function(NamePattern::new(&name)));
                    self.events.push_back(Event::Note(
                        format!("The step ends when {request} starts on the GPU.")
                            .replace("each launch", "the next kernel"),
                    ));
                    self.set_breakpoints(&Group::Step, vec![(request, Rule::default())], task);
                }
            }
            self.sync_host_traps();
            // The end of a step is reported before the stops of other threads, which have waited for it.
            if let Some((inferior, stop)) = self.target.inferior().zip(stop.take()) {
                inferior.image.host.pending_stops.push_front(stop);
                return Ok(());
            }
        }
        self.queue_stop(thread, stop)
    }

    /// Ends these data breakpoints, whose variables are of calls that have returned.
    fn end_watches(&mut self, ids: Vec<BreakpointId>) {
        for id in ids {
            self.events.extend(self.breakpoints.end_with_call(id).map(Event::Note));
            self.sync_host_traps();
            self.report_breakpoints();
        }
    }

    /// Serves a thread that has triggered the watchpoints whose bits are set in `touched`.
    pub(super) fn serve_watchpoint(&mut self, thread: HostThreadId, touched: u8) -> Result<(), Error> {
        let watches = self.breakpoints.host_watches().into_iter().enumerate();
        let (mut ids, mut ended) = (Vec::new(), Vec::new());
        for (_, (id, watch)) in watches.filter(|(index, _)| touched >> index & 1 == 1) {
            let has_returned = self.target.inferior().is_some_and(|inferior| {
                let owner =
                    inferior.image.host.owners.get(&id).copied().flatten().filter(|owner| owner.thread == thread);
                owner.is_some() && inferior.owner_of(thread, watch.address) != owner
            });
            if has_returned { &mut ended } else { &mut ids }.push(id);
        }
        ids.dedup();
        ended.dedup();
        self.end_watches(ended);
        let what = match ids.first().and_then(|id| self.breakpoints.request(*id)) {
            Some(Request::Data(data)) => {
                format!("{} has just been {}", data.location.label, if data.reads { "used" } else { "written" })
            }
            _ => String::new(),
        };
        let Some(inferior) = self.target.inferior() else { return Ok(()) };
        let touched = self.breakpoints.host_data().filter(|(id, _)| ids.contains(id));
        let accesses = touched.filter_map(|(id, data)| inferior.note_access(id, data)).collect();
        let hits: Vec<_> =
            ids.into_iter().map(|id| HostHit { id, depth: usize::MAX - 1, line: None, api: None }).collect();
        let stop = inferior.evaluate_hits(&self.breakpoints, thread, &hits, &what);
        self.queue_stop(thread, stop.map(|stop| Stop { accesses, ..stop }))
    }

    /// Serves a thread that is about to get a signal.
    pub(super) fn serve_signal(&mut self, thread: HostThreadId, signal: Signalled) -> Result<(), Error> {
        if let Some(inferior) =
            self.target.inferior().filter(|_| self.is_unattended && matches!(signal.number, SIGINT | SIGTERM))
        {
            inferior.image.host.interrupted.push(thread);
            self.events.push_back(Event::Interrupted(signal.number));
            return Ok(());
        }
        let stop = self.target.inferior().map(|inferior| inferior.signal_stop(thread, signal));
        self.queue_stop(thread, stop)
    }

    /// Delivers the signals that [`Event::Interrupted`] has reported.
    pub fn deliver_signals(&mut self) {
        let Some(inferior) = self.target.inferior() else { return };
        // It fails only if the program has been killed, which the next event says.
        let (host, process) = (&mut inferior.image.host, &mut inferior.process);
        host.interrupted.drain(..).for_each(|thread| _ = process.release(thread));
        process.resend_signals();
    }

    /// Stops a running program for a queued host stop, and says whether the program is now stopped.
    pub(super) fn stop_on_host(&mut self, task: &dyn Task) -> Result<bool, Error> {
        let Some(inferior) = self.target.inferior().filter(|_| self.phase.is_running_freely()) else {
            return Ok(false);
        };
        let Some(mut stop) = inferior.take_queued_stop(&self.breakpoints)? else { return Ok(false) };
        // A program that has crashed may hold a lock that attaching needs.
        if !inferior.process.is_paused() && inferior.has_gpu_state() && !matches!(stop.reason, Reason::Signal(_)) {
            self.connect(None, task)?;
        }
        let is_preempted = self.phase.has_ended() || self.suspend_and_inspect()?;
        let Some(inferior) = self.target.inferior() else { return Ok(false) };
        if is_preempted {
            inferior.image.host.pending_stops.push_front(stop);
            return Ok(true);
        }
        inferior.image.host.stopped_thread = stop.host_thread();
        stop.description = inferior.describe_api_call(&stop).unwrap_or(stop.description);
        self.report_stop(stop).map(|()| true)
    }
}
