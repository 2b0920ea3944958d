//! Waiting for the process's threads, and stopping and resuming all of them.

use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::ptrace;
use nix::sys::signal::{self, Signal};

use super::proc::is_zombie;
use super::ptrace::{WaitStatus, restart, wait};
use super::{Exit, HostError, HostEvent, Memory, Process, Signalled, Signals, StartMode};
use crate::arch::{self, Registers};
use crate::ids::{HostAddr, HostThreadId};

/// How long threads get to stop, or a killed process to end. One that is stuck in a driver may take for ever.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Running,
    /// Stopped by a signal such as SIGSTOP, as it would be with no debugger.
    Suspended,
    Stopped {
        /// A signal to deliver when it goes on, or 0.
        signal: i32,
        /// The trap that it has reported and has yet to step over.
        trap: Option<HostAddr>,
        /// Whether it waits to be released.
        reported: bool,
    },
}

impl State {
    pub const REPORTED: Self = Self::Stopped { signal: 0, trap: None, reported: true };
    pub const RESUMABLE: Self = Self::Stopped { signal: 0, trap: None, reported: false };
}

/// A socket that becomes readable on each SIGCHLD.
pub(super) struct Wakeup(UnixStream, signal_hook::SigId);

impl Wakeup {
    pub fn new() -> nix::Result<Self> {
        // Whoever has started cudap may have had it blocked.
        signal::SigSet::from(Signal::SIGCHLD).thread_unblock()?;
        let open = || {
            let (ours, handler) = UnixStream::pair()?;
            ours.set_nonblocking(true)?;
            Ok(Self(ours, signal_hook::low_level::pipe::register(libc::SIGCHLD, handler)?))
        };
        open().map_err(|error: std::io::Error| Errno::from_raw(error.raw_os_error().unwrap_or(libc::EIO)))
    }

    pub fn notifier(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Whether a signal has come since the last call.
    pub fn take(&self) -> bool {
        std::iter::from_fn(|| (&self.0).read(&mut [0; 256]).ok().filter(|read| *read > 0)).count() > 0
    }
}

impl Drop for Wakeup {
    fn drop(&mut self) {
        signal_hook::low_level::unregister(self.1);
    }
}

impl Process {
    /// The next thing that happened, without waiting.
    pub fn next_event(&mut self) -> Result<Option<HostEvent>, HostError> {
        self.poll_vfork_children();
        if self.events.is_empty() && self.wakeup.take() {
            self.collect()?;
            self.resume_released()?;
        }
        while let Some(event) = self.events.pop_front() {
            if event.thread().is_none_or(|thread| self.is_thread_alive(thread)) {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// Whether a thread that has stopped is still there. Another can end it at any moment, by `exit` or `exec`.
    pub(crate) fn is_thread_alive(&self, thread: HostThreadId) -> bool {
        Registers::of(thread).is_ok()
    }

    /// Lets the process run for up to `time`, for callers that wait on it. Its events stay queued.
    pub(crate) fn run_for(&mut self, time: Duration) -> Result<(), HostError> {
        let timeout = PollTimeout::try_from(time).unwrap_or(PollTimeout::MAX);
        let _ = poll(&mut [PollFd::new(self.wakeup.notifier(), PollFlags::POLLIN)], timeout);
        self.wakeup.take();
        self.collect()?;
        self.skip_breakpoints(&[], false)?;
        if self.exit.is_some() { Err(Errno::ESRCH.into()) } else { self.resume_released() }
    }

    /// Whether [`Process::next_event`] has something that no notifier will announce.
    pub(crate) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// Resumes a thread after its event, or lets it resume with the process if that is paused.
    pub fn release(&mut self, thread: HostThreadId) -> Result<(), HostError> {
        if let Some(State::Stopped { reported, .. }) = self.threads.get_mut(&thread) {
            *reported = false;
        }
        self.resume_released()
    }

    /// Stops every thread, and keeps them so until [`Process::resume`].
    pub fn pause(&mut self) -> Result<(), HostError> {
        self.paused = true;
        self.stop_all().and_then(|()| self.end_group_stop())
    }

    /// For a paused process: ends a group-stop, during which its threads' registers cannot be read.
    pub(super) fn end_group_stop(&mut self) -> Result<(), HostError> {
        if self.is_suspended() {
            let _ = signal::kill(self.pid.into(), Signal::SIGCONT);
        }
        self.wait_until(|process| !process.is_suspended())
    }

    /// Whether a signal has stopped it.
    pub fn is_suspended(&self) -> bool {
        self.threads.values().any(|state| *state == State::Suspended)
    }

    /// Whether all threads are to stay stopped.
    pub(crate) fn is_paused(&self) -> bool {
        self.paused
    }

    /// How it has ended, if it has.
    pub fn exit(&self) -> Option<Exit> {
        self.exit
    }

    /// Lets every thread run.
    pub fn resume(&mut self) -> Result<(), HostError> {
        self.paused = false;
        self.resume_released()
    }

    /// Whether it has ended or is exiting, which makes calls on it and on its GPU fail.
    pub(crate) fn is_exiting(&mut self) -> bool {
        let _ = self.await_change();
        self.exit.is_some() || self.threads.keys().all(|thread| super::proc::is_exiting(*thread))
    }

    /// Asks it to end, as `kill` does.
    pub fn terminate(&self) {
        if self.exit.is_none() {
            let _ = signal::kill(self.pid.into(), Signal::SIGTERM);
        }
    }

    /// Ends it, and the children that are still in its own process group. Returns how it ended, which may have been
    /// earlier.
    pub fn kill(&mut self) -> Exit {
        if self.exit.is_none() {
            // Only a process that cudap has launched in its own session leads its group.
            if self.start_mode == StartMode::Launched && !self.detaches_on_exit {
                let _ = signal::killpg(self.pid.into(), Signal::SIGKILL);
            }
            let _ = signal::kill(self.pid.into(), Signal::SIGKILL);
            let _ = self.wait_until(|process| process.exit.is_some());
        }
        *self.exit.get_or_insert(Exit::Signal(libc::SIGKILL))
    }

    pub(super) fn stop_all(&mut self) -> Result<(), HostError> {
        for (thread, _) in self.threads.iter().filter(|(_, state)| **state == State::Running) {
            let _ = ptrace::interrupt((*thread).into());
        }
        let runs = |(thread, state): (&HostThreadId, &State)| *state == State::Running && !is_zombie(*thread);
        self.wait_until(|process| !process.threads.iter().any(runs))
    }

    pub(super) fn wait_until(&mut self, done: impl Fn(&Self) -> bool) -> Result<(), HostError> {
        let began = Instant::now();
        while !done(self) && began.elapsed() < STOP_TIMEOUT {
            self.await_change()?;
        }
        Ok(())
    }

    /// Waits a moment for a thread to change, and handles every change.
    pub(super) fn await_change(&mut self) -> Result<(), HostError> {
        let _ = poll(&mut [PollFd::new(self.wakeup.notifier(), PollFlags::POLLIN)], 20u8);
        self.wakeup.take();
        // A thread in `vfork` does not stop until its child has been served to its end.
        self.poll_vfork_children();
        self.collect()
    }

    /// Handles every change. The main thread comes last, since it is not reported to end before the others are.
    fn collect(&mut self) -> Result<(), HostError> {
        let mut threads: Vec<_> = self.threads.keys().copied().collect();
        threads.sort_by_key(|thread| *thread != self.pid);
        let mut has_stops = false;
        while let Some(thread) = threads.pop() {
            if let Some(change) = wait(thread, false) {
                has_stops |= matches!(change, WaitStatus::Stopped { .. });
                threads.extend(self.handle_change(thread, change)?);
            }
        }
        if !has_stops && self.exit.is_none() && self.reap_unknown_threads() { self.collect() } else { Ok(()) }
    }

    /// A thread whose creator was killed before it could report it is traced all the same, and the process can neither
    /// end nor execute a program until that one has been waited for. Returns whether there was one.
    fn reap_unknown_threads(&self) -> bool {
        let unknown = super::proc::threads(self.pid).into_iter().filter(|thread| !self.threads.contains_key(thread));
        let dead = unknown.filter(|thread| is_zombie(*thread));
        dead.filter(|thread| matches!(wait(*thread, false), Some(WaitStatus::Ended(_)))).count() > 0
    }

    /// Handles one change. Returns the thread that it has created, if any.
    pub(super) fn handle_change(
        &mut self,
        thread: HostThreadId,
        change: WaitStatus,
    ) -> Result<Option<HostThreadId>, HostError> {
        let WaitStatus::Stopped { signal, event } = change else {
            self.threads.remove(&thread);
            if let (WaitStatus::Ended(exit), true) = (change, thread == self.pid) {
                self.exit = Some(exit);
                self.events.push_back(HostEvent::Exited(exit));
            }
            return Ok(None);
        };
        if event == libc::PTRACE_EVENT_STOP || event == 0 && signal != libc::SIGTRAP {
            self.restart_syscall(thread, (event == 0).then_some(signal));
        }
        let mut new_thread = None;
        let state = match event {
            libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK => {
                // It fails only if the thread has been killed meanwhile.
                if let Ok(child) = ptrace::getevent(thread.into()).map(|child| HostThreadId(child as i32)) {
                    // The kind of event depends on the child's exit signal, and only hints at what the two share.
                    let usual = match event {
                        libc::PTRACE_EVENT_CLONE => libc::CLONE_THREAD,
                        libc::PTRACE_EVENT_VFORK => libc::CLONE_VM,
                        _ => 0,
                    };
                    let flags = Registers::of(thread).ok().and_then(|it| it.clone_flags(&self.memory)).unwrap_or(usual);
                    match flags & libc::CLONE_THREAD {
                        0 => self.handle_fork(child, flags & libc::CLONE_VM != 0),
                        _ => new_thread = self.threads.insert(child, State::Running).is_none().then_some(child),
                    }
                }
                State::RESUMABLE
            }
            libc::PTRACE_EVENT_EXEC => {
                self.memory = Memory::open(self.pid)?;
                self.traps.clear();
                super::trap_registry::forget(self.pid);
                (self.cleared, self.at_breakpoint, self.stepping, self.watchpoints) = Default::default();
                // Whichever thread has made the call now has the first one's id.
                self.events.retain(|event| event.thread().is_none());
                self.loader = Default::default();
                self.events.push_back(HostEvent::Executed(thread));
                State::REPORTED
            }
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP && !self.is_detaching => {
                restart(libc::PTRACE_LISTEN, thread, 0)?;
                let is_first = !self.paused && self.threads.values().all(|state| *state != State::Suspended);
                self.events.extend(is_first.then_some(HostEvent::Suspended(signal)));
                State::Suspended
            }
            0 if signal == libc::SIGTRAP => self.handle_sigtrap(thread),
            0 => self.handle_signal(thread, signal),
            // This is also how a new thread first stops, and it inherits no watchpoint.
            _ => {
                let _ = (!self.watchpoints.is_empty()).then(|| arch::arm_watchpoints(thread, &self.watchpoints));
                State::RESUMABLE
            }
        };
        self.threads.insert(thread, state);
        Ok(new_thread)
    }

    /// The state of a thread that is about to get `number`.
    pub(super) fn handle_signal(&mut self, thread: HostThreadId, number: i32) -> State {
        use libc::{SIGBUS, SIGINT, SIGSEGV, SIGTERM};
        let is_routine = matches!(
            number,
            libc::SIGCHLD
                | libc::SIGALRM
                | libc::SIGVTALRM
                | libc::SIGPROF
                | libc::SIGWINCH
                | libc::SIGURG
                | libc::SIGIO
                | libc::SIGCONT
                | libc::SIGSTOP
                | 32..
        );
        let has_bit = |mask| super::proc::has_signal(thread, mask, number);
        let is_handled = !is_routine && ["SigCgt", "SigIgn"].into_iter().any(has_bit);
        let Signals { crashes, termination, all } = self.signals;
        let (is_crash, ends_job) = (super::is_crash(number), termination && matches!(number, SIGINT | SIGTERM));
        let mut reported = !self.taken_signals.has_returned(number)
            && (ends_job || all && !is_routine || crashes && is_crash && !is_handled);
        if reported && !is_crash && thread != self.pid && super::is_drivers_thread(thread) {
            if ends_job {
                self.taken_signals.taken.push(number);
                self.events.push_back(HostEvent::SignalTaken(number));
            }
            if ends_job || self.send_to_own_thread(number) {
                return State::RESUMABLE;
            }
            reported = false;
        }
        if reported {
            let fault = ptrace::getsiginfo(thread.into())
                .ok()
                .filter(|info| matches!(number, SIGSEGV | SIGBUS) && (1..libc::SI_KERNEL).contains(&info.si_code));
            // SAFETY: the kernel fills in the address of these two signals when it raises them for an access.
            let address = fault.map(|info| HostAddr(unsafe { info.si_addr() } as u64));
            self.events.push_back(HostEvent::Signalled(thread, Signalled { number, address, is_handled }));
        }
        State::Stopped { signal: number, trap: None, reported }
    }

    /// Resumes each thread that stopped for nothing of interest, unless the process is paused.
    pub(super) fn resume_released(&mut self) -> Result<(), HostError> {
        if self.paused { Ok(()) } else { self.resume_where(|_, _| true) }
    }

    /// Resumes those of them that `pick` takes, given the thread and whether the process is paused.
    pub(super) fn resume_where(&mut self, pick: impl Fn(HostThreadId, bool) -> bool) -> Result<(), HostError> {
        self.step_past_traps(&pick)?;
        for (thread, state) in self.threads.iter_mut().filter(|(thread, _)| pick(**thread, self.paused)) {
            if let State::Stopped { signal, reported: false, .. } = *state {
                restart(libc::PTRACE_CONT, *thread, signal)?;
                *state = State::Running;
            }
        }
        Ok(())
    }
}
