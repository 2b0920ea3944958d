//! Starts the program with the tracer in it, and passes signals on to it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};

use cudap_records::{PERIOD, SOCKET_VARIABLE};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

const TRACER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcudap_tracer.so"));

/// The variables that name a tool for CUDA and for NVTX to load.
pub const INJECTIONS: [&str; 2] = ["CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"];

pub struct Program {
    child: Child,
    pub status: Option<ExitStatus>,
    pub signals: SignalFd,
    mask_before: SigSet,
    /// The tracer is loaded from cudap's memory, which leaves no file behind and needs no folder that allows code.
    _tracer: File,
}

impl Program {
    /// It must be called before any other thread starts, since those take their signal mask from this one.
    pub fn start(words: &[OsString], socket: &str, keeps_stdout: bool) -> io::Result<Self> {
        use Signal::*;
        let mut tracer = File::from(memfd_create("cudap-tracer", MFdFlags::MFD_CLOEXEC)?);
        tracer.write_all(TRACER)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), tracer.as_raw_fd());
        let caught =
            SigSet::from_iter([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGXFSZ]);
        let signals = SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let mask_before = caught.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;

        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(INJECTIONS.map(|variable| (variable, &path))).env(SOCKET_VARIABLE, socket);
        if !keeps_stdout {
            command.stdout(io::stderr());
        }
        // SAFETY: both calls are safe between fork and exec.
        unsafe {
            command.pre_exec(move || Ok(mask_before.thread_set_mask().and(nix::sys::prctl::set_pdeathsig(SIGKILL))?))
        };
        let child = command.spawn().map_err(|error| {
            let name = words[0].display();
            let cure = match error.kind() {
                _ if cudap_debugger::text::is_python(words[0].as_ref()) => {
                    format!("For a script, write `python3 {name}`.")
                }
                _ if name.to_string().ends_with(".pftrace") => format!("To read a profile, write `--open {name}`."),
                io::ErrorKind::NotFound
                    if std::path::Path::new(&words[0]).is_file() && !name.to_string().contains('/') =>
                {
                    format!("For the file in this folder, write `./{name}`.")
                }
                _ => "Name an executable file after `--`.".into(),
            };
            io::Error::other(format!("Cannot run {name}: {error}. {cure}"))
        })?;
        Ok(Self { child, status: None, signals, mask_before, _tracer: tracer })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Takes the signals that have come. Says whether one asks cudap itself to stop, since the program had ended.
    /// `at_end` is called before the program is reaped.
    pub fn heed(&mut self, at_end: impl FnOnce()) -> io::Result<bool> {
        let (pid, mut is_told) = (Pid::from_raw(self.id() as i32), false);
        while let Some(arrival) = self.signals.read_signal()? {
            match Signal::try_from(arrival.ssi_signo as i32)? {
                Signal::SIGCHLD | Signal::SIGXFSZ => {}
                _ if self.status.is_some() => is_told = true,
                // A terminal sends these to the program too.
                Signal::SIGINT | Signal::SIGQUIT if arrival.ssi_code == nix::libc::SI_KERNEL => {}
                signal => {
                    // The tracer first sends what the program has done so far.
                    std::thread::sleep(PERIOD * 3 / 2);
                    _ = kill(pid, signal);
                }
            }
        }
        use nix::sys::wait::{Id, WaitPidFlag as Flag, WaitStatus, waitid};
        let ended = Flag::WEXITED | Flag::WNOHANG | Flag::WNOWAIT;
        if self.status.is_none() && waitid(Id::Pid(pid), ended) != Ok(WaitStatus::StillAlive) {
            at_end();
            self.status = Some(self.child.wait()?);
        }
        Ok(is_told)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        while let Ok(Some(_)) = self.signals.read_signal() {}
        // A file that may grow no more gives an error instead.
        let mut mask = self.mask_before;
        mask.add(Signal::SIGXFSZ);
        _ = mask.thread_set_mask();
    }
}
