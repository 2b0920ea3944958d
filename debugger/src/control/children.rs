//! The program's descendants, which are followed until one starts CUDA.
//!
//! The Debugger API serves one program in each process. So a descendant is stopped at `cuInit` and reported, for
//! another cudap to attach to.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::getsid;

use crate::backend::host::{HostError, HostEvent, Process, command_line, status_field};
use crate::backend::live::DriverWatch;
use crate::ids::HostThreadId;
use crate::launcher::Placement;
use crate::text::file_name;

/// How long a child waits for its debugger.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(30);

/// A descendant that is about to start CUDA, and waits for a debugger.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Child {
    /// Its process.
    pub pid: HostThreadId,
    /// Its program's file name.
    pub program: String,
    /// Its number in its job, if a launcher has given it one.
    pub rank: Option<u32>,
}

impl std::fmt::Display for Child {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.rank {
            Some(rank) => write!(f, "rank {rank} ({}, process {})", self.program, self.pid),
            None => write!(f, "{} (process {})", self.program, self.pid),
        }
    }
}

#[derive(Default)]
pub(super) struct ChildTracker {
    followed: Vec<(Process, DriverWatch)>,
    /// Those that have been reported, and until when each one waits.
    waiting: Vec<(Child, Instant)>,
}

/// Serves a child's events. Gives the thread that is at `cuInit`, if one is, and an error once the child has exited.
fn serve(process: &mut Process, watch: &mut DriverWatch) -> Result<Option<HostThreadId>, HostError> {
    while let Some(event) = process.next_event()? {
        match event {
            HostEvent::Exited(_) => return Err(nix::Error::ESRCH.into()),
            HostEvent::Trapped(thread, at) if watch.driver_starting_at(at).is_some() => return Ok(Some(thread)),
            HostEvent::Trapped(thread, at) => {
                watch.trapped(process, thread, at).and_then(|_| process.release(thread))?
            }
            HostEvent::Executed(thread) => {
                *watch = DriverWatch::arm(process)?;
                process.release(thread)?
            }
            _ => {}
        }
    }
    Ok(None)
}

/// Stops a child with SIGSTOP, and detaches so that another debugger can attach. `thread` is at `cuInit`, if one is.
fn stop_for_debugger(mut process: Process, thread: Option<HostThreadId>) -> Child {
    let pid = process.pid();
    // Yama may allow only ancestors to trace a process, and the next cudap is none. That one undoes this setting.
    let _ = process.allow_tracer(u64::MAX, thread);
    let _ = process.pause();
    let _ = kill(pid.into(), Signal::SIGSTOP);
    let program = command_line(pid).first().map(|path| file_name(path.as_ref()).into()).unwrap_or_default();
    Child { pid, program, rank: Placement::of(pid).rank }
}

fn is_claimed(pid: HostThreadId) -> bool {
    let has_ended = status_field(pid, "State").is_none_or(|state| state.starts_with('Z'));
    has_ended || status_field(pid, "TracerPid").is_some_and(|tracer| tracer != "0")
}

impl ChildTracker {
    pub fn notifiers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.followed.iter().flat_map(|(process, _)| process.notifiers())
    }

    pub fn deadline(&self) -> Option<Instant> {
        let now = self.followed.iter().any(|(process, _)| process.has_events()).then(Instant::now);
        self.waiting.iter().map(|(_, until)| *until).chain(now).min()
    }

    /// Starts to follow `new` children, and serves all. Gives those that have reached `cuInit`.
    pub fn serve(&mut self, mut new: Vec<Process>) -> Vec<Child> {
        let mut ready = Vec::new();
        for (mut process, mut watch) in std::mem::take(&mut self.followed) {
            let served = serve(&mut process, &mut watch);
            new.extend(process.take_children());
            match served {
                Ok(Some(thread)) => ready.push(stop_for_debugger(process, Some(thread))),
                Ok(None) => self.followed.push((process, watch)),
                Err(_) => {}
            }
        }
        for mut process in new {
            let watch =
                DriverWatch::for_running_process(&mut process).and_then(|watch| process.resume().map(|()| watch));
            self.followed.extend(watch.ok().map(|watch| (process, watch)));
        }
        self.waiting.extend(ready.iter().map(|child| (child.clone(), Instant::now() + ATTACH_TIMEOUT)));
        ready
    }

    /// The one with this id.
    pub fn followed(&mut self, pid: HostThreadId) -> Option<&mut Process> {
        self.followed.iter_mut().map(|(process, _)| process).find(|process| process.pid() == pid)
    }

    /// Has the one with this id wait for another debugger.
    pub fn hand_over(&mut self, pid: HostThreadId) -> Option<Child> {
        let (process, _) = self.followed.extract_if(.., |(process, _)| process.pid() == pid).last()?;
        let child = stop_for_debugger(process, None);
        self.waiting.push((child.clone(), Instant::now() + ATTACH_TIMEOUT));
        Some(child)
    }

    /// Kills those that are in the session of `program`. A daemon has left that.
    pub fn kill(&mut self, program: HostThreadId) {
        let session = |pid: HostThreadId| getsid(Some(pid.into())).ok();
        let own = self.followed.iter_mut().filter(|(process, _)| session(process.pid()) == session(program));
        own.for_each(|(process, _)| _ = process.kill());
    }

    /// Resumes the children that `pick` takes, given each and whether its time is up. Gives those that had no debugger.
    pub fn release(&mut self, pick: impl Fn(&Child, bool) -> bool) -> Vec<Child> {
        let picked = self.waiting.extract_if(.., |(child, until)| pick(child, *until <= Instant::now()));
        picked
            .map(|(child, _)| child)
            .filter(|it| !is_claimed(it.pid) && kill(it.pid.into(), Signal::SIGCONT).is_ok())
            .collect()
    }
}

impl Drop for ChildTracker {
    fn drop(&mut self) {
        self.release(|_, _| true);
    }
}
