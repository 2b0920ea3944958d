//! Launches that may not have ended yet.

use std::time::Duration;

use foldhash::HashMap;

use crate::backlog;
use crate::driver::{Context, Event, Stream, with_relaxed_capture};
use crate::shared::FOLLOW_KERNELS;
use crate::state::{Agent, agent};

/// How often the launches are asked about between two naps.
const SPINS: usize = 100;

/// Those that use one thing of the agent's.
#[derive(Default)]
pub struct InFlight {
    /// An event after the last of each stream. Threads' own default streams share a handle, and so have one for each launch.
    events: HashMap<(Context, Stream), Vec<Event>>,
    /// How many are being submitted, and have no event yet.
    pub submitting: usize,
    /// Whether a wait for them has timed out. There is no other until they have ended.
    is_stuck: bool,
}

impl InFlight {
    pub fn forget_contexts(&mut self, destroyed: &[Context]) {
        self.events.retain(|(context, _), _| !destroyed.contains(context));
    }

    /// Whether all are known to have ended.
    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && self.submitting == 0
    }

    pub fn have_ended(&mut self) -> bool {
        self.events.retain(|_, events| {
            events.extract_if(.., |event| event.is_complete()).for_each(Event::destroy);
            !events.is_empty()
        });
        self.is_stuck &= !self.is_empty();
        self.is_empty()
    }

    /// Whether all will have ended before work that goes into a stream now begins.
    pub fn precede(&mut self, queue: Option<(Context, Stream)>) -> bool {
        let is_ordered = self.events.keys().all(|own| Some(*own) == queue && !own.1.is_per_thread());
        is_ordered && self.submitting == 0 || with_relaxed_capture(|| self.have_ended())
    }
}

/// Adds a launch that has just been queued to the launches that `select` gives.
pub fn note(context: Context, stream: Stream, select: impl FnOnce(&mut Agent) -> Option<&mut InFlight>) {
    with_relaxed_capture(|| {
        let (event, agent) = (context.enter(|| Event::after(stream)), &mut *agent());
        let Some(launches) = select(agent) else { return };
        let events = launches.events.entry((context, stream)).or_default();
        events.extract_if(.., |old| !stream.is_per_thread() || old.is_complete()).for_each(Event::destroy);
        events.extend(event);
    });
}

/// Waits for work on the GPU until `is_done`, and says whether that has come in time. Most ends sooner than a nap would.
pub fn spin(limit: Duration, is_done: impl Fn() -> bool) -> bool {
    backlog::poll(limit, FOLLOW_KERNELS, || (0..SPINS).any(|_| is_done()))
}

/// Waits for the launches that `select` gives, and says whether they have ended. They may be waiting for the program.
pub fn await_end(patience: Duration, select: impl Fn(&mut Agent) -> Option<&mut InFlight>) -> bool {
    let have_ended = || select(&mut agent()).is_none_or(InFlight::have_ended);
    if select(&mut agent()).is_some_and(|launches| launches.is_stuck) {
        return have_ended();
    }
    let have_ended = spin(patience, have_ended);
    select(&mut agent()).into_iter().for_each(|launches| launches.is_stuck = !have_ended);
    have_ended
}
