//! Attaching to a running process, and detaching.

use nix::errno::Errno;
use nix::libc;
use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill};

use super::proc::is_zombie;
use super::ptrace::{WaitStatus, restart, wait};
use super::threads::{State, Wakeup};
use super::{Exit, HostError, HostEvent, Memory, Process, StartMode, proc, status_field};
use crate::ids::HostThreadId;

/// Why a process cannot be attached to. Each message ends with what to do.
#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    /// There is no such process.
    #[error("There is no process {0}, or it has ended. `nvidia-smi` and `ps` list the ones that are running.")]
    NoSuchProcess(HostThreadId),
    /// It is a thread.
    #[error("{0} is a thread of process {1}. Attach to that.")]
    Thread(HostThreadId, String),
    /// The kernel lets nobody trace its first thread.
    #[error("The first thread of process {0} has exited, so it cannot be attached to. Launch it from cudap.")]
    LeaderExited(HostThreadId),
    /// It is cudap.
    #[error("Process {0} is this cudap itself. Give the id of the program.")]
    IsSelf(HostThreadId),
    /// Another debugger has it.
    #[error("Process {0} is being traced by process {1} ({2}). Detach that first, or go back to its run.")]
    Traced(HostThreadId, i32, String),
    /// It is not the user's.
    #[error("Process {0} belongs to the user with id {1}. Run cudap as that user, or as root.")]
    OtherUser(HostThreadId, String),
    /// The kernel's policy forbids it.
    #[error(
        "This machine lets a debugger trace only what it has started (kernel.yama.ptrace_scope is {0}). Run `sudo sysctl kernel.yama.ptrace_scope=0`, run cudap as root, or launch the program from cudap."
    )]
    PtraceScope(String),
    /// The kernel has refused for another reason.
    #[error("This machine does not let cudap trace process {} ({}). In a container add `--cap-add=SYS_PTRACE`. A program that is setuid, or not dumpable, needs root.", .0, .1.desc())]
    Refused(HostThreadId, Errno),
    /// It could not be controlled once traced.
    #[error("{0}")]
    Host(#[from] HostError),
}

/// Whether this is the process of cudap's that the user sees.
fn is_supervisor(pid: HostThreadId) -> bool {
    let file = |process: &str| std::fs::read_link(format!("/proc/{process}/exe")).ok();
    nix::unistd::getppid() == pid.into() && file(&pid.to_string()) == file("self")
}

fn explain(pid: HostThreadId, error: Errno) -> AttachError {
    let user = |process| Some(status_field(process, "Uid")?.split_whitespace().next()?.to_string());
    let (owner, own) = (user(pid), user(HostThreadId(std::process::id() as i32)));
    let tracer = status_field(pid, "TracerPid").and_then(|id| id.parse().ok()).filter(|id| *id != 0);
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match (owner, tracer) {
        (None, _) => AttachError::NoSuchProcess(pid),
        _ if is_zombie(pid) && proc::threads(pid).len() > 1 => AttachError::LeaderExited(pid),
        _ if error == Errno::ESRCH || is_zombie(pid) => AttachError::NoSuchProcess(pid),
        (_, Some(tracer)) => {
            let process = status_field(HostThreadId(tracer), "Tgid").and_then(|id| id.parse().ok()).unwrap_or(tracer);
            AttachError::Traced(pid, process, status_field(HostThreadId(process), "Name").unwrap_or_default())
        }
        (Some(owner), _) if own.as_ref().is_some_and(|own| *own != owner && own != "0") => {
            AttachError::OtherUser(pid, owner)
        }
        _ if !matches!(scope.trim(), "" | "0") => AttachError::PtraceScope(scope.trim().into()),
        _ => AttachError::Refused(pid, error),
    }
}

impl Process {
    /// Attaches to a running process, and pauses it. One that a signal had stopped will run when it is resumed.
    pub fn attach(pid: HostThreadId, start_mode: StartMode) -> Result<Self, AttachError> {
        match status_field(pid, "Tgid").filter(|_| pid.0 > 0) {
            None => return Err(AttachError::NoSuchProcess(pid)),
            Some(process) if process != pid.to_string() => return Err(AttachError::Thread(pid, process)),
            Some(_) if pid.0 as u32 == std::process::id() || is_supervisor(pid) => {
                return Err(AttachError::IsSelf(pid));
            }
            Some(_) => {}
        }
        // The kernel asks the same of those who open its memory as of those who trace it.
        let memory = Memory::open(pid).map_err(|_| explain(pid, Errno::EPERM))?;
        let mut process = Self::new(pid, StartMode::Attached, memory, Wakeup::new().map_err(HostError::from)?);
        ptrace::seize(pid.into(), start_mode.options()).map_err(|error| explain(pid, error))?;
        (process.start_mode, process.detaches_on_exit) = (start_mode, start_mode == StartMode::Attached);
        process.threads = [(pid, State::Running)].into();
        // A thread that is not traced yet may start another.
        loop {
            process.stop_all()?;
            let new = proc::threads(pid).into_iter().filter(|thread| !process.threads.contains_key(thread));
            let new: Vec<_> =
                new.filter(|thread| ptrace::seize((*thread).into(), start_mode.options()).is_ok()).collect();
            if new.is_empty() {
                break;
            }
            process.threads.extend(new.into_iter().map(|thread| (thread, State::Running)));
        }
        process.cancel_pending_stop();
        process.end_group_stop()?;
        if process.exit.is_some() { Err(AttachError::NoSuchProcess(pid)) } else { Ok(process) }
    }

    /// A SIGSTOP that was sent just before the attach may not have been delivered yet. It would stop the process in the
    /// middle of the first call that cudap makes in it. SIGCONT discards it, also if a thread has dequeued it already.
    fn cancel_pending_stop(&self) {
        let is_dequeued = |state: &State| matches!(state, State::Stopped { signal: libc::SIGSTOP, .. });
        if proc::has_signal(self.pid, "ShdPnd", libc::SIGSTOP) || self.threads.values().any(is_dequeued) {
            let _ = kill(self.pid.into(), Signal::SIGCONT);
        }
    }

    /// Lets this process and its descendants trace it, where otherwise only its ancestors may. With 0 none may. The call is
    /// made in the stopped thread `waiting`, if there is one.
    pub(crate) fn allow_tracer(&mut self, tracer: u64, waiting: Option<HostThreadId>) -> Result<(), HostError> {
        let arguments = [libc::PR_SET_PTRACER as u64, tracer, 0, 0, 0, 0];
        let call = |process: &mut Self, thread| _ = process.call_libc(thread, "prctl", arguments);
        self.with_thread_for_call(waiting, |_, activity| activity, call)
    }

    /// Makes it keep running when cudap exits or is killed.
    pub(crate) fn set_detach_on_exit(&mut self) {
        self.detaches_on_exit = true;
        let _ = self.stop_all();
        // It fails for a thread that has been killed meanwhile.
        self.threads.keys().for_each(|thread| _ = ptrace::setoptions((*thread).into(), StartMode::Attached.options()));
        let _ = self.resume_released();
    }

    /// For one that cudap has started and has detached from: how it has ended, if it has.
    pub(crate) fn reap(&mut self) -> Option<Exit> {
        self.wakeup.take();
        if let Some(WaitStatus::Ended(exit)) = self.exit.is_none().then(|| wait(self.pid, false)).flatten() {
            self.exit = Some(exit);
        }
        self.exit
    }

    fn remove_traps(&mut self) {
        self.paused = true;
        let _ = self.stop_all();
        let _ = self.set_watchpoints(&[]);
        self.drain_traps();
        super::trap_registry::forget(self.pid);
        for (at, trap) in self.traps.drain().filter(|_| !self.shares_memory) {
            let _ = self.memory.write(at, &trap.original);
        }
        self.events.retain(|event| matches!(event, HostEvent::Exited(_)));
    }

    /// Removes every trap and watchpoint, and resumes all threads. It stays traced.
    pub(crate) fn clear_and_resume(&mut self) {
        self.remove_traps();
        (self.signals, self.stepping) = Default::default();
        for state in self.threads.values_mut() {
            if let State::Stopped { reported, .. } = state {
                *reported = false;
            }
        }
        let _ = self.resume();
    }

    /// Removes every trap and watchpoint, and stops tracing it.
    pub fn detach(&mut self) {
        self.children.detach_all();
        if self.exit.is_some() || self.threads.is_empty() {
            return;
        }
        // A thread that a signal has stopped takes no request until it is interrupted.
        self.threads.values_mut().filter(|state| **state == State::Suspended).for_each(|state| *state = State::Running);
        self.is_detaching = true;
        self.remove_traps();
        for (thread, state) in std::mem::take(&mut self.threads) {
            let _ = restart(
                libc::PTRACE_DETACH,
                thread,
                if let State::Stopped { signal, .. } = state { signal } else { 0 },
            );
        }
        self.children.detach_all();
        self.resend_signals();
    }

    /// A thread that was interrupted just as it ran a trap has a SIGTRAP pending, which would kill it after the detach.
    fn drain_traps(&mut self) {
        let has_trap = |thread: &HostThreadId| proc::has_signal(*thread, "SigPnd", libc::SIGTRAP);
        let resumable = self.threads.iter().filter(|(_, state)| **state == State::RESUMABLE).map(|(thread, _)| *thread);
        for thread in resumable.filter(has_trap).collect::<Vec<_>>() {
            self.threads.insert(thread, State::Running);
            let _ = restart(libc::PTRACE_CONT, thread, 0);
            let _ = self.wait_until(|process| process.threads.get(&thread) != Some(&State::Running));
        }
    }
}
