//! Canaries: known bytes in the redzone of a buffer, by which an overrunning write is found in a kernel with no access checks.
//!
//! Around each such launch the agent launches a kernel of its own in the same stream. Before, that writes the canaries of
//! the buffers that the parameters point into, if they have none yet. After, it reads them, and leaves any damage in the
//! mailbox. Nothing waits for it.
//!
//! In the default stream the reading is put off until the program's next call, so that it can share one launch with the
//! writing for the next kernel. Every call by which the program can learn that its kernel has ended comes to [`flush`] first.

mod buffers;
mod kernel;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, Once, PoisonError};
use std::time::Duration;

use kernel::{Culprit, Entry};

use crate::backlog;
use crate::call::{SUCCESS, Status};
use crate::directory::note_gap;
use crate::driver::{Context, Event, Stream};
use crate::kernels::{Signature, Word};
use crate::own_kernels::OwnKernel;
use crate::shared::{FOLLOW_KERNELS, NO_CANARIES};
use crate::state::{agent, at_exit, is_forked_child};

/// How long an exiting program waits for the last reading.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

/// The canaries that are to be read after one launch, or written before it.
struct Reading {
    kernel: OwnKernel,
    context: Context,
    stream: Stream,
    culprit: Culprit,
    entries: Vec<Entry>,
}

impl Reading {
    /// Gives the number of launches.
    fn launch(&self) -> u64 {
        // SAFETY: the buffers were live for the culprit, and nothing has been queued or waited for since.
        let run = || unsafe { kernel::run(self.kernel, self.stream, self.culprit, &self.entries) };
        if self.entries.is_empty() { 0 } else { self.context.enter(run) }
    }
}

/// The reading that has been put off. The lock is held until that is launched, so that no other thread's call comes first.
/// A launch may wait for another GPU's, so it is used only in a program with one context.
static DEFERRED: Mutex<Option<Reading>> = Mutex::new(None);
/// Whether there is one, or one is being launched.
static HAS_DEFERRED: AtomicBool = AtomicBool::new(false);

fn with_deferred<T>(work: impl FnOnce(&mut Option<Reading>) -> T) -> T {
    let mut deferred = DEFERRED.lock().unwrap_or_else(PoisonError::into_inner);
    let result = work(&mut deferred);
    HAS_DEFERRED.store(deferred.is_some(), Release);
    result
}

/// Launches the reading that has been put off, and gives its context and its stream.
pub fn flush() -> Option<(Context, Stream)> {
    let launch = |deferred: &mut Option<Reading>| deferred.take().inspect(|reading| _ = reading.launch());
    HAS_DEFERRED.load(Acquire).then(|| with_deferred(launch))?.map(|reading| (reading.context, reading.stream))
}

fn flush_at_exit() {
    extern "C" fn handler() {
        let last = (!is_forked_child()).then(flush).flatten();
        if let Some(event) = last.and_then(|(context, stream)| context.enter(|| Event::after(stream))) {
            backlog::poll(EXIT_TIMEOUT, FOLLOW_KERNELS, || event.is_complete());
        }
    }
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| at_exit(handler));
}

/// A launch that gets canaries.
pub struct Guarded {
    pub signature: &'static Signature,
    pub stack: u32,
    pub stream: Stream,
    pub context: Context,
    pub is_captured: bool,
}

/// Launches `writing`, together with the reading that has been put off if they can share a launch. Gives the number of launches.
fn launch_with_deferred(writing: Reading) -> u64 {
    if !HAS_DEFERRED.load(Acquire) {
        return writing.launch();
    }
    let overlap =
        |one: &Entry, other: &Entry| one.canary().start < other.canary().end && other.canary().start < one.canary().end;
    let can_share = |earlier: &Reading| {
        (earlier.context, earlier.stream) == (writing.context, writing.stream)
            && !writing.entries.iter().any(|write| earlier.entries.iter().any(|read| overlap(write, read)))
    };
    let (count, is_shared) = with_deferred(|deferred| {
        let Some(mut earlier) = deferred.take() else { return (0, false) };
        let is_shared = can_share(&earlier);
        earlier.entries.extend(writing.entries.iter().filter(|_| is_shared));
        (earlier.launch(), is_shared)
    });
    count + if is_shared { 0 } else { writing.launch() }
}

/// Makes a launch with these `words` in its parameters, by `submit`.
pub fn around(launch: &Guarded, words: impl Iterator<Item = Word>, submit: impl FnOnce() -> Status) -> Status {
    let (&Guarded { context, stream, is_captured, .. }, mut words) = (launch, words.peekable());
    // PyTorch never updates a graph. Other programs do, and that fails for one with nodes that they do not know of.
    let is_wanted = words.peek().is_some() && (!is_captured || agent().tensors.open_pools > 0);
    let Some(kernel) = is_wanted.then(|| kernel::SOURCE.kernel(context, is_captured)).flatten() else {
        is_wanted.then(|| note_gap(NO_CANARIES));
        flush();
        return submit();
    };
    let (culprit, entries) =
        (Culprit { kernel: launch.signature.symbol(), stack: launch.stack.into() }, launch.hold(words));
    let writes = entries.iter().filter(|entry| entry.is_fresh != 0).map(|entry| Entry { writes: 1, ..*entry });
    let mut count = launch_with_deferred(Reading { kernel, context, stream, culprit, entries: writes.collect() });
    let (status, reading) = (submit(), Reading { kernel, context, stream, culprit, entries });
    match status == SUCCESS && !reading.entries.is_empty() {
        true if stream.is_legacy() && kernel.is_alone => {
            flush_at_exit();
            count += with_deferred(|deferred| {
                // Another thread may have launched meanwhile.
                let count = deferred.take().map_or(0, |other| other.launch());
                HAS_DEFERRED.store(true, Release);
                buffers::release(&deferred.insert(reading).entries);
                count
            });
        }
        is_due => {
            count += if is_due { reading.launch() } else { 0 };
            buffers::release(&reading.entries);
        }
    }
    if !is_captured {
        backlog::note_work(stream, count);
    }
    status
}
