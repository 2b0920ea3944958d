//! The program's own process, under ptrace.
//!
//! The kernel ties a tracee to the thread that attached, so a [`Process`] stays on the thread that launched it. It
//! waits only for its own threads, never for any child.

mod call;
mod detour;
mod libraries;
mod memory;
mod output;
mod ptrace;
mod spawn;
mod stack;
mod threads;
mod traps;
mod x86_64;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;

pub use libraries::Library;
pub use memory::Memory;
pub use output::Stream;
pub use spawn::{Command, LaunchError};
pub use stack::{HostFrame, HostSymbols};
pub use x86_64::Relay;

use crate::ids::{HostAddr, HostThreadId};

/// Why the process could not be read or controlled.
#[derive(Debug, thiserror::Error)]
pub enum HostError {
    /// The kernel refused a request.
    #[error("cannot control the program: {0}")]
    Ptrace(#[from] nix::Error),
    /// Its memory could not be read or written.
    #[error("cannot reach the program's memory at {0}: {1}")]
    Memory(HostAddr, std::io::Error),
    /// A function that cudap called in it did not return.
    #[error("a call into the program did not return")]
    CallFailed,
    /// It would not load cudap's library.
    #[error("the program would not load cudap's library from /proc")]
    NotLoaded,
    /// The start of a function is not understood.
    #[error("the function at {0} cannot be diverted")]
    CannotDivert(HostAddr),
}

/// How a program ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// With this status.
    Code(i32),
    /// Of this signal.
    Signal(i32),
}

impl Exit {
    /// The status that a shell would report.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

/// `SIGSEGV`, or `signal 40` for one that has no name.
pub fn signal_name(number: i32) -> String {
    nix::sys::signal::Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string())
}

/// Something that happened to the process. A thread that an event names stands still until it is released.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostEvent {
    /// A thread reached a trap.
    Trapped(HostThreadId, HostAddr),
    /// It became another program, and so lost every trap and all threads but this one.
    Executed(HostThreadId),
    /// It started a child process, which runs on undisturbed.
    Forked,
    /// It ended.
    Exited(Exit),
}

/// A launched program. Dropping it kills it.
pub struct Process {
    pid: HostThreadId,
    memory: Memory,
    output: output::Output,
    wakeup: threads::Wakeup,
    threads: BTreeMap<HostThreadId, threads::State>,
    /// The byte that each trap replaced.
    traps: HashMap<HostAddr, u8>,
    /// Cleared traps, which a thread may have reached just before.
    cleared: HashSet<HostAddr>,
    events: VecDeque<HostEvent>,
    /// Whether all threads are to stand still.
    held: bool,
    exit: Option<Exit>,
    one_thread_only: PhantomData<*const ()>,
}

impl Process {
    /// Its process id, which is also that of its first thread.
    pub fn pid(&self) -> HostThreadId {
        self.pid
    }

    /// Its memory.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// What to wait on before [`Process::next_event`] and [`Process::take_output`] have anything new.
    pub fn notifiers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.output.notifiers().chain([self.wakeup.notifier()])
    }

    /// Some of what it has printed since the last call.
    pub fn take_output(&mut self) -> Vec<(Stream, String)> {
        self.output.take()
    }

    /// Its threads, with the names that they gave themselves.
    pub fn threads(&self) -> Vec<(HostThreadId, String)> {
        let name = |id| std::fs::read(format!("/proc/{}/task/{id}/comm", self.pid)).unwrap_or_default();
        self.threads.keys().map(|id| (*id, String::from_utf8_lossy(&name(id)).trim_end().into())).collect()
    }

    /// The next instruction of a thread that stands still.
    pub fn pc(&self, thread: HostThreadId) -> Result<HostAddr, HostError> {
        Ok(x86_64::Registers::of(thread)?.pc())
    }

    /// For a thread at the first instruction of a function: where the function returns to.
    pub fn return_address(&self, thread: HostThreadId) -> Result<HostAddr, HostError> {
        x86_64::Registers::of(thread)?.return_address(&self.memory)
    }

    /// For a thread at the first instruction of a function: its first six integer arguments.
    pub fn arguments(&self, thread: HostThreadId) -> Result<[u64; 6], HostError> {
        Ok(x86_64::Registers::of(thread)?.arguments())
    }

    /// Changes one of those.
    pub fn set_argument(&self, thread: HostThreadId, index: usize, value: u64) -> Result<(), HostError> {
        let registers = x86_64::Registers::of(thread)?;
        let mut arguments = registers.arguments();
        arguments[index] = value;
        Ok(registers.with_arguments(arguments).store(thread)?)
    }

    /// For a thread that has just returned from a function: its integer result.
    pub fn result(&self, thread: HostThreadId) -> Result<u64, HostError> {
        Ok(x86_64::Registers::of(thread)?.result())
    }

    /// Changes that.
    pub fn set_result(&self, thread: HostThreadId, value: u64) -> Result<(), HostError> {
        Ok(x86_64::Registers::of(thread)?.with_result(value).store(thread)?)
    }

    /// Has a thread that is trapped at the first instruction of a function return `value` instead of running it.
    pub fn skip_call(&mut self, thread: HostThreadId, value: u64) -> Result<(), HostError> {
        x86_64::Registers::of(thread)?.returned(&self.memory)?.with_result(value).store(thread)?;
        self.threads.insert(thread, threads::State::REPORTED);
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
