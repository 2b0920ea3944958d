//! What the shadows of a context have in common: the header, and the launches that use them.

use std::time::Duration;

use super::users_of;
use crate::backlog;
use crate::directory::{expecting_failure, note_gap};
use crate::driver::{Context, Event, Stream};
use crate::in_flight::{self, InFlight};
use crate::shadow_header::SHORTFALLS_AT;
use crate::shared::{FOLLOW_KERNELS, shortfall};
use crate::state::agent;

/// The longest wait for a fill. That needs room on the GPU, which a kernel that waits for the program may keep.
const FILL_TIMEOUT: Duration = Duration::from_secs(10);

/// It is used only while its context is the calling thread's.
#[derive(Clone, Copy)]
pub struct Link {
    pub context: Context,
    pub header: u64,
    /// A stream that has nothing but small copies, so that a wait for it is never one for a kernel.
    pub stream: Stream,
}

impl Link {
    /// Waits for the launches with checks, and says whether they have ended.
    pub fn await_users(self) -> bool {
        let patience = agent().backlog.patience();
        in_flight::await_end(patience, users_of(self.context))
    }

    /// The same with another limit, and even if an earlier wait has been in vain.
    pub fn await_users_for(self, limit: Duration) -> bool {
        let have_ended = || users_of(self.context)(&mut agent()).is_none_or(InFlight::have_ended);
        backlog::poll(limit, FOLLOW_KERNELS, have_ended)
    }

    /// Waits for the operations in a shadow's `stream`, and says whether they have ended.
    pub fn await_fills(self, stream: Stream) -> bool {
        let Some(event) = Event::after(stream) else { return false };
        let has_ended = in_flight::spin(FILL_TIMEOUT, || event.is_complete());
        event.destroy();
        has_ended
    }

    /// # Safety
    /// `target` must be in the header or in a shadow.
    pub unsafe fn write<T>(self, target: u64, value: T) {
        let values = [value];
        // SAFETY: the caller's promise. The value stays until the wait.
        unsafe { self.stream.upload(target, &values) };
        self.stream.synchronize();
    }

    /// Sets the header's field at this offset.
    pub fn publish<T>(self, offset: u64, value: T) {
        // SAFETY: each offset is that of a field of this type.
        unsafe { self.write(self.header + offset, value) }
    }

    /// Passes on to cudap what kernels have had to leave out so far.
    pub fn collect_shortfalls(self) {
        // Once a kernel has faulted, every call fails.
        note_gap(shortfall(expecting_failure(|| self.stream.download(self.header + SHORTFALLS_AT))));
    }
}
