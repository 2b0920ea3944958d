//! Locks by which the cudaps of a machine take turns at being attached to a GPU, or at tracing a process.
//!
//! Each is an abstract socket that its holder listens on, so it works across users and goes with its process. A waiter
//! connects to it, which tells the holder. Any process can take such a name, so a wait is always bounded.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};

use crate::ids::HostThreadId;
use crate::task::Task;

/// How long the holder of a GPU is waited for. It may in turn be waiting for a kernel that only this cudap can let go.
const GPU_PATIENCE: Duration = Duration::from_secs(10);
/// The same for that of a process, which may time a wait and then save dumps. It waits for nothing of this cudap's.
const PROCESS_PATIENCE: Duration = Duration::from_secs(120);
/// How often a waiter reports its progress, and so can be cancelled.
const INTERVAL_MS: u8 = 50;

/// Some locks that this cudap holds.
#[derive(Default)]
pub(crate) struct Locks {
    held: Vec<UnixListener>,
    /// Whether another cudap had one of them first.
    pub took_turns: bool,
}

/// Waits until the present holder of `name` has let go, and says whether it has.
fn await_release(name: &str, patience: Duration, task: &dyn Task) -> nix::Result<bool> {
    let waiter = socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC, None)?;
    connect(waiter.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
    let began = Instant::now();
    while began.elapsed() < patience && task.progress("Waiting for another cudap", 0, 1).is_ok() {
        if poll(&mut [PollFd::new(waiter.as_fd(), PollFlags::POLLIN)], INTERVAL_MS) == Ok(1) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Locks {
    /// Takes the locks of `gpus`, which are sorted, as far as they can be had. Only with `may_wait` does it wait.
    pub fn on_gpus(gpus: impl IntoIterator<Item = u64>, may_wait: bool, task: &dyn Task) -> Self {
        let names = gpus.into_iter().map(|gpu| format!("cudap/gpu/{gpu:016x}"));
        Self::acquire(names, may_wait.then_some(GPU_PATIENCE), task)
    }

    /// Takes those of `processes`.
    pub fn on_processes(processes: BTreeSet<HostThreadId>, task: &dyn Task) -> Self {
        Self::acquire(processes.iter().map(|pid| format!("cudap/process/{pid}")), Some(PROCESS_PATIENCE), task)
    }

    fn acquire(names: impl Iterator<Item = String>, mut patience: Option<Duration>, task: &dyn Task) -> Self {
        /// More than the ranks that fit on one GPU.
        const MAX_HOLDERS: usize = 128;
        let mut locks = Self::default();
        for name in names {
            for turn in 0..MAX_HOLDERS {
                match SocketAddr::from_abstract_name(&name).and_then(|address| UnixListener::bind_addr(&address)) {
                    Err(error) if error.kind() == ErrorKind::AddrInUse && patience.is_some() => {}
                    bound => {
                        locks.took_turns |= turn > 0;
                        locks.held.extend(bound);
                        break;
                    }
                }
                // After an error the holder has just gone.
                if await_release(&name, patience.unwrap_or_default(), task) == Ok(false) {
                    // That holder most likely has the others too.
                    patience = None;
                    break;
                }
            }
        }
        locks
    }

    /// Whether another cudap waits for one of them.
    pub fn is_wanted(&self) -> bool {
        let mut files: Vec<_> = self.held.iter().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)).collect();
        poll(&mut files, 0u8).is_ok_and(|ready| ready > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::NoProgress;

    /// Counts how often a wait asks whether to go on, and says no.
    #[derive(Default)]
    struct Impatient(std::cell::Cell<u32>);

    impl Task for Impatient {
        fn progress(&self, _: &str, _: u64, _: u64) -> Result<(), crate::task::Cancelled> {
            self.0.set(self.0.get() + 1);
            Err(crate::task::Cancelled)
        }
    }

    #[test]
    fn after_one_wait_in_vain_only_free_locks_are_taken() {
        let gpus = [1, 2, 3].map(|number| u64::from(std::process::id()) << 16 | number << 56);
        let (_first, task) = (Locks::on_gpus(gpus[..2].to_vec(), true, &NoProgress), Impatient::default());
        assert_eq!((Locks::on_gpus(gpus, true, &task).held.len(), task.0.get()), (1, 1));
    }

    #[test]
    fn a_waiter_is_seen_and_gets_the_lock_when_its_holder_lets_go() {
        let gpu = u64::from(std::process::id());
        let first = Locks::on_gpus([gpu], true, &NoProgress);
        assert!(first.held.len() == 1 && !first.took_turns && !first.is_wanted());
        assert!(Locks::on_gpus([gpu], false, &NoProgress).held.is_empty() && !first.is_wanted());
        assert!(!Locks::on_gpus([gpu << 32], true, &NoProgress).took_turns);

        let second = std::thread::spawn(move || Locks::on_gpus([gpu], true, &NoProgress));
        while !first.is_wanted() {
            std::thread::yield_now();
        }
        assert_eq!(await_release(&format!("cudap/gpu/{gpu:016x}"), Duration::ZERO, &NoProgress), Ok(false));
        drop(first);
        let second = second.join().unwrap();
        assert!(second.held.len() == 1 && second.took_turns);
    }
}
