//! The threads that the CUDA driver starts in a program.
//!
//! Attaching and detaching wait for them. So none is kept stopped for a signal that may end the program: the signal is
//! taken from it, and sent again once the program has been checked.

use nix::sys::signal::{Signal, kill};

use super::{Process, status_field};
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
    /// Sends it the signals of [`HostEvent::SignalTaken`](super::HostEvent::SignalTaken) again.
    pub(crate) fn resend_signals(&mut self) {
        let TakenSignals { taken, resent } = &mut self.taken_signals;
        let send = |number: &i32| Signal::try_from(*number).and_then(|signal| kill(self.pid.into(), signal)).is_ok();
        resent.extend(taken.drain(..).filter(send));
    }
}
