//! The supervisor's side.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::engine::command_with;
use crate::signals::{exit_by_signal, set_ignored, set_of, terminating};

/// `timeout` signals its child and then the whole group. The kernel coalesces the two while the first is pending.
const COALESCE_DELAY: Duration = Duration::from_millis(1);

/// The process group that the engine is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    /// The supervisor's, where a program that it starts has the terminal and the job's signals.
    Shared,
    /// One of its own, so that it outlives a kill of the supervisor's whole group.
    Own,
    /// The same in a session of its own, for an engine that has a prompt. Job control does not keep it from the
    /// terminal, whose signals it gets only as notices. [`Job`](crate::Job) tells it when to leave the terminal alone.
    Session,
}

/// Blocks the signals that are relayed to an engine in `group`, and gives the file that has them.
pub(crate) fn take_signals(group: Group) -> io::Result<SignalFd> {
    let of_terminal = [libc::SIGTSTP, libc::SIGWINCH].into_iter().filter(|_| group == Group::Session);
    let taken = set_of(terminating().chain(of_terminal));
    taken.thread_block()?;
    Ok(SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

/// The command for an engine whose end of the link to its supervisor is `link`. The caller adds cudap's arguments.
pub(crate) fn engine_in(group: Group, link: &UnixStream) -> io::Result<Command> {
    // Otherwise the engine's status might be thrown away.
    set_ignored(libc::SIGCHLD, false);
    fcntl(link, FcntlArg::F_SETFD(FdFlag::empty()))?;
    let mut command = command_with(Some(link.as_fd()));
    match group {
        Group::Shared => {}
        Group::Own => _ = command.process_group(0),
        // SAFETY: `setsid` is safe to call between fork and exec.
        Group::Session => _ = unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) },
    }
    Ok(command)
}

/// Relays `signals` until the link closes, or gives the status to end with.
pub(crate) fn relay_signals(mut link: &UnixStream, signals: &SignalFd) -> io::Result<Option<ExitCode>> {
    loop {
        let mut files = [link.as_fd(), signals.as_fd()].map(|file| PollFd::new(file, PollFlags::POLLIN));
        let _ = poll(&mut files, PollTimeout::NONE);
        if files[0].any() == Some(true) {
            break;
        }
        std::thread::sleep(COALESCE_DELAY);
        while let Some(signal) = signals.read_signal()? {
            // If the engine has just ended, the next turn sees that.
            let _ = link.write_all(&[signal.ssi_signo as u8]);
        }
    }
    let mut status = [0];
    Ok(link.read_exact(&mut status).ok().map(|()| status[0].into()))
}

/// Has an engine do what this process's command line says, and ends as that does. No other thread may be running.
pub fn supervise(group: Group) -> io::Result<ExitCode> {
    let (signals, (link, theirs)) = (take_signals(group)?, UnixStream::pair()?);
    let mut engine = engine_in(group, &theirs)?.args(std::env::args_os().skip(1)).spawn()?;
    drop(theirs);
    if let Some(status) = relay_signals(&link, &signals)? {
        return Ok(status);
    }
    let status = engine.wait()?;
    if let Some(signal) = status.signal() {
        exit_by_signal(signal);
    }
    Ok((status.code().unwrap_or_default() as u8).into())
}
