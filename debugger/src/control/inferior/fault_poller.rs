//! Polling for the faults that the driver hides from a program that has a debugger.
//!
//! An optimised kernel does not wait for its last store. If that faults after the warp has exited, there is no warp
//! to stop: the driver raises no event, and the program's wait succeeds. The SM still has a record. So cudap polls for
//! one when a wait returns, as often as a small share of the time allows, and always when the program exits.

use std::time::{Duration, Instant};

use super::Inferior;
use crate::backend::host::HostError;
use crate::backend::live::CallGroup;
use crate::ids::HostThreadId;

/// With no debugger attached, how long a thread stays stopped for the driver's notice of a fault: after a wait, and at exit.
const GRACE: [Duration; 2] = [Duration::from_millis(3), Duration::from_millis(30)];
/// How much time polls may take in a burst.
const BURST: Duration = Duration::from_millis(100);
/// In the long run they may take one part in this many.
const SHARE: u32 = 200;
/// What the two traps of a wait cost.
const TRAP_COST: Duration = Duration::from_micros(300);

/// A token bucket of time for polls, and the threads that are stopped for one.
#[derive(Default)]
pub struct FaultPoller {
    /// When the bucket is full again.
    refilled_at: Option<Instant>,
    /// Until when waits are not trapped, since the bucket is empty.
    throttled_until: Option<Instant>,
    /// The threads that are stopped, and until when.
    held: Vec<(HostThreadId, Instant)>,
    /// The threads that are at the return of a wait, whose result can still be changed.
    pub waited: Vec<HostThreadId>,
}

impl FaultPoller {
    /// When [`Inferior::finish_polls`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.held.iter().map(|(_, until)| *until).chain(self.throttled_until).min()
    }

    /// Says whether that has emptied the bucket.
    fn spend(&mut self, time: Duration) -> bool {
        let now = Instant::now();
        let refilled_at = *self.refilled_at.insert(self.refilled_at.unwrap_or(now).max(now) + time * SHARE);
        self.throttled_until = (refilled_at > now + BURST * SHARE).then(|| refilled_at - BURST * SHARE * 9 / 10);
        self.throttled_until.is_some()
    }
}

/// A poll on behalf of one thread.
pub struct Poll {
    thread: HostThreadId,
    began: Instant,
    grace: Duration,
}

impl Inferior {
    /// Starts a poll for a thread that has returned from a wait, or is about to exit.
    pub(crate) fn begin_poll(&mut self, thread: HostThreadId, is_exit: bool, is_running: bool) -> Poll {
        self.image.fault_poller.waited.extend((!is_exit).then_some(thread));
        let has_grace = is_running && self.image.link.is_deferred();
        Poll {
            thread,
            began: Instant::now(),
            grace: if has_grace { GRACE[usize::from(is_exit)] } else { Duration::ZERO },
        }
    }

    /// Accounts for the time of a poll. Its thread is released by [`Inferior::finish_polls`].
    pub(crate) fn end_poll(&mut self, Poll { thread, began, grace }: Poll) -> Result<(), HostError> {
        tracing::debug!("looked for a hidden fault in {:?}", began.elapsed());
        if self.image.fault_poller.spend(began.elapsed() + TRAP_COST + grace) {
            self.unwatch_calls(CallGroup::Waits)?;
        }
        self.image.fault_poller.held.push((thread, began + grace));
        Ok(())
    }

    /// Releases the threads whose grace is over, and traps waits again once the bucket has refilled.
    pub(crate) fn finish_polls(&mut self, is_stopped: bool) -> Result<(), HostError> {
        let (now, poller) = (Instant::now(), &mut self.image.fault_poller);
        for (thread, _) in poller.held.extract_if(.., |(_, until)| *until <= now) {
            self.process.release(thread)?;
        }
        if !is_stopped {
            poller.waited.retain(|waited| poller.held.iter().any(|(held, _)| held == waited));
        }
        if poller.throttled_until.take_if(|until| *until <= now).is_some() && !self.has_failed() {
            self.watch_calls(CallGroup::Waits)?;
        }
        Ok(())
    }
}
