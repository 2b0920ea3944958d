//! An engine that is no descendant of its supervisor.
//!
//! A scheduler ends a step by killing all its processes at once, which leaves an engine no time to detach. So a process
//! of another step starts a *deputy*. That takes the supervisor's streams, command line and variables, starts the engine,
//! and passes its status on.

use std::ffi::OsStr;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signalfd::SignalFd;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sendmsg};
use nix::unistd::geteuid;

use crate::signals::{forget_inherited_signals, set_of, terminating};
use crate::supervise::{Group, engine_in, relay_signals, take_signals};

/// The hidden command of cudap's that is a deputy. Its argument is the supervisor's id.
pub const DEPUTY_COMMAND: &str = "deputy";
/// How long a deputy may take to call.
const PATIENCE: Duration = Duration::from_secs(5);
const INTERVAL_MS: u8 = 100;
/// The engine has to see the GPUs that its own cgroup allows, so it keeps this variable of the process that has started it.
const GPUS: &str = "CUDA_VISIBLE_DEVICES";

fn address(supervisor: u32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("cudap-supervisor-{supervisor}"))
}

/// The id of the process at the other end, if that is the user's own.
fn peer(stream: &UnixStream) -> Option<u32> {
    getsockopt(stream, PeerCredentials).ok().filter(|it| it.uid() == geteuid().as_raw()).map(|it| it.pid() as u32)
}

/// Whether a process with this command line is a deputy.
pub fn is_deputy(words: &[String]) -> bool {
    matches!(words, [program, command, supervisor] if command == DEPUTY_COMMAND && *program == format!("/proc/{supervisor}/exe"))
}

/// The supervisor's link to an engine that a deputy has started. That is in [a session of its own](Group::Session).
pub struct Deputy {
    link: UnixStream,
    signals: SignalFd,
}

impl Deputy {
    /// Has `run` give a command to a shell in this process's namespaces, and waits for the deputy that this starts.
    /// The engine is to get the signals of one in `group`.
    pub fn start(group: Group, run: impl FnOnce(&str) -> io::Result<()>) -> io::Result<Self> {
        let (signals, own) = (take_signals(group)?, std::process::id());
        let listener = UnixListener::bind_addr(&address(own)?)?;
        run(&format!("unset LD_PRELOAD; /proc/{own}/exe {DEPUTY_COMMAND} {own} >/dev/null 2>&1 &"))?;
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            let has_caller = poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], INTERVAL_MS) == Ok(1);
            if let Some((link, _)) = has_caller.then(|| listener.accept()).transpose()?
                && peer(&link).is_some()
            {
                let streams = [ControlMessage::ScmRights(&[0, 1, 2])];
                sendmsg::<()>(link.as_raw_fd(), &[IoSlice::new(&[0])], &streams, MsgFlags::empty(), None)?;
                return Ok(Self { link, signals });
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    /// Relays signals to the engine, and gives its status. There is none if the deputy has been killed.
    pub fn supervise(self) -> io::Result<Option<ExitCode>> {
        relay_signals(&self.link, &self.signals)
    }
}

/// The program's files must close when it closes them.
fn close_inherited_files() -> io::Result<()> {
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    let files: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: this process has opened none of them but that of the listing, which is closed already.
    files.into_iter().filter(|file| *file > 2).for_each(|file| _ = unsafe { nix::libc::close(file) });
    Ok(())
}

fn receive_streams(link: &UnixStream) -> io::Result<[OwnedFd; 3]> {
    let (mut byte, mut room) = ([0], nix::cmsg_space!([RawFd; 3]));
    let mut parts = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(link.as_raw_fd(), &mut parts, Some(&mut room), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let Some(ControlMessageOwned::ScmRights(files)) = message.cmsgs()?.next() else {
        return Err(io::ErrorKind::UnexpectedEof.into());
    };
    // SAFETY: the kernel has just opened them for this process.
    let files = Vec::from_iter(files.into_iter().map(|file| unsafe { OwnedFd::from_raw_fd(file) }));
    files.try_into().map_err(|_| io::ErrorKind::InvalidData.into())
}

/// The strings of a file such as `cmdline`, each of which ends with a zero.
fn strings(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == 0).map(|string| string.strip_suffix(&[0]).unwrap_or(string))
}

/// Is the deputy of `supervisor`, until the engine has ended.
pub fn serve_as_deputy(supervisor: u32) -> io::Result<()> {
    close_inherited_files()?;
    nix::unistd::setsid()?;
    forget_inherited_signals();
    set_of(terminating()).thread_block()?;
    let link = UnixStream::connect_addr(&address(supervisor)?)?;
    if peer(&link) != Some(supervisor) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let ([input, output, errors], folder) = (receive_streams(&link)?, format!("/proc/{supervisor}"));
    let (words, variables) = (std::fs::read(format!("{folder}/cmdline"))?, std::fs::read(format!("{folder}/environ"))?);
    let variables = strings(&variables).filter_map(|entry| {
        let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
        Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..]))).filter(|(name, _)| *name != GPUS)
    });
    let mut command = engine_in(Group::Session, &link)?;
    command.args(strings(&words).skip(1).map(OsStr::from_bytes)).current_dir(format!("{folder}/cwd"));
    command.env_clear().envs(variables).envs(std::env::var_os(GPUS).map(|value| (GPUS, value)));
    let mut engine = command.stdin(input).stdout(output).stderr(errors).spawn()?;
    drop(command);
    let status = engine.wait()?;
    (&link).write_all(&[status.code().or(status.signal().map(|number| 128 + number)).unwrap_or_default() as u8])
}
