//! Job control for an engine in [a session of its own](crate::Group::Session), to which the kernel applies none.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid, getppid};

use crate::Supervisor;

/// How often a job that is not in the foreground is looked at.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The supervisor's process group, which the user's shell stops and continues.
pub struct Job {
    group: Pid,
    /// The supervisor's `/proc/N/stat`.
    status: File,
}

#[derive(PartialEq)]
enum State {
    /// It has its terminal, has none, or has ended.
    Foreground,
    Background,
    Stopped,
}

impl Job {
    /// That of this engine.
    pub fn of_supervisor() -> io::Result<Self> {
        let pid = Supervisor::get().map_or(Ok(getppid()), Supervisor::pid)?;
        Ok(Self { group: getpgid(Some(pid))?, status: File::open(format!("/proc/{pid}/stat"))? })
    }

    fn state(&self) -> State {
        let mut bytes = [0; 256];
        let length = self.status.read_at(&mut bytes, 0).unwrap_or(0);
        let after_name = bytes[..length].rsplit(|byte| *byte == b')').next().unwrap_or_default();
        let mut fields = str::from_utf8(after_name).unwrap_or_default().split_ascii_whitespace();
        match (fields.next(), fields.nth(4).and_then(|group| group.parse::<i32>().ok())) {
            (Some("T"), _) => State::Stopped,
            (_, Some(foreground @ 1..)) if foreground != self.group.as_raw() => State::Background,
            _ => State::Foreground,
        }
    }

    /// Whether the terminal is this job's to read and to set.
    pub fn is_in_foreground(&self) -> bool {
        self.state() == State::Foreground
    }

    /// Stops the job as reading the terminal from the background would, until it is in the foreground or `gives_up`.
    pub fn wait_for_foreground(&self, gives_up: impl Fn() -> bool) {
        if !self.is_in_foreground() {
            self.suspend(gives_up);
        }
    }

    /// Stops the job, and returns when it is in the foreground again or `gives_up`. A signal handler may call it.
    pub fn suspend(&self, gives_up: impl Fn() -> bool) {
        let mut is_due = true;
        while !gives_up() {
            // The supervisor relays SIGTSTP. Unlike SIGSTOP, this does not stop a job that no shell could continue.
            let _ = is_due.then(|| killpg(self.group, Signal::SIGTTIN));
            std::thread::sleep(POLL_INTERVAL);
            match self.state() {
                State::Foreground => return,
                // One that `kill` has continued gets a turn to relay the signal.
                state => is_due = state == State::Background && !is_due,
            }
        }
    }
}
