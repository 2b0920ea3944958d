//! Knowing how far the GPU is behind the program, and waiting for it where the driver would.
//!
//! When its queue is full, the driver waits inside a launch and holds a lock. The Debugger API cannot attach then, and
//! a warp that waits for it, or has faulted, keeps the queue full for ever. So the agent waits first, with no lock. It
//! sees the backlog by an event after every so many launches, copies and other entries.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::directory::{CUDAP_DIRECTORY, epoch, is_enabled, report};
use crate::driver::{Context, Event, Stream, with_relaxed_capture};
use crate::shared::{FOLLOW_KERNELS, LIMIT_BACKLOG, OFFER_DETACH, Report};
use crate::state::agent;

/// How many entries one event stands for. It is a prime, so that a loop over several streams has events in each.
const SAMPLE: u64 = 61;
/// How many events may be pending. The driver's queue has about 1,000 entries, and some calls take several.
const MAX_PENDING: usize = 5;
/// After so long with no progress, cudap attaches and the driver's queue may fill.
const STALL: Duration = Duration::from_secs(1);
/// How many events there are between two offers to detach.
const OFFER_INTERVAL: u64 = 16;
/// How long a launch waits for other kernels at first: if all launches have been in one stream, and if not.
const PATIENCE: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(1)];
/// The program runs so many times as long as a load has waited in vain, before the next one waits.
const REST: u32 = 10;
const NAP: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct Backlog {
    /// How many launches have no event yet.
    unsampled: u64,
    samples: u64,
    pending: Vec<(Context, Event)>,
    /// Events after all the work that each context had at the last offer, and the epoch then.
    barriers: (Vec<(Context, Event)>, u64),
    /// How often a load has waited in vain. Each time doubles the next wait.
    timeouts: u32,
    /// Until when a load does not wait, so that such waits take a small share of the time.
    impatient_until: Option<Instant>,
    last_stream: Option<(Context, Stream, usize)>,
    /// How many graphs are being captured.
    pub captures: u64,
    /// How many calls are being made that may destroy a context.
    closing: u64,
    /// Whether the GPU can launch a graph by itself, so that cudap never knows that no warp is near a stop.
    pub has_unseen_launches: bool,
}

/// Destroys the events that have completed, and says whether all had.
fn drop_completed(events: &mut Vec<(Context, Event)>) -> bool {
    events.extract_if(.., |(_, event)| event.is_complete()).for_each(|(_, event)| event.destroy());
    events.is_empty()
}

impl Backlog {
    /// Notes that a launch is about to go into `stream`.
    pub fn note_stream(&mut self, context: Context, stream: Stream) {
        thread_local!(static OWN: u8 = const { 0 });
        let thread = if stream.is_per_thread() { OWN.with(|own| std::ptr::from_ref(own).addr()) } else { 0 };
        let stream = (context, stream, thread);
        if self.last_stream.replace(stream).is_some_and(|last| last != stream) {
            CUDAP_DIRECTORY.has_several_streams.store(1, Relaxed);
        }
    }

    /// How long a launch may wait for earlier ones. A kernel in another stream may be waiting for this very launch.
    pub fn patience(&self) -> Duration {
        PATIENCE[usize::from(CUDAP_DIRECTORY.has_several_streams.load(Relaxed) != 0)]
    }

    /// Whether that was not the legacy default stream.
    pub fn is_concurrent(&self) -> bool {
        self.last_stream.is_some_and(|(_, stream, _)| !stream.is_legacy())
    }

    pub fn forget_contexts(&mut self, destroyed: &[Context]) {
        let is_left = |(context, _): &(Context, Event)| !destroyed.contains(context);
        self.pending.retain(is_left);
        self.barriers.0.retain(is_left);
    }

    /// Whether there is room for more launches. The streams may end their work in any order.
    fn has_room(&mut self) -> bool {
        drop_completed(&mut self.pending);
        self.pending.len() <= MAX_PENDING
    }

    /// Whether all work has ended that there was at the last call, in this same epoch.
    fn has_drained(&mut self, contexts: impl Iterator<Item = Context>) -> bool {
        if !drop_completed(&mut self.barriers.0) || self.captures + self.closing > 0 || self.has_unseen_launches {
            return false;
        }
        let barriers: Option<Vec<_>> = contexts.map(|context| Some((context, Event::after_all(context)?))).collect();
        let now = barriers.map_or_else(Default::default, |barriers| (barriers, epoch()));
        std::mem::replace(&mut self.barriers, now).1 == epoch()
    }
}

/// Waits until `is_done`, and says whether that has come before `limit` and while `option` was set.
pub fn poll(limit: Duration, option: u64, mut is_done: impl FnMut() -> bool) -> bool {
    // The program may be stopped by cudap for any time, so a long nap counts as a short one.
    let mut waited = Duration::ZERO;
    while !is_done() {
        if waited > limit || !is_enabled(option) {
            return false;
        }
        let began = Instant::now();
        std::thread::sleep(NAP);
        waited += began.elapsed().min(100 * NAP);
    }
    true
}

/// For `count` entries that have just been queued in `stream`. It may wait for the GPU.
pub fn note_work(stream: Stream, count: u64) {
    {
        let backlog = &mut agent().backlog;
        backlog.unsampled += count;
        CUDAP_DIRECTORY.queued.store(CUDAP_DIRECTORY.queued.load(Relaxed) + count.max(1), Relaxed);
        if backlog.unsampled < SAMPLE || !is_enabled(LIMIT_BACKLOG | OFFER_DETACH) {
            return;
        }
        (backlog.unsampled, backlog.samples) = (0, backlog.samples + 1);
    }
    let Some(context) = stream.context().ok().filter(|_| !stream.is_capturing()) else { return };
    with_relaxed_capture(|| {
        let event = context.enter(|| Event::after(stream));
        agent().backlog.pending.extend(event.map(|event| (context, event)));
        if poll(STALL, LIMIT_BACKLOG, || agent().backlog.has_room()) {
            offer_detach();
        } else if is_enabled(LIMIT_BACKLOG) {
            report(Report::Stalled, 0, 0);
        }
    });
}

fn offer_detach() {
    let mut guard = agent();
    let agent = &mut *guard;
    let is_due = is_enabled(OFFER_DETACH) && agent.backlog.samples.is_multiple_of(OFFER_INTERVAL);
    if is_due && agent.backlog.has_drained(agent.contexts.all.iter().map(|context| context.handle)) {
        drop(guard);
        report(Report::Busy, 0, 0);
    }
}

/// An event after all work of `context`, if that can be had. The lock keeps a capture from beginning meanwhile.
fn barrier(context: Context) -> Option<Event> {
    let agent = agent();
    (agent.backlog.captures == 0).then(|| Event::after_all(context)).flatten()
}

/// Waits for the work that `context` has now, and says whether that has ended in time.
pub fn await_work(context: Context, patience: Duration) -> bool {
    // No event can be recorded during a capture. A driver before CUDA 12.5 never can, and there a load itself waits.
    poll(patience, FOLLOW_KERNELS, || agent().backlog.captures == 0)
        && barrier(context).is_none_or(|event| {
            let is_idle = poll(patience, FOLLOW_KERNELS, || event.is_complete());
            event.destroy();
            is_idle
        })
}

/// Waits for the kernels of `context`, as loading a module does. But those may wait for the program, so this gives up.
pub fn await_idle(context: Context) -> bool {
    let Backlog { timeouts, impatient_until, .. } = agent().backlog;
    let is_patient = impatient_until.is_none_or(|until| until < Instant::now());
    let patience = if is_patient { agent().backlog.patience() * (1 << timeouts.min(10)) } else { NAP };
    let is_idle = await_work(context, patience);
    if is_patient && !is_idle {
        let backlog = &mut agent().backlog;
        (backlog.timeouts, backlog.impatient_until) = (timeouts + 1, Some(Instant::now() + REST * patience));
    }
    is_idle
}

/// For a call that waits for all kernels of `context` while it holds the driver's lock.
pub fn await_idle_or_attach(context: Context) {
    let Some(event) = is_enabled(LIMIT_BACKLOG).then(|| with_relaxed_capture(|| barrier(context))).flatten() else {
        return;
    };
    if !poll(STALL, LIMIT_BACKLOG, || event.is_complete()) && is_enabled(LIMIT_BACKLOG) {
        report(Report::Stalled, 0, 0);
    }
    event.destroy();
}

/// Makes a call that may destroy `context`. No other thread uses the agent's events in that meanwhile.
pub fn while_closing<T>(context: Option<Context>, call: impl FnOnce() -> T) -> T {
    {
        let backlog = &mut agent().backlog;
        for events in [&mut backlog.pending, &mut backlog.barriers.0] {
            events.extract_if(.., |(own, _)| Some(*own) == context).for_each(|(_, event)| event.destroy());
        }
        (backlog.barriers.1, backlog.closing) = (0, backlog.closing + 1);
    }
    let result = call();
    agent().backlog.closing -= 1;
    result
}
