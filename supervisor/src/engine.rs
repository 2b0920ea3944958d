//! The engine's side.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Instant;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout};

use crate::relay::{Received, Relay};
use crate::signals::{BLOCKED, IGNORED, set_of, terminating};

/// The process name of an engine, which is also its first argument. `pkill cudap` must not find it.
pub const ENGINE_NAME: &str = "cuda-dap-engine";

/// The argument after the name has the link's descriptor, and the signals that the supervisor was started with.
pub(crate) fn command_with(link: Option<BorrowedFd>) -> Command {
    // This path works even after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    let link = link.map(|link| link.as_raw_fd().to_string()).unwrap_or_default();
    command.arg0(ENGINE_NAME).arg(format!("{link}:{}:{}", IGNORED.load(Relaxed), BLOCKED.load(Relaxed)));
    command
}

/// Starts another engine from this one. It has no supervisor, and takes a command line of cudap's.
pub fn engine_command() -> Command {
    command_with(None)
}

/// Whether this process is an engine.
pub fn is_engine() -> bool {
    std::env::args_os().next().is_some_and(|name| name == ENGINE_NAME)
}

/// What the user has written after `cudap`.
pub fn arguments() -> impl Iterator<Item = OsString> {
    std::env::args_os().skip(1 + usize::from(is_engine()))
}

fn own_signals() -> nix::Result<SignalFd> {
    SignalFd::with_flags(&set_of(terminating()), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

/// What an engine is told by its supervisor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    /// It has received a signal.
    Signal(Received),
    /// It has been killed.
    Gone,
}

/// An engine's link to its supervisor.
pub struct Supervisor(UnixStream);

static SUPERVISOR: OnceLock<Option<Supervisor>> = OnceLock::new();

type Listener = Box<dyn FnMut(Notice) + Send>;
static LISTENER: Mutex<Option<Listener>> = Mutex::new(None);
/// Whether a listener has had [`Notice::Gone`], which a later one needs too.
static IS_GONE: AtomicBool = AtomicBool::new(false);

impl Supervisor {
    /// This engine's supervisor, if it has one. The first call sets the process up as an engine, if it is one, and must
    /// come before any other thread starts.
    pub fn get() -> Option<&'static Self> {
        SUPERVISOR.get_or_init(Self::from_arguments).as_ref()
    }

    fn from_arguments() -> Option<Self> {
        let header = std::env::args_os().nth(1).filter(|_| is_engine())?.into_string().ok()?;
        let [link, ignored, blocked] = header.split(':').collect::<Vec<_>>().try_into().ok()?;
        IGNORED.store(ignored.parse().ok()?, Relaxed);
        BLOCKED.store(blocked.parse().ok()?, Relaxed);
        let _ = nix::sys::prctl::set_name(&CString::new(ENGINE_NAME).ok()?);
        // It has to go on serving a program that Ctrl-Z is about to stop.
        let _ = set_of(terminating().chain([libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU])).thread_block();
        // SAFETY: the supervisor has left this descriptor open for this call alone.
        let link = unsafe { UnixStream::from_raw_fd(link.parse().ok().filter(|link| *link > 2)?) };
        fcntl(&link, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).ok()?;
        Some(Self(link))
    }

    /// Its process.
    pub(crate) fn pid(&self) -> nix::Result<Pid> {
        getsockopt(&self.0, PeerCredentials).map(|peer| Pid::from_raw(peer.pid()))
    }

    /// For just before a program is launched, which the signals so far have not reached. [`Supervisor::listen`] follows.
    pub fn discard_pending_signals(&self) {
        let _ = own_signals().map(|own| own.for_each(drop));
    }

    /// Has a thread call `on_notice` with each notice, in the place of any earlier listener.
    pub fn listen(&'static self, on_notice: impl FnMut(Notice) + Send + 'static) -> io::Result<()> {
        let listener = || LISTENER.lock().unwrap_or_else(PoisonError::into_inner);
        let mut current = listener();
        if current.replace(Box::new(on_notice)).is_some() {
            current.iter_mut().filter(|_| IS_GONE.load(Relaxed)).for_each(|on_notice| on_notice(Notice::Gone));
            return Ok(());
        }
        let on_notice = move |notice| {
            let mut current = listener();
            IS_GONE.store(notice == Notice::Gone, Relaxed);
            current.iter_mut().for_each(|on_notice| on_notice(notice))
        };
        let own = own_signals()?;
        let (link, mut relay) = (&self.0, Relay::new());
        let listen = move || {
            loop {
                let left = relay.deadline().map(|at| at.saturating_duration_since(Instant::now()).as_millis() + 1);
                let mut files = [link.as_fd(), own.as_fd()].map(|file| PollFd::new(file, PollFlags::POLLIN));
                let _ = poll(&mut files, left.and_then(|it| it.try_into().ok()).unwrap_or(PollTimeout::NONE));
                if files[0].any() == Some(true) {
                    let mut number = [0];
                    if (&*link).read_exact(&mut number).is_err() {
                        return on_notice(Notice::Gone);
                    }
                    relay.supervisor.push((number[0].into(), Instant::now()));
                }
                while let Ok(Some(signal)) = own.read_signal() {
                    relay.engine.push((signal.ssi_signo as i32, Instant::now()));
                }
                std::iter::from_fn(|| relay.take_decided(Instant::now())).map(Notice::Signal).for_each(on_notice);
            }
        };
        std::thread::Builder::new().name("signals".into()).spawn(listen).map(drop)
    }

    /// Lets the supervisor end with `status` while the engine goes on, and closes the streams that the two share.
    pub fn release(&self, status: u8) -> io::Result<()> {
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        dup2_stdin(&nothing).and(dup2_stdout(&nothing)).and(dup2_stderr(&nothing))?;
        (&self.0).write_all(&[status])
    }
}
