//! Waking the engine thread from another.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};

/// Ends the sleep in [`Session::poll`](crate::Session::poll). A front end queues its input first, and then wakes.
#[derive(Clone)]
pub struct Waker(Arc<EventFd>);

impl Waker {
    /// One that has not been woken.
    pub fn new() -> io::Result<Self> {
        Ok(Self(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?.into()))
    }

    /// Wakes the engine thread, or keeps it from its next sleep.
    pub fn wake(&self) {
        // It fails only when the counter is full, and so readable already.
        let _ = self.0.write(1);
    }

    /// Sleeps until it is woken, for a front end that has no program of its own to serve.
    pub(crate) fn wait(&self) {
        // An interrupted wait only means that the input is looked at early.
        let _ = poll(&mut [PollFd::new(self.fd(), PollFlags::POLLIN)], PollTimeout::NONE);
        self.reset();
    }

    /// Forgets the wake-ups so far. The front end's input has to be looked at after this.
    pub(crate) fn reset(&self) {
        // It fails only if there has been none.
        let _ = self.0.read();
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
