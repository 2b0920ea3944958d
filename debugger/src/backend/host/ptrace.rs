//! The ptrace and wait calls that nix cannot make, since its `Signal` has no real-time signals.

use nix::errno::Errno;
use nix::libc;

use super::Exit;
use crate::ids::HostThreadId;

/// A result of `waitpid`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitStatus {
    Ended(Exit),
    /// It is no longer traced, as when another thread executed a program.
    Untraced,
    /// It stopped on this signal, with this `PTRACE_EVENT` or 0.
    Stopped {
        signal: i32,
        event: i32,
    },
}

pub(super) fn wait(thread: HostThreadId, block: bool) -> Option<WaitStatus> {
    let mut status = 0;
    loop {
        // SAFETY: the pointer is to a local.
        let result =
            unsafe { libc::waitpid(thread.0, &mut status, libc::__WALL | if block { 0 } else { libc::WNOHANG }) };
        return match Errno::result(result) {
            Err(Errno::EINTR) => continue,
            Err(_) => Some(WaitStatus::Untraced),
            Ok(0) => None,
            Ok(_) if libc::WIFEXITED(status) => Some(WaitStatus::Ended(Exit::Code(libc::WEXITSTATUS(status)))),
            Ok(_) if libc::WIFSIGNALED(status) => Some(WaitStatus::Ended(Exit::Signal(libc::WTERMSIG(status)))),
            Ok(_) => Some(WaitStatus::Stopped { signal: libc::WSTOPSIG(status), event: status >> 16 }),
        };
    }
}

/// Restarts a thread with `PTRACE_CONT`, `PTRACE_SINGLESTEP`, `PTRACE_SYSEMU`, `PTRACE_LISTEN` or `PTRACE_DETACH`.
pub(super) fn restart(request: libc::c_uint, thread: HostThreadId, signal: i32) -> nix::Result<()> {
    // SAFETY: these requests take a signal's number and no pointer.
    match Errno::result(unsafe { libc::ptrace(request, thread.0, 0usize, signal as usize) }) {
        // The thread has been killed meanwhile, which the next wait reports.
        Ok(_) | Err(Errno::ESRCH) => Ok(()),
        Err(error) => Err(error),
    }
}

const PTRACE_GETSIGMASK: libc::c_uint = 0x420a;
const PTRACE_SETSIGMASK: libc::c_uint = 0x420b;

/// The signals that a thread blocks, with signal 1 as the lowest bit.
fn signal_mask(thread: HostThreadId) -> nix::Result<u64> {
    let mut mask = 0u64;
    // SAFETY: the kernel writes the stated eight bytes to a local.
    Errno::result(unsafe { libc::ptrace(PTRACE_GETSIGMASK, thread.0, size_of::<u64>(), &raw mut mask) }).map(|_| mask)
}

/// Has a stopped thread block all signals but those that its own instructions raise, and gives the mask that it had.
pub(super) fn hold_signals(thread: HostThreadId) -> nix::Result<u64> {
    let own = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP];
    let mask = signal_mask(thread)?;
    set_signal_mask(thread, own.iter().fold(u64::MAX, |mask, signal| mask & !(1 << (signal - 1)))).map(|()| mask)
}

pub(super) fn set_signal_mask(thread: HostThreadId, mask: u64) -> nix::Result<()> {
    // SAFETY: the kernel reads the stated eight bytes from a local.
    Errno::result(unsafe { libc::ptrace(PTRACE_SETSIGMASK, thread.0, size_of::<u64>(), &raw const mask) }).map(drop)
}
