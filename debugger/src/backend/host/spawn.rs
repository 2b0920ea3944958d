//! Starting a program under ptrace, stopped before its first instruction.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc;
use nix::sys::ptrace;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{AccessFlags, ForkResult, access, pipe2};

use super::ptrace::{WaitStatus, restart, wait};
use super::threads::{State, Wakeup};
use super::{HostError, HostEvent, Memory, Process, StartMode, output::Output};
use crate::arch;
use crate::ids::HostThreadId;
use crate::text::is_python;

/// A program to run.
#[derive(Debug, Clone, Default)]
pub struct Command {
    /// A path, taken from `cwd` if it is relative; or a bare name, looked for there and then in `PATH`.
    pub program: PathBuf,
    /// Its arguments, without its own name.
    pub args: Vec<OsString>,
    /// Where it starts. By default, where cudap runs.
    pub cwd: Option<PathBuf>,
    /// Changes to cudap's environment. `None` removes a variable.
    pub env: Vec<(OsString, Option<OsString>)>,
}

/// Where a program has its standard input, output and error.
#[derive(Default)]
pub enum Streams {
    /// It has no input, and prints to cudap.
    #[default]
    Captured,
    /// On this terminal.
    Terminal([OwnedFd; 3]),
    /// Where cudap has them, as under `time`. The program is found as a shell would find it, stays in cudap's process
    /// group and session, and outlives cudap.
    Inherited {
        /// Its standard output.
        output: OwnedFd,
        /// Sets its signals as they were when cudap started. It must be safe to call between `fork` and `exec`.
        restore_signals: fn(),
    },
}

impl Streams {
    /// cudap's own input and standard error, and `output`. Signals from their terminal do not reach the program.
    pub fn sharing_terminal(output: BorrowedFd) -> std::io::Result<Self> {
        let (input, errors) = (std::io::stdin(), std::io::stderr());
        let [input, output, errors] = [input.as_fd(), output, errors.as_fd()].map(|file| file.try_clone_to_owned());
        Ok(Self::Terminal([input?, output?, errors?]))
    }
}

/// Why a program could not be started. Each message ends with what to do.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    /// There is no such program.
    #[error("The program {} does not exist. Build it, or correct its path.", .0.display())]
    NotFound(PathBuf),
    /// It is a folder.
    #[error("{} is a directory. Name the executable as the program.", .0.display())]
    IsDirectory(PathBuf),
    /// It lacks the permission.
    #[error("{} is not executable. Name the built executable as the program, or make it one with `chmod +x`.", .0.display())]
    NotExecutable(PathBuf),
    /// The kernel would not run it.
    #[error("Cannot run {}: {}", .0.display(), exec_advice(*.1))]
    Exec(PathBuf, Errno),
    /// The working directory is no good.
    #[error("Cannot start in {}: {}. Correct `cwd`.", .0.display(), .1.desc())]
    Cwd(PathBuf, Errno),
    /// A string cannot be passed to a program.
    #[error("{0:?} cannot be passed to a program. Remove its NUL character, or the `=` from a variable's name.")]
    BadText(OsString),
    /// Tracing is not allowed.
    #[error("This machine does not let cudap trace the program ({}). In a container add `--cap-add=SYS_PTRACE`; otherwise set kernel.yama.ptrace_scope to 1 or 0.", .0.desc())]
    Ptrace(Errno),
    /// The machine ran out of something.
    #[error("Cannot start a process: {}. Check the limits on processes and open files.", .0.desc())]
    System(#[from] Errno),
    /// It could not be controlled once started.
    #[error("{0}")]
    Host(#[from] HostError),
}

fn exec_advice(error: Errno) -> String {
    match error {
        Errno::ENOEXEC => {
            format!(
                "it is neither an {} Linux executable nor a script that starts with `#!`. If it is a script, add that line.",
                arch::NAME
            )
        }
        Errno::ENOENT => {
            "the interpreter that it names does not exist. Check its `#!` line, line ending included.".into()
        }
        Errno::ETXTBSY => "it is still being written. Wait for the build to end.".into(),
        Errno::E2BIG => "its arguments and environment are too long. Shorten them.".into(),
        other => format!("{}. Check that it runs from a shell.", other.desc()),
    }
}

fn c_string(text: &OsStr) -> Result<CString, LaunchError> {
    CString::new(text.as_bytes()).map_err(|_| LaunchError::BadText(text.into()))
}

impl Command {
    fn directory(&self) -> Result<PathBuf, LaunchError> {
        let cwd = self.cwd.clone().filter(|cwd| !cwd.as_os_str().is_empty()).unwrap_or_else(|| ".".into());
        // The slash makes the kernel insist on a directory.
        access(&cwd.join(""), AccessFlags::X_OK).map_err(|error| LaunchError::Cwd(cwd.clone(), error))?;
        std::path::absolute(&cwd).map_err(|_| LaunchError::Cwd(cwd, Errno::ENOENT))
    }

    fn environment(&self) -> Result<Vec<(OsString, OsString)>, LaunchError> {
        let mut environment: Vec<_> = std::env::vars_os().collect();
        for (name, value) in &self.env {
            if name.is_empty() || name.as_bytes().contains(&b'=') {
                return Err(LaunchError::BadText(name.clone()));
            }
            environment.retain(|(own, _)| own != name);
            environment.extend(value.clone().map(|value| (name.clone(), value)));
        }
        Ok(environment)
    }

    /// For a Python script that cannot run by itself: the same under `python3`.
    fn interpreted(&self, cwd: &Path) -> Option<Self> {
        let script = Some(cwd.join(&self.program)).filter(|path| is_python(path) && path.is_file())?;
        let mut start = [0; 2];
        let has_line = File::open(&script).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!";
        let is_runnable = has_line && access(&script, AccessFlags::X_OK).is_ok();
        let args = [script.into()].into_iter().chain(self.args.clone()).collect();
        (!is_runnable).then(|| Self { program: "python3".into(), args, ..self.clone() })
    }

    /// Its file, and the name that it is to see for itself.
    fn find(&self, cwd: &Path, search: Option<&OsString>, as_shell: bool) -> Result<[PathBuf; 2], LaunchError> {
        let runnable = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
        let is_bare = !self.program.as_os_str().as_bytes().contains(&b'/');
        let folders = search.filter(|_| is_bare).into_iter().flat_map(std::env::split_paths);
        let mut on_path = folders.map(|folder| cwd.join(folder).join(&self.program));
        let direct = cwd.join(&self.program);
        let by_shell = || if is_bare { on_path.find(runnable) } else { Some(self.program.clone()).filter(runnable) };
        if let Some(found) = as_shell.then(by_shell).flatten() {
            return Ok([found, self.program.clone()]);
        }
        let from_here = std::path::absolute(&self.program).ok();
        match [direct.clone()].into_iter().chain(on_path).chain(from_here).find(runnable) {
            Some(found) => Ok([found.clone(), found]),
            None if direct.is_dir() => Err(LaunchError::IsDirectory(direct)),
            None if direct.exists() => Err(LaunchError::NotExecutable(direct)),
            None => Err(LaunchError::NotFound(direct)),
        }
    }
}

/// The limit on open files that cudap was started with, and so each program is. cudap's own is raised, since NVIDIA's
/// library leaves eight open after each run, and the usual limit would be reached after about 120 restarts.
static FILE_LIMIT: LazyLock<nix::Result<(u64, u64)>> = LazyLock::new(|| {
    getrlimit(Resource::RLIMIT_NOFILE)
        .inspect(|&(soft, hard)| _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(1 << 16)), hard))
});

/// All that the child needs, made beforehand: between `fork` and `exec` it must not allocate.
struct Child {
    program: CString,
    cwd: CString,
    args: Vec<*const libc::c_char>,
    env: Vec<*const libc::c_char>,
    stdio: [RawFd; 3],
    file_limit: Option<(u64, u64)>,
    /// For one that stays in cudap's session.
    restore_signals: Option<fn()>,
    /// The child reads one byte from this pipe once it is traced, or the end of the file if cudap dies first.
    gate: (RawFd, RawFd),
    failure: RawFd,
}

impl Child {
    fn run(&self) -> ! {
        // SAFETY: only async-signal-safe calls, on descriptors and NUL-terminated data that outlive them.
        unsafe {
            libc::close(self.gate.1);
            let mut byte = 0u8;
            if libc::read(self.gate.0, (&raw mut byte).cast(), 1) == 1 {
                if let Some(restore) = self.restore_signals {
                    restore();
                } else {
                    libc::setsid();
                    libc::ioctl(self.stdio[1], libc::TIOCSCTTY, 0);
                    // Rust ignores SIGPIPE, and an ignored signal or a mask would outlive the exec.
                    for signal in [libc::SIGPIPE, libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                        libc::signal(signal, libc::SIG_DFL);
                    }
                    libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
                }
                for (number, file) in (0..).zip(self.stdio) {
                    libc::dup2(file, number);
                }
                if let Some((soft, hard)) = self.file_limit {
                    let _ = setrlimit(Resource::RLIMIT_NOFILE, soft, hard);
                }
                if libc::chdir(self.cwd.as_ptr()) == 0 {
                    libc::execve(self.program.as_ptr(), self.args.as_ptr(), self.env.as_ptr());
                }
                libc::write(self.failure, Errno::last_raw().to_ne_bytes().as_ptr().cast(), 4);
            }
            libc::_exit(127)
        }
    }
}

impl Process {
    /// Starts a program. It is paused, with a [`HostEvent::Executed`] waiting.
    pub fn launch(command: &Command) -> Result<Self, LaunchError> {
        Self::launch_with_streams(command, Streams::Captured)
    }

    /// Starts a program with the given standard streams.
    pub(crate) fn launch_with_streams(command: &Command, streams: Streams) -> Result<Self, LaunchError> {
        let (cwd, environment) = (command.directory()?, command.environment()?);
        let interpreted = command.interpreted(&cwd);
        let command = interpreted.as_ref().unwrap_or(command);
        let restore_signals = match streams {
            Streams::Inherited { restore_signals, .. } => Some(restore_signals),
            _ => None,
        };
        let search = environment.iter().find(|(name, _)| name == "PATH").map(|(_, folders)| folders);
        let [program, name] = command.find(&cwd, search, restore_signals.is_some())?;
        let args = [name.as_os_str()].into_iter().chain(command.args.iter().map(OsString::as_os_str));
        let args = args.map(c_string).collect::<Result<Vec<_>, _>>()?;
        let env = environment.iter().map(|(name, value)| c_string(&[&**name, &**value].join(OsStr::new("="))));
        let env = env.collect::<Result<Vec<_>, _>>()?;
        let pointers =
            |strings: &[CString]| strings.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect();

        let (output, [stdin, stdout, stderr]) = match streams {
            Streams::Captured => {
                let (output, stdout, stderr) = Output::open()?;
                let stdin =
                    nix::fcntl::open("/dev/null", OFlag::O_RDONLY | OFlag::O_CLOEXEC, nix::sys::stat::Mode::empty())?;
                (output, [Some(stdin), Some(stdout), Some(stderr)])
            }
            Streams::Terminal(files) => (Output::default(), files.map(Some)),
            Streams::Inherited { output, .. } => (Output::default(), [None, Some(output), None]),
        };
        let (wakeup, number) =
            (Wakeup::new()?, |file: &Option<OwnedFd>, own| file.as_ref().map_or(own, AsRawFd::as_raw_fd));
        let (gate, failure) = (pipe2(OFlag::O_CLOEXEC)?, pipe2(OFlag::O_CLOEXEC)?);
        let child = Child {
            program: c_string(program.as_os_str())?,
            cwd: c_string(cwd.as_os_str())?,
            args: pointers(&args),
            env: pointers(&env),
            stdio: [number(&stdin, 0), number(&stdout, 1), number(&stderr, 2)],
            restore_signals,
            file_limit: FILE_LIMIT.ok(),
            gate: (gate.0.as_raw_fd(), gate.1.as_raw_fd()),
            failure: failure.1.as_raw_fd(),
        };
        // SAFETY: the child makes only async-signal-safe calls.
        let ForkResult::Parent { child: pid } = unsafe { nix::unistd::fork() }? else { child.run() };
        let pid = HostThreadId(pid.as_raw());
        drop((stdout, stderr, failure.1));

        // With EXITKILL the kernel ends the program if cudap dies, however it dies.
        if let Err(error) = ptrace::seize(pid.into(), StartMode::Launched.options()) {
            drop(gate);
            wait(pid, true);
            return Err(LaunchError::Ptrace(error));
        }
        nix::unistd::write(&gate.1, &[0])?;
        loop {
            match wait(pid, true) {
                Some(WaitStatus::Stopped { event: libc::PTRACE_EVENT_EXEC, .. }) => break,
                Some(WaitStatus::Stopped { signal, event }) => {
                    restart(libc::PTRACE_CONT, pid, if event == 0 { signal } else { 0 })?
                }
                _ => {
                    let mut number = [0; 4];
                    let told = File::from(failure.0).read_exact(&mut number);
                    return Err(LaunchError::Exec(
                        program,
                        told.map_or(Errno::EINTR, |()| Errno::from_raw(i32::from_ne_bytes(number))),
                    ));
                }
            }
        }
        let memory = Memory::open(pid).inspect_err(|_| {
            let _ = ptrace::kill(pid.into());
            wait(pid, true);
        })?;
        let mut process = Self::new(pid, StartMode::Launched, memory, wakeup);
        (process.output, process.threads, process.events) =
            (output, [(pid, State::REPORTED)].into(), [HostEvent::Executed(pid)].into());
        if restore_signals.is_some() {
            process.set_detach_on_exit();
        }
        Ok(process)
    }
}
