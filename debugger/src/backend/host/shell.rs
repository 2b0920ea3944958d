//! Having a running process start another, which then is in that one's cgroups and not in cudap's.

use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::{Signal, kill};

use super::ptrace::{hold_signals, set_signal_mask};
use super::{AttachError, HostError, Process, StartMode, is_stopped};
use crate::ids::HostThreadId;

/// The room for the command, and above it for the stack of `system`.
const ROOM: u64 = 256 << 10;
/// How long a process may take to stop again.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

impl Process {
    /// `system` runs in a child that has no exit signal, so the program neither gets SIGCHLD nor can wait for it. That
    /// child shares its memory, so no page is copied and no handler of `fork` runs.
    fn call_system(&mut self, thread: HostThreadId, command: &str) -> Result<(), HostError> {
        let system =
            self.library_named("libc.so").and_then(|libc| libc.symbol("system")).ok_or(HostError::CallFailed)?;
        let room = self.allocate(thread, ROOM)?;
        self.memory.write(room, command.as_bytes())?;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_UNTRACED;
        let child = self.call_libc(thread, "clone", [system.0, room.0 + ROOM, flags as u64, room.0, 0, 0])? as i32;
        if child > 0 {
            self.call_libc(thread, "waitpid", [child as u64, 0, libc::__WCLONE as u64, 0, 0, 0])?;
        }
        self.call_libc(thread, "munmap", [room.0, ROOM, 0, 0, 0, 0])?;
        if child > 0 { Ok(()) } else { Err(HostError::CallFailed) }
    }
}

/// Has a process that is not being traced run a short command of the shell's. It is paused until that has ended.
pub fn run_shell_in(pid: HostThreadId, command: &str) -> Result<(), AttachError> {
    let was_stopped = is_stopped(pid);
    let mut process = Process::attach(pid, StartMode::Attached)?;
    let call = |process: &mut Process, thread| {
        // The child inherits the program's handlers, which must not run in it.
        let mask = hold_signals(thread)?;
        let called = process.call_system(thread, command);
        set_signal_mask(thread, mask).map_or_else(|error| Err(error.into()), |()| called)
    };
    let called = process.with_thread_for_call(None, |_, activity| activity, call);
    drop(process);
    // Attaching has ended that stop.
    if was_stopped && kill(pid.into(), Signal::SIGSTOP).is_ok() {
        let began = Instant::now();
        while !is_stopped(pid) && began.elapsed() < STOP_TIMEOUT {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    Ok(called??)
}
