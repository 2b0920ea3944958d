//! What happens to a process: traps, signals and its exit.

use crate::ids::{HostAddr, HostThreadId};

/// How a program ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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

/// Whether a process that gets this signal has crashed, unless it handles it.
pub fn is_crash(number: i32) -> bool {
    use nix::libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    matches!(number, SIGABRT | SIGBUS | SIGFPE | SIGILL | SIGSEGV | SIGSYS | SIGTRAP)
}

/// A signal that is about to be delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Signalled {
    /// Its number.
    pub number: i32,
    /// For a bad access: the address.
    pub address: Option<HostAddr>,
    /// Whether the program has a handler for it, or ignores it.
    pub is_handled: bool,
}

/// Which signals stop a thread.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Signals {
    /// Those of a crash, unless the program handles them.
    pub crashes: bool,
    /// SIGINT and SIGTERM.
    pub termination: bool,
    /// All but routine ones, such as those of timers.
    pub all: bool,
}

/// Something that happened to the process. A thread that an event names stays stopped until it is released.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostEvent {
    /// A thread reached a trap.
    Trapped(HostThreadId, HostAddr),
    /// It has called `exec`, and so lost every trap and all threads but this one.
    Executed(HostThreadId),
    /// It started a child process, which runs on undisturbed unless children are
    /// [followed](super::Process::follow_children).
    Forked,
    /// A thread hit a [user breakpoint](super::Process::set_breakpoints), or has finished a single step. It
    /// is resumed by [`release_from_breakpoint`](super::Process::release_from_breakpoint).
    Breakpoint(HostThreadId, HostAddr),
    /// A thread has hit the [watchpoints](super::Process::set_watchpoints) in this mask.
    Watchpoint(HostThreadId, u8),
    /// A thread is about to get a signal that the user wants [reported](super::Process::report_signals).
    Signalled(HostThreadId, Signalled),
    /// SIGINT or SIGTERM has come to a thread of the driver's, which runs on without it. It has to be
    /// [sent again](super::Process::resend_signals).
    SignalTaken(i32),
    /// The loader has changed what is mapped, in a thread that could not be kept waiting.
    LibrariesChanged,
    /// This signal has stopped it, as it would with no debugger.
    Suspended(i32),
    /// It ended.
    Exited(Exit),
}

impl HostEvent {
    /// The thread that it has stopped.
    pub(super) fn thread(self) -> Option<HostThreadId> {
        match self {
            Self::Trapped(thread, _)
            | Self::Breakpoint(thread, _)
            | Self::Watchpoint(thread, _)
            | Self::Signalled(thread, _) => Some(thread),
            Self::Executed(_)
            | Self::Forked
            | Self::SignalTaken(_)
            | Self::LibrariesChanged
            | Self::Suspended(_)
            | Self::Exited(_) => None,
        }
    }
}
