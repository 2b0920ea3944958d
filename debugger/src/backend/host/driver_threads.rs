//! The threads that the CUDA driver starts in a program.
//!
//! Attaching and detaching wait for them. So none is kept stopped for a signal. One that may end the job is taken from it, and
//! sent again once the program has been checked. One that the user catches goes to another thread.

use nix::libc;
use nix::sys::signal::{Signal, kill};

use super::{Process, has_signal, status_field};
use crate::ids::HostThreadId;

/// How the names of all of them begin.
pub(crate) const DRIVER_THREAD_PREFIX: &str = "cuda";

/// Whether a thread has the name of one that the driver has started.
pub fn is_drivers_thread(thread: HostThreadId) -> bool {
    status_field(thread, "Name").is_some_and(|name| name.starts_with(DRIVER_THREAD_PREFIX))
}

#[derive(Default)]
pub(super) struct TakenSignals {
    pub taken: Vec<i32>,
    /// Those that have been sent again, and are not to be reported twice.
    resent: Vec<i32>,
}

impl TakenSignals {
    /// Whether this is the arrival of one that has been sent again.
    pub fn has_returned(&mut self, number: i32) -> bool {
        self.resent.extract_if(.., |own| *own == number).count() > 0
    }
}

impl Process {
    /// Sends a signal to the first thread of the program's own that does not block it, and says whether there is one.
    pub(super) fn send_to_own_thread(&self, number: i32) -> bool {
        let takes = |thread: &&HostThreadId| !has_signal(**thread, "SigBlk", number) && !is_drivers_thread(**thread);
        let own =
            [&self.pid].into_iter().chain(self.threads.keys()).filter(|it| !super::proc::is_exiting(**it)).find(takes);
        // SAFETY: it takes no pointer.
        own.is_some_and(|thread| unsafe { libc::syscall(libc::SYS_tgkill, self.pid.0, thread.0, number) } == 0)
    }

    /// Sends it the signals of [`HostEvent::SignalTaken`](super::HostEvent::SignalTaken) again.
    pub(crate) fn resend_signals(&mut self) {
        let TakenSignals { taken, resent } = &mut self.taken_signals;
        let send = |number: &i32| Signal::try_from(*number).and_then(|signal| kill(self.pid.into(), signal)).is_ok();
        resent.extend(taken.drain(..).filter(send));
    }
}
