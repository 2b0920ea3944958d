//! Canaries: known bytes in the redzone of a buffer, by which an overrunning write is found in a kernel with no access checks.
//!
//! Around each such launch the agent launches a kernel of its own in the same stream. Before, that writes the canaries of
//! the buffers that the parameters point into, if they have none yet. After, it reads them, and leaves any damage in the
//! mailbox. Nothing waits for it.
//!
//! In the default stream the reading is put off until the program's next call, so that it can share one launch with the
//! writing for the next kernel. Every call by which the program can learn that its kernel has ended comes to [`flush`] first.

mod kernel;

use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

pub use kernel::is_own_kernel;
use kernel::{CanaryKernel, Culprit, Entry};

use crate::backlog;
use crate::call::{SUCCESS, Status};
use crate::directory::{is_enabled, note_gap};
use crate::driver::{Context, Event, Stream};
use crate::kernels::{Signature, Word};
use crate::shared::{FOLLOW_KERNELS, Kind, NO_CANARIES, REPORT_BOUNDS, Record};
use crate::state::{Agent, agent, is_forked_child};

/// How long an exiting program waits for the last reading.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

/// The canaries that are to be read after one launch.
struct Reading {
    kernel: CanaryKernel,
    context: Context,
    stream: Stream,
    culprit: Culprit,
    entries: Vec<Entry>,
}

impl Reading {
    /// Gives the number of launches.
    fn launch(&self) -> u64 {
        // SAFETY: the buffers were live for the culprit, and nothing has been queued or waited for since.
        unsafe { self.kernel.run(self.stream, self.culprit, &self.entries) }
    }
}

/// The reading that has been put off. The lock is held until that is launched, so that no other thread's call comes first.
fn deferred() -> MutexGuard<'static, Option<Reading>> {
    static DEFERRED: Mutex<Option<Reading>> = Mutex::new(None);
    DEFERRED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Launches the reading that has been put off, and gives its context and its stream.
pub fn flush() -> Option<(Context, Stream)> {
    let mut deferred = is_enabled(REPORT_BOUNDS).then(deferred)?;
    let reading = deferred.take()?;
    reading.context.enter(|| reading.launch());
    Some((reading.context, reading.stream))
}

fn flush_at_exit() {
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> c_int;
    }
    extern "C" fn handler() {
        let last = (!is_forked_child()).then(flush).flatten();
        if let Some(event) = last.and_then(|(context, stream)| context.enter(|| Event::after(stream))) {
            backlog::poll(EXIT_TIMEOUT, FOLLOW_KERNELS, || event.is_complete());
        }
    }
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| _ = atexit(handler));
}

/// A launch that gets canaries.
pub struct Guarded {
    pub signature: &'static Signature,
    pub stack: u32,
    pub stream: Stream,
    pub context: Context,
    pub is_captured: bool,
}

impl Guarded {
    /// The buffer that `word` points into, if its canary can be used around this launch. A word that is not set may name a
    /// tensor of another stream, whose memory could belong to an earlier or a later tensor when the launch runs.
    fn entry(&self, agent: &mut Agent, word: &Word) -> Option<Entry> {
        let (pool_changes, stream) = (agent.tensors.pool_changes, Some(self.stream));
        let Some((buffer, live)) = agent.tensors.owner_mut(word.value) else {
            let block = agent
                .allocations
                .owner(word.value)
                .filter(|block| block.context == self.context && !self.is_captured)?;
            let buffer = block.record;
            (buffer.kind == Kind::Device && buffer.is_usable() && !buffer.has(Record::SEGMENT)).then_some(())?;
            agent.allocations.set_canary(buffer.start, self.stream);
            return Some(Entry {
                buffer,
                is_fresh: (block.canary != stream || self.stream.is_per_thread()).into(),
                writes: 0,
            });
        };
        (live.context == self.context && (word.is_set || live.stream == stream)).then_some(())?;
        match buffer.has(Record::PRIVATE) {
            // Once its pool has been closed, graphs reuse its memory unseen.
            true if live.pool_changes != pool_changes || live.stream.is_none() => None,
            // The graph may outlive it, so it must not write there.
            false if self.is_captured => {
                (word.is_set && live.canary.is_some()).then_some(Entry { buffer, is_fresh: 0, writes: 0 })
            }
            _ => {
                let is_fresh = std::mem::replace(&mut live.canary, stream) != stream || self.stream.is_per_thread();
                Some(Entry { buffer, is_fresh: is_fresh.into(), writes: 0 })
            }
        }
    }

    fn entries(&self, words: impl Iterator<Item = Word>) -> Vec<Entry> {
        let (agent, mut entries) = (&mut *agent(), Vec::<Entry>::new());
        let span = agent.allocations.span();
        for word in words.filter(|word| span.contains(&word.value)) {
            if !entries.iter().any(|known| known.buffer.owns(word.value)) {
                entries.extend(self.entry(agent, &word).filter(|entry| entry.buffer.extent > entry.buffer.size));
            }
        }
        entries
    }

    /// Writes the canaries of those `entries` that are fresh, and reads those of the launch before. Gives the number of launches.
    fn prepare(&self, kernel: CanaryKernel, culprit: Culprit, entries: &[Entry]) -> u64 {
        let mut deferred = deferred();
        let writes = entries.iter().filter(|entry| entry.is_fresh != 0).map(|entry| Entry { writes: 1, ..*entry });
        let overlap = |one: &Entry, other: &Entry| {
            one.canary().start < other.canary().end && other.canary().start < one.canary().end
        };
        let can_share = |earlier: &mut Reading| {
            (earlier.context, earlier.stream) == (self.context, self.stream)
                && !writes.clone().any(|write| earlier.entries.iter().any(|read| overlap(&write, read)))
        };
        let (context, stream) = (self.context, self.stream);
        let mut shared =
            deferred.take_if(can_share).unwrap_or(Reading { kernel, context, stream, culprit, entries: Vec::new() });
        shared.entries.extend(writes);
        deferred.take().map_or(0, |earlier| earlier.context.enter(|| earlier.launch())) + shared.launch()
    }
}

/// Makes a launch with these `words` in its parameters, by `submit`.
pub fn around(launch: &Guarded, words: impl Iterator<Item = Word>, submit: impl FnOnce() -> Status) -> Status {
    let (&Guarded { context, stream, is_captured, .. }, mut words) = (launch, words.peekable());
    // PyTorch never updates a graph. Other programs do, and that fails for one with nodes that they do not know of.
    let is_wanted = words.peek().is_some() && (!is_captured || agent().tensors.open_pools > 0);
    let Some(kernel) = is_wanted.then(|| CanaryKernel::of(context, is_captured)).flatten() else {
        is_wanted.then(|| note_gap(NO_CANARIES));
        flush();
        return submit();
    };
    let (culprit, entries) =
        (Culprit { kernel: launch.signature.symbol(), stack: launch.stack.into() }, launch.entries(words));
    let mut count = launch.prepare(kernel, culprit, &entries);
    let status = submit();
    let reading =
        (status == SUCCESS && !entries.is_empty()).then_some(Reading { kernel, context, stream, culprit, entries });
    if stream.is_legacy() {
        flush_at_exit();
        let mut deferred = deferred();
        // Another thread may have launched meanwhile.
        count += std::mem::replace(&mut *deferred, reading).map_or(0, |other| other.context.enter(|| other.launch()));
    } else {
        count += reading.map_or(0, |reading| reading.launch());
    }
    if !is_captured {
        backlog::note_work(stream, count);
    }
    status
}
