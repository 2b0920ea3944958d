//! Calling the program's own functions, and allocating memory in it.

use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::ptrace;

use super::threads::State;
use super::{HostError, HostEvent, Process};
use crate::arch::{Registers, SavedRegisters};
use crate::ids::{HostAddr, HostThreadId};

/// How long a call may take. One that waits for a lock which its own thread holds would take for ever.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// How long other threads stay at user breakpoints during a call. After that it may be waiting for one of them.
const OTHER_THREADS_GRACE: Duration = Duration::from_secs(2);

/// What a thread is doing, from the best for a call to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    /// It waits in the kernel.
    Sleeping,
    /// It may be inside `malloc`.
    Running,
    /// It has stopped at a trap, or for a signal.
    Held,
}

impl Process {
    /// For a wait during which no events are handled: runs children, and resumes threads at the loader's hook, or with
    /// `all` at any user breakpoint. Those in `except` stay stopped.
    pub(super) fn skip_breakpoints(&mut self, except: &[HostThreadId], all: bool) -> Result<(), HostError> {
        self.poll_vfork_children();
        for event in std::mem::take(&mut self.events) {
            match event {
                HostEvent::Breakpoint(thread, at)
                    if !except.contains(&thread) && (all || self.loader.hook == Some(at)) =>
                {
                    tracing::debug!("resuming thread {thread} past {at}");
                    self.events.extend((self.loader.hook == Some(at)).then_some(HostEvent::LibrariesChanged));
                    self.release_from_breakpoint(thread)?
                }
                _ => self.events.push_back(event),
            }
        }
        Ok(())
    }

    /// Calls `function` in a thread that has reported an event, and then restores its registers. Other threads go
    /// on as before, so the function may wait for them. Arguments that it does not take are ignored.
    pub fn call(&mut self, thread: HostThreadId, function: HostAddr, arguments: [u64; 6]) -> Result<u64, HostError> {
        let state = *self.threads.get(&thread).ok_or(HostError::CallFailed)?;
        // The program's entry point runs once, so nothing else will reach a trap there.
        let back = self.memory.entry().ok_or(HostError::CallFailed)?;
        let saved = SavedRegisters::take(thread)?;
        // The trap at the end of the call replaces the sender of a signal that the thread is about to get.
        let signal =
            ptrace::getsiginfo(thread.into()).ok().filter(|_| matches!(state, State::Stopped { signal: 1.., .. }));
        self.set_trap(back)?;
        saved.general.calling(function, arguments, back, &self.memory)?.store(thread)?;
        self.threads.insert(thread, State::RESUMABLE);
        let (was_stepping, had_reached) = (self.stepping.remove(&thread), self.at_breakpoint.remove(&thread));
        let earlier: Vec<_> = self.events.iter().copied().filter(|event| event.thread() == Some(thread)).collect();

        // A thread that has just come to the loader's hook holds the loader's lock, which the function may need.
        let is_loading = |id: &HostThreadId| {
            self.events
                .iter()
                .any(|it| matches!(*it, HostEvent::Breakpoint(own, at) if own == *id && self.loader.hook == Some(at)))
        };
        let waiting: Vec<_> = self.at_breakpoint.iter().copied().filter(|id| !is_loading(id)).chain([thread]).collect();
        let began = Instant::now();
        let returned = loop {
            let Some(state) = self.threads.get_mut(&thread) else { break false };
            match state {
                State::Stopped { trap: Some(at), .. } if *at == back => break true,
                State::Stopped { signal: libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGABRT, .. } => {
                    break false;
                }
                // A trap inside the called function is not reported.
                State::Stopped { reported, .. } => *reported = false,
                _ if began.elapsed() > CALL_TIMEOUT => break self.stop_all().map(|()| false)?,
                _ => {}
            }
            self.skip_breakpoints(&waiting, began.elapsed() > OTHER_THREADS_GRACE)?;
            self.resume_where(|id, paused| id == thread || !paused)?;
            self.await_change()?;
        };
        self.events.retain(|event| event.thread() != Some(thread));
        self.events.extend(earlier);
        self.stepping.extend(was_stepping.then_some(thread));
        self.at_breakpoint.remove(&thread);
        self.at_breakpoint.extend(had_reached.then_some(thread));
        self.clear_trap(back)?;
        let result = Registers::of(thread)?.result();
        let _ = signal.map(|signal| ptrace::setsiginfo(thread.into(), &signal));
        self.threads.insert(thread, state);
        if returned { Ok(result) } else { Err(HostError::CallFailed) }
    }

    /// [Calls](Process::call) a function of the C library.
    pub(crate) fn call_libc(
        &mut self,
        thread: HostThreadId,
        name: &str,
        arguments: [u64; 6],
    ) -> Result<u64, HostError> {
        let libraries = self.libraries();
        let function =
            libraries.iter().filter(|library| library.is_named("libc.so")).find_map(|library| library.symbol(name));
        self.call(thread, function.ok_or(HostError::CallFailed)?, arguments)
    }

    /// Maps `size` bytes of zeroed memory in the program, by a call in `thread`.
    pub fn allocate(&mut self, thread: HostThreadId, size: u64) -> Result<HostAddr, HostError> {
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        match self.call_libc(thread, "mmap", [0, size, access as u64, kind as u64, u64::MAX, 0])? {
            u64::MAX => Err(nix::Error::ENOMEM.into()),
            address => Ok(HostAddr(address)),
        }
    }

    /// Copies `bytes` and a terminating zero into new memory of the program, by a call in `thread`.
    pub(crate) fn allocate_bytes(&mut self, thread: HostThreadId, bytes: &[u8]) -> Result<HostAddr, HostError> {
        let address = self.allocate(thread, bytes.len() as u64 + 1)?;
        self.memory.write(address, bytes).map(|()| address)
    }

    /// One of the program's environment variables as it is now, by a call in `thread`. A `0` counts as not set.
    pub(crate) fn getenv(&mut self, thread: HostThreadId, name: &str) -> Result<Option<Vec<u8>>, HostError> {
        let name = self.allocate_bytes(thread, name.as_bytes())?;
        match self.call_libc(thread, "getenv", [name.0, 0, 0, 0, 0, 0])? {
            0 => Ok(None),
            value => {
                Ok(Some(self.memory.c_string(HostAddr(value), 4096)?).filter(|value| !matches!(&value[..], b"" | b"0")))
            }
        }
    }

    /// Stops a thread for `work` to make calls in, and then leaves it as it was. It is the stopped thread `waiting`, or
    /// else the one with the least `rank`, which is given its name and what it was doing.
    pub(crate) fn with_thread_for_call<K: Ord, T>(
        &mut self,
        waiting: Option<HostThreadId>,
        rank: impl Fn(&str, Activity) -> K,
        work: impl FnOnce(&mut Self, HostThreadId) -> T,
    ) -> Result<T, HostError> {
        if let Some(thread) = waiting {
            return Ok(work(self, thread));
        }
        let runs = |thread: &HostThreadId| {
            std::fs::read(format!("/proc/{}/task/{thread}/syscall", self.pid))
                .map_or(true, |state| state.starts_with(b"running"))
        };
        let threads: Vec<_> = self.threads().into_iter().map(|(thread, name)| (runs(&thread), thread, name)).collect();
        self.stop_all()?;
        let candidates = threads.iter().filter_map(|(runs, thread, name)| {
            let activity = match *self.threads.get(thread)? {
                State::RESUMABLE if *runs => Activity::Running,
                State::RESUMABLE => Activity::Sleeping,
                State::Stopped { .. } => Activity::Held,
                State::Running | State::Suspended => return None,
            };
            Some((rank(name, activity), *thread))
        });
        let (_, thread) = candidates.min_by(|one, other| one.0.cmp(&other.0)).ok_or(HostError::CallFailed)?;
        let Some(State::Stopped { reported, .. }) = self.threads.get_mut(&thread) else { unreachable!() };
        let was_reported = std::mem::replace(reported, true);
        let result = work(self, thread);
        if was_reported { self.resume_released() } else { self.release(thread) }.map(|()| result)
    }
}
