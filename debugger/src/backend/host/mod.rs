//! The program's own process, under ptrace.
//!
//! The kernel ties a tracee to the thread that attached, so a [`Process`] stays on the thread that launched it. It
//! waits only for its own threads, never for any child.

mod agent_file;
mod attach;
mod call;
mod call_site;
mod children;
mod cuda_frames;
mod detour;
mod driver_threads;
mod error;
mod event;
mod flight_recorder;
mod libraries;
mod loader;
mod maps;
mod memory;
mod output;
mod proc;
mod ptrace;
mod python;
mod sandbox;
mod shell;
mod spawn;
mod stack;
mod start_mode;
mod syscall_restart;
mod thread;
mod threads;
mod trap_registry;
mod traps;
mod watchpoints;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;

pub use attach::AttachError;
pub(crate) use call::Activity;
pub use call_site::{CallSite, own_call, own_line};
pub(super) use cuda_frames::api_name;
pub(crate) use cuda_frames::{called_function, first_own_frame, is_cuda, is_hook, is_nvidia_library, is_stub};
pub(crate) use driver_threads::DRIVER_THREAD_PREFIX;
pub use driver_threads::is_drivers_thread;
pub use error::HostError;
pub use event::{Exit, HostEvent, Signalled, Signals, is_crash, signal_name};
pub use flight_recorder::Collectives;
pub(crate) use flight_recorder::FlightRecorder;
pub use libraries::Library;
pub use maps::mapped_files;
pub use memory::Memory;
pub use output::Stream;
pub use proc::{command_line, environment, has_signal, is_stopped, status_field};
pub(crate) use python::{Python, PythonFrame, PythonItem, interleave, interleave_by_name};
pub(crate) use sandbox::{PrivateMemory, Sandbox};
pub use shell::run_shell_in;
pub use spawn::{Command, LaunchError, Streams};
pub use stack::{HostFrame, HostSymbols};
pub use start_mode::StartMode;
pub(super) use thread::{HostThread, access_register};
pub(crate) use trap_registry::remove_all_traps;

use crate::arch::{HardwareWatchpoint, Registers};
use crate::ids::{HostAddr, HostThreadId};

/// A traced program. Dropping it kills it, or detaches if it [is to keep running](Process::detaches_on_exit).
pub struct Process {
    pid: HostThreadId,
    memory: Memory,
    output: output::Output,
    wakeup: threads::Wakeup,
    threads: BTreeMap<HostThreadId, threads::State>,
    start_mode: StartMode,
    detaches_on_exit: bool,
    traps: HashMap<HostAddr, traps::Trap>,
    /// The threads whose user breakpoint has been reported, and an internal trap at the same address not yet.
    at_breakpoint: HashSet<HostThreadId>,
    /// The threads that are to run one instruction when they are next resumed.
    stepping: HashSet<HostThreadId>,
    restarts: syscall_restart::Restarts,
    loader: loader::Loader,
    watchpoints: Vec<HardwareWatchpoint>,
    signals: Signals,
    taken_signals: driver_threads::TakenSignals,
    children: children::Children,
    /// Whether it is a child whose memory is still its parent's.
    shares_memory: bool,
    /// Whether it is about to be detached from.
    is_detaching: bool,
    /// Cleared traps, which a thread may have reached just before.
    cleared: HashSet<HostAddr>,
    events: VecDeque<HostEvent>,
    /// Whether all threads are to stay stopped.
    paused: bool,
    exit: Option<Exit>,
    one_thread_only: PhantomData<*const ()>,
}

impl Process {
    /// One that is paused, and has no threads yet.
    fn new(pid: HostThreadId, start_mode: StartMode, memory: Memory, wakeup: threads::Wakeup) -> Self {
        let (output, threads, traps, at_breakpoint, stepping, watchpoints, signals, children, cleared, events) =
            Default::default();
        let (paused, exit, one_thread_only) = (true, None, PhantomData);
        Self {
            pid,
            memory,
            output,
            wakeup,
            threads,
            start_mode,
            detaches_on_exit: start_mode == StartMode::Attached,
            traps,
            at_breakpoint,
            stepping,
            restarts: Default::default(),
            loader: loader::Loader::default(),
            watchpoints,
            signals,
            taken_signals: Default::default(),
            children,
            shares_memory: false,
            is_detaching: false,
            cleared,
            events,
            paused,
            exit,
            one_thread_only,
        }
    }

    /// How it came to be traced.
    pub(crate) fn start_mode(&self) -> StartMode {
        self.start_mode
    }

    /// Whether it keeps running when cudap exits or is killed.
    pub(crate) fn detaches_on_exit(&self) -> bool {
        self.detaches_on_exit
    }

    /// Chooses the signals that are reported.
    pub(crate) fn report_signals(&mut self, signals: Signals) {
        self.signals = signals;
    }

    /// Its process id, which is also that of its first thread.
    pub fn pid(&self) -> HostThreadId {
        self.pid
    }

    /// Its memory.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// What to wait on before [`Process::next_event`] and [`Process::take_output`] have anything new.
    pub(crate) fn notifiers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.output.notifiers().chain([self.wakeup.notifier()]).chain(self.children.notifiers())
    }

    /// Whether it can still print to cudap.
    pub(crate) fn has_output(&self) -> bool {
        self.output.notifiers().next().is_some()
    }

    /// Some of what it has printed since the last call.
    pub fn take_output(&mut self) -> Vec<(Stream, String)> {
        self.output.take()
    }

    /// Its threads, with the names that they gave themselves.
    pub fn threads(&self) -> Vec<(HostThreadId, String)> {
        let name = |id| std::fs::read(format!("/proc/{}/task/{id}/comm", self.pid)).unwrap_or_default();
        // Ids wrap around, so those below the main thread's are the newest.
        let in_order = self.threads.range(self.pid..).chain(self.threads.range(..self.pid));
        in_order.map(|(id, _)| (*id, String::from_utf8_lossy(&name(id)).trim_end().into())).collect()
    }

    /// Whether this is one of them.
    pub(crate) fn has_thread(&self, thread: HostThreadId) -> bool {
        self.threads.contains_key(&thread)
    }

    /// The next instruction of a stopped thread.
    pub fn pc(&self, thread: HostThreadId) -> Result<HostAddr, HostError> {
        Ok(Registers::of(thread)?.pc())
    }

    /// Whether a stopped thread has a system call to finish, or to restart, before its next instruction.
    pub(crate) fn is_in_system_call(&self, thread: HostThreadId) -> bool {
        Registers::of(thread).is_ok_and(Registers::is_in_system_call)
    }

    /// For a thread at the first instruction of a function: where the function returns to.
    pub(crate) fn return_address(&self, thread: HostThreadId) -> Result<HostAddr, HostError> {
        Registers::of(thread)?.return_address(&self.memory)
    }

    /// For a thread at the first instruction of a function: its first six integer arguments.
    pub fn arguments(&self, thread: HostThreadId) -> Result<[u64; 6], HostError> {
        Ok(Registers::of(thread)?.arguments())
    }

    /// For a thread at the first instruction of a function: changes one argument.
    pub(crate) fn set_argument(&self, thread: HostThreadId, index: usize, value: u64) -> Result<(), HostError> {
        let registers = Registers::of(thread)?;
        let mut arguments = registers.arguments();
        arguments[index] = value;
        Ok(registers.with_arguments(arguments).store(thread)?)
    }

    /// For a thread that has just returned from a function: its integer result.
    pub fn result(&self, thread: HostThreadId) -> Result<u64, HostError> {
        Ok(Registers::of(thread)?.result())
    }

    /// For a thread that has just returned from a function: changes its result.
    pub(crate) fn set_result(&self, thread: HostThreadId, value: u64) -> Result<(), HostError> {
        Ok(Registers::of(thread)?.with_result(value).store(thread)?)
    }

    /// Has a thread that is trapped at the first instruction of a function return `value` instead of running it.
    pub(crate) fn skip_call(&mut self, thread: HostThreadId, value: u64) -> Result<(), HostError> {
        Registers::of(thread)?.returned(&self.memory)?.with_result(value).store(thread)?;
        self.threads.insert(thread, threads::State::REPORTED);
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.detaches_on_exit {
            self.detach()
        } else {
            _ = self.kill()
        }
        trap_registry::forget(self.pid);
    }
}
