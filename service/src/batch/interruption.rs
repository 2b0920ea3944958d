//! Letting a signal, or the death of the supervisor, cut a look at several processes short.

use std::io;
use std::process::{Command, Output, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};

use cudap_debugger::task::{Cancelled, Task};
use cudap_supervisor::Supervisor;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

#[derive(Default, Clone)]
pub(super) struct Interruption {
    has_come: Arc<AtomicBool>,
    /// The cudap that this one waits for, or 0.
    child: Arc<AtomicI32>,
}

impl Interruption {
    /// Takes the supervisor's notices from now on, until a monitor does.
    pub(super) fn listen(&self) {
        let own = self.clone();
        let on_notice = move |_| {
            own.has_come.store(true, SeqCst);
            let _ =
                Some(own.child.load(SeqCst)).filter(|id| *id > 0).map(|id| kill(Pid::from_raw(id), Signal::SIGTERM));
        };
        // Without that, each wait still has its limit.
        let _ = Supervisor::get().map(|supervisor| supervisor.listen(on_notice));
    }

    pub(super) fn has_come(&self) -> bool {
        self.has_come.load(SeqCst)
    }

    /// Runs another cudap, which detaches and reports at once if an interruption comes.
    pub(super) fn run(&self, command: &mut Command) -> io::Result<Output> {
        if self.has_come() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        self.child.store(child.id() as i32, SeqCst);
        let output = child.wait_with_output();
        self.child.store(0, SeqCst);
        output
    }
}

impl Task for Interruption {
    fn progress(&self, _: &str, _: u64, _: u64) -> Result<(), Cancelled> {
        if self.has_come() { Err(Cancelled) } else { Ok(()) }
    }
}
